// Reads a TensorProto.
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "onnx/model.h"

enum { FLOAT_DATA = 4, INT32_DATA = 5, INT64_DATA = 7, DOUBLE_DATA = 10, UINT64_DATA = 11 };

typedef struct {
  const char *location, *offset, *length;
} external_data;

static void parse_external_entry(arena *a, bytes message, external_data *external) {
  const char *key = "", *value = "";
  for (wire_field f; wire_next(&message, &f);) {
    if (f.number == 1) key = wire_name(a, &f);
    if (f.number == 2) value = wire_name(a, &f);
  }
  if (!strcmp(key, "location")) external->location = value;
  if (!strcmp(key, "offset")) external->offset = value;
  if (!strcmp(key, "length")) external->length = value;
}

static size_t parse_count(const onnx_tensor *t, const char *digits) {
  char *end;
  errno = 0;
  long long value = strtoll(digits, &end, 10);
  if (errno || value < 0 || end == digits || *end)
    fail(STATUS_MODEL, "tensor %s has \"%s\" as an offset or a length", t->name, digits);
  return (size_t)value;
}

static bytes find_external(const onnx_tensor *t, external_data external, size_t size,
                           onnx_files files) {
  if (!external.location || !files.open)
    fail(STATUS_MODEL, "tensor %s keeps its data in another file, which %s", t->name,
         external.location ? "can be found only if the model is loaded by its path"
                           : "it does not name");
  bytes file = files.open(files.context, external.location);
  size_t offset = external.offset ? parse_count(t, external.offset) : 0;
  size_t length = external.length ? parse_count(t, external.length) : 0;
  if (!length) length = size;
  if (offset > file.size || length > file.size - offset)
    fail(STATUS_MODEL, "%s is cut short: tensor %s needs %zu bytes at %zu, and it has %zu",
         external.location, t->name, length, offset, file.size);
  return (bytes){length ? file.data + offset : NULL, length};
}

// Numbers kept in the typed fields, which may be packed, repeated or both.
static bytes decode_numbers(arena *a, bytes message, size_t width) {
  text data = {.arena = a};
  for (wire_field f; wire_next(&message, &f);) {
    if (f.number == FLOAT_DATA || f.number == DOUBLE_DATA)
      text_append(&data, f.payload.data, f.payload.size);
    if (f.number != INT32_DATA && f.number != INT64_DATA && f.number != UINT64_DATA) continue;
    while (f.payload.size) {
      uint64_t value = wire_varint(&f.payload);
      text_append(&data, &value, width);
    }
  }
  return (bytes){(const uint8_t *)data.data, data.size};
}

static size_t size_in_bytes(const onnx_tensor *t) {
  int64_t size = (int64_t)dtype_size(t->type);
  EACH(dim, t->dims)
    if (*dim < 0 || __builtin_mul_overflow(size, *dim, &size))
      fail(STATUS_MODEL, "tensor %s has a size that is negative or too large", t->name);
  int bits = dtype_coded_bits(t->type);
  return bits ? ((size_t)size + (size_t)(8 / bits - 1)) / (size_t)(8 / bits) : (size_t)size;
}

const onnx_tensor *onnx_parse_weights(arena *a, bytes message, onnx_files files) {
  onnx_tensor *t = NEW(a, onnx_tensor, 1);
  t->name = "";
  external_data external = {0};
  bool is_external = false;
  bytes rest = message, raw = {0};
  for (wire_field f; wire_next(&rest, &f);) {
    while (f.number == TENSOR_DIMS && f.payload.size)
      PUSH(a, t->dims, (int64_t)wire_varint(&f.payload));
    if (f.number == TENSOR_TYPE) t->type = dtype_from_number(f.value);
    if (f.number == TENSOR_NAME) t->name = wire_name(a, &f);
    if (f.number == TENSOR_RAW_DATA) raw = wire_bytes(&f);
    if (f.number == TENSOR_EXTERNAL_DATA) parse_external_entry(a, wire_bytes(&f), &external);
    if (f.number == TENSOR_DATA_LOCATION) is_external = f.value == 1;
  }
  if (t->dims.count > MAX_RANK)
    fail(STATUS_UNSUPPORTED, "tensor %s has rank %d; the limit is %d", t->name, t->dims.count,
         MAX_RANK);
  if (!dtype_size(t->type)) return t;
  size_t size = size_in_bytes(t);
  if (is_external)
    t->data = find_external(t, external, size, files);
  else
    t->data = raw.size ? raw : decode_numbers(a, message, dtype_size(t->type));
  if (t->data.size != size)
    fail(STATUS_MODEL, "tensor %s holds %zu bytes, but its shape needs %zu", t->name, t->data.size,
         size);
  return t;
}

bytes onnx_unpacked(arena *a, const onnx_tensor *t) {
  int bits = dtype_coded_bits(t->type);
  if (!bits || bits == 8 || !t->data.data) return t->data;
  int64_t count = 1;
  EACH(dim, t->dims) count *= *dim;
  uint8_t *codes = NEW(a, uint8_t, count);
  for (int64_t k = 0; k < count; k++)
    codes[k] = t->data.data[k * bits / 8] >> k * bits % 8 & ((1 << bits) - 1);
  return (bytes){codes, (size_t)count};
}

const onnx_tensor *onnx_parse_tensor(arena *a, bytes message, onnx_files files) {
  if (onnx_other_format(message)) fail(STATUS_MODEL, "it is %s", onnx_other_format(message));
  onnx_tensor t = *onnx_parse_weights(a, message, files);
  t.data = onnx_unpacked(a, &t);
  if (dtype_coded_bits(t.type)) t.type = DTYPE_U8;
  return arena_copy(a, &t, 1, sizeof t);
}

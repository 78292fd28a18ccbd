#include "onnx/wire.h"

#include <string.h>

static _Noreturn void malformed(void) { fail(STATUS_MODEL, "its bytes are not valid protobuf"); }

static bytes take(bytes *from, uint64_t size) {
  if (size > from->size)
    fail(STATUS_MODEL, "it is cut short: a field needs %llu bytes, and %zu are left",
         (unsigned long long)size, from->size);
  bytes taken = {from->data, size};
  from->data += size;
  from->size -= size;
  return taken;
}

uint64_t wire_varint(bytes *from) {
  uint64_t value = 0;
  for (int shift = 0; shift < 70; shift += 7) {
    uint8_t byte = *take(from, 1).data;
    value |= (uint64_t)(byte & 0x7F) << shift;
    if (byte < 0x80) return value;
  }
  malformed();
}

bool wire_next(bytes *message, wire_field *field) {
  if (!message->size) return false;
  const uint8_t *start = message->data;
  uint64_t tag = wire_varint(message);
  if (tag >> 3 == 0 || tag >> 32) malformed();
  *field = (wire_field){(uint32_t)(tag >> 3), (wire_type)(tag & 7), .payload = *message};
  switch (field->type) {
  case WIRE_VARINT:
    field->value = wire_varint(message);
    field->payload.size -= message->size;
    break;
  case WIRE_BYTES: field->payload = take(message, wire_varint(message)); break;
  case WIRE_FIXED32:
  case WIRE_FIXED64:
    field->payload = take(message, field->type == WIRE_FIXED32 ? 4 : 8);
    memcpy(&field->value, field->payload.data, field->payload.size);
    break;
  default: malformed();
  }
  field->whole = (bytes){start, (size_t)(message->data - start)};
  return true;
}

bytes wire_bytes(const wire_field *field) {
  if (field->type != WIRE_BYTES) malformed();
  return field->payload;
}

const char *wire_string(arena *a, const wire_field *field) {
  bytes payload = wire_bytes(field);
  return memcpy(arena_alloc(a, payload.size + 1, 1), payload.data, payload.size);
}

const char *wire_name(arena *a, const wire_field *field) {
  const char *name = wire_string(a, field);
  if (strlen(name) != field->payload.size)
    fail(STATUS_MODEL, "a name in it has a zero byte, after \"%.100s\"", name);
  return name;
}

static void put(text *out, uint64_t value) {
  do {
    uint8_t byte = (uint8_t)((value & 0x7F) | (value > 0x7F) << 7);
    text_append(out, &byte, 1);
  } while (value >>= 7);
}

void wire_put_varint(text *out, uint32_t number, uint64_t value) {
  put(out, (uint64_t)number << 3 | WIRE_VARINT);
  put(out, value);
}

void wire_put_bytes(text *out, uint32_t number, const void *data, size_t size) {
  put(out, (uint64_t)number << 3 | WIRE_BYTES);
  put(out, size);
  text_append(out, data, size);
}

// NumPy's .npy files, in any byte order and either axis order.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"

static const char MAGIC[] = "\x93NUMPY";

static const struct {
  char kind;
  pliant_type type;
} KINDS[] = {
    {'f', PLIANT_FLOAT16},  {'f', PLIANT_FLOAT32}, {'f', PLIANT_FLOAT64}, {'i', PLIANT_INT8},
    {'i', PLIANT_INT16},    {'i', PLIANT_INT32},   {'i', PLIANT_INT64},   {'u', PLIANT_UINT8},
    {'u', PLIANT_UINT16},   {'u', PLIANT_UINT32},  {'u', PLIANT_UINT64},  {'b', PLIANT_BOOL},
    {'V', PLIANT_BFLOAT16}, // as ml_dtypes saves it
};

enum { KIND_COUNT = sizeof KINDS / sizeof *KINDS, LONGEST_HEADER = 1 << 20 };

bool npy_detect(const char *data, size_t size) { return size >= 6 && !memcmp(data, MAGIC, 6); }

// What follows a key of the header, which is a Python dictionary.
static const char *field(const char *path, const char *header, const char *key) {
  const char *at = strstr(header, key);
  if (!at) die(EXIT_FAULT, "%s is damaged: its header has no %s", path, key);
  at += strlen(key);
  return at + strspn(at, "'\": (");
}

static pliant_type parse_type(const char *path, const char *descr) {
  for (int k = 0; *descr && k < KIND_COUNT; k++)
    if (descr[1] == KINDS[k].kind &&
        strtoul(descr + 2, NULL, 10) == pliant_type_size(KINDS[k].type))
      return KINDS[k].type;
  die(EXIT_FAULT, "%s holds the NumPy type %.*s, which pliant does not support", path,
      *descr == '[' ? 6 : (int)strcspn(descr, "'\""), *descr == '[' ? "record" : descr);
}

static void parse_tuple(pliant_tensor *t, const char *text) {
  for (char *end; *text != ')'; text = end + strspn(end, ", L")) {
    int64_t size = strtoll(text, &end, 10);
    if (end == text || t->rank == PLIANT_MAX_RANK)
      die(EXIT_FAULT, "%s has a shape that pliant cannot read", t->name);
    t->shape[t->rank++] = size;
  }
}

// Where the element that is `at` in row-major order lies in column-major order.
static int64_t column_major(const pliant_tensor *t, int64_t at) {
  int64_t position = 0;
  for (int k = t->rank - 1; k >= 0; k--) {
    position = position * t->shape[k] + at % t->shape[k];
    at /= t->shape[k];
  }
  return position;
}

pliant_tensor npy_parse(const char *path, const char *data, size_t size) {
  size_t start = size > 6 && data[6] == 1 ? 10 : 12, length = 0;
  if (size >= start) memcpy(&length, data + 8, start - 8);
  if (size < start + length) die(EXIT_FAULT, "%s is cut short inside its header", path);
  // A carriage return before it would put every element one byte off.
  if (!length || length > LONGEST_HEADER || data[start + length - 1] != '\n')
    die(EXIT_FAULT, "%s is damaged: its header %s", path,
        length && data[start + length - 1] == '\r' ? "has a line end of Windows; copy it as binary"
                                                   : "does not end where it says");
  const char *header = format_string("%.*s", (int)length, data + start),
             *descr = field(path, header, "descr");
  pliant_tensor t = {path, parse_type(path, descr)};
  parse_tuple(&t, field(path, header, "shape"));
  size_t width = pliant_type_size(t.type), count = (size_t)element_count(&t);
  data += start + length;
  size -= start + length;
  if (size < count * width)
    die(EXIT_FAULT, "%s is cut short: its shape %s needs %zu bytes, and it has %zu", path,
        shape_text(&t), count * width, size);
  allocate_data(&t);
  bool transposed = *field(path, header, "fortran_order") == 'T', swapped = *descr == '>';
  if (!transposed && !swapped) memcpy(t.data, data, count * width);
  for (size_t at = 0; (transposed || swapped) && at < count; at++) {
    const char *from = data + (transposed ? (size_t)column_major(&t, (int64_t)at) : at) * width;
    for (size_t k = 0; k < width; k++)
      ((char *)t.data)[at * width + k] = from[swapped ? width - 1 - k : k];
  }
  return t;
}

void npy_write(const char *path, const pliant_tensor *t) {
  int kind = 0;
  while (KINDS[kind].type != t->type) kind++;
  size_t width = pliant_type_size(t->type), count = (size_t)element_count(t);
  const char *header = format_string("{'descr': '<%c%zu', 'fortran_order': False, 'shape': (",
                                     KINDS[kind].kind, width);
  for (int k = 0; k < t->rank; k++) header = format_string("%s%" PRId64 ",", header, t->shape[k]);
  header = format_string("%s)}%*s\n", header, (int)(-(strlen(header) + 13) % 64), "");
  size_t length = strlen(header);
  char *head = format_string("%s\1...%s", MAGIC, header);
  memcpy(head + 7, (uint8_t[]){0, (uint8_t)length, (uint8_t)(length >> 8)}, 3);
  replace_file(path, head, 10 + length, t->data, width * count);
}

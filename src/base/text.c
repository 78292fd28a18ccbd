#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

// Returns room for `size` more bytes and a terminator.
static char *extend(text *t, size_t size) {
  if (!t->data || t->size + size >= t->capacity) {
    t->capacity = 2 * (t->size + size) + 16;
    char *larger = arena_alloc(t->arena, t->capacity, 1);
    if (t->data) memcpy(larger, t->data, t->size);
    t->data = larger;
  }
  t->size += size;
  return t->data + t->size - size;
}

void text_append(text *t, const void *data, size_t size) {
  if (size) memcpy(extend(t, size), data, size);
}

void text_printf(text *t, const char *format, ...) {
  va_list args;
  va_start(args, format);
  size_t size = (size_t)vsnprintf(NULL, 0, format, args);
  va_end(args);
  char *room = extend(t, size);
  va_start(args, format);
  vsnprintf(room, size + 1, format, args);
  va_end(args);
}

void text_shape(text *t, int rank, const int64_t *shape) {
  if (rank == 0) text_printf(t, "scalar");
  for (int i = 0; i < rank; i++) text_printf(t, "%s%" PRId64, i ? "x" : "", shape[i]);
}

// The length of the valid UTF-8 sequence that starts here, or 0.
static int sequence_length(const unsigned char *c) {
  int length = *c < 0x80 ? 1 : *c < 0xC2 ? 0 : *c < 0xE0 ? 2 : *c < 0xF0 ? 3 : *c < 0xF5 ? 4 : 0;
  for (int k = 1; k < length; k++)
    if ((c[k] & 0xC0) != 0x80) return 0;
  bool out_of_range = (*c == 0xE0 && c[1] < 0xA0) || (*c == 0xED && c[1] >= 0xA0) ||
                      (*c == 0xF0 && c[1] < 0x90) || (*c == 0xF4 && c[1] >= 0x90);
  return out_of_range ? 0 : length;
}

void text_json(text *out, const char *before, const char *value) {
  text_printf(out, "%s\"", before);
  for (const unsigned char *c = (const unsigned char *)value; *c;) {
    int length = sequence_length(c);
    if (!length || *c < ' ' || *c == 127 || (*c == 0xC2 && c[1] < 0xA0))
      text_printf(out, "\\u%04x", length ? c[length - 1] : 0xFFFDU);
    else
      text_printf(out, "%s%.*s", *c == '"' || *c == '\\' ? "\\" : "", length, c);
    c += length ? length : 1;
  }
  text_printf(out, "\"");
}

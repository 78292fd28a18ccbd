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

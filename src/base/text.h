// A growing string, or run of bytes, in an arena.
#ifndef PLIANT_BASE_TEXT_H
#define PLIANT_BASE_TEXT_H

#include "base/arena.h"

// Start with `{.arena = a}`.
typedef struct {
  arena *arena;
  char *data;
  size_t size, capacity;
} text;

void text_append(text *t, const void *data, size_t size);
void text_printf(text *t, const char *format, ...) PRINTF_LIKE(2, 3);
// Appends a shape as users type it: 1x80x200, or "scalar".
void text_shape(text *t, int rank, const int64_t *shape);
// Appends `before`, and then `value` as a JSON string. Bytes that are not UTF-8 become U+FFFD.
void text_json(text *out, const char *before, const char *value);

static inline const char *text_string(const text *t) { return t->data ? t->data : ""; }

#endif

// Fills the holes in kernels' source. A constant on which all kernels of a pattern agree is written
// out, and any other is read from the table.
#include <inttypes.h>
#include <stdlib.h>

#include "cuda/generate.h"

static const char HOLES[] = {HOLE_NUMBER, HOLE_DIVISOR, 0};

// With l = ceil(log2(d)), n / d is the high half of 2n times this, shifted right by l.
int64_t magic_for(int64_t divisor) {
  if (divisor <= 0) return 0;
  int bits = divisor == 1 ? 0 : 64 - __builtin_clzll((uint64_t)divisor - 1);
  return (int64_t)(uint64_t)(((__uint128_t)1 << (63 + bits)) / (uint64_t)divisor + 1);
}

// Reads the hole at `*source`, and moves past it.
static int64_t take_hole(const char **source) {
  char *end;
  int64_t value = strtoll(*source + 1, &end, 10);
  *source = end + 1;
  return value;
}

const char *kernel_pattern(arena *a, const generated_kernel *k) {
  text pattern = {.arena = a};
  text_printf(&pattern, "%d %d ", k->entries.count, k->shared_bytes);
  for (const char *at = k->source;; take_hole(&at)) {
    size_t length = strcspn(at, HOLES);
    text_append(&pattern, at, length + (at[length] != 0));
    at += length;
    if (!*at) return text_string(&pattern);
  }
}

typedef struct {
  arena *arena;
  generated_kernel *const *kernels;
  int count;
  map entries; // by the values that they hold
} sharing;

static int entry_for(sharing *s, const int64_t *values) {
  size_t size = (size_t)s->count * sizeof *values;
  const int *known = map_get_bytes(&s->entries, values, size);
  if (known) return *known;
  int at = s->kernels[0]->entries.count;
  map_put_bytes(&s->entries, arena_copy(s->arena, values, size, 1), size,
                arena_copy(s->arena, &at, 1, sizeof at));
  for (int k = 0; k < s->count; k++)
    PUSH(s->arena, s->kernels[k]->entries, (table_entry){ENTRY_LITERAL, values[k]});
  return at;
}

static void fill_hole(sharing *s, text *out, int kind, int64_t *values) {
  bool agree = true;
  for (int k = 1; k < s->count; k++) agree &= values[k] == values[0];
  if (agree) {
    text_printf(out, kind == HOLE_NUMBER ? "(int64_t)%" PRIu64 "U" : "over_constant<%" PRIu64 ">{}",
                (uint64_t)values[0]);
    return;
  }
  text_printf(out, kind == HOLE_NUMBER ? "table[%d]" : "over_size{table[%d], ",
              entry_for(s, values));
  if (kind == HOLE_NUMBER) return;
  for (int k = 0; k < s->count; k++) values[k] = magic_for(values[k]);
  text_printf(out, "table[%d]}", entry_for(s, values));
}

const char *share_source(arena *a, generated_kernel *const *kernels, int count) {
  sharing s = {a, kernels, count, {.arena = a}};
  const char **at = NEW(a, const char *, count);
  int64_t *values = NEW(a, int64_t, count);
  for (int k = 0; k < count; k++) at[k] = kernels[k]->source;
  text out = {.arena = a};
  for (;;) {
    size_t length = strcspn(at[0], HOLES);
    text_append(&out, at[0], length);
    char kind = at[0][length];
    if (!kind) break;
    for (int k = 0; k < count; k++) {
      at[k] += length;
      values[k] = take_hole(&at[k]);
    }
    fill_hole(&s, &out, kind, values);
  }
  return arena_printf(a, "#define ENTRIES %d\n%s", kernels[0]->entries.count, text_string(&out));
}

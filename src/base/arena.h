// Memory that is freed all at once, and the error path of the compiler.
//
// Code that builds in an arena does not return statuses. It runs under arena_try, and a failure
// (no memory, a bad model) unwinds to there. Nothing leaks, since the arena owns it all, so such
// code must hold no other resource that it has not first stored where its owner will free it.
#ifndef PLIANT_BASE_ARENA_H
#define PLIANT_BASE_ARENA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

// Starts zeroed. One thread at a time.
typedef struct arena {
  struct arena_block *blocks;
  char *next, *end;
  struct arena *owner; // of its blocks, if not itself
} arena;

// For what is needed only briefly. Its memory is used again once every user has left; until then,
// and beyond its size, it takes more from `owner`. Starts zeroed.
typedef struct {
  arena arena;
  char *start;
  int users;
} scratch_arena;

arena *scratch_enter(scratch_arena *s, arena *owner);
void scratch_leave(scratch_arena *s);

// Calls `work(argument)`. Returns what it failed with, or NULL. Calls may nest.
status *arena_try(void (*work)(void *), void *argument);

// Unwind to this thread's innermost arena_try.
_Noreturn void fail(status_code code, const char *format, ...) PRINTF_LIKE(2, 3);
_Noreturn void fail_with(status *s);
static inline void fail_on(status *s) {
  if (s) fail_with(s);
}

// For an error that is to be taken as an answer about the model, which a lack of memory is not.
static inline status *fail_on_memory(status *s) {
  if (s && s->code == STATUS_MEMORY) fail_with(s);
  return s;
}

// Zeroed and never NULL. Aligned to 16 bytes, and to 64 from 1 KiB up.
void *arena_alloc(arena *a, size_t count, size_t size) __attribute__((returns_nonnull));
void *arena_copy(arena *a, const void *data, size_t count, size_t size)
    __attribute__((returns_nonnull));
char *arena_printf(arena *a, const char *format, ...) PRINTF_LIKE(2, 3);
void arena_free(arena *a);

#define NEW(a, type, count) ((type *)arena_alloc(a, (size_t)(count), sizeof(type)))

// A growing array in an arena. Starts zeroed.
#define LIST(type)       \
  struct {               \
    type *items;         \
    int count, capacity; \
  }

typedef LIST(int64_t) int_list;

void *list_grow(arena *a, void *items, int count, int *capacity, size_t size)
    __attribute__((returns_nonnull));

// The value is evaluated first, so it may itself push to the list.
#define PUSH(a, list, ...)                                                                   \
  do {                                                                                       \
    __typeof__(*(list).items) item_ = __VA_ARGS__;                                           \
    (list).items = list_grow(a, (list).items, (list).count, &(list).capacity, sizeof item_); \
    (list).items[(list).count++] = item_;                                                    \
  } while (0)

// `item` points at each element in turn. The body must not push to the list.
#define EACH(item, list)                                 \
  for (__typeof__(*(list).items) *(item) = (list).items; \
       (item) && (item) < (list).items + (list).count; (item)++)

typedef struct {
  const uint8_t *data;
  size_t size;
} bytes;

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

static inline int64_t min64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max64(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

#endif

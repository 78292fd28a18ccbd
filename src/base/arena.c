#include "base/arena.h"

#include <limits.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_BYTES = 64 << 10, SCRATCH_BYTES = 1 << 20 };

// AddressSanitizer is told which bytes of a block are in use, and each item has a gap after it.
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define MARK_FREE __asan_poison_memory_region
#define MARK_USED __asan_unpoison_memory_region
enum { GAP = 16 };
#else
#define MARK_FREE(start, size) (void)0
#define MARK_USED(start, size) (void)0
enum { GAP = 0 };
#endif

struct arena_block {
  struct arena_block *previous;
};

static _Thread_local jmp_buf *innermost;
static _Thread_local status *raised;

status *arena_try(void (*work)(void *), void *argument) {
  jmp_buf here;
  jmp_buf *outer = innermost;
  innermost = &here;
  if (!setjmp(here)) work(argument);
  innermost = outer;
  status *result = raised;
  raised = NULL;
  return result;
}

void fail_with(status *s) {
  raised = s;
  longjmp(*innermost, 1);
}

void fail(status_code code, const char *format, ...) {
  va_list args;
  va_start(args, format);
  status *s = status_newv(code, format, args);
  va_end(args);
  fail_with(s);
}

static char *add_block(arena *a, size_t total) {
  struct arena_block *block = calloc(1, sizeof *block + total);
  if (!block) fail(STATUS_MEMORY, "out of memory: could not allocate %zu bytes", total);
  if (a->owner) a = a->owner;
  block->previous = a->blocks;
  a->blocks = block;
  MARK_FREE(block + 1, total);
  return (char *)(block + 1);
}

static char *aligned(char *p, size_t alignment) { return p + (-(uintptr_t)p & (alignment - 1)); }

void *arena_alloc(arena *a, size_t count, size_t size) {
  size_t total;
  if (__builtin_mul_overflow(count, size, &total) || total > SIZE_MAX / 4)
    fail(STATUS_MEMORY, "out of memory: could not allocate %zu items of %zu bytes", count, size);
  size_t alignment = total >= 1024 ? 64 : 16;
  size_t room = total + alignment + GAP;
  bool is_large = room > BLOCK_BYTES / 4;
  if (!is_large && (!a->next || (size_t)(a->end - a->next) < room)) {
    a->next = add_block(a, BLOCK_BYTES);
    a->end = a->next + BLOCK_BYTES;
  }
  char *result = aligned(is_large ? add_block(a, room) : a->next, alignment);
  if (!is_large) a->next = result + total + GAP;
  MARK_USED(result, total);
  return result;
}

void *arena_copy(arena *a, const void *data, size_t count, size_t size) {
  void *copy = arena_alloc(a, count, size);
  if (count) memcpy(copy, data, count * size);
  return copy;
}

char *arena_printf(arena *a, const char *format, ...) {
  va_list args;
  va_start(args, format);
  size_t size = (size_t)vsnprintf(NULL, 0, format, args) + 1;
  va_end(args);
  char *result = arena_alloc(a, size, 1);
  va_start(args, format);
  vsnprintf(result, size, format, args);
  va_end(args);
  return result;
}

void arena_free(arena *a) {
  for (struct arena_block *block = a->blocks, *previous; block; block = previous) {
    previous = block->previous;
    free(block);
  }
  *a = (arena){0};
}

arena *scratch_enter(scratch_arena *s, arena *owner) {
  if (!s->start) s->start = arena_alloc(owner, SCRATCH_BYTES, 1);
  if (!s->users++) s->arena = (arena){NULL, s->start, s->start + SCRATCH_BYTES, owner};
  return &s->arena;
}

void scratch_leave(scratch_arena *s) {
  if (--s->users) return;
  memset(s->start, 0,
         s->arena.end == s->start + SCRATCH_BYTES ? (size_t)(s->arena.next - s->start)
                                                  : SCRATCH_BYTES);
}

void *list_grow(arena *a, void *items, int count, int *capacity, size_t size) {
  if (items && count < *capacity) return items;
  if (count > INT_MAX / 2) fail(STATUS_MEMORY, "out of memory: a list has %d items", count);
  int grown = count < 4 ? 4 : count * 2;
  void *larger = arena_alloc(a, (size_t)grown, size);
  if (items) memcpy(larger, items, (size_t)count * size);
  *capacity = grown;
  return larger;
}

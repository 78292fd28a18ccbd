// The memory of the arrays that a run returns. The C library gives a large block straight back to
// the system, which must then clear new pages for the next. So a context keeps one large block for
// each output, once an array has let go of it.
#include "native.h"

#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20, LARGE = 32 << 20 };

typedef struct {
  spare_blocks *home;
  _Atomic(void *) block;
} spare;

// All but the blocks are guarded by the GIL.
struct spare_blocks {
  Py_ssize_t holders; // the context, and each large array
  int count;          // 0 once the context has gone
  spare each[];
};

spare_blocks *spares_new(int outputs) {
  spare_blocks *s = calloc(1, sizeof *s + (size_t)outputs * sizeof *s->each);
  if (!s) return (spare_blocks *)PyErr_NoMemory();
  s->holders = 1;
  for (; s->count < outputs; s->count++) s->each[s->count].home = s;
  return s;
}

void spares_close(spare_blocks *s) {
  while (s->count) free(s->each[--s->count].block);
  if (!--s->holders) free(s);
}

void *output_memory(spare_blocks *s, int output, size_t size) {
  void *old = size >= LARGE ? atomic_exchange(&s->each[output].block, NULL) : NULL;
  size_t room = malloc_usable_size(old);
  if (size < room && room <= size + size / 4) return old;
  free(old);
  char *block = malloc(size + 1);
  // As NumPy does. Threads that first touch many small pages wait for each other.
  size_t skipped = -(uintptr_t)block % HUGE_PAGE;
  if (block && size >= 2L * HUGE_PAGE) madvise(block + skipped, size - skipped, MADV_HUGEPAGE);
  return block;
}

static void let_go(PyObject *owner) {
  spare *place = PyCapsule_GetContext(owner);
  void *block = PyCapsule_GetPointer(owner, NULL);
  free(place && place->home->count ? atomic_exchange(&place->block, block) : block);
  if (place && !--place->home->holders) free(place->home);
}

PyObject *output_owner(spare_blocks *s, int output, void **block) {
  PyObject *owner = PyCapsule_New(*block, NULL, let_go);
  if (!owner) return NULL;
  if (malloc_usable_size(*block) >= LARGE) {
    PyCapsule_SetContext(owner, &s->each[output]);
    s->holders++;
  }
  *block = NULL;
  return owner;
}

// What a caller may do with a context between runs: wait, and use the device's memory.
#include "exec/run.h"

static status *enter(context *c) { return c->device->enter ? c->device->enter(c->queue) : NULL; }

static status *leave(context *c, status *failure) {
  if (c->device->leave) c->device->leave(c->queue);
  return failure;
}

status *context_wait(context *c) {
  if (!c->unwaited) return NULL;
  TRY(enter(c));
  return leave(c, run_check_indices(c));
}

status *context_allocate(context *c, size_t size, void **memory) {
  TRY(enter(c));
  return leave(c, c->device->allocate(c->queue, size ? size : 1, memory));
}

void context_free(context *c, void *memory) {
  status *failure = enter(c);
  if (!failure) c->device->free(c->queue, memory);
  status_free(failure ? failure : leave(c, NULL));
}

status *context_copy(context *c, void *to, const void *from, size_t size, copy_kind kind) {
  TRY(context_wait(c));
  TRY(enter(c));
  status *failure = run_copy(c, to, from, (int64_t)size, kind);
  int site;
  return leave(c, failure ? failure : c->device->finish(c->queue, &site));
}

// A kernel that makes far more than it reads runs only once its result is needed, so that less
// memory is in use meanwhile.
#include "loop/lowering.h"
#include "sym/table.h"

enum { GROWTH = 4 };

typedef struct {
  const loop_buffer *needed;
  loop_kernel *ready;
} order_step;

typedef struct {
  loop_stage *stage;
  map waiting; // by buffer: the kernel that will write it
  LIST(order_step) steps;
} orderer;

static double temporary_bytes(const loop_buffer *b) {
  return b->role == BUFFER_TEMPORARY ? sym_estimate(b->length, NULL) * (double)dtype_size(b->type)
                                     : 0;
}

static bool can_wait(const loop_kernel *k) {
  loop_buffers reads = {0};
  loop_collect_reads(k, &reads);
  double balance = 0;
  EACH(store, k->stores) balance += temporary_bytes(store->buffer);
  EACH(b, reads) balance -= GROWTH * temporary_bytes(*b);
  // A scatter shares its buffer with the kernel before it.
  return k->kind != IR_SCATTER && balance > 0;
}

// Stops a kernel from waiting, and asks for what it uses, with the first on top.
static void begin(orderer *o, loop_kernel *k) {
  loop_buffers used = {0};
  loop_collect_reads(k, &used);
  EACH(store, k->stores) {
    if (map_get(&o->waiting, store->buffer) == k) map_put(&o->waiting, store->buffer, NULL);
    PUSH(o->waiting.arena, used, store->buffer);
  }
  PUSH(o->waiting.arena, o->steps, (order_step){.ready = k});
  while (used.count) PUSH(o->waiting.arena, o->steps, (order_step){used.items[--used.count]});
}

// A chain of waiting kernels may be as long as the model, so this does not recurse.
static void append(orderer *o, loop_kernel *k) {
  for (begin(o, k); o->steps.count;) {
    order_step step = o->steps.items[--o->steps.count];
    if (step.ready)
      PUSH(o->waiting.arena, o->stage->kernels, step.ready);
    else if (map_get(&o->waiting, step.needed))
      begin(o, map_get(&o->waiting, step.needed));
  }
}

void lower_order_kernels(arena *a, loop_stage *stage) {
  loop_stage before = *stage;
  orderer o = {stage, {.arena = a}};
  memset(&stage->kernels, 0, sizeof stage->kernels);
  EACH(k, before.kernels) {
    if (!can_wait(*k))
      append(&o, *k);
    else
      EACH(store, (*k)->stores) map_put(&o.waiting, store->buffer, *k);
  }
  EACH(k, before.kernels)
    if (map_get(&o.waiting, (*k)->stores.items[0].buffer) == *k) append(&o, *k);
}

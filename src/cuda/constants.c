// Puts a plan's constants and packed weights in one block of GPU memory.
#include "cuda/gpu.h"

// Weights that several kernels use are packed once.
typedef struct {
  const loop_kernel *kernel;
  const weight_layout *layout;
  int64_t offset;
  LIST(generated_kernel *) users;
} packed_weights;

typedef LIST(packed_weights *) weights_list;

static int64_t constant_bytes(const loop_buffer *b) { return b->length->value.i * (int64_t)dtype_size(b->type); }

static weights_list list_weights(const plan *p, int64_t *total) {
  arena *a = p->module->arena;
  weights_list list = {0};
  map known = {.arena = a};
  EACH(s, p->segments)
    for (int at = 0; at < (*s)->stage->kernels.count; at++) {
      const loop_kernel *k = (*s)->stage->kernels.items[at];
      generated_kernel *generated = &((const gpu_segment *)(*s)->code)->launches[at].generated;
      if (!k->weights) continue;
      text key = weights_key(a, k, &generated->weights);
      packed_weights *w = map_get_bytes(&known, key.data, key.size);
      if (!w) {
        w = arena_copy(a, &(packed_weights){k, &generated->weights, *total}, 1, sizeof *w);
        *total += round_up(weight_bytes(w->layout), PLAN_ALIGNMENT);
        map_put_bytes(&known, key.data, key.size, w);
        PUSH(a, list, w);
      }
      PUSH(a, w->users, generated);
    }
  return list;
}

// The driver has taken its own copy by the time that this returns.
static void upload(const gpu *g, void *to, const void *data, int64_t size) {
  if (size) fail_on(CU(&g->cu, MemcpyHtoDAsync, to, data, (size_t)size, NULL));
}

void gpu_upload_constants(const gpu *g, plan *p, gpu_constants *c) {
  int64_t total = 0, largest = 0;
  weights_list weights = list_weights(p, &total);
  int64_t offset = total;
  EACH(b, p->constants) total += round_up(constant_bytes(*b), PLAN_ALIGNMENT);
  fail_on(gpu_allocate(g, (size_t)total + PLAN_ALIGNMENT, (void **)&c->memory));
  EACH(b, p->constants) {
    p->addresses[(*b)->id] = c->memory + offset;
    upload(g, c->memory + offset, (*b)->node->data, constant_bytes(*b));
    offset += round_up(constant_bytes(*b), PLAN_ALIGNMENT);
  }
  EACH(w, weights) largest = max64(largest, weight_bytes((*w)->layout));
  void *packed = arena_alloc(&c->staging, (size_t)largest, 1);
  EACH(w, weights) {
    char *address = c->memory + (*w)->offset;
    weights_pack(&c->staging, c->threads, (*w)->kernel, (*w)->layout, packed);
    upload(g, address, packed, weight_bytes((*w)->layout));
    EACH(user, (*w)->users)
      EACH(entry, (*user)->entries)
        if (entry->kind == ENTRY_WEIGHTS) *entry = (table_entry){ENTRY_LITERAL, (int64_t)(uintptr_t)address};
  }
  arena_free(&c->staging);
  fail_on(CU(&g->cu, StreamSynchronize, NULL));
}

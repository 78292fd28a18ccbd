// Puts a plan's constants and packed weights in one block of GPU memory. What several kernels use,
// or an earlier variant has, is there once.
#include "cuda/gpu.h"

typedef struct {
  int64_t offset, size;
  const char *address;
  // Either its bytes, or what to pack.
  const void *data;
  const loop_kernel *kernel;
  const weight_layout *layout;
} tensor;

typedef struct {
  arena *arena;
  gpu_constants *constants;
  LIST(tensor *) fresh;
  int64_t total, largest_packed;
} uploader;

// Keys hold addresses of the model's data, or of an earlier variant's, which outlive this one.
static const tensor *find_or_add(uploader *u, text key, tensor wanted) {
  for (const gpu_constants *c = u->constants; c; c = c->earlier) {
    const tensor *known = map_get_bytes(&c->tensors, key.data, key.size);
    if (known) return known;
  }
  tensor *t = arena_copy(u->arena, &wanted, 1, sizeof wanted);
  t->offset = u->total;
  u->total += round_up(t->size, PLAN_ALIGNMENT);
  if (t->kernel) u->largest_packed = max64(u->largest_packed, t->size);
  map_put_bytes(&u->constants->tensors, key.data, key.size, t);
  PUSH(u->arena, u->fresh, t);
  return t;
}

// The first time round, this only lists the tensors.
static void set_addresses(uploader *u, plan *p) {
  EACH(b, p->constants) {
    tensor t = {.size = (*b)->length->value.i * (int64_t)dtype_size((*b)->type), .data = (*b)->node->data};
    text key = {.arena = u->arena};
    text_append(&key, (int64_t[]){(int64_t)(uintptr_t)t.data, t.size}, 2 * sizeof(int64_t));
    p->addresses[(*b)->id] = find_or_add(u, key, t)->address;
  }
  EACH(s, p->segments)
    for (int at = 0; at < (*s)->stage->kernels.count; at++) {
      const loop_kernel *k = (*s)->stage->kernels.items[at];
      generated_kernel *generated = &((const gpu_segment *)(*s)->code)->launches[at].generated;
      const weight_layout *layout = &generated->weights;
      if (!k->weights) continue;
      const tensor *t = find_or_add(u, weights_key(u->arena, k, layout), (tensor){.size = weight_bytes(layout), .kernel = k, .layout = layout});
      EACH(entry, generated->entries)
        if (entry->kind == ENTRY_WEIGHTS && t->address) *entry = (table_entry){ENTRY_LITERAL, (int64_t)(uintptr_t)t->address};
    }
}

void gpu_upload_constants(const gpu *g, plan *p, gpu_constants *c) {
  uploader u = {c->tensors.arena = p->module->arena, c};
  set_addresses(&u, p);
  fail_on(gpu_allocate(g, (size_t)u.total + PLAN_ALIGNMENT, (void **)&c->memory));
  void *packed = arena_alloc(&c->staging, (size_t)u.largest_packed, 1);
  EACH(fresh, u.fresh) {
    tensor *t = *fresh;
    t->address = c->memory + t->offset;
    if (t->kernel) weights_pack(&c->staging, c->threads, t->kernel, t->layout, packed);
    // The driver has taken its own copy by the time that this returns.
    if (t->size) fail_on(CU(&g->cu, MemcpyHtoDAsync, c->memory + t->offset, t->kernel ? packed : t->data, (size_t)t->size, NULL));
  }
  arena_free(&c->staging);
  set_addresses(&u, p);
  fail_on(CU(&g->cu, StreamSynchronize, NULL));
}

// Builds a plan for the GPU: uploads its constants, and generates, compiles and loads its kernels.
#include <stdlib.h>

#include "base/pool.h"
#include "cuda/gpu.h"

// Light kernels need no more blocks on a multiprocessor than this to hide latency, and room must be
// left for the next kernel to start early.
enum { MOST_BLOCKS_EACH = 4 };

typedef struct {
  gpu *gpu;
  plan *plan;
  arena *arena;
  arena staging; // for one tensor on its way up
  char *constants;
  int64_t constants_used;
  LIST(gpu_function *) functions;
  map by_source;
} gpu_code;

static int64_t packed_column(const loop_kernel *k) { return ir_static_size(&k->reduced); }

static int64_t packed_bytes(const loop_kernel *k) {
  int64_t size = packed_column(k) * k->shape.at[k->shape.count - 1]->value.i *
                 (int64_t)dtype_size(k->a.buffer->type);
  for (int axis = 0; axis < k->batch_axes; axis++) size *= k->shape.at[axis]->value.i;
  return size;
}

static int64_t constant_bytes(const loop_buffer *b) {
  return b->length->value.i * (int64_t)dtype_size(b->type);
}

static void allocate_constants(gpu_code *code) {
  int64_t total = PLAN_ALIGNMENT;
  EACH(b, code->plan->constants) total += round_up(constant_bytes(*b), PLAN_ALIGNMENT);
  EACH(segment, code->plan->segments)
    EACH(k, (*segment)->stage->kernels)
      if ((*k)->weights) total += round_up(packed_bytes(*k), PLAN_ALIGNMENT);
  fail_on(gpu_allocate(code->gpu, (size_t)total, (void **)&code->constants));
}

static const void *upload(gpu_code *code, const void *data, int64_t size) {
  char *to = code->constants + code->constants_used;
  code->constants_used += round_up(size, PLAN_ALIGNMENT);
  if (size) fail_on(CU(&code->gpu->cu, MemcpyHtoDAsync, to, data, (size_t)size, NULL));
  return to;
}

static const void *upload_weights(gpu_code *code, const loop_kernel *k) {
  loop_weights w = loop_describe_weights(k);
  dtype type = k->a.buffer->type;
  int64_t length = packed_column(k);
  void *packed = arena_alloc(&code->staging, (size_t)packed_bytes(k), 1);
  float *column = NEW(&code->staging, float, length);
  for (int64_t at = 0; at < w.batches * w.columns; at++) {
    loop_read_column(&w, at / w.columns, at % w.columns,
                     type == DTYPE_F32 ? (float *)packed + at * length : column, 1,
                     length / w.taps);
    uint16_t *narrow = (uint16_t *)packed + at * length;
    for (int64_t i = 0; type == DTYPE_F16 && i < length; i++)
      narrow[i] = half_from_float(saturate(column[i], HALF_LARGEST));
    for (int64_t i = 0; type == DTYPE_BF16 && i < length; i++)
      narrow[i] = bfloat_from_float(saturate(column[i], BFLOAT_LARGEST));
  }
  const void *address = upload(code, packed, packed_bytes(k));
  arena_free(&code->staging);
  return address;
}

static const gpu_function *function_for(gpu_code *code, const generated_kernel *generated) {
  gpu_function *f = map_get_string(&code->by_source, generated->source);
  if (f) return f;
  f = NEW(code->arena, gpu_function, 1);
  f->generated = *generated;
  map_put_string(&code->by_source, generated->source, f);
  PUSH(code->arena, code->functions, f);
  return f;
}

static int position_in_table(arena *a, gpu_segment *segment, map *positions, table_entry entry) {
  int64_t *key = arena_copy(a, (int64_t[]){entry.kind, entry.number, segment->table.count}, 3,
                            sizeof(int64_t));
  const int64_t *known = map_get_bytes(positions, key, 2 * sizeof *key);
  if (known) return (int)known[2];
  map_put_bytes(positions, key, 2 * sizeof *key, key);
  PUSH(a, segment->table, entry);
  return (int)key[2];
}

static void generate_segment(gpu_code *code, plan_segment *s) {
  arena *a = code->arena;
  gpu_segment *segment = NEW(a, gpu_segment, 1);
  segment->launches = NEW(a, gpu_launch, s->stage->kernels.count);
  map positions = {.arena = a};
  for (int at = 0; at < s->stage->kernels.count; at++) {
    const loop_kernel *k = s->stage->kernels.items[at];
    generated_kernel generated = generate_kernel(&code->gpu->target, &s->sizes, k,
                                                 k->weights ? upload_weights(code, k) : NULL);
    gpu_launch *launch = &segment->launches[at];
    launch->function = function_for(code, &generated);
    if (generated.entries.count > MOST_ENTRIES)
      fail(STATUS_UNSUPPORTED, "%s uses too many tensors for one kernel", k->node->origin);
    EACH(entry, generated.entries)
      PUSH(a, launch->entries, position_in_table(a, segment, &positions, *entry));
  }
  s->code = segment;
}

static void compile_one(void *argument, int64_t task, int thread) {
  (void)thread;
  gpu_code *code = argument;
  gpu_function *f = code->functions.items[task];
  f->failure = compiler_run(&code->gpu->compiler, f->generated.source, &f->binary);
}

static void load_function(const gpu *g, gpu_function *f) {
  status *failure = f->failure;
  f->failure = NULL;
  fail_on(failure);
  const generated_kernel *k = &f->generated;
  int resident = 0;
  fail_on(CU(&g->cu, ModuleLoadData, &f->module, f->binary));
  fail_on(CU(&g->cu, ModuleGetFunction, &f->function, f->module, "kernel"));
  fail_on(CU(&g->cu, FuncSetAttribute, f->function, CU_DYNAMIC_SHARED_BYTES, k->shared_bytes));
  fail_on(CU(&g->cu, OccupancyMaxActiveBlocksPerMultiprocessor, &resident, f->function, k->threads,
             (size_t)k->shared_bytes));
  f->blocks = (unsigned)min64(
      min64(max64(resident, 1), MOST_BLOCKS_EACH) * g->target.multiprocessors, k->most_blocks);
}

static void build_in_context(void *argument) {
  gpu_code *code = argument;
  plan *p = code->plan;
  allocate_constants(code);
  EACH(b, p->constants) p->addresses[(*b)->id] = upload(code, (*b)->node->data, constant_bytes(*b));
  EACH(segment, p->segments) generate_segment(code, *segment);
  fail_on(CU(&code->gpu->cu, StreamSynchronize, NULL));
  pool *threads;
  fail_on(pool_create(pool_available_cpus(), &threads));
  pool_run(threads, code->functions.count, compile_one, code);
  pool_destroy(threads);
  EACH(f, code->functions) load_function(code->gpu, *f);
}

void gpu_build(device *base, plan *p, device_code **result) {
  arena *a = p->module->arena;
  gpu_code *code = *result = NEW(a, gpu_code, 1);
  *code = (gpu_code){(gpu *)base, p, a, .by_source.arena = a};
  fail_on(gpu_enter(code->gpu));
  status *failure = arena_try(build_in_context, code);
  gpu_leave(code->gpu);
  fail_on(failure);
}

void gpu_release(device *base, device_code *built) {
  const gpu *g = (gpu *)base;
  gpu_code *code = built;
  status *lost = gpu_enter(g);
  EACH(f, code->functions) {
    if ((*f)->module) g->cu.ModuleUnload((*f)->module);
    status_free((*f)->failure);
    free((*f)->binary);
  }
  if (code->constants) g->cu.MemFree(code->constants);
  arena_free(&code->staging);
  if (!lost) gpu_leave(g);
  status_free(lost);
}

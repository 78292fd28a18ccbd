// The CPU behind the device interface.
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "base/clock.h"
#include "cpu/cpu.h"
#include "cpu/kernel.h"
#include "ref/ref.h"

typedef struct {
  device base;
  const simd *set;
  pool *pool;
  matrix_math narrow_math;
  const packed_weights *packed; // of the last variant that was built
} cpu_device;

static void compile_kernel(cpu_kernel *k) {
  const loop_kernel *source = k->source;
  for (int d = 0; d < source->shape.count; d++)
    k->extent_slots[d] = size_table_slot(k->sizes, source->shape.at[d]);
  for (int d = 0; d < source->reduced.count; d++)
    k->extent_slots[source->shape.count + d] = size_table_slot(k->sizes, source->reduced.at[d]);
  switch (source->kind) {
  case IR_REDUCE:
    if (source->items || !cpu_compile_window(k)) cpu_compile_reduce(k);
    break;
  case IR_SCAN:
  case IR_NORMALIZE: cpu_compile_rows(k); break;
  case IR_CONTRACT: cpu_compile_contract(k); break;
  case IR_ATTENTION: cpu_compile_attention(k); break;
  default: cpu_compile_map(k);
  }
}

// Runs read a constant where it lies, unless it is not aligned or its file may be written to.
static void keep_constant(plan *p, const loop_buffer *b) {
  ir_node *x = (ir_node *)b->node;
  size_t size = dtype_size(b->type);
  const mapped_file *file = files_find(p->module->files, x->data);
  if ((uintptr_t)x->data % size || (file && file->may_change)) {
    const void *copy = arena_copy(p->module->arena, x->data, (size_t)b->length->value.i, size);
    ir_let_go(x, false);
    x->data = copy;
    x->owns_data = true;
  }
  p->addresses[b->id] = x->data;
}

// By node: the last kernel that packs it, or the plan if runs read it too.
static map find_last_uses(plan *p) {
  map uses = {.arena = p->module->arena};
  EACH(segment, p->segments)
    EACH(k, (*segment)->stage->kernels)
      if ((*k)->weights) map_put(&uses, (*k)->b.buffer->node, *k);
  EACH(b, p->constants) map_put(&uses, (*b)->node, p);
  return uses;
}

static void compile_segment(const cpu_device *d, plan_segment *s, packed_weights *packed,
                            const map *last_uses) {
  cpu_kernel *kernels = NEW(last_uses->arena, cpu_kernel, s->stage->kernels.count);
  for (int at = 0; at < s->stage->kernels.count; at++) {
    const loop_kernel *k = s->stage->kernels.items[at];
    kernels[at] = (cpu_kernel){d->set, &s->sizes, k, packed, d->narrow_math};
    fail_on(device_report(&d->base, "packing weights", at, s->stage->kernels.count));
    compile_kernel(&kernels[at]);
    if (k->weights) ir_let_go(k->b.buffer->node, map_get(last_uses, k->b.buffer->node) == k);
  }
  s->code = kernels;
}

static void build(device *base, plan *p, device_code **code) {
  cpu_device *d = (cpu_device *)base;
  *code = NULL;
  packed_weights *packed = NEW(p->module->arena, packed_weights, 1);
  *packed = (packed_weights){{.arena = p->module->arena}, d->packed};
  map last_uses = find_last_uses(p);
  EACH(segment, p->segments)
    if (!base->lowering.plain) compile_segment(d, *segment, packed, &last_uses);
  EACH(b, p->constants) keep_constant(p, *b);
  d->packed = packed;
}

static status *run_kernel(cpu_queue *q, const cpu_kernel *k, const device_call *call) {
  cpu_launch launch = {q, k, call->sizes, call->addresses, call->stopper};
  int own = k->source->shape.count;
  for (int d = 0; d < own + k->source->reduced.count; d++)
    launch.extents[d] = call->sizes[k->extent_slots[d]].i;
  return cpu_points(&launch, 0, own) ? k->run(&launch) : NULL;
}

typedef struct {
  const loop_kernel *kernel;
  void *const *addresses;
} plain_call;

static const void *plain_data(void *context, const ir_node *x) {
  const plain_call *call = context;
  EACH(store, call->kernel->stores)
    if (store->value->kind == SYM_LOAD && loop_source(store->value)->node == x)
      return call->addresses[loop_source(store->value)->id];
  return NULL;
}

static status *run_plain(cpu_queue *q, const loop_kernel *k, const device_call *call) {
  ref_environment environment = {call->variables, plain_data, &(plain_call){k, call->addresses},
                                 call->stopper};
  TRY(ref_evaluate(k->node, &environment, call->addresses[k->stores.items[0].buffer->id]));
  if (environment.failed_site) q->failed_site = environment.failed_site;
  return NULL;
}

static status *launch(device_queue *queue, const plan_segment *segment, const device_call *call) {
  const cpu_kernel *kernels = segment->code;
  for (int k = 0; k < segment->stage->kernels.count; k++) {
    double start = call->seconds ? clock_seconds() : 0;
    TRY(kernels ? run_kernel(queue, &kernels[k], call)
                : run_plain(queue, segment->stage->kernels.items[k], call));
    // A kernel that has skipped tasks leaves garbage, which no other may read.
    if (kernels ? stop_is_due(call->stopper) : stop_poll(call->stopper))
      return stop_status(call->stopper);
    if (call->seconds) call->seconds[k] += clock_seconds() - start;
  }
  return NULL;
}

static void trim(device_queue *queue) { cpu_free_workspace(queue); }

static void close_queue(device_queue *queue) {
  cpu_queue *q = queue;
  cpu_free_workspace(q);
  free(q);
}

static status *open_queue(device *base, device_queue **queue) {
  pool *threads = ((cpu_device *)base)->pool;
  size_t size = sizeof(cpu_queue) + (size_t)pool_threads(threads) * sizeof(cpu_worker);
  cpu_queue *q = aligned_alloc(alignof(cpu_queue), size);
  if (!q) return status_out_of_memory();
  memset(q, 0, size);
  q->pool = threads;
  q->budget = &base->memory;
  *queue = q;
  return NULL;
}

static status *allocate(device_queue *queue, size_t size, void **memory) {
  (void)queue;
  enum { HUGE_PAGE = 2 << 20 };
  // Huge pages make the first touch of a workspace, and walks across it, several times cheaper.
  size_t alignment = size >= HUGE_PAGE ? HUGE_PAGE : PLAN_ALIGNMENT;
  if (posix_memalign(memory, alignment, size))
    return status_new(STATUS_MEMORY, "out of memory: the run needs a block of %zu bytes", size);
  if (size >= HUGE_PAGE) madvise(*memory, size, MADV_HUGEPAGE);
  return NULL;
}

static void free_memory(device_queue *queue, void *memory) {
  (void)queue;
  free(memory);
}

static status *copy(device_queue *queue, void *to, const void *from, size_t size, copy_kind kind) {
  (void)queue;
  (void)kind;
  memmove(to, from, size);
  return NULL;
}

static status *finish(device_queue *queue, int *failed_site) {
  *failed_site = atomic_exchange(&((cpu_queue *)queue)->failed_site, 0);
  return NULL;
}

static void destroy(device *base) {
  pool_destroy(((cpu_device *)base)->pool);
  free(base);
}

static const device_functions functions = {
    .build = build,
    .destroy = destroy,
    .open = open_queue,
    .close = close_queue,
    .allocate = allocate,
    .free = free_memory,
    .copy = copy,
    .launch = launch,
    .finish = finish,
    .trim = trim,
};

#ifdef __x86_64__
// Linux lets a process use the tiles only once it has asked.
static bool enable_amx(void) {
  enum { AMX_BF16_BIT = 22, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
  unsigned a, b, c, d;
  return CAN_BUILD_AMX && __get_cpuid_count(7, 0, &a, &b, &c, &d) && d >> AMX_BF16_BIT & 1 &&
         !syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA);
}
#endif

static status *choose_set(precision p, cpu_device *d) {
  const char *cap = getenv("PLIANT_CPU");
  if (!cap || !*cap) cap = "avx512";
  bool wants_pairs = !strcmp(cap, "bf16"), wants_amx = !strcmp(cap, "amx"),
       wide = wants_pairs || wants_amx || !strcmp(cap, "avx512"),
       narrow = wide || !strcmp(cap, "avx2");
  if (!narrow && strcmp(cap, "plain") != 0)
    return status_new(STATUS_ARGUMENT,
                      "PLIANT_CPU is %s, but must be avx512, avx2, plain, bf16 or amx", cap);
  d->set = &SIMD_BASE;
  matrix_math math = wants_amx ? MATRIX_AMX : wants_pairs ? MATRIX_EMULATED_BF16 : MATRIX_FLOAT;
#ifdef __x86_64__
  bool has_amx = p == PRECISION_BF16 && wide && !wants_pairs && enable_amx();
  if (narrow && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    d->set = &simd_avx2;
  // Only the narrower sets play AMX in software.
  if (wide && (has_amx || !wants_amx) && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
    d->set = &simd_avx512;
  // On Intel's cores, AVX-512 BF16 is slower than float32.
  if (d->set == &simd_avx512 && __builtin_cpu_supports("avx512bf16") &&
      (wants_pairs || __builtin_cpu_is("amd")))
    math = MATRIX_BF16;
  if (d->set == &simd_avx512 && has_amx) math = MATRIX_AMX;
#endif
  if (p != PRECISION_BF16 || !math) return NULL;
  d->narrow_math = math;
  d->base.lowering.narrow_type = DTYPE_BF16;
  d->base.lowering.pairs_terms = d->base.lowering.products_transpose = true;
  return NULL;
}

status *cpu_open(int threads, precision p, device **result) {
  if (threads < 0 || threads > MAX_THREADS)
    return status_new(STATUS_ARGUMENT, "threads is %d, but must be from 1 to %d", threads,
                      MAX_THREADS);
  cpu_device d = {{&functions, .ordinal = -1,
                   .lowering = {.narrow_type = DTYPE_F32, .queries_adjoin = true},
                   .head_multiple = 1, .largest_head = 1024}};
  TRY(choose_set(p, &d));
  if (!threads) threads = pool_available_cpus();
  snprintf(d.base.name, sizeof d.base.name, "cpu (%s%s, %d thread%s)", d.set->name,
           d.narrow_math == MATRIX_AMX ? " with bf16 on AMX"
           : d.narrow_math             ? " with bf16"
                                       : "",
           threads, threads > 1 ? "s" : "");
  TRY(pool_create(threads, &d.pool));
  cpu_device *opened = malloc(sizeof d);
  if (!opened) {
    pool_destroy(d.pool);
    return status_out_of_memory();
  }
  *opened = d;
  *result = &opened->base;
  return NULL;
}

status *cpu_open_reference(device **result) {
  TRY(cpu_open(1, PRECISION_FP32, result));
  (*result)->lowering.plain = true;
  snprintf((*result)->name, sizeof(*result)->name, "reference");
  return NULL;
}

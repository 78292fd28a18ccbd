// Builds a plan for the GPU: generates, compiles and loads its kernels, and lays out their tables.
#include <stdlib.h>

#include "cuda/gpu.h"

// Light kernels need no more threads on a multiprocessor than this to hide latency, and room must
// be left for the next kernel to start early.
enum { MOST_THREADS_EACH = 1024 };

typedef struct {
  gpu *gpu;
  plan *plan;
  arena *arena;
  gpu_constants constants;
  LIST(gpu_function *) functions;
  map by_pattern;
  atomic_int started, compiled;
  _Atomic(status *) stopped;
} gpu_code;

static const gpu_function *function_for(gpu_code *code, generated_kernel *generated) {
  const char *pattern = kernel_pattern(code->arena, generated);
  gpu_function *f = map_get_string(&code->by_pattern, pattern);
  if (!f) {
    f = NEW(code->arena, gpu_function, 1);
    map_put_string(&code->by_pattern, pattern, f);
    PUSH(code->arena, code->functions, f);
  }
  PUSH(code->arena, f->users, generated);
  return f;
}

static void generate_segment(gpu_code *code, plan_segment *s) {
  gpu_segment *segment = NEW(code->arena, gpu_segment, 1);
  segment->launches = NEW(code->arena, gpu_launch, s->stage->kernels.count);
  for (int at = 0; at < s->stage->kernels.count; at++) {
    gpu_launch *launch = &segment->launches[at];
    launch->generated = generate_kernel(&code->gpu->target, &s->sizes, s->stage->kernels.items[at]);
    launch->function = function_for(code, &launch->generated);
    sym fits = launch->generated.fits;
    launch->fits_slot =
        size_table_slot(&s->sizes, fits ? fits : sym_int(code->plan->module->pool, 1));
  }
  s->code = segment;
}

// Where `key` stands in a list of distinct ones. A new one comes next.
static int place_of(map *places, const void *key, size_t size) {
  const int *known = map_get_bytes(places, key, size);
  if (known) return *known;
  int next = (int)places->count;
  map_put_bytes(places, arena_copy(places->arena, key, size, 1), size,
                arena_copy(places->arena, &next, 1, sizeof next));
  return next;
}

static void lay_out_table(arena *a, const plan_segment *s) {
  gpu_segment *segment = (gpu_segment *)s->code;
  map entries = {.arena = a}, tilings = entries;
  for (int at = 0; at < s->stage->kernels.count; at++) {
    gpu_launch *launch = &segment->launches[at];
    const product_tiling *tiling = launch->generated.tiling;
    if (launch->generated.entries.count > MOST_ENTRIES)
      fail(STATUS_UNSUPPORTED, "%s uses too many tensors for one kernel",
           s->stage->kernels.items[at]->node->origin);
    EACH(entry, launch->generated.entries) {
      if (entry->kind == ENTRY_WORKSPACE) entry->number = s->steps[at].lane;
      if (entry->kind == ENTRY_TILING) {
        entry->number = place_of(&tilings, tiling, sizeof *tiling);
        if (entry->number == segment->tilings.count) PUSH(a, segment->tilings, tiling);
      }
      int place = place_of(&entries, (int64_t[]){entry->kind, entry->number}, 2 * sizeof(int64_t));
      if (place == segment->table.count) PUSH(a, segment->table, *entry);
      PUSH(a, launch->entries, place);
    }
  }
}

static status *report_compiling(const gpu_code *code) {
  return device_report(&code->gpu->base, "compiling kernels", code->compiled,
                       code->functions.count);
}

// The pool gives each thread a run of tasks, but the kernels must start in their order.
static void compile_next(void *argument, int64_t task, int thread) {
  (void)task;
  gpu_code *code = argument;
  if (!thread && !code->stopped) code->stopped = report_compiling(code);
  gpu_function *f = code->functions.items[code->started++];
  if (!code->stopped) f->failure = compiler_run(&code->gpu->compiler, f->source, &f->binary);
  code->compiled++;
}

// Products take the longest to compile, so they start first.
static int slowest_first(const void *a, const void *b) {
  return (*(gpu_function *const *)b)->users.items[0]->shared_bytes -
         (*(gpu_function *const *)a)->users.items[0]->shared_bytes;
}

static void load_function(const gpu *g, gpu_function *f) {
  status *failure = f->failure;
  f->failure = NULL;
  fail_on(failure);
  int resident = 0, threads = f->users.items[0]->threads,
      shared_bytes = f->users.items[0]->shared_bytes;
  fail_on(CU(&g->cu, ModuleLoadData, &f->module, f->binary));
  fail_on(CU(&g->cu, ModuleGetFunction, &f->function, f->module, "kernel"));
  fail_on(CU(&g->cu, FuncSetAttribute, f->function, CU_DYNAMIC_SHARED_BYTES, shared_bytes));
  // Kernels can share a multiprocessor only if they divide its memory alike.
  if (g->target.level >= 90)
    fail_on(CU(&g->cu, FuncSetAttribute, f->function, CU_SHARED_PERCENT, 100));
  fail_on(CU(&g->cu, OccupancyMaxActiveBlocksPerMultiprocessor, &resident, f->function, threads,
             (size_t)shared_bytes));
  f->blocks =
      (int)min64(max64(resident, 1), MOST_THREADS_EACH / threads) * g->target.multiprocessors;
}

static void build_in_context(void *argument) {
  gpu_code *code = argument;
  plan *p = code->plan;
  fail_on(pool_create(pool_available_cpus(), &code->constants.threads));
  EACH(segment, p->segments) generate_segment(code, *segment);
  EACH(f, code->functions)
    (*f)->source = share_source(code->arena, (*f)->users.items, (*f)->users.count);
  fail_on(device_report(&code->gpu->base, "packing weights", 0, 1));
  gpu_upload_constants(code->gpu, p, &code->constants);
  EACH(segment, p->segments) lay_out_table(code->arena, *segment);
  if (!code->functions.count) return;
  qsort((void *)code->functions.items, (size_t)code->functions.count, sizeof(gpu_function *),
        slowest_first);
  fail_on(report_compiling(code));
  pool_run(code->constants.threads, code->functions.count, compile_next, code);
  fail_on(code->stopped);
  EACH(f, code->functions) load_function(code->gpu, *f);
}

void gpu_build(device *base, plan *p, device_code **result) {
  arena *a = p->module->arena;
  gpu_code *code = *result = NEW(a, gpu_code, 1);
  *code =
      (gpu_code){(gpu *)base, p, a, {.earlier = ((gpu *)base)->constants}, .by_pattern.arena = a};
  fail_on(gpu_enter(code->gpu));
  status *failure = arena_try(build_in_context, code);
  if (code->constants.threads) pool_destroy(code->constants.threads);
  gpu_leave(code->gpu);
  fail_on(failure);
  code->gpu->constants = &code->constants;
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
  if (code->constants.memory) g->cu.MemFree(code->constants.memory);
  arena_free(&code->constants.staging);
  if (!lost) gpu_leave(g);
  status_free(lost);
}

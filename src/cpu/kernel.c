// What the kinds of kernel share: workers, their memory, and walks over axes.
#include "cpu/kernel.h"

#include <stdlib.h>

void cpu_compile_values(cpu_kernel *k, cpu_program program, sym e, int row_axis, int column_axis) {
  k->programs[program] = tile_compile(k->set, k->sizes, row_axis, column_axis, NULL, 0, OP_NONE, e);
}

void cpu_compile_stores(cpu_kernel *k) {
  const loop_kernel *source = k->source;
  k->programs[PROGRAM_STORES] =
      tile_compile(k->set, k->sizes, source->shape.count - 2, source->shape.count - 1,
                   source->stores.items, source->stores.count, OP_NONE, NULL);
}

static size_t machines_size(const cpu_kernel *k) {
  size_t size = 0;
  for (int p = 0; p < PROGRAMS; p++) size += k->programs[p] ? tile_workspace(k->programs[p]) : 0;
  return size;
}

void cpu_free_workspace(cpu_queue *q) {
  free(q->memory);
  budget_return(q->budget, (int64_t)q->capacity);
  q->memory = NULL;
  q->capacity = 0;
}

status *cpu_reserve(cpu_launch *launch, int64_t shared, int64_t scratch) {
  cpu_queue *q = launch->queue;
  size_t threads = (size_t)pool_threads(q->pool), common = (size_t)round_up(shared, 128);
  size_t size =
      common + threads * (size_t)round_up((int64_t)machines_size(launch->kernel) + scratch, 128);
  if (size > q->capacity || !q->memory) {
    cpu_free_workspace(q);
    TRY(budget_take(q->budget, (int64_t)size));
    q->capacity = size;
    q->memory = aligned_alloc(128, size + 128);
    if (!q->memory)
      return status_new(STATUS_MEMORY, "out of memory: %s needs %zu bytes to work in",
                        launch->kernel->source->node->origin, size);
    memset(q->memory, 0, size);
  }
  // The threads divide all the room, however little they need. Their parts then barely move from
  // kernel to kernel, and each stays in its thread's cache.
  launch->stride = (q->capacity - common) / threads / 128 * 128;
  launch->shared = q->memory + launch->stride * threads;
  launch->number = ++q->launches;
  return NULL;
}

cpu_worker *cpu_worker_of(const cpu_launch *launch, int thread) {
  cpu_queue *q = launch->queue;
  cpu_worker *w = &q->workers[thread];
  if (w->launch == launch->number) return w;
  const cpu_kernel *k = launch->kernel;
  char *memory = q->memory + launch->stride * (size_t)thread;
  w->launch = launch->number, w->holding = -1;
  for (int p = 0; p < PROGRAMS; p++) {
    if (!k->programs[p]) continue;
    w->machines[p] =
        tile_start(k->programs[p], memory, launch->sizes, launch->addresses, &q->failed_site);
    memory += tile_workspace(k->programs[p]);
  }
  w->scratch = memory;
  return w;
}

typedef struct {
  stopper *stopper;
  pool_task *task;
  void *argument;
} stoppable_job;

static void run_unless_stopped(void *argument, int64_t task, int thread) {
  const stoppable_job *job = argument;
  if (!(thread ? stop_is_due(job->stopper) : stop_poll(job->stopper)))
    job->task(job->argument, task, thread);
}

void cpu_run_tasks(const cpu_launch *launch, int64_t count, pool_task *task, void *argument) {
  pool_run(launch->queue->pool, count, run_unless_stopped,
           &(stoppable_job){launch->stopper, task, argument});
}

int64_t cpu_points(const cpu_launch *launch, int first, int count) {
  uint64_t points = 1;
  for (int k = first; k < first + count; k++) points *= (uint64_t)launch->extents[k];
  return (int64_t)points;
}

void cpu_seek(const cpu_launch *launch, int first, int count, int64_t point, int64_t *position) {
  for (int k = first + count - 1; k > first; k--) {
    position[k] = point % launch->extents[k];
    point /= launch->extents[k];
  }
  if (count) position[first] = point;
}

int64_t cpu_grain(const cpu_launch *launch, int64_t count, int64_t cost) {
  // Less work than this takes about as long as handing it to another thread.
  // A task can't be stopped, so none is much longer than a millisecond.
  enum { LEAST_STEPS = 8192, MOST_STEPS = 1 << 22, TASKS_PER_THREAD = 8 };
  int64_t share = ceil_div(count, (int64_t)pool_threads(launch->queue->pool) * TASKS_PER_THREAD);
  share = min64(share, MOST_STEPS / max64(cost, 1));
  return max64(share, ceil_div(LEAST_STEPS, max64(cost, 1)));
}

cpu_formula cpu_compile_formula(size_table *sizes, sym e) {
  cpu_formula f = {{.slots.arena = sizes->slots.arena, .shallow = true}};
  size_table_slot(&f.table, e);
  f.size_slots = NEW(sizes->slots.arena, int, f.table.steps.count);
  for (int k = 0; k < f.table.steps.count; k++) {
    sym part = f.table.steps.items[k].expression;
    f.size_slots[k] = sym_is_uniform(part) ? size_table_slot(sizes, part) : -1;
  }
  if (f.table.steps.count > LONGEST_FORMULA)
    fail(STATUS_UNSUPPORTED, "an address of a matrix product is too involved");
  return f;
}

int64_t cpu_evaluate(const cpu_formula *f, const scalar *sizes, const int64_t *position) {
  scalar values[LONGEST_FORMULA];
  int64_t last = 0;
  for (int k = 0; k < f->table.steps.count; k++) {
    sym part = f->table.steps.items[k].expression;
    if (f->size_slots[k] >= 0)
      values[k] = sizes[f->size_slots[k]];
    else if (part->kind == SYM_INDEX)
      values[k].i = position[part->value.i];
    else
      size_table_step(&f->table, k, NULL, values);
    last = values[k].i;
  }
  return last;
}

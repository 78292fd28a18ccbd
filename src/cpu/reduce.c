// Reductions. A task makes a run of results along the last axis. Tiles of terms are folded in their
// own type, and the totals of tiles are kept in 64 bits.
#include "cpu/reduce.h"

static void add_to(const reduce_job *job, scalar *total, const void *values, int64_t index) {
  *total = scalar_apply(job->op, job->wide, job->wide,
                        (scalar[]){*total, dtype_load(job->type, values, index)});
}

// Folds all rows of a block into its first.
static void fold_rows(const reduce_job *job, char *block, int64_t rows, int64_t columns,
                      int64_t pitch) {
  lanes first = {block, 0, -1},
        others = {block + pitch * (int64_t)dtype_size(job->type), pitch, -1};
  job->fold(&first, (const lanes *[]){&first, &others}, rows - 1, columns);
}

// Terms lie along the columns, and results along the rows.
static void fold_across(const reduce_job *job, cpu_worker *w, int64_t *position, int axis,
                        int64_t count, scalar *totals) {
  int64_t length = job->launch->extents[axis],
          step = reduce_step(job->launch->kernel->source, count);
  for (position[axis] = 0; position[axis] < length; position[axis] += step) {
    if (cpu_must_stop(job->launch, w)) return;
    int64_t terms = min64(step, length - position[axis]), pitch = round_up(terms, LANES);
    tile_run(&w->machines[PROGRAM_VALUE], position, count, terms, w->scratch, pitch);
    for (int64_t r = 0; r < count; r++) {
      char *row = w->scratch + r * pitch * (int64_t)dtype_size(job->type);
      for (int64_t c = terms; c < pitch; c++)
        dtype_store(job->type, row, c, scalar_identity(job->op));
      fold_rows(job, row, pitch / LANES, LANES, LANES);
      for (int64_t c = 0; c < min64(terms, LANES); c++) add_to(job, &totals[r], row, c);
    }
  }
}

// Terms lie along the rows, and results along the columns.
static void fold_down(const reduce_job *job, cpu_worker *w, int64_t *position, int axis,
                      int64_t count, scalar *totals) {
  int64_t length = job->launch->extents[axis], pitch = round_up(count, LANES),
          step = reduce_step(job->launch->kernel->source, count);
  for (position[axis] = 0; position[axis] < length; position[axis] += step) {
    if (cpu_must_stop(job->launch, w)) return;
    int64_t terms = min64(step, length - position[axis]);
    tile_run(&w->machines[PROGRAM_VALUE], position, terms, count, w->scratch, pitch);
    fold_rows(job, w->scratch, terms, count, pitch);
    for (int64_t c = 0; c < count; c++) add_to(job, &totals[c], w->scratch, c);
  }
}

// Leaves `count` results at the start of the scratch. False if the run has been stopped.
static bool reduce_plainly(const reduce_job *job, cpu_worker *w, int64_t *position, int64_t count) {
  const loop_kernel *k = job->launch->kernel->source;
  scalar totals[REDUCE_RESULTS];
  for (int64_t r = 0; r < count; r++) totals[r] = scalar_identity(job->op);
  for (int64_t point = 0; point < job->points; point++) {
    cpu_seek(job->launch, k->shape.count, k->reduced.count - 1, point, position);
    (k->reduces_inner ? fold_across : fold_down)(
        job, w, position, k->shape.count + k->reduced.count - 1, count, totals);
    if (stop_is_due(job->launch->stopper)) return false;
  }
  for (int64_t r = 0; r < count; r++) dtype_store(job->type, w->scratch, r, totals[r]);
  return true;
}

static void run_units(void *argument, int64_t task, int thread) {
  const reduce_job *job = argument;
  const cpu_launch *launch = job->launch;
  const loop_kernel *k = launch->kernel->source;
  cpu_worker *w = cpu_worker_of(launch, thread);
  int last = k->shape.count - 1;
  int64_t position[MAX_AXES] = {0};
  for (int64_t unit = task * job->grain; unit < min64((task + 1) * job->grain, job->units);
       unit++) {
    cpu_seek(launch, 0, last, unit / job->runs, position);
    position[last] = unit % job->runs * job->run;
    int64_t count = min64(job->run, launch->extents[last] - position[last]);
    if (!(k->items ? reduce_with_spreads : reduce_plainly)(job, w, position, count)) return;
    tile_run(&w->machines[PROGRAM_STORES], position, 1, count, w->scratch, REDUCE_RESULTS);
  }
}

static status *run(cpu_launch *launch) {
  const loop_kernel *k = launch->kernel->source;
  int last = k->shape.count - 1;
  dtype type = k->value->type;
  reduce_job job = {launch,
                    launch->kernel->set->operation(k->node->op, type, type),
                    k->node->op,
                    type,
                    type == DTYPE_I64 ? type : DTYPE_F64,
                    REDUCE_RESULTS};
  int64_t length = max64(launch->extents[last + k->reduced.count], 1);
  if (k->reduces_inner)
    job.run = min64(max64(REDUCE_TERMS / round_up(length, LANES), 1), REDUCE_RESULTS);
  job.runs = ceil_div(launch->extents[last], job.run);
  if (launch->extents[last + k->reduced.count])
    job.points = cpu_points(launch, last + 1, k->reduced.count - 1);
  job.units = cpu_points(launch, 0, last) * job.runs;
  job.grain = cpu_grain(launch, job.units,
                        min64(job.run, launch->extents[last]) *
                            cpu_points(launch, last + 1, k->reduced.count));
  TRY(cpu_reserve(launch, 0, (k->items ? 3L : 1L) * REDUCE_TERMS * 8));
  cpu_run_tasks(launch, ceil_div(job.units, job.grain), run_units, &job);
  return NULL;
}

void cpu_compile_reduce(cpu_kernel *k) {
  int result = k->source->shape.count - 1, term = result + k->source->reduced.count;
  bool inner = k->source->reduces_inner;
  int row = inner ? result : term, column = inner ? term : result;
  if (k->source->items)
    reduce_compile_spreads(k, row, column);
  else
    cpu_compile_values(k, PROGRAM_VALUE, k->source->value, row, column);
  cpu_compile_stores(k);
  k->run = run;
}

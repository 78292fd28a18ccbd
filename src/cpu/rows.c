// Normalisations and scans: a few whole rows are computed, transformed in place, and stored.
#include "cpu/kernel.h"
#include "ref/ref.h"

typedef struct {
  const cpu_launch *launch;
  int64_t rows, grain, batch, length, pitch;
} rows_job;

static void scan(const ir_node *x, dtype type, void *row, int64_t length) {
  dtype wide = type == DTYPE_I64 ? type : DTYPE_F64;
  scalar running = scalar_identity(x->op);
  for (int64_t i = 0; i < length; i++) {
    running = scalar_apply(x->op, wide, wide, (scalar[]){running, dtype_load(type, row, i)});
    dtype_store(type, row, i, running);
  }
}

static void run_rows(void *argument, int64_t task, int thread) {
  const rows_job *job = argument;
  const cpu_launch *launch = job->launch;
  const loop_kernel *k = launch->kernel->source;
  cpu_worker *w = cpu_worker_of(launch, thread);
  int row_axis = k->shape.count - 2;
  dtype type = k->value->type;
  int64_t position[MAX_AXES] = {0};
  for (int64_t at = task * job->grain, end = min64(at + job->grain, job->rows), rows; at < end;
       at += rows) {
    cpu_seek(launch, 0, row_axis + 1, at, position);
    rows = min64(min64(end - at, job->batch), launch->extents[row_axis] - position[row_axis]);
    tile_run(&w->machines[PROGRAM_VALUE], position, rows, job->length, w->scratch, job->pitch);
    for (int64_t r = 0; r < rows; r++) {
      void *row = w->scratch + r * job->pitch * (int64_t)dtype_size(type);
      if (k->kind == IR_SCAN)
        scan(k->node, type, row, job->length);
      else if (type == DTYPE_F32)
        launch->kernel->set->normalize(k->node->norm, (float)k->node->epsilon, row, job->length);
      else
        ref_normalize(k->node->norm, k->node->epsilon, row, job->length);
    }
    tile_run(&w->machines[PROGRAM_STORES], position, rows, job->length, w->scratch, job->pitch);
  }
}

static status *run(cpu_launch *launch) {
  int last = launch->kernel->source->shape.count - 1;
  rows_job job = {launch, cpu_points(launch, 0, last), .length = launch->extents[last]};
  job.pitch = round_up(job.length, LANES);
  job.batch = max64(TILE_ELEMENTS / job.pitch, 1);
  job.grain = cpu_grain(launch, job.rows, 2 * job.pitch);
  TRY(cpu_reserve(launch, 0, job.batch * job.pitch * 8));
  cpu_run_tasks(launch, ceil_div(job.rows, job.grain), run_rows, &job);
  return NULL;
}

void cpu_compile_rows(cpu_kernel *k) {
  cpu_compile_values(k, PROGRAM_VALUE, k->source->value, k->source->shape.count - 2,
                     k->source->shape.count - 1);
  cpu_compile_stores(k);
  k->run = run;
}

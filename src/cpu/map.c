// Maps and scatters: the stores' program over every tile.
#include "cpu/kernel.h"

// A unit of work is one row, or one piece of a long one.
enum { PIECE = 4 * TILE_ELEMENTS };

typedef struct {
  const cpu_launch *launch;
  int64_t pieces, units, grain;
} map_job;

static void run_units(void *argument, int64_t task, int thread) {
  const map_job *job = argument;
  const cpu_launch *launch = job->launch;
  cpu_worker *w = cpu_worker_of(launch, thread);
  int row_axis = launch->kernel->source->shape.count - 2;
  int64_t position[MAX_AXES] = {0}, columns = launch->extents[row_axis + 1];
  for (int64_t unit = task * job->grain, end = min64(unit + job->grain, job->units), rows; unit < end; unit += rows) {
    cpu_seek(launch, 0, row_axis + 1, unit / job->pieces, position);
    position[row_axis + 1] = unit % job->pieces * PIECE;
    rows = job->pieces > 1 ? 1 : min64(end - unit, launch->extents[row_axis] - position[row_axis]);
    tile_run(&w->stores, position, rows, min64(PIECE, columns - position[row_axis + 1]), NULL, 0);
  }
}

static status *run(cpu_launch *launch) {
  TRY(cpu_reserve(launch, 0, 0));
  const loop_kernel *k = launch->kernel->source;
  int64_t columns = launch->extents[k->shape.count - 1];
  map_job job = {launch, ceil_div(columns, PIECE)};
  job.units = cpu_points(launch, 0, k->shape.count - 1) * job.pieces;
  // A scatter's updates may meet, and the last must win.
  job.grain = k->kind == IR_SCATTER ? job.units : cpu_grain(launch, job.units, min64(round_up(columns, LANES), PIECE));
  pool_run(launch->queue->pool, ceil_div(job.units, job.grain), run_units, &job);
  return NULL;
}

void cpu_compile_map(cpu_kernel *k) {
  cpu_compile_stores(k);
  k->run = run;
}

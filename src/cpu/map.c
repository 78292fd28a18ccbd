// Maps and scatters: the stores' program over every tile.
#include "cpu/kernel.h"

// A unit of work is a band of rows, or one piece of it if they are long.
enum { PIECE = 4 * TILE_ELEMENTS };

typedef struct {
  const cpu_launch *launch;
  int64_t rows, columns, band, bands, pieces, units, grain;
  bool is_ordered; // a block of long rows is run down its columns first
} map_job;

static void run_units(void *argument, int64_t task, int thread) {
  const map_job *job = argument;
  const cpu_launch *launch = job->launch;
  const tile_program *program = launch->kernel->programs[PROGRAM_STORES];
  cpu_worker *w = cpu_worker_of(launch, thread);
  w->machines[PROGRAM_STORES].looks_ahead = program->passes > 1;
  int64_t position[MAX_AXES] = {0}, end = min64((task + 1) * job->grain, job->units);
  for (int64_t unit = task * job->grain, bands; unit < end; unit += bands) {
    if (launch->kernel->source->kind == IR_SCATTER && cpu_must_stop(launch, w)) return;
    int64_t band = unit / job->pieces % job->bands, column = unit % job->pieces * PIECE;
    cpu_seek(launch, 0, launch->kernel->source->shape.count - 2, unit / job->pieces / job->bands,
             position);
    position[program->row_axis] = band * job->band;
    position[program->column_axis] = column;
    bands = job->pieces > 1 || job->is_ordered ? 1 : min64(end - unit, job->bands - band);
    tile_run(&w->machines[PROGRAM_STORES], position,
             min64(bands * job->band, job->rows - band * job->band),
             min64(PIECE, job->columns - column), NULL, 0);
  }
}

static status *run(cpu_launch *launch) {
  TRY(cpu_reserve(launch, 0, 0));
  const loop_kernel *k = launch->kernel->source;
  const tile_program *program = launch->kernel->programs[PROGRAM_STORES];
  map_job job = {launch, launch->extents[program->row_axis], launch->extents[program->column_axis]};
  job.band = min64(program->transposes ? LANES : 1, job.rows);
  job.is_ordered = k->kind == IR_SCATTER && job.columns > TILE_ELEMENTS;
  job.bands = ceil_div(job.rows, job.band);
  job.pieces = ceil_div(job.columns, PIECE);
  job.units = cpu_points(launch, 0, k->shape.count - 2) * job.bands * job.pieces;
  job.grain = cpu_grain(launch, job.units, job.band * min64(round_up(job.columns, LANES), PIECE));
  int64_t tasks = ceil_div(job.units, job.grain);
  // A scatter's updates may meet, and the last must win.
  if (k->kind == IR_SCATTER)
    for (int64_t task = 0; task < tasks && !stop_poll(launch->stopper); task++)
      run_units(&job, task, 0);
  else
    cpu_run_tasks(launch, tasks, run_units, &job);
  return NULL;
}

void cpu_compile_map(cpu_kernel *k) {
  const loop_kernel *source = k->source;
  int last = source->shape.count - 1;
  // A last axis of a few elements, such as an image's colours, would leave most lanes idle.
  bool sideways = source->kind == IR_MAP && source->shape.at[last]->hi <= 4 &&
                  source->shape.at[last - 1]->hi > LANES;
  k->programs[PROGRAM_STORES] = tile_compile(
      k->set, k->sizes, last - !sideways, last - sideways, source->stores.items,
      source->stores.count, source->kind == IR_SCATTER ? source->node->op : OP_NONE, NULL);
  if (source->kind == IR_SCATTER) k->programs[PROGRAM_STORES]->transposes = false;
  k->run = run;
}

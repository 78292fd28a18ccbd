// Matrix products and convolutions on AMX, which is so fast that the caches decide. A group of
// panels stays in the second cache while all the rows pass. A strip of rows stays in the first
// while it meets those panels, with all its terms at once.
#include "cpu/contract.h"

enum {
  GROUP_BYTES = 512 << 10,
  BLOCK_ROWS = 256,
  PANELS_AT_ONCE = 4,
  SUMS = PANELS_AT_ONCE * 32 * AMX_ROWS // that are made before they are stored
};

typedef struct {
  const cpu_launch *launch;
  const contraction *c;
  row_walk walk;
  int column_axis;
  int64_t batches, rows, columns, panels, panel_size;
  int64_t block_rows, blocks, group_panels, groups, strip_rows;
  bool batches_alternate; // since the phases of a transposed convolution read the same rows
} amx_job;

typedef struct {
  const amx_job *job;
  cpu_worker *worker;
  int64_t position[MAX_AXES];
  float *sums, *bias, *edges;
  const void **lines;
  const float **pointers;
  amx_state amx;
} amx_task;

static void lay_out(amx_task *t, cpu_layout *layout) {
  const amx_job *job = t->job;
  int64_t listed = job->block_rows * job->walk.taps,
          width = (int64_t)PANELS_AT_ONCE * job->c->kernel->width;
  t->sums = cpu_take(layout, SUMS + LANES, sizeof(float));
  t->bias = cpu_take(layout, width, sizeof(float));
  t->lines = (const void **)cpu_take(layout, MOST_LINES, sizeof(void *));
  t->pointers = (const float **)cpu_take(layout, listed, sizeof(float *));
  t->edges = cpu_take(layout, job->c->a.joins_taps ? listed * job->walk.length : 0, sizeof(float));
  t->amx.scratch = cpu_take(layout, amx_scratch_bytes(job->walk.taps, job->walk.length), 1);
}

// Multiplies and stores the rows from `start` to `end`, for the block's panels.
static void run_strip(amx_task *t, matrix_block *block, int64_t start, int64_t end, bool is_first) {
  const amx_job *job = t->job;
  const epilogue *e = &job->c->epilogue;
  int64_t width = block->panels * job->c->kernel->width,
          columns = min64(width, job->columns - t->position[job->column_axis]);
  block->to =
      (destination){{t->sums, width}, epilogue_bias(e, job->launch, t->position, width, t->bias)};
  block->lines = epilogue_lines(job->launch, t->worker, t->position, start, end, columns, t->lines,
                                MOST_LINES);
  if (is_first) walk_list_next_rows(&job->walk, block, end - start, t->lines);
  job->c->kernel->multiply[0](block, end - start);
  epilogue_run(job->launch, t->worker, e->is_flat, t->position, start, end, columns, block->to.c);
}

static void run_block(void *argument, int64_t task, int thread) {
  const amx_job *job = argument;
  const cpu_launch *launch = job->launch;
  amx_task t = {job, cpu_worker_of(launch, thread)};
  lay_out(&t, &(cpu_layout){t.worker->scratch});
  int64_t batch = job->batches_alternate ? task % job->batches : task / job->blocks / job->groups,
          rest = job->batches_alternate ? task / job->batches : task;
  int64_t start = rest % job->blocks * job->block_rows,
          end = min64(start + job->block_rows, job->rows);
  int64_t first = rest / job->blocks % job->groups * job->group_panels,
          last = min64(first + job->group_panels, job->panels);
  cpu_seek(launch, 0, launch->kernel->source->batch_axes, batch, t.position);
  walk_list(&job->walk, t.position, start, end, t.pointers, t.edges);

  const float *weights = job->c->packed + batch * job->panels * job->panel_size;
  matrix_block block = {NULL, end - start, job->walk.taps, job->walk.length, .amx = &t.amx};
  // The last block of a group fetches the next group.
  if (end == job->rows && !job->batches_alternate &&
      (last < job->panels || batch + 1 < job->batches)) {
    block.ahead = (const char *)(weights + last * job->panel_size);
    block.ahead_step = 4L * AMX_TERMS * job->c->kernel->width / ceil_div(end - start, AMX_ROWS);
  }
  for (int64_t row = start; row < end; row += job->strip_rows)
    for (int64_t panel = first; panel < last; panel += PANELS_AT_ONCE) {
      block.rows = t.pointers + (row - start);
      block.panel = weights + panel * job->panel_size;
      block.panels = min64(PANELS_AT_ONCE, last - panel);
      t.position[job->column_axis] = panel * job->c->kernel->width;
      run_strip(&t, &block, row, min64(row + job->strip_rows, end), panel == first);
    }
  launch->kernel->set->end_amx();
}

static void divide_work(amx_job *job) {
  int64_t threads = pool_threads(job->launch->queue->pool), wanted = threads > 1 ? 4 * threads : 1,
          size = job->panel_size * job->panels * 4, width = job->c->kernel->width;
  job->blocks = ceil_div(job->rows, max64(BLOCK_ROWS, SUMS / max64(job->panels * width, 8)));
  int64_t groups = max64(ceil_div(size, GROUP_BYTES), ceil_div(wanted, job->blocks * job->batches));
  job->group_panels = ceil_div(job->panels, groups);
  job->groups = ceil_div(job->panels, job->group_panels);
  job->blocks = max64(job->blocks, ceil_div(wanted, job->groups * job->batches));
  job->block_rows = round_up(ceil_div(job->rows, job->blocks), AMX_ROWS);
  job->blocks = ceil_div(job->rows, job->block_rows);
  job->strip_rows = SUMS / (min64(job->group_panels, PANELS_AT_ONCE) * width * AMX_ROWS) * AMX_ROWS;
  job->batches_alternate = job->groups == 1 && size * job->batches <= GROUP_BYTES;
}

status *contract_on_amx(cpu_launch *launch) {
  const loop_kernel *k = launch->kernel->source;
  const contraction *c = launch->kernel->details;
  int column = k->shape.count - 1;
  amx_job job = {launch,
                 c,
                 contract_plan_walk(launch),
                 column,
                 cpu_points(launch, 0, k->batch_axes),
                 cpu_points(launch, k->batch_axes, column - k->batch_axes),
                 launch->extents[column]};
  job.panels = ceil_div(job.columns, c->kernel->width);
  job.panel_size = job.walk.taps * job.walk.length * c->kernel->width;
  divide_work(&job);
  cpu_layout layout = {0};
  lay_out(&(amx_task){&job}, &layout);
  TRY(cpu_reserve(launch, walk_bytes(&job.walk), layout.size));
  walk_start(&job.walk, launch->shared, 0);
  cpu_run_tasks(launch, job.batches * job.groups * job.blocks, run_block, &job);
  return NULL;
}

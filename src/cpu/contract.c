// Matrix products and convolutions. A task multiplies a block of rows by some panels of B, a part
// of the terms at a time, so that the block's part stays in the second cache.
#include "cpu/contract.h"

enum {
  MOST_ROWS = 144,
  PART = 512,
  MOST_SUMS = 96 << 10,
  SHORT_ROW = 32,
  LEAST_BLOCK_WORK = 1 << 18,
  FAR_OPERAND = 1 << 20 // more floats than this are not in the second cache
};

typedef struct {
  const cpu_launch *launch;
  const contraction *c;
  row_walk walk;
  int column_axis;
  int64_t batches, rows, columns, panels, panel_size;
  int64_t part_taps, part_length, parts_per_tap, parts;
  int64_t block_rows, blocks, plane_blocks, task_panels, panel_groups;
  int64_t sums_size; // in floats
  const float *packed;
} contract_job;

static void pack_panel(void *argument, int64_t task, int thread) {
  (void)thread;
  const contract_job *job = argument;
  const cpu_launch *launch = job->launch;
  const loop_kernel *k = launch->kernel->source;
  const affine_form *b = &job->c->b;
  int width = job->c->kernel->width, column = job->column_axis, inner = column + k->reduced.count;
  float *panel = (float *)job->packed + task * job->panel_size;
  int64_t position[MAX_AXES] = {0}, length = launch->extents[inner];
  position[column] = task % job->panels * width;
  if (k->weights) {
    winograd_unpack(job->c, task / job->panels, position[column], panel);
    return;
  }
  cpu_seek(launch, 0, k->batch_axes, task / job->panels, position);
  const float *origin =
      (const float *)launch->addresses[k->b.buffer->id] + walk_value(launch, b, position);
  for (int64_t tap = 0; tap < cpu_points(launch, column + 1, k->reduced.count - 1); tap++) {
    cpu_seek(launch, column + 1, k->reduced.count - 1, tap, position);
    cpu_pack(launch->kernel->set, panel + tap * length * width, width,
             origin + walk_along(launch, b, column + 1, k->reduced.count - 1, position), length,
             walk_stride(launch, b, inner), min64(width, job->columns - position[column]),
             walk_stride(launch, b, column));
  }
}

// One part of the terms, for the rows in `pointers` and a batch's first panel.
static matrix_block part_of(const contract_job *job, int64_t part, int64_t batch,
                            const float *const *pointers, int64_t rows) {
  int64_t tap = part / job->parts_per_tap * job->part_taps,
          offset = part % job->parts_per_tap * job->part_length;
  return (matrix_block){pointers + tap * rows,
                        rows,
                        min64(job->part_taps, job->walk.taps - tap),
                        min64(job->part_length, job->walk.length - offset),
                        1,
                        offset,
                        job->packed + batch * job->panels * job->panel_size +
                            (tap * job->walk.length + offset) * job->c->kernel->width};
}

static void multiply_block(void *argument, int64_t task, int thread) {
  const contract_job *job = argument;
  const cpu_launch *launch = job->launch;
  const contraction *c = job->c;
  cpu_worker *w = cpu_worker_of(launch, thread);
  // Batches vary fastest, since the phases of a transposed convolution read the same rows.
  int64_t unit = task / job->panel_groups, batch = unit % job->batches,
          start = walk_across_planes(unit / job->batches, job->blocks, job->plane_blocks) *
                  job->block_rows;
  int64_t end = min64(start + job->block_rows, job->rows), rows = end - start,
          width = c->kernel->width, position[MAX_AXES] = {0};
  cpu_seek(launch, 0, launch->kernel->source->batch_axes, batch, position);
  float *sums = (float *)w->scratch, *spare = sums + job->sums_size;
  const void **lines = (const void **)(spare + round_up(width, LANES));
  const float **pointers = (const float **)lines + MOST_LINES;
  if (w->holding != unit)
    walk_list(&job->walk, position, start, end, pointers,
              (float *)(pointers + rows * job->walk.taps));
  w->holding = unit;

  int64_t first = task % job->panel_groups * job->task_panels,
          last = min64(first + job->task_panels, job->panels) - 1;
  for (int64_t part = 0; part < job->parts; part++)
    for (int64_t panel = first; panel <= last; panel++) {
      position[job->column_axis] = panel * width;
      int64_t columns = min64(width, job->columns - panel * width);
      bool ends = part + 1 == job->parts;
      matrix held = {sums + (job->parts > 1 ? (panel - first) * rows * width : 0), width};
      matrix_block block = part_of(job, part, batch, pointers, rows);
      const float *next =
          panel < last || ends
              ? block.panel + (panel + 1) % job->panels * job->panel_size
              : part_of(job, part + 1, batch, pointers, rows).panel + first * job->panel_size;
      block.panel += panel * job->panel_size;
      block.to.c = held;
      block.to.first = part ? held : epilogue_bias(&c->epilogue, launch, position, width, spare);
      bool stores = ends && columns == width &&
                    epilogue_take_over(&c->epilogue, launch, position, start, end, &block.to);
      if (ends && !stores && job->panel_size >= SHORT_ROW * 64L)
        block.lines = epilogue_lines(launch, w, position, start, end, columns, lines, MOST_LINES);
      if (ends && panel == job->panels - 1 && job->rows * job->walk.length > FAR_OPERAND)
        walk_list_next_rows(&job->walk, &block, rows, lines);
      cpu_multiply(c->kernel, &block, rows, next);
      if (ends && !stores)
        epilogue_run(launch, w, c->epilogue.is_flat, position, start, end, columns, held);
    }
}

// The parts follow from the sizes alone, so results don't depend on the number of threads.
static void divide_terms(contract_job *job) {
  int64_t length = max64(job->walk.length, 1), taps = max64(job->walk.taps, 1);
  job->part_length = round_up(ceil_div(length, ceil_div(length, PART)), job->c->kernel->terms);
  job->parts_per_tap = ceil_div(length, job->part_length);
  job->part_taps = ceil_div(taps, ceil_div(taps, max64(PART / length, 1)));
  job->parts = job->parts_per_tap * ceil_div(taps, job->part_taps);
}

// Blocks are as tall as is useful, and the columns are cut only to give every thread enough tasks.
static void divide_work(contract_job *job) {
  int64_t threads = pool_threads(job->launch->queue->pool), height = job->c->kernel->height;
  int64_t wanted = threads > 1 ? 8 * threads : 1;
  int64_t tallest = min64(
      max64(MOST_ROWS, LEAST_BLOCK_WORK / max64(job->panel_size * job->panels, 1)), 4L * MOST_ROWS);
  job->blocks = (job->rows + tallest * 2 / 3) / tallest + (job->rows < tallest / 3 + 1);
  if (job->blocks * job->batches * job->panels < wanted)
    job->blocks =
        max64(job->blocks, min64(round_up(ceil_div(wanted, job->batches * job->panels), threads),
                                 job->rows / (4 * height)));
  job->block_rows = round_up(ceil_div(job->rows, job->blocks), height);
  job->blocks = ceil_div(job->rows, job->block_rows);
  job->plane_blocks = (walk_plane_rows(job->launch) + job->block_rows / 2) / job->block_rows;
  int64_t each = job->block_rows * job->c->kernel->width,
          groups = ceil_div(2 * wanted - 1, job->blocks * job->batches);
  if (job->parts > 1) groups = max64(groups, ceil_div(job->panels * each, MOST_SUMS));
  job->task_panels = ceil_div(job->panels, groups);
  job->panel_groups = ceil_div(job->panels, job->task_panels);
  job->sums_size = round_up(each * (job->parts > 1 ? job->task_panels : 1), LANES) + LANES;
}

row_walk contract_plan_walk(const cpu_launch *launch) {
  const loop_kernel *k = launch->kernel->source;
  const contraction *c = launch->kernel->details;
  int64_t length =
      cpu_points(launch, k->shape.count + c->a.tap_axes, k->reduced.count - c->a.tap_axes);
  return walk_plan(launch, &c->a, c->kernel->math ? length / 2 : length);
}

status *contract_directly(cpu_launch *launch) {
  const loop_kernel *k = launch->kernel->source;
  const contraction *c = launch->kernel->details;
  int column = k->shape.count - 1;
  contract_job job = {launch,
                      c,
                      contract_plan_walk(launch),
                      column,
                      cpu_points(launch, 0, k->batch_axes),
                      cpu_points(launch, k->batch_axes, column - k->batch_axes),
                      launch->extents[column]};
  job.panels = ceil_div(job.columns, c->kernel->width);
  job.panel_size = job.walk.taps * job.walk.length * c->kernel->width;
  divide_terms(&job);
  divide_work(&job);

  int64_t packed = c->packed ? 0 : round_up(job.batches * job.panels * job.panel_size, LANES);
  int64_t per_tap = 8 + (c->a.joins_taps ? 4 * job.walk.length : 0);
  TRY(cpu_reserve(launch, packed * 4 + walk_bytes(&job.walk),
                  (job.sums_size + round_up(c->kernel->width, LANES)) * 4 + MOST_LINES * 8L +
                      job.block_rows * job.walk.taps * per_tap));
  job.packed = c->packed ? c->packed : (float *)launch->shared;
  walk_start(&job.walk, launch->shared + packed * 4, 0);
  if (packed) cpu_run_tasks(launch, job.batches * job.panels, pack_panel, &job);
  cpu_run_tasks(launch, job.batches * job.blocks * job.panel_groups, multiply_block, &job);
  return NULL;
}

// A row of a few channels is too short to pay for its pointer.
static bool joins_taps(const loop_kernel *k) {
  int last = k->reduced.count - 1;
  return last && k->reduced.at[last]->hi < SHORT_ROW && sym_is_const(k->reduced.at[last - 1]) &&
         k->reduced.at[last - 1]->value.i <= 1024 &&
         loop_stride(k->a.address, k->shape.count + last - 1) == k->reduced.at[last] &&
         k->reduced.at[last]->lo > 0;
}

void cpu_compile_contract(cpu_kernel *k) {
  arena *a = k->sizes->slots.arena;
  const loop_kernel *source = k->source;
  contraction *c = NEW(a, contraction, 1);
  matrix_math math = source->a.buffer->type == DTYPE_BF16 ? k->narrow_math : MATRIX_FLOAT;
  bool joins = joins_taps(source);
  loop_operand operand = cpu_in_floats(source->a, source->shape.count + source->reduced.count - 1);
  int taps = source->reduced.count - 1 - joins;
  c->a = walk_compile(k, operand, source->bounds.items, source->bounds.count, taps);
  c->a.joins_taps = joins;
  sym length = sym_product(source->a.address->pool, 1 + joins, source->reduced.at + taps);
  c->kernel = k->set->matrix(math, source->shape.at[source->shape.count - 1]->hi,
                             source->weights ? length->value.i / (math ? 2 : 1) : 1);
  c->epilogue = epilogue_compile(k, c->kernel);
  if (source->weights) {
    c->weights = loop_describe_weights(source);
    c->winograd = winograd_compile(k, c);
    if (!c->winograd) c->packed = contract_pack_weights(k, c);
  } else {
    c->b = walk_compile_form(k, source->b.address);
  }
  k->details = c;
  k->run = c->winograd ? winograd_run : math == MATRIX_AMX ? contract_on_amx : contract_directly;
}

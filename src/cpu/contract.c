// Matrix products and convolutions. A task multiplies a block of rows by panels of B. Each row is a
// list of pointers, one per tap, into A or into zeros, so a convolution copies nothing.
#include "cpu/kernel.h"

enum { MOST_ROWS = 96, MOST_LINES = 2048, MOST_FORMS = 2 * MAX_RANK };

// An affine expression: the address of A, or the position of a bound.
typedef struct {
  cpu_formula origin;
  int stride_slots[MAX_AXES];
  int limit_slot;
} affine_form;

typedef struct {
  const matrix_kernel *kernel;
  int form_count;
  affine_form *forms; // A's address first
  affine_form b;
  const float *packed;
} contraction;

typedef struct {
  const cpu_launch *launch;
  const contraction *c;
  int first_row_axis, column_axis;
  int64_t batches, rows, columns, taps, inner, panels;
  int64_t block_rows, blocks, task_panels, panel_groups;
  const float *packed, *zeros;
  int64_t *tap_values; // per tap, the value of each form
} contract_job;

static int64_t along(const contract_job *job, const affine_form *form, int first, int count,
                     const int64_t *position) {
  int64_t value = 0;
  for (int axis = first; axis < first + count; axis++)
    value += position[axis] * job->launch->sizes[form->stride_slots[axis]].i;
  return value;
}

static int64_t panel_size(const contract_job *job) {
  return job->taps * job->inner * job->c->kernel->width;
}

static void pack_panel(void *argument, int64_t task, int thread) {
  (void)thread;
  const contract_job *job = argument;
  const cpu_launch *launch = job->launch;
  const loop_kernel *k = launch->kernel->source;
  const affine_form *b = &job->c->b;
  int width = job->c->kernel->width, tap_axes = k->reduced.count - 1, column = job->column_axis;
  int64_t position[MAX_AXES] = {0};
  cpu_seek(launch, 0, k->batch_axes, task / job->panels, position);
  position[column] = task % job->panels * width;
  const float *origin = (const float *)launch->addresses[k->b.buffer->id] +
                        cpu_evaluate(&b->origin, launch->sizes, position);
  for (int64_t tap = 0; tap < job->taps; tap++) {
    cpu_seek(launch, column + 1, tap_axes, tap, position);
    cpu_pack((float *)job->packed + task * panel_size(job) + tap * job->inner * width, width,
             origin + along(job, b, column, 1 + tap_axes, position), job->inner,
             launch->sizes[b->stride_slots[column + 1 + tap_axes]].i,
             min64(width, job->columns - position[column]),
             launch->sizes[b->stride_slots[column]].i);
  }
}

// Of `count` rows along the innermost row axis, keeps in first..end those inside one bound.
static void clip(int64_t value, int64_t stride, int64_t limit, int64_t count, int64_t *first,
                 int64_t *end) {
  int64_t last = value + (count - 1) * stride;
  if (value >= 0 && value < limit && last >= 0 && last < limit) return;
  if (stride < 0) {
    value = limit - 1 - value;
    stride = -stride;
  }
  if (!stride) {
    *end = 0;
    return;
  }
  *first = max64(*first, -floor_div(value, stride));
  *end = min64(*end, floor_div(limit - 1 - value, stride) + 1);
}

// The rows from `row` that lie along the innermost row axis. Sets the position of the first.
static int64_t seek_run(const contract_job *job, int64_t row, int64_t end, int64_t *position) {
  int axis = job->column_axis - 1;
  cpu_seek(job->launch, job->first_row_axis, job->column_axis - job->first_row_axis, row, position);
  return min64(end - row, job->launch->extents[axis] - position[axis]);
}

static void list_rows(const contract_job *job, int64_t *position, int64_t start, int64_t end,
                      const float **pointers) {
  const contraction *c = job->c;
  const scalar *sizes = job->launch->sizes;
  const float *a = job->launch->addresses[job->launch->kernel->source->a.buffer->id];
  int64_t origins[MOST_FORMS] = {0}, values[MOST_FORMS] = {0}, strides[MOST_FORMS] = {0};
  for (int f = 0; f < c->form_count; f++) {
    origins[f] = cpu_evaluate(&c->forms[f].origin, sizes, position);
    strides[f] = sizes[c->forms[f].stride_slots[job->column_axis - 1]].i;
  }
  for (int64_t row = start, count; row < end; row += count) {
    count = seek_run(job, row, end, position);
    for (int f = 0; f < c->form_count; f++)
      values[f] = origins[f] + along(job, &c->forms[f], job->first_row_axis,
                                     job->column_axis - job->first_row_axis, position);
    for (int64_t tap = 0; tap < job->taps; tap++) {
      const int64_t *shifts = job->tap_values + tap * c->form_count;
      int64_t first = 0, last = count;
      for (int f = 1; f < c->form_count; f++)
        clip(values[f] + shifts[f], strides[f], sizes[c->forms[f].limit_slot].i, count, &first,
             &last);
      const float **list = pointers + tap * job->block_rows + (row - start);
      for (int64_t r = 0; r < count; r++)
        list[r] =
            r >= first && r < last ? a + (values[0] + shifts[0] + r * strides[0]) : job->zeros;
    }
  }
}

static void multiply_block(void *argument, int64_t task, int thread) {
  const contract_job *job = argument;
  const cpu_launch *launch = job->launch;
  cpu_worker *w = cpu_worker_of(launch, thread);
  const matrix_kernel *kernel = job->c->kernel;
  // Batches vary fastest, since the phases of a transposed convolution read the same rows.
  int64_t unit = task / job->panel_groups, batch = unit % job->batches,
          start = unit / job->batches * job->block_rows;
  int64_t end = min64(start + job->block_rows, job->rows), position[MAX_AXES] = {0};
  cpu_seek(launch, 0, job->first_row_axis, batch, position);
  float *sums = (float *)w->scratch;
  const float **pointers = (const float **)(sums + job->block_rows * kernel->width);
  if (w->holding != unit) list_rows(job, position, start, end, pointers);
  w->holding = unit;

  int64_t first_panel = task % job->panel_groups * job->task_panels;
  for (int64_t panel = first_panel; panel < min64(first_panel + job->task_panels, job->panels);
       panel++) {
    position[job->column_axis] = panel * kernel->width;
    int64_t columns = min64(kernel->width, job->columns - panel * kernel->width);
    // What the stores will touch is fetched while the product runs.
    line_list wanted = {(const void **)pointers + job->block_rows * job->taps};
    for (int64_t row = start, count; row < end; row += count) {
      count = seek_run(job, row, end, position);
      wanted.count += tile_list_lines(&w->stores, position, count, columns,
                                      wanted.lines + wanted.count, MOST_LINES - wanted.count);
    }
    cpu_multiply(
        kernel,
        (matrix_block){pointers, job->block_rows, job->taps, job->inner,
                       .panel = job->packed + (batch * job->panels + panel) * panel_size(job),
                       .c = sums, .c_pitch = kernel->width},
        end - start, wanted);
    for (int64_t row = start, count; row < end; row += count) {
      count = seek_run(job, row, end, position);
      tile_run(&w->stores, position, count, columns, sums + (row - start) * kernel->width,
               kernel->width);
    }
  }
}

// Blocks are as tall as is useful, and the columns are cut only to give every thread enough tasks.
static void divide_work(contract_job *job) {
  int64_t threads = pool_threads(job->launch->queue->pool), height = job->c->kernel->height;
  int64_t wanted = threads > 1 ? 8 * threads : 1;
  job->blocks = ceil_div(job->rows, MOST_ROWS + height);
  if (job->blocks * job->batches * job->panels < wanted)
    job->blocks =
        max64(job->blocks, min64(round_up(ceil_div(wanted, job->batches * job->panels), threads),
                                 job->rows / (4 * height)));
  job->block_rows = round_up(ceil_div(job->rows, job->blocks), height);
  job->blocks = ceil_div(job->rows, job->block_rows);
  job->task_panels = max64(job->panels / ceil_div(2 * wanted, job->blocks * job->batches), 1);
  job->panel_groups = ceil_div(job->panels, job->task_panels);
}

static status *run(cpu_launch *launch) {
  const loop_kernel *k = launch->kernel->source;
  const contraction *c = launch->kernel->details;
  int column = k->shape.count - 1, tap_axes = k->reduced.count - 1;
  contract_job job = {launch,
                      c,
                      k->batch_axes,
                      column,
                      cpu_points(launch, 0, k->batch_axes),
                      cpu_points(launch, k->batch_axes, column - k->batch_axes),
                      launch->extents[column],
                      cpu_points(launch, column + 1, tap_axes),
                      launch->extents[column + 1 + tap_axes]};
  job.panels = ceil_div(job.columns, c->kernel->width);
  divide_work(&job);

  int64_t packed = c->packed ? 0 : job.batches * job.panels * panel_size(&job),
          zeros = round_up(job.inner, LANES);
  TRY(cpu_reserve(launch, (packed + zeros) * 4 + job.taps * c->form_count * 8,
                  job.block_rows * ((int64_t)c->kernel->width * 4 + job.taps * 8) +
                      (MOST_LINES + LIST_SLACK) * 8L));
  float *shared = (float *)launch->shared;
  job.packed = c->packed ? c->packed : shared;
  job.zeros = memset(shared + packed, 0, (size_t)zeros * sizeof(float));
  job.tap_values = (int64_t *)(shared + packed + zeros);
  for (int64_t tap = 0, position[MAX_AXES] = {0}; tap < job.taps; tap++) {
    cpu_seek(launch, column + 1, tap_axes, tap, position);
    for (int f = 0; f < c->form_count; f++)
      job.tap_values[tap * c->form_count + f] =
          along(&job, &c->forms[f], column + 1, tap_axes, position);
  }
  if (packed) pool_run(launch->queue->pool, job.batches * job.panels, pack_panel, &job);
  pool_run(launch->queue->pool, job.batches * job.blocks * job.panel_groups, multiply_block, &job);
  return NULL;
}

static affine_form compile_form(const cpu_kernel *k, sym e, sym limit) {
  int first = k->source->batch_axes;
  affine_form form = {cpu_compile_formula(k->sizes, loop_origin(e, ~0U << first))};
  for (int axis = first; axis < k->source->shape.count + k->source->reduced.count; axis++)
    form.stride_slots[axis] = size_table_slot(k->sizes, loop_stride(e, axis));
  if (limit) form.limit_slot = size_table_slot(k->sizes, limit);
  return form;
}

static const float *pack_weights(arena *a, const loop_kernel *k, int width) {
  loop_weights w = loop_describe_weights(k);
  int64_t panels = ceil_div(w.columns, width), depth = w.taps * w.inner;
  float *packed = NEW(a, float, w.batches *panels *depth *width);
  for (int64_t batch = 0; batch < w.batches; batch++)
    for (int64_t column = 0; column < w.columns; column++)
      loop_read_column(&w, batch, column,
                       packed + (batch * panels + column / width) * depth * width + column % width,
                       width, w.inner);
  return packed;
}

void cpu_compile_contract(cpu_kernel *k) {
  arena *a = k->sizes->slots.arena;
  const loop_kernel *source = k->source;
  contraction *c = NEW(a, contraction, 1);
  c->kernel = k->set->matrix(source->shape.at[source->shape.count - 1]->hi);
  c->forms = NEW(a, affine_form, 1 + source->bounds.count);
  c->forms[c->form_count++] = compile_form(k, source->a.address, NULL);
  EACH(bound, source->bounds)
    c->forms[c->form_count++] = compile_form(k, bound->position, bound->limit);
  if (source->weights)
    c->packed = pack_weights(a, source, c->kernel->width);
  else
    c->b = compile_form(k, source->b.address, NULL);
  cpu_compile_stores(k);
  k->details = c;
  k->run = run;
}

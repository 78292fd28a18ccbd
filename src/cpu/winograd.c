// Convolutions by Winograd's method along the innermost axis, which halves the multiplications.
// A tile is 4 outputs, a dilation apart. Its inputs and each group of taps are taken as
// polynomials, and multiplied at a few points: one matrix product for each point, over the channels
// and all other taps. With groups of 4 taps, the next group's inputs are those of the next tile.
#include "cpu/contract.h"

enum { TILE = 4, MOST_POINTS = 8, MOST_TILES = 96, MOST_DILATION = 24, MOST_OUTER_TAPS = 49 };
enum { MOST_WANTED = 4 * MOST_LINES, MOST_SUMS = 112 << 10, LARGEST_WEIGHTS = 16 << 20 };

// With one more at infinity. These amplify rounding errors least: 3 to 6 times.
static const double POINTS[][MOST_POINTS] = {[3] = {0, 0.75, -0.75, 1.375, -1.375},
                                             [4] = {0.25, -0.25, 0.875, -0.875, 1.75, -1.75},
                                             [5] = {0, 0.5, -0.5, 1, -1, 2, -2}};

typedef struct winograd {
  int group, groups, points; // a group has `group` taps
  int64_t dilation, span, outer_taps, channels, chunk;
  row_source lines; // of the input, along the innermost axis
  float of_inputs[MOST_POINTS * MOST_POINTS],
      of_sums[TILE * (MOST_POINTS + 1)]; // the last is the bias
  double of_taps[MOST_POINTS][MOST_POINTS];
  mixer *mix_inputs, *mix_sums;
  const float
      *packed; // by batch, panel, chunk of channels, point, outer tap, group, channel, column
} winograd;

typedef struct {
  const cpu_launch *launch;
  const contraction *c;
  const winograd *w;
  row_walk walk;
  int along; // the innermost row axis
  int64_t batches, lines, length, columns, panels;
  // A block is one segment of each of some lines.
  int64_t segment, segments, block_lines, line_blocks, task_panels, panel_groups;
  int64_t slot_tiles, slots, point_pitch, sums_pitch;
  atomic_bool is_spoilt;
} winograd_job;

// The inputs of one segment that are inside the bounds.
typedef struct {
  int64_t address, first, end;
} input_line;

typedef struct {
  winograd_job *job;
  cpu_worker *worker;
  int64_t position[MAX_AXES], line, lines, start, outputs, tiles, batch, used_slots;
  float *inputs, *sums, *results, *spare;
  const void **wanted;
  const float **pointers;
  input_line *slots;
} block;

// The first of a tile's outputs and inputs.
static int64_t tile_start_of(const winograd *w, int64_t tile) {
  return tile / w->dilation * TILE * w->dilation + tile % w->dilation;
}

static int64_t tiles_for(const winograd *w, int64_t outputs) {
  return outputs / (TILE * w->dilation) * w->dilation +
         min64(outputs % (TILE * w->dilation), w->dilation);
}

static void seek_line(block *b, int64_t line) {
  walk_seek(b->job->launch, (b->line + line) * b->job->length + b->start, INT64_MAX, b->position);
}

// Neighbouring lines of the output read many of the same lines of the input.
static int64_t slot_of(block *b, input_line line) {
  if (line.first >= line.end) line = (input_line){0};
  for (int64_t slot = b->used_slots - 1; slot >= 0; slot--)
    if (!memcmp(&b->slots[slot], &line, sizeof line)) return slot;
  b->slots[b->used_slots] = line;
  return b->used_slots++;
}

static void list_tiles(block *b) {
  const winograd_job *job = b->job;
  const winograd *w = job->w;
  int64_t origins[MOST_FORMS] = {0}, values[MOST_FORMS] = {0}, rows = b->lines * b->tiles;
  for (int64_t line = 0; line < b->lines; line++) {
    seek_line(b, line);
    for (int f = 0; f < w->lines.count; f++)
      origins[f] = walk_value(job->launch, &w->lines.forms[f], b->position);
    for (int64_t tap = 0; tap < w->outer_taps; tap++) {
      for (int f = 0; f < w->lines.count; f++)
        values[f] = origins[f] + job->walk.shifts[tap * w->lines.count + f];
      input_line inside = {values[0], 0, b->outputs + w->span};
      walk_clip(&job->walk, values, inside.end, &inside.first, &inside.end);
      const float *tiles = b->inputs + slot_of(b, inside) * job->slot_tiles * w->chunk;
      for (int64_t group = 0; group < w->groups; group++)
        for (int64_t tile = 0; tile < b->tiles; tile++)
          b->pointers[(tap * w->groups + group) * rows + line * b->tiles + tile] =
              tiles + (tile + group * w->dilation) * w->chunk;
    }
  }
}

static void transform_inputs(const block *b, int64_t channel, int64_t count) {
  const winograd_job *job = b->job;
  const winograd *w = job->w;
  const float *data = job->walk.data, *rows[MOST_POINTS];
  int64_t stride = walk_stride(job->launch, w->lines.forms, job->along);
  for (int64_t slot = 0; slot < b->used_slots; slot++) {
    input_line line = b->slots[slot];
    float *to = b->inputs + slot * job->slot_tiles * w->chunk;
    for (int64_t tile = 0; tile < b->tiles + (w->groups - 1) * w->dilation;
         tile++, to += w->chunk) {
      for (int64_t k = 0, at = tile_start_of(w, tile); k < w->points; k++, at += w->dilation)
        rows[k] = at >= line.first && at < line.end ? data + (line.address + at * stride + channel)
                                                    : job->walk.padding;
      w->mix_inputs(w->of_inputs, rows, (matrix){to, job->point_pitch}, count);
    }
  }
}

static line_list list_stores(block *b, int64_t columns, int64_t count) {
  for (int64_t line = 0; line < b->lines; line++) {
    seek_line(b, line);
    count += tile_list_lines(&b->worker->stores, b->position, b->outputs, columns,
                             b->wanted + count, MOST_WANTED - count);
  }
  return (line_list){b->wanted, b->wanted + count};
}

// The inputs of the next chunk of channels, or of the first chunk of the block that is likely next.
static int64_t list_inputs(const block *b, int64_t channel) {
  const winograd_job *job = b->job;
  const winograd *w = job->w;
  const cpu_launch *launch = job->launch;
  int64_t stride = walk_stride(launch, w->lines.forms, job->along), shift = channel, count = 0;
  if (channel >= w->channels) {
    bool is_last =
        b->start + b->outputs == job->length && job->along > launch->kernel->source->batch_axes;
    shift = is_last
                ? b->lines * walk_stride(launch, w->lines.forms, job->along - 1) - b->start * stride
                : b->outputs * stride;
  }
  uintptr_t data = (uintptr_t)job->walk.data;
  for (const input_line *line = b->slots; line < b->slots + b->used_slots; line++)
    for (int64_t at = line->first; at < line->end && count + w->chunk / LANES <= MOST_WANTED / 2;
         at++)
      for (int64_t c = 0; c < w->chunk; c += LANES)
        b->wanted[count++] =
            (const void *)(data +
                           (uintptr_t)(line->address + at * stride + shift + c) * sizeof(float));
  return count;
}

static void finish_panel(block *b, const float *sums, int64_t columns) {
  winograd_job *job = b->job;
  const winograd *w = job->w;
  int64_t width = job->c->kernel->width,
          piece = round_up(TILE_ELEMENTS / TILE / width, w->dilation);
  const float *rows[MOST_POINTS + 1],
      *bias = epilogue_bias(&job->c->epilogue, job->launch, b->position, width, b->spare).data;
  rows[w->points] = bias ? bias : memset(b->spare, 0, (size_t)width * sizeof *bias);
  bool is_finite = true;
  for (int64_t line = 0; line < b->lines; line++)
    for (int64_t first = 0; first < b->tiles; first += piece) {
      for (int64_t tile = first; tile < min64(first + piece, b->tiles); tile++) {
        for (int k = 0; k < w->points; k++)
          rows[k] = sums + k * job->sums_pitch + (line * b->tiles + tile) * width;
        is_finite &= w->mix_sums(
            w->of_sums, rows,
            (matrix){b->results + tile_start_of(w, tile - first) * width, w->dilation * width},
            width);
      }
      int64_t row = (b->line + line) * job->length + b->start + TILE * first;
      epilogue_run(job->launch, b->worker, job->c->epilogue.is_flat, b->position, row,
                   row + min64(TILE * piece, b->outputs - TILE * first), columns,
                   (matrix){b->results, width});
    }
  if (!is_finite) job->is_spoilt = true;
}

// The weights of a panel, from `channel` on.
static const float *weights_at(const block *b, int64_t panel, int64_t channel) {
  const winograd *w = b->job->w;
  int64_t each = w->points * w->outer_taps * w->groups * b->job->c->kernel->width;
  return w->packed + ((b->batch * b->job->panels + panel) * w->channels + channel) * each;
}

static void multiply_panel(block *b, int64_t panel, int64_t channel, float *sums, const float *next,
                           bool is_last) {
  const winograd_job *job = b->job;
  const winograd *w = job->w;
  const matrix_kernel *kernel = job->c->kernel;
  int64_t count = min64(w->chunk, w->channels - channel), rows = b->lines * b->tiles,
          taps = w->outer_taps * w->groups;
  int64_t columns = min64(kernel->width, job->columns - panel * kernel->width),
          size = taps * count * kernel->width;
  b->position[job->along + 1] = panel * kernel->width;
  bool ends = channel + count == w->channels;
  int64_t listed = is_last ? list_inputs(b, channel + count) : 0;
  line_list wanted =
      ends ? list_stores(b, columns, listed) : (line_list){b->wanted, b->wanted + listed};
  for (int point = 0; point < w->points; point++) {
    matrix held = {sums + point * job->sums_pitch, kernel->width};
    matrix_block part = {b->pointers,
                         rows,
                         taps,
                         count,
                         1,
                         point * job->point_pitch,
                         weights_at(b, panel, channel) + point * size,
                         {held},
                         .lines = wanted};
    if (channel) part.to.first = held;
    cpu_multiply(kernel, &part, rows, point + 1 < w->points ? part.panel + size : next);
    wanted = part.lines;
  }
  if (ends) finish_panel(b, sums, columns);
}

static void lay_out(block *b, cpu_layout *layout) {
  const winograd_job *job = b->job;
  const winograd *w = job->w;
  int64_t width = job->c->kernel->width, held = w->channels > w->chunk ? job->task_panels : 1;
  b->inputs = cpu_take(layout, w->points * job->point_pitch, sizeof(float));
  b->sums = cpu_take(layout, held * w->points * job->sums_pitch, sizeof(float));
  b->results = cpu_take(layout, TILE_ELEMENTS + TILE * w->dilation * width + LANES, sizeof(float));
  b->spare = cpu_take(layout, width, sizeof(float));
  b->wanted = (const void **)cpu_take(layout, MOST_WANTED, sizeof(void *));
  b->pointers =
      (const float **)cpu_take(layout, job->slots * w->groups * job->segment, sizeof(float *));
  b->slots = cpu_take(layout, job->slots, sizeof *b->slots);
}

static void run_block(void *argument, int64_t task, int thread) {
  winograd_job *job = argument;
  const winograd *w = job->w;
  block b = {job, cpu_worker_of(job->launch, thread)};
  lay_out(&b, &(cpu_layout){b.worker->scratch});
  int64_t first = task % job->panel_groups * job->task_panels,
          last = min64(first + job->task_panels, job->panels) - 1;
  task /= job->panel_groups;
  b.start = task % job->segments * job->segment * TILE;
  b.outputs = min64(job->segment * TILE, job->length - b.start);
  b.tiles = tiles_for(w, b.outputs);
  task /= job->segments;
  b.line = task % job->line_blocks * job->block_lines;
  b.lines = min64(job->block_lines, job->lines - b.line);
  b.batch = task / job->line_blocks;
  cpu_seek(job->launch, 0, job->launch->kernel->source->batch_axes, b.batch, b.position);
  list_tiles(&b);
  for (int64_t channel = 0; channel < w->channels; channel += w->chunk) {
    transform_inputs(&b, channel, min64(w->chunk, w->channels - channel));
    for (int64_t panel = first; panel <= last; panel++) {
      const float *next =
          panel < last
              ? weights_at(&b, panel + 1, channel)
              : weights_at(&b, first, channel + w->chunk < w->channels ? channel + w->chunk : 0);
      multiply_panel(
          &b, panel, channel,
          b.sums + (w->channels > w->chunk ? (panel - first) * w->points * job->sums_pitch : 0),
          next, panel == last);
    }
  }
}

static void divide_work(winograd_job *job) {
  const winograd *w = job->w;
  int64_t tiles = tiles_for(w, job->length), threads = pool_threads(job->launch->queue->pool),
          wanted = threads > 1 ? 4 * threads : 1;
  // Short segments of many lines share more of their inputs.
  int64_t longest = w->outer_taps > 1 ? MOST_TILES / 4 : MOST_TILES;
  job->segment = round_up(ceil_div(tiles, ceil_div(tiles, longest)), w->dilation);
  job->segments = ceil_div(job->length, job->segment * TILE);
  job->line_blocks = ceil_div(job->lines, max64(MOST_TILES / job->segment, 1));
  if (job->line_blocks * job->segments * job->batches * job->panels < wanted)
    job->line_blocks = min64(round_up(job->line_blocks + 1, threads), job->lines);
  job->block_lines = ceil_div(job->lines, job->line_blocks);
  job->line_blocks = ceil_div(job->lines, job->block_lines);
  job->slots = job->block_lines * w->outer_taps;
  job->slot_tiles = job->segment + (w->groups - 1) * w->dilation;
  // Odd numbers of cache lines, so that the points fall in different sets.
  job->point_pitch = round_up(job->slots * job->slot_tiles * w->chunk, 2L * LANES) + LANES;
  job->sums_pitch =
      round_up(job->block_lines * job->segment * job->c->kernel->width, 2L * LANES) + LANES;
  int64_t groups = ceil_div(wanted, job->line_blocks * job->segments * job->batches);
  if (w->channels > w->chunk)
    groups = max64(groups, ceil_div(job->panels * w->points * job->sums_pitch, MOST_SUMS));
  job->task_panels = ceil_div(job->panels, groups);
  job->panel_groups = ceil_div(job->panels, job->task_panels);
}

status *winograd_run(cpu_launch *launch) {
  const loop_kernel *k = launch->kernel->source;
  const contraction *c = launch->kernel->details;
  int along = k->shape.count - 2;
  winograd_job job = {launch,
                      c,
                      c->winograd,
                      walk_plan(launch, &c->winograd->lines, c->winograd->chunk),
                      along,
                      cpu_points(launch, 0, k->batch_axes),
                      cpu_points(launch, k->batch_axes, along - k->batch_axes),
                      launch->extents[along],
                      launch->extents[along + 1]};
  job.panels = ceil_div(job.columns, c->kernel->width);
  divide_work(&job);
  cpu_layout layout = {0};
  lay_out(&(block){&job}, &layout);
  TRY(cpu_reserve(launch, walk_bytes(&job.walk), layout.size));
  walk_start(&job.walk, launch->shared, 0);
  pool_run(launch->queue->pool, job.batches * job.line_blocks * job.segments * job.panel_groups,
           run_block, &job);
  // An infinity or a NaN spreads over its whole tile, so then all is done again.
  return job.is_spoilt ? contract_directly(launch) : NULL;
}

// The product of x - p over all finite points p but number `left_out`, from its lowest coefficient.
static void expand(const double *points, int count, int left_out, double *coefficients) {
  memset(coefficients, 0, MOST_POINTS * sizeof *coefficients);
  coefficients[0] = 1;
  for (int p = 0; p < count; p++)
    for (int k = count; p != left_out && k >= 0; k--)
      coefficients[k] = (k ? coefficients[k - 1] : 0) - points[p] * coefficients[k];
}

static void make_transforms(winograd *w) {
  const double *points = POINTS[w->group];
  int finite = w->points - 1;
  for (int p = 0; p <= finite; p++) {
    double coefficients[MOST_POINTS], divisor = 1, power = 1;
    expand(points, finite, p, coefficients);
    for (int k = 0; k < w->points; k++) w->of_inputs[p * w->points + k] = (float)coefficients[k];
    for (int q = 0; q < finite; q++) divisor *= q == p ? 1 : points[p] - points[q];
    for (int k = 0; k < MOST_POINTS; k++, power *= points[p]) {
      w->of_taps[p][k] = p < finite ? power / divisor : k == w->group - 1;
      if (k < TILE)
        w->of_sums[k * (w->points + 1) + p] = p < finite ? (float)power : (float)(k == TILE - 1);
    }
  }
  for (int k = 0; k < TILE; k++) w->of_sums[k * (w->points + 1) + w->points] = 1;
}

// A panel's row for each point.
static matrix rows_at(const winograd *w, const float *packed, int64_t width, int64_t panel,
                      int64_t group, int64_t channel) {
  int64_t groups = w->outer_taps * w->groups, first = channel / w->chunk * w->chunk,
          count = min64(w->chunk, w->channels - first);
  int64_t row =
      (panel * w->channels + first) * w->points * groups + group * count + channel - first;
  return (matrix){(float *)packed + row * width, groups * count * width};
}

// A tap is what a tile's first output is when just that input is 1.
void winograd_unpack(const contraction *c, int64_t batch, int64_t first_column, float *panel) {
  const winograd *w = c->winograd;
  int64_t width = c->kernel->width, taps = c->weights.taps / w->outer_taps;
  int64_t number = batch * ceil_div(c->weights.columns, width) + first_column / width;
  for (int64_t tap = 0; tap < c->weights.taps; tap++)
    for (int64_t channel = 0; channel < w->channels; channel++, panel += width) {
      matrix rows = rows_at(w, w->packed, width, number,
                            tap / taps * w->groups + tap % taps / w->group, channel);
      memset(panel, 0, (size_t)width * sizeof *panel);
      for (int64_t p = 0; p + 1 < w->points; p++)
        for (int64_t at = 0; at < width; at++)
          panel[at] +=
              w->of_inputs[p * w->points + tap % taps % w->group] * rows.data[p * rows.pitch + at];
    }
}

static void pack_row(const winograd *w, const contraction *c, int64_t panel, int64_t group,
                     int64_t channel, matrix out) {
  const loop_weights *source = &c->weights;
  int64_t width = c->kernel->width, panels = ceil_div(source->columns, width),
          first = panel % panels * width;
  int64_t taps = source->taps / w->outer_taps, tap = group % w->groups * w->group;
  for (int64_t at = 0; at < min64(width, source->columns - first); at++) {
    double given[MOST_POINTS] = {0};
    for (int64_t k = 0; k < min64(w->group, taps - tap); k++)
      given[k] = loop_weight(source, panel / panels, group / w->groups * taps + tap + k, channel,
                             first + at);
    for (int p = 0; p < w->points; p++) {
      double sum = 0;
      for (int k = 0; k < w->group; k++) sum += w->of_taps[p][k] * given[k];
      out.data[p * out.pitch + at] = (float)sum;
    }
  }
}

static const float *pack_weights(const cpu_kernel *k, const winograd *w, const contraction *c) {
  int64_t width = c->kernel->width, groups = w->outer_taps * w->groups;
  int64_t panels = c->weights.batches * ceil_div(c->weights.columns, width);
  float *packed;
  if (!contract_weight_memory(k, c, (int)w->outer_taps,
                              panels * w->channels * w->points * groups * width, &packed))
    return packed;
  for (int64_t panel = 0; panel < panels; panel++)
    for (int64_t channel = 0; channel < w->channels; channel++)
      for (int64_t group = 0; group < groups; group++)
        pack_row(w, c, panel, group, channel, rows_at(w, packed, width, panel, group, channel));
  return packed;
}

// Each transformed weight is read once for all tiles, so there must be enough of those.
static bool is_worthwhile(const winograd *w, const contraction *c, const loop_kernel *k) {
  const loop_weights *source = &c->weights;
  int along = k->shape.count - 2;
  int64_t length = min64(k->shape.at[along]->hi, 1 << 20), tiles = tiles_for(w, length);
  int64_t direct = length * source->taps, each = w->points * w->groups * w->outer_taps;
  for (int axis = k->batch_axes; axis < along; axis++)
    length *= sym_is_const(k->shape.at[axis]) ? min64(k->shape.at[axis]->hi, 8) : 1;
  return source->inner >= 16 && source->columns >= 16 && length >= 96 &&
         4 * tiles * each <= 3 * direct &&
         each * source->inner * source->columns * 4 <=
             (w->outer_taps > 1 ? LARGEST_WEIGHTS : LARGEST_WEIGHTS / 2);
}

const winograd *winograd_compile(const cpu_kernel *k, const contraction *c) {
  const loop_kernel *source = k->source;
  int tap_axes = source->reduced.count - 1;
  if (!tap_axes || !source->node->narrow || c->kernel->terms > 1 || c->kernel->math) return NULL;
  int64_t taps = source->reduced.at[tap_axes - 1]->value.i;
  int group = taps == 3 || taps == 5 ? (int)taps : TILE;
  winograd w = {
      group, (int)ceil_div(taps, group), TILE + group - 1,
      loop_tap_shift(source, source->shape.count + tap_axes - 1, source->shape.count - 2)};
  if (taps < 3 || w.dilation < 1 || w.dilation > MOST_DILATION) return NULL;
  w.span = (taps - 1) * w.dilation;
  w.outer_taps = c->weights.taps / taps;
  w.channels = c->weights.inner;
  if (w.outer_taps * w.groups > MOST_OUTER_TAPS || !is_worthwhile(&w, c, source)) return NULL;
  w.chunk =
      round_up(ceil_div(w.channels, ceil_div(w.channels, w.outer_taps > 4 ? 32 : 128)), LANES);
  w.lines = walk_compile(k, source->a, source->bounds.items, source->bounds.count, tap_axes - 1);
  w.mix_inputs = k->set->mixer(w.points, w.points);
  w.mix_sums = k->set->mixer(TILE, w.points + 1);
  make_transforms(&w);
  w.packed = pack_weights(k, &w, c);
  return arena_copy(k->sizes->slots.arena, &w, 1, sizeof w);
}

// Runs a convolution by Winograd's method.
#include "cpu/winograd.h"

enum { MOST_TILES = 96, MOST_WANTED = 4 * MOST_LINES, MOST_SUMS = 112 << 10 };

typedef struct {
  const cpu_launch *launch;
  const contraction *c;
  const winograd *w;
  row_walk walk;
  int along; // the innermost row axis
  int64_t batches, lines, plane_lines, length, columns, panels;
  // A block is one segment of each of some lines.
  int64_t segment, segments, block_lines, line_blocks, task_panels, panel_groups;
  int64_t slot_tiles, slots, point_pitch, sums_pitch;
  atomic_bool is_spoilt;
  bool
      keeps_weights; // whether those outweigh the inputs, so that a thread should stay with its own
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
  return tile / w->dilation * w->tile * w->dilation + tile % w->dilation;
}

static int64_t first_row(const block *b, int64_t line) {
  const winograd_job *job = b->job;
  return walk_across_planes(b->line + line, job->lines, job->plane_lines) * job->length + b->start;
}

static void seek_line(block *b, int64_t line) {
  walk_seek(b->job->launch, first_row(b, line), INT64_MAX, b->position);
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
    count += tile_list_lines(&b->worker->machines[PROGRAM_STORES], b->position, b->outputs, columns,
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
    int64_t lines = job->plane_lines ? b->lines / PLANES : b->lines;
    shift = is_last
                ? lines * walk_stride(launch, w->lines.forms, job->along - 1) - b->start * stride
                : b->outputs * stride;
  }
  for (const input_line *line = b->slots; line < b->slots + b->used_slots; line++)
    for (int64_t at = line->first; at < line->end && count + w->chunk / LANES <= MOST_WANTED / 2;
         at++)
      for (int64_t c = 0; c < w->chunk; c += LANES)
        b->wanted[count++] = job->walk.data + (line->address + at * stride + shift + c);
  return count;
}

// Those of the outputs that exist. A later panel may have so few columns that they cancel by
// chance.
static unsigned faults_that_count(const block *b, int64_t tile) {
  const winograd *w = b->job->w;
  int64_t outputs = min64(ceil_div(b->outputs - tile_start_of(w, tile), w->dilation), w->tile);
  return MIX_NOT_FINITE | (b->position[b->job->along + 1] ? 0 : (1U << outputs) - 1);
}

static void finish_panel(block *b, const float *sums, int64_t columns) {
  winograd_job *job = b->job;
  const winograd *w = job->w;
  int64_t width = job->c->kernel->width,
          piece = round_up(TILE_ELEMENTS / w->tile / width, w->dilation);
  const float *rows[MOST_POINTS + 1],
      *bias = epilogue_bias(&job->c->epilogue, job->launch, b->position, width, b->spare).data;
  rows[w->points] = bias ? bias : memset(b->spare, 0, (size_t)width * sizeof *bias);
  unsigned faults = 0;
  for (int64_t line = 0; line < b->lines; line++) {
    int64_t origin = first_row(b, line);
    for (int64_t first = 0; first < b->tiles; first += piece) {
      for (int64_t tile = first; tile < min64(first + piece, b->tiles); tile++) {
        for (int k = 0; k < w->points; k++)
          rows[k] = sums + k * job->sums_pitch + (line * b->tiles + tile) * width;
        unsigned found = w->mix_sums(
            w->of_sums, rows,
            (matrix){b->results + tile_start_of(w, tile - first) * width, w->dilation * width},
            width);
        if (found) faults |= found & faults_that_count(b, tile);
      }
      int64_t row = origin + w->tile * first;
      epilogue_run(job->launch, b->worker, job->c->epilogue.is_flat, b->position, row,
                   row + min64(w->tile * piece, b->outputs - w->tile * first), columns,
                   (matrix){b->results, width});
    }
  }
  if (faults) job->is_spoilt = true;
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
    matrix_block part = {
        b->pointers,
        rows,
        taps,
        count,
        1,
        point * job->point_pitch,
        weights_at(b, panel, channel) + point * size,
        {held},
        .lines = {wanted.next, wanted.next + (wanted.end - wanted.next) / (w->points - point)}};
    if (channel) part.to.first = held;
    cpu_multiply(kernel, &part, rows, point + 1 < w->points ? part.panel + size : next);
    wanted.next = part.lines.next;
  }
  if (ends) finish_panel(b, sums, columns);
}

static void lay_out(block *b, cpu_layout *layout) {
  const winograd_job *job = b->job;
  const winograd *w = job->w;
  int64_t width = job->c->kernel->width, held = w->channels > w->chunk ? job->task_panels : 1;
  b->inputs = cpu_take(layout, w->points * job->point_pitch, sizeof(float));
  b->sums = cpu_take(layout, held * w->points * job->sums_pitch, sizeof(float));
  b->results =
      cpu_take(layout, TILE_ELEMENTS + w->tile * w->dilation * width + LANES, sizeof(float));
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
  int64_t blocks = job->batches * job->line_blocks * job->segments;
  int64_t first =
              (job->keeps_weights ? task / blocks : task % job->panel_groups) * job->task_panels,
          last = min64(first + job->task_panels, job->panels) - 1;
  task = job->keeps_weights ? task % blocks : task / job->panel_groups;
  b.start = task % job->segments * job->segment * w->tile;
  b.outputs = min64(job->segment * w->tile, job->length - b.start);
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
  // Short segments of many lines share more of their inputs, and more yet if in several planes.
  int64_t longest = MOST_TILES / (job->plane_lines ? PLANES * PLANES : w->outer_taps > 1 ? 4 : 1);
  job->segment = round_up(ceil_div(tiles, ceil_div(tiles, longest)), w->dilation);
  job->segments = ceil_div(job->length, job->segment * w->tile);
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
  job->keeps_weights =
      w->points * w->outer_taps * w->groups * job->columns > job->lines * job->length;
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
                      walk_plane_rows(launch) / launch->extents[along],
                      launch->extents[along],
                      launch->extents[along + 1]};
  job.panels = ceil_div(job.columns, c->kernel->width);
  divide_work(&job);
  cpu_layout layout = {0};
  lay_out(&(block){&job}, &layout);
  TRY(cpu_reserve(launch, walk_bytes(&job.walk), layout.size));
  walk_start(&job.walk, launch->shared, 0);
  cpu_run_tasks(launch, job.batches * job.line_blocks * job.segments * job.panel_groups, run_block,
                &job);
  // An infinity, a NaN or a huge value spoils its whole tile, so then all is done again.
  return job.is_spoilt ? contract_directly(launch) : NULL;
}

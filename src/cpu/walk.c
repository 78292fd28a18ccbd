#include "cpu/walk.h"

static int column_axis(const cpu_launch *launch) { return launch->kernel->source->shape.count - 1; }

affine_form walk_compile_form(const cpu_kernel *k, sym e) {
  int first = k->source->batch_axes;
  affine_form form = {cpu_compile_formula(k->sizes, loop_origin(e, ~0U << first))};
  for (int axis = first; axis < k->source->shape.count + k->source->reduced.count; axis++)
    form.stride_slots[axis] = size_table_slot(k->sizes, loop_stride(e, axis));
  return form;
}

int64_t walk_along(const cpu_launch *launch, const affine_form *form, int first, int count,
                   const int64_t *position) {
  int64_t value = 0;
  for (int axis = first; axis < first + count; axis++)
    value += position[axis] * walk_stride(launch, form, axis);
  return value;
}

int64_t walk_value(const cpu_launch *launch, const affine_form *form, const int64_t *position) {
  int first = launch->kernel->source->batch_axes;
  return cpu_evaluate(&form->origin, launch->sizes, position) +
         walk_along(launch, form, first, column_axis(launch) + 1 - first, position);
}

row_source walk_compile(const cpu_kernel *k, loop_operand operand, const loop_bound *bounds,
                        int count, int tap_axes) {
  row_source source = {operand.buffer->id, 1 + count,
                       NEW(k->sizes->slots.arena, affine_form, 1 + count), tap_axes};
  source.forms[0] = walk_compile_form(k, operand.address);
  for (int b = 0; b < count; b++) {
    source.forms[1 + b] = walk_compile_form(k, bounds[b].position);
    source.forms[1 + b].limit_slot = size_table_slot(k->sizes, bounds[b].limit);
  }
  return source;
}

row_walk walk_plan(const cpu_launch *launch, const row_source *source, int64_t length) {
  return (row_walk){launch, source, cpu_points(launch, column_axis(launch) + 1, source->tap_axes),
                    length, launch->addresses[source->buffer]};
}

int64_t walk_bytes(const row_walk *walk) {
  return round_up(walk->length, LANES) * 4 + walk->taps * walk->source->count * 8;
}

void walk_start(row_walk *walk, void *memory, float padding) {
  const row_source *s = walk->source;
  float *filled = memory;
  for (int64_t at = 0; at < walk->length; at++) filled[at] = padding;
  walk->padding = filled;
  walk->shifts = (int64_t *)(filled + round_up(walk->length, LANES));
  int first = column_axis(walk->launch) + 1;
  for (int64_t tap = 0, position[MAX_AXES] = {0}; tap < walk->taps; tap++) {
    cpu_seek(walk->launch, first, s->tap_axes, tap, position);
    for (int f = 0; f < s->count; f++)
      walk->shifts[tap * s->count + f] =
          walk_along(walk->launch, &s->forms[f], first, s->tap_axes, position);
  }
}

int64_t walk_plane_rows(const cpu_launch *launch) {
  const loop_kernel *k = launch->kernel->source;
  int column = column_axis(launch);
  bool is_volume = column - k->batch_axes >= 3 && k->reduced.count > 3;
  return is_volume && launch->extents[column + 1] > 1 ? cpu_points(launch, column - 2, 2) : 0;
}

int64_t walk_across_planes(int64_t turn, int64_t count, int64_t each) {
  if (!each) return turn;
  int64_t within = turn % (PLANES * each), first = turn - within,
          planes = min64(PLANES, (count - first) / each);
  return within < planes * each ? first + within % planes * each + within / planes : turn;
}

int64_t walk_seek(const cpu_launch *launch, int64_t row, int64_t end, int64_t *position) {
  int first = launch->kernel->source->batch_axes, axis = column_axis(launch) - 1;
  cpu_seek(launch, first, axis + 1 - first, row, position);
  return min64(end - row, launch->extents[axis] - position[axis]);
}

// Keeps in first..end the steps that stay inside one bound.
static void clip(int64_t value, int64_t stride, int64_t limit, int64_t count, int64_t *first,
                 int64_t *end) {
  int64_t last = value + (count - 1) * stride;
  if (value >= 0 && value < limit && last >= 0 && last < limit) return;
  if (stride < 0) {
    value = limit - 1 - value;
    stride = -stride;
  }
  if (stride) *first = max64(*first, stride == 1 ? -value : -floor_div(value, stride));
  *end = min64(*end, !stride       ? 0
                     : stride == 1 ? limit - value
                                   : floor_div(limit - 1 - value, stride) + 1);
}

static void clip_along(const row_walk *walk, int axis, const int64_t *values, int64_t count,
                       int64_t *first, int64_t *end) {
  const cpu_launch *launch = walk->launch;
  for (int f = 1; f < walk->source->count; f++) {
    const affine_form *bound = &walk->source->forms[f];
    clip(values[f], walk_stride(launch, bound, axis), launch->sizes[bound->limit_slot].i, count,
         first, end);
  }
}

void walk_clip(const row_walk *walk, const int64_t *values, int64_t count, int64_t *first,
               int64_t *end) {
  clip_along(walk, column_axis(walk->launch) - 1, values, count, first, end);
}

// A row of joined taps, not all of which are inside. It is `steps` on from where the forms have
// `values`.
static const float *edge_row(const row_walk *walk, const int64_t *values, int64_t steps,
                             float **edges) {
  const cpu_launch *launch = walk->launch;
  const row_source *s = walk->source;
  int along = column_axis(launch) - 1, joined = along + 2 + s->tap_axes;
  int64_t count = launch->extents[joined], each = walk->length / count, first = 0, end = count;
  for (int f = 1; f < s->count; f++)
    clip(values[f] + steps * walk_stride(launch, &s->forms[f], along),
         walk_stride(launch, &s->forms[f], joined), launch->sizes[s->forms[f].limit_slot].i, count,
         &first, &end);
  if (first >= end) return walk->padding;
  float *row = memcpy(*edges, walk->padding, (size_t)walk->length * sizeof *row);
  int64_t address = values[0] + steps * walk_stride(launch, s->forms, along) + first * each;
  memcpy(row + first * each, walk->data + address, (size_t)((end - first) * each) * sizeof *row);
  *edges += walk->length;
  return row;
}

static void list_run(const row_walk *walk, const int64_t *values, int64_t count, const float **list,
                     float **edges) {
  const cpu_launch *launch = walk->launch;
  const row_source *s = walk->source;
  int along = column_axis(launch) - 1, joined = along + 2 + s->tap_axes;
  int64_t first = 0, end = count, stride = walk_stride(launch, s->forms, along),
          at_last_tap[MOST_FORMS];
  walk_clip(walk, values, count, &first, &end);
  for (int f = 0; s->joins_taps && f < s->count; f++)
    at_last_tap[f] =
        values[f] + (launch->extents[joined] - 1) * walk_stride(launch, &s->forms[f], joined);
  if (s->joins_taps) walk_clip(walk, at_last_tap, count, &first, &end);
  if (first >= end) first = end = 0;
  int64_t address = values[0] + first * stride;
  for (int64_t r = first; r < end; r++, address += stride) list[r] = walk->data + address;
  for (int64_t r = first ? 0 : end; r < count; r = r + 1 == first ? end : r + 1)
    list[r] = s->joins_taps ? edge_row(walk, values, r, edges) : walk->padding;
}

void walk_list_lines(const row_walk *walk, const int64_t *position, int64_t count,
                     const float **pointers) {
  const cpu_launch *launch = walk->launch;
  const row_source *s = walk->source;
  int axis = column_axis(launch) + 1 + s->tap_axes;
  int64_t origins[MOST_FORMS] = {0}, values[MOST_FORMS] = {0},
          stride = walk_stride(launch, s->forms, axis);
  for (int f = 0; f < s->count; f++) origins[f] = walk_value(launch, &s->forms[f], position);
  for (int64_t tap = 0; tap < walk->taps; tap++, pointers += count) {
    for (int f = 0; f < s->count; f++) values[f] = origins[f] + walk->shifts[tap * s->count + f];
    int64_t first = 0, end = count;
    clip_along(walk, axis, values, count, &first, &end);
    if (first >= end) first = end = 0;
    for (int64_t at = 0; at < first; at++) pointers[at] = walk->padding;
    for (int64_t at = first; at < end; at++) pointers[at] = walk->data + (values[0] + at * stride);
    for (int64_t at = end; at < count; at++) pointers[at] = walk->padding;
  }
}

void walk_list(const row_walk *walk, int64_t *position, int64_t start, int64_t end,
               const float **pointers, float *edges) {
  const row_source *s = walk->source;
  int64_t origins[MOST_FORMS] = {0}, values[MOST_FORMS] = {0};
  position[column_axis(walk->launch)] = 0;
  for (int64_t row = start, count; row < end; row += count) {
    count = walk_seek(walk->launch, row, end, position);
    for (int f = 0; f < s->count; f++)
      origins[f] = walk_value(walk->launch, &s->forms[f], position);
    for (int64_t tap = 0; tap < walk->taps; tap++) {
      for (int f = 0; f < s->count; f++) values[f] = origins[f] + walk->shifts[tap * s->count + f];
      list_run(walk, values, count, pointers + tap * (end - start) + (row - start), &edges);
    }
  }
}

// A tap that runs into the rows of the next is left out.
void walk_list_next_rows(const row_walk *walk, matrix_block *block, int64_t rows,
                         const void **lines) {
  const cpu_launch *launch = walk->launch;
  int64_t listed = block->lines.end - block->lines.next,
          stride = walk_stride(launch, walk->source->forms, column_axis(launch) - 1);
  if (stride < 1 || stride > 2 * block->inner) return;
  uintptr_t span = (uintptr_t)(rows * stride) * sizeof(float), after = 0;
  for (int64_t tap = block->taps - 1; tap >= 0; tap--) {
    const float *middle = block->rows[tap * block->tap_pitch + rows / 2];
    uintptr_t first = (uintptr_t)middle + span / 2;
    if (middle != walk->padding && after - first >= span)
      for (uintptr_t at = first; at < first + span && listed < MOST_LINES; at += 64)
        lines[listed++] = (const void *)at; // NOLINT(performance-no-int-to-ptr): only fetched
    if (middle != walk->padding) after = first;
  }
  block->lines = (line_list){lines, lines + listed};
}

// Decides where Winograd's method pays, and transforms the weights.
#include <math.h>

#include "cpu/winograd.h"

enum { MOST_DILATION = 24, MOST_OUTER_TAPS = 49, LARGEST_WEIGHTS = 16 << 20 };

// By their number, with one more at infinity. These amplify rounding errors least: 3 to 7 times.
static const double POINTS[][MOST_POINTS] = {[6] = {0, 0.75, -0.75, 1.375, -1.375},
                                             [7] = {0.25, -0.25, 0.875, -0.875, 1.75, -1.75},
                                             [8] = {0, 0.5, -0.5, 1, -1, 2, -2}};

// The product of x - p over all finite points p but number `left_out`, from its lowest coefficient.
static void expand(const double *points, int count, int left_out, double *coefficients) {
  memset(coefficients, 0, MOST_POINTS * sizeof *coefficients);
  coefficients[0] = 1;
  for (int p = 0; p < count; p++)
    for (int k = count; p != left_out && k >= 0; k--)
      coefficients[k] = (k ? coefficients[k - 1] : 0) - points[p] * coefficients[k];
}

static void make_transforms(winograd *w) {
  const double *points = POINTS[w->points];
  int finite = w->points - 1;
  for (int p = 0; p <= finite; p++) {
    double coefficients[MOST_POINTS], divisor = 1, power = 1;
    expand(points, finite, p, coefficients);
    for (int k = 0; k < w->points; k++) w->of_inputs[p * w->points + k] = (float)coefficients[k];
    for (int q = 0; q < finite; q++) divisor *= q == p ? 1 : points[p] - points[q];
    for (int k = 0; k < MOST_POINTS; k++, power *= points[p]) {
      w->of_taps[p][k] = p < finite ? power / divisor : k == w->group - 1;
      if (k < w->tile)
        w->of_sums[k * (w->points + 1) + p] = p < finite ? (float)power : (float)(k == w->tile - 1);
    }
  }
  for (int k = 0; k < w->tile; k++) w->of_sums[k * (w->points + 1) + w->points] = 1;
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

static int64_t longest_line(const loop_kernel *k) {
  return min64(k->shape.at[k->shape.count - 2]->hi, 1 << 20);
}

// Each transformed weight is read once for all tiles, so there must be enough of those.
static bool is_worthwhile(const winograd *w, const contraction *c, const loop_kernel *k) {
  const loop_weights *source = &c->weights;
  int along = k->shape.count - 2;
  int64_t length = longest_line(k), tiles = tiles_for(w, length);
  int64_t direct = length * source->taps, each = w->outer_taps * w->points * w->groups;
  for (int axis = k->batch_axes; axis < along; axis++)
    length *= sym_is_const(k->shape.at[axis]) ? min64(k->shape.at[axis]->hi, 8) : 1;
  return source->inner >= 16 && source->columns >= 16 && length >= 96 &&
         4 * tiles * each <= 3 * direct &&
         each * source->inner * source->columns * 4 <=
             (w->outer_taps > 1 ? LARGEST_WEIGHTS : LARGEST_WEIGHTS / 2);
}

// Long tiles save a ninth of the multiplications on long lines, for a third more weights. With no
// outer taps their transforms cost as much, and wide layers wait for their weights as it is.
static void lengthen_tiles(winograd *w, const contraction *c, const loop_kernel *k) {
  winograd longer = *w;
  longer.tile = LONG_TILE;
  longer.points = LONG_TILE + w->group - 1;
  int64_t length = longest_line(k);
  if (longer.points <= MOST_POINTS && w->outer_taps > 1 &&
      c->weights.inner * c->weights.columns <= 128L * 256 &&
      16 * tiles_for(&longer, length) * longer.points <= 15 * tiles_for(w, length) * w->points &&
      is_worthwhile(&longer, c, k))
    *w = longer;
}

// Whole or equal weights were set by hand, as to count what a mask covers. Such a sum is tested for
// 0 or divided by, so the rounding errors of its neighbours must not reach it.
static bool are_set_by_hand(const loop_weights *w) {
  for (int64_t batch = 0; batch < w->batches; batch++)
    for (int64_t column = 0; column < w->columns; column++)
      for (int64_t k = 0; k < w->inner * w->taps; k++) {
        float weight = loop_weight(w, batch, k % w->taps, k / w->taps, column);
        if (weight != floorf(weight) && weight != loop_weight(w, 0, 0, 0, 0)) return false;
      }
  return true;
}

const winograd *winograd_compile(const cpu_kernel *k, const contraction *c) {
  const loop_kernel *source = k->source;
  int tap_axes = source->reduced.count - 1;
  if (!tap_axes || !source->node->narrow || c->kernel->terms > 1 || c->kernel->math) return NULL;
  int64_t taps = source->reduced.at[tap_axes - 1]->value.i;
  int group = taps == 3 || taps == 5 ? (int)taps : SHORT_TILE;
  winograd w = {
      SHORT_TILE, group, (int)ceil_div(taps, group), SHORT_TILE + group - 1,
      loop_tap_shift(source, source->shape.count + tap_axes - 1, source->shape.count - 2)};
  if (taps < 3 || w.dilation < 1 || w.dilation > MOST_DILATION) return NULL;
  w.span = (taps - 1) * w.dilation;
  w.outer_taps = c->weights.taps / taps;
  w.channels = c->weights.inner;
  if (w.outer_taps * w.groups > MOST_OUTER_TAPS || !is_worthwhile(&w, c, source) ||
      are_set_by_hand(&c->weights))
    return NULL;
  lengthen_tiles(&w, c, source);
  w.chunk =
      round_up(ceil_div(w.channels, ceil_div(w.channels, w.outer_taps > 4 ? 32 : 128)), LANES);
  w.lines = walk_compile(k, source->a, source->bounds.items, source->bounds.count, tap_axes - 1);
  w.mix_inputs = k->set->mixer(w.points, w.points);
  w.mix_sums = k->set->mixer(w.tile, w.points + 1);
  make_transforms(&w);
  w.packed = pack_weights(k, &w, c);
  return arena_copy(k->sizes->slots.arena, &w, 1, sizeof w);
}

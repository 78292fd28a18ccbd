// Picks the tiles that a contraction is compiled with, and fits their rings into shared memory.
#include "cuda/tiling.h"

enum { UNIT = 128, STRIP = 32, MOST_STAGES = 8, MOST_SPLIT_SUMS = 32, THREADS = 256 };

// Rows, columns, and teams down and across, from the largest. Columns of 0 stand for all, up to 32.
static const tile_shape WARPGROUP_NARROW[] = {{512, 0, 1, 1}, {256, 0, 1, 1}, {128, 0, 1, 1}, {64, 0, 1, 1}, {0}};
static const tile_shape WARPGROUP_WIDE[] = {{256, 64, 1, 1}, {128, 128, 1, 1}, {128, 96, 1, 1}, {128, 64, 1, 1},
                                            {64, 64, 1, 1},  {64, 32, 1, 1},   {0}};
static const tile_shape WARP_NARROW[] = {{256, 0, 8, 1}, {128, 0, 8, 1}, {32, 0, 2, 1}, {0}};
static const tile_shape WARP_WIDE[] = {{128, 128, 4, 2}, {128, 64, 4, 2}, {64, 64, 4, 2}, {32, 32, 2, 1}, {16, 32, 1, 1}, {0}};

int tiling_lanes(sym columns) { return columns->hi <= 8 ? 2 : columns->hi <= 16 ? 4 : 8; }

int tiling_budget(const gpu_target *target, int entries) {
  enum { RESERVED = 1024, OWN = 1200, LATER_ENTRIES = 64, ROOMY = 160 << 10 };
  int whole = target->shared_bytes < ROOMY ? target->shared_bytes : (target->shared_bytes - RESERVED) / 2;
  return whole - (int)round_up(OWN + 8 * (entries + LATER_ENTRIES), 1024);
}

static int64_t a_bytes(const product_tiling *t, const tile_shape *s) {
  // A stage must hold a pair's staged loads. Without a window it has B's bytes for those too.
  if (t->window_axes) return max64(round_up(tile_pixels(t, s->rows) * t->pitch, 1024), t->staged_bytes);
  return (int64_t)s->units * UNIT * max64(s->rows, ceil_div(t->staged_bytes, (int64_t)s->units * UNIT) - s->columns);
}

static int64_t b_bytes(const product_tiling *t, const tile_shape *s) {
  return round_up((int64_t)s->units * s->columns * t->pitch, 1024);
}

static bool fit_rows(const product_tiling *t, tile_shape *s, int64_t length, int budget) {
  bool runs_on = t->math == MATH_WARPGROUP; // from one tile into the next
  int64_t units = ceil_div(length, UNIT), each = (int64_t)(s->rows + s->columns) * UNIT;
  s->units = (int)ceil_div(tile_layers(t, s), UNIT / STRIP);
  // Steps cost time, so small tiles take several units at once, unless that adds many zeros.
  while (2L * s->units * each * (runs_on ? 4 : 3) <= budget && round_up(units, 2L * s->units) * 7 <= units * 8) s->units *= 2;
  int64_t wanted = max64(ceil_div(units, s->units), 1) * (runs_on ? 3 : 1);
  s->a_stages = s->b_stages = (int)min64(min64(budget / (a_bytes(t, s) + b_bytes(t, s)), wanted), MOST_STAGES);
  return s->a_stages >= min64(wanted, 2 + runs_on);
}

// Whether the taps of every step lie as those of the first do.
static bool repeats(const product_tiling *t, const loop_kernel *k, int64_t units) {
  if (t->pitch < STRIP) return units == t->taps;
  for (int axis = k->reduced.count - 2; axis >= 0; units /= k->reduced.at[axis--]->value.i) {
    if (k->reduced.at[axis]->value.i % units == 0) return true;
    if (units % k->reduced.at[axis]->value.i) return false;
  }
  return false;
}

static bool fit_patch(const product_tiling *t, tile_shape *s, const loop_kernel *k, int64_t length, int budget) {
  enum { MOST_UNROLLED = 112, LARGEST_STEP = 48 << 10 };
  bool runs_on = t->math == MATH_WARPGROUP;
  int64_t loads = ceil_div(length, t->pitch);
  for (s->units = t->taps; s->units; s->units--) {
    if (!repeats(t, k, s->units) || s->units * t->pitch % (STRIP * tile_layers(t, s)) ||
        s->units * t->pitch / STRIP * max64(s->rows / 64, 1) > MOST_UNROLLED || b_bytes(t, s) > LARGEST_STEP)
      continue;
    int64_t per_load = t->taps / s->units, steps = loads * per_load;
    s->a_stages = (int)min64(loads + runs_on, per_load == 1 && loads > 1 ? 3 : 2);
    s->b_stages = (int)min64(min64((budget - s->a_stages * a_bytes(t, s)) / b_bytes(t, s), steps), MOST_STAGES);
    // Where both operands come in the same groups of copies, A must not fall behind.
    if (!runs_on && loads > s->a_stages) s->b_stages = (int)min64(s->b_stages, (s->a_stages - 1) * per_load + 1);
    if (s->b_stages < min64(steps, 3)) continue;
    int64_t spare = budget - s->a_stages * a_bytes(t, s) - s->b_stages * b_bytes(t, s);
    if (runs_on) s->a_stages = (int)min64(s->a_stages + spare / a_bytes(t, s), max64(loads, 4));
    s->a_stages = (int)min64(s->a_stages, MOST_STAGES);
    return true;
  }
  return false;
}

static bool is_wanted(const product_tiling *t, const tile_shape *s, sym columns) {
  bool wide = columns->hi > 64, by_96 = sym_is_const(columns) && columns->value.i % 96 == 0;
  if (s->columns == 96) return by_96 && (!t->window_axes || columns->value.i % 128);
  if (s->columns == 128) return wide && t->math != MATH_SPLIT;
  if (s->rows >= 256 && (t->count || (t->math == MATH_WARPGROUP && !t->window_axes))) return false;
  if (s->rows >= 256) return s->rows * s->columns <= 8192 || (s->columns == 64 && !wide);
  if (t->math == MATH_WARPGROUP && columns->hi <= 32) return t->count < 2;
  // Sharing a tile's terms between warps pays where the tensor cores are slow.
  return tile_layers(t, s) == 1 || t->element_bytes == 4 || (!t->window_axes && s->rows != 32);
}

// The share of a tile's rows that exist, where the sizes are known.
static double use_of(const product_tiling *t, int rows, const sym *box) {
  double use = 1;
  for (int d = 0; d < max64(t->window_axes, 1); d++) {
    int64_t extent = max64(min64(box[d]->hi, INT32_MAX), 1);
    if (sym_is_const(box[d]) || extent < tile_box(t, rows, d))
      use *= (double)extent / (double)round_up(extent, tile_box(t, rows, d));
  }
  return use;
}

static void list_tiles(product_tiling *t, const loop_kernel *k, const sym *sizes, int budget) {
  sym columns = sizes[SIZE_COLUMNS];
  bool narrow = columns->hi <= 32;
  int64_t length = min64(sizes[SIZE_BYTES]->hi, 1 << 30);
  const tile_shape *list = t->math == MATH_WARPGROUP ? narrow ? WARPGROUP_NARROW : WARPGROUP_WIDE
                           : narrow                  ? WARP_NARROW
                                                     : WARP_WIDE;
  for (t->count = 0; list->rows; list++) {
    tile_shape s = *list;
    if (!s.columns) s.columns = 4 * tiling_lanes(columns);
    if (!is_wanted(t, &s, columns)) continue;
    bool fits = t->window_axes ? fit_patch(t, &s, k, length, budget) : fit_rows(t, &s, length, budget);
    if (!fits) continue;
    // A larger tile goes if this one covers the rows as well, or far more closely.
    while (t->count && use_of(t, t->tiles[t->count - 1].rows, sizes + SIZE_BOX) < 0.6 * use_of(t, s.rows, sizes + SIZE_BOX))
      t->count--;
    t->tiles[t->count++] = s;
  }
}

// Takes the longest pitch that pads the channels little, and leaves room for a large tile.
static bool try_window(product_tiling *t, const loop_kernel *k, const sliding_window *w, const sym *sizes, int budget) {
  int64_t length = sizes[SIZE_BYTES]->value.i;
  product_tiling best = {0};
  t->window_axes = w->axes;
  memcpy(t->span, w->span, sizeof t->span);
  for (t->pitch = UNIT; t->pitch >= (length == 16 && w->ascends ? 16 : STRIP); t->pitch /= 2) {
    if (t->pitch > 16 && round_up(length, t->pitch) * 7 > round_up(length, STRIP) * 8) continue;
    t->taps = (int)round_up(w->taps, t->pitch == 16 ? 2 : 1);
    list_tiles(t, k, sizes, budget);
    const tile_shape *mine = t->tiles, *its = best.tiles;
    if (t->count && (t->pitch == 16 || mine->rows * mine->columns > its->rows * its->columns)) best = *t;
  }
  if (!best.count || use_of(&best, best.tiles[best.count - 1].rows, sizes + SIZE_BOX) < 0.5) return false;
  *t = best;
  return true;
}

static void keep_only_the_choice(product_tiling *t, const gpu_target *target, const sym *sizes) {
  int64_t values[PRODUCT_SIZES];
  for (int k = 0; k < PRODUCT_SIZES; k++) {
    if (!sym_is_const(sizes[k])) return;
    values[k] = sizes[k]->value.i;
  }
  t->tiles[0] = t->tiles[tiling_choose(t, target, values) & 15];
  t->count = 1;
}

static void add_up_needs(product_tiling *t, int64_t length) {
  t->widest = t->ring_bytes = t->sums = t->split_sums = 0;
  for (const tile_shape *s = t->tiles; s < t->tiles + t->count; s++) {
    int sums = tile_sums(t, s);
    int64_t rings = s->a_stages * a_bytes(t, s) + s->b_stages * b_bytes(t, s);
    t->widest = (int)max64(t->widest, s->columns);
    t->sums = (int)max64(t->sums, sums);
    t->ring_bytes = (int)max64(t->ring_bytes, max64(rings, tile_layers(t, s) > 1 ? sums * THREADS * 4 : 0));
    bool is_long = length > t->pitch && length * t->taps >= 16L * UNIT;
    if (is_long && sums <= MOST_SPLIT_SUMS) t->split_sums = (int)max64(t->split_sums, sums);
  }
}

static void describe_sizes(const loop_kernel *k, int window_axes, int element_bytes, sym *sizes) {
  int column = k->shape.count - 1, first = window_axes ? column - window_axes : k->batch_axes;
  sym_pool *pool = k->a.address->pool;
  sizes[SIZE_OUTER] = sym_product(pool, first, k->shape.at);
  sizes[SIZE_COLUMNS] = k->shape.at[column];
  sizes[SIZE_BYTES] = sym_scale(window_axes ? k->reduced.at[k->reduced.count - 1] : ir_size(pool, &k->reduced), element_bytes);
  for (int d = 0; d < MOST_WINDOW_AXES; d++) sizes[SIZE_BOX + d] = d < window_axes ? k->shape.at[first + d] : sym_int(pool, 1);
  if (!window_axes) sizes[SIZE_BOX] = sym_product(pool, column - first, k->shape.at + first);
}

void tiling_plan(product_tiling *t, const gpu_target *target, const sliding_window *w, const loop_kernel *k,
                 int budget, sym *sizes) {
  product_tiling flat = *t;
  describe_sizes(k, w->axes, t->element_bytes, sizes);
  if (!w->axes || !try_window(t, k, w, sizes, budget)) {
    *t = flat;
    t->pitch = UNIT;
    t->taps = 1;
    describe_sizes(k, 0, t->element_bytes, sizes);
    list_tiles(t, k, sizes, budget);
  }
  if (!t->count) fail(STATUS_UNSUPPORTED, "%s needs too much shared memory", k->node->origin);
  int64_t length = min64(sizes[SIZE_BYTES]->hi, 1 << 30);
  add_up_needs(t, length);
  keep_only_the_choice(t, target, sizes);
  add_up_needs(t, length);
}

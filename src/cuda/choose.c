// Chooses a product's tile, and how many parts to split its terms into, by an estimate of the time
// in clock cycles. The rates are an H200's.
#include <math.h>

#include "cuda/tiling.h"

// Bytes per cycle from the L2 cache: to one multiprocessor alone, and to each when all draw.
#define ALONE_BYTES 60.0
#define SHARED_BYTES 44.0
// The kernel before may leave room for two blocks on one multiprocessor and for none on another.
#define CROWDING 1.7
enum { STEP_CYCLES = 1000, TILE_CYCLES = 500, JOIN_CYCLES = 3000, PART_CYCLES = 600, MOST_PARTS = 16 };

int tile_box(const product_tiling *t, int rows, int axis) {
  if (t->window_axes < 2) return rows;
  if (axis == t->window_axes - 1) return 8;
  return t->window_axes == 2 ? rows / 8 : (int)(axis ? min64(rows / 8, 8) : max64(rows / 64, 1));
}

int64_t tile_pixels(const product_tiling *t, int rows) {
  int64_t pixels = 1;
  for (int d = 0; d < t->window_axes; d++) pixels *= tile_box(t, rows, d) + t->span[d];
  return pixels;
}

int tile_layers(const product_tiling *t, const tile_shape *s) {
  return t->math == MATH_WARPGROUP ? 1 : 8 / (s->down * s->across);
}

int tile_sums(const product_tiling *t, const tile_shape *s) { return s->rows * s->columns * tile_layers(t, s) / (t->math == MATH_WARPGROUP ? 128 : 256); }

// To multiply 32 bytes of terms, of which `copied` bytes first had to reach shared memory.
static double strip_cycles(const product_tiling *t, const tile_shape *s, double copied) {
  double area = s->rows * s->columns, read = (s->rows * s->across + s->columns * s->down) / 4.0;
  if (t->math == MATH_WARPGROUP) return fmax(area / 128, s->rows * (64 + s->columns) / 256.0 + copied / 128);
  if (t->math == MATH_PLAIN) return area * 32 / t->element_bytes / 80 + 4 * read;
  return t->math == MATH_SPLIT ? area / 22 + 1.2 * read : area / 75 + read / 2;
}

typedef struct {
  int64_t tiles, loads;
  double work, waiting, bytes; // of one load: the cycles that it takes, and those that others can use
  double store;
} tile_cost;

static tile_cost cost_of(const product_tiling *t, const tile_shape *s, const int64_t *sizes) {
  enum { LEAST_STRIP_CYCLES = 90 }; // each product waits for the one before it
  tile_cost c = {sizes[SIZE_OUTER] * ceil_div(sizes[SIZE_COLUMNS], s->columns)};
  for (int d = 0; d < max64(t->window_axes, 1); d++) c.tiles *= ceil_div(sizes[SIZE_BOX + d], tile_box(t, s->rows, d));
  int64_t span = t->window_axes ? t->pitch : t->pitch * s->units, terms = span * t->taps;
  int64_t rows = t->window_axes ? tile_pixels(t, s->rows) : min64(s->rows, sizes[SIZE_BOX]);
  double strips = (double)terms / 32, steps = (double)terms / (t->pitch * s->units);
  c.loads = ceil_div(sizes[SIZE_BYTES], span);
  c.bytes = (double)(rows * span + s->columns * terms);
  c.work = fmax(strips * strip_cycles(t, s, c.bytes / strips), c.bytes / ALONE_BYTES);
  c.waiting = t->math == MATH_WARPGROUP ? fmax(strips * LEAST_STRIP_CYCLES - c.work, c.work / 10) : steps * STEP_CYCLES;
  c.store = TILE_CYCLES + tile_sums(t, s) * (18 + 3 * t->store_cost);
  return c;
}

// A multiprocessor runs two blocks at a time, and each fills some of the other's waits.
static double cycles(const tile_cost *c, int64_t parts, int multiprocessors) {
  double loads = (double)ceil_div(c->loads, parts), tasks = (double)(c->tiles * parts);
  double turns = fmax(ceil(tasks / multiprocessors), 3 * tasks > multiprocessors ? CROWDING : 1), rounds = ceil(turns / 2);
  double alone = rounds * loads * (c->work + c->waiting), together = turns * loads * c->work;
  double traffic = (double)(c->tiles * c->loads) * c->bytes / (SHARED_BYTES * multiprocessors);
  return fmax(fmax(alone, together), traffic) + c->store * (0.4 + 0.6 * rounds) +
         (parts > 1 ? rounds * (JOIN_CYCLES + (double)parts * PART_CYCLES) : 0);
}

int64_t tiling_choose(const product_tiling *t, const gpu_target *target, const int64_t *sizes) {
  double best = INFINITY;
  int64_t word = 0;
  for (int k = 0; k < t->count; k++) {
    const tile_shape *s = &t->tiles[k];
    tile_cost c = cost_of(t, s, sizes);
    int64_t most = 1;
    if (c.tiles && c.tiles < target->multiprocessors && tile_sums(t, s) <= t->split_sums)
      most = min64(min64(MOST_PARTS, c.loads), SPLIT_BYTES / (c.tiles * s->rows * s->columns * 4));
    for (int64_t wanted = 1; wanted == 1 || wanted <= most; wanted += 1 + wanted / 4) {
      // No part may be empty.
      int64_t parts = wanted > 1 ? ceil_div(c.loads, ceil_div(c.loads, wanted)) : 1;
      double time = cycles(&c, parts, target->multiprocessors);
      if (time >= best) continue;
      best = time;
      word = (int64_t)((uint64_t)(c.tiles * parts) << 32) | parts << 4 | k;
    }
  }
  return word;
}

// The tiles that a contraction is compiled with, and the one that a call takes. The choice follows
// from the sizes alone, so results repeat. kernels/tile.cuh explains the numbers.
#ifndef PLIANT_CUDA_TILING_H
#define PLIANT_CUDA_TILING_H

#include "cuda/window.h"
#include "plan/device.h"

typedef struct {
  int level; // the compute capability whose instructions kernels may use
  int multiprocessors, shared_bytes;
  precision precision;
} gpu_target;

// As in kernels/product.cuh.
typedef enum { MATH_PLAIN, MATH_TF32, MATH_SPLIT, MATH_MMA, MATH_WARPGROUP } product_math;

typedef struct {
  int rows, columns, down, across, units, a_stages, b_stages;
} tile_shape;

// A product with few tiles splits its terms into parts, which meet in a workspace: a counter for
// each tile, and then the sums.
enum { MOST_SPLIT_TILES = 1024, WORKSPACE_BYTES = 4 << 20, SPLIT_BYTES = WORKSPACE_BYTES - 4 * MOST_SPLIT_TILES };

enum { MOST_TILES = 6 };
// Without a window, the rows are the one box axis.
enum { SIZE_OUTER, SIZE_COLUMNS, SIZE_BYTES, SIZE_BOX, PRODUCT_SIZES = SIZE_BOX + MOST_WINDOW_AXES };

// It holds only ints, so equal ones have equal bytes.
typedef struct {
  product_math math;
  int element_bytes;
  int store_cost, staged_bytes; // the operations for an element; the bytes for a pair of the epilogue
  int window_axes, span[MOST_WINDOW_AXES];
  int pitch, taps; // the bytes in a unit of B; with a window, the units for each load of A
  int count;
  tile_shape tiles[MOST_TILES];
  int widest, ring_bytes, sums, split_sums; // the most that any tile needs
  int slots[PRODUCT_SIZES];                 // in the size table
} product_tiling;

// How many neighbouring columns a thread stores.
int tiling_lanes(sym columns);
// The shared memory that a block may take if it is to leave room for another.
int tiling_budget(const gpu_target *target, int entries);
// Given `math`, `element_bytes`, `store_cost` and `staged_bytes`, sets all else but the slots. `sizes` are the
// terms' bytes and so on, as they are with no window. Uses the window only if that pays.
void tiling_plan(product_tiling *t, const gpu_target *target, const sliding_window *w, const loop_kernel *k,
                 int budget, sym *sizes);

// choose.c
// The word that struct tiling in kernels/tile.cuh reads.
int64_t tiling_choose(const product_tiling *t, const gpu_target *target, const int64_t *sizes);
int tile_box(const product_tiling *t, int rows, int axis);
int64_t tile_pixels(const product_tiling *t, int rows);
int tile_sums(const product_tiling *t, const tile_shape *tile);
int tile_layers(const product_tiling *t, const tile_shape *tile);

#endif

// How the result of a contraction is cut into tiles. cuda/tiling.c chooses the numbers.
//
// With K::PATCH at 0, a tile's rows are neighbours in the flattened row axes. Otherwise they are a
// box on the last K::PATCH row axes: a line, 8 wide, or 8 by 8 wide.
#pragma once

#include "cuda/kernels/product.cuh"

// The teams are DOWN by ACROSS, in as many layers as that leaves, which share the terms.
// A step of the pipeline takes UNITS units of B. A unit is a tap, or 128 bytes of terms.
template <class K, int ROWS_, int COLUMNS_, int DOWN_, int ACROSS_, int UNITS_, int A_STAGES_, int B_STAGES_>
struct tile {
  enum {
    ROWS = ROWS_,
    COLUMNS = COLUMNS_,
    DOWN = DOWN_,
    ACROSS = ACROSS_,
    UNITS = UNITS_,
    A_STAGES = A_STAGES_,
    B_STAGES = B_STAGES_,
    LAYERS = team<K>::IS_ASYNC ? 1 : WARPS / (DOWN * ACROSS),
    M = ROWS / DOWN / team<K>::ROWS,
    N = COLUMNS / ACROSS / 8,
    SUMS = 4 * M * N,
  };

  static INLINE int top(int id) { return id % DOWN * (ROWS / DOWN); }
  static INLINE int left(int id) { return id / DOWN % ACROSS * (COLUMNS / ACROSS); }
  static INLINE int layer(int id) { return LAYERS > 1 ? id / (DOWN * ACROSS) : 0; }
};

// The host's choice for this call.
struct tiling {
  uint64_t word;
  INLINE int variant() const { return (int)(word & 15); }
  INLINE uint32_t parts() const { return (uint32_t)word >> 4; } // that the terms are split into
  INLINE uint32_t tasks() const { return (uint32_t)(word >> 32); }
};

template <class K> INLINE uint32_t parts_of() { return K::SPLIT_SUMS ? K::choice().parts() : 1; }
template <class K, class F> INLINE void with_tile(F f) { K::with_tile(K::choice().variant(), f); }

// The threads that multiply and store are the first in the block. The others, if any, are role 1.
template <class K> constexpr int workers() { return team<K>::IS_ASYNC ? THREADS / 2 : THREADS; }
template <class K, int ROLE = 0> INLINE void sync_workers() { sync_some<1 + ROLE, workers<K>()>(); }

// A worker's share of any tile.
struct tile_share {
  int rows, columns, threads; // of the tile; the threads of other layers have no share
  int top, left, pairs_across, pairs;
};

template <class K> INLINE tile_share share_of() {
  tile_share share;
  with_tile<K>([&](auto t) {
    int id = team<K>::IS_ASYNC ? 0 : warp_id();
    share = {t.ROWS, t.COLUMNS, workers<K>() / t.LAYERS, t.top(id) + team<K>::first_row(),
             t.left(id) + lane_id() % 4 * K::LANES, 2 * t.N / K::LANES, t.layer(id) ? 0 : t.SUMS / (2 * K::LANES)};
  });
  return share;
}

template <class K> constexpr int box_axes() { return K::PATCH ? K::PATCH : 1; }

// The size along axis d of a box of `rows`, and the place in it of one of them.
template <class K> constexpr int box_size(int rows, int d) {
  return K::PATCH < 2 ? rows : d == K::PATCH - 1 ? 8 : K::PATCH == 2 ? rows / 8 : d ? least(rows / 8, 8) : greatest(rows / 64, 1);
}
template <class K> INLINE uint32_t box_place(uint32_t row, int d) {
  return K::PATCH < 2 ? row : d == K::PATCH - 1 ? row % 8 : K::PATCH == 2 ? row / 8 : d ? row / 8 % 8 : row / 64;
}

// One part of the terms of one tile.
template <class K> struct alignas(16) task {
  uint32_t box[3], outer, batch, column, part, tile;

  INLINE void decode(uint32_t number, uint32_t parts, int rows, int columns) {
    auto take = [&](uint32_t count) {
      uint32_t digit = number % count;
      number /= count;
      return digit;
    };
    auto tiles = [](int64_t extent, uint32_t size) { return (uint32_t)((extent + size - 1) >> (__ffs(size) - 1)); };
    part = take(parts);
    tile = number;
    column = take(((uint32_t)K::columns() + columns - 1) / columns) * columns;
    // The phases of a transposed convolution are batches that read the same rows.
    if (K::BATCHES_SHARE_A) batch = take((uint32_t)K::batches_count());
    UNROLLED(int d = box_axes<K>() - 1; d >= 0; d--)
      box[d] = take(tiles(K::PATCH ? K::extent(d) : K::rows_count(), box_size<K>(rows, d)));
    outer = K::PATCH ? take((uint32_t)K::rows_count()) : 0;
    if (!K::BATCHES_SHARE_A) batch = number;
  }

  // Sets what all its rows have in common.
  INLINE void seek(int64_t *i) const {
    K::seek_batches(batch, i);
    if (K::PATCH) K::seek_rows(outer, i);
  }

  INLINE int64_t origin(int rows, int d) const { return (int64_t)((uint64_t)box[d] * (uint32_t)box_size<K>(rows, d)); }

  // False if the row is past the edge.
  INLINE bool seek_row(int rows, int row, int64_t *i) const {
    if (!K::PATCH) {
      K::seek_rows(origin(rows, 0) + row, i);
      return origin(rows, 0) + row < K::rows_count();
    }
    bool inside = true;
    UNROLLED(int d = 0; d < K::PATCH; d++)
      inside &= (i[K::COLUMN - K::PATCH + d] = origin(rows, d) + box_place<K>(row, d)) < K::extent(d);
    return inside;
  }
};

template <class K> INLINE bool has_task(uint32_t turn) { return blockIdx.x + turn * gridDim.x < K::choice().tasks(); }

// The block's task in this turn. Decoding takes divisions, so a role does it for many turns at once.
template <class K, int ROLE> INLINE const task<K> &next_task(uint32_t turn) {
  enum { AT_ONCE = 16 };
  __shared__ task<K> tasks[AT_ONCE];
  uint32_t thread = threadIdx.x - ROLE * workers<K>();
  if (turn % AT_ONCE == 0) {
    if (turn) sync_workers<K, ROLE>();
    tile_share s = share_of<K>();
    if (thread < AT_ONCE) tasks[thread].decode(blockIdx.x + (turn + thread) * gridDim.x, parts_of<K>(), s.rows, s.columns);
    sync_workers<K, ROLE>();
  }
  return tasks[turn % AT_ONCE];
}

// The column that row r of a tile of B holds. This order gives each lane the sums of K::LANES
// neighbouring columns. cuda/weights.c packs constants in it.
template <class K> INLINE int column_of_row(int r) {
  enum { GROUP = 4 * K::LANES };
  return r / GROUP * GROUP + r % 8 / 2 * K::LANES + r % GROUP / 8 * 2 + r % 2;
}

// Stores a tile of a contraction straight from the registers that hold its sums. One copy of this
// code serves every tile size. A lane takes its sums in pairs: K::LANES columns of two rows.
#pragma once

#include "cuda/kernels/tile.cuh"

// A thread's share of any tile.
struct tile_share {
  int rows, columns, threads; // of the tile; the threads of other layers have no share
  int top, left, pairs_across, pairs;
};

template <class K, class Tile> INLINE tile_share share_of(Tile) {
  int id = warp_id() / team<K>::WARPS_EACH;
  return {Tile::ROWS, Tile::COLUMNS, THREADS / Tile::LAYERS, Tile::top(id) + team<K>::first_row(),
          Tile::left(id) + lane_id() % 4 * K::LANES, 2 * Tile::N / K::LANES,
          Tile::layer(id) ? 0 : Tile::SUMS / (2 * K::LANES)};
}

// Adds up the parts of a tile, in their order, in the block that finishes last. False in the others.
template <class K> INLINE bool join_parts(float *sums, const task<K> &t, const tile_share &s, uint32_t parts) {
  __shared__ bool is_last;
  int runs = s.pairs * K::LANES / 2, stride = s.rows * s.columns / 4;
  uint32_t *arrivals = (uint32_t *)K::workspace();
  auto *first = (pack<float, 4> *)(arrivals + K::MOST_SPLIT_TILES) + t.tile * parts * stride + threadIdx.x;
  UNROLLED(int k = 0; k < K::SPLIT_SUMS / 4; k++)
    if (k < runs) save<as_float32, 4>(first + t.part * stride + k * s.threads, sums + 4 * k);
  __syncthreads();
  if (!threadIdx.x) is_last = count_arrival(arrivals + t.tile, parts - 1) == parts - 1;
  __syncthreads();
  if (!is_last) return false;
  enum { AT_ONCE = K::SUMS / K::SPLIT_SUMS > 1 || K::SPLIT_SUMS <= 16 ? 2 : 1 };
  UNROLLED(int k = 0; k < K::SUMS; k++) sums[k] = 0;
  ROLLED(uint32_t part = 0; part < parts; part += AT_ONCE) {
    float more[AT_ONCE][K::SPLIT_SUMS / 4][4] = {};
    UNROLLED(int p = 0; p < AT_ONCE; p++)
      UNROLLED(int k = 0; k < K::SPLIT_SUMS / 4; k++)
        if (k < runs && part + p < parts) load_shared_by_blocks(more[p][k], first + (part + p) * stride + k * s.threads);
    UNROLLED(int p = 0; p < AT_ONCE; p++)
      UNROLLED(int k = 0; k < K::SPLIT_SUMS; k++) sums[k] += more[p][k / 4][k % 4];
  }
  return true;
}

template <class K> struct epilogue {
  typedef typename K::Store S;
  typename S::Loads ahead[2] = {};

  // What depends only on the column, for this tile and the one before.
  static INLINE typename S::Fixed *fixed(uint32_t turn, int column) {
    return (typename S::Fixed *)(shared_memory() + K::RING_BYTES) + (turn % 2 * K::WIDEST + column) / K::LANES;
  }

  struct cursor {
    int row, column, across;

    INLINE void advance(const tile_share &s) {
      column += 4 * K::LANES;
      if (++across == s.pairs_across) *this = {row + team<K>::ROWS, s.left, 0};
    }

    INLINE bool seek(const task<K> &t, const tile_share &s, int half, int64_t *i) const {
      i[K::COLUMN] = t.column + column;
      return t.seek_row(s.rows, row + 8 * half, i) & (i[K::COLUMN] < K::columns());
    }
  };

  template <bool HINT> INLINE void fetch(const task<K> &t, const tile_share &s, cursor at, int64_t *i) {
    UNROLLED(int half = 0; half < 2; half++) {
      typename S::Loads loads = {};
      if (at.seek(t, s, half, i)) loads = S::template fetch<HINT>(i);
      if (!HINT) ahead[half] = loads;
    }
  }

  // Starts the loads before the tile is multiplied.
  INLINE void prepare(task<K> t, const tile_share &s, uint32_t turn) {
    int64_t i[K::AXES];
    t.seek(i);
    cursor at = {s.top, s.left, 0};
    if (S::HAS_LOADS && s.pairs) fetch<false>(t, s, at, i);
    ROLLED(int pair = 1; S::HAS_LOADS && pair < s.pairs; pair++) at.advance(s), fetch<true>(t, s, at, i);
    int column = (THREADS - 1 - (int)threadIdx.x) * K::LANES;
    i[K::COLUMN] = t.column + column;
    if (S::HAS_FIXED && column < s.columns && i[K::COLUMN] < K::columns()) *fixed(turn, column) = S::fix(i);
  }

  INLINE void store(float *sums, task<K> t, const tile_share &s, uint32_t turn) {
    int64_t i[K::AXES];
    t.seek(i);
    cursor next = {s.top, s.left, 0};
    ROLLED(int pair = 0; pair < s.pairs; pair++) {
      cursor at = next;
      typename S::Loads loads[2] = {ahead[0], ahead[1]};
      next.advance(s);
      if (S::HAS_LOADS && pair + 1 < s.pairs) fetch<false>(t, s, next, i);
      typename S::Fixed of_columns = *fixed(turn, at.column);
      UNROLLED(int half = 0; half < 2; half++) {
        float results[K::LANES];
        UNROLLED(int k = 0; k < K::LANES; k++) results[k] = sums[k / 2 * 4 + 2 * half + k % 2];
        if (at.seek(t, s, half, i)) S::run(i, of_columns, loads[half], results, nullptr);
      }
      // Registers can't be indexed, so the next pair moves to the front.
      UNROLLED(int k = 2 * K::LANES; k < K::SUMS; k++) sums[k - 2 * K::LANES] = sums[k];
    }
  }
};

// Stores a tile of a contraction straight from the registers that hold its sums. One copy of this
// code serves every tile size. A lane takes its sums in pairs: K::LANES columns of two rows.
#pragma once

#include "cuda/kernels/tile.cuh"

// Adds up the parts of a tile, in their order, in the block that finishes last. False in the others.
template <class K> INLINE bool join_parts(float *sums, const task<K> &t, const tile_share &s) {
  enum { RUNS = K::SPLIT_SUMS / 4, AT_ONCE = greatest(least(K::SUMS, 96) / K::SPLIT_SUMS, 1) };
  __shared__ bool is_last;
  uint32_t parts = parts_of<K>(), *arrivals = (uint32_t *)K::workspace();
  int runs = s.pairs * K::LANES / 2, stride = s.rows * s.columns / 4;
  auto *first = (pack<float, 4> *)(arrivals + K::MOST_SPLIT_TILES) + t.tile * parts * stride + threadIdx.x;
  UNROLLED(int k = 0; k < RUNS; k++)
    if (k < runs) save<as_float32, 4>(first + t.part * stride + k * s.threads, sums + 4 * k);
  sync_workers<K>();
  if (!threadIdx.x) is_last = count_arrival(arrivals + t.tile, parts - 1) == parts - 1;
  sync_workers<K>();
  if (!is_last) return false;
  UNROLLED(int k = 0; k < K::SUMS; k++) sums[k] = 0;
  ROLLED(uint32_t part = 0; part < parts; part += AT_ONCE) {
    float more[AT_ONCE][RUNS][4] = {};
    UNROLLED(int p = 0; p < AT_ONCE; p++)
      UNROLLED(int k = 0; k < RUNS; k++)
        if (k < runs && part + p < parts) load_shared_by_blocks(more[p][k], first + (part + p) * stride + k * s.threads);
    UNROLLED(int p = 0; p < AT_ONCE; p++)
      UNROLLED(int k = 0; k < K::SPLIT_SUMS; k++) sums[k] += more[p][k / 4][k % 4];
  }
  return true;
}

// Large loads, such as a residual, may come through shared memory, in chunks that lie this far apart.
enum { STAGED_STEP = THREADS / 2 * CHUNK };

template <class E, int N> INLINE void stage_load(uint32_t place, int first, int64_t buffer, int64_t address, bool inside = true) {
  UNROLLED(int k = 0; k < sizeof(loaded<E, N>) / CHUNK; k++)
    copy_async(place + (first + k) * STAGED_STEP, (const char *)element<E>(buffer, address) + k * CHUNK, inside);
}

template <class E, int N> INLINE loaded<E, N> staged_load(uint32_t place, int first) {
  pack<uint32_t, 4> chunks[sizeof(loaded<E, N>) / CHUNK];
  UNROLLED(int k = 0; k < sizeof chunks / CHUNK; k++) chunks[k] = *(const pack<uint32_t, 4> *)pointer_to(place + (first + k) * STAGED_STEP);
  loaded<E, N> result;
  memcpy(&result, chunks, sizeof result);
  return result;
}

// Gives the place of each pair's staged loads in turn.
struct nothing_staged {
  INLINE uint32_t take() { return 0; }
  INLINE void give_back(bool) {}
};

template <class K> struct epilogue {
  typedef typename K::Store S;
  enum { HOLDS_FIXED = sizeof(typename S::Fixed) <= 64 };
  typename S::Loads ahead[2] = {};
  typename S::Fixed held = {};

  // What depends only on the column, for this tile and the one before.
  static INLINE typename S::Fixed *fixed(uint32_t turn, int column) {
    return (typename S::Fixed *)(shared_memory() + K::RING_BYTES) + (turn % 2 * K::WIDEST + column) / K::LANES;
  }

  static INLINE int own_column() { return (int)threadIdx.x * K::LANES; }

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

  INLINE void fetch(const task<K> &t, const tile_share &s, cursor at, int64_t *i) {
    UNROLLED(int half = 0; half < 2; half++)
      if (at.seek(t, s, half, i)) ahead[half] = S::fetch(i);
  }

  // Starts the first loads, before the tile is multiplied.
  INLINE void prepare(task<K> t, const tile_share &s, uint32_t turn) {
    int64_t i[K::AXES];
    t.seek(i);
    if (S::HAS_LOADS && s.pairs) fetch(t, s, {s.top, s.left, 0}, i);
    i[K::COLUMN] = t.column + own_column();
    if (S::HAS_FIXED && own_column() < s.columns && i[K::COLUMN] < K::columns())
      (HOLDS_FIXED ? held : *fixed(turn, own_column())) = S::fix(i);
  }

  INLINE void store_pair(const float *sums, const task<K> &t, const tile_share &s, uint32_t turn, cursor &at, bool is_last, uint32_t place) {
    int64_t i[K::AXES];
    t.seek(i);
    cursor now = at;
    typename S::Loads loads[2] = {ahead[0], ahead[1]};
    at.advance(s);
    if (S::HAS_LOADS && !is_last) fetch(t, s, at, i);
    typename S::Fixed of_columns = *fixed(turn, now.column);
    UNROLLED(int half = 0; half < 2; half++) {
      float results[K::LANES];
      UNROLLED(int k = 0; k < K::LANES; k++) results[k] = sums[k / 2 * 4 + 2 * half + k % 2];
      bool wanted = now.seek(t, s, half, i);
      if (wanted || !S::HAS_RISK) S::run(i, of_columns, loads[half], results, nullptr, wanted, place + half * S::STAGED * STAGED_STEP);
    }
  }

  // Registers can't be indexed, so the next pair moves to the front, and now and then the next lot.
  template <class Staged> INLINE void store(float *sums, task<K> t, const tile_share &s, uint32_t turn, Staged staged) {
    enum { PAIR = 2 * K::LANES, LOT = least(K::SUMS, 32) };
    if (S::HAS_FIXED && HOLDS_FIXED && own_column() < s.columns) *fixed(turn, own_column()) = held;
    if (S::HAS_FIXED) sync_workers<K>();
    if constexpr (K::SPLIT_SUMS != 0) {
      if (parts_of<K>() > 1 && !join_parts(sums, t, s)) {
        ROLLED(int left = s.pairs; S::STAGED && left;) staged.take(), staged.give_back(!--left);
        return;
      }
    }
    cursor at = {s.top, s.left, 0};
    ROLLED(int left = s.pairs; left;) {
#pragma unroll(K::LANES == 2 ? 2 : 1)
      for (int pair = 0; pair < LOT / PAIR; pair++) {
        store_pair(sums, t, s, turn, at, !--left, staged.take());
        staged.give_back(!left);
        if (!left) return;
        UNROLLED(int k = PAIR; k < LOT; k++) sums[k - PAIR] = sums[k];
      }
      UNROLLED(int k = LOT; k < K::SUMS; k++) sums[k - LOT] = sums[k];
    }
  }
};

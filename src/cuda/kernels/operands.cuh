// Brings the operands of a contraction to shared memory. Padding and ragged edges arrive as zeros.
// A comes in loads, each of which serves STEPS steps of the pipeline. B comes step by step.
#pragma once

#include "cuda/kernels/tile.cuh"

template <class K> struct bounds {
  enum { COUNT = K::BOUNDS ? K::BOUNDS : 1 };
  typename K::Bound at[COUNT];

  INLINE bool hold(const bounds &shift) const {
    bool inside = true;
    UNROLLED(int d = 0; d < K::BOUNDS; d++)
      inside &= (typename K::Bound)(at[d] + shift.at[d]) < K::bound_limit(d);
    return inside;
  }
};

// Rows of A, or columns of B, a unit at a time. A thread copies the same chunk of a few of them.
template <class K, class Tile, bool IS_A> struct gathered {
  typedef typename K::Operand::stored stored;
  enum {
    PITCH = 128,
    COUNT = IS_A ? Tile::ROWS : Tile::COLUMNS,
    PER_PASS = THREADS / 8,
    MINE = (COUNT + PER_PASS - 1) / PER_PASS,
    STEPS = 1,
    BYTES = Tile::UNITS * COUNT * PITCH,
  };
  const stored *rows[MINE];
  bounds<K> starts[MINE];
  bool exists[MINE];

  static INLINE uint32_t loads() { return (uint32_t)(((uint64_t)K::terms_count() + 8 * Tile::UNITS - 1) / (8 * Tile::UNITS)); }

  INLINE gathered(const task<K> &t) {
    int64_t i[K::AXES];
    t.seek(i);
    UNROLLED(int k = 0; k < MINE; k++) {
      int row = (int)threadIdx.x / 8 + k * PER_PASS;
      if constexpr (IS_A) {
        exists[k] = t.seek_row(COUNT, row, i);
        rows[k] = (const stored *)K::a_data() + K::a_start(i);
        K::bound_starts(i, starts[k].at);
      } else {
        exists[k] = (i[K::COLUMN] = t.column + column_of_row<K>(row)) < K::columns();
        rows[k] = (const stored *)K::b_data() + K::b_start(i);
      }
    }
  }

  INLINE void copy(uint32_t to, uint32_t load) const {
    if (COUNT < PER_PASS && threadIdx.x >= 8 * COUNT) return;
    to += swizzled<PITCH>(threadIdx.x * CHUNK);
#pragma unroll(Tile::UNITS * MINE <= 8 ? Tile::UNITS : 1)
    for (int unit = 0; unit < Tile::UNITS; unit++) {
      uint32_t term = (load * Tile::UNITS + unit) * 8 + threadIdx.x % 8;
      int64_t i[K::AXES], shift;
      bounds<K> shifts;
      K::seek_terms(term, i);
      K::bound_shifts(i, shifts.at);
      if constexpr (IS_A) shift = K::a_shift(i);
      else shift = K::b_shift(i);
      bool is_term = term < (uint32_t)K::terms_count();
      UNROLLED(int k = 0; k < MINE; k++)
        copy_async(to + (unit * COUNT + k * PER_PASS) * PITCH, rows[k] + shift,
                   is_term & exists[k] & (!IS_A || starts[k].hold(shifts)));
    }
  }

  static INLINE strip<PITCH> strip_at(uint32_t stage, uint32_t, uint32_t number) {
    return {stage, number / 4 * COUNT * PITCH + number % 4 * STRIP};
  }
};

// The part of a convolution's input that a tile's box and its taps reach, K::PITCH bytes of channels
// at a time. Every tap multiplies the same copy, from another start.
template <class K, class Tile> struct patch {
  typedef typename K::Operand::stored stored;
  static constexpr int size(int d) { return d < 0 ? 1 : box_size<K>(Tile::ROWS, d) + K::span(d); }
  enum {
    PITCH = K::PITCH,
    CHUNKS = PITCH / CHUNK,
    LINE = size(K::PATCH - 1),
    PLANE = LINE * size(K::PATCH - 2),
    PIXELS = PLANE * size(K::PATCH - 3),
    STEPS = K::TAPS / Tile::UNITS,
    BYTES = (PIXELS * PITCH + 1023) / 1024 * 1024,
    GROUP = (K::PATCH == 1 ? 8 : LINE) * PITCH,
  };
  const task<K> &mine;

  static INLINE uint32_t loads() { return (K::CHANNEL_BYTES + PITCH - 1) / PITCH; }
  static INLINE uint32_t first_byte(uint32_t load) { return load * PITCH + threadIdx.x % CHUNKS * CHUNK; }

  INLINE patch(const task<K> &t) : mine(t) {}

  // Calls f(place, inside) for each of this thread's chunks, with i at it.
  template <class F> INLINE void each_chunk(uint32_t stage, uint32_t load, int64_t *i, F f) const {
    task<K> t = mine;
    t.seek(i);
    bool is_channel = first_byte(load) < K::CHANNEL_BYTES;
#pragma unroll 2
    for (uint32_t pixel = threadIdx.x / CHUNKS; pixel < PIXELS; pixel += THREADS / CHUNKS) {
      bool inside = is_channel;
      uint32_t left = pixel;
      UNROLLED(int d = K::PATCH - 1; d >= 0; left /= size(d), d--) {
        int64_t place = t.origin(Tile::ROWS, d) + (d ? left % size(d) : left);
        inside &= place < K::extent(d) + K::span(d);
        i[K::COLUMN - K::PATCH + d] = place + K::lowest(d);
      }
      bounds<K> at;
      K::bound_starts(i, at.at);
      f(stage + swizzled<PITCH>(pixel * PITCH + threadIdx.x % CHUNKS * CHUNK), inside & at.hold({}));
    }
  }

  INLINE void copy(uint32_t to, uint32_t load) const {
    int64_t i[K::AXES];
    const stored *data = (const stored *)((const char *)K::a_data() + first_byte(load));
    each_chunk(to, load, i, [&](uint32_t place, bool inside) { copy_async(place, data + K::a_start(i), inside); });
  }

  static INLINE uint32_t start_of(uint32_t tap) {
    uint32_t pixel = 0;
    UNROLLED(int d = 0; d < K::PATCH; d++) pixel = pixel * size(d) + K::reach(tap, d);
    return pixel * PITCH;
  }

  // With one chunk of channels, a strip is two taps.
  static INLINE strip<PITCH, GROUP, K::PATCH == 3 ? PLANE * PITCH : 8 * GROUP>
  strip_at(uint32_t stage, uint32_t step, uint32_t number) {
    uint32_t tap = step * Tile::UNITS + number * STRIP / PITCH;
    if (PITCH > CHUNK) return {stage, start_of(tap) + number * STRIP % PITCH};
    return {stage, start_of(tap), start_of(least<uint32_t>(tap + 1, K::TRUE_TAPS - 1)) - start_of(tap)};
  }
};

// A constant B, which lies in memory as it will in shared memory: (batch, unit, column, bytes).
template <class K, class Tile> struct packed {
  enum {
    PITCH = K::PITCH,
    UNIT = Tile::COLUMNS * PITCH,
    BYTES = (Tile::UNITS * UNIT + 1023) / 1024 * 1024,
  };
  const char *data;
  int64_t whole; // a unit of all the columns
  uint32_t used; // of the tile's unit. The other columns' sums are never stored

  INLINE packed(const task<K> &t)
      : data((const char *)K::b_data() + (int64_t)t.batch * K::batch_bytes() + (int64_t)t.column * PITCH),
        whole(K::unit_bytes()), used((uint32_t)least<int64_t>(UNIT, whole - (int64_t)t.column * PITCH)) {}

  INLINE const char *unit_at(uint32_t step, uint32_t unit) const {
    return data + (step * Tile::UNITS + unit) * whole;
  }

  INLINE void copy(uint32_t to, uint32_t step) const {
#pragma unroll 4
    for (uint32_t at = threadIdx.x * CHUNK; at < Tile::UNITS * UNIT; at += THREADS * CHUNK)
      copy_async(to + at, unit_at(step, at / UNIT) + at % UNIT, at % UNIT < used);
  }

#if LEVEL >= 90
  INLINE void deliver(uint32_t to, uint32_t step, delivery &d) const {
    d.expect(Tile::UNITS * used);
    if (UNIT == whole) return d.copy(to, unit_at(step, 0), Tile::UNITS * UNIT);
    ROLLED(int unit = 0; unit < Tile::UNITS; unit++) d.copy(to + unit * UNIT, unit_at(step, unit), used);
  }
#endif

  static INLINE strip<PITCH> strip_at(uint32_t stage, uint32_t, uint32_t number) {
    return {stage, number * STRIP / PITCH * UNIT + number * STRIP % PITCH, PITCH > CHUNK ? CHUNK : UNIT};
  }
};

// Brings the operands of a contraction to shared memory. Padding and ragged edges arrive as zeros.
// A comes in loads, each of which serves STEPS steps of the pipeline. B comes step by step.
// The last LOADERS threads of the block do the copying.
#pragma once

#include "cuda/kernels/tile.cuh"

template <class K> struct bounds {
  enum { COUNT = K::BOUNDS ? K::BOUNDS : 1 };
  uint32_t at[COUNT];

  static INLINE bounds limits() {
    bounds all;
    UNROLLED(int d = 0; d < K::BOUNDS; d++) all.at[d] = K::bound_limit(d);
    return all;
  }

  INLINE bool within(const bounds &limit, const bounds &shift = {}) const {
    bool inside = true;
    UNROLLED(int d = 0; d < K::BOUNDS; d++) inside &= at[d] + shift.at[d] < limit.at[d];
    return inside;
  }
};

// Rows of A, or columns of B, a unit at a time. A thread copies the same chunk of a few of them.
template <class K, class Tile, int LOADERS, bool IS_A> struct gathered {
  typedef typename K::Operand::stored stored;
  enum {
    PITCH = 128,
    COUNT = IS_A ? Tile::ROWS : Tile::COLUMNS,
    PER_PASS = LOADERS / 8,
    MINE = (COUNT + PER_PASS - 1) / PER_PASS,
    STEPS = 1,
    BYTES = Tile::UNITS * COUNT * PITCH,
  };
  static_assert(MINE <= 8, "a warp has a lane for each of its rows");
  const stored *rows[MINE];
  bounds<K> starts[MINE], limits = bounds<K>::limits();
  uint32_t exist = 0; // a bit per row

  static INLINE uint32_t thread() { return threadIdx.x % LOADERS; }
  static INLINE uint32_t loads() {
    return (uint32_t)(((uint64_t)K::terms_count() + 8 * Tile::UNITS - 1) / (8 * Tile::UNITS));
  }

  static INLINE bool find(const task<K> &t, int row, const stored *&start, bounds<K> &at) {
    int64_t i[K::AXES];
    t.seek(i);
    if constexpr (IS_A) {
      bool exists = t.seek_row(COUNT, row, i);
      start = (const stored *)K::a_data() + K::a_start(i);
      K::bound_starts(i, at.at);
      return exists;
    } else {
      i[K::COLUMN] = t.column + column_of_row<K>(row);
      start = (const stored *)K::b_data() + K::b_start(i);
      return i[K::COLUMN] < K::columns();
    }
  }

  // Where a row takes divisions to find, each lane finds one of the warp's.
  INLINE gathered(const task<K> &t) {
    constexpr bool SHARES = IS_A && K::ROW_AXES > 1 && MINE > 1;
    const stored *start;
    bounds<K> at;
    bool exists = SHARES && find(t, lane_id() / 4 * PER_PASS + thread() / WARP * 4 + lane_id() % 4,
                                 start, at);
    UNROLLED(int k = 0; k < MINE; k++) {
      int holder = 4 * k + lane_id() / 8;
      if constexpr (SHARES) {
        rows[k] = (const stored *)__shfl_sync(~0U, (int64_t)start, holder);
        UNROLLED(int d = 0; d < K::BOUNDS; d++)
          starts[k].at[d] = __shfl_sync(~0U, at.at[d], holder);
        exist |= __shfl_sync(~0U, (uint32_t)exists, holder) << k;
      } else {
        exist |= (uint32_t)find(t, thread() / 8 + k * PER_PASS, rows[k], starts[k]) << k;
        // The same address, in a form that folds into the copy.
        if constexpr (IS_A && K::ROW_AXES == 1) rows[k] = rows[0] + k * PER_PASS * K::row_pitch();
      }
    }
  }

  INLINE void copy(uint32_t to, uint32_t load) const {
    if (COUNT < PER_PASS && thread() >= 8 * COUNT) return;
    to += swizzled<PITCH>(thread() * CHUNK);
#pragma unroll(Tile::UNITS *MINE <= 8 ? Tile::UNITS : 1)
    for (int unit = 0; unit < Tile::UNITS; unit++) {
      uint32_t term = (load * Tile::UNITS + unit) * 8 + thread() % 8;
      int64_t i[K::AXES], shift;
      bounds<K> shifts;
      K::seek_terms(term, i);
      K::bound_shifts(i, shifts.at);
      if constexpr (IS_A)
        shift = K::a_shift(i);
      else
        shift = K::b_shift(i);
      uint32_t wanted = term < (uint32_t)K::terms_count() ? exist : 0;
      UNROLLED(int k = 0; k < MINE; k++)
        copy_async<IS_A && K::REUSES_LINES>(
            to + (unit * COUNT + k * PER_PASS) * PITCH, rows[k] + shift,
            (wanted >> k & 1) & (!IS_A || starts[k].within(limits, shifts)));
    }
  }

  static INLINE strip<PITCH> strip_at(uint32_t stage, uint32_t, uint32_t number) {
    return {stage, number / 4 * COUNT * PITCH + number % 4 * STRIP};
  }
};

// The part of a convolution's input that a tile's box and its taps reach, K::PITCH bytes of
// channels at a time.
template <class K, int ROWS, int LOADERS> struct patch_box {
  typedef typename K::Operand::stored stored;
  static constexpr int size(int d, int rows = ROWS) {
    return d < 0 ? 1 : box_size<K>(rows, d) + K::widest_span(d);
  }
  static constexpr int pixels_of(int rows) {
    return size(0, rows) * (K::PATCH > 1 ? size(1) : 1) * (K::PATCH > 2 ? size(2) : 1);
  }
  enum { PITCH = K::PITCH, CHUNKS = PITCH / CHUNK, PIXELS = pixels_of(ROWS) };

  static INLINE uint32_t thread() { return threadIdx.x - (THREADS - LOADERS); }
  static INLINE uint32_t loads() { return ((uint32_t)K::channel_bytes() + PITCH - 1) / PITCH; }

  // A tile of fewer rows may use this too, if its box differs only along the first axis.
  static INLINE void copy(const task<K> &mine, int rows, uint32_t to, uint32_t load) {
    // The address and the bounds are affine, so they are found at the corner and for a step each
    // way.
    int64_t i[K::AXES], strides[K::PATCH], *box = i + K::COLUMN - K::PATCH;
    uint32_t room[K::PATCH], byte = load * PITCH + thread() % CHUNKS * CHUNK;
    bounds<K> corner, steps[K::PATCH], limits = bounds<K>::limits();
    mine.seek(i);
    UNROLLED(int d = 0; d < K::PATCH; d++) {
      int64_t origin = mine.origin(d ? ROWS : rows, d);
      box[d] = origin + K::lowest(d);
      room[d] =
          (uint32_t)least<int64_t>(K::extent(d) + K::span(d) - origin, size(d, d ? ROWS : rows));
    }
    if (byte >= (uint32_t)K::channel_bytes()) room[0] = 0;
    const char *first = (const char *)((const stored *)K::a_data() + K::a_start(i)) + byte;
    K::bound_starts(i, corner.at);
    UNROLLED(int d = 0; d < K::PATCH; d++) {
      strides[d] = K::a_stride(d) * sizeof(stored);
      box[d]++;
      K::bound_starts(i, steps[d].at);
      box[d]--;
    }
    uint32_t pixels = pixels_of(rows) - (K::widest_span(0) - K::span(0));
    auto copy_pixel = [&](uint32_t pixel) {
      const char *from = first;
      bounds<K> at = corner;
      bool inside = true;
      uint32_t left = pixel;
      UNROLLED(int d = K::PATCH - 1; d >= 0; d--) {
        uint32_t rest = d ? divide_small<PIXELS>(left, size(d)) : 0, place = left - rest * size(d);
        inside &= place < room[d];
        from += place * strides[d];
        UNROLLED(int b = 0; b < K::BOUNDS; b++) at.at[b] += place * (steps[d].at[b] - corner.at[b]);
        left = rest;
      }
      if (pixel < pixels)
        copy_async(to + swizzled<PITCH>(pixel * PITCH + thread() % CHUNKS * CHUNK), from,
                   inside & at.within(limits));
    };
    // Unrolled by the compiler, it would have a remainder, whose addresses spill.
    enum { PASS = LOADERS / CHUNKS, AT_ONCE = 4 };
    ROLLED(uint32_t pixel = thread() / CHUNKS; pixel < pixels; pixel += AT_ONCE * PASS)
    UNROLLED(int k = 0; k < AT_ONCE; k++) copy_pixel(pixel + k * PASS);
  }
};

// Every tap multiplies the same copy of a patch, from another start.
template <class K, class Tile, int LOADERS> struct patch {
  typedef patch_box<K, Tile::ROWS, LOADERS> Box;
  enum {
    PITCH = K::PITCH,
    LINE = Box::size(K::PATCH - 1),
    PLANE = LINE * Box::size(K::PATCH - 2),
    STEPS = K::TAPS / Tile::UNITS,
    BYTES = (Box::PIXELS * PITCH + 1023) / 1024 * 1024,
    GROUP = (K::PATCH == 1 ? 8 : LINE) * PITCH,
  };
  const task<K> &mine;

  INLINE patch(const task<K> &t) : mine(t) {}
  static INLINE uint32_t loads() { return Box::loads(); }
  INLINE void copy(uint32_t to, uint32_t load) const { Box::copy(mine, Tile::ROWS, to, load); }

  static INLINE uint32_t start_of(uint32_t tap) {
    uint32_t pixel = 0;
    UNROLLED(int d = 0; d < K::PATCH; d++) pixel = pixel * Box::size(d) + K::reach(tap, d);
    return pixel * PITCH;
  }

  // The taps of each step lie as those of the first do. With one chunk of channels, a strip is two.
  static INLINE strip<PITCH, GROUP, K::PATCH == 3 ? PLANE * PITCH : 8 * GROUP>
  strip_at(uint32_t stage, uint32_t step, uint32_t number) {
    uint32_t tap = number * STRIP / PITCH;
    if (PITCH == CHUNK)
      return {stage, start_of(tap),
              start_of(least<uint32_t>(tap + 1, K::TRUE_TAPS - 1)) - start_of(tap)};
    return {stage + start_of(step * Tile::UNITS),
            start_of(tap) - start_of(0) + number * STRIP % PITCH};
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
      : data((const char *)K::b_data() + (int64_t)t.batch * K::batch_bytes() +
             (int64_t)t.column * PITCH),
        whole(K::unit_bytes()),
        used((uint32_t)least<int64_t>(UNIT, whole - (int64_t)t.column * PITCH)) {}

  INLINE const char *unit_at(uint32_t step, uint32_t unit) const {
    return data + (step * Tile::UNITS + unit) * whole;
  }

  // By all the threads of the block.
  INLINE void copy(uint32_t to, uint32_t step) const {
    enum { ALL = Tile::UNITS * UNIT, EACH = THREADS * CHUNK };
#pragma unroll 4
    for (uint32_t first = 0; first < ALL; first += EACH) {
      uint32_t at = first + threadIdx.x * CHUNK;
      if (ALL % EACH == 0 || at < ALL)
        copy_async(to + at, unit_at(step, at / UNIT) + at % UNIT, at % UNIT < used);
    }
  }

#if LEVEL >= 90
  // By one thread.
  INLINE void deliver(uint32_t to, uint32_t step, signal done) const {
    done.arrive_expecting(Tile::UNITS * used);
    if (UNIT == whole) return done.copy(to, unit_at(step, 0), Tile::UNITS * UNIT);
#pragma unroll(Tile::UNITS <= 4 ? Tile::UNITS : 1)
    for (int unit = 0; unit < Tile::UNITS; unit++)
      done.copy(to + unit * UNIT, unit_at(step, unit), used);
  }
#endif

  static INLINE strip<PITCH> strip_at(uint32_t stage, uint32_t, uint32_t number) {
    return {stage, number * STRIP / PITCH * UNIT + number * STRIP % PITCH,
            PITCH > CHUNK ? CHUNK : UNIT};
  }
};

template <bool FIRST, class A, class B> struct either {
  typedef A type;
};
template <class A, class B> struct either<false, A, B> {
  typedef B type;
};

// Those of a tile's loads that fall to one task.
template <class K> struct task_loads {
  uint32_t first_load = 0, loads;

  INLINE task_loads(const task<K> &t, uint32_t all) : loads(all) {
    uint32_t parts = parts_of<K>();
    if (parts == 1) return;
    uint32_t each = (loads + parts - 1) / parts;
    first_load = t.part * each;
    loads = least(each, loads - first_load);
  }
};

template <class K, class Tile, int ROW_LOADERS, int PATCH_LOADERS> struct operands : task_loads<K> {
  typedef typename either<K::PATCH != 0, patch<K, Tile, PATCH_LOADERS>,
                          gathered<K, Tile, ROW_LOADERS, true>>::type A;
  typedef
      typename either<K::WEIGHTS, packed<K, Tile>, gathered<K, Tile, ROW_LOADERS, false>>::type B;
  enum { STRIPS = Tile::UNITS * B::PITCH / STRIP };
  static_assert(Tile::A_STAGES * A::BYTES + Tile::B_STAGES * B::BYTES <= K::RING_BYTES,
                "the rings fit");

  INLINE operands(const task<K> &t) : task_loads<K>(t, A::loads()) {}
};

// One warp of each busy block helps to bring the weights to the L2 cache, if they will stay there.
template <class K> INLINE void prefetch_weights() {
#if LEVEL >= 90
  enum { MOST = 16 << 20, PIECE = 8192 };
  if constexpr (K::WEIGHTS) {
    uint32_t bytes = K::weight_bytes() > MOST ? 0 : (uint32_t)K::weight_bytes(),
             blocks = least(K::choice().tasks(), gridDim.x);
    ROLLED(uint32_t at = (lane_id() * blocks + blockIdx.x) * PIECE; at < bytes;
           at += WARP * blocks * PIECE)
    prefetch_bulk((const char *)K::b_data() + at, least<uint32_t>(PIECE, bytes - at));
  }
#endif
}

// Matrix products and convolutions with wgmma. A block is two warpgroups. The loaders keep two
// rings in shared memory full, from one tile of the result into the next. The workers multiply and
// store.
//
// A block takes at most half a multiprocessor. On a large problem, one block multiplies while the
// other stores. On a small one, the other half holds the next kernel, which fetches its weights
// while it waits.
#pragma once

#include "cuda/kernels/epilogue.cuh"
#include "cuda/kernels/operands.cuh"

// With a patch, A and B move at different rates, so one warp of the loaders brings B alone.
// Otherwise they share the stages of ring 0. After a tile's loads, that ring carries what its
// stores load.
enum { LOADERS = THREADS / 2, PATCH_LOADERS = LOADERS - WARP, MOST_STAGES = 8 };

// A role's position in a ring. A stage is full when its bytes have come, and empty when the workers
// are done with them.
struct ring {
  uint32_t signals, stage = 0, lap = 0;

  template <class K> static INLINE ring number(uint32_t base, int k) {
    return {base + K::SIGNALS + k * 2 * MOST_STAGES * 8};
  }

  INLINE signal full() const { return {signals + 8 * stage}; }
  INLINE signal empty() const { return {signals + 8 * (MOST_STAGES + stage)}; }
  INLINE void wait_until_full() const { full().wait(lap); }
  INLINE void wait_until_empty() const { empty().wait(lap ^ 1); }

  INLINE void advance(uint32_t stages) {
    lap ^= ++stage == stages;
    if (stage == stages) stage = 0;
  }
};

// The workers' side of the staged loads.
template <class K> struct staged_pairs {
  enum { PAIR_BYTES = 2 * K::Store::STAGED * STAGED_STEP };
  ring &r;
  uint32_t first, stages, stage_bytes, used = 0;

  INLINE uint32_t take() {
    if (PAIR_BYTES && !used) r.wait_until_full();
    return first + r.stage * stage_bytes + used;
  }

  INLINE void give_back(bool is_last) {
    used += PAIR_BYTES;
    if (!PAIR_BYTES || (!is_last && used + PAIR_BYTES <= stage_bytes)) return;
    __syncwarp();
    if (!lane_id()) r.empty().arrive();
    r.advance(stages);
    used = 0;
  }
};

template <class K, class Tile> struct roles {
  typedef operands<K, Tile, LOADERS, PATCH_LOADERS> Both;
  typedef typename Both::A A;
  typedef typename Both::B B;

  enum {
    PAIR_BYTES = staged_pairs<K>::PAIR_BYTES,
    STAGE = greatest<int>(K::PATCH ? A::BYTES : A::BYTES + B::BYTES, PAIR_BYTES),
  };
  static_assert(Tile::A_STAGES * STAGE + (K::PATCH ? Tile::B_STAGES * B::BYTES : 0) <=
                    K::RING_BYTES,
                "the rings fit");
  static_assert(Tile::ROWS >= 64 && Tile::ROWS <= K::TALLEST, "the tallest tile's box serves");

  static INLINE uint32_t a_place(uint32_t base, const ring &r) { return base + r.stage * STAGE; }
  static INLINE uint32_t b_place(uint32_t base, const ring &r) {
    return K::PATCH ? base + Tile::A_STAGES * STAGE + r.stage * B::BYTES
                    : a_place(base, r) + A::BYTES;
  }

  // Whether every tile has the same weights, and they all fit.
  static INLINE bool keeps_weights() {
    return K::PATCH && A::loads() * A::STEPS == Tile::B_STAGES && K::columns() <= Tile::COLUMNS &&
           K::batches_count() == 1 && parts_of<K>() == 1;
  }

  static INLINE void load_rows(uint32_t base, ring &r, const task<K> &t, bool is_first) {
    Both both(t);
    A a(t);
    B b(t);
    auto bring_b = [&](const ring &at, uint32_t load) {
      if constexpr (!K::WEIGHTS)
        b.copy(b_place(base, at), both.first_load + load);
      else if (threadIdx.x == THREADS - 1)
        b.deliver(b_place(base, at), both.first_load + load, at.full());
    };
    uint32_t early = K::WEIGHTS && is_first ? least<uint32_t>(both.loads, Tile::B_STAGES) : 0;
    ROLLED(ring at = r; at.stage < early; at.stage++) bring_b(at, at.stage);
    if (is_first) wait_for_leaders();
    ROLLED(uint32_t load = 0; load < both.loads; load++, r.advance(Tile::A_STAGES)) {
      r.wait_until_empty();
      a.copy(a_place(base, r), both.first_load + load);
      if (load >= early) bring_b(r, load);
      r.full().arrive_after_copies();
    }
  }

  static INLINE void load_taps(uint32_t base, ring &r, const task<K> &t, bool is_first) {
    Both both(t);
    B b(t);
    if (lane_id() || (!is_first && keeps_weights())) return;
    ROLLED(uint32_t step = 0; step < both.loads * A::STEPS; step++, r.advance(Tile::B_STAGES)) {
      r.wait_until_empty();
      b.deliver(b_place(base, r), both.first_load * A::STEPS + step, r.full());
    }
  }

  // A step's stages are given back once the first strips of the next have been started. Starting
  // them all would take nearly as long as they do.
  static INLINE void multiply(float *result, uint32_t base, ring &of_a, ring &of_b,
                              const task<K> &t) {
    enum { EARLY = (Both::STRIPS + 3) / 4 };
    uint32_t loads = Both(t).loads;
    bool keeps = keeps_weights(), gives = !lane_id();
    signal used_a = {}, used_b = {};
    auto give_back = [&] {
      if (gives && used_a.place) used_a.arrive();
      if (K::PATCH && gives && used_b.place) used_b.arrive();
    };
    if (keeps) of_b.lap = 0;
    float sums[Tile::SUMS] = {};
    team<K>::template settle<Tile::SUMS>(sums);
    ROLLED(uint32_t load = 0; load < loads; load++, of_a.advance(Tile::A_STAGES)) {
      of_a.wait_until_full();
      ROLLED(uint32_t step = 0; step < A::STEPS; step++) {
        uint32_t a = a_place(base, of_a), b = b_place(base, K::PATCH ? of_b : of_a);
        if (K::PATCH) of_b.wait_until_full();
        begin_products();
        UNROLLED(uint32_t number = 0; number < Both::STRIPS; number++) {
          if (number == EARLY) begin_products();
          multiply_strip<K, Tile::M, Tile::N>(sums, A::strip_at(a, step, number), 0,
                                              B::strip_at(b, step, number), 0);
          if (number + 1 == EARLY || number + 1 == Both::STRIPS) commit_products();
          if (number + 1 == EARLY) wait_for_products<1>(), give_back();
        }
        used_a = step + 1 == A::STEPS ? of_a.empty() : signal{};
        used_b = keeps ? signal{} : of_b.empty();
        if (K::PATCH) of_b.advance(Tile::B_STAGES);
      }
    }
    wait_for_products<0>();
    give_back();
    team<K>::template settle<Tile::SUMS>(sums);
    UNROLLED(int k = 0; k < K::SUMS; k++)
      result[k] = k >= Tile::SUMS ? 0 : Tile::SUMS < K::SUMS ? apart(sums[k]) : sums[k];
  }
};

// The loads for which one copy of the code serves every tile size, since a copy for each would take
// a fifth longer to compile.
template <class K> struct tile_loader {
  enum { WORKERS = THREADS / 2, PAIR_BYTES = staged_pairs<K>::PAIR_BYTES, BITS = 16 };
  uint32_t rows, stages, stage_bytes, items, across, over_across;

  INLINE tile_loader() {
    with_tile<K>([&](auto tile) {
      rows = tile.ROWS, stages = tile.A_STAGES, stage_bytes = roles<K, decltype(tile)>::STAGE;
      items = tile.SUMS / K::LANES * WORKERS;
      across = tile.COLUMNS / (4 * K::LANES), over_across = (1 << BITS) / across + 1;
    });
  }

  INLINE void load_patches(uint32_t base, ring &r, const task<K> &t, bool is_first) const {
    typedef patch_box<K, K::TALLEST, PATCH_LOADERS> Box;
    task_loads<K> mine(t, Box::loads());
    if (is_first) wait_for_leaders();
    ROLLED(uint32_t load = 0; load < mine.loads; load++, r.advance(stages)) {
      r.wait_until_empty();
      Box::copy(t, rows, base + r.stage * stage_bytes, mine.first_load + load);
      r.full().arrive_after_copies();
    }
  }

  // Each item is what one worker loads for one row of a pair.
  INLINE void load_for_stores(uint32_t base, ring &r, task<K> t) const {
    enum { COUNT = K::PATCH ? PATCH_LOADERS : LOADERS };
    uint32_t per_stage = stage_bytes / PAIR_BYTES * 2 * WORKERS;
    int64_t i[K::AXES];
    t.seek(i);
    ROLLED(uint32_t first = 0; first < items; first += per_stage, r.advance(stages)) {
      r.wait_until_empty();
#pragma unroll 2
      for (uint32_t item = threadIdx.x - (THREADS - COUNT); item < least(per_stage, items - first);
           item += COUNT) {
        uint32_t worker = item % WORKERS, half = item / WORKERS % 2,
                 pair = (first + item) / (2 * WORKERS), down = pair * over_across >> BITS;
        i[K::COLUMN] = t.column + ((pair - down * across) * 4 + worker % 4) * K::LANES;
        if (t.seek_row(rows, down * 64 + worker / WARP * 16 + half * 8 + worker % WARP / 4, i) &
            (i[K::COLUMN] < K::columns()))
          K::Store::stage(i, base + r.stage * stage_bytes +
                                 item / WORKERS * K::Store::STAGED * STAGED_STEP + worker * CHUNK);
      }
      if (!K::PATCH && K::WEIGHTS && threadIdx.x == THREADS - 1) r.full().arrive();
      r.full().arrive_after_copies();
    }
  }
};

template <class K> INLINE void run_loaders(uint32_t base) {
  bool brings_taps = K::PATCH && threadIdx.x < THREADS - PATCH_LOADERS;
  ring r = ring::number<K>(base, brings_taps);
  ROLLED(uint32_t turn = 0; has_task<K>(turn); turn++) {
    const task<K> &t = next_task<K, 1>(turn);
    if constexpr (!K::PATCH) {
      with_tile<K>([&](auto tile) { roles<K, decltype(tile)>::load_rows(base, r, t, !turn); });
    } else if (brings_taps) {
      with_tile<K>([&](auto tile) { roles<K, decltype(tile)>::load_taps(base, r, t, !turn); });
      continue;
    } else {
      tile_loader<K>().load_patches(base, r, t, !turn);
    }
    if constexpr (K::Store::STAGED != 0) tile_loader<K>().load_for_stores(base, r, t);
  }
  commit_copies();
  wait_for_copies<0>();
}

template <class K> INLINE void run_workers(uint32_t base) {
  ring of_a = ring::number<K>(base, 0), of_b = ring::number<K>(base, 1);
  float sums[K::SUMS];
  epilogue<K> stores;
  if (warp_id() == 3) prefetch_weights<K>();
  ROLLED(uint32_t turn = 0; has_task<K>(turn); turn++) {
    const task<K> &t = next_task<K, 0>(turn);
    tile_share share = share_of<K>();
    if (!turn) wait_for_leaders();
    stores.prepare(t, share, turn);
    staged_pairs<K> staged = {of_a, base + threadIdx.x * CHUNK};
    with_tile<K>([&](auto tile) {
      typedef roles<K, decltype(tile)> R;
      R::multiply(sums, base, of_a, of_b, t);
      staged.stages = tile.A_STAGES, staged.stage_bytes = R::STAGE;
    });
    stores.store(sums, t, share_of<K>(), turn, staged);
  }
}

template <class K> INLINE void run_contract_warpgroup() {
  if (is_idle(K::choice().tasks())) return;
  uint32_t base = first_place();
  if (threadIdx.x < 4 * MOST_STAGES) {
    uint32_t fillers = threadIdx.x >= 2 * MOST_STAGES ? 1
                       : K::PATCH                     ? PATCH_LOADERS
                                                      : LOADERS + K::WEIGHTS;
    signal{base + K::SIGNALS + 8 * threadIdx.x}.reset(threadIdx.x / MOST_STAGES % 2 ? 4 : fillers);
    fence_shared_memory();
  }
  __syncthreads();
  if (__shfl_sync(~0U, threadIdx.x / LOADERS, 0)) {
    if constexpr (K::LOADER_REGISTERS != 0) give_up_registers<K::LOADER_REGISTERS>();
    run_loaders<K>(base);
  } else {
    if constexpr (K::LOADER_REGISTERS != 0) take_registers<256 - K::LOADER_REGISTERS>();
    run_workers<K>(base);
  }
}

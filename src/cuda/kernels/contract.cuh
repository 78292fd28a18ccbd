// Matrix products and convolutions. Blocks loop over tiles of the result, and the operands stream
// through two rings in shared memory.
//
// A block takes at most half a multiprocessor. On a large problem, one block multiplies while the
// other stores. On a small one, the other half holds the next kernel, which fetches its weights
// while it waits.
#pragma once

#include "cuda/kernels/epilogue.cuh"
#include "cuda/kernels/operands.cuh"

template <bool FIRST, class A, class B> struct either { typedef A type; };
template <class A, class B> struct either<false, A, B> { typedef B type; };

#if LEVEL >= 90
__shared__ delivery deliveries[8];
#endif

template <class K, class Tile> struct pipeline {
  typedef typename either<K::PATCH != 0, patch<K, Tile>, gathered<K, Tile, true>>::type A;
  typedef typename either<K::WEIGHTS, packed<K, Tile>, gathered<K, Tile, false>>::type B;
  typedef team<K> Team;
  enum {
    BULK = K::WEIGHTS && LEVEL >= 90, // B comes by the copy engine, and A alone in groups of copies
    GROUPS = BULK ? Tile::A_STAGES : Tile::B_STAGES,
    STRIPS = Tile::UNITS * B::PITCH / STRIP,
  };
  static_assert(Tile::A_STAGES * A::BYTES + Tile::B_STAGES * B::BYTES <= K::RING_BYTES, "the rings fit");
  static_assert(STRIPS % Tile::LAYERS == 0, "the layers have equal shares");
  A a;
  B b;
  uint32_t first_load, loads, steps;
  bool keeps_weights; // they all fit, and are those of the tile before

  INLINE pipeline(const task<K> &t, const task<K> *before, uint32_t parts) : a(t), b(t) {
    first_load = 0;
    loads = A::loads();
    if (K::SPLIT_SUMS && parts > 1) {
      uint32_t each = (loads + parts - 1) / parts;
      first_load = t.part * each;
      loads = least(each, loads - first_load);
    }
    steps = loads * A::STEPS;
    keeps_weights = K::WEIGHTS && Tile::LAYERS == 1 && before && steps <= Tile::B_STAGES &&
                    before->column == t.column && before->batch == t.batch && before->part == t.part;
  }

  static INLINE uint32_t a_stage(uint32_t load) { return load % Tile::A_STAGES * A::BYTES; }
  static INLINE uint32_t b_stage(uint32_t step) {
    return Tile::A_STAGES * A::BYTES + step % Tile::B_STAGES * B::BYTES;
  }

  INLINE void copy_a(uint32_t load) const {
    if (load < loads) a.copy(a_stage(load), first_load + load);
  }

  INLINE void copy_b(uint32_t step) const {
    if (step >= steps || keeps_weights) return;
#if LEVEL >= 90
    if constexpr (BULK) {
      if (!threadIdx.x) b.deliver(b_stage(step), first_load * A::STEPS + step, deliveries[step % Tile::B_STAGES]);
    } else
#endif
      b.copy(b_stage(step), first_load * A::STEPS + step);
  }

  // Fills the rings.
  INLINE void start(bool is_first) const {
    ROLLED(uint32_t step = 0; BULK && step < Tile::B_STAGES; step++) copy_b(step);
    if (is_first) wait_for_leaders();
    ROLLED(uint32_t group = 0; group < GROUPS; group++) {
      if (group < Tile::A_STAGES) copy_a(group);
      if (!BULK) copy_b(group);
      commit_copies();
    }
  }

  // Takes the stages that the step before this one used, once every thread is done with them.
  INLINE void refill(uint32_t step, uint32_t load, bool is_new_load) const {
    if (!step) return;
    if (Tile::B_STAGES > 1) copy_b(step - 1 + Tile::B_STAGES);
    if (Tile::A_STAGES > 1 && is_new_load) copy_a(load - 1 + Tile::A_STAGES);
    if (is_new_load || !BULK) commit_copies();
  }

  // `parities` has a bit for each of the deliveries.
  INLINE void multiply(float *sums, uint32_t &parities) const {
    int id = Team::id();
    UNROLLED(int k = 0; k < K::SUMS; k++) sums[k] = 0;
    Team::template settle<Tile::SUMS>(sums);
    ROLLED(uint32_t step = 0; step < steps; step++) {
      uint32_t load = step / A::STEPS, within = step % A::STEPS, stage = step % Tile::B_STAGES;
      if (!within || !BULK) {
        step ? wait_for_copies<greatest(GROUPS - 2, 0)>() : wait_for_copies<GROUPS - 1>();
#ifdef FENCE
        if (Team::IS_ASYNC) fence_shared_memory();
#endif
      }
      if (!within || !Team::IS_ASYNC) __syncthreads();
      if (!Team::IS_ASYNC) refill(step, load, !within);
#if LEVEL >= 90
      if (BULK && !keeps_weights) {
        deliveries[stage].wait(parities >> stage & 1);
        parities ^= 1 << stage;
      }
#endif
      Team::begin();
#pragma unroll(Team::IS_ASYNC ? STRIPS : K::MATH == MATH_MMA ? 2 : 1)
      for (uint32_t turn = 0; turn < STRIPS / Tile::LAYERS; turn++) {
        uint32_t number = turn * Tile::LAYERS + Tile::layer(id);
        multiply_strip<K, Tile::M, Tile::N>(sums, A::strip_at(a_stage(load), within, number), Tile::top(id),
                                            B::strip_at(b_stage(step), within, number), Tile::left(id));
      }
      Team::template end<1>();
      if (!Team::IS_ASYNC) continue;
      if (step && (step - 1 + Tile::B_STAGES < steps || (!within && load - 1 + Tile::A_STAGES < loads))) __syncthreads();
      refill(step, load, !within);
    }
    Team::wait();
    Team::template settle<Tile::SUMS>(sums);
    __syncthreads();
    if (Tile::LAYERS > 1) join_layers(sums);
  }

  static INLINE void join_layers(float *sums) {
    enum { EACH = THREADS / Tile::LAYERS, RUNS = Tile::SUMS / 4 };
    auto *shared = (pack<float, 4> *)shared_memory() + threadIdx.x;
    UNROLLED(int k = 0; k < RUNS; k++) save<as_float32, 4>(shared + k * THREADS, sums + 4 * k);
    __syncthreads();
    UNROLLED(int layer = 1; layer < Tile::LAYERS; layer++)
      UNROLLED(int k = 0; k < RUNS; k++) {
        if (threadIdx.x >= EACH) continue;
        pack<float, 4> more = shared[k * THREADS + layer * EACH];
        UNROLLED(int j = 0; j < 4; j++) sums[4 * k + j] += more.at[j];
      }
    fence_shared_memory();
    __syncthreads();
  }
};

// The busy blocks bring the weights to the L2 cache between them, if they are few enough to stay.
template <class K> INLINE void prepare_for_weights(uint32_t busy_blocks) {
#if LEVEL >= 90
  if (threadIdx.x < 8) deliveries[threadIdx.x].reset();
  fence_shared_memory();
  enum { MOST = 16 << 20, PIECE = 2048 };
  if (K::weight_bytes() > MOST) return;
  uint32_t bytes = (uint32_t)K::weight_bytes();
  ROLLED(uint32_t at = (threadIdx.x % WARP * busy_blocks + blockIdx.x) * PIECE; warp_id() == 1 && at < bytes; at += WARP * busy_blocks * PIECE)
    prefetch_bulk((const char *)K::b_data() + at, least<uint32_t>(PIECE, bytes - at));
#endif
}

template <class K> INLINE void run_contract() {
  enum { DECODED = 16 };
  __shared__ task<K> tasks[2 * DECODED];
  if (is_idle(K::choice().tasks())) return;
  if constexpr (K::WEIGHTS) prepare_for_weights<K>(least(K::choice().tasks(), gridDim.x));
  auto with_tile = [](auto f) { K::with_tile(K::choice().variant(), f); };
  auto share = [&] {
    tile_share s;
    with_tile([&](auto tile) { s = share_of<K>(tile); });
    return s;
  };
  float sums[K::SUMS];
  epilogue<K> stores;
  uint32_t parities = 0;
  // The copies for each tile start before the one before it is stored.
  ROLLED(uint32_t turn = 0;; turn++) {
    uint32_t parts = K::SPLIT_SUMS ? K::choice().parts() : 1;
    if (turn % DECODED == 0) {
      if (threadIdx.x < DECODED)
        tasks[(turn + threadIdx.x) % (2 * DECODED)].decode(blockIdx.x + (turn + threadIdx.x) * gridDim.x, parts, share().rows, share().columns);
      __syncthreads();
    }
    const task<K> &now = tasks[turn % (2 * DECODED)], *before = turn ? &tasks[(turn - 1) % (2 * DECODED)] : nullptr;
    bool exists = blockIdx.x + turn * gridDim.x < K::choice().tasks();
    if (exists) with_tile([&](auto tile) { pipeline<K, decltype(tile)>(now, before, parts).start(!turn); });
    bool whole = turn;
    if constexpr (K::SPLIT_SUMS != 0)
      if (turn && parts > 1) whole = join_parts(sums, *before, share(), parts);
    if (whole) stores.store(sums, *before, share(), turn - 1);
    if (!exists) return;
    stores.prepare(now, share(), turn);
    with_tile([&](auto tile) { pipeline<K, decltype(tile)>(now, before, parts).multiply(sums, parities); });
  }
}

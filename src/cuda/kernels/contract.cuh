// Matrix products and convolutions with mma.sync or plain arithmetic. Blocks loop over tiles of the
// result. The operands stream through two rings in shared memory, and every warp both copies and
// multiplies.
#pragma once

#include "cuda/kernels/epilogue.cuh"
#include "cuda/kernels/operands.cuh"

template <class K, class Tile> struct pipeline : operands<K, Tile, THREADS, THREADS> {
  typedef operands<K, Tile, THREADS, THREADS> Both;
  typedef typename Both::A A;
  typedef typename Both::B B;
  enum { TURNS = Both::STRIPS / Tile::LAYERS };
  static_assert(Both::STRIPS % Tile::LAYERS == 0, "the layers have equal shares");
  A a;
  B b;
  uint32_t base = first_place(), steps = this->loads * A::STEPS;

  INLINE pipeline(const task<K> &t) : Both(t), a(t), b(t) {}

  INLINE uint32_t a_stage(uint32_t load) const { return base + load % Tile::A_STAGES * A::BYTES; }
  INLINE uint32_t b_stage(uint32_t step) const { return base + Tile::A_STAGES * A::BYTES + step % Tile::B_STAGES * B::BYTES; }

  INLINE void copy_a(uint32_t load) const {
    if (load < this->loads) a.copy(a_stage(load), this->first_load + load);
  }

  INLINE void copy_b(uint32_t step) const {
    if (step < steps) b.copy(b_stage(step), this->first_load * A::STEPS + step);
  }

  // Fills the rings, with a group of copies for each step. Weights need not wait for other kernels.
  INLINE void start(bool is_first) const {
    bool early = K::WEIGHTS && LEVEL >= 90 && is_first;
    ROLLED(uint32_t turn = early ? 0 : Tile::B_STAGES; turn < 2 * Tile::B_STAGES; turn++) {
      uint32_t step = turn % Tile::B_STAGES;
      if (is_first && turn == Tile::B_STAGES) wait_for_leaders();
      if (early == (turn == step)) copy_b(step);
      if (turn == step) continue;
      if (step < Tile::A_STAGES) copy_a(step);
      commit_copies();
    }
  }

  INLINE void multiply(float *sums) const {
    int id = warp_id();
    UNROLLED(int k = 0; k < K::SUMS; k++) sums[k] = 0;
    ROLLED(uint32_t step = 0; step < steps; step++) {
      uint32_t load = step / A::STEPS, within = step % A::STEPS;
      step ? wait_for_copies<greatest(Tile::B_STAGES - 2, 0)>() : wait_for_copies<Tile::B_STAGES - 1>();
      __syncthreads();
      // Every thread is now done with the stages of the step before.
      if (Tile::B_STAGES > 1 && step) {
        copy_b(step - 1 + Tile::B_STAGES);
        if (Tile::A_STAGES > 1 && !within) copy_a(load - 1 + Tile::A_STAGES);
        commit_copies();
      }
#pragma unroll(K::MATH == MATH_PLAIN ? 1 : Tile::SUMS <= 16 ? 4 : 2)
      for (uint32_t turn = 0; turn < TURNS; turn++) {
        uint32_t number = turn * Tile::LAYERS + Tile::layer(id);
        multiply_strip<K, Tile::M, Tile::N>(sums, A::strip_at(a_stage(load), within, number), Tile::top(id),
                                            B::strip_at(b_stage(step), within, number), Tile::left(id));
      }
    }
    __syncthreads();
    if (Tile::LAYERS > 1) join_layers(sums);
  }

  static INLINE void join_layers(float *sums) {
    enum { EACH = THREADS / Tile::LAYERS, RUNS = Tile::SUMS / 4 };
    auto *shared = (pack<float, 4> *)shared_memory() + threadIdx.x;
    UNROLLED(int k = 0; k < RUNS; k++) shared[k * THREADS] = {{sums[4 * k], sums[4 * k + 1], sums[4 * k + 2], sums[4 * k + 3]}};
    __syncthreads();
    if (threadIdx.x < EACH)
      UNROLLED(int layer = 1; layer < Tile::LAYERS; layer++)
        UNROLLED(int k = 0; k < RUNS; k++) {
          pack<float, 4> more = shared[k * THREADS + layer * EACH];
          UNROLLED(int j = 0; j < 4; j++) sums[4 * k + j] += more.at[j];
        }
    __syncthreads();
  }
};

template <class K> INLINE void run_contract() {
  if (is_idle(K::choice().tasks())) return;
  if (warp_id() == WARPS - 1) prefetch_weights<K>();
  tile_share share = share_of<K>();
  float sums[K::SUMS];
  epilogue<K> stores;
  ROLLED(uint32_t turn = 0; has_task<K>(turn); turn++) {
    const task<K> &t = next_task<K, 0>(turn);
    auto with_pipeline = [&](auto f) { with_tile<K>([&](auto tile) { f(pipeline<K, decltype(tile)>(t)); }); };
    with_pipeline([&](const auto &p) { p.start(!turn); });
    stores.prepare(t, share, turn);
    with_pipeline([&](const auto &p) { p.multiply(sums); });
    stores.store(sums, t, share, turn, nothing_staged{});
  }
}

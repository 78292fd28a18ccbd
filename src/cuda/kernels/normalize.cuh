// Layer norm, RMS norm and softmax. A warp, or for long rows a block, takes a row. A short row is
// held in registers; a long one is computed again in each pass.
#pragma once

#include "cuda/kernels/common.cuh"

template <class K> struct row_of {
  typedef typename K::T T;
  typedef typename K::Store S;
  enum { TEAM = K::WHOLE_BLOCK ? THREADS : WARP, STEP = TEAM * K::LANES, SLOTS = K::HELD ? K::HELD : 1 };
  int64_t i[K::AXES];
  T held[SLOTS][K::LANES];
  fixer<K, S> stores[SLOTS];
  typename S::Loads loads[SLOTS];

  // Calls f(slot) for each of this thread's runs of elements, with the position set to it.
  template <class F> INLINE void each_run(F f) {
    int64_t &column = i[K::AXES - 1];
    column = (int64_t)(threadIdx.x % TEAM) * K::LANES;
    UNROLLED(int k = 0; k < K::HELD; k++, column += STEP) if (column < K::length()) f(k);
    for (; !K::HELD && column < K::length(); column += STEP) {
      evaluate<typename K::Value, T>(i, nullptr, held[0]);
      f(0);
    }
  }

  INLINE void prepare_store(int slot) {
    loads[slot] = S::fetch(i);
    stores[slot].update(i);
  }

  // Starts every load of the row before it waits for any. Runs past the end repeat the last.
  INLINE void start(int64_t row) {
    typedef typename K::Value V;
    typename V::Loads inputs[SLOTS];
    auto seek = [&](int k) {
      i[K::AXES - 1] = least<int64_t>(threadIdx.x % TEAM * K::LANES + k * STEP, K::length() - K::LANES);
    };
    K::seek_rows(row, i);
    UNROLLED(int k = 0; k < K::HELD; k++) seek(k), inputs[k] = V::fetch(i);
    UNROLLED(int k = 0; K::STORES_EARLY && k < K::HELD; k++) seek(k), prepare_store(k);
    UNROLLED(int k = 0; k < K::HELD; k++) seek(k), V::run(i, V::fix(i), inputs[k], nullptr, held[k]);
  }

  // Combines term(x) over the row.
  template <class F, class C> INLINE T total(T start, F term, C combine) {
    each_run([&](int slot) {
      UNROLLED(int k = 0; k < K::LANES; k++) start = combine(start, term(held[slot][k]));
    });
    start = across_lanes(start, combine);
    if (!K::WHOLE_BLOCK) return start;
    __shared__ T partial[WARPS];
    __syncthreads();
    if (lane_id() == 0) partial[warp_id()] = start;
    __syncthreads();
    return across_lanes<WARPS>(partial[lane_id() % WARPS], combine);
  }

  template <class F> INLINE void write(F f) {
    each_run([&](int slot) {
      T results[K::LANES];
      UNROLLED(int k = 0; k < K::LANES; k++) results[k] = f(held[slot][k]);
      if (K::STORES_EARLY)
        S::run(i, stores[slot].fixed, loads[slot], results, nullptr);
      else
        evaluate<S, T>(i, results, nullptr);
    });
  }
};

template <class K> INLINE void run_normalize() {
  typedef typename K::T T;
  enum { TEAMS = K::WHOLE_BLOCK ? 1 : WARPS };
  auto add = [](T a, T b) { return a + b; };
  auto same = [](T x) { return x; };
  if (is_idle(K::length() ? (K::rows_count() + TEAMS - 1) / TEAMS : 0)) return;
  T share = 1 / (T)K::length();
  wait_for_leaders();
  row_of<K> row;
  ROLLED(int64_t at = blockIdx.x * TEAMS + warp_id() % TEAMS; at < K::rows_count(); at += gridDim.x * TEAMS) {
    row.start(at);
    if (K::SOFTMAX) {
      T peak = row.total(minus_infinity(), same, [](T a, T b) { return fmax(a, b); });
      T sum = row.total(0, [&](T x) { return exp(x - peak); }, add);
      T last = K::PLAIN ? 1 / sum : log(sum);
      row.write([&](T x) { return K::PLAIN ? exp(x - peak) * last : x - peak - last; });
    } else {
      T mean = K::PLAIN ? row.total(0, same, add) / (T)K::length() : 0;
      T squares = row.total(0, [&](T x) { return (x - mean) * (x - mean); }, add);
      T scale = 1 / sqrt(squares * share + K::epsilon());
      row.write([&](T x) { return (x - mean) * scale; });
    }
  }
}

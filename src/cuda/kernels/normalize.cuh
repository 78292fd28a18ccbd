// Layer norm, RMS norm and softmax. A warp, or for long rows a block, takes a row. A short row is
// held in registers; a long one is computed again in each pass.
#pragma once

#include "cuda/kernels/simple.cuh"

template <class K> struct row_of {
  typedef typename K::T T;
  enum { TEAM = K::WHOLE_BLOCK ? THREADS : WARP, STEP = TEAM * K::LANES };
  int64_t i[K::AXES];
  T held[K::HELD ? K::HELD : 1][K::LANES];

  // Calls f on each of this thread's runs of elements, with the position set to it.
  template <bool FIRST_PASS = false, class F> INLINE void each_run(F f) {
    int64_t &column = i[K::AXES - 1];
    column = (int64_t)(threadIdx.x % TEAM) * K::LANES;
    UNROLLED(int k = 0; k < K::HELD; k++, column += STEP) {
      if (column >= K::length()) continue;
      if (FIRST_PASS) K::value(i, nullptr, held[k]);
      f(held[k]);
    }
    for (; !K::HELD && column < K::length(); column += STEP) {
      K::value(i, nullptr, held[0]);
      f(held[0]);
    }
  }

  // Combines term(x) over the row.
  template <bool FIRST_PASS = false, class F, class C> INLINE T total(T start, F term, C combine) {
    each_run<FIRST_PASS>([&](const T *x) {
      UNROLLED(int k = 0; k < K::LANES; k++) start = combine(start, term(x[k]));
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
    each_run([&](const T *x) {
      T results[K::LANES];
      UNROLLED(int k = 0; k < K::LANES; k++) results[k] = f(x[k]);
      K::store(i, results);
    });
  }
};

template <class K> INLINE void run_normalize() {
  typedef typename K::T T;
  auto add = [](T a, T b) { return a + b; };
  auto same = [](T x) { return x; };
  row_of<K> row;
  for (int64_t at = K::WHOLE_BLOCK ? blockIdx.x : first_row_of_warp(); at < K::rows_count();
       at += K::WHOLE_BLOCK ? gridDim.x : rows_in_flight()) {
    K::seek_rows(at, row.i);
    if (K::SOFTMAX) {
      T peak =
          row.template total<true>(minus_infinity(), same, [](T a, T b) { return fmax(a, b); });
      T sum = row.total(0, [&](T x) { return exp(x - peak); }, add);
      T last = K::PLAIN ? 1 / sum : log(sum);
      row.write([&](T x) { return K::PLAIN ? exp(x - peak) * last : x - peak - last; });
    } else {
      T mean = K::PLAIN ? row.template total<true>(0, same, add) / (T)K::length() : 0;
      T squares =
          row.template total<!K::PLAIN>(0, [&](T x) { return (x - mean) * (x - mean); }, add);
      T scale = 1 / sqrt(squares / (T)K::length() + K::epsilon());
      row.write([&](T x) { return (x - mean) * scale; });
    }
  }
}

// Maps, scatters, reductions and scans.
#pragma once

#include "cuda/kernels/common.cuh"

template <class K> INLINE void run_map() {
  int64_t i[K::AXES];
  // Updates that are combined must come one after another.
  if (K::SERIAL && (blockIdx.x || threadIdx.x)) return;
  int64_t step = K::SERIAL ? 1 : (int64_t)gridDim.x * THREADS;
  for (int64_t at = (int64_t)blockIdx.x * THREADS + threadIdx.x; at < K::results_count();
       at += step) {
    K::seek_results(at, i);
    K::store(i, nullptr);
  }
}

// Spreads a few rows over all the blocks, and so over all multiprocessors.
INLINE int64_t first_row_of_warp() { return (int64_t)warp_id() * gridDim.x + blockIdx.x; }
INLINE int64_t rows_in_flight() { return (int64_t)gridDim.x * WARPS; }

// A warp per result, for terms that lie side by side.
template <class K> INLINE void run_reduce_across() {
  typedef typename K::T T;
  int64_t i[K::AXES];
  for (int64_t at = first_row_of_warp(); at < K::results_count(); at += rows_in_flight()) {
    K::seek_results(at, i);
    T total = K::identity(), term;
    for (int64_t t = lane_id(); t < K::terms_count(); t += WARP) {
      K::seek_terms(t, i);
      K::value(i, nullptr, &term);
      total = K::combine(total, term);
    }
    total = across_lanes(total, [](T a, T b) { return K::combine(a, b); });
    if (lane_id() == 0) K::store(i, &total);
  }
}

// For results that lie side by side: a lane per result, and the block's warps share the terms.
template <class K> INLINE void run_reduce_down() {
  typedef typename K::T T;
  __shared__ T partial[WARPS][WARP][K::LANES];
  int64_t i[K::AXES];
  for (int64_t first = (int64_t)blockIdx.x * WARP; first < K::results_count();
       first += (int64_t)gridDim.x * WARP) {
    bool active = first + lane_id() < K::results_count();
    K::seek_results(active ? first + lane_id() : first, i);
    T total[K::LANES], term[K::LANES];
    UNROLLED(int k = 0; k < K::LANES; k++) total[k] = K::identity();
    for (int64_t t = warp_id(); t < K::terms_count(); t += WARPS) {
      K::seek_terms(t, i);
      K::value(i, nullptr, term);
      UNROLLED(int k = 0; k < K::LANES; k++) total[k] = K::combine(total[k], term[k]);
    }
    UNROLLED(int k = 0; k < K::LANES; k++) partial[warp_id()][lane_id()][k] = total[k];
    __syncthreads();
    if (warp_id() == 0 && active) {
      for (int w = 1; w < WARPS; w++)
        UNROLLED(int k = 0; k < K::LANES; k++)
          total[k] = K::combine(total[k], partial[w][lane_id()][k]);
      K::store(i, total);
    }
    __syncthreads();
  }
}

// A warp per row. The running value has 64 bits, since it may be a phase.
template <class K> INLINE void run_scan() {
  typedef typename K::T T;
  typedef typename K::Wide Wide;
  int64_t i[K::AXES];
  for (int64_t row = first_row_of_warp(); row < K::rows_count(); row += rows_in_flight()) {
    K::seek_rows(row, i);
    Wide carried = K::identity();
    for (int64_t first = 0; first < K::length(); first += WARP) {
      i[K::AXES - 1] = first + lane_id();
      bool active = i[K::AXES - 1] < K::length();
      T x = K::identity();
      if (active) K::value(i, nullptr, &x);
      Wide running = x;
      UNROLLED(int distance = 1; distance < WARP; distance *= 2) {
        Wide before = __shfl_sync(~0U, running, (lane_id() - distance) & (WARP - 1));
        if (lane_id() >= distance) running = K::combine(before, running);
      }
      running = K::combine(carried, running);
      carried = __shfl_sync(~0U, running, WARP - 1);
      x = (T)running;
      if (active) K::store(i, &x);
    }
  }
}

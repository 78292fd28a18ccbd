// Running sums and the like, with a warp per row. The running value has 64 bits, since it may be a
// phase.
#pragma once

#include "cuda/kernels/common.cuh"

template <class K> INLINE void run_scan() {
  typedef typename K::T T;
  typedef typename K::Wide Wide;
  typedef typename K::Value V;
  if (is_idle((K::rows_count() + WARPS - 1) / WARPS)) return;
  wait_for_leaders();
  int64_t i[K::AXES], length = K::length();
  for (int64_t row = blockIdx.x * WARPS + warp_id(); row < K::rows_count();
       row += gridDim.x * WARPS) {
    K::seek_rows(row, i);
    Wide carried = K::identity();
    auto seek = [&](int64_t first) {
      i[K::AXES - 1] = least<int64_t>(first + lane_id(), length - 1);
    };
    in_batches<V>(0, length, WARP, i, seek, [&](int64_t first, const typename V::Loads &loads) {
      T x;
      V::run(i, V::fix(i), loads, nullptr, &x);
      Wide running = x;
      UNROLLED(int distance = 1; distance < WARP; distance *= 2) {
        Wide before = __shfl_sync(~0U, running, (lane_id() - distance) & (WARP - 1));
        if (lane_id() >= distance) running = K::combine(before, running);
      }
      running = K::combine(carried, running);
      carried = __shfl_sync(~0U, running, WARP - 1);
      x = (T)running;
      if (first + lane_id() < length) evaluate<typename K::Store, T>(i, &x, nullptr);
    });
  }
}

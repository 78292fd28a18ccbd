// Maps and scatters.
#pragma once

#include "cuda/kernels/common.cuh"

template <class K> INLINE void run_map() {
  typedef typename K::Store S;
  int64_t i[K::AXES], count = K::results_count();
  // Updates that are combined must come one after another.
  uint32_t step = K::SERIAL ? 1 : gridDim.x * THREADS;
  // A thread that stays in its column keeps what it has fixed.
  if (S::FIXED_AXES && K::row_runs() && K::row_runs() <= step / 8)
    step -= step % (uint32_t)K::row_runs();
  if (is_idle((least<int64_t>(count, step) + THREADS - 1) / THREADS)) return;
  uint32_t first = blockIdx.x * THREADS + threadIdx.x;
  fixer<K, S> store;
  wait_for_leaders();
  in_batches<S>(
      first, first < step ? count : 0, step, i, [&](int64_t at) { K::seek_results(at, i); },
      [&](int64_t, const typename S::Loads &loads) {
        store.update(i);
        S::run(i, store.fixed, loads, nullptr, nullptr);
      });
}

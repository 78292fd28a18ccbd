// Reductions. A team of threads shares the terms of each result. Its size follows from the sizes
// alone, so the order of the terms does too.
#pragma once

#include "cuda/kernels/common.cuh"

template <class K> struct total {
  typedef typename K::T T;
  enum { WORDS = K::LANES };
  T at[WORDS];

  INLINE void start() { UNROLLED(int k = 0; k < WORDS; k++) at[k] = K::identity(); }
  INLINE void add(const T *term) { UNROLLED(int k = 0; k < WORDS; k++) at[k] = K::combine(at[k], term[k]); }
  INLINE void close() {}
  INLINE void merge(const T *other) { add(other); }
};

// The sums, their spreads (the squared distances from the mean, summed), and the count. A term is
// the same three of some items. Distances are first taken from the thread's first term, which is
// near enough to the mean that little cancels.
template <class K> struct moments {
  typedef typename K::T T;
  enum { LANES = K::LANES, COUNT = 2 * LANES, WORDS = COUNT + 1 };
  T at[WORDS], origin[LANES], offset[LANES];

  static INLINE T inverse(T count) {
    return count <= 0 ? 0 : sizeof(T) == sizeof(float) ? (T)approximate_rcp((float)count) : 1 / count;
  }

  INLINE void start() {
    UNROLLED(int k = 0; k < WORDS; k++) at[k] = origin[k % LANES] = offset[k % LANES] = 0;
  }

  INLINE void add(const T *term) {
    T count = term[COUNT], share = K::SINGLE_ITEMS ? 1 : inverse(count);
    if (count == 0) return;
    if (at[COUNT] == 0) UNROLLED(int k = 0; k < LANES; k++) origin[k] = term[k] * share;
    UNROLLED(int k = 0; k < LANES; k++) {
      T distance = term[k] - (K::SINGLE_ITEMS ? origin[k] : origin[k] * count);
      offset[k] += distance;
      at[k] += term[k];
      at[LANES + k] = fma(distance * share, distance, K::SINGLE_ITEMS ? at[LANES + k] : at[LANES + k] + term[LANES + k]);
    }
    at[COUNT] += count;
  }

  INLINE void close() {
    T share = inverse(at[COUNT]);
    UNROLLED(int k = 0; k < LANES; k++) at[LANES + k] = op_MAX<T>(at[LANES + k] - offset[k] * share * offset[k], 0);
  }

  INLINE void merge(const T *other) {
    T mine = inverse(at[COUNT]), theirs = inverse(other[COUNT]);
    T weight = at[COUNT] * inverse(at[COUNT] + other[COUNT]) * other[COUNT];
    UNROLLED(int k = 0; k < LANES; k++) {
      T apart = at[k] * mine - other[k] * theirs;
      at[LANES + k] += other[LANES + k] + apart * weight * apart;
      at[k] += other[k];
    }
    at[COUNT] += other[COUNT];
  }
};

// Leaves the whole in the team's first thread. Members are `unit` threads apart.
template <class State> INLINE void merge_team(State &state, int unit, int team) {
  typedef typename State::T T;
  T other[State::WORDS], *shared = (T *)shared_memory() + threadIdx.x;
  ROLLED(int distance = unit; distance < unit * team; distance *= 2) {
    if (distance < WARP) {
      UNROLLED(int k = 0; k < State::WORDS; k++) other[k] = __shfl_xor_sync(~0U, state.at[k], distance);
    } else {
      UNROLLED(int k = 0; k < State::WORDS; k++) shared[k * THREADS] = state.at[k];
      __syncthreads();
      UNROLLED(int k = 0; k < State::WORDS; k++) other[k] = shared[k * THREADS + (threadIdx.x & distance ? -distance : distance)];
      __syncthreads();
    }
    state.merge(other);
  }
}

template <class K> INLINE void run_reduce() {
  typedef typename K::T T;
  typedef typename K::Value V;
  // Whichever lie side by side in memory, the terms or the results, go to neighbouring threads.
  enum { LARGEST_TEAM = K::TERMS_ADJOIN ? THREADS : K::LANES > 4 ? THREADS / 4 : THREADS / 8, FEW_THREADS = 32 * THREADS };
  int64_t i[K::AXES], results = K::results_count(), terms = K::terms_count();
  int bits = 0;
  for (; 1 << bits < THREADS && 2 << bits < terms; bits++) {
    int64_t threads = results << bits;
    bool leaves_room = threads <= gridDim.x * THREADS / 2 || (K::TERMS_ADJOIN && 1 << bits < WARP);
    if (!leaves_room || (1 << bits >= LARGEST_TEAM && threads >= FEW_THREADS)) break;
  }
  int team = 1 << bits, across = THREADS >> bits, thread = (int)threadIdx.x;
  int member = K::TERMS_ADJOIN ? thread & (team - 1) : (thread << bits) / THREADS;
  int slot = K::TERMS_ADJOIN ? thread >> bits : thread & (across - 1);
  if (is_idle(((results << bits) + THREADS - 1) / THREADS)) return;
  wait_for_leaders();
  ROLLED(int64_t first = blockIdx.x * across; first < results; first += gridDim.x * across) {
    bool active = first + slot < results;
    K::seek_results(active ? first + slot : first, i);
    typename K::template State<K> state;
    state.start();
    fixer<K, V> value;
    in_batches<V>(
        member, active ? terms : 0, team, i, [&](int64_t at) { K::seek_terms(at, i); },
        [&](int64_t, const typename V::Loads &loads) {
          T term[3 * K::LANES];
          value.update(i);
          V::run(i, value.fixed, loads, nullptr, term);
          state.add(term);
        });
    state.close();
    merge_team(state, K::TERMS_ADJOIN ? 1 : across, team);
    if (active && !member) evaluate<typename K::Store, T>(i, state.at, nullptr);
  }
}

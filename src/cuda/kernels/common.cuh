// What every kernel uses: the table, and the ways to call its generated functions.
//
// A generated kernel is a struct K of constants and small functions, passed to one of the templates
// in the other files. A position is an array `i` with an entry per loop axis.
//
// K::Value and K::Store work on K::LANES neighbouring elements, starting at i, in three parts:
//   fix(i)    what stays the same along the axes that the kernel's inner loop walks
//   fetch(i)  the other loads, which can be started long before they are needed
//   run(i, fixed, loads, result, out)
// A product's Store may have a fourth, stage(i, place), which copies loads to shared memory.
#pragma once

#include "cuda/kernels/elements.cuh"

enum { WARP = 32, WARPS = THREADS / WARP };

INLINE int lane_id() { return (int)threadIdx.x % WARP; }
INLINE int warp_id() { return (int)threadIdx.x / WARP; }

template <class T> constexpr T least(T a, T b) { return a < b ? a : b; }
template <class T> constexpr T greatest(T a, T b) { return a > b ? a : b; }

// Both divide an unsigned n. The host has made `magic` from d.
template <uint64_t D> struct over_constant {
  template <class T> INLINE T operator()(T n) const { return D > (T)-1 ? 0 : n / (T)D; }
};

struct over_size {
  int64_t d, magic;
  template <class T> INLINE T operator()(T n) const {
    return (T)(__umul64hi((uint64_t)n << 1, (uint64_t)magic) >> ((64 - __clzll(d - 1)) & 63));
  }
};

// n / d for n below END, in two instructions.
template <uint32_t END> INLINE uint32_t divide_small(uint32_t n, uint32_t d) {
  enum { BITS = 20 };
  return END * d <= 1 << BITS && END < 1 << (32 - BITS) ? n * ((1 << BITS) / d + 1) >> BITS : n / d;
}

INLINE int64_t check_index(int64_t index, int64_t size, int64_t flag, int64_t site) {
  index = checked_index(index, size);
  if (index < 0) *(volatile int *)global_pointer(flag) = (int)site + 1;
  return index < 0 ? 0 : index;
}

// The kernel's own entries of the call's table: addresses, sizes and magic numbers.
__shared__ int64_t table[ENTRIES];

struct arguments {
  const int64_t *values;
  uint64_t *times; // when profiling: where to note its start and its end
  int entries[ENTRIES];
};

// Biases and the like have left the cache since the last run.
INLINE void prefetch_constant(int64_t address, int64_t bytes) {
  ROLLED(int at = (int)threadIdx.x * 128; at < (int)bytes; at += THREADS * 128)
    prefetch((const char *)global_pointer(address) + at);
}

template <class K> INLINE void start_kernel(const arguments &a) {
  if (a.times && !blockIdx.x && !threadIdx.x) a.times[0] = nanoseconds();
  // A light kernel ends before its followers could start. Other kernels start theirs once they have
  // waited, so that no more than two wait at a time.
  if (K::IS_LIGHT) start_followers();
  ROLLED(int k = (int)threadIdx.x; k < ENTRIES; k += THREADS) table[k] = a.values[a.entries[k]];
  __syncthreads();
  if (!blockIdx.x) K::prefetch_constants();
}

INLINE void end_kernel(const arguments &a) {
  if (!a.times) return;
  if (!lane_id()) atomicMax(a.times + 1, nanoseconds());
}

// A block with no work leaves at once, to make room. The first still waits: the next kernel waits
// only for this one, and so for the ones before it only if this one did.
INLINE bool is_idle(int64_t busy_blocks) {
  if (!blockIdx.x && busy_blocks <= 0) wait_for_leaders();
  return blockIdx.x >= busy_blocks;
}

template <class F, class T> INLINE void evaluate(const int64_t *i, const T *result, T *out) {
  F::run(i, F::fix(i), F::fetch(i), result, out);
}

// Runs F, and calls fix() again only when an axis that it uses has moved.
template <class K, class F> struct fixer {
  typename F::Fixed fixed;
  int64_t at[K::AXES];
  bool valid = false;

  INLINE void update(const int64_t *i) {
    UNROLLED(int k = 0; k < K::AXES; k++) if (F::FIXED_AXES >> k & 1) valid &= at[k] == i[k];
    if (valid) return;
    UNROLLED(int k = 0; k < K::AXES; k++) if (F::FIXED_AXES >> k & 1) at[k] = i[k];
    fixed = F::fix(i);
    valid = true;
  }
};

// Calls use(point, loads) on first, first + step, ... below end, with F::BATCH fetches in flight.
// seek(point) sets i.
template <class F, class Seek, class Use>
INLINE void in_batches(int64_t first, int64_t end, int64_t step, int64_t *i, Seek seek, Use use) {
  ROLLED(int64_t at = first; at < end;) {
    typename F::Loads loads[F::BATCH];
    UNROLLED(int k = 0; k < F::BATCH; k++) {
      if (k && at + k * step >= end) continue;
      seek(at + k * step);
      loads[k] = F::fetch(i);
    }
#pragma unroll(F::IS_CHEAP ? F::BATCH : 1)
    for (int k = 0; k < F::BATCH; k++, at += step) {
      if (at >= end) continue;
      seek(at);
      use(at, loads[F::IS_CHEAP ? k : 0]);
      UNROLLED(int j = 1; !F::IS_CHEAP && j < F::BATCH; j++) loads[j - 1] = loads[j];
    }
  }
}

// Combines x over each run of WIDTH lanes, in the same order for all.
template <int WIDTH = WARP, class T, class F> INLINE T across_lanes(T x, F combine) {
  UNROLLED(int distance = WIDTH / 2; distance; distance /= 2)
    x = combine(x, __shfl_xor_sync(~0U, x, distance));
  return x;
}

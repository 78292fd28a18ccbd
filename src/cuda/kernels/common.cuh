// What every kernel uses: types, scalar operations, loads and stores, and the table.
//
// A generated kernel is a struct K of constants and small functions, passed to one of the templates
// in the other files. A position is an array `i` with an entry per loop axis. K::value and K::store
// work on K::LANES neighbouring elements, starting at i.
#pragma once

#define PLIANT_KERNEL
#include "cuda/kernels/arch.cuh"

#include "base/half.h"
#include "sym/scalar_ops.h"

#define UNROLLED(...) _Pragma("unroll") for (__VA_ARGS__)

#define DEFINE_OP(NAME, Result, value) \
  template <class T> INLINE Result op_##NAME(T a, T b = 0) { return (void)b, (Result)(value); }
#define FLOAT_OP(NAME, arity, value) DEFINE_OP(NAME, T, value)
#define INT_OP(NAME, arity, value) DEFINE_OP(NAME, int64_t, value)
FLOAT_OPS(FLOAT_OP)
FLOAT_TESTS(INT_OP)
INT_OPS(INT_OP)

// How an element is stored, and what it is computed as.
#define ELEMENT(name, Stored, Wide, widened, narrowed)                 \
  struct name {                                                        \
    typedef Stored stored;                                             \
    typedef Wide wide;                                                 \
    static INLINE Wide widen(Stored x) { return (Wide)(widened); }     \
    static INLINE Stored narrow(Wide x) { return (Stored)(narrowed); } \
  };
ELEMENT(as_float32, float, float, x, x)
ELEMENT(as_float64, double, double, x, x)
ELEMENT(as_float16, uint16_t, float, widen_half(x), round_to_half(x))
ELEMENT(as_bfloat16, uint16_t, float, bfloat_to_float(x), bfloat_from_float(x))
ELEMENT(as_saturating_float16, uint16_t, float, widen_half(x),
        round_to_half(saturate(x, HALF_LARGEST)))
ELEMENT(as_saturating_bfloat16, uint16_t, float, bfloat_to_float(x),
        bfloat_from_float(saturate(x, BFLOAT_LARGEST)))
ELEMENT(as_bool, uint8_t, int64_t, x != 0, x)
ELEMENT(as_int8, int8_t, int64_t, x, x)
ELEMENT(as_int16, int16_t, int64_t, x, x)
ELEMENT(as_int32, int32_t, int64_t, x, x)
ELEMENT(as_int64, int64_t, int64_t, x, x)
ELEMENT(as_uint8, uint8_t, int64_t, x, x)
ELEMENT(as_uint16, uint16_t, int64_t, x, x)
ELEMENT(as_uint32, uint32_t, int64_t, x, x)
ELEMENT(as_uint64, uint64_t, int64_t, x, x)

// N elements that move as one, or as few, 16-byte accesses.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) pack {
  T at[N];
};

template <class E, int N>
INLINE pack<typename E::wide, N> load(int64_t buffer, int64_t address, bool inside = true) {
  typedef pack<typename E::stored, N> stored;
  stored raw = {};
  if (inside) raw = *(const stored *)((const typename E::stored *)global_pointer(buffer) + address);
  pack<typename E::wide, N> result;
  UNROLLED(int k = 0; k < N; k++) result.at[k] = E::widen(raw.at[k]);
  return result;
}

template <class E, int N>
INLINE void save(int64_t buffer, int64_t address, const typename E::wide *values) {
  typedef pack<typename E::stored, N> stored;
  stored raw;
  UNROLLED(int k = 0; k < N; k++) raw.at[k] = E::narrow(values[k]);
  *(stored *)((typename E::stored *)global_pointer(buffer) + address) = raw;
}

INLINE double double_from_bits(int64_t bits) {
  double x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

// n / d for n >= 0, where the host has made `magic` from d.
INLINE int64_t divide(int64_t n, int64_t d, int64_t magic) {
  return (int64_t)(__umul64hi((uint64_t)n << 1, (uint64_t)magic) >> ((64 - __clzll(d - 1)) & 63));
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
  int entries[ENTRIES];
};

// Every thread of every block calls this first, even one with no work: the next kernel waits only
// for this one, and so for the ones before it only if this one did.
INLINE void start_kernel(const arguments &a) {
  for (int k = (int)threadIdx.x; k < ENTRIES; k += THREADS) table[k] = a.values[a.entries[k]];
  __syncthreads();
  follow_previous_kernel();
}

enum { WARP = 32, WARPS = THREADS / WARP };

INLINE int lane_id() { return (int)threadIdx.x % WARP; }
INLINE int warp_id() { return (int)threadIdx.x / WARP; }

// Combines x over each run of WIDTH lanes, in the same order for all.
template <int WIDTH = WARP, class T, class F> INLINE T across_lanes(T x, F combine) {
  UNROLLED(int distance = WIDTH / 2; distance; distance /= 2)
    x = combine(x, __shfl_xor_sync(~0U, x, distance));
  return x;
}

INLINE float minus_infinity() { return float_from_bits(0xFF800000); }

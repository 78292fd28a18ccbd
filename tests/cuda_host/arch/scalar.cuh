// Stands in for src/cuda/kernels/arch/scalar.cuh and CUDA's built-ins when kernels are compiled for
// the host.
#pragma once

#include <stdint.h>
#include <string.h>

#include "../block.h"
#include "base/half.h"

#define INLINE inline
#define IN_PLACE
#define __global__
#define __launch_bounds__(...)
#define __shared__ static

static const host_block *host;
#define threadIdx (host->thread)
#define blockIdx (host->block)
#define gridDim (host->grid)

// <math.h> would take most of the time that a kernel needs to compile.
#define UNARY(name)                                             \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name)                                                        \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
  inline double name(double x, double y) { return __builtin_##name(x, y); }
// clang-format off
UNARY(fabs) UNARY(sqrt) UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(tanh) UNARY(erf)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh)
UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(floor) UNARY(ceil) UNARY(rint)
BINARY(pow) BINARY(fmod) BINARY(fmax)
#define expf __builtin_expf
#define fmaxf __builtin_fmaxf
#define fminf __builtin_fminf
#define fmaf(a, b, c) ((float)((double)(a) * (b) + (c)))
#define fma(a, b, c) ((a) * (b) + (c))
#define __ffs __builtin_ffs
#define approximate_ex2 __builtin_exp2f
#define approximate_sqrt __builtin_sqrtf
#define approximate_sin __builtin_sinf
#define approximate_cos __builtin_cosf

inline float approximate_rcp(float x) { return 1 / x; }
// clang-format on

inline int __clzll(int64_t x) { return x ? __builtin_clzll(x) : 64; }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return (uint64_t)((__uint128_t)a * b >> 64); }
inline void __syncthreads() { host->sync_block(); }
inline void __syncwarp() { host->sync_warp(); }
inline char *shared_memory() { return host->shared; }
inline void *global_pointer(int64_t address) { return (void *)address; }
inline void store_16_bytes(void *to, const uint32_t *words, bool wanted) {
  if (wanted) (uintptr_t)to % 16 ? __builtin_trap() : (void)memcpy(to, words, 16);
}
inline void prefetch(const void *) {}
inline void seldom() {}
inline void start_followers() {}
inline void wait_for_leaders() {}
inline float widen_half(uint16_t x) { return half_to_float(x); }
inline uint16_t round_to_half(float x) { return half_from_float(x); }
inline uint64_t nanoseconds() { return host->nanoseconds(); }
template <class T> void atomicMax(T *most, T x) { *most = x > *most ? x : *most; }
inline void load_shared_by_blocks(float (&x)[4], const void *from) { memcpy(x, from, sizeof x); }

inline uint32_t count_arrival(uint32_t *counter, uint32_t last) {
  uint32_t before = *counter;
  *counter = before >= last ? 0 : before + 1;
  return before;
}

#if LEVEL >= 80
inline uint32_t round_to_halves(float a, float b) {
  return half_from_float(a) | half_from_float(b) << 16;
}
inline uint32_t round_to_bfloats(float a, float b) {
  return bfloat_from_float(a) | bfloat_from_float(b) << 16;
}
inline float least_or_nan(float a, float b) { return a < b || a != a ? a : b; }
inline float greatest_or_nan(float a, float b) { return a > b || a != a ? a : b; }
#endif
#if LEVEL >= 86
inline float within(float x, float limit) { return __builtin_copysignf(fminf(fabs(x), limit), x); }
#endif

// Every lane's value. Two sets take turns, so one barrier is enough.
template <class T> inline const T *exchange(const T &mine) {
  static T values[2][THREADS];
  static unsigned turns[THREADS];
  T *set = values[turns[threadIdx.x]++ % 2];
  set[threadIdx.x] = mine;
  host->sync_warp();
  return set + threadIdx.x / 32 * 32;
}

template <class T> inline T __shfl_sync(unsigned, T x, int lane) { return exchange(x)[lane]; }
template <class T> inline T __shfl_xor_sync(unsigned, T x, int mask) {
  return exchange(x)[(threadIdx.x % 32) ^ mask];
}

inline bool __any_sync(unsigned, bool x) {
  const bool *all = exchange(x);
  return memchr(all, true, 32);
}

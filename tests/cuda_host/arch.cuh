// Stands in for src/cuda/kernels/arch.cuh and CUDA's built-ins when kernels are compiled for the
// host. Fragments are laid out as the PTX manual gives them.
#pragma once

#include <stdint.h>
#include <string.h>

#include "base/half.h"
#include "block.h"

#define INLINE inline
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
// clang-format on
#define __expf __builtin_expf
#define fmaxf __builtin_fmaxf
#define fmaf(a, b, c) ((a) * (b) + (c))
#define __ffs __builtin_ffs

            inline int __clzll(int64_t x) {
  return x ? __builtin_clzll(x) : 64;
}
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return (uint64_t)((__uint128_t)a * b >> 64); }
inline void __syncthreads() { host->sync_block(); }
inline char *shared_memory() { return host->shared; }
inline void *global_pointer(int64_t address) { return (void *)address; }
inline void follow_previous_kernel() {}
inline float widen_half(uint16_t x) { return half_to_float(x); }
inline uint16_t round_to_half(float x) { return half_from_float(x); }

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

// A copy lands only when it is waited for.
static struct {
  struct {
    void *to;
    const void *from;
    unsigned group;
  } pending[256];
  unsigned first, end, groups;
} copies[THREADS];

inline void copy_async(void *to, const void *from, bool valid) {
  if (((uintptr_t)to | (uintptr_t)from) % 16) __builtin_trap();
  auto &mine = copies[threadIdx.x];
  mine.pending[mine.end++ % 256] = {to, valid ? from : nullptr, mine.groups};
}

inline void commit_copies() { copies[threadIdx.x].groups++; }

template <int PENDING> inline void wait_for_copies() {
  auto &mine = copies[threadIdx.x];
  for (; mine.first != mine.end && mine.pending[mine.first % 256].group + PENDING < mine.groups;
       mine.first++) {
    auto &copy = mine.pending[mine.first % 256];
    copy.from ? memcpy(copy.to, copy.from, 16) : memset(copy.to, 0, 16);
  }
}

template <bool TRANSPOSED> inline void load_matrices(uint32_t (&m)[4], const void *row) {
  auto rows = exchange((const uint16_t *)row);
  int group = threadIdx.x % 32 / 4, pair = threadIdx.x % 4 * 2;
  for (int k = 0; k < 4; k++, rows += 8)
    m[k] = TRANSPOSED ? rows[pair][group] | (uint32_t)rows[pair + 1][group] << 16
                      : rows[group][pair] | (uint32_t)rows[group][pair + 1] << 16;
}

template <class Dot>
inline void mma_with(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1, Dot dot) {
  struct fragments {
    uint32_t a[4], b[2];
  };
  const fragments *lanes = exchange(fragments{{a[0], a[1], a[2], a[3]}, {b0, b1}});
  int row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
  for (int k = 0; k < 4; k++)
    for (int word = 0; word < 8; word++)
      c[k] += dot(lanes[4 * row + word % 4].a[k / 2 + word / 4 * 2],
                  lanes[4 * (column + k % 2) + word % 4].b[word / 4]);
}

#define MMA(name, product)                                                          \
  inline void name(float(&c)[4], const uint32_t(&a)[4], uint32_t b0, uint32_t b1) { \
    mma_with(c, a, b0, b1, [](uint32_t x, uint32_t y) { return product; });         \
  }
MMA(mma_f16, half_to_float(x) * half_to_float(y) + half_to_float(x >> 16) * half_to_float(y >> 16))
MMA(mma_bf16,
    bfloat_to_float(x) * bfloat_to_float(y) + bfloat_to_float(x >> 16) * bfloat_to_float(y >> 16))
MMA(mma_tf32, float_from_bits(x & ~0x1FFFU) * float_from_bits(y & ~0x1FFFU))

inline uint32_t round_to_tf32(uint32_t bits) {
  return (bits & 0x7F800000) == 0x7F800000 ? bits : (bits + 0x1000) & ~0x1FFFU;
}

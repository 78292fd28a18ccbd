// The instruction set that this copy of the inner loops is for. The build defines SIMD_SET.
#ifndef PLIANT_CPU_SIMD_SET_H
#define PLIANT_CPU_SIMD_SET_H

#include "cpu/simd.h"

#define JOIN_EXPANDED(a, b) a##_##b
#define JOIN(a, b) JOIN_EXPANDED(a, b)
#define FOR_SET(name) JOIN(name, SIMD_SET)

#if defined(__AVX512F__)
enum { WIDTH = 16 };
#elif defined(__AVX2__)
enum { WIDTH = 8 };
#else
enum { WIDTH = 4 };
#endif

#define ALWAYS_INLINE static inline __attribute__((always_inline))
// A loop over one run, which the compiler must turn into vector instructions.
#define EACH_LANE(lane) _Pragma("omp simd") for (int lane = 0; lane < LANES; lane++) // NOLINT

lanes_function *FOR_SET(simd_operation)(scalar_op op, dtype from, dtype to);
const matrix_kernel *FOR_SET(simd_matrix)(int64_t columns);

#endif

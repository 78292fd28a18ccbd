// The instruction set that this copy of the inner loops is for. The build defines SIMD_SET.
#ifndef PLIANT_CPU_SIMD_SET_H
#define PLIANT_CPU_SIMD_SET_H

#include "cpu/simd.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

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

#define UNROLLED(...) _Pragma("GCC unroll 32") for (__VA_ARGS__)

typedef float vector __attribute__((vector_size(WIDTH * sizeof(float)), aligned(sizeof(float))));
typedef int32_t vector_bits
    __attribute__((vector_size(WIDTH * sizeof(float)), aligned(sizeof(float))));

ALWAYS_INLINE vector vector_of(float x) { return x - (vector){0}; }
ALWAYS_INLINE vector vector_select(vector_bits condition, vector yes, vector no) {
  return (vector)(((vector_bits)yes & condition) | ((vector_bits)no & ~condition));
}

// NOLINTNEXTLINE(misc-redundant-expression)
ALWAYS_INLINE vector_bits vector_is_nan(vector a) { return a != a; }
// A NaN in either is the result.
ALWAYS_INLINE vector vector_max(vector a, vector b) {
  return vector_select((a > b) | vector_is_nan(a), a, b);
}

ALWAYS_INLINE vector vector_widen(const uint16_t *from) {
#if defined(__AVX512F__)
  return (vector)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)from)),
                                   16);
#else
  vector x;
  for (int at = 0; at < WIDTH; at++) x[at] = bfloat_to_float(from[at]);
  return x;
#endif
}

#define LANES_FUNCTION(name) \
  static void name(const lanes *result, const lanes *const *operands, int64_t rows, int64_t columns)
// Where in[k] has the run at `row` and `column`.
#define OPERAND(T, k) ((const T *)in[k].data + row * in[k].pitch + (column & in[k].mask))

lanes_function *FOR_SET(simd_operation)(scalar_op op, dtype from, dtype to);
lanes_function *FOR_SET(simd_rough_operation)(scalar_op op);
lanes_function *FOR_SET(simd_one_plus_erf)(bool rough);
lanes_function *FOR_SET(simd_pair)(scalar_op outer, scalar_op inner, bool swapped);
void FOR_SET(simd_normalize)(ir_norm norm, float epsilon, float *row, int64_t length);
void FOR_SET(simd_moments)(matrix x, int64_t rows, int64_t columns, float *sums, float *spreads);
void FOR_SET(simd_weigh)(const running_softmax *softmax, float *products, const float *addends,
                         int64_t rows);
float FOR_SET(simd_largest)(matrix x, int64_t rows, int64_t columns, bool in_pairs);
const matrix_kernel *FOR_SET(simd_matrix)(matrix_math math, int64_t columns, int64_t inner);
const matrix_kernel *FOR_SET(simd_amx)(int64_t columns);
void FOR_SET(simd_end_amx)(void);
void FOR_SET(simd_widen)(matrix to, bfloat_matrix from, int64_t rows, int64_t columns);
void FOR_SET(simd_narrow)(bfloat_matrix to, matrix from, int64_t rows, int64_t columns);
void FOR_SET(simd_pair_weights)(float *weights, int64_t rows, int64_t width);
void FOR_SET(simd_pair_rows)(float *to, bfloat_matrix from, int64_t rows, int64_t columns);
mixer *FOR_SET(simd_mixer)(int outputs, int count);
void FOR_SET(simd_window)(const window_block *block, int64_t rows, int64_t columns);
void FOR_SET(simd_copy)(matrix to, matrix from, int64_t rows, int64_t columns);
void FOR_SET(simd_gather)(float *to, const float *from, const int64_t *places, uint64_t limit,
                          int64_t count);
void FOR_SET(simd_transpose)(matrix to, matrix from, int64_t rows, int64_t columns);

#endif

// Conversions to and from bfloat16. A finite number stays finite.
#include "cpu/simd/set.h"

ALWAYS_INLINE uint16_t narrowed(float x) { return bfloat_from_float(saturate(x, BFLOAT_LARGEST)); }

void FOR_SET(simd_widen)(matrix to, bfloat_matrix from, int64_t rows, int64_t columns) {
  for (; rows--; to.data += to.pitch, from.data += from.pitch) {
    int64_t at = 0;
    for (; at + WIDTH <= columns; at += WIDTH)
      *(vector *)(to.data + at) = vector_widen(from.data + at);
#ifdef __AVX512F__
    __mmask16 rest = (__mmask16)((1U << (columns - at)) - 1);
    if (rest)
      _mm512_mask_storeu_epi32(
          to.data + at, rest,
          _mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(rest, from.data + at)),
                            16));
#else
    for (; at < columns; at++) to.data[at] = bfloat_to_float(from.data[at]);
#endif
  }
}

#ifdef __AVX512F__
// The instruction takes subnormal numbers as 0, as the products do.
ALWAYS_INLINE __m512i round_both(__m512 low, __m512 high) {
  __m512i both;
  __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(low), "v"(high));
  return both;
}

// Takes what is too large down by a step, which leaves an infinity as it is.
ALWAYS_INLINE __m512 keep_finite(__m512 x) {
  return _mm512_mask_mul_ps(
      x, _mm512_cmp_ps_mask(_mm512_abs_ps(x), _mm512_set1_ps(BFLOAT_LARGEST), _CMP_GT_OQ), x,
      _mm512_set1_ps(1 - 0x1p-9F));
}

static void narrow_natively(bfloat_matrix to, matrix from, int64_t rows, int64_t columns) {
  for (; rows--; to.data += to.pitch, from.data += from.pitch) {
    int64_t at = 0;
    for (; at + 2L * WIDTH <= columns; at += 2L * WIDTH)
      _mm512_storeu_si512(to.data + at,
                          round_both(keep_finite(_mm512_loadu_ps(from.data + at)),
                                     keep_finite(_mm512_loadu_ps(from.data + at + WIDTH))));
    for (; at < columns; at += WIDTH) {
      __mmask16 rest = (__mmask16)((1U << min64(columns - at, WIDTH)) - 1);
      __m512 x = keep_finite(_mm512_maskz_loadu_ps(rest, from.data + at));
      _mm256_mask_storeu_epi16(to.data + at, rest, _mm512_castsi512_si256(round_both(x, x)));
    }
  }
}

static void pair_natively(float *to, const float *low, const float *high, int64_t columns) {
  __m512i firsts = _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0),
          zip = _mm512_add_epi32(_mm512_mullo_epi32(firsts, _mm512_set1_epi32(0x10001)),
                                 _mm512_set1_epi32(WIDTH << 16));
  for (int64_t at = 0; at < columns; at += WIDTH)
    _mm512_storeu_si512(to + at,
                        _mm512_permutexvar_epi16(zip, round_both(_mm512_loadu_ps(low + at),
                                                                 _mm512_loadu_ps(high + at))));
}
#endif

void FOR_SET(simd_narrow)(bfloat_matrix to, matrix from, int64_t rows, int64_t columns) {
#ifdef __AVX512F__
  if (__builtin_cpu_supports("avx512bf16")) {
    narrow_natively(to, from, rows, columns);
    return;
  }
#endif
  for (; rows--; to.data += to.pitch, from.data += from.pitch) {
#pragma omp simd
    for (int64_t at = 0; at < columns; at++) to.data[at] = narrowed(from.data[at]);
  }
}

void FOR_SET(simd_pair_weights)(float *weights, int64_t rows, int64_t width) {
  for (int64_t r = 0; r < rows; r += 2) {
    float *to = weights + r / 2 * width;
    const float *low = weights + r * width, *high = low + width;
#ifdef __AVX512F__
    if (__builtin_cpu_supports("avx512bf16")) {
      pair_natively(to, low, high, width);
      continue;
    }
#endif
#pragma omp simd
    for (int64_t at = 0; at < width; at++)
      to[at] =
          float_from_bits(bfloat_from_float(low[at]) | (uint32_t)bfloat_from_float(high[at]) << 16);
  }
}

void FOR_SET(simd_pair_rows)(float *to, bfloat_matrix from, int64_t rows, int64_t columns) {
  for (int64_t r = 0; r < rows; r += 2, to += columns, from.data += 2 * from.pitch) {
    const uint16_t *high = from.data + (r + 1 < rows ? from.pitch : 0);
    uint32_t keep = r + 1 < rows ? ~0U : 0xFFFF;
#pragma omp simd
    for (int64_t at = 0; at < columns; at++)
      to[at] = float_from_bits((from.data[at] | (uint32_t)high[at] << 16) & keep);
  }
}

// Winograd's transforms: a few sums of a few whole rows.
#include "cpu/simd/set.h"

enum { MOST_MIXED = 9 };

// A sum this much smaller than its terms keeps 11 bits.
#define WORST_CANCELLING 8192.0F

ALWAYS_INLINE vector magnitude(vector x) { return (vector)((vector_bits)x & INT32_MAX); }

ALWAYS_INLINE unsigned judge(const vector *of_sums, int outputs, vector of_terms) {
  enum { ANY_TERM = MIX_NOT_FINITE << 1 };
  vector_bits seen = (vector_is_nan(of_terms * 0) & MIX_NOT_FINITE) | ((of_terms > 0) & ANY_TERM);
  UNROLLED(int i = 0; i < outputs; i++)
    seen |= (of_sums[i] * WORST_CANCELLING > of_terms) & (1 << i);
  int32_t each[WIDTH], any = 0;
  memcpy(each, &seen, sizeof each);
#pragma omp simd reduction(| : any)
  for (int lane = 0; lane < WIDTH; lane++) any |= each[lane];
  return (unsigned)((any & MIX_NOT_FINITE) | (any & ANY_TERM ? ~any & ((1 << outputs) - 1) : 0));
}

ALWAYS_INLINE unsigned mix(const float *weights, const float *const *in, matrix out, int64_t length,
                           int outputs, int count) {
  const float *rows[MOST_MIXED];
  UNROLLED(int j = 0; j < count; j++) rows[j] = in[j];
  vector of_terms = {0}, of_sums[MOST_MIXED] = {0};
  int64_t at = 0;
  for (; at + WIDTH <= length; at += WIDTH) {
    vector given[MOST_MIXED];
    UNROLLED(int j = 0; j < count; j++) given[j] = *(const vector *)(rows[j] + at);
    UNROLLED(int i = 0; i < outputs; i++) {
      vector sum = weights[(ptrdiff_t)i * count] * given[0];
      UNROLLED(int j = 1; j < count; j++) sum += weights[i * count + j] * given[j];
      *(vector *)(out.data + i * out.pitch + at) = sum;
      of_sums[i] += magnitude(sum);
    }
    UNROLLED(int j = 0; j < count; j++) of_terms += magnitude(given[j]);
  }
  for (; at < length; at++)
    for (int i = 0; i < outputs; i++) {
      float sum = 0;
      for (int j = 0; j < count; j++) sum += weights[i * count + j] * rows[j][at];
      out.data[i * out.pitch + at] = sum;
    }
  return outputs < count ? judge(of_sums, outputs, of_terms + of_sums[0] + of_sums[outputs - 1])
                         : 0;
}

#define MIXERS(X) X(6, 6) X(7, 7) X(8, 8) X(4, 7) X(4, 8) X(4, 9) X(6, 9)
#define DEFINE(outputs, count)                                                          \
  static unsigned mix_##outputs##_##count(const float *weights, const float *const *in, \
                                          matrix out, int64_t length) {                 \
    return mix(weights, in, out, length, outputs, count);                               \
  }
MIXERS(DEFINE)

mixer *FOR_SET(simd_mixer)(int outputs, int count) {
#define FIND(OUTPUTS, COUNT) \
  if (outputs == (OUTPUTS) && count == (COUNT)) return mix_##OUTPUTS##_##COUNT;
  MIXERS(FIND)
  return NULL;
}

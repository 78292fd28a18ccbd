// Winograd's transforms: a few sums of a few whole rows.
#include "cpu/simd/set.h"

enum { MOST_MIXED = 9 };

ALWAYS_INLINE bool mix(const float *weights, const float *const *in, matrix out, int64_t length,
                       int outputs, int count) {
  const float *rows[MOST_MIXED];
  UNROLLED(int j = 0; j < count; j++) rows[j] = in[j];
  vector spoilt = {0};
  int64_t at = 0;
  for (; at + WIDTH <= length; at += WIDTH) {
    vector given[MOST_MIXED];
    UNROLLED(int j = 0; j < count; j++) given[j] = *(const vector *)(rows[j] + at);
    UNROLLED(int i = 0; i < outputs; i++) {
      vector sum = weights[(ptrdiff_t)i * count] * given[0];
      UNROLLED(int j = 1; j < count; j++) sum += weights[i * count + j] * given[j];
      *(vector *)(out.data + i * out.pitch + at) = sum;
      if (outputs < count) spoilt += sum * 0;
    }
  }
  for (; at < length; at++)
    for (int i = 0; i < outputs; i++) {
      float sum = 0;
      for (int j = 0; j < count; j++) sum += weights[i * count + j] * rows[j][at];
      out.data[i * out.pitch + at] = sum;
      spoilt += sum * 0;
    }
  if (outputs == count) return true;
  // Two lanes of zeros are a word of zeros.
  uint64_t words[WIDTH / 2], any = 0;
  memcpy(words, &spoilt, sizeof words);
  for (int k = 0; k < WIDTH / 2; k++) any |= words[k];
  return !any;
}

#define MIXERS(X) X(6, 6) X(7, 7) X(8, 8) X(4, 7) X(4, 8) X(4, 9)
#define DEFINE(outputs, count)                                                                  \
  static bool mix_##outputs##_##count(const float *weights, const float *const *in, matrix out, \
                                      int64_t length) {                                         \
    return mix(weights, in, out, length, outputs, count);                                       \
  }
MIXERS(DEFINE)

mixer *FOR_SET(simd_mixer)(int outputs, int count) {
#define FIND(OUTPUTS, COUNT) \
  if (outputs == (OUTPUTS) && count == (COUNT)) return mix_##OUTPUTS##_##COUNT;
  MIXERS(FIND)
  return NULL;
}

// Small sums of whole rows: Winograd's transforms, and the windows of pools and depthwise layers.
#include <math.h>

#include "cpu/simd/set.h"

enum { MOST_MIXED = 9 };

ALWAYS_INLINE bool mix(const float *restrict weights, const float *const *in, matrix out, int64_t length, int outputs, int count) {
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
  return !memcmp(&(vector_bits){0}, (vector_bits[]){spoilt != 0}, sizeof spoilt);
}

#define MIXERS(X) X(6, 6) X(7, 7) X(8, 8) X(4, 7) X(4, 8) X(4, 9)
#define DEFINE(outputs, count)                                                                    \
  static bool mix_##outputs##_##count(const float *weights, const float *const *in, matrix out, int64_t length) { \
    return mix(weights, in, out, length, outputs, count);                                         \
  }
MIXERS(DEFINE)

mixer *FOR_SET(simd_mixer)(int outputs, int count) {
#define FIND(OUTPUTS, COUNT) \
  if (outputs == (OUTPUTS) && count == (COUNT)) return mix_##OUTPUTS##_##COUNT;
  MIXERS(FIND)
  return NULL;
}

typedef enum { WEIGHTED, SUMMED, HIGHEST } window_kind;

ALWAYS_INLINE vector add_tap(vector so_far, vector x, const float *weights, window_kind kind) {
  if (kind == WEIGHTED) return so_far + x * *(const vector *)weights;
  return kind == SUMMED ? so_far + x : vector_select((so_far > x) | (so_far != so_far), so_far, x);
}

// Takes `height` rows at once, which share the loads of the weights.
ALWAYS_INLINE void window_rows(const window_block *b, int64_t row, int64_t columns, int height, window_kind kind) {
  for (int64_t at = 0; at < columns; at += WIDTH) {
    // The last vector overlaps the one before it.
    at = min64(at, columns - WIDTH);
    vector sums[8];
    UNROLLED(int r = 0; r < height; r++) sums[r] = vector_of(kind == HIGHEST ? -INFINITY : 0);
    const float *const *rows = b->rows + row;
    for (int64_t tap = 0; tap < b->taps; tap++, rows += b->tap_pitch) {
      const float *weights = kind == WEIGHTED ? b->weights.data + tap * b->weights.pitch + at : NULL;
      UNROLLED(int r = 0; r < height; r++) sums[r] = add_tap(sums[r], *(const vector *)(rows[r] + b->offset + at), weights, kind);
    }
    UNROLLED(int r = 0; r < height; r++) *(vector *)(b->out.data + (row + r) * b->out.pitch + at) = sums[r];
  }
}

ALWAYS_INLINE void window(window_block b, int64_t rows, int64_t columns, window_kind kind) {
  int64_t row = 0;
  for (; row + 7 <= rows; row += 7) window_rows(&b, row, columns, 7, kind);
  for (; row < rows; row++) window_rows(&b, row, columns, 1, kind);
}

void FOR_SET(simd_window)(const window_block *block, int64_t rows, int64_t columns) {
  if (block->weights.data) window(*block, rows, columns, WEIGHTED);
  else if (block->op == OP_ADD) window(*block, rows, columns, SUMMED);
  else window(*block, rows, columns, HIGHEST);
}

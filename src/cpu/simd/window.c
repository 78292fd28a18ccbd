// The windows of pools and depthwise convolutions.
#include <math.h>

#include "cpu/simd/sums.h"

typedef enum { WEIGHTED, SUMMED, HIGHEST } window_kind;

ALWAYS_INLINE vector add_tap(vector so_far, vector x, const float *weights, window_kind kind) {
  if (kind == WEIGHTED) return so_far + x * *(const vector *)weights;
  return kind == SUMMED ? so_far + x : vector_max(so_far, x);
}

ALWAYS_INLINE matrix moved(matrix m, int64_t rows, int64_t columns) {
  return (matrix){m.data ? m.data + rows * m.pitch + columns : NULL, m.pitch};
}

ALWAYS_INLINE vector vector_at(const float *row, int64_t at, bool in_bfloat) {
  return in_bfloat ? vector_widen((const uint16_t *)row + at) : *(const vector *)(row + at);
}

// Takes `height` rows at once, which share the loads of the weights.
ALWAYS_INLINE void window_rows(const window_block *b, int64_t row, int64_t columns, int height,
                               window_kind kind) {
  for (int64_t at = 0; at < columns; at += WIDTH) {
    // The last vector overlaps the one before it.
    at = min64(at, columns - WIDTH);
    vector sums[MOST_ROWS][MOST_VECTORS];
    UNROLLED(int r = 0; r < height; r++) sums[r][0] = vector_of(kind == HIGHEST ? -INFINITY : 0);
    const float *const *rows = b->rows + row;
    for (int64_t tap = 0; tap < b->taps; tap++, rows += b->tap_pitch) {
      const float *weights =
          kind == WEIGHTED ? b->weights.data + tap * b->weights.pitch + at : NULL;
      UNROLLED(int r = 0; r < height; r++)
        sums[r][0] =
            add_tap(sums[r][0], vector_at(rows[r], b->offset + at, b->in_bfloat), weights, kind);
    }
    destination to = b->to;
    to.c.data += row * to.c.pitch + at;
    to.first = moved(to.first, row, at), to.second = moved(to.second, row, at);
    store_sums(sums, &to, height, 1);
  }
}

ALWAYS_INLINE void window(window_block b, int64_t rows, int64_t columns, window_kind kind,
                          bool in_bfloat) {
  b.in_bfloat = in_bfloat; // now a constant
  int64_t row = 0;
  for (; row + 7 <= rows; row += 7) window_rows(&b, row, columns, 7, kind);
  for (; row < rows; row++) window_rows(&b, row, columns, 1, kind);
}

ALWAYS_INLINE void any_window(const window_block *block, int64_t rows, int64_t columns,
                              bool in_bfloat) {
  if (block->weights.data)
    window(*block, rows, columns, WEIGHTED, in_bfloat);
  else if (block->op == OP_ADD)
    window(*block, rows, columns, SUMMED, in_bfloat);
  else
    window(*block, rows, columns, HIGHEST, in_bfloat);
}

void FOR_SET(simd_window)(const window_block *block, int64_t rows, int64_t columns) {
  if (block->in_bfloat)
    any_window(block, rows, columns, true);
  else
    any_window(block, rows, columns, false);
}

// The windows of pools and depthwise convolutions.
#include <math.h>

#include "cpu/simd/sums.h"

typedef enum { WEIGHTED, SUMMED, HIGHEST } window_kind;
enum { HEIGHT = 7, LONGEST_SPAN = 7 };

ALWAYS_INLINE vector add_tap(vector so_far, vector x, vector weight, window_kind kind) {
  if (kind == WEIGHTED) return so_far + x * weight;
  return kind == SUMMED ? so_far + x : vector_max(so_far, x);
}

ALWAYS_INLINE matrix moved(matrix m, int64_t rows, int64_t columns) {
  return (matrix){m.data ? m.data + rows * m.pitch + columns : NULL, m.pitch};
}

ALWAYS_INLINE vector vector_at(const float *row, int64_t at, bool in_bfloat) {
  return in_bfloat ? vector_widen((const uint16_t *)row + at) : *(const vector *)(row + at);
}

// Takes `height` rows at once, which share the loads of the weights and of the input.
ALWAYS_INLINE void window_rows(const window_block *b, int64_t row, int64_t columns, int height,
                               window_kind kind) {
  for (int64_t at = 0; at < columns; at += WIDTH) {
    // The last vector overlaps the one before it.
    at = min64(at, columns - WIDTH);
    vector sums[MOST_ROWS][MOST_VECTORS];
    UNROLLED(int r = 0; r < height; r++) sums[r][0] = vector_of(kind == HIGHEST ? -INFINITY : 0);
    const float *const *rows = b->rows + row * b->stride;
    for (int64_t tap = 0; tap < b->taps; tap++, rows += b->tap_pitch) {
      vector weights[LONGEST_SPAN] = {0};
      UNROLLED(int k = 0; k < b->span; k++)
        if (kind == WEIGHTED)
          weights[k] =
              *(const vector *)(b->weights.data + (tap * b->span + k) * b->weights.pitch + at);
      int reach = (height - 1) * b->stride + b->span;
      UNROLLED(int place = 0; place < reach; place++) {
        vector x = vector_at(rows[place], b->offset + at, b->in_bfloat);
        UNROLLED(int r = 0; r < height; r++) {
          int k = place - r * b->stride;
          if (k >= 0 && k < b->span) sums[r][0] = add_tap(sums[r][0], x, weights[k], kind);
        }
      }
    }
    destination to = b->to;
    to.c.data += row * to.c.pitch + at;
    to.first = moved(to.first, row, at), to.second = moved(to.second, row, at);
    store_sums(sums, &to, height, 1);
  }
}

ALWAYS_INLINE void window(window_block b, int64_t rows, int64_t columns, window_kind kind,
                          bool in_bfloat, int span, int stride) {
  b.in_bfloat = in_bfloat, b.span = span, b.stride = stride; // now constants
  // The last rows overlap those before them.
  for (int64_t row = 0; rows >= HEIGHT && row < rows; row += HEIGHT)
    window_rows(&b, min64(row, rows - HEIGHT), columns, HEIGHT, kind);
  for (int64_t row = 0; rows < HEIGHT && row < rows; row++) window_rows(&b, row, columns, 1, kind);
}

ALWAYS_INLINE void any_window(const window_block *block, int64_t rows, int64_t columns,
                              bool in_bfloat) {
#define SLIDE(SPAN, STRIDE)                               \
  if (block->span == (SPAN) && block->stride == (STRIDE)) \
    window(*block, rows, columns, WEIGHTED, in_bfloat, SPAN, STRIDE);
  if (block->weights.data) {
    SLIDE(1, 1)
    WINDOW_SLIDES(SLIDE)
  } else if (block->op == OP_ADD) {
    window(*block, rows, columns, SUMMED, in_bfloat, 1, 1);
  } else {
    window(*block, rows, columns, HIGHEST, in_bfloat, 1, 1);
  }
}

void FOR_SET(simd_window)(const window_block *block, int64_t rows, int64_t columns) {
  if (block->in_bfloat)
    any_window(block, rows, columns, true);
  else
    any_window(block, rows, columns, false);
}

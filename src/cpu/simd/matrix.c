// The micro-kernel of every product: a block of C held in registers while A and B stream by.
#include "cpu/simd/set.h"

typedef float vector __attribute__((vector_size(WIDTH * sizeof(float)), aligned(sizeof(float))));

enum { MOST_ROWS = 8, MOST_VECTORS = 4 };

#define UNROLLED(...) _Pragma("GCC unroll 8") for (__VA_ARGS__)

ALWAYS_INLINE void multiply(const matrix_block *block, int height, int vectors, bool listed) {
  vector sums[MOST_ROWS][MOST_VECTORS];
  UNROLLED(int r = 0; r < height; r++)
    UNROLLED(int v = 0; v < vectors; v++) sums[r][v] = (vector){0};
  const vector *b = (const vector *)block->panel;
  const void *const *lines = block->lines;
  int64_t ahead = block->ahead;
  for (int64_t tap = 0; tap < block->taps; tap++) {
    const float *const *rows = block->rows + tap * block->tap_pitch;
    for (int64_t k = block->offset, end = k + block->inner; k < end; k++, b += vectors) {
      __builtin_prefetch((const char *)b + ahead, 0, 2);
      if (listed) __builtin_prefetch(*lines++, 0, 2);
      UNROLLED(int r = 0; r < height; r++) {
        float a = rows[r][k];
        UNROLLED(int v = 0; v < vectors; v++) sums[r][v] += a * b[v];
      }
    }
  }
  float *c = block->c;
  int64_t pitch = block->c_pitch;
  bool accumulate = block->accumulate;
  UNROLLED(int r = 0; r < height; r++)
    UNROLLED(int v = 0; v < vectors; v++) {
      vector *to = (vector *)(c + r * pitch) + v;
      *to = accumulate ? *to + sums[r][v] : sums[r][v];
    }
}

#define DEFINE(vectors, height)                                          \
  static void multiply_##vectors##_##height(const matrix_block *block) { \
    if (block->lines)                                                    \
      multiply(block, height, vectors, true);                            \
    else                                                                 \
      multiply(block, height, vectors, false);                           \
  }
#define NAME(vectors, height) multiply_##vectors##_##height,

#define UP_TO_2(X, v) X(v, 1) X(v, 2)
#define UP_TO_6(X, v) UP_TO_2(X, v) X(v, 3) X(v, 4) X(v, 5) X(v, 6)
#define UP_TO_8(X, v) UP_TO_6(X, v) X(v, 7) X(v, 8)

#define KERNEL(vectors, height)                                             \
  UP_TO_##height(DEFINE, vectors) static void (*const heights_##vectors[])( \
      const matrix_block *) = {UP_TO_##height(NAME, vectors)};              \
  static const matrix_kernel kernel_##vectors = {(vectors) * WIDTH, height, heights_##vectors};

#if defined(__AVX512F__)
KERNEL(4, 6)
KERNEL(3, 8)
KERNEL(2, 8)
KERNEL(1, 8)
static const matrix_kernel *const kernels[] = {&kernel_4, &kernel_3, &kernel_2, &kernel_1};
#elif defined(__AVX2__)
KERNEL(2, 6)
static const matrix_kernel *const kernels[] = {&kernel_2};
#else
KERNEL(4, 2)
static const matrix_kernel *const kernels[] = {&kernel_4};
#endif

const matrix_kernel *FOR_SET(simd_matrix)(int64_t columns) {
  const matrix_kernel *best = NULL;
  int64_t least = INT64_MAX;
  for (int k = 0; k < COUNT_OF(kernels); k++) {
    // A narrow kernel loads more for each multiplication, which costs about as much as 8 columns.
    int64_t cost = ceil_div(min64(columns, 1 << 20), kernels[k]->width) * (kernels[k]->width + 8);
    if (cost < least) best = kernels[k];
    least = min64(least, cost);
  }
  return best;
}

// The micro-kernel of every product: a block of C held in registers while A and B stream by.
#include "cpu/simd/sums.h"

typedef uint32_t vector_words __attribute__((vector_size(sizeof(vector))));
typedef uint64_t vector_pairs __attribute__((vector_size(sizeof(vector))));

typedef struct {
  int height, vectors, terms;
  matrix_math math;
} kernel_shape;

// `terms` neighbouring floats, over and over.
ALWAYS_INLINE vector repeated(const float *a, int terms) {
  if (terms == 1) return vector_of(*a);
  if (terms == WIDTH) return *(const vector *)a;
  uint64_t pair;
  memcpy(&pair, a, sizeof pair);
  return (vector)((vector_pairs){0} | pair);
}

ALWAYS_INLINE vector multiply_add(vector sum, vector a, vector b, matrix_math math) {
  if (math == MATRIX_FLOAT) return sum + a * b;
#ifdef __AVX512F__
  if (math == MATRIX_BF16) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }
#endif
  vector_words x = (vector_words)a, y = (vector_words)b;
  return sum + (vector)(x & 0xFFFF0000U) * (vector)(y & 0xFFFF0000U) +
         (vector)(x << 16) * (vector)(y << 16);
}

ALWAYS_INLINE void add_step(vector sums[][MOST_VECTORS], const float *const *rows, int64_t k,
                            const vector *b, kernel_shape s) {
  UNROLLED(int r = 0; r < s.height; r++) {
    vector a = repeated(rows[r] + k, s.terms);
    UNROLLED(int v = 0; v < s.vectors; v++) sums[r][v] = multiply_add(sums[r][v], a, b[v], s.math);
  }
}

ALWAYS_INLINE void add_products(vector sums[][MOST_VECTORS], matrix_block *block, kernel_shape s) {
  const vector *b = (const vector *)block->panel;
  const char *ahead = block->ahead;
  const void *const *line = block->lines.next;
  const void *const *end = line ? line + min64(block->lines.end - line, block->strip_lines) : NULL;
  int64_t step = block->step * s.terms, last = block->offset + block->inner * block->step - step;
  for (int64_t tap = 0; tap < block->taps; tap++) {
    const float *rows[MOST_ROWS];
    UNROLLED(int r = 0; r < s.height; r++) rows[r] = block->rows[tap * block->tap_pitch + r];
    int64_t k = block->offset;
    for (; k < last; k += 2 * step, b += 2L * s.vectors, ahead += 2 * block->ahead_step) {
      __builtin_prefetch(ahead, 0, 2);
      if (line < end) __builtin_prefetch(*line++, 0, 2);
      add_step(sums, rows, k, b, s);
      if (s.vectors > 2)
        __builtin_prefetch(ahead + block->ahead_step, 0, 2);
      else if (line < end)
        __builtin_prefetch(*line++, 0, 2);
      add_step(sums, rows, k + step, b + s.vectors, s);
    }
    if (k != last) continue;
    add_step(sums, rows, k, b, s);
    b += s.vectors;
    ahead += block->ahead_step;
  }
  block->ahead = ahead;
  block->lines.next = line;
}

// Each column has `terms` lanes. Only `first` is added.
ALWAYS_INLINE void store_folded(vector sums[][MOST_VECTORS], matrix_block *block, kernel_shape s) {
  float all[MOST_ROWS * WIDTH]; // NOLINTBEGIN(clang-analyzer-core.Undefined*): set as vectors
  UNROLLED(int r = 0; r < s.height; r++) ((vector *)all)[r] = sums[r][0];
  int count = s.height * WIDTH, width = WIDTH / s.terms;
  UNROLLED(int terms = s.terms; terms > 1; terms /= 2) {
    count /= 2;
#pragma omp simd
    for (ptrdiff_t at = 0; at < count; at++) all[at] = all[2 * at] + all[2 * at + 1];
  }
  // NOLINTEND(clang-analyzer-core.Undefined*)
  for (int r = 0; block->to.first.data && r < s.height;
       r++, block->to.first.data += block->to.first.pitch)
    for (int at = 0; at < width; at++) all[r * width + at] += block->to.first.data[at];
  for (int r = 0; r < s.height; r++, block->to.c.data += block->to.c.pitch)
    memcpy(block->to.c.data, &all[(ptrdiff_t)r * width], (size_t)width * sizeof(float));
}

ALWAYS_INLINE void fetch_next_strip(matrix m, kernel_shape s) {
  UNROLLED(int r = 0; r < s.height; r++)
    UNROLLED(int at = 0; at < s.vectors * WIDTH; at += LANES)
      __builtin_prefetch(m.data + (s.height + r) * m.pitch + at);
}

ALWAYS_INLINE void multiply(matrix_block *block, int64_t strips, kernel_shape s) {
  for (; strips--; block->rows += s.height) {
    vector sums[MOST_ROWS][MOST_VECTORS];
    UNROLLED(int r = 0; r < s.height; r++)
      UNROLLED(int v = 0; v < s.vectors; v++) sums[r][v] = (vector){0};
    if (block->to.is_far) {
      fetch_next_strip(block->to.c, s);
      if (block->to.second.data) fetch_next_strip(block->to.second, s);
    }
    add_products(sums, block, s);
    if (s.terms == 1)
      store_sums(sums, &block->to, s.height, s.vectors);
    else
      store_folded(sums, block, s);
  }
}

#define DEFINE(name, math, vectors, terms, height)                         \
  static void name##_##height(matrix_block *block, int64_t strips) {       \
    multiply(block, strips, (kernel_shape){height, vectors, terms, math}); \
  }
#define NAME(name, math, vectors, terms, height) name##_##height,

#define UP_TO_2(X, ...) X(__VA_ARGS__, 1) X(__VA_ARGS__, 2)
#define UP_TO_6(X, ...) \
  UP_TO_2(X, __VA_ARGS__) X(__VA_ARGS__, 3) X(__VA_ARGS__, 4) X(__VA_ARGS__, 5) X(__VA_ARGS__, 6)
#define UP_TO_8(X, ...) UP_TO_6(X, __VA_ARGS__) X(__VA_ARGS__, 7) X(__VA_ARGS__, 8)

// clang-format off
// X(name, math, vectors, terms, height)
#if defined(__AVX512F__)
#define WIDE_KERNELS(X) \
  X(wide, MATRIX_FLOAT, 4, 1, 6) X(triple, MATRIX_FLOAT, 3, 1, 8) X(twin, MATRIX_FLOAT, 2, 1, 8) \
  X(wide_bf16, MATRIX_BF16, 4, 1, 6) X(twin_bf16, MATRIX_BF16, 2, 1, 8) \
  X(single_bf16, MATRIX_BF16, 1, 1, 8) X(half_bf16, MATRIX_BF16, 1, 2, 8) X(dot_bf16, MATRIX_BF16, 1, WIDTH, 8)
#elif defined(__AVX2__)
#define WIDE_KERNELS(X) X(twin, MATRIX_FLOAT, 2, 1, 6)
#elif defined(__aarch64__)
#define WIDE_KERNELS(X) X(wide, MATRIX_FLOAT, 4, 1, 6) X(twin, MATRIX_FLOAT, 2, 1, 8)
#else
#define WIDE_KERNELS(X) X(wide, MATRIX_FLOAT, 4, 1, 2)
#endif
#define KERNELS(X) \
  WIDE_KERNELS(X) \
  X(single, MATRIX_FLOAT, 1, 1, 8) X(half, MATRIX_FLOAT, 1, 2, 8) X(dot, MATRIX_FLOAT, 1, WIDTH, 8) \
  X(emulated, MATRIX_EMULATED_BF16, LANES / WIDTH, 1, 2)

#define FUNCTIONS(name, math, vectors, terms, height) \
  UP_TO_##height(DEFINE, name, math, vectors, terms) \
  static void (*const name[])(matrix_block *, int64_t) = { \
      UP_TO_##height(NAME, name, math, vectors, terms)};
#define ROW(name, math, vectors, terms, height) \
  {(vectors) * WIDTH / (terms), height, terms, math, name},
// clang-format on

KERNELS(FUNCTIONS)

const matrix_kernel *FOR_SET(simd_matrix)(matrix_math math, int64_t columns, int64_t inner) {
  static const matrix_kernel kernels[] = {KERNELS(ROW)};
  if (math == MATRIX_AMX) return FOR_SET(simd_amx)(columns);
  const matrix_kernel *best = NULL;
  int64_t least = INT64_MAX;
  for (const matrix_kernel *kernel = kernels; kernel < kernels + COUNT_OF(kernels); kernel++) {
    if (kernel->math != math || inner % kernel->terms || (kernel->terms > 1 && columns > WIDTH / 2))
      continue;
    // A narrow kernel loads more for each multiplication, which costs about half a vector.
    int64_t cost = ceil_div(min64(columns, 1 << 20), kernel->width) *
                   (kernel->width + WIDTH / 2 / kernel->terms + 1);
    if (cost < least) best = kernel;
    least = min64(least, cost);
  }
  return best;
}

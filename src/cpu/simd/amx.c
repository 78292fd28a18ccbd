// Products in bfloat16 on Intel's AMX: 32 by 32 sums in four tile registers, fed by two tiles of A
// and two of B. A narrower panel takes half of those. In the other instruction sets, the tiles are
// played in software.
#include "cpu/simd/set.h"

enum { SIDE = AMX_TERMS, LINE = 64, LINES_EACH_STEP = 8 };

typedef struct {
  _Alignas(LINE) uint8_t palette[16];
  uint16_t bytes[16];
  uint8_t rows[16];
} tile_shapes;

#if defined(__AVX512F__) && CAN_BUILD_AMX
#define SHAPE_TILES(shapes) __asm__ volatile("ldtilecfg %0" ::"m"(shapes))
#define END_TILES() __asm__ volatile("tilerelease")
#define ON_MEMORY(instruction, data, pitch) \
  __asm__ volatile(instruction ::"r"(data), "r"((int64_t)(pitch) * 4) : "memory")
#define LOAD(t, data, pitch) ON_MEMORY("tileloadd (%0,%1,1), %%tmm" #t, data, pitch)
// Leaves A in the first cache.
#define STREAM(t, data, pitch) ON_MEMORY("tileloaddt1 (%0,%1,1), %%tmm" #t, data, pitch)
#define STORE(t, data, pitch) ON_MEMORY("tilestored %%tmm" #t ", (%0,%1,1)", data, pitch)
#define CLEAR(t, ...) __asm__ volatile("tilezero %%tmm" #t ::)
#define MULTIPLY(c, a, b) __asm__ volatile("tdpbf16ps %%tmm" #b ", %%tmm" #a ", %%tmm" #c ::)
#else
typedef union {
  float sums[SIDE][SIDE];
  uint16_t pairs[SIDE][SIDE][2];
} played_tile;

static _Thread_local tile_shapes shaped;
static _Thread_local played_tile tiles[8];

static void copy_tile(int t, float *to, int64_t to_pitch, const float *from, int64_t from_pitch) {
  for (int r = 0; r < shaped.rows[t]; r++)
    memcpy(to + r * to_pitch, from + r * from_pitch, shaped.bytes[t]);
}

static void multiply_tiles(played_tile *c, const played_tile *a, const played_tile *b, int terms) {
  for (int r = 0; r < SIDE; r++)
    for (int k = 0; k < terms; k++) {
      float factor = bfloat_to_float(a->pairs[r][k / 2][k % 2]);
      for (int at = 0; at < SIDE; at++)
        c->sums[r][at] += factor * bfloat_to_float(b->pairs[k / 2][at][k % 2]);
    }
}

#define SHAPE_TILES(shapes) (shaped = (shapes))
#define END_TILES() (shaped = (tile_shapes){0})
#define LOAD(t, data, pitch) copy_tile(t, (float *)&tiles[t], SIDE, data, pitch)
#define STREAM LOAD
#define STORE(t, data, pitch) copy_tile(t, data, pitch, (float *)&tiles[t], SIDE)
#define CLEAR(t, ...) memset(&tiles[t], 0, sizeof *tiles)
#define MULTIPLY(c, a, b) multiply_tiles(tiles + (c), tiles + (a), tiles + (b), shaped.bytes[a] / 2)
#endif

// Tiles 0 to 3 are the sums, 4 and 5 are A, and 6 and 7 are B.
#define EACH_SUM(X, data, pitch, is_wide)        \
  X(0, data, pitch);                             \
  X(2, (data) + SIDE * (pitch), pitch);          \
  if (is_wide) {                                 \
    X(1, (data) + SIDE, pitch);                  \
    X(3, (data) + SIDE * (pitch) + SIDE, pitch); \
  }

// The tiles take the most terms at a time that divide a row.
static void shape_tiles(amx_state *state, int64_t inner, int width) {
  int step = SIDE;
  while (inner % step) step--;
  width = (int)min64(width, SIDE);
  if (state->step == step && state->width == width) return;
  tile_shapes shapes = {{1}};
  for (int t = 0; t < 8; t++) {
    shapes.bytes[t] = (uint16_t)(4 * (t / 2 == 2 ? step : width));
    shapes.rows[t] = (uint8_t)(t / 2 == 3 ? step : SIDE);
  }
  SHAPE_TILES(shapes);
  state->step = step, state->width = width;
}

ALWAYS_INLINE void copy_row(float *to, const float *from, int64_t count) {
#ifdef __AVX512F__
  for (int64_t k = 0; k < count; k += WIDTH) {
    __mmask16 wanted = (__mmask16)((1U << min64(count - k, WIDTH)) - 1);
    _mm512_store_ps(to + k, _mm512_maskz_loadu_ps(wanted, from + k));
  }
#else
  memcpy(to, from, (size_t)count * sizeof *to);
#endif
}

// A tile's rows must be evenly spaced. Where padding or an edge breaks that, they are copied.
ALWAYS_INLINE matrix even_rows(const float *const *rows, int64_t count, int64_t inner,
                               float **copies) {
  if (count <= 0) return (matrix){*copies, 0}; // whatever it holds, those sums are dropped
  if (count >= SIDE) {
    uintptr_t step = (uintptr_t)rows[1] - (uintptr_t)rows[0], uneven = 0;
#pragma omp simd reduction(| : uneven)
    for (int r = 1; r <= SIDE; r++)
      uneven |= ((uintptr_t)rows[r - 1] - (uintptr_t)rows[0]) ^ (uintptr_t)(r - 1) * step;
    if (!uneven) return (matrix){(float *)rows[0], (intptr_t)step / 4};
  }
  matrix copy = {*copies, round_up(inner, LANES)};
  for (int64_t r = 0; r < min64(count, SIDE); r++)
    copy_row(copy.data + r * copy.pitch, rows[r], inner);
  *copies += SIDE * copy.pitch;
  return copy;
}

ALWAYS_INLINE void add_products(matrix_block *block, const matrix *a, const float *b, int width) {
  int64_t step = block->amx->step, inner = block->inner, ahead_step = block->ahead_step;
  const char *ahead = block->ahead;
  line_list lines = block->lines;
  for (const matrix *end = a + 2 * block->taps; a < end; a += 2) {
    matrix top = a[0], bottom = a[1];
    for (int64_t k = 0; k < inner; k += step, b += step * width) {
      LOAD(4, top.data + k, top.pitch);
      STREAM(6, b, width);
      MULTIPLY(0, 4, 6);
      LOAD(5, bottom.data + k, bottom.pitch);
      MULTIPLY(2, 5, 6);
      if (width > SIDE) {
        STREAM(7, b + SIDE, width);
        MULTIPLY(1, 4, 7);
        MULTIPLY(3, 5, 7);
      }
      for (int64_t at = 0; at < ahead_step; at += LINE, ahead += LINE)
        __builtin_prefetch(ahead, 0, 2);
      for (int at = 0; at < LINES_EACH_STEP && lines.next < lines.end; at++)
        __builtin_prefetch(*lines.next++, 0, 2);
    }
  }
  block->ahead = ahead;
  block->lines = lines;
}

static void multiply(matrix_block *block, int64_t rows, int width) {
  matrix *a = block->amx->scratch, first = block->to.first, c = block->to.c;
  shape_tiles(block->amx, block->inner, width);
  for (int64_t row = 0; row < rows; row += AMX_ROWS) {
    float *copies = (float *)(a + round_up(2 * block->taps, LINE / sizeof *a));
    for (int64_t at = 0; at < 2 * block->taps; at++) {
      int64_t top = row + at % 2 * SIDE;
      a[at] = even_rows(block->rows + at / 2 * block->tap_pitch + top, rows - top, block->inner,
                        &copies);
    }
    for (int64_t panel = 0; panel < block->panels; panel++) {
      if (first.data) {
        EACH_SUM(LOAD, first.data + row * first.pitch + panel * width, first.pitch, width > SIDE)
      } else {
        EACH_SUM(CLEAR, 0, 0, true)
      }
      add_products(block, a, block->panel + panel * block->taps * block->inner * width, width);
      EACH_SUM(STORE, c.data + row * c.pitch + panel * width, c.pitch, width > SIDE)
    }
  }
}

#define WIDTHS(X) X(1) X(2) X(4) X(8) X(16) X(32)
#define DEFINE(width)                                               \
  static void multiply_##width(matrix_block *block, int64_t rows) { \
    multiply(block, rows, width);                                   \
  }                                                                 \
  static void (*const any_height_##width[])(matrix_block *, int64_t) = {multiply_##width};
#define ROW(width) {width, AMX_ROWS, 1, MATRIX_AMX, any_height_##width},
WIDTHS(DEFINE)

const matrix_kernel *FOR_SET(simd_amx)(int64_t columns) {
  static const matrix_kernel kernels[] = {WIDTHS(ROW)};
  const matrix_kernel *kernel = kernels;
  while (kernel->width < min64(columns, 2L * SIDE)) kernel++;
  return kernel;
}

void FOR_SET(simd_end_amx)(void) { END_TILES(); }

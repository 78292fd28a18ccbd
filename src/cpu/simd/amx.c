// Products in bfloat16 on Intel's AMX: 32 by 32 sums in four tile registers, fed by two tiles of A
// and two of B. In the other instruction sets, the tiles are played in software.
#include "cpu/simd/sums.h"

enum { SIDE = 16, BOTH = 2 * SIDE, LINE = 64 };

#if defined(__AVX512F__) && CAN_BUILD_AMX
#define START_TILES()                                                                   \
  static const struct {                                                                 \
    uint8_t palette[16];                                                                \
    uint16_t bytes[16];                                                                 \
    uint8_t rows[16];                                                                   \
  } shapes = {{1}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}}; \
  __asm__ volatile("ldtilecfg %0" ::"m"(shapes))
#define END_TILES() __asm__ volatile("tilerelease")
#define ON_MEMORY(instruction, data, pitch) \
  __asm__ volatile(instruction ::"r"(data), "r"((int64_t)(pitch) * 4) : "memory")
#define LOAD(t, data, pitch) ON_MEMORY("tileloadd (%0,%1,1), %%tmm" #t, data, pitch)
#define STORE(t, data, pitch) ON_MEMORY("tilestored %%tmm" #t ", (%0,%1,1)", data, pitch)
#define MULTIPLY(c, a, b) __asm__ volatile("tdpbf16ps %%tmm" #b ", %%tmm" #a ", %%tmm" #c ::)

// Pairs the whole vectors of two rows, and returns how many columns those have.
ALWAYS_INLINE int64_t pair_vectors(float *to, const float *low, const float *high,
                                   int64_t columns) {
  __m512i firsts = _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0),
          zip = _mm512_add_epi32(_mm512_mullo_epi32(firsts, _mm512_set1_epi32(0x10001)),
                                 _mm512_set1_epi32(WIDTH << 16)),
          both;
  int64_t at = 0;
  for (; at + WIDTH <= columns; at += WIDTH) {
    __asm__("vcvtne2ps2bf16 %1, %2, %0"
            : "=v"(both)
            : "v"(*(const vector *)(low + at)), "v"(*(const vector *)(high + at)));
    _mm512_storeu_si512(to + at, _mm512_permutexvar_epi16(zip, both));
  }
  return at;
}
#define PAIR_VECTORS pair_vectors
#else
typedef union {
  float sums[SIDE][SIDE];
  uint16_t pairs[SIDE][SIDE][2];
} tile;

static void copy_rows(float *to, int64_t to_pitch, const float *from, int64_t from_pitch) {
  for (int r = 0; r < SIDE; r++) memcpy(to + r * to_pitch, from + r * from_pitch, LINE);
}

static void multiply_tiles(tile *c, const tile *a, const tile *b) {
  for (int r = 0; r < SIDE; r++)
    for (int k = 0; k < BOTH; k++)
      for (int at = 0; at < SIDE; at++)
        c->sums[r][at] += bfloat_to_float(a->pairs[r][k / 2][k % 2]) *
                          bfloat_to_float(b->pairs[k / 2][at][k % 2]);
}

static _Thread_local tile tiles[8];

#define PAIR_VECTORS(...) 0
#define START_TILES()
#define END_TILES()
#define LOAD(t, data, pitch) copy_rows((float *)&tiles[t], SIDE, data, pitch)
#define STORE(t, data, pitch) copy_rows(data, pitch, (float *)&tiles[t], SIDE)
#define MULTIPLY(c, a, b) multiply_tiles(&tiles[c], &tiles[a], &tiles[b])
#endif

// Tiles 0 to 3 are the sums.
#define EACH_SUM(X, m)                          \
  X(0, (m).data, (m).pitch);                    \
  X(1, (m).data + SIDE, (m).pitch);             \
  X(2, (m).data + SIDE * (m).pitch, (m).pitch); \
  X(3, (m).data + SIDE * (m).pitch + SIDE, (m).pitch)

// A tile's rows must be evenly spaced. Where padding or an edge breaks that, they are copied.
ALWAYS_INLINE matrix even_rows(const float *const *rows, int64_t count, const matrix_block *block,
                               float *copy) {
  if (count <= 0) return (matrix){copy, 0}; // whatever it holds, those sums are dropped
  if (count >= SIDE) {
    uintptr_t step = (uintptr_t)rows[1] - (uintptr_t)rows[0], uneven = 0;
#pragma omp simd reduction(| : uneven)
    for (int r = 0; r < SIDE; r++)
      uneven |= ((uintptr_t)rows[r] - (uintptr_t)rows[0]) ^ (uintptr_t)r * step;
    if (!uneven) return (matrix){(float *)rows[0] + block->offset, (intptr_t)step / 4};
  }
  for (int64_t r = 0; r < min64(count, SIDE); r++)
    for (int64_t k = 0; k < block->inner; k += WIDTH)
      *(vector *)(copy + r * block->inner + k) = *(const vector *)(rows[r] + block->offset + k);
  return (matrix){copy, block->inner};
}

ALWAYS_INLINE void fetch_ahead(matrix_block *block) {
  for (int64_t at = 0; at < block->ahead_step; at += LINE, block->ahead += LINE)
    __builtin_prefetch(block->ahead, 0, 2);
  for (int k = 0; k < 8 && block->lines.next < block->lines.end; k++)
    __builtin_prefetch(*block->lines.next++, 0, 2);
}

ALWAYS_INLINE void add_products(matrix_block *block, matrix (*a)[2]) {
  const float *b = block->panel;
  for (int64_t tap = 0; tap < block->taps; tap++)
    for (int64_t k = 0; k < block->inner; k += SIDE, b += (ptrdiff_t)SIDE * BOTH) {
      LOAD(4, a[tap][0].data + k, a[tap][0].pitch);
      LOAD(6, b, BOTH);
      MULTIPLY(0, 4, 6);
      LOAD(7, b + SIDE, BOTH);
      MULTIPLY(1, 4, 7);
      LOAD(5, a[tap][1].data + k, a[tap][1].pitch);
      MULTIPLY(2, 5, 6);
      MULTIPLY(3, 5, 7);
      fetch_ahead(block);
    }
}

ALWAYS_INLINE void finish_rows(const destination *to, matrix sums, int64_t first, int64_t count) {
  for (int64_t r = 0; r < count; r++)
    UNROLLED(int at = 0; at < BOTH; at += WIDTH) {
      vector x = *(const vector *)(sums.data + r * sums.pitch + at);
      if (to->second.data)
        x += *(const vector *)(to->second.data + (first + r) * to->second.pitch + at);
      if (to->clamps) x = clamp(x, vector_of(to->least), vector_of(to->most));
      *(vector *)(to->c.data + (first + r) * to->c.pitch + at) = x;
    }
}

static void multiply(matrix_block *block, int64_t rows) {
  static const float zeros[BOTH];
  _Alignas(LINE) float copies[BOTH * AMX_MOST_TERMS], spare[BOTH * BOTH];
  const destination *to = &block->to;
  matrix held = {spare, BOTH}, a[AMX_MOST_TERMS / SIDE][2] = {0};
  START_TILES();
  for (int64_t row = 0; row < rows; row += BOTH) {
    int64_t count = min64(rows - row, BOTH);
    for (int64_t tap = 0; tap < block->taps; tap++)
      for (int64_t half = 0; half < 2; half++)
        a[tap][half] =
            even_rows(block->rows + tap * block->tap_pitch + row + half * SIDE, count - half * SIDE,
                      block, copies + (2 * tap + half) * SIDE * block->inner);
    matrix start = to->first.data ? to->first : (matrix){(float *)zeros};
    start.data += row * start.pitch;
    if (count < BOTH && start.pitch) {
      finish_rows(&(destination){held}, start, 0, count);
      start = held;
    }
    EACH_SUM(LOAD, start);
    add_products(block, a);
    bool is_direct = count == BOTH && !to->second.data && !to->clamps;
    matrix end = is_direct ? (matrix){to->c.data + row * to->c.pitch, to->c.pitch} : held;
    EACH_SUM(STORE, end);
    if (!is_direct) finish_rows(to, held, row, count);
  }
  END_TILES();
}

static void (*const any_height[])(matrix_block *, int64_t) = {multiply};
const matrix_kernel FOR_SET(simd_amx) = {BOTH, BOTH, 1, MATRIX_AMX, any_height};

void FOR_SET(simd_pair_rows)(matrix to, matrix from, int64_t rows, int64_t columns) {
  for (int64_t r = 0; r < round_up(rows, BOTH); r += 2, to.data += to.pitch) {
    const float *low = from.data + min64(r, rows - 1) * from.pitch,
                *high = from.data + min64(r + 1, rows - 1) * from.pitch;
    uint32_t keep = r + 1 < rows ? ~0U : r < rows ? 0xFFFF : 0;
    int64_t done = 0;
    if (r + 1 < rows) done = PAIR_VECTORS(to.data, low, high, columns);
    for (int64_t at = done; at < columns; at++)
      to.data[at] = float_from_bits(
          (bfloat_from_float(low[at]) | (uint32_t)bfloat_from_float(high[at]) << 16) & keep);
  }
}

// Moves matrices in whole vectors. A transposition goes by squares, each in a few rounds of
// interleaving.
#include "cpu/simd/set.h"

void FOR_SET(simd_copy)(matrix to, matrix from, int64_t rows, int64_t columns) {
  for (; rows--; to.data += to.pitch, from.data += from.pitch)
    for (int64_t c = 0; c < columns; c += WIDTH) {
      // The last vector overlaps the one before it.
      int64_t at = min64(c, columns - WIDTH);
      *(vector *)(to.data + at) = *(const vector *)(from.data + at);
    }
}

#define ZIP_2(k) a[k], b[k], a[(k) + 1], b[(k) + 1]
#define ZIP_4(k) ZIP_2(k), ZIP_2((k) + 2)
#if defined(__AVX512F__)
#define ZIP(k) ZIP_4(k), ZIP_4((k) + 4)
#elif defined(__AVX2__)
#define ZIP ZIP_4
#else
#define ZIP ZIP_2
#endif

// Only `rows` rows are read.
ALWAYS_INLINE void transpose_square(matrix to, matrix from, int64_t rows) {
  vector now[WIDTH], next[WIDTH];
  UNROLLED(int r = 0; r < WIDTH; r++)
    now[r] = *(const vector *)(from.data + min64(r, rows - 1) * from.pitch);
  UNROLLED(int round = 1; round < WIDTH; round *= 2) {
    UNROLLED(ptrdiff_t r = 0; r < WIDTH / 2; r++) {
      vector a = now[r], b = now[r + WIDTH / 2];
      next[2 * r] = (vector){ZIP(0)};
      next[2 * r + 1] = (vector){ZIP(WIDTH / 2)};
    }
    UNROLLED(int r = 0; r < WIDTH; r++) now[r] = next[r];
  }
  UNROLLED(int r = 0; r < WIDTH; r++)
    memcpy(to.data + r * to.pitch, &now[r], (size_t)rows * sizeof(float));
}

void FOR_SET(simd_transpose)(matrix to, matrix from, int64_t rows, int64_t columns) {
  for (int64_t r = 0; columns < WIDTH && r < rows; r++)
    for (int64_t c = 0; c < columns; c++) to.data[c * to.pitch + r] = from.data[r * from.pitch + c];
  // The last square each way overlaps the one before it.
  for (int64_t r = 0; columns >= WIDTH && r < rows; r += WIDTH)
    for (int64_t c = 0; c < columns; c += WIDTH) {
      int64_t top = max64(min64(r, rows - WIDTH), 0), left = min64(c, columns - WIDTH);
      matrix target = {to.data + left * to.pitch + top, to.pitch},
             source = {from.data + top * from.pitch + left, from.pitch};
      if (rows >= WIDTH)
        transpose_square(target, source, WIDTH);
      else if (rows == WIDTH / 2)
        transpose_square(target, source, WIDTH / 2);
      else
        transpose_square(target, source, rows);
    }
}

ALWAYS_INLINE bool are_neighbours(const int64_t *places, uint64_t limit) {
  uint64_t first = (uint64_t)places[0], apart = 0;
  if (first >= limit || limit - first < LANES || (uint64_t)places[LANES - 1] != first + LANES - 1)
    return false;
#pragma omp simd reduction(| : apart)
  for (int lane = 0; lane < LANES; lane++)
    apart |= (uint64_t)places[lane] ^ (first + (uint64_t)lane);
  return !apart;
}

// Places that come from a reshape or a roll are mostly neighbours.
void FOR_SET(simd_gather)(float *to, const float *from, const int64_t *places, uint64_t limit,
                          int64_t count) {
  for (; count > 0; count -= LANES, to += LANES, places += LANES) {
    if (count >= LANES && are_neighbours(places, limit))
      memcpy(to, from + places[0], LANES * sizeof *to);
    else
      for (int64_t k = 0; k < min64(count, LANES); k++)
        to[k] = (uint64_t)places[k] < limit ? from[places[k]] : 0;
  }
}

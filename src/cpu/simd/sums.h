// A block of sums in registers, and its way to memory.
#ifndef PLIANT_CPU_SIMD_SUMS_H
#define PLIANT_CPU_SIMD_SUMS_H

#include "cpu/simd/set.h"

enum { MOST_ROWS = 8, MOST_VECTORS = 4 };

// A NaN in x stays.
ALWAYS_INLINE vector clamp(vector x, vector least, vector most) {
#if defined(__AVX512F__)
  return _mm512_min_ps(most, _mm512_max_ps(least, x));
#elif defined(__AVX2__)
  return _mm256_min_ps(most, _mm256_max_ps(least, x));
#else
  vector raised = vector_select(x < least, least, x);
  return vector_select(raised > most, most, raised);
#endif
}

ALWAYS_INLINE void add_matrix(vector sums[][MOST_VECTORS], matrix *m, int height, int vectors) {
  if (!m->data) return;
  UNROLLED(int r = 0; r < height; r++, m->data += m->pitch)
    UNROLLED(int v = 0; v < vectors; v++) sums[r][v] += ((const vector *)m->data)[v];
}

// Moves `to` past the rows.
ALWAYS_INLINE void store_sums(vector sums[][MOST_VECTORS], destination *to, int height,
                              int vectors) {
  matrix first = to->first, second = to->second, c = to->c;
  add_matrix(sums, &first, height, vectors);
  add_matrix(sums, &second, height, vectors);
  if (to->clamps) {
    UNROLLED(int r = 0; r < height; r++)
      UNROLLED(int v = 0; v < vectors; v++)
        sums[r][v] = clamp(sums[r][v], vector_of(to->least), vector_of(to->most));
  }
  UNROLLED(int r = 0; r < height; r++, c.data += c.pitch)
    UNROLLED(int v = 0; v < vectors; v++) ((vector *)c.data)[v] = sums[r][v];
  to->first = first, to->second = second, to->c = c;
}

#endif

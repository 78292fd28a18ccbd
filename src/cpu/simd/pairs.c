// Two cheap operations in one pass over a tile. The build keeps them from being contracted, so each
// rounds as it does alone.
#include "cpu/simd/set.h"

// As in sym/scalar_ops.h. One choice inside another would not be vectorised from scalars.
ALWAYS_INLINE vector do_ADD(vector a, vector b) { return a + b; }
ALWAYS_INLINE vector do_SUB(vector a, vector b) { return a - b; }
ALWAYS_INLINE vector do_MUL(vector a, vector b) { return a * b; }
ALWAYS_INLINE vector do_MAX(vector a, vector b) { return vector_max(a, b); }
ALWAYS_INLINE vector do_MIN(vector a, vector b) {
  return vector_select((a < b) | vector_is_nan(a), a, b);
}

#define INNERS(X, outer) X(outer, ADD) X(outer, SUB) X(outer, MUL) X(outer, MAX)
#define PAIRS(X) INNERS(X, ADD) INNERS(X, SUB) INNERS(X, MUL) INNERS(X, MAX) INNERS(X, MIN)

#define VECTOR_LOOP(name, value)                                                    \
  LANES_FUNCTION(name) {                                                            \
    const lanes out = *result, in[] = {*operands[0], *operands[1], *operands[2]};   \
    for (int64_t row = 0; row < rows; row++)                                        \
      for (int64_t column = 0; column < columns; column += LANES)                   \
        UNROLLED(int at = 0; at < LANES / WIDTH; at++) {                            \
          vector a = ((const vector *)OPERAND(float, 0))[at],                       \
                 b = ((const vector *)OPERAND(float, 1))[at],                       \
                 c = ((const vector *)OPERAND(float, 2))[at];                       \
          ((vector *)((float *)out.data + row * out.pitch + column))[at] = (value); \
        }                                                                           \
  }

#define DEFINE(outer, inner)                                    \
  VECTOR_LOOP(outer##_##inner, do_##outer(do_##inner(a, b), c)) \
  VECTOR_LOOP(swapped_##outer##_##inner, do_##outer(c, do_##inner(a, b)))
PAIRS(DEFINE)

lanes_function *FOR_SET(simd_pair)(scalar_op outer, scalar_op inner, bool swapped) {
#define FIND(OUTER, INNER)                        \
  if (outer == OP_##OUTER && inner == OP_##INNER) \
    return swapped ? swapped_##OUTER##_##INNER : OUTER##_##INNER;
  PAIRS(FIND)
  return NULL;
}

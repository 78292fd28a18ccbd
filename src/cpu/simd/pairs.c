// Two cheap operations in one pass over a tile. The build keeps them from being contracted, so each
// rounds as it does alone.
#include <math.h>

#include "cpu/simd/loop.h"

#define DEFINE_SINGLE(NAME, arity, value) \
  ALWAYS_INLINE float do_##NAME(float a, float b) { return (void)b, (float)(value); }
FLOAT_OPS(DEFINE_SINGLE)

#define INNERS(X, outer) X(outer, ADD) X(outer, SUB) X(outer, MUL) X(outer, MAX)
#define PAIRS(X) INNERS(X, ADD) INNERS(X, SUB) INNERS(X, MUL) INNERS(X, MAX) INNERS(X, MIN)

#define DEFINE(outer, inner)                                                    \
  LOOP(outer##_##inner, float, float, float, 3, do_##outer(do_##inner(a, b), c)) \
  LOOP(swapped_##outer##_##inner, float, float, float, 3, do_##outer(c, do_##inner(a, b)))
PAIRS(DEFINE)

lanes_function *FOR_SET(simd_pair)(scalar_op outer, scalar_op inner, bool swapped) {
#define FIND(OUTER, INNER) \
  if (outer == OP_##OUTER && inner == OP_##INNER) return swapped ? swapped_##OUTER##_##INNER : OUTER##_##INNER;
  PAIRS(FIND)
  return NULL;
}

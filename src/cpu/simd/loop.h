// Defines a lanes_function from the value of one element, in terms of a, b and c.
#ifndef PLIANT_CPU_SIMD_LOOP_H
#define PLIANT_CPU_SIMD_LOOP_H

#include "cpu/simd/set.h"

#define OPERAND(T, k) ((const T *)in[k].data + row * in[k].pitch + (column & in[k].mask))

// Operands may be the output, element for element.
#define LOOP(name, Out, A, B, arity, value)                                           \
  static void name(lanes out, const lanes *operands, int64_t rows, int64_t columns) { \
    const lanes in[] = {operands[0], operands[(arity) > 1], operands[(arity) - 1]};   \
    for (int64_t row = 0; row < rows; row++)                                          \
      for (int64_t column = 0; column < columns; column += LANES) {                   \
        const A *as = OPERAND(A, 0);                                                  \
        const B *bs = OPERAND(B, 1), *cs = OPERAND(B, 2);                             \
        __typeof__(Out) *results = (Out *)out.data + row * out.pitch + column;        \
        EACH_LANE(lane) {                                                             \
          A a = as[lane];                                                             \
          B b = bs[lane], c = cs[lane];                                               \
          (void)b, (void)c;                                                           \
          results[lane] = (Out)(value);                                               \
        }                                                                             \
      }                                                                               \
  }

#endif

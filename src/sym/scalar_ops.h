// The one table of scalar operations. The evaluator, the CPU's vector loops and the CUDA kernels
// all expand it, so this file includes nothing when it is compiled into a kernel.
// Every operation is total: an integer divided by zero is 0, and integers wrap.
#ifndef PLIANT_SYM_SCALAR_OPS_H
#define PLIANT_SYM_SCALAR_OPS_H

#ifndef PLIANT_KERNEL
#include "base/half.h"
#endif

// X(NAME, arity, value in terms of a and b)
// clang-format off

// Floats to a float of the same width.
#define FLOAT_OPS(X) \
  X(ADD, 2, a + b) \
  X(SUB, 2, a - b) \
  X(MUL, 2, a * b) \
  X(DIV, 2, a / b) \
  X(MIN, 2, a < b || a != a ? a : b) \
  X(MAX, 2, a > b || a != a ? a : b) \
  X(POW, 2, pow(a, b)) \
  X(FMOD, 2, fmod(a, b)) \
  X(NEG, 1, -a) \
  X(ABS, 1, fabs(a)) \
  X(SQRT, 1, sqrt(a)) \
  X(EXP, 1, exp(a)) \
  X(EXPM1, 1, expm1(a)) \
  X(LOG, 1, log(a)) \
  X(LOG1P, 1, log1p(a)) \
  X(SIGMOID, 1, 1 / (1 + exp(-a))) \
  X(TANH, 1, tanh(a)) \
  X(ERF, 1, erf(a)) \
  X(SIN, 1, sin(a)) \
  X(COS, 1, cos(a)) \
  X(TAN, 1, tan(a)) \
  X(ASIN, 1, asin(a)) \
  X(ACOS, 1, acos(a)) \
  X(ATAN, 1, atan(a)) \
  X(SINH, 1, sinh(a)) \
  X(COSH, 1, cosh(a)) \
  X(ASINH, 1, asinh(a)) \
  X(ACOSH, 1, acosh(a)) \
  X(ATANH, 1, atanh(a)) \
  X(FLOOR, 1, floor(a)) \
  X(CEIL, 1, ceil(a)) \
  X(ROUND, 1, rint(a)) \
  X(ROUND_F16, 1, half_to_float(half_from_float((float)a))) \
  X(ROUND_BF16, 1, bfloat_to_float(bfloat_from_float((float)a)))

// Floats to 0 or 1.
#define FLOAT_TESTS(X) \
  X(LT, 2, a < b) \
  X(LE, 2, a <= b) \
  X(EQ, 2, a == b)

// Integers to an integer.
#define INT_OPS(X) \
  X(IADD, 2, (int64_t)((uint64_t)a + (uint64_t)b)) \
  X(IMUL, 2, (int64_t)((uint64_t)a * (uint64_t)b)) \
  X(FLOOR_DIV, 2, floor_div(a, b)) \
  X(FLOOR_MOD, 2, floor_mod(a, b)) \
  X(TRUNC_DIV, 2, trunc_div(a, b)) \
  X(IPOW, 2, int_pow(a, b)) \
  X(IMIN, 2, a < b ? a : b) \
  X(IMAX, 2, a > b ? a : b) \
  X(ILT, 2, a < b) \
  X(IEQ, 2, a == b) \
  X(AND, 2, a & b) \
  X(OR, 2, a | b) \
  X(XOR, 2, a ^ b) \
  X(SHIFT_LEFT, 2, (uint64_t)b < 64 ? (int64_t)((uint64_t)a << b) : 0) \
  X(SHIFT_RIGHT, 2, (uint64_t)b < 64 ? (int64_t)((uint64_t)a >> b) : 0) \
  X(BROADCAST, 2, a == 1 ? b : a) \
  X(RANDOM, 2, random_bits(a, b))

// clang-format on

static inline int64_t trunc_div(int64_t a, int64_t b) {
  if (b == -1) return (int64_t)(0 - (uint64_t)a);
  return b ? a / b : 0;
}

static inline int64_t floor_div(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return trunc_div(a, b);
  int64_t quotient = a / b, rest = a - quotient * b;
  return quotient - (rest && (rest < 0) != (b < 0));
}

static inline int64_t floor_mod(int64_t a, int64_t b) {
  return b ? (int64_t)((uint64_t)a - (uint64_t)floor_div(a, b) * (uint64_t)b) : 0;
}

static inline int64_t int_pow(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1, square = (uint64_t)base;
  for (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1, square *= square)
    if (bits & 1) result *= square;
  return (int64_t)result;
}

static inline uint64_t scramble(uint64_t x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9U;
  x = (x ^ x >> 27) * 0x94D049BB133111EBU;
  return x ^ x >> 31;
}

// Output `counter` of a SplitMix64 stream. It needs no state, so any thread of any device gets the
// same number for the same element.
static inline int64_t random_bits(int64_t key, int64_t counter) {
  return (int64_t)scramble(scramble((uint64_t)key) + ((uint64_t)counter + 1) * 0x9E3779B97F4A7C15U);
}

// Truncates. NaN and values out of range give the least integer, as x86 does.
static inline int64_t float_to_int(double x) {
  return x >= -9223372036854775808.0 && x < 9223372036854775808.0 ? (int64_t)x
                                                                  : -9223372036854775807 - 1;
}

// A position in an axis of `size`, counted from the end if negative. -1 if there is none.
static inline int64_t checked_index(int64_t index, int64_t size) {
  if (index < -size || index >= size) return -1;
  return index < 0 ? index + size : index;
}

#endif

// A vector loop for each scalar operation.
#include "cpu/simd/math.h"

// Operands may be the output, element for element.
#define LOOP(name, Out, A, B, arity, value)                                            \
  LANES_FUNCTION(name) {                                                               \
    const lanes out = *result,                                                         \
                in[] = {*operands[0], *operands[(arity) > 1], *operands[(arity) - 1]}; \
    for (int64_t row = 0; row < rows; row++)                                           \
      for (int64_t column = 0; column < columns; column += LANES) {                    \
        const A *as = OPERAND(A, 0);                                                   \
        const B *bs = OPERAND(B, 1), *cs = OPERAND(B, 2);                              \
        __typeof__(Out) *results = (Out *)out.data + row * out.pitch + column;         \
        EACH_LANE(lane) {                                                              \
          A a = as[lane];                                                              \
          B b = bs[lane], c = cs[lane];                                                \
          (void)b, (void)c;                                                            \
          results[lane] = (Out)(value);                                                \
        }                                                                              \
      }                                                                                \
  }

#define F64_LOOP(NAME, arity, value) LOOP(f64_##NAME, double, double, double, arity, value)
#define F64_TEST(NAME, arity, value) LOOP(f64_##NAME, int64_t, double, double, arity, value)
#define F32_LOOP(NAME, arity, value) LOOP(f32_##NAME, float, float, float, arity, value)
#define F32_TEST(NAME, arity, value) LOOP(f32_##NAME, int64_t, float, float, arity, value)
#define I64_LOOP(NAME, arity, value) LOOP(i64_##NAME, int64_t, int64_t, int64_t, arity, value)

FLOAT_OPS(F64_LOOP)
FLOAT_TESTS(F64_TEST)
FLOAT_TESTS(F32_TEST)
INT_OPS(I64_LOOP)

// In the table's float32 expressions, these names mean the vector forms.
#define exp fast_exp
#define tanh fast_tanh
#define erf fast_erf
#define fabs fabsf
#define sqrt sqrtf
#define floor floorf
#define ceil ceilf
#define rint rintf
#define log fast_log
#define log1p fast_log1p
#define pow powf
FLOAT_OPS(F32_LOOP) // NOLINT(performance-type-promotion-in-math-fn): rare ones go through double

static float largest_angle(const lanes *in, int64_t rows, int64_t columns) {
  return FOR_SET(simd_largest)((matrix){in->data, in->pitch}, rows,
                               in->mask ? round_up(columns, LANES) : LANES, false);
}

// The same element must not get different last bits for having a large neighbour.
#define SINE(name, quarter_turns)                                                      \
  LOOP(small_##name, float, float, float, 1, fast_sine(a, quarter_turns, false))       \
  LOOP(large_##name, float, float, float, 1, fast_sine(a, quarter_turns, true))        \
  LOOP(any_##name, float, float, float, 1,                                             \
       fabsf(a) > LARGEST_FAST_ANGLE ? name##f(a) : fast_sine(a, quarter_turns, true)) \
  LANES_FUNCTION(name##_loop) {                                                        \
    float largest = largest_angle(operands[0], rows, columns);                         \
    (largest <= LARGEST_SMALL_ANGLE  ? small_##name                                    \
     : largest <= LARGEST_FAST_ANGLE ? large_##name                                    \
                                     : any_##name)(result, operands, rows, columns);   \
  }
SINE(sin, 0)
SINE(cos, 1)

// Whether all have at most 50 bits. Rounding a quotient of such to float64 can't carry it to the
// next integer.
static bool are_small(const lanes *in, int64_t rows, int64_t columns) {
  int64_t count = in->mask ? round_up(columns, LANES) : LANES;
  uint64_t bits = 0;
  for (int64_t row = 0; row < rows; row++) {
    const uint64_t *values = (const uint64_t *)in->data + row * in->pitch;
#pragma omp simd reduction(| : bits)
    for (int64_t at = 0; at < count; at++) bits |= values[at] + (1ULL << 50);
  }
  return !(bits >> 51);
}

// No instruction set divides vectors of integers.
#define DIVISION(NAME, value)                                                                    \
  LOOP(small_##NAME, int64_t, int64_t, int64_t, 2, b ? (value) : 0)                              \
  LANES_FUNCTION(NAME##_loop) {                                                                  \
    bool small = are_small(operands[0], rows, columns) && are_small(operands[1], rows, columns); \
    (small ? small_##NAME : i64_##NAME)(result, operands, rows, columns);                        \
  }
// Without the sum, GCC makes one scalar operation of the rounding and the cast.
DIVISION(FLOOR_DIV, __builtin_floor((double)a / (double)b) + 0.0)
DIVISION(FLOOR_MOD, (double)a - __builtin_floor((double)a / (double)b) * (double)b)

LOOP(rough_sin_loop, float, float, float, 1, rough_sine(a, 0))
LOOP(rough_cos_loop, float, float, float, 1, rough_sine(a, 0.5F))
LOOP(rough_sigmoid_loop, float, float, float, 1, rough_sigmoid(a))
LOOP(rough_gelu_loop, float, float, float, 2, one_plus_erf(a *b, true))
LOOP(gelu_loop, float, float, float, 2, one_plus_erf(a *b, false))

lanes_function *FOR_SET(simd_rough_operation)(scalar_op op) {
  static lanes_function *const rough[OP_COUNT] = {
      [OP_SIN] = rough_sin_loop, [OP_COS] = rough_cos_loop, [OP_SIGMOID] = rough_sigmoid_loop};
  return rough[op];
}

lanes_function *FOR_SET(simd_one_plus_erf)(bool rough) {
  return rough ? rough_gelu_loop : gelu_loop;
}

LOOP(select_32, float, int64_t, float, 3, a ? b : c)
LOOP(select_64, int64_t, int64_t, int64_t, 3, a ? b : c)
LOOP(select_f64, double, int64_t, double, 3, a ? b : c)
LOOP(i64_to_f32, float, int64_t, int64_t, 1, a)
LOOP(i64_to_f64, double, int64_t, int64_t, 1, a)
LOOP(f32_to_f64, double, float, float, 1, a)
LOOP(f64_to_f32, float, double, double, 1, a)
LOOP(f32_to_i64, int64_t, float, float, 1, float_to_int(a))
LOOP(f64_to_i64, int64_t, double, double, 1, float_to_int(a))

lanes_function *FOR_SET(simd_operation)(scalar_op op, dtype from, dtype to) {
#define F32_ENTRY(NAME, ...) [OP_##NAME] = f32_##NAME,
#define F64_ENTRY(NAME, ...) [OP_##NAME] = f64_##NAME,
#define I64_ENTRY(NAME, ...) [OP_##NAME] = i64_##NAME,
  static lanes_function *const f32[OP_COUNT] = {FLOAT_OPS(F32_ENTRY)
                                                    FLOAT_TESTS(F32_ENTRY)[OP_SELECT] = select_32};
  static lanes_function *const f64[OP_COUNT] = {FLOAT_OPS(F64_ENTRY)
                                                    FLOAT_TESTS(F64_ENTRY)[OP_SELECT] = select_f64};
  static lanes_function *const i64[OP_COUNT] = {INT_OPS(I64_ENTRY)[OP_SELECT] = select_64};
  if (op == OP_CAST && to == DTYPE_F32) return from == DTYPE_I64 ? i64_to_f32 : f64_to_f32;
  if (op == OP_CAST && to == DTYPE_F64) return from == DTYPE_I64 ? i64_to_f64 : f32_to_f64;
  if (op == OP_CAST) return from == DTYPE_F32 ? f32_to_i64 : f64_to_i64;
  if (from == DTYPE_F32 && (op == OP_SIN || op == OP_COS))
    return op == OP_SIN ? sin_loop : cos_loop;
  if (op == OP_FLOOR_DIV || op == OP_FLOOR_MOD)
    return op == OP_FLOOR_DIV ? FLOOR_DIV_loop : FLOOR_MOD_loop;
  return (from == DTYPE_F32 ? f32 : from == DTYPE_F64 ? f64 : i64)[op];
}

#include "sym/scalar.h"

#include <math.h>

const char *scalar_op_name(scalar_op op) {
  static const char *const names[] = {"NONE",
#define X(NAME, ...) #NAME,
                                      FLOAT_OPS(X) FLOAT_TESTS(X) INT_OPS(X)
#undef X
                                          "SELECT",
                                      "CAST"};
  return names[op];
}

static scalar rounded(dtype type, double x) {
  return (scalar){.f = type == DTYPE_F32 ? (float)x : x};
}

static scalar cast(dtype from, dtype to, scalar x) {
  if (from != DTYPE_I64)
    return to == DTYPE_I64 ? (scalar){.i = float_to_int(x.f)} : rounded(to, x.f);
  if (to == DTYPE_I64) return x;
  return (scalar){.f = to == DTYPE_F32 ? (float)x.i : (double)x.i};
}

#define CASE(NAME, T, field, arity, result)           \
  case OP_##NAME: {                                   \
    T a = args[0].field, b = args[(arity) - 1].field; \
    (void)b;                                          \
    return result;                                    \
  }
#define FLOAT_CASE(NAME, arity, value) CASE(NAME, double, f, arity, rounded(to, value))
#define TEST_CASE(NAME, arity, value) CASE(NAME, double, f, arity, (scalar){.i = (value)})
#define INT_CASE(NAME, arity, value) CASE(NAME, int64_t, i, arity, (scalar){.i = (value)})

scalar scalar_apply(scalar_op op, dtype from, dtype to, const scalar *args) {
  switch (op) {
    FLOAT_OPS(FLOAT_CASE)
    FLOAT_TESTS(TEST_CASE)
    INT_OPS(INT_CASE)
  case OP_SELECT: return args[0].i ? args[1] : args[2];
  case OP_CAST: return cast(from, to, args[0]);
  default: return (scalar){0};
  }
}

scalar scalar_identity(scalar_op op) {
  switch (op) {
  case OP_MUL: return (scalar){.f = 1};
  case OP_MIN: return (scalar){.f = INFINITY};
  case OP_MAX: return (scalar){.f = -INFINITY};
  case OP_IMUL: return (scalar){.i = 1};
  case OP_IMIN: return (scalar){.i = INT64_MAX};
  case OP_IMAX: return (scalar){.i = INT64_MIN};
  default: return (scalar){0};
  }
}

// Scalar operations on single values.
#ifndef PLIANT_SYM_SCALAR_H
#define PLIANT_SYM_SCALAR_H

#include "base/dtype.h"
#include "sym/scalar_ops.h"

typedef enum {
  OP_NONE,
#define X(NAME, ...) OP_##NAME,
  FLOAT_OPS(X) FLOAT_TESTS(X) INT_OPS(X)
#undef X
      OP_SELECT, // a ? b : c, where a is 0 or 1
  OP_CAST,       // between I64, F32 and F64
  OP_COUNT,
} scalar_op;

const char *scalar_op_name(scalar_op op);

// `from` is the type of the first argument and `to` that of the result. Floats are computed in
// float64 and then rounded to `to`.
scalar scalar_apply(scalar_op op, dtype from, dtype to, const scalar *args);

// The value that leaves any other unchanged under ADD, MUL, MIN, MAX or their integer twins.
scalar scalar_identity(scalar_op op);

#endif

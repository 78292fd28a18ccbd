// Short names for the arithmetic that lowerings spell most often.
#ifndef PLIANT_ONNX_OPS_FORMULA_H
#define PLIANT_ONNX_OPS_FORMULA_H

#include "onnx/op.h"

static inline sym call(scalar_op op, sym x) { return sym_apply(op, x, NULL); }
static inline sym over(sym a, sym b) { return sym_apply(OP_DIV, a, b); }
static inline sym plus(sym x, double amount) { return sym_add(x, sym_like(x, amount)); }
static inline sym times(sym x, double factor) { return sym_mul(x, sym_like(x, factor)); }
static inline sym as_float(sym x) { return sym_cast(x, DTYPE_F32); }
static inline sym as_double(sym x) { return sym_cast(x, DTYPE_F64); }
static inline sym is_nan(sym x) { return sym_not(sym_eq(x, x)); }
static inline sym is_below(sym x, double bound) { return sym_lt(x, sym_like(x, bound)); }
static inline sym is_above(sym x, double bound) { return sym_lt(sym_like(x, bound), x); }
static inline sym is_exactly(sym x, double value) { return sym_eq(x, sym_like(x, value)); }
// x where `kept` holds, and a constant elsewhere.
static inline sym or_else(sym kept, sym x, double other) {
  return sym_select(kept, x, sym_like(x, other));
}
static inline sym between(sym x, double lo, double hi) {
  return sym_min(sym_max(x, sym_like(x, lo)), sym_like(x, hi));
}
static inline sym whole(scalar_op rounding, sym x) {
  return sym_cast(call(rounding, x), DTYPE_I64);
}
// The nearest position inside an axis.
static inline sym clamped(sym i, sym size) {
  return sym_min(sym_max(i, sym_like(i, 0)), sym_offset(size, -1));
}
// `count` bits of an integer, from bit `first` up.
static inline sym bits_of(sym x, int first, int count) {
  if (first) x = sym_apply(OP_SHIFT_RIGHT, x, sym_int(x->pool, first));
  return sym_and(x, sym_int(x->pool, ((int64_t)1 << count) - 1));
}

#endif

// The raw constructor behind the simplifying builders. For src/sym only.
#ifndef PLIANT_SYM_NODE_H
#define PLIANT_SYM_NODE_H

#include "sym/sym.h"

// The one node with the pool, kind, type, op, arguments, value and source of `wanted`.
sym sym_intern(const sym_node *wanted);
sym sym_raw_apply(scalar_op op, dtype type, int count, const sym *args);

// Sets the bounds of `e` from those of its arguments.
void sym_set_bounds(sym_node *e);

// Any integer, seen as constant + coefs[k] * monomials[k].
typedef struct {
  int count;
  const sym *monomials;
  const int64_t *coefs;
  int64_t constant;
} polynomial;

// Points into `*e`, which must outlive the result.
polynomial sym_as_polynomial(const sym *e);

sym sym_int_add(sym a, sym b);
sym sym_int_mul(sym a, sym b);
// Splits a into quotient * b + rest, moving into the quotient each term that b divides.
void sym_divide_terms(sym a, sym b, sym *quotient, sym *rest);

#endif

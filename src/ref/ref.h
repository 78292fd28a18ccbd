// The reference evaluator: one element at a time, with sums in float64. It folds constants, and it
// is what the devices are tested against.
#ifndef PLIANT_REF_REF_H
#define PLIANT_REF_REF_H

#include "base/stop.h"
#include "ir/ir.h"

typedef struct {
  const scalar *variables; // NULL if the node uses none
  // The row-major elements of a node that is not a constant.
  const void *(*data)(void *context, const ir_node *x);
  void *context;
  stopper *stopper; // or NULL
  int failed_site;  // set to 1 + the site of a bad index
} ref_environment;

// Writes the row-major elements of a computed node. Safe to call from many threads.
status *ref_evaluate(const ir_node *x, ref_environment *environment, void *output);

// Normalises one row in place.
void ref_normalize(ir_norm norm, double epsilon, double *row, int64_t length);

#endif

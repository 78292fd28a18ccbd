// Reading a tensor between its elements.
#ifndef PLIANT_ONNX_OPS_STENCIL_H
#define PLIANT_ONNX_OPS_STENCIL_H

#include "onnx/ops/formula.h"

// One place on one axis, as a weighted sum of positions. With one position there is no weight.
typedef struct {
  int count;
  sym positions[4], weights[4];
  sym inside[4]; // whether a position counts, or NULL if it always does
} stencil;

// Around the coordinate x. The positions may lie outside the axis.
stencil stencil_linear(sym x);
stencil stencil_cubic(sym x, double a);
// The cubic's weight at distance d, which is below 1 if `near`, and else from 1 to 2.
sym stencil_cubic_weight(sym d, double a, bool near);
// Moves positions outside the axis to its ends. With `zeros`, they then count as 0.
stencil stencil_clamp(stencil s, sym size, bool zeros);
// x through one stencil for each of its axes.
sym stencil_read(ir_node *x, const stencil *stencils);

#endif

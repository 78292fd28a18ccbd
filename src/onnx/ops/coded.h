// Converts between numbers and the bits of the types of 8 bits or fewer.
#ifndef PLIANT_ONNX_OPS_CODED_H
#define PLIANT_ONNX_OPS_CODED_H

#include "onnx/ops/formula.h"

// The number that an element of this type stands for: itself, unless the type is coded.
sym coded_read(sym element, dtype type);
// The element that stands for a number. Floats round to even, by the node's `saturate` and
// `round_mode`, and integers wrap.
sym coded_write(const op_context *c, sym number, dtype type);
// Sets the range of a type, coded or not, and returns whether it is an integer.
bool coded_integer_range(dtype type, int64_t *least, int64_t *greatest);

#endif

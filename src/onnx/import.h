// Lowers an ONNX model to the IR.
#ifndef PLIANT_ONNX_IMPORT_H
#define PLIANT_ONNX_IMPORT_H

#include "ir/ir.h"
#include "onnx/model.h"

// The largest size of one axis of an input.
#define MAX_AXIS_SIZE ((int64_t)1 << 40)

// Builds the variant of the model that covers the witness, or, with none, the likeliest one.
// Runs under arena_try. The model must outlive the result.
//
// If the variant needs a value that only a call can give, its graph stops there and has no outputs;
// its last rule never holds.
ir_module *onnx_import(arena *a, const onnx_model *model, const witness *w);

// The likeliest variant for calls whose inputs all have module->rows, 1 or more, as their first
// size.
ir_module *onnx_import_rows(arena *a, const onnx_model *model);

#endif

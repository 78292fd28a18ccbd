// Proves that a model treats each row of its inputs by itself, which is what batching needs.
#ifndef PLIANT_CHECK_ROWS_H
#define PLIANT_CHECK_ROWS_H

#include "exec/context.h"
#include "sym/table.h"

// The sizes for which the proof holds.
typedef struct {
  const ir_module *module;
  size_table sizes;
  int_list conditions; // slots
} rows_proof;

// Runs under arena_try. Fails with STATUS_UNSUPPORTED, and the reason, if it finds no proof.
rows_proof rows_prove(arena *a, const onnx_model *model);

// `inputs` are in the model's order. Safe to call from many threads.
bool rows_cover(const rows_proof *proof, const exec_tensor *inputs);

#endif

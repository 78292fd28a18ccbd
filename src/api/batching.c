// Whether calls can be joined into one.
#include <stdlib.h>

#include "api/engine.h"
#include "check/rows.h"

struct pliant_batching {
  const pliant_engine *engine;
  arena arena;
  rows_proof rows;
};

static void prove(void *argument) {
  pliant_batching *b = argument;
  const onnx_model *model = b->engine->source.model;
  fail_on(files_check(model->files));
  b->rows = rows_prove(&b->arena, model);
}

pliant_status *pliant_batching_prove(const pliant_engine *engine, pliant_batching **proof) {
  REQUIRE(engine);
  REQUIRE(proof);
  pliant_batching *b = calloc(1, sizeof *b);
  if (!b) return status_out_of_memory();
  b->engine = engine;
  status *failure = arena_try(prove, b);
  // The model has loaded, so if it is wrong now, that comes of giving its inputs one first size.
  if (failure && failure->code == STATUS_MODEL) failure->code = STATUS_UNSUPPORTED;
  if (failure) pliant_batching_free(b);
  *proof = failure ? NULL : b;
  return failure;
}

bool pliant_batching_covers(const pliant_batching *b, const pliant_tensor *inputs, int count) {
  exec_tensor *ordered = b ? calloc((size_t)b->engine->info.input_count, sizeof *ordered) : NULL;
  if (!ordered) return false;
  status *failure = api_order_inputs(b->engine, inputs, count, false, ordered);
  bool covers = !failure && rows_cover(&b->rows, ordered);
  status_free(failure);
  free(ordered);
  return covers;
}

void pliant_batching_free(pliant_batching *b) {
  if (!b) return;
  arena_free(&b->arena);
  free(b);
}

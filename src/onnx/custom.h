// Operators that the program adds.
#ifndef PLIANT_ONNX_CUSTOM_H
#define PLIANT_ONNX_CUSTOM_H

#include "onnx/model.h"
#include "sym/sym.h"

typedef struct {
  dtype type;
  int rank;
  const int64_t *shape;
  void *data;
} custom_tensor;

// One node of such an operator.
typedef struct custom_call {
  const struct custom_op *op;
  const onnx_node *node;
} custom_call;

typedef struct custom_op {
  const char *domain, *name, *shapes;
  // `tensors` has the node's inputs, then its outputs.
  status *(*run)(const custom_call *call, const custom_tensor *tensors, bool on_gpu, void *stream);
  bool takes_gpu_tensors;
  const struct custom_op *next;
} custom_op;

// Keeps `op` for good, unless it fails. Both are safe to call from many threads.
status *custom_register(custom_op *op);
const custom_op *custom_find(const onnx_node *node);

#endif

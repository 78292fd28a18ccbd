// Building the regions of If and Loop nodes.
#ifndef PLIANT_ONNX_OPS_REGION_H
#define PLIANT_ONNX_OPS_REGION_H

#include "onnx/op.h"

// A node to fill in, which region_finish adds to the graph.
ir_node *region_start(const op_context *c, ir_kind kind);
// A scope for region `which` of that node, with an input for each operand that it has so far.
// The carried ones take `shapes`.
scope *region_open(const op_context *c, ir_node *node, int which, const ir_axes *shapes);
ir_node *region_finish(const op_context *c, ir_node *node);
// Adds the node's next result. A size that is NULL is known only once the node has run.
ir_node *region_yield(op_context *c, ir_node *node, dtype type, ir_axes shape);

#endif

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

// A Loop that a lowering writes itself. Its carried tensors keep their shapes.
typedef struct {
  op_context body; // lowers into the region
  ir_node *node;
  sym trip;
  ir_node *const *state; // the carried tensors at the start of a trip
} region_loop;

region_loop loop_open(const op_context *c, sym trips, int carried, ir_node *const *first);
// A value from outside, inside the loop. NULL gives NULL.
ir_node *loop_use(region_loop *loop, ir_node *outer);
// `next` is the carried tensors for the next trip, and then any to stack. Returns as many results.
// `again` is whether to go on, or NULL for always.
ir_node **loop_close(op_context *c, region_loop *loop, int count, ir_node *const *next, sym again);

#endif

// Scan, as a Loop that takes one slice of its inputs on each trip.
#include "onnx/bundle.h"
#include "onnx/ops/region.h"

static int64_t nth(const op_context *c, const char *name, int k) {
  const onnx_attribute *attribute = op_attribute(c, name);
  if (!attribute || !attribute->ints.count) return 0;
  if (k >= attribute->ints.count) op_fail("its %s is too short", name);
  return attribute->ints.items[k];
}

static sym from_end(sym position, sym length) { return sym_offset(sym_sub(length, position), -1); }

static ir_node **scan_over(op_context *c, const onnx_graph *body, int states,
                           ir_node *const *inputs) {
  int count = body->inputs.count, *axes = NEW(c->arena, int, count);
  sym length = NULL;
  for (int k = states; k < count; k++) {
    axes[k] = op_axis(nth(c, "scan_input_axes", k - states), inputs[k]->shape.count);
    sym size = inputs[k]->shape.at[axes[k]];
    length = length ? op_same(c, length, size, "scans tensors of lengths {} and {}") : size;
  }
  region_loop loop = loop_open(c, length, states, inputs);
  ir_node **given = NEW(c->arena, ir_node *, count);
  for (int k = 0; k < states; k++) given[k] = loop.state[k];
  for (int k = states; k < count; k++) {
    bool backwards = nth(c, c->opset < 9 ? "directions" : "scan_input_directions", k - states);
    given[k] = op_pick(loop_use(&loop, inputs[k]), axes[k],
                       backwards ? from_end(loop.trip, length) : loop.trip);
  }
  ir_nodes next = op_inline(&loop.body, body, given);
  EACH(x, next)
    if (bundle_of(*x)) op_fail("its body must give tensors");
  ir_node **results = loop_close(c, &loop, next.count, next.items, NULL);
  for (int k = states; k < next.count; k++) {
    ir_axes at = ir_positions(&results[k]->shape, 0);
    if (nth(c, "scan_output_directions", k - states)) at.at[0] = from_end(at.at[0], length);
    results[k] = ir_move_axis(op_like(results[k], ir_at(results[k], &at)), 0,
                              op_axis(nth(c, "scan_output_axes", k - states), at.count));
  }
  return results;
}

// In opset 8 every input has a batch axis first.
static ir_node **scan_batches(op_context *c, const onnx_graph *body, int states) {
  if (op_optional(c, 0)) op_unsupported("pliant does not support sequence_lens");
  sym batch = op_input_of_rank(c, 1, 1)->shape.at[0];
  for (int k = 0; k < body->inputs.count; k++)
    op_same(c, batch, op_input_of_rank(c, 1 + k, 1)->shape.at[0], "pairs batches of {} and {}");
  region_loop loop = loop_open(c, batch, 0, NULL);
  ir_node **inputs = NEW(c->arena, ir_node *, body->inputs.count);
  for (int k = 0; k < body->inputs.count; k++)
    inputs[k] = op_pick(loop_use(&loop, c->inputs[1 + k]), 0, loop.trip);
  return loop_close(c, &loop, body->outputs.count, scan_over(&loop.body, body, states, inputs),
                    NULL);
}

static ir_node *scan(op_context *c) {
  int first = c->opset < 9, count = c->node->inputs.count - first;
  int states = count - (int)op_positive(c, "num_scan_inputs", 0);
  const onnx_graph *body = op_body(c, "body", count);
  if (states < 0 || body->outputs.count < states || body->outputs.count < c->node->outputs.count)
    op_fail("it and its body differ in their number of inputs or outputs");
  for (int k = 0; k < count; k++) op_input(c, first + k);
  ir_node **results = first ? scan_batches(c, body, states) : scan_over(c, body, states, c->inputs);
  for (int k = 0; k < c->node->outputs.count; k++) c->outputs[k] = results[k];
  return c->outputs[0];
}

const op_row scan_ops[] = {{"Scan", scan, .takes = TAKES_CODED}, {NULL}};

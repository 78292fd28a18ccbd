// Losses.
#include "onnx/ops/formula.h"

static ir_node *likelihood_loss(op_context *c, ir_node *x) {
  enum { MEAN, SUM, NONE };
  static const char *const reductions[] = {"mean", "sum", "none", NULL};
  ir_axes shape = op_drop_axes(&x->shape, 2), at = ir_positions(&shape, 0);
  op_index_input(c, 1);
  sym label = ir_at(op_shaped(c, 1, &shape), &at), counts = op_number(c, 1);
  if (op_attribute(c, "ignore_index"))
    counts = sym_not(sym_eq(label, op_number(c, op_int(c, "ignore_index", 0))));
  label = op_checked(c, 1, or_else(counts, label, 0), x->shape.at[1], ir_size(c->pool, &shape));
  ir_axes index = {2, {at.at[0], label}}, rest = op_slice_axes(&at, 1, at.count);
  op_append_axes(&index, &rest);
  sym loss = call(OP_NEG, ir_at(x, &index)), weight = sym_like(loss, 1);
  if (op_shaped(c, 2, AXES(x->shape.at[1]))) weight = sym_cast(AT(c->inputs[2], label), x->type);
  loss = or_else(counts, sym_mul(loss, weight), 0);
  int reduction = op_choice(c, "reduction", reductions);
  if (reduction == NONE) return ir_map(c->graph, x->type, &shape, loss);
  sym total = op_element(ir_reduce(c->graph, loss->type, OP_ADD, &(ir_axes){0}, &shape, loss));
  if (reduction == MEAN)
    total = over(total, op_element(ir_reduce(c->graph, loss->type, OP_ADD, &(ir_axes){0}, &shape,
                                             or_else(counts, weight, 0))));
  return ir_map(c->graph, x->type, &(ir_axes){0}, total);
}

static ir_node *negative_log_likelihood(op_context *c) {
  return likelihood_loss(c, op_float_input(c, 0, 2));
}

static ir_node *cross_entropy(op_context *c) {
  c->outputs[1] = ir_normalize(op_float_input(c, 0, 2), 1, NORM_LOG_SOFTMAX, 0);
  return likelihood_loss(c, c->outputs[1]);
}

const op_row loss_ops[] = {
    {"NegativeLogLikelihoodLoss", negative_log_likelihood},
    {"SoftmaxCrossEntropyLoss", cross_entropy},
    {NULL},
};

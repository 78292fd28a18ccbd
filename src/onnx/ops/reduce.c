// Reductions and running sums.
#include <math.h>

#include "onnx/op.h"

typedef enum { SUM, MEAN, PROD, MIN, MAX, L1, L2, SUM_SQUARE, LOG_SUM, LOG_SUM_EXP } reduce_kind;

// Applies a float function; integers go through float64.
static sym call(scalar_op op, sym x) {
  return sym_apply(op, x->type == DTYPE_I64 ? sym_cast(x, DTYPE_F64) : x, NULL);
}

static ir_node *finish(const op_context *c, dtype type, ir_node *reduced, uint32_t axes,
                       sym value) {
  ir_node *result = ir_map(c->graph, type, &reduced->shape, sym_cast(value, type));
  ir_axes dropped = op_drop_axes(&result->shape, axes);
  return op_int(c, "keepdims", 1) ? result : ir_reshape(result, &dropped);
}

static ir_node *log_sum_exp(const op_context *c, ir_node *x, uint32_t axes) {
  dtype wide = dtype_is_float(x->type) ? dtype_widened(x->type) : DTYPE_F64;
  sym value = sym_cast(op_element(x), wide),
      peak = op_element(op_reduce(c, wide, OP_MAX, &x->shape, axes, value));
  peak = sym_select(sym_lt(call(OP_ABS, peak), sym_like(peak, INFINITY)), peak, sym_like(peak, 0));
  ir_node *sum = op_reduce(c, wide, OP_ADD, &x->shape, axes, call(OP_EXP, sym_sub(value, peak)));
  return finish(c, x->type, sum, axes, sym_add(call(OP_LOG, op_element(sum)), peak));
}

static ir_node *reduce(op_context *c) {
  ir_node *x = op_input(c, 0);
  reduce_kind kind = (reduce_kind)c->variant;
  uint32_t axes = op_axes(c, 1, x->shape.count, NULL);
  if (!axes && !op_int(c, "noop_with_empty_axes", 0)) axes = (1U << x->shape.count) - 1;
  if (kind == LOG_SUM_EXP) return log_sum_exp(c, x, axes);

  sym value = op_element(x);
  bool is_float = dtype_is_float(x->type);
  if (kind == L1) value = is_float ? call(OP_ABS, value) : sym_max(value, sym_scale(value, -1));
  if (kind == L2 || kind == SUM_SQUARE) value = sym_mul(value, value);
  scalar_op op = kind == PROD ? OP_MUL : kind == MIN ? OP_MIN : kind == MAX ? OP_MAX : OP_ADD;
  op_for_type(op, x->type);
  ir_node *total = op_reduce(c, value->type, op, &x->shape, axes, value);
  sym result = op_element(total), count = sym_cast(op_count(c, &x->shape, axes), x->type);
  if (kind == MEAN) result = sym_apply(is_float ? OP_DIV : OP_TRUNC_DIV, result, count);
  if (kind == L2 || kind == LOG_SUM) result = call(kind == L2 ? OP_SQRT : OP_LOG, result);
  // With no elements, the least and the greatest are those of the tensor's own type.
  if (kind == MIN && !is_float) result = sym_min(result, op_number(c, dtype_greatest(x->type)));
  if (kind == MAX && !is_float) result = sym_max(result, op_number(c, dtype_least(x->type)));
  return finish(c, x->type, total, axes, result);
}

// The first or last position of the extreme value. A NaN counts as the extreme.
static ir_node *position_of_extreme(const op_context *c, ir_node *x, int axis, scalar_op op,
                                    bool last) {
  sym value = op_element(x), size = x->shape.at[axis];
  op_require(c, sym_lt(op_number(c, 0), size), "picks from an axis of size {}", size, NULL);
  op_for_type(op, x->type);
  sym extreme = op_element(op_reduce(c, value->type, op, &x->shape, 1U << axis, value));
  sym found = sym_or(sym_eq(value, extreme), sym_not(sym_eq(value, value)));
  sym candidate =
      sym_select(found, sym_index(axis, size), last ? op_number(c, 0) : sym_offset(size, -1));
  return op_reduce(c, DTYPE_I64, last ? OP_MAX : OP_MIN, &x->shape, 1U << axis, candidate);
}

static ir_node *arg_extreme(op_context *c) {
  ir_node *x = op_input(c, 0);
  int axis = op_axis(op_int(c, "axis", 0), x->shape.count);
  ir_node *found =
      position_of_extreme(c, x, axis, (scalar_op)c->variant, op_int(c, "select_last_index", 0));
  return finish(c, DTYPE_I64, found, 1U << axis, op_element(found));
}

static ir_node *hardmax(op_context *c) {
  ir_node *x = op_float_input(c, 0, 1), *rows = x;
  int axis = op_axis(op_int(c, "axis", c->opset < 13 ? 1 : -1), x->shape.count);
  if (c->opset < 13) rows = op_merge_from(c, x, axis);
  sym best = op_element(position_of_extreme(c, rows, axis, OP_MAX, false));
  return ir_reshape(
      op_like(rows, sym_cast(sym_eq(best, sym_index(axis, rows->shape.at[axis])), x->type)),
      &x->shape);
}

// x along its last axis, reversed or not, and then moved `shift` places towards the end.
static ir_node *shifted(ir_node *x, bool reverse, int shift, scalar_op op) {
  ir_axes index = ir_positions(&x->shape, 0);
  int last = index.count - 1;
  index.at[last] = sym_offset(index.at[last], -shift);
  if (reverse) index.at[last] = sym_offset(sym_sub(x->shape.at[last], index.at[last]), -1);
  return op_like(
      x,
      ir_at_padded(x, &index, sym_constant(x->graph->module->pool, x->type, scalar_identity(op))));
}

static ir_node *cumulative(op_context *c) {
  ir_node *x = op_input(c, 0);
  int axis = op_axis(op_fix(c, op_scalar(c, 1)), x->shape.count), last = x->shape.count - 1;
  bool reverse = op_int(c, "reverse", 0);
  scalar_op op = op_for_type((scalar_op)c->variant, x->type);
  ir_node *running = ir_scan(
      op, shifted(ir_move_axis(x, axis, last), reverse, op_int(c, "exclusive", 0) != 0, op));
  return ir_move_axis(shifted(running, reverse, 0, op), last, axis);
}

const op_row reduce_ops[] = {
    {"ArgMax", arg_extreme, OP_MAX},
    {"ArgMin", arg_extreme, OP_MIN},
    {"CumProd", cumulative, OP_MUL},
    {"CumSum", cumulative, OP_ADD},
    {"Hardmax", hardmax},
    {"ReduceL1", reduce, L1},
    {"ReduceL2", reduce, L2},
    {"ReduceLogSum", reduce, LOG_SUM},
    {"ReduceLogSumExp", reduce, LOG_SUM_EXP},
    {"ReduceMax", reduce, MAX},
    {"ReduceMean", reduce, MEAN},
    {"ReduceMin", reduce, MIN},
    {"ReduceProd", reduce, PROD},
    {"ReduceSum", reduce, SUM},
    {"ReduceSumSquare", reduce, SUM_SQUARE},
    {NULL},
};

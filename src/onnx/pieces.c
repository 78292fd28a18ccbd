// Small pieces of IR that many operators are made of.
#include "onnx/op.h"

sym op_element(ir_node *x) {
  ir_axes index = ir_positions(&x->shape, 0);
  return ir_at(x, &index);
}

ir_node *op_like(const ir_node *x, sym value) {
  return ir_map(x->graph, x->type, &x->shape, value);
}

ir_node *op_typed(const ir_node *x, dtype type, sym value) {
  return ir_map(x->graph, type, &x->shape, value);
}

ir_node *op_cast(ir_node *x, dtype type) {
  return op_typed(x, type, op_convert(op_element(x), x->type, type));
}

ir_node *op_zeros(const op_context *c, dtype type, const ir_axes *shape) {
  return ir_map(c->graph, type, shape, sym_cast(op_number(c, 0), type));
}

ir_node *op_flat(ir_node *x) {
  return ir_reshape(x, &(ir_axes){1, {ir_size(x->graph->module->pool, &x->shape)}});
}

ir_node *op_pick(ir_node *x, int axis, sym position) {
  ir_axes shape = op_drop_axes(&x->shape, 1U << axis), index = {0};
  for (int k = 0; k < x->shape.count; k++)
    ir_push(&index, k == axis ? position : sym_index(k - (k > axis), x->shape.at[k]));
  return ir_map(x->graph, x->type, &shape, ir_at(x, &index));
}

ir_node *op_part(ir_node *x, int axis, sym start, sym size) {
  ir_axes shape = x->shape;
  shape.at[axis] = size;
  ir_axes index = ir_positions(&shape, 0);
  index.at[axis] = sym_add(index.at[axis], start);
  return ir_map(x->graph, x->type, &shape, ir_at(x, &index));
}

sym op_read_count(op_context *c, sym count) {
  ir_node *x = ir_map(c->graph, DTYPE_I64, &(ir_axes){0}, count);
  return sym_max(op_values(c, x).items[0], op_number(c, 0));
}

sym op_convert(sym value, dtype from, dtype to) {
  if (from == to) return value;
  if (to == DTYPE_BOOL) return sym_not(sym_eq(value, sym_like(value, 0)));
  sym result = sym_cast(value, to);
  if (from == DTYPE_U64 && dtype_is_float(to)) {
    sym high = sym_lt(value, sym_like(value, 0));
    result = sym_cast(sym_add(sym_cast(value, DTYPE_F64),
                              sym_mul(sym_cast(high, DTYPE_F64),
                                      sym_constant(value->pool, DTYPE_F64, (scalar){.f = 0x1p64}))),
                      to);
  }
  if (to == DTYPE_U64 && dtype_is_float(from)) {
    sym half = sym_like(value, 0x1p63);
    sym high = sym_offset(sym_cast(sym_sub(value, half), to), INT64_MIN);
    result = sym_select(sym_lt(value, half), result, high);
  }
  if (to == DTYPE_F16 || to == DTYPE_BF16)
    return sym_apply(to == DTYPE_F16 ? OP_ROUND_F16 : OP_ROUND_BF16, result, NULL);
  return result;
}

scalar_op op_for_type(scalar_op op, dtype type) {
  if (dtype_is_float(type)) return op;
  if (op == OP_ADD || op == OP_MUL) return op == OP_ADD ? OP_IADD : OP_IMUL;
  if (type == DTYPE_U64) op_unsupported("pliant does not support it on uint64");
  return op == OP_MIN ? OP_IMIN : OP_IMAX;
}

ir_node *op_reduce(const op_context *c, dtype type, scalar_op op, const ir_axes *shape,
                   uint32_t axes, sym value) {
  ir_axes kept = *shape, reduced = {0}, index = {0};
  for (int k = 0; k < shape->count; k++) {
    if (!(axes >> k & 1)) continue;
    index.at[k] = sym_index(shape->count + reduced.count, shape->at[k]);
    ir_push(&reduced, shape->at[k]);
    kept.at[k] = op_number(c, 1);
  }
  return ir_reduce(c->graph, type, op_for_type(op, type), &kept, &reduced,
                   sym_substitute(value, index.at));
}

sym op_count(const op_context *c, const ir_axes *shape, uint32_t axes) {
  ir_axes counted = op_drop_axes(shape, ~axes);
  return ir_size(c->pool, &counted);
}

ir_axes op_drop_axes(const ir_axes *shape, uint32_t axes) {
  ir_axes kept = {0};
  for (int k = 0; k < shape->count; k++)
    if (!(axes >> k & 1)) ir_push(&kept, shape->at[k]);
  return kept;
}

ir_axes op_slice_axes(const ir_axes *axes, int from, int to) {
  ir_axes part = {0};
  for (int k = from; k < to; k++) ir_push(&part, axes->at[k]);
  return part;
}

void op_append_axes(ir_axes *axes, const ir_axes *more) {
  for (int k = 0; k < more->count; k++) ir_push(axes, more->at[k]);
}

ir_node *op_merge_from(const op_context *c, ir_node *x, int axis) {
  ir_axes shape = op_slice_axes(&x->shape, 0, axis);
  ir_push(&shape, op_count(c, &x->shape, ~0U << axis));
  return ir_reshape(x, &shape);
}

ir_node *op_matmul(const op_context *c, ir_node *a, ir_node *b) {
  ir_axes batch_a = op_slice_axes(&a->shape, 0, a->shape.count - 2);
  ir_axes batch_b = op_slice_axes(&b->shape, 0, b->shape.count - 2), shape = batch_a;
  op_broadcast(c, &shape, &batch_b);
  ir_axes index_a = op_broadcast_index(c, &batch_a, &shape),
          index_b = op_broadcast_index(c, &batch_b, &shape);
  ir_axes inner = {1,
                   {op_same(c, a->shape.at[batch_a.count + 1], b->shape.at[batch_b.count],
                            "multiplies a matrix of {} columns by one of {} rows")}};
  ir_push(&shape, a->shape.at[batch_a.count]);
  ir_push(&shape, b->shape.at[batch_b.count + 1]);
  ir_axes position = ir_positions(&shape, 0);
  sym k = sym_index(shape.count, inner.at[0]);
  op_append_axes(&index_a, &(ir_axes){2, {position.at[shape.count - 2], k}});
  op_append_axes(&index_b, &(ir_axes){2, {k, position.at[shape.count - 1]}});
  return ir_contract(&shape, &inner, ir_load(a, &index_a), ir_load(b, &index_b), 0);
}

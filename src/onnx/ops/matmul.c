// Matrix products.
#include "onnx/op.h"

static ir_node *matmul(op_context *c) {
  ir_node *a = op_input_of_rank(c, 0, 1), *b = op_input_like(c, 1, a);
  bool row = a->shape.count == 1, column = op_input_of_rank(c, 1, 1)->shape.count == 1;
  if (row) a = ir_reshape(a, &(ir_axes){2, {op_number(c, 1), a->shape.at[0]}});
  if (column) b = ir_reshape(b, &(ir_axes){2, {b->shape.at[0], op_number(c, 1)}});
  ir_node *product = op_matmul(c, a, b);
  int last = product->shape.count - 1;
  ir_axes shape =
      op_drop_axes(&product->shape, (uint32_t)row << (last - 1) | (uint32_t)column << last);
  return ir_reshape(product, &shape);
}

static sym scaled(const op_context *c, sym x, const char *attribute) {
  double factor = op_float(c, attribute, 1);
  if (x->type != DTYPE_I64 || factor == 1) return sym_mul(x, sym_like(x, factor));
  return sym_cast(scaled(c, sym_cast(x, DTYPE_F64), attribute), DTYPE_I64);
}

static ir_node *gemm(op_context *c) {
  ir_node *a = op_input(c, 0), *b = op_input_like(c, 1, a);
  if (a->shape.count != 2 || b->shape.count != 2) op_fail("it needs two tensors of rank 2");
  ir_node *product = op_matmul(c, op_int(c, "transA", 0) ? ir_move_axis(a, 0, 1) : a,
                               op_int(c, "transB", 0) ? ir_move_axis(b, 0, 1) : b);
  sym value = scaled(c, op_element(product), "alpha");
  if (op_optional(c, 2) && op_float(c, "beta", 1) != 0)
    value = sym_add(value,
                    scaled(c, op_at_broadcast(c, op_input_like(c, 2, a), &product->shape), "beta"));
  return op_like(product, value);
}

const op_row matmul_ops[] = {{"Gemm", gemm}, {"MatMul", matmul}, {NULL}};

// Products and convolutions of 8-bit integers, exactly, on the float kernels.
#include "onnx/ops/formula.h"

enum { MATMUL, CONV };

// Input k, one number or one for each position of an axis, shaped to broadcast along that axis.
// `after` is how many axes follow it.
static ir_node *along(const op_context *c, int k, int after) {
  ir_node *x = op_input(c, k);
  if (x->shape.count != 1) return x;
  ir_axes shape = x->shape;
  if (sym_is_int(shape.at[0], 1)) return ir_reshape(x, &(ir_axes){0});
  while (after--) ir_push(&shape, op_number(c, 1));
  return ir_reshape(x, &shape);
}

static bool is_all_zero(const ir_node *x) {
  for (int64_t k = 0; x->kind == IR_CONSTANT && k < ir_static_size(&x->shape); k++)
    if (dtype_load(x->type, x->data, k).i) return false;
  return x->kind == IR_CONSTANT;
}

static ir_node *centered(const op_context *c, int k, int zero_point, int after) {
  ir_node *x = op_input_of_rank(c, k, c->variant == CONV ? 3 : 1);
  if (x->type != DTYPE_U8 && x->type != DTYPE_I8)
    op_unsupported("pliant does not support it on %s", dtype_name(x->type));
  if (!op_optional(c, zero_point) || is_all_zero(op_input_like(c, zero_point, x))) return x;
  sym zero = op_at_broadcast(c, along(c, zero_point, x->shape.count > 1 ? after : 0), &x->shape);
  return op_typed(x, DTYPE_I16, sym_sub(op_element(x), zero));
}

// Whether sums of `depth` products of a digit of this many bits and an element of b fit float32's
// 24 bits.
static sym is_exact(const op_context *c, sym depth, int bits, const ir_node *b) {
  return sym_le(depth, op_number(c, (1 << (24 - bits)) / (b->type == DTYPE_I8 ? 128 : 255)));
}

// The deeper the sums, the more digits the first operand is cut into, with a product for each.
static ir_node *product(op_context *c, int a_at, int a_zero, int b_at, int b_zero) {
  bool is_conv = c->variant == CONV;
  ir_node *a = centered(c, a_at, a_zero, !is_conv);
  ir_node *b =
      centered(c, b_at, b_zero, is_conv ? op_input_of_rank(c, b_at, 3)->shape.count - 1 : 0);
  sym depth = is_conv ? op_count(c, &b->shape, ~1U) : a->shape.at[a->shape.count - 1];
  int bits = sym_is_int(is_exact(c, depth, 8, b), 1) ? 8 : 4;
  if (sym_is_int(is_exact(c, depth, 4, b), 0)) bits = 2;
  dtype type = rules_prefer(c->graph->rules, is_exact(c, depth, bits, b), c->node->name)
                   ? DTYPE_F32
                   : DTYPE_F64;
  if (type == DTYPE_F64) bits = 8;
  sym total = op_number(c, 0), rest = op_element(a), base = op_number(c, 1 << bits);
  ir_node *y = NULL;
  for (int first = 0; first < 8; first += bits) {
    sym digit = first + bits < 8 ? bits_of(rest, 0, bits) : rest;
    y = OP(c, is_conv ? "Conv" : "MatMul", NULL, op_typed(a, type, sym_cast(digit, type)),
           op_cast(b, type));
    total = sym_add(total, sym_scale(sym_cast(op_element(y), DTYPE_I64), 1 << first));
    rest = sym_div(rest, base);
  }
  return op_typed(y, DTYPE_I32, total);
}

static ir_node *integer_product(op_context *c) { return product(c, 0, 2, 1, 3); }

static sym scale_at(const op_context *c, int k, int after, const ir_node *y) {
  op_float_input(c, k, 0);
  return as_float(op_at_broadcast(c, along(c, k, after), &y->shape));
}

static ir_node *quantized_product(op_context *c) {
  enum { A, A_SCALE, A_ZERO, B, B_SCALE, B_ZERO, Y_SCALE, Y_ZERO, BIAS };
  ir_node *y = product(c, A, A_ZERO, B, B_ZERO);
  int rows = c->variant == MATMUL, columns = rows ? 0 : y->shape.count - 2;
  sym sum = op_element(y);
  if (op_optional(c, BIAS) && op_index_input(c, BIAS))
    sum = sym_add(sum, op_at_broadcast(c, along(c, BIAS, columns), &y->shape));
  sym factor = over(sym_mul(scale_at(c, A_SCALE, rows, y), scale_at(c, B_SCALE, columns, y)),
                    scale_at(c, Y_SCALE, rows, y));
  dtype type = op_index_input(c, Y_ZERO)->type;
  sym value = sym_add(call(OP_ROUND, sym_mul(as_float(sum), factor)),
                      as_float(op_at_broadcast(c, along(c, Y_ZERO, rows), &y->shape)));
  value = between(value, (double)dtype_least(type), (double)dtype_greatest(type));
  return op_typed(y, type, sym_cast(value, DTYPE_I64));
}

static ir_node *rescaled(op_context *c, ir_node *y, sym a_scale, int b_scale, int bias) {
  sym value = sym_mul(as_float(op_element(y)), sym_mul(a_scale, scale_at(c, b_scale, 0, y)));
  if (op_optional(c, bias)) value = sym_add(value, scale_at(c, bias, 0, y));
  return op_typed(y, c->inputs[b_scale]->type, sym_cast(value, c->inputs[b_scale]->type));
}

static ir_node *product_to_float(op_context *c) {
  enum { A, B, A_SCALE, B_SCALE, A_ZERO, B_ZERO, BIAS };
  ir_node *y = product(c, A, A_ZERO, B, B_ZERO);
  return rescaled(c, y, scale_at(c, A_SCALE, 1, y), B_SCALE, BIAS);
}

static ir_node *dynamic_product(op_context *c) {
  enum { A, B, B_SCALE, B_ZERO, BIAS };
  ir_node *a = op_input(c, A), *const *q = OP_ALL(c, "DynamicQuantizeLinear", "", a);
  ir_node *y = OP(c, "MatMulInteger", "", q[0], op_input(c, B), q[2], op_optional(c, B_ZERO));
  return rescaled(c, y, op_element(q[1]), B_SCALE, BIAS);
}

const op_row integer_ops[] = {
    {"ConvInteger", integer_product, CONV},
    {"MatMulInteger", integer_product, MATMUL},
    {"QLinearConv", quantized_product, CONV},
    {"QLinearMatMul", quantized_product, MATMUL},
    {"com.microsoft.DynamicQuantizeMatMul", dynamic_product, MATMUL},
    {"com.microsoft.MatMulIntegerToFloat", product_to_float, MATMUL},
    {NULL},
};

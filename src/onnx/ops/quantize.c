// Between floats and the small types that stand for them with a scale and a zero point.
#include "onnx/ops/coded.h"

// The scale or zero point, input k, of each element of x: one in all, one along an axis, or one for
// each block of that axis.
static sym parameter(const op_context *c, int k, const ir_node *x) {
  ir_node *p = op_input(c, k);
  int64_t block = op_int(c, "block_size", 0);
  if (!p->shape.count || (!block && (ir_static_size(&p->shape) == 1 || !x->shape.count ||
                                     (c->opset < 13 && !*c->node->domain))))
    return coded_read(op_only_element(c, p), p->type);
  ir_axes shape = x->shape, index = ir_positions(&shape, 0);
  int64_t named = op_int(c, "axis", 1);
  if (!block && !op_attribute(c, "axis") && shape.count == 1) named = 0;
  int axis = op_axis(named, shape.count);
  if (block) {
    sym size = op_number(c, op_positive(c, "block_size", 0));
    shape.at[axis] = sym_ceil_div(shape.at[axis], size);
    index.at[axis] = sym_div(index.at[axis], size);
    return coded_read(ir_at(op_shaped(c, k, &shape), &index), p->type);
  }
  shape = *AXES(op_ranked(c, k, 1)->shape.at[0]);
  while (shape.count < x->shape.count - axis) ir_push(&shape, op_number(c, 1));
  return coded_read(op_at_broadcast(c, ir_reshape(p, &shape), &x->shape), p->type);
}

static dtype named_type(const op_context *c, const char *attribute, dtype fallback) {
  return op_int(c, attribute, 0) ? op_dtype(c, attribute, fallback) : fallback;
}

static ir_node *quantize(op_context *c) {
  ir_node *x = op_input(c, 0), *zero_point = op_optional(c, 2);
  dtype type = zero_point ? zero_point->type : named_type(c, "output_dtype", DTYPE_U8);
  dtype precision = named_type(c, "precision", op_input(c, 1)->type);
  if (!dtype_is_float(precision)) precision = DTYPE_F32;
  if (dtype_is_float(type) || dtype_size(type) > 4) op_fail("it cannot make %s", dtype_name(type));
  sym value = op_convert(coded_read(op_element(x), x->type), x->type, precision);
  value = over(value, sym_cast(parameter(c, 1, x), precision));
  value = op_convert(value, value->type, precision);
  int64_t least, greatest;
  bool is_integer = coded_integer_range(type, &least, &greatest);
  if (is_integer) value = call(OP_ROUND, dtype_size(type) == 4 ? as_double(value) : value);
  if (zero_point) value = sym_add(value, sym_cast(parameter(c, 2, x), value->type));
  if (is_integer) value = between(value, (double)least, (double)greatest);
  return op_typed(x, type, coded_write(c, value, type));
}

static ir_node *dequantize(op_context *c) {
  ir_node *x = op_input(c, 0), *scale = op_input(c, 1);
  dtype type = named_type(c, "output_dtype", dtype_is_float(scale->type) ? scale->type : DTYPE_F32);
  if (!dtype_is_float(type)) op_fail("it cannot make %s", dtype_name(type));
  sym value = coded_read(op_element(x), x->type);
  if (op_optional(c, 2) && op_input_like(c, 2, x)) value = sym_sub(value, parameter(c, 2, x));
  value = sym_mul(as_float(value), as_float(parameter(c, 1, x)));
  return op_typed(x, type, op_convert(value, DTYPE_F32, type));
}

static ir_node *dynamic_quantize(op_context *c) {
  ir_node *x = op_cast(op_float_input(c, 0, 0), DTYPE_F32);
  sym zero = as_float(op_number(c, 0));
  sym least = sym_min(op_element(OP(c, "ReduceMin", "keepdims=0", x)), zero);
  sym greatest = sym_max(op_element(OP(c, "ReduceMax", "keepdims=0", x)), zero);
  sym step = over(sym_sub(greatest, least), sym_like(zero, 255));
  ir_node *scale = ir_map(c->graph, DTYPE_F32, &(ir_axes){0},
                          or_else(sym_not(sym_eq(least, greatest)), step, 1));
  sym offset = between(call(OP_NEG, over(least, op_element(scale))), 0, 255);
  c->outputs[1] = scale;
  c->outputs[2] = op_typed(scale, DTYPE_U8, whole(OP_ROUND, offset));
  return OP(c, "QuantizeLinear", "", x, scale, c->outputs[2]);
}

// Element `position` of a row of numbers that are packed into bytes.
static sym packed_number(ir_node *rows, sym row, sym position, int bits) {
  sym per_byte = sym_int(row->pool, 8 / bits);
  sym byte = AT(rows, row, sym_div(position, per_byte));
  return bits_of(sym_apply(OP_SHIFT_RIGHT, byte, sym_scale(sym_mod(position, per_byte), bits)), 0,
                 bits);
}

// Input k as a matrix, whatever shape it is given in.
static ir_node *as_rows(const op_context *c, int k, sym rows, sym length) {
  ir_node *x = op_input(c, k);
  op_same(c, ir_size(c->pool, &x->shape), sym_mul(rows, length),
          "is given {} numbers where it takes {}");
  return ir_reshape(x, AXES(rows, length));
}

static ir_node *matmul_n_bits(op_context *c) {
  enum { A, B, SCALES, ZERO_POINTS, GROUPS, BIAS };
  ir_node *a = op_float_input(c, A, 1), *zero_points = op_optional(c, ZERO_POINTS);
  int bits = (int)op_positive(c, "bits", 4);
  int64_t depth = op_positive(c, "K", 0), block = op_positive(c, "block_size", 0),
          blocks = ceil_div(depth, block);
  if (bits != 2 && bits != 4 && bits != 8) op_unsupported("pliant does not support %d bits", bits);
  if (op_optional(c, GROUPS)) op_unsupported("pliant does not support g_idx");
  if (op_int(c, "weight_prepacked", 0)) op_unsupported("pliant does not support weight_prepacked");
  if (op_input(c, B)->type != DTYPE_U8 || block * bits % 8)
    op_fail("its blocks must be whole bytes of uint8");
  sym columns = op_number(c, op_positive(c, "N", 0)), count = op_number(c, blocks);
  ir_axes shape = {2, {op_number(c, depth), columns}}, at = ir_positions(&shape, 0);
  sym n = at.at[1], group = sym_div(at.at[0], op_number(c, block));
  sym zero = as_float(op_number(c, 1 << (bits - 1)));
  if (zero_points && zero_points->type == DTYPE_U8)
    zero = packed_number(as_rows(c, ZERO_POINTS, columns, op_number(c, ceil_div(blocks * bits, 8))),
                         n, group, bits);
  else if (zero_points)
    zero = AT(as_rows(c, ZERO_POINTS, columns, count), n, group);
  sym code = packed_number(as_rows(c, B, columns, op_number(c, blocks * block * bits / 8)), n,
                           at.at[0], bits);
  sym weight = sym_mul(sym_sub(as_float(code), as_float(zero)),
                       as_float(AT(as_rows(c, SCALES, columns, count), n, group)));
  ir_node *y = OP(c, "MatMul", "", a, ir_map(c->graph, a->type, &shape, sym_cast(weight, a->type)));
  return op_shaped(c, BIAS, AXES(columns)) ? OP(c, "Add", "", y, c->inputs[BIAS]) : y;
}

const op_row quantize_ops[] = {
    {"DequantizeLinear", dequantize, .takes = TAKES_CODED},
    {"DynamicQuantizeLinear", dynamic_quantize},
    {"QuantizeLinear", quantize, .takes = TAKES_CODED},
    {"com.microsoft.DequantizeLinear", dequantize, .takes = TAKES_CODED},
    {"com.microsoft.MatMulNBits", matmul_n_bits},
    {"com.microsoft.QuantizeLinear", quantize, .takes = TAKES_CODED},
    {NULL},
};

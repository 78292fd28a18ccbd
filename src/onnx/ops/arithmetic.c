// Element-wise arithmetic, comparisons, logic and casts.
#include <math.h>

#include "onnx/op.h"

// Broadcasts all inputs together, and gives each one's element.
static sym *broadcast_inputs(op_context *c, int least, ir_axes *shape) {
  int count = (int)max64(c->node->inputs.count, least);
  *shape = op_input(c, 0)->shape;
  for (int k = 1; k < count; k++) op_broadcast(c, shape, &op_input(c, k)->shape);
  sym *values = NEW(c->arena, sym, count);
  for (int k = 0; k < count; k++) {
    ir_axes index = op_broadcast_index(c, &c->inputs[k]->shape, shape);
    values[k] = ir_at(c->inputs[k], &index);
  }
  return values;
}

// uint64 is held as int64 bits. Flipping the top bit, both ways, makes the two orders agree.
static sym ordered(dtype type, sym x) {
  return type == DTYPE_U64 ? sym_apply(OP_XOR, x, sym_int(x->pool, INT64_MIN)) : x;
}

static sym unsigned_quotient(sym a, sym b) {
  sym one = sym_like(a, 1);
  sym estimate = sym_scale(sym_apply(OP_TRUNC_DIV, sym_apply(OP_SHIFT_RIGHT, a, one), b), 2);
  estimate = sym_select(sym_lt(b, sym_like(b, 0)), sym_like(b, 0), estimate);
  sym rest = sym_sub(a, sym_mul(estimate, b));
  return sym_add(estimate, sym_le(ordered(DTYPE_U64, b), ordered(DTYPE_U64, rest)));
}

static sym quotient(const op_context *c, dtype type, sym a, sym b) {
  if (dtype_is_float(type)) return sym_apply(OP_DIV, a, b);
  if (sym_is_uniform(b))
    op_require(c, sym_not(sym_eq(b, op_number(c, 0))), "divides by {}", b, NULL);
  return type == DTYPE_U64 ? unsigned_quotient(a, b) : sym_apply(OP_TRUNC_DIV, a, b);
}

static sym remainder_of(const op_context *c, dtype type, sym a, sym b) {
  bool truncate = op_int(c, "fmod", 0);
  if (dtype_is_float(type)) {
    sym r = sym_apply(OP_FMOD, a, b), zero = sym_like(a, 0);
    sym opposite = sym_apply(OP_XOR, sym_lt(r, zero), sym_lt(b, zero));
    return truncate ? r : sym_select(sym_and(opposite, sym_not(sym_eq(r, zero))), sym_add(r, b), r);
  }
  sym whole = quotient(c, type, a, b);
  return truncate || type == DTYPE_U64 ? sym_sub(a, sym_mul(whole, b)) : sym_mod(a, b);
}

static sym combine(const op_context *c, dtype type, sym a, sym b) {
  static const char *const directions[] = {"LEFT", "RIGHT", NULL};
  scalar_op op = (scalar_op)c->variant;
  if (op >= OP_IADD && dtype_is_float(type)) op_fail("it cannot take %s", dtype_name(type));
  switch (op) {
  case OP_DIV: return quotient(c, type, a, b);
  case OP_FMOD: return remainder_of(c, type, a, b);
  case OP_MIN:
  case OP_MAX: return ordered(type, sym_apply(op, ordered(type, a), ordered(type, b)));
  case OP_SHIFT_LEFT:
    return sym_apply(op_choice(c, "direction", directions) ? OP_SHIFT_RIGHT : op, a, b);
  default: return sym_apply(op, a, b);
  }
}

static ir_node *fold(op_context *c, int least) {
  ir_axes shape;
  sym *values = broadcast_inputs(c, least, &shape), result = values[0];
  for (int k = 1; k < c->node->inputs.count; k++)
    result = combine(c, op_input_like(c, k, c->inputs[0])->type, result, values[k]);
  return ir_map(c->graph, c->inputs[0]->type, &shape, result);
}

static ir_node *binary(op_context *c) { return fold(c, 2); }
static ir_node *variadic(op_context *c) { return fold(c, 1); }

static ir_node *mean(op_context *c) {
  op_float_input(c, 0, 0);
  ir_node *sum = variadic(c);
  sym total = op_element(sum);
  return op_like(sum, sym_apply(OP_DIV, total, sym_like(total, c->node->inputs.count)));
}

static ir_node *power(op_context *c) {
  ir_axes shape;
  sym *v = broadcast_inputs(c, 2, &shape), result;
  dtype type = c->inputs[0]->type;
  if (dtype_is_float(type))
    result = sym_apply(OP_POW, v[0], sym_cast(v[1], type));
  else if (v[1]->type == DTYPE_I64)
    result = sym_apply(OP_IPOW, v[0], v[1]);
  else
    result =
        sym_cast(sym_apply(OP_POW, sym_cast(v[0], DTYPE_F64), sym_cast(v[1], DTYPE_F64)), type);
  return ir_map(c->graph, type, &shape, result);
}

// A negative variant swaps the operands.
static ir_node *compare(op_context *c) {
  ir_axes shape;
  sym *v = broadcast_inputs(c, 2, &shape);
  dtype type = op_input_like(c, 1, c->inputs[0])->type;
  bool swap = c->variant < 0;
  scalar_op op = (scalar_op)(swap ? -c->variant : c->variant);
  return ir_map(c->graph, DTYPE_BOOL, &shape,
                sym_apply(op, ordered(type, v[swap]), ordered(type, v[!swap])));
}

static ir_node *where(op_context *c) {
  ir_axes shape;
  sym *v = broadcast_inputs(c, 3, &shape),
      condition = op_convert(v[0], c->inputs[0]->type, DTYPE_BOOL);
  return ir_map(c->graph, op_input_like(c, 2, c->inputs[1])->type, &shape,
                sym_select(condition, v[1], v[2]));
}

static ir_node *float_function(op_context *c) {
  ir_node *x = op_input(c, 0);
  sym value = op_element(x);
  dtype wide = dtype_is_float(x->type) ? x->type : DTYPE_F64;
  return op_like(x,
                 sym_cast(sym_apply((scalar_op)c->variant, sym_cast(value, wide), NULL), x->type));
}

static ir_node *negate(op_context *c) {
  ir_node *x = op_input(c, 0);
  if (dtype_is_float(x->type)) return float_function(c);
  sym value = op_element(x), negative = sym_scale(value, -1);
  if (c->variant == OP_NEG) return op_like(x, negative);
  return x->type == DTYPE_U64 ? x : op_like(x, sym_max(value, negative));
}

static ir_node *sign(op_context *c) {
  ir_node *x = op_input(c, 0);
  sym value = op_element(x), zero = sym_like(value, 0), one = sym_like(value, 1);
  sym below = x->type == DTYPE_U64 ? one : sym_like(value, -1);
  return op_like(
      x, sym_select(sym_lt(zero, value), one, sym_select(sym_lt(value, zero), below, value)));
}

static ir_node *reciprocal(op_context *c) {
  sym value = op_element(op_float_input(c, 0, 0));
  return op_like(c->inputs[0], sym_apply(OP_DIV, sym_like(value, 1), value));
}

static ir_node *invert(op_context *c) {
  ir_node *x = op_index_input(c, 0);
  return op_like(x, sym_offset(sym_scale(op_element(x), -1), x->type == DTYPE_BOOL ? 1 : -1));
}

static ir_node *is_nan(op_context *c) {
  sym value = op_element(op_float_input(c, 0, 0));
  return ir_map(c->graph, DTYPE_BOOL, &c->inputs[0]->shape, sym_not(sym_eq(value, value)));
}

static ir_node *is_inf(op_context *c) {
  sym value = op_element(op_float_input(c, 0, 0)), found = op_number(c, 0);
  if (op_int(c, "detect_negative", 1)) found = sym_eq(value, sym_like(value, -INFINITY));
  if (op_int(c, "detect_positive", 1))
    found = sym_or(found, sym_eq(value, sym_like(value, INFINITY)));
  return ir_map(c->graph, DTYPE_BOOL, &c->inputs[0]->shape, found);
}

static ir_node *clip(op_context *c) {
  ir_node *x = op_input(c, 0);
  sym value = ordered(x->type, op_element(x));
  for (int side = 0; side < 2; side++) {
    const char *name = side ? "max" : "min";
    sym bound = op_attribute(c, name) ? sym_like(value, op_float(c, name, 0)) : NULL;
    if (op_optional(c, 1 + side)) bound = op_only_element(c, op_input_like(c, 1 + side, x));
    if (bound) value = sym_apply(side ? OP_MIN : OP_MAX, value, ordered(x->type, bound));
  }
  return op_like(x, ordered(x->type, value));
}

const op_row arithmetic_ops[] = {
    {"Abs", negate, OP_ABS},
    {"Acos", float_function, OP_ACOS},
    {"Acosh", float_function, OP_ACOSH},
    {"Add", binary, OP_ADD},
    {"And", binary, OP_AND},
    {"Asin", float_function, OP_ASIN},
    {"Asinh", float_function, OP_ASINH},
    {"Atan", float_function, OP_ATAN},
    {"Atanh", float_function, OP_ATANH},
    {"BitShift", binary, OP_SHIFT_LEFT},
    {"BitwiseAnd", binary, OP_AND},
    {"BitwiseNot", invert},
    {"BitwiseOr", binary, OP_OR},
    {"BitwiseXor", binary, OP_XOR},
    {"Ceil", float_function, OP_CEIL},
    {"Clip", clip},
    {"Cos", float_function, OP_COS},
    {"Cosh", float_function, OP_COSH},
    {"Div", binary, OP_DIV},
    {"Equal", compare, OP_EQ},
    {"Erf", float_function, OP_ERF},
    {"Exp", float_function, OP_EXP},
    {"Floor", float_function, OP_FLOOR},
    {"Greater", compare, -OP_LT},
    {"GreaterOrEqual", compare, -OP_LE},
    {"IsInf", is_inf},
    {"IsNaN", is_nan},
    {"Less", compare, OP_LT},
    {"LessOrEqual", compare, OP_LE},
    {"Log", float_function, OP_LOG},
    {"Max", variadic, OP_MAX},
    {"Mean", mean, OP_ADD},
    {"Min", variadic, OP_MIN},
    {"Mod", binary, OP_FMOD},
    {"Mul", binary, OP_MUL},
    {"Neg", negate, OP_NEG},
    {"Not", invert},
    {"Or", binary, OP_OR},
    {"Pow", power},
    {"Reciprocal", reciprocal},
    {"Round", float_function, OP_ROUND},
    {"Sigmoid", float_function, OP_SIGMOID},
    {"Sign", sign},
    {"Sin", float_function, OP_SIN},
    {"Sinh", float_function, OP_SINH},
    {"Sqrt", float_function, OP_SQRT},
    {"Sub", binary, OP_SUB},
    {"Sum", variadic, OP_ADD},
    {"Tan", float_function, OP_TAN},
    {"Tanh", float_function, OP_TANH},
    {"Where", where},
    {"Xor", binary, OP_XOR},
    {NULL},
};

// Operators that make a tensor from nothing but a shape, and those that draw random numbers.
#include <math.h>

#include "base/hash.h"
#include "onnx/op.h"

static ir_node *constant(op_context *c) {
  if (c->node->attributes.count != 1) op_fail("it must have one attribute");
  const onnx_attribute *value = c->node->attributes.items;
  if (value->tensor) return op_constant(c->graph, value->tensor);
  bool floats = op_attribute(c, "value_floats"), ints = op_attribute(c, "value_ints");
  ir_axes length = {1, {op_number(c, floats ? value->floats.count : value->ints.count)}},
          none = {0};
  if (floats) return ir_constant(c->graph, DTYPE_F32, &length, value->floats.items);
  if (ints) return ir_constant(c->graph, DTYPE_I64, &length, value->ints.items);
  if (op_attribute(c, "value_int"))
    return ir_map(c->graph, DTYPE_I64, &none, op_number(c, op_int(c, "value_int", 0)));
  if (!op_attribute(c, "value_float"))
    op_unsupported("pliant does not support its attribute %s", value->name);
  return ir_map(c->graph, DTYPE_F32, &none,
                sym_constant(c->pool, DTYPE_F32, (scalar){.f = op_float(c, "value_float", 0)}));
}

static ir_axes given_shape(op_context *c, int input) {
  sym_list sizes = op_ints(c, input, "shape");
  ir_axes shape = {0};
  EACH(size, sizes) ir_push(&shape, op_nonnegative(c, *size));
  return shape;
}

static ir_node *constant_of_shape(op_context *c) {
  op_input(c, 0);
  ir_axes shape = given_shape(c, 0);
  const onnx_attribute *value = op_attribute(c, "value");
  if (!value || !value->tensor)
    return ir_map(c->graph, DTYPE_F32, &shape, sym_cast(op_number(c, 0), DTYPE_F32));
  ir_node *fill = op_constant(c->graph, value->tensor);
  return ir_map(c->graph, fill->type, &shape, op_only_element(c, fill));
}

// Exporters count in floats too. A size that fits a float's mantissa comes back unchanged.
static sym whole_steps(const op_context *c, sym steps) {
  if (sym_is_op(steps, OP_CAST) && steps->args[0]->type == DTYPE_I64) {
    sym count = steps->args[0];
    if (rules_prefer(c->graph->rules, sym_le(count, op_number(c, 1 << 24)), c->node->name))
      return count;
  }
  return sym_cast(sym_apply(OP_CEIL, steps, NULL), DTYPE_I64);
}

static ir_node *range(op_context *c) {
  dtype type = op_input_like(c, 1, op_input_like(c, 2, op_input(c, 0)))->type;
  op_input_like(c, 0, c->inputs[1]);
  sym start = op_scalar(c, 0), span = sym_sub(op_scalar(c, 1), start), delta = op_scalar(c, 2),
      count;
  op_require(c, sym_not(sym_eq(delta, sym_like(delta, 0))), "has a step of 0", NULL, NULL);
  if (dtype_is_float(type))
    count =
        whole_steps(c, delta == sym_like(delta, 1) ? span
                                                   : sym_apply(OP_DIV, sym_cast(span, DTYPE_F64),
                                                               sym_cast(delta, DTYPE_F64)));
  else
    count = delta->lo > 0 ? sym_ceil_div(span, delta)
                          : sym_scale(sym_div(sym_scale(span, -1), delta), -1);
  ir_axes shape = {1, {sym_max(count, op_number(c, 0))}};
  return ir_map(c->graph, type, &shape,
                sym_add(start, sym_mul(sym_cast(sym_index(0, shape.at[0]), type), delta)));
}

static ir_node *eye_like(op_context *c) {
  ir_node *x = op_input(c, 0);
  if (x->shape.count != 2) op_fail("it needs a tensor of rank 2");
  dtype type = op_dtype(c, "dtype", x->type);
  ir_axes at = ir_positions(&x->shape, 0);
  return ir_map(
      c->graph, type, &x->shape,
      sym_cast(sym_eq(sym_sub(at.at[1], at.at[0]), op_number(c, op_int(c, "k", 0))), type));
}

enum { NORMAL = 1, LIKE = 2, BERNOULLI = 4 };

// 24 of the bits, from `shift` up, as a float in [0, 1).
static sym unit_float(const op_context *c, sym bits, int shift, dtype type) {
  sym part =
      sym_and(sym_apply(OP_SHIFT_RIGHT, bits, op_number(c, shift)), op_number(c, (1 << 24) - 1));
  sym value = sym_cast(part, type);
  return sym_mul(value, sym_like(value, 0x1p-24));
}

static sym standard_normal(const op_context *c, sym bits, dtype type) {
  sym u = unit_float(c, bits, 0, type), v = unit_float(c, bits, 32, type);
  sym radius = sym_apply(
      OP_SQRT, sym_mul(sym_apply(OP_LOG, sym_sub(sym_like(u, 1), u), NULL), sym_like(u, -2)), NULL);
  return sym_mul(radius, sym_apply(OP_COS, sym_mul(v, sym_like(v, 2 * M_PI)), NULL));
}

static sym random_bits_at(const op_context *c, const ir_axes *shape) {
  ir_axes position = ir_positions(shape, 0);
  uint64_t stream =
      hash_mix((uint64_t)c->node->ordinal, (uint64_t)(scalar){.f = op_float(c, "seed", 0)}.i);
  sym key = sym_apply(OP_RANDOM, c->scope->random_key, op_number(c, (int64_t)stream));
  return sym_apply(OP_RANDOM, key, ir_flatten_index(c->pool, shape, &position));
}

static ir_node *dropout(op_context *c) {
  ir_node *x = op_input(c, 0);
  dtype mask = c->opset < 10 ? x->type : DTYPE_BOOL;
  c->outputs[1] = op_typed(x, mask, sym_cast(op_number(c, 1), mask));
  sym training = op_optional(c, 2) ? op_only_element(c, op_index_input(c, 2)) : op_number(c, 0);
  if (sym_is_int(training, 0)) return x;
  sym value = op_element(op_float_input(c, 0, 0)), one = sym_like(value, 1),
      zero = sym_like(value, 0);
  sym ratio = op_optional(c, 1) ? sym_cast(op_only_element(c, c->inputs[1]), x->type)
                                : sym_like(value, 0.5);
  ratio = sym_select(training, ratio, zero);
  sym kept = sym_le(ratio, unit_float(c, random_bits_at(c, &x->shape), 0, x->type));
  c->outputs[1] = op_typed(x, mask, sym_cast(kept, mask));
  return op_like(x, sym_select(kept, sym_apply(OP_DIV, value, sym_sub(one, ratio)), zero));
}

// A draw's class is how many of the running sums of the chances it has passed.
static ir_node *multinomial(op_context *c) {
  ir_node *x = op_float_input(c, 0, op_ranked(c, 0, 2)->shape.count);
  ir_node *running = ir_scan(OP_ADD, ir_normalize(op_cast(x, DTYPE_F32), 1, NORM_SOFTMAX, 0));
  sym classes = x->shape.at[1], row = sym_index(0, x->shape.at[0]);
  op_require(c, sym_lt(op_number(c, 0), classes), "draws from {} classes", classes, NULL);
  ir_axes shape = {2, {x->shape.at[0], op_number(c, op_positive(c, "sample_size", 1))}};
  sym draw = sym_mul(unit_float(c, random_bits_at(c, &shape), 0, DTYPE_F32),
                     AT(running, row, sym_offset(classes, -1)));
  sym others = sym_offset(classes, -1),
      passed = sym_le(AT(running, row, sym_index(2, others)), draw);
  return op_cast(ir_reduce(c->graph, DTYPE_I64, OP_IADD, &shape, AXES(others), passed),
                 op_dtype(c, "dtype", DTYPE_I32));
}

static ir_node *random_tensor(op_context *c) {
  ir_node *like = c->variant & LIKE ? op_input(c, 0) : NULL;
  ir_axes shape = like ? like->shape : given_shape(c, -1);
  dtype type = op_dtype(c, "dtype", like ? like->type : DTYPE_F32);
  sym bits = random_bits_at(c, &shape);
  if (c->variant & BERNOULLI) {
    sym chance = op_element(op_float_input(c, 0, 0));
    return ir_map(c->graph, type, &shape,
                  sym_cast(sym_lt(unit_float(c, bits, 0, chance->type), chance), type));
  }
  if (!dtype_is_float(type)) op_fail("it cannot make %s", dtype_name(type));
  bool normal = c->variant & NORMAL;
  sym value = normal ? standard_normal(c, bits, type) : unit_float(c, bits, 0, type);
  double offset = op_float(c, normal ? "mean" : "low", 0);
  double scale = normal ? op_float(c, "scale", 1) : op_float(c, "high", 1) - offset;
  return ir_map(c->graph, type, &shape,
                sym_add(sym_mul(value, sym_like(value, scale)), sym_like(value, offset)));
}

const op_row generate_ops[] = {
    {"Bernoulli", random_tensor, LIKE | BERNOULLI},
    {"Constant", constant},
    {"ConstantOfShape", constant_of_shape},
    {"Dropout", dropout},
    {"EyeLike", eye_like},
    {"Multinomial", multinomial},
    {"RandomNormal", random_tensor, NORMAL},
    {"RandomNormalLike", random_tensor, NORMAL | LIKE},
    {"RandomUniform", random_tensor},
    {"RandomUniformLike", random_tensor, LIKE},
    {"Range", range},
    {NULL},
};

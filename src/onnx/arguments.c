// The inputs and attributes of an operator, checked.
#include <string.h>

#include "onnx/op.h"

ir_node *op_optional(const op_context *c, int k) {
  return k >= 0 && k < c->node->inputs.count ? c->inputs[k] : NULL;
}

ir_node *op_input(const op_context *c, int k) {
  ir_node *x = op_optional(c, k);
  if (!x) op_fail("its input %d is missing", k);
  return x;
}

ir_node *op_input_of_rank(const op_context *c, int k, int least) {
  ir_node *x = op_input(c, k);
  if (x->shape.count < least)
    op_fail("its input %s has rank %d, and needs %d or more", c->node->inputs.items[k],
            x->shape.count, least);
  return x;
}

static ir_node *typed(const op_context *c, int k, bool fits, const char *wanted) {
  if (!fits)
    op_fail("its input %s is %s, but must be %s", c->node->inputs.items[k],
            dtype_name(c->inputs[k]->type), wanted);
  return c->inputs[k];
}

ir_node *op_float_input(const op_context *c, int k, int least_rank) {
  return typed(c, k, dtype_is_float(op_input_of_rank(c, k, least_rank)->type), "a float");
}

ir_node *op_index_input(const op_context *c, int k) {
  dtype type = op_input(c, k)->type;
  return typed(c, k, dtype_size(type) && !dtype_is_float(type) && !dtype_coded_bits(type),
               "an integer");
}

ir_node *op_input_like(const op_context *c, int k, const ir_node *like) {
  return typed(c, k, op_input(c, k)->type == like->type, dtype_name(like->type));
}

ir_node *op_ranked(const op_context *c, int k, int rank) {
  ir_node *x = op_input(c, k);
  if (x->shape.count != rank)
    op_fail("its input %s has rank %d, and needs %d", c->node->inputs.items[k], x->shape.count,
            rank);
  return x;
}

ir_node *op_shaped(const op_context *c, int k, const ir_axes *shape) {
  if (!op_optional(c, k)) return NULL;
  ir_node *x = op_ranked(c, k, shape->count);
  for (int d = 0; d < shape->count; d++)
    if (shape->at[d])
      op_same(c, x->shape.at[d], shape->at[d], "is given a size of {} where it takes {}");
  return x;
}

bool op_wants_output(const op_context *c, int k) {
  return k < c->node->outputs.count && *c->node->outputs.items[k];
}

const onnx_attribute *op_attribute(const op_context *c, const char *name) {
  return onnx_find_attribute(c->node, name);
}

// Writers may leave out a number that is 0.
int64_t op_int(const op_context *c, const char *name, int64_t fallback) {
  const onnx_attribute *attribute = op_attribute(c, name);
  if (!attribute) return fallback;
  return attribute->ints.count ? attribute->ints.items[0] : 0;
}

double op_float(const op_context *c, const char *name, double fallback) {
  const onnx_attribute *attribute = op_attribute(c, name);
  if (!attribute) return fallback;
  return attribute->floats.count ? attribute->floats.items[0] : (double)op_int(c, name, 0);
}

int op_choice(const op_context *c, const char *name, const char *const *choices) {
  const onnx_attribute *attribute = op_attribute(c, name);
  if (!attribute || !*attribute->string) return 0;
  for (int k = 0; choices[k]; k++)
    if (!strcmp(choices[k], attribute->string)) return k;
  op_unsupported("pliant does not support %s = %s", name, attribute->string);
}

int64_t op_positive(const op_context *c, const char *name, int64_t fallback) {
  int64_t value = op_int(c, name, fallback);
  if (value < 1 || value > INT32_MAX)
    op_fail("its %s is %lld, which is out of range", name, (long long)value);
  return value;
}

const onnx_graph *op_body(const op_context *c, const char *name, int inputs) {
  const onnx_attribute *attribute = op_attribute(c, name);
  if (!attribute || !attribute->graph) op_fail("it has no %s", name);
  if (attribute->graph->inputs.count != inputs)
    op_fail("its %s takes %d inputs, and needs %d", name, attribute->graph->inputs.count, inputs);
  return attribute->graph;
}

dtype op_dtype(const op_context *c, const char *name, dtype fallback) {
  dtype type = dtype_from_number((uint64_t)op_int(c, name, fallback));
  if (!dtype_size(type) || (dtype_coded_bits(type) && !(op_find(c->node)->takes & TAKES_CODED)))
    op_unsupported("pliant does not support the type %s", dtype_name(type));
  return type;
}

int64_t op_fix(const op_context *c, sym e) {
  return rules_fix(c->graph->rules, sym_cast(e, DTYPE_I64), c->node->name).i;
}

sym op_variable(op_context *c, dtype type, int64_t least, const char *name) {
  sym_key key = {KEY_NODE, c->node->ordinal, (*c->variables)++, least, type};
  return sym_var(c->pool, (sym_variable){key, name, -1, .late = true, .type = dtype_widened(type),
                                         .lo = least, .hi = type == DTYPE_BOOL ? 1 : INT64_MAX});
}

sym_list op_values(op_context *c, ir_node *x) {
  if (!dtype_size(x->type) || dtype_coded_bits(x->type))
    op_fail("it needs a tensor of plain numbers where it is given %s", x->origin);
  int64_t count = op_fix(c, ir_size(c->pool, &x->shape));
  if (count < 0 || count > MAX_READ)
    op_unsupported("it takes its sizes from %lld numbers; the limit is %d", (long long)count,
                   MAX_READ);
  const sym *known = x->elements ? x->elements : x->variables;
  if (known) return (sym_list){arena_copy(c->arena, known, (size_t)count, sizeof(sym)), (int)count};
  sym_list values = {0};
  for (int64_t k = 0; k < count; k++) {
    if (x->kind == IR_CONSTANT) {
      PUSH(c->arena, values, sym_constant(c->pool, x->type, dtype_load(x->type, x->data, k)));
      continue;
    }
    const char *name =
        arena_printf(c->arena, count > 1 ? "value(%s, %d)" : "value(%s)", x->origin, (int)k);
    PUSH(c->arena, values, op_variable(c, x->type, x->type == DTYPE_BOOL ? 0 : INT64_MIN, name));
  }
  if (x->kind == IR_CONSTANT || !count) return values;
  x->variables = arena_copy(c->arena, values.items, (size_t)count, sizeof(sym));
  ir_node *read = ir_add(c->graph, (ir_node){.kind = IR_READ, .shape = {1, {op_number(c, count)}}});
  PUSH(c->arena, read->operands, x);
  return values;
}

sym op_scalar(op_context *c, int k) {
  sym_list values = op_values(c, op_input(c, k));
  if (values.count != 1) op_fail("its input %s must hold one number", c->node->inputs.items[k]);
  return values.items[0];
}

sym_list op_ints(op_context *c, int k, const char *attribute) {
  if (op_optional(c, k)) return op_values(c, op_index_input(c, k));
  sym_list values = {0};
  const onnx_attribute *found = attribute ? op_attribute(c, attribute) : NULL;
  if (found)
    EACH(value, found->ints) PUSH(c->arena, values, op_number(c, *value));
  return values;
}

uint32_t op_axes(op_context *c, int k, int rank, int_list *in_order) {
  uint32_t axes = 0;
  sym_list values = op_ints(c, k, "axes");
  EACH(value, values) {
    int axis = op_axis(op_fix(c, *value), rank);
    if (in_order && axes >> axis & 1) op_fail("it names axis %d twice", axis);
    if (in_order) PUSH(c->arena, *in_order, axis);
    axes |= 1U << axis;
  }
  return axes;
}

sym op_only_element(const op_context *c, ir_node *x) {
  ir_axes index = {0};
  for (int k = 0; k < x->shape.count; k++) {
    op_same(c, x->shape.at[k], op_number(c, 1), "is given {} numbers where it takes {}");
    ir_push(&index, op_number(c, 0));
  }
  return ir_at(x, &index);
}

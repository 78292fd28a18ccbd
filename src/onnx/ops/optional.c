// Optionals, and the nodes that stand where a model's input or output is a sequence or an optional.
#include "onnx/bundle.h"
#include "onnx/ops/formula.h"

static const onnx_value *declared_type(const op_context *c) {
  const onnx_attribute *attribute = op_attribute(c, "type");
  if (!attribute || !attribute->declared) op_fail("it has no type");
  const onnx_value *value = attribute->declared;
  if (value->kind || !dtype_size(value->type))
    op_unsupported("pliant does not support the type %s",
                   value->kind ? value->kind : dtype_name(value->type));
  return value;
}

static ir_node *truth(const op_context *c, bool value) {
  return ir_map(c->graph, DTYPE_BOOL, &(ir_axes){0}, op_number(c, value));
}

static ir_node *wrap(const op_context *c, ir_node *present, ir_node *content) {
  return bundle_new(c->graph,
                    (bundle){.is_optional = true, .present = present, .content = content});
}

static const bundle *as_optional(const ir_node *x) {
  return bundle_of(x) && bundle_of(x)->is_optional ? bundle_of(x) : NULL;
}

static ir_node *optional(op_context *c) {
  if (op_optional(c, 0) && as_optional(c->inputs[0])) op_fail("its input is already an optional");
  if (op_optional(c, 0)) return wrap(c, truth(c, true), c->inputs[0]);
  const onnx_value *value = declared_type(c);
  ir_axes shape = {0};
  while (shape.count < value->dims.count) ir_push(&shape, op_number(c, 0));
  return wrap(c, truth(c, false),
              value->is_sequence ? bundle_list(c->graph, value->type, (ir_nodes){0})
                                 : op_zeros(c, value->type, &shape));
}

static ir_node *has_element(op_context *c) {
  ir_node *x = op_optional(c, 0);
  return x && as_optional(x) ? as_optional(x)->present : truth(c, x);
}

static ir_node *get_element(op_context *c) {
  const bundle *b = as_optional(op_input(c, 0));
  if (!b) return c->inputs[0];
  op_require(c, op_values(c, b->present).items[0], "takes the element of an empty optional", NULL,
             NULL);
  return b->content;
}

// A caller's sequence must keep to what the model declares, and hold as much as its shapes say.
static void check_sequence(op_context *c, const bundle *b) {
  sym count = b->shapes->shape.at[0], row = sym_index(0, count);
  sym fits = op_number(c, 1), size = as_double(fits);
  for (int k = 0; k < MAX_RANK; k++) {
    sym length = AT(b->shapes, row, op_number(c, k)), absent = is_exactly(length, -1);
    sym wanted = k < b->common.count ? b->common.at[k] : NULL;
    size = sym_mul(size, as_double(or_else(sym_not(absent), length, 1)));
    if (b->rank < 0)
      fits = sym_and(fits, is_above(length, -2));
    else
      fits = sym_and(fits, k >= b->rank ? absent
                           : wanted     ? sym_eq(length, wanted)
                                        : is_above(length, -1));
  }
  ir_node *total = ir_reduce(c->graph, DTYPE_F64, OP_ADD, &(ir_axes){0}, AXES(count),
                             or_else(fits, size, 0x1p70));
  op_require(c, sym_eq(op_values(c, total).items[0], as_double(b->values->shape.at[0])),
             "is a sequence whose shapes must be as declared, and add up to its {} values",
             b->values->shape.at[0], NULL);
}

static ir_node *join(op_context *c) {
  const onnx_value *value = declared_type(c);
  int first = value->is_optional;
  ir_node *x = op_input(c, first);
  if (value->is_sequence) {
    op_index_input(c, first + 1);
    bundle b = {.values = op_ranked(c, first, 1),
                .shapes = op_shaped(c, first + 1, AXES(NULL, op_number(c, MAX_RANK))),
                .type = x->type,
                .rank = value->has_shape ? value->dims.count : RANK_MIXED};
    if (b.rank > MAX_RANK) op_unsupported("it has rank %d; the limit is %d", b.rank, MAX_RANK);
    EACH(dim, value->dims) ir_push(&b.common, dim->size < 0 ? NULL : op_number(c, dim->size));
    check_sequence(c, &b);
    x = bundle_new(c->graph, b);
  }
  return value->is_optional ? wrap(c, op_ranked(c, 0, 0), x) : x;
}

static ir_node *split(op_context *c) {
  const onnx_value *value = declared_type(c);
  ir_node *x = op_input(c, 0);
  if (value->is_optional != (as_optional(x) != NULL))
    x = OP(c, value->is_optional ? "Optional" : "OptionalGetElement", "", x);
  ir_nodes parts = {0};
  bundle_split(c, x, &parts);
  if (parts.count != c->node->outputs.count)
    op_fail("it is not of the kind that it is declared as");
  for (int k = 0; k < parts.count; k++) c->outputs[k] = parts.items[k];
  return c->outputs[0];
}

const op_row optional_ops[] = {
    {"Optional", optional, .takes = TAKES_ANY},
    {"OptionalGetElement", get_element, .takes = TAKES_ANY},
    {"OptionalHasElement", has_element, .takes = TAKES_ANY},
    {"pliant.Join", join, .takes = TAKES_CODED},
    {"pliant.Split", split, .takes = TAKES_ANY},
    {NULL},
};

// Changes of type.
#include "onnx/ops/coded.h"
#include "onnx/ops/region.h"

static ir_node *cast(op_context *c) {
  ir_node *x = op_input(c, 0);
  dtype type = c->variant ? op_input(c, 1)->type : op_dtype(c, "to", DTYPE_NONE);
  if (type == x->type || (!dtype_coded_bits(x->type) && !dtype_coded_bits(type)))
    return op_cast(x, type);
  sym number = coded_read(op_element(x), x->type);
  if (x->type == DTYPE_U64 && dtype_coded_bits(type) == 8)
    number = op_convert(number, x->type, DTYPE_F64);
  return op_typed(x, type, coded_write(c, number, type));
}

static int width_of(dtype type) {
  return dtype_coded_bits(type) ? dtype_coded_bits(type) : 8 * (int)dtype_size(type);
}

// Expressions see only a float's value, and not all of a NaN's bits. An If hands on its region's
// memory as it is, so the type can change there.
static ir_node *bit_cast(op_context *c) {
  ir_node *x = op_input(c, 0);
  dtype type = op_dtype(c, "to", DTYPE_NONE);
  if (width_of(type) != width_of(x->type))
    op_fail("%s and %s differ in width", dtype_name(x->type), dtype_name(type));
  if (type == x->type) return x;
  if (type == DTYPE_BOOL) return op_cast(x, type);
  if (!dtype_is_float(type) && !dtype_is_float(x->type)) return op_typed(x, type, op_element(x));
  ir_node *node = region_start(c, IR_IF);
  node->control->condition = op_number(c, 1);
  PUSH(c->arena, node->operands, x);
  for (int k = 0; k < 2; k++) {
    ir_graph *g = region_open(c, node, k, NULL)->graph;
    PUSH(c->arena, g->outputs, g->inputs.items[0]);
  }
  return region_yield(c, region_finish(c, node), type, x->shape);
}

const op_row cast_ops[] = {
    {"BitCast", bit_cast, .takes = TAKES_CODED},
    {"Cast", cast, false, TAKES_CODED},
    {"CastLike", cast, true, TAKES_CODED},
    {NULL},
};

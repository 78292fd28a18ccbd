// Sequences of tensors. A list stays one while positions are constants, and is packed otherwise.
#include "onnx/bundle.h"
#include "onnx/ops/formula.h"

// A split into more pieces than this is packed.
enum { LONGEST_LIST = 256 };

static const bundle *sequence_input(op_context *c, int k) {
  const bundle *b = bundle_of(op_input(c, k));
  if (b && b->is_optional) b = bundle_of(OP(c, "OptionalGetElement", "", c->inputs[k]));
  if (!b) op_fail("its input %s must be a sequence", c->node->inputs.items[k]);
  return b;
}

static sym length_of(const op_context *c, const bundle *b) {
  return b->values ? b->shapes->shape.at[0] : op_number(c, b->items.count);
}

// Input k as a position from the front. `beyond` is 1 if it may lie just past the end.
static sym position_of(op_context *c, int k, const bundle *b, int beyond) {
  sym length = length_of(c, b), i = sym_offset(length, beyond - 1);
  if (op_optional(c, k) && op_index_input(c, k)) i = op_scalar(c, k);
  op_require(c, sym_and(sym_le(sym_scale(length, -1), i), sym_lt(i, sym_offset(length, beyond))),
             "takes position {} of a sequence of {}", i, length);
  return sym_select(is_below(i, 0), sym_add(i, length), i);
}

static bool is_listed(const bundle *b, sym i, int beyond) {
  return !b->values && sym_is_const(i) && i->value.i >= 0 && i->value.i < b->items.count + beyond;
}

// The size along an axis of the tensor in a row, or 1 if it has no such axis.
static sym size_at(const op_context *c, const bundle *b, sym row, int axis) {
  if (axis < b->common.count && b->common.at[axis]) return b->common.at[axis];
  sym size = AT(b->shapes, row, op_number(c, axis));
  return b->rank >= 0 ? size : or_else(is_above(size, -1), size, 1);
}

// How many values come before tensor i.
static sym start_of(const op_context *c, const bundle *b, sym i) {
  sym row = sym_index(0, i), size = op_number(c, 1);
  for (int k = 0; k < (b->rank < 0 ? MAX_RANK : b->rank); k++)
    size = sym_mul(size, size_at(c, b, row, k));
  if (sym_is_uniform(size)) return sym_mul(size, i);
  return op_element(ir_reduce(c->graph, DTYPE_I64, OP_IADD, &(ir_axes){0}, AXES(i), size));
}

static int known_rank(const bundle *b) {
  if (b->rank == RANK_MIXED)
    op_unsupported("pliant does not support it on a sequence whose tensors have no one known rank");
  return b->rank < 0 ? 0 : b->rank;
}

// The shape of tensor i. Sizes that are not common to all are read back.
static ir_axes shape_at(op_context *c, const bundle *b, sym i) {
  ir_axes shape = {known_rank(b)};
  sym_list read = {0};
  for (int k = 0; k < shape.count; k++) {
    shape.at[k] = b->common.at[k];
    if (!shape.at[k] && !read.count) read = op_values(c, op_pick(b->shapes, 0, i));
    if (!shape.at[k]) shape.at[k] = sym_max(read.items[k], op_number(c, 0));
  }
  return shape;
}

static ir_node *empty(op_context *c) {
  return bundle_list(c->graph, op_dtype(c, "dtype", DTYPE_F32), (ir_nodes){0});
}

static ir_node *construct(op_context *c) {
  ir_nodes items = {0};
  for (int k = 0; k < c->node->inputs.count; k++) PUSH(c->arena, items, op_input(c, k));
  return bundle_list(c->graph, op_input(c, 0)->type, items);
}

static ir_node *length(op_context *c) {
  return ir_map(c->graph, DTYPE_I64, &(ir_axes){0}, length_of(c, sequence_input(c, 0)));
}

static ir_node *at(op_context *c) {
  const bundle *b = sequence_input(c, 0);
  op_input(c, 1);
  sym i = position_of(c, 1, b, 0);
  if (is_listed(b, i, 0)) return b->items.items[i->value.i];
  b = bundle_packed(c, b);
  ir_axes shape = shape_at(c, b, i), index = ir_positions(&shape, 0);
  return ir_map(
      c->graph, b->type, &shape,
      AT(b->values, sym_add(start_of(c, b, i), ir_flatten_index(c->pool, &shape, &index))));
}

// x, with what lies from `from` up to `to` on its first axis replaced by `middle`.
static ir_node *spliced(op_context *c, ir_node *x, sym from, sym to, ir_node *middle) {
  sym zero = op_number(c, 0);
  return OP(c, "Concat", "axis=0", op_part(x, 0, zero, from), middle,
            op_part(x, 0, to, sym_max(sym_sub(x->shape.at[0], to), zero)));
}

static sym read_start(op_context *c, const bundle *b, sym i) {
  return i == length_of(c, b) ? b->values->shape.at[0] : op_read_count(c, start_of(c, b, i));
}

// SequenceInsert if the variant is 1, and SequenceErase if it is 0.
static ir_node *edit(op_context *c) {
  int inserts = c->variant;
  const bundle *b = sequence_input(c, 0);
  ir_nodes added = {0}, items = {0};
  if (inserts) PUSH(c->arena, added, op_input(c, 1));
  ir_node *middle = bundle_list(c->graph, b->type, added);
  sym i = position_of(c, 1 + inserts, b, inserts), after = sym_offset(i, !inserts);
  if (is_listed(b, i, inserts)) {
    for (int k = 0; k < i->value.i; k++) PUSH(c->arena, items, b->items.items[k]);
    EACH(x, added) PUSH(c->arena, items, *x);
    for (int64_t k = after->value.i; k < b->items.count; k++)
      PUSH(c->arena, items, b->items.items[k]);
    return bundle_list(c->graph, b->type, items);
  }
  b = bundle_packed(c, b);
  const bundle *packed = bundle_packed(c, bundle_of(middle));
  sym from = read_start(c, b, i), to = inserts ? from : read_start(c, b, after);
  ir_node *const *parts = (ir_node *[]){spliced(c, b->values, from, to, packed->values),
                                        spliced(c, b->shapes, i, after, packed->shapes)};
  return bundle_join(bundle_cover(bundle_new(c->graph, *b), middle), &parts);
}

// Where each element of a tensor lies among the packed values of its pieces, which have these
// lengths along an axis. The tensor's positions are loop axes from `first`.
static sym packed_position(const op_context *c, const ir_axes *shape, int axis, ir_node *lengths,
                           int first) {
  ir_node *ends = ir_scan(OP_IADD, lengths);
  sym total = shape->at[axis], end = AT(ends, sym_index(1, lengths->shape.at[0]));
  sym inside = sym_and(is_above(end, -1), sym_lt(end, total));
  ir_node *marks = ir_scatter(op_zeros(c, DTYPE_I64, AXES(total)), OP_IADD, &lengths->shape,
                              AXES(or_else(inside, end, -1)), op_number(c, 1));
  ir_axes index = ir_positions(shape, first), own = *shape;
  sym piece = AT(ir_scan(OP_IADD, marks), index.at[axis]);
  own.at[axis] = AT(lengths, piece);
  sym start = sym_sub(AT(ends, piece), own.at[axis]);
  index.at[axis] = sym_sub(index.at[axis], start);
  ir_axes across = own;
  across.at[axis] = start;
  return sym_add(ir_size(c->pool, &across), ir_flatten_index(c->pool, &own, &index));
}

// One number about all the rows of a sequence, read back.
static sym read_over(op_context *c, scalar_op op, sym count, sym value) {
  return op_values(c, ir_reduce(c->graph, DTYPE_I64, op, &(ir_axes){0}, AXES(count), value))
      .items[0];
}

static ir_node *piece_lengths(op_context *c, sym total) {
  ir_node *given = op_optional(c, 1) ? op_cast(op_index_input(c, 1), DTYPE_I64) : NULL;
  if (given && given->shape.count) {
    sym count = op_ranked(c, 1, 1)->shape.at[0],
        least = read_over(c, OP_IMIN, count, op_element(given));
    op_require(c, is_above(least, -1), "would make a piece of size {}", least, NULL);
    op_same(c, total, read_over(c, OP_IADD, count, op_element(given)),
            "splits {} elements into parts that add up to {}");
    return given;
  }
  sym step = given ? op_scalar(c, 1) : op_number(c, 1);
  op_require(c, is_above(step, 0), "would make pieces of size {}", step, NULL);
  step = sym_max(step, op_number(c, 1));
  sym count = sym_ceil_div(total, step);
  return ir_map(c->graph, DTYPE_I64, AXES(count),
                sym_min(step, sym_sub(total, sym_mul(sym_index(0, count), step))));
}

static ir_node *split_to_list(op_context *c, ir_node *x, int axis, ir_node *lengths, bool drops) {
  ir_nodes items = {0};
  sym_list sizes = op_values(c, lengths);
  sym start = op_number(c, 0);
  EACH(size, sizes) {
    PUSH(c->arena, items,
         drops ? op_pick(x, axis, start) : op_part(x, axis, start, op_nonnegative(c, *size)));
    start = sym_add(start, *size);
  }
  return bundle_list(c->graph, x->type, items);
}

static ir_node *split(op_context *c) {
  ir_node *x = op_input(c, 0);
  int axis = op_axis(op_int(c, "axis", 0), x->shape.count);
  bool by_one = !op_optional(c, 1), drops = by_one && !op_int(c, "keepdims", 1);
  ir_node *lengths = piece_lengths(c, x->shape.at[axis]);
  sym count = lengths->shape.at[0], width = op_number(c, MAX_RANK), row = op_number(c, -1);
  if (sym_is_const(count) && count->value.i <= LONGEST_LIST)
    return split_to_list(c, x, axis, lengths, drops);
  bundle b = {.type = x->type, .common = x->shape};
  b.common.at[axis] = by_one ? op_number(c, 1) : AT(lengths, sym_index(0, count));
  b.common = op_drop_axes(&b.common, (uint32_t)drops << axis);
  b.rank = b.common.count;
  for (int k = 0; k < b.rank; k++) {
    row = sym_select(is_exactly(sym_index(1, width), k), b.common.at[k], row);
    if (!sym_is_uniform(b.common.at[k]) || b.common.at[k]->flags & SYM_HAS_LATE)
      b.common.at[k] = NULL;
  }
  b.shapes = ir_map(c->graph, DTYPE_I64, AXES(count, width), row);
  ir_axes source = ir_positions(&x->shape, 1);
  if (by_one || !axis)
    b.values = op_flat(ir_move_axis(x, axis, 0));
  else
    b.values =
        ir_scatter(op_zeros(c, x->type, AXES(ir_size(c->pool, &x->shape))), OP_NONE, &x->shape,
                   AXES(packed_position(c, &x->shape, axis, lengths, 1)), ir_at(x, &source));
  return bundle_new(c->graph, b);
}

static ir_node *concat_list(op_context *c, const bundle *b, int axis, bool stacks) {
  ir_nodes items = {0};
  EACH(x, b->items)
    PUSH(c->arena, items,
         stacks ? OP(c, "Unsqueeze", arena_printf(c->arena, "axes=%d", axis), *x) : *x);
  return *op_call(c, "Concat", NULL, items.count, items.items);
}

static ir_node *concat(op_context *c) {
  const bundle *b = sequence_input(c, 0);
  sym count = length_of(c, b), row = sym_index(0, count), zero = op_number(c, 0);
  op_require(c, is_above(count, 0), "joins a sequence of {} tensors", count, NULL);
  bool stacks = op_int(c, "new_axis", 0);
  int axis = op_axis(op_int(c, "axis", 0), known_rank(b) + stacks);
  if (!b->values) return concat_list(c, b, axis, stacks);
  ir_axes shape = shape_at(c, b, zero);
  sym differs = zero;
  for (int k = 0; k < shape.count; k++)
    if (stacks || k != axis)
      differs = sym_or(differs, sym_not(sym_eq(size_at(c, b, row, k), shape.at[k])));
  if (differs != zero)
    op_require(c, is_exactly(read_over(c, OP_IADD, count, differs), 0),
               "joins tensors whose other sizes must be equal", NULL, NULL);
  if (stacks) {
    ir_axes stacked = {1, {count}};
    op_append_axes(&stacked, &shape);
    return ir_move_axis(ir_reshape(b->values, &stacked), 0, axis);
  }
  sym size = size_at(c, b, row, axis);
  shape.at[axis] = sym_is_uniform(size) ? sym_mul(size, count)
                                        : sym_max(read_over(c, OP_IADD, count, size), zero);
  if (!axis) return ir_reshape(b->values, &shape);
  ir_node *lengths = ir_map(c->graph, DTYPE_I64, AXES(count), size);
  return ir_map(c->graph, b->type, &shape,
                AT(b->values, packed_position(c, &shape, axis, lengths, 0)));
}

// Adds a node to a graph that is being written, and returns the name of its output.
static const char *write_node(op_context *c, onnx_graph *g, const char *op, const char *a,
                              const char *b, const char *output) {
  onnx_node node = {c->node->name, op, "", "",
                    .ordinal = -(c->node->ordinal * (1LL << 32) + g->nodes.count + 1)};
  PUSH(c->arena, node.inputs, a);
  PUSH(c->arena, node.inputs, b);
  PUSH(c->arena, node.outputs, output);
  PUSH(c->arena, g->nodes, node);
  return output;
}

// SequenceMap is a Loop whose body is the given one, between SequenceAt and SequenceInsert.
static ir_node *map_over(op_context *c) {
  const onnx_graph *each = op_body(c, "body", c->node->inputs.count);
  int results = c->node->outputs.count;
  if (each->outputs.count != results) op_fail("it and its body differ in their number of outputs");
  sym count = length_of(c, sequence_input(c, 0));
  onnx_graph *body = NEW(c->arena, onnx_graph, 1);
  body->initializers = each->initializers;
  const char *trip = arena_printf(c->arena, "%s:trip", c->node->name),
             *again = arena_printf(c->arena, "%s:again", c->node->name);
  PUSH(c->arena, body->inputs, (onnx_value){trip});
  PUSH(c->arena, body->inputs, (onnx_value){again});
  PUSH(c->arena, body->outputs, (onnx_value){again});
  scope outer = {c->scope, c->graph, c->scope->model, .random_key = c->scope->random_key};
  for (int k = 0; k < each->inputs.count; k++) {
    const char *name = arena_printf(c->arena, "%s:input %d", c->node->name, k);
    bool is_sequence = bundle_of(op_input(c, k));
    if (is_sequence)
      op_same(c, count, length_of(c, sequence_input(c, k)), "pairs sequences of {} and {}");
    scope_define(&outer, name, c->inputs[k]);
    write_node(c, body, is_sequence ? "SequenceAt" : "Identity", name, trip,
               each->inputs.items[k].name);
  }
  EACH(node, each->nodes) PUSH(c->arena, body->nodes, *node);
  onnx_node node = {
      c->node->name, "Loop", "", "", .outputs = c->node->outputs, .ordinal = c->node->ordinal};
  PUSH(c->arena, node.attributes, (onnx_attribute){"body", "", .graph = body});
  op_context loop = *c;
  loop.scope = &outer;
  loop.node = &node;
  loop.inputs = NEW(c->arena, ir_node *, 2 + results);
  loop.inputs[0] = ir_map(c->graph, DTYPE_I64, &(ir_axes){0}, count);
  for (int k = 0; k < 2 + results; k++) PUSH(c->arena, node.inputs, c->node->name);
  for (int k = 0; k < results; k++) {
    const onnx_value *made = &each->outputs.items[k];
    if (!dtype_size(made->type)) op_fail("its body does not declare the type of %s", made->name);
    const char *before = arena_printf(c->arena, "%s:output %d", c->node->name, k);
    loop.inputs[2 + k] = bundle_list(c->graph, made->type, (ir_nodes){0});
    PUSH(c->arena, body->inputs, (onnx_value){before});
    PUSH(c->arena, body->outputs,
         (onnx_value){write_node(c, body, "SequenceInsert", before, made->name,
                                 arena_printf(c->arena, "%s, longer", before))});
  }
  return op_find(&node)->lower(&loop);
}

const op_row sequence_ops[] = {
    {"ConcatFromSequence", concat, .takes = TAKES_BUNDLES},
    {"SequenceAt", at, .takes = TAKES_BUNDLES},
    {"SequenceConstruct", construct},
    {"SequenceEmpty", empty},
    {"SequenceErase", edit, 0, TAKES_BUNDLES},
    {"SequenceInsert", edit, 1, TAKES_BUNDLES},
    {"SequenceLength", length, .takes = TAKES_BUNDLES},
    {"SequenceMap", map_over, .takes = TAKES_BUNDLES},
    {"SplitToSequence", split},
    {NULL},
};

// Operators whose indices come from data.
#include "onnx/op.h"

static ir_node *gather(op_context *c) {
  ir_node *x = op_input(c, 0), *indices = op_index_input(c, 1);
  int axis = op_axis(op_int(c, "axis", 0), x->shape.count), picked = indices->shape.count;
  ir_axes shape = op_slice_axes(&x->shape, 0, axis),
          after = op_slice_axes(&x->shape, axis + 1, x->shape.count);
  op_append_axes(&shape, &indices->shape);
  op_append_axes(&shape, &after);
  ir_axes position = ir_positions(&shape, 0), which = op_slice_axes(&position, axis, axis + picked);
  ir_axes index = op_slice_axes(&position, 0, axis),
          rest = op_slice_axes(&position, axis + picked, shape.count);
  ir_push(&index, op_checked(c, 1, ir_at(indices, &which), x->shape.at[axis],
                             ir_size(c->pool, &indices->shape)));
  op_append_axes(&index, &rest);
  return ir_map(c->graph, x->type, &shape, ir_at(x, &index));
}

// The element of input 0 that input 1 picks along one axis, over loop axes from `first`.
static ir_axes element_index(op_context *c, int first) {
  ir_node *x = op_input(c, 0), *indices = op_index_input(c, 1);
  int axis = op_axis(op_int(c, "axis", 0), x->shape.count);
  if (indices->shape.count != x->shape.count) op_fail("its data and indices differ in rank");
  for (int k = 0; k < x->shape.count; k++)
    if (k != axis)
      op_require(c, sym_le(indices->shape.at[k], x->shape.at[k]),
                 "has {} indices across an axis of size {}", indices->shape.at[k], x->shape.at[k]);
  ir_axes index = ir_positions(&indices->shape, first);
  index.at[axis] = op_checked(c, 1, ir_at(indices, &index), x->shape.at[axis],
                              ir_size(c->pool, &indices->shape));
  return index;
}

static ir_node *gather_elements(op_context *c) {
  ir_axes index = element_index(c, 0);
  return ir_map(c->graph, c->inputs[0]->type, &c->inputs[1]->shape, ir_at(c->inputs[0], &index));
}

// The slices of input 0 that the rows of input 1 name. Sets their shape, and returns their index
// over loop axes from `first`.
static ir_axes slice_index(op_context *c, int first, ir_axes *shape) {
  ir_node *x = op_input(c, 0), *indices = op_index_input(c, 1);
  int outer = op_input_of_rank(c, 1, 1)->shape.count - 1;
  int64_t shared = op_int(c, "batch_dims", 0), named = op_fix(c, indices->shape.at[outer]);
  if (shared < 0 || shared > outer || shared + named > x->shape.count)
    op_fail("its indices name more axes than its data has");
  *shape = op_slice_axes(&indices->shape, 0, outer);
  for (int k = 0; k < shared; k++)
    op_same(c, x->shape.at[k], shape->at[k], "pairs batches of {} and {}");
  ir_axes after = op_slice_axes(&x->shape, (int)(shared + named), x->shape.count);
  op_append_axes(shape, &after);
  ir_axes position = ir_positions(shape, first), index = op_slice_axes(&position, 0, (int)shared);
  for (int64_t k = 0; k < named; k++) {
    ir_axes which = op_slice_axes(&position, 0, outer);
    ir_push(&which, op_number(c, k));
    ir_push(&index, op_checked(c, 1, ir_at(indices, &which), x->shape.at[shared + k],
                               ir_size(c->pool, &indices->shape)));
  }
  ir_axes rest = op_slice_axes(&position, outer, shape->count);
  op_append_axes(&index, &rest);
  return index;
}

static ir_node *gather_nd(op_context *c) {
  ir_axes shape, index = slice_index(c, 0, &shape);
  return ir_map(c->graph, c->inputs[0]->type, &shape, ir_at(c->inputs[0], &index));
}

static ir_node *scatter(op_context *c) {
  static const char *const names[] = {"none", "add", "mul", "min", "max", NULL};
  static const scalar_op ops[] = {OP_NONE, OP_ADD, OP_MUL, OP_MIN, OP_MAX};
  ir_node *x = op_input(c, 0), *updates = op_input_like(c, 2, x);
  ir_axes domain = op_input(c, 1)->shape;
  ir_axes index =
      c->variant ? slice_index(c, x->shape.count, &domain) : element_index(c, x->shape.count);
  if (updates->shape.count != domain.count)
    op_fail("its updates have rank %d, and need %d", updates->shape.count, domain.count);
  for (int k = 0; k < domain.count; k++)
    op_same(c, updates->shape.at[k], domain.at[k], "has {} updates for {} places");
  scalar_op op = ops[op_choice(c, "reduction", names)];
  ir_axes position = ir_positions(&domain, x->shape.count);
  ir_node *y =
      ir_scatter(x, op ? op_for_type(op, x->type) : op, &domain, &index, ir_at(updates, &position));
  y->may_collide = true;
  return y;
}

// A running count says where each position goes.
ir_node *op_nonzero(op_context *c, ir_node *x) {
  ir_axes flat = {1, {ir_size(c->pool, &x->shape)}};
  ir_node *mask =
      ir_map(c->graph, DTYPE_BOOL, &x->shape, op_convert(op_element(x), x->type, DTYPE_BOOL));
  mask = ir_reshape(mask, &flat);
  ir_node *running = ir_scan(OP_IADD, ir_map(c->graph, DTYPE_I64, &flat, op_element(mask)));
  sym zero = op_number(c, 0);
  ir_node *total = ir_map(c->graph, DTYPE_I64, &(ir_axes){0},
                          ir_at_padded(running, &(ir_axes){1, {sym_offset(flat.at[0], -1)}}, zero));
  c->graph->origin = c->node->name;
  ir_axes found = {1, {sym_max(op_values(c, total).items[0], zero)}},
          source = ir_positions(&flat, 1);
  ir_axes target = {1,
                    {sym_select(ir_at(mask, &source), sym_offset(ir_at(running, &source), -1),
                                op_number(c, -1))}};
  ir_node *positions =
      ir_scatter(ir_map(c->graph, DTYPE_I64, &found, zero), OP_NONE, &flat, &target, source.at[0]);
  positions->lists_positions = true;
  return positions;
}

ir_node *op_nonzero_by_row(op_context *c, ir_node *mask, sym least) {
  int last = mask->shape.count - 1;
  ir_node *running = ir_scan(OP_IADD, op_cast(mask, DTYPE_I64));
  ir_axes rows = op_slice_axes(&mask->shape, 0, last), end = ir_positions(&rows, 0), shape = rows;
  ir_push(&end, sym_offset(mask->shape.at[last], -1));
  ir_node *longest = ir_reduce(c->graph, DTYPE_I64, OP_IMAX, &(ir_axes){0}, &rows,
                               ir_at_padded(running, &end, op_number(c, 0)));
  ir_push(&shape, sym_max(op_read_count(c, op_element(longest)), least));
  ir_axes source = ir_positions(&mask->shape, last + 1), target = source;
  sym none = op_number(c, -1);
  target.at[last] = sym_select(ir_at(mask, &source), sym_offset(ir_at(running, &source), -1), none);
  return ir_scatter(ir_map(c->graph, DTYPE_I64, &shape, none), OP_NONE, &mask->shape, &target,
                    source.at[last]);
}

static ir_node *nonzero(op_context *c) {
  ir_node *x = op_input(c, 0), *positions = op_nonzero(c, x);
  ir_axes shape = {2, {op_number(c, max64(x->shape.count, 1)), positions->shape.at[0]}};
  ir_axes at = ir_positions(&shape, 0);
  ir_axes index = ir_unflatten_index(&x->shape, ir_at(positions, &(ir_axes){1, {at.at[1]}}));
  sym value = op_number(c, 0);
  for (int k = index.count - 1; k >= 0; k--)
    value = sym_select(sym_lt(at.at[0], op_number(c, k + 1)), index.at[k], value);
  return ir_map(c->graph, DTYPE_I64, &shape, value);
}

static ir_node *compress(op_context *c) {
  ir_node *x = op_input(c, 0), *positions = op_nonzero(c, op_input(c, 1));
  if (!op_attribute(c, "axis")) x = ir_reshape(x, &(ir_axes){1, {ir_size(c->pool, &x->shape)}});
  int axis = op_axis(op_int(c, "axis", 0), x->shape.count);
  ir_axes shape = x->shape;
  shape.at[axis] = positions->shape.at[0];
  ir_axes index = ir_positions(&shape, 0);
  index.at[axis] = op_checked(c, 1, ir_at(positions, &(ir_axes){1, {index.at[axis]}}),
                              x->shape.at[axis], shape.at[axis]);
  return ir_map(c->graph, x->type, &shape, ir_at(x, &index));
}

static ir_node *one_hot(op_context *c) {
  ir_node *indices = op_input(c, 0), *values = op_input(c, 2);
  if (values->shape.count != 1) op_fail("its values must have rank 1");
  op_same(c, values->shape.at[0], op_number(c, 2), "is given {} values where it takes {}");
  int rank = indices->shape.count + 1, axis = op_axis(op_int(c, "axis", -1), rank);
  sym depth = op_nonnegative(c, sym_cast(op_scalar(c, 1), DTYPE_I64));
  ir_axes shape = {0};
  for (int k = 0; k < rank; k++)
    ir_push(&shape, k == axis ? depth : indices->shape.at[k - (k > axis)]);
  ir_axes position = ir_positions(&shape, 0), which = op_drop_axes(&position, 1U << axis);
  sym index = sym_cast(ir_at(indices, &which), DTYPE_I64);
  sym hot =
      sym_or(sym_eq(index, position.at[axis]), sym_eq(index, sym_sub(position.at[axis], depth)));
  return ir_map(c->graph, values->type, &shape,
                sym_select(hot, ir_at(values, &(ir_axes){1, {op_number(c, 1)}}),
                           ir_at(values, &(ir_axes){1, {op_number(c, 0)}})));
}

const op_row gather_ops[] = {
    {"Compress", compress},
    {"Gather", gather, .takes = TAKES_CODED},
    {"GatherElements", gather_elements},
    {"GatherND", gather_nd},
    {"NonZero", nonzero},
    {"OneHot", one_hot},
    {"Scatter", scatter},
    {"ScatterElements", scatter},
    {"ScatterND", scatter, true},
    {NULL},
};

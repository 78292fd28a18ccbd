// Operators that read or change a shape, and keep the elements.
#include "onnx/op.h"

static ir_node *identity(op_context *c) { return op_input(c, 0); }

static int clamped_axis(int64_t axis, int rank) {
  return (int)min64(max64(axis < 0 ? axis + rank : axis, 0), rank);
}

static ir_node *shape_of(op_context *c) {
  const ir_axes *shape = &op_input(c, 0)->shape;
  int start = clamped_axis(op_int(c, "start", 0), shape->count);
  int end = clamped_axis(op_int(c, "end", shape->count), shape->count);
  ir_axes length = {1, {op_number(c, max64(end - start, 0))}};
  return ir_from_elements(c->graph, DTYPE_I64, &length, shape->at + start);
}

static ir_node *size_of(op_context *c) {
  return ir_map(c->graph, DTYPE_I64, &(ir_axes){0}, ir_size(c->pool, &op_input(c, 0)->shape));
}

// A 0 in the target copies the input's size, unless allowzero is set.
static sym copy_if_zero(const op_context *c, sym size, sym input_size) {
  sym is_zero = sym_eq(size, op_number(c, 0));
  if (size == input_size || rules_prefer(c->graph->rules, sym_not(is_zero), c->node->name))
    return size;
  return sym_select(is_zero, input_size, size);
}

static ir_node *reshape(op_context *c) {
  ir_node *x = op_input(c, 0);
  op_input(c, 1);
  sym_list target = op_ints(c, 1, NULL);
  bool copies = !op_int(c, "allowzero", 0);
  sym zero = op_number(c, 0), one = op_number(c, 1), inferred_count = zero;
  ir_axes shape = {0}, inferred = {0};
  EACH(size, target) {
    int k = shape.count;
    sym is_open = sym_eq(*size, op_number(c, -1));
    ir_push(&inferred,
            rules_prefer(c->graph->rules, sym_not(is_open), c->node->name) ? zero : is_open);
    sym given = op_nonnegative(c, sym_select(inferred.at[k], one, *size));
    ir_push(&shape, copies && k < x->shape.count ? copy_if_zero(c, given, x->shape.at[k]) : given);
    inferred_count = sym_add(inferred_count, inferred.at[k]);
  }
  op_require(c, sym_le(inferred_count, one), "has -1 in its target shape {} times", inferred_count,
             NULL);
  sym total = ir_size(c->pool, &x->shape), given = ir_size(c->pool, &shape),
      infers = sym_lt(zero, inferred_count);
  op_require(c, sym_or(infers, sym_eq(total, given)),
             "reshapes {} elements into a shape that holds {}", total, given);
  sym quotient = sym_exact_div(total, given);
  if (!quotient || quotient->lo < 0) {
    op_require(
        c,
        sym_or(sym_not(infers), sym_and(sym_lt(zero, given), sym_eq(sym_mod(total, given), zero))),
        "divides {} elements into groups of {}", total, given);
    quotient = sym_div(total, given);
  }
  for (int k = 0; k < shape.count; k++)
    shape.at[k] = sym_select(inferred.at[k], quotient, shape.at[k]);
  return ir_reshape(x, &shape);
}

static ir_node *flatten(op_context *c) {
  ir_node *x = op_input(c, 0);
  int rank = x->shape.count;
  int64_t given = op_int(c, "axis", 1);
  uint32_t front = (1U << (given == rank ? rank : op_axis(given, rank))) - 1;
  return ir_reshape(x,
                    &(ir_axes){2, {op_count(c, &x->shape, front), op_count(c, &x->shape, ~front)}});
}

static ir_node *squeeze(op_context *c) {
  ir_node *x = op_input(c, 0);
  uint32_t axes = op_axes(c, 1, x->shape.count, NULL);
  bool named = axes;
  sym one = op_number(c, 1);
  for (int k = 0; k < x->shape.count; k++) {
    if (axes >> k & 1)
      op_same(c, x->shape.at[k], one, "removes an axis of size {}, which must be {}");
    if (!named && rules_decide(c->graph->rules, sym_eq(x->shape.at[k], one), false, c->node->name))
      axes |= 1U << k;
  }
  ir_axes shape = op_drop_axes(&x->shape, axes), index = {0};
  for (int k = 0, next = 0; k < x->shape.count; k++) {
    ir_push(&index, axes >> k & 1 ? op_number(c, 0) : sym_index(next, x->shape.at[k]));
    next += !(axes >> k & 1);
  }
  return ir_map(c->graph, x->type, &shape, ir_at(x, &index));
}

static ir_node *unsqueeze(op_context *c) {
  ir_node *x = op_input(c, 0);
  int rank = x->shape.count + op_ints(c, 1, "axes").count;
  if (rank > MAX_RANK)
    op_unsupported("it needs a tensor of rank %d; the limit is %d", rank, MAX_RANK);
  uint32_t axes = op_axes(c, 1, rank, &(int_list){0});
  ir_axes shape = {0};
  for (int k = 0, next = 0; k < rank; k++)
    ir_push(&shape, axes >> k & 1 ? op_number(c, 1) : x->shape.at[next++]);
  ir_axes position = ir_positions(&shape, 0), index = op_drop_axes(&position, axes);
  return ir_map(c->graph, x->type, &shape, ir_at(x, &index));
}

static ir_node *transpose(op_context *c) {
  ir_node *x = op_input(c, 0);
  const onnx_attribute *perm = op_attribute(c, "perm");
  int rank = x->shape.count, order[MAX_RANK];
  if (perm && perm->ints.count != rank)
    op_fail("it permutes %d axes of a tensor of rank %d", perm->ints.count, rank);
  uint32_t seen = 0;
  for (int k = 0; k < rank; k++) {
    order[k] = perm ? op_axis(perm->ints.items[k], rank) : rank - 1 - k;
    if (seen >> order[k] & 1) op_fail("it names axis %d twice", order[k]);
    seen |= 1U << order[k];
  }
  return ir_transpose(x, order);
}

static ir_node *expand(op_context *c) {
  ir_node *x = op_input(c, 0);
  op_input(c, 1);
  sym_list sizes = op_ints(c, 1, NULL);
  ir_axes target = {0}, shape = x->shape;
  EACH(size, sizes) ir_push(&target, op_nonnegative(c, *size));
  op_broadcast(c, &shape, &target);
  ir_axes index = op_broadcast_index(c, &x->shape, &shape);
  return ir_map(c->graph, x->type, &shape, ir_at(x, &index));
}

static ir_node *tile(op_context *c) {
  ir_node *x = op_input(c, 0);
  sym_list repeats = op_ints(c, 1, NULL);
  if (repeats.count != x->shape.count)
    op_fail("it has %d repeats for a tensor of rank %d", repeats.count, x->shape.count);
  ir_axes shape = {0}, index = {0};
  for (int k = 0; k < repeats.count; k++) {
    ir_push(&shape, sym_mul(x->shape.at[k], op_nonnegative(c, repeats.items[k])));
    ir_push(&index, sym_mod(sym_index(k, shape.at[k]), x->shape.at[k]));
  }
  return ir_map(c->graph, x->type, &shape, ir_at(x, &index));
}

static sym in_blocks(const op_context *c, sym size, sym block) {
  op_require(c, sym_eq(sym_mod(size, block), op_number(c, 0)), "divides {} into blocks of {}", size,
             block);
  return sym_div(size, block);
}

// Both directions pass through (N, block row, block column, C, H, W), in some order.
static ir_node *shuffle_blocks(op_context *c) {
  static const char *const modes[] = {"DCR", "CRD", NULL};
  ir_node *x = op_input(c, 0);
  int64_t size = op_int(c, "blocksize", 0);
  if (x->shape.count != 4 || size < 1 || size > INT16_MAX)
    op_fail("it needs a tensor of rank 4 and a block size from 1 to 32767");
  sym b = op_number(c, size), area = sym_mul(b, b), n = x->shape.at[0], channels = x->shape.at[1];
  sym h = x->shape.at[2], w = x->shape.at[3];
  if (c->variant) {
    h = in_blocks(c, h, b);
    w = in_blocks(c, w, b);
    x = ir_transpose(ir_reshape(x, &(ir_axes){6, {n, channels, h, b, w, b}}),
                     (int[]){0, 3, 5, 1, 2, 4});
    return ir_reshape(x, &(ir_axes){4, {n, sym_mul(channels, area), h, w}});
  }
  channels = in_blocks(c, channels, area);
  if (op_choice(c, "mode", modes))
    x = ir_transpose(ir_reshape(x, &(ir_axes){6, {n, channels, b, b, h, w}}),
                     (int[]){0, 1, 4, 2, 5, 3});
  else
    x = ir_transpose(ir_reshape(x, &(ir_axes){6, {n, b, b, channels, h, w}}),
                     (int[]){0, 3, 4, 1, 5, 2});
  return ir_reshape(x, &(ir_axes){4, {n, channels, sym_mul(h, b), sym_mul(w, b)}});
}

const op_row shape_ops[] = {
    {"DepthToSpace", shuffle_blocks},
    {"Expand", expand, .takes = TAKES_CODED},
    {"Flatten", flatten, .takes = TAKES_CODED},
    {"Identity", identity, .takes = TAKES_ANY},
    {"Reshape", reshape, .takes = TAKES_CODED},
    {"Shape", shape_of, .takes = TAKES_CODED},
    {"Size", size_of, .takes = TAKES_CODED},
    {"SpaceToDepth", shuffle_blocks, true},
    {"Squeeze", squeeze, .takes = TAKES_CODED},
    {"Tile", tile, .takes = TAKES_CODED},
    {"Transpose", transpose, .takes = TAKES_CODED},
    {"Unsqueeze", unsqueeze, .takes = TAKES_CODED},
    {NULL},
};

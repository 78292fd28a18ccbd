// TopK and Unique, which both sort.
#include <math.h>

#include "onnx/ops/formula.h"
#include "onnx/ops/region.h"

// Rows known to be this short are sorted by counting, which needs no loop.
enum { SHORT_ROW = 128 };

// Whether key a at position i goes before key b at j. NaN is the greatest, and ties keep their
// order.
static sym goes_before(sym a, sym i, sym b, sym j, bool descending) {
  sym low = descending ? b : a, high = descending ? a : b;
  sym less = sym_or(sym_lt(low, high), sym_and(is_nan(high), sym_eq(low, low)));
  sym equal = sym_or(sym_eq(a, b), sym_and(is_nan(a), is_nan(b)));
  return sym_or(less, sym_and(equal, sym_lt(i, j)));
}

static ir_node *order_by_counting(const op_context *c, ir_node *keys, bool descending) {
  int last = keys->shape.count - 1;
  ir_axes own = ir_positions(&keys->shape, 0), other = own;
  other.at[last] = sym_index(last + 1, keys->shape.at[last]);
  ir_node *places = ir_reduce(
      c->graph, DTYPE_I64, OP_IADD, &keys->shape, AXES(keys->shape.at[last]),
      goes_before(ir_at(keys, &other), other.at[last], op_element(keys), own.at[last], descending));
  ir_axes source = ir_positions(&keys->shape, last + 1), target = source;
  target.at[last] = ir_at(places, &source);
  return ir_scatter(op_zeros(c, DTYPE_I64, &keys->shape), OP_NONE, &keys->shape, &target,
                    source.at[last]);
}

// A bitonic network, one layer on each trip. Stage s has s + 1 layers. Every comparison points the
// same way, so a length need not be a power of two.
static ir_node *order_by_network(op_context *c, ir_node *keys, bool descending) {
  int last = keys->shape.count - 1;
  sym length = keys->shape.at[last], one = op_number(c, 1), two = op_number(c, 2),
      stages = op_number(c, 0);
  for (int k = 0; k < 48; k++)
    stages = sym_add(stages, sym_lt(op_number(c, (int64_t)1 << k), length));
  stages = sym_min(stages, length);
  ir_axes own = ir_positions(&keys->shape, 0), other = own;
  region_loop loop = loop_open(c, sym_div(sym_mul(stages, sym_offset(stages, 1)), two), 2,
                               (ir_node *[]){keys, op_typed(keys, DTYPE_I64, own.at[last])});
  sym stage =
      whole(OP_FLOOR, times(plus(call(OP_SQRT, plus(times(as_double(loop.trip), 8), 1)), -1), 0.5));
  sym layer = sym_sub(loop.trip, sym_div(sym_mul(stage, sym_offset(stage, 1)), two));
  sym mask = sym_select(is_exactly(layer, 0), sym_offset(sym_apply(OP_SHIFT_LEFT, two, stage), -1),
                        sym_apply(OP_SHIFT_LEFT, one, sym_sub(stage, layer)));
  sym partner = other.at[last] = sym_apply(OP_XOR, own.at[last], mask);
  ir_node *const *state = loop.state, *next[2];
  sym is_first = goes_before(ir_at(state[0], &own), ir_at(state[1], &own), ir_at(state[0], &other),
                             ir_at(state[1], &other), descending);
  sym swaps =
      sym_and(sym_lt(partner, length), sym_apply(OP_XOR, is_first, sym_lt(own.at[last], partner)));
  for (int k = 0; k < 2; k++)
    next[k] = op_like(state[k], sym_select(swaps, ir_at(state[k], &other), ir_at(state[k], &own)));
  return loop_close(c, &loop, 2, next, NULL)[1];
}

// The positions along the last axis that put the keys in order.
static ir_node *order_of(op_context *c, ir_node *keys, bool descending) {
  if (keys->type == DTYPE_U64)
    keys = op_typed(keys, DTYPE_I64, sym_apply(OP_XOR, op_element(keys), op_number(c, INT64_MIN)));
  return keys->shape.at[keys->shape.count - 1]->hi <= SHORT_ROW
             ? order_by_counting(c, keys, descending)
             : order_by_network(c, keys, descending);
}

// x at these positions along its last axis.
static ir_node *taken(ir_node *x, ir_node *positions) {
  ir_axes at = ir_positions(&positions->shape, 0);
  at.at[at.count - 1] = op_element(positions);
  return op_typed(positions, x->type, ir_at(x, &at));
}

// The same as order_of, but only for the first k. Each row is dealt into k groups. The worst of
// their k best is a bound that the top k all reach, and few others do, so only those are sorted.
static ir_node *order_of_best(op_context *c, ir_node *x, sym k, bool largest) {
  int last = x->shape.count - 1;
  ir_axes groups = x->shape;
  groups.at[last] = sym_max(k, op_number(c, 1));
  ir_axes depth = {1, {sym_div(x->shape.at[last], groups.at[last])}}, at = ir_positions(&groups, 0);
  at.at[last] = sym_add(at.at[last], sym_mul(sym_index(last + 1, depth.at[0]), groups.at[last]));
  sym value = op_element(x), zero = op_number(c, 0);
  ir_node *best = ir_reduce(c->graph, value->type, op_for_type(largest ? OP_MAX : OP_MIN, x->type),
                            &groups, &depth, ir_at(x, &at));
  sym bound = op_element(
      op_reduce(c, value->type, largest ? OP_MIN : OP_MAX, &groups, 1U << last, op_element(best)));
  sym reaches = sym_or(is_nan(bound), sym_not(goes_before(bound, zero, value, zero, largest)));
  ir_node *kept = op_nonzero_by_row(c, op_typed(x, DTYPE_BOOL, reaches), k);
  scalar worst = {.i = largest ? dtype_least(DTYPE_I64) : dtype_greatest(DTYPE_I64)};
  if (dtype_is_float(x->type)) worst.f = largest ? -INFINITY : NAN;
  sym key = sym_select(is_below(op_element(kept), 0), sym_constant(c->pool, value->type, worst),
                       op_element(taken(x, kept)));
  return taken(kept,
               op_part(order_of(c, op_typed(kept, value->type, key), largest), last, zero, k));
}

static ir_node *top_k(op_context *c) {
  ir_node *x = op_input_of_rank(c, 0, 1), *order;
  int axis = op_axis(op_int(c, "axis", -1), x->shape.count), last = x->shape.count - 1;
  sym k = c->opset < 10 ? op_number(c, op_int(c, "k", 0)) : sym_cast(op_scalar(c, 1), DTYPE_I64);
  op_require(c, sym_le(op_nonnegative(c, k), x->shape.at[axis]), "takes the top {} of {}", k,
             x->shape.at[axis]);
  bool largest = op_int(c, "largest", 1);
  x = ir_move_axis(x, axis, last);
  if (sym_is_int(k, 1) && largest && x->type != DTYPE_U64)
    order = OP(c, "ArgMax", "axis=-1", x);
  else if (x->shape.at[last]->hi > SHORT_ROW && k != x->shape.at[last] && x->type != DTYPE_U64)
    order = order_of_best(c, x, k, largest);
  else
    order = op_part(order_of(c, x, largest), last, op_number(c, 0), k);
  c->outputs[1] = ir_move_axis(order, last, axis);
  return ir_move_axis(taken(x, order), last, axis);
}

// For each row, how many rows are less than it, going by the first column where they differ.
static ir_node *row_keys(const op_context *c, ir_node *rows) {
  sym count = rows->shape.at[0], width = rows->shape.at[1], column = sym_index(2, width),
      zero = op_number(c, 0);
  op_for_type(OP_MIN, rows->type);
  sym own = AT(rows, sym_index(0, count), column), other = AT(rows, sym_index(1, count), column);
  sym less = goes_before(other, zero, own, zero, false),
      greater = goes_before(own, zero, other, zero, false);
  sym verdict =
      sym_select(sym_or(less, greater), sym_add(sym_scale(column, 2), less), sym_scale(width, 2));
  ir_node *first =
      ir_reduce(c->graph, DTYPE_I64, OP_IMIN, AXES(count, count), AXES(width), verdict);
  return ir_reduce(c->graph, DTYPE_I64, OP_IADD, AXES(count), AXES(count),
                   bits_of(sym_min(op_element(first), sym_scale(width, 2)), 0, 1));
}

// The list that has `values` at the places `places`, which are a permutation.
static ir_node *placed(const op_context *c, ir_node *values, ir_node *places) {
  sym i = sym_index(1, places->shape.at[0]);
  return ir_scatter(op_zeros(c, DTYPE_I64, &places->shape), OP_NONE, &places->shape,
                    AXES(AT(places, i)), values ? AT(values, i) : i);
}

static ir_node *unique(op_context *c) {
  bool has_axis = op_attribute(c, "axis");
  ir_node *x = has_axis ? op_input(c, 0) : op_flat(op_input(c, 0));
  int axis = op_axis(op_int(c, "axis", 0), x->shape.count);
  ir_node *keys =
      x->shape.count > 1 ? row_keys(c, op_merge_from(c, ir_move_axis(x, axis, 0), 1)) : x;
  ir_node *order = order_of(c, keys, false), *sorted = taken(keys, order);
  sym count = x->shape.at[axis], i = sym_index(0, count);
  ir_node *is_new =
      op_like(order, sym_or(is_exactly(i, 0),
                            sym_not(sym_eq(AT(sorted, i), AT(sorted, sym_offset(i, -1))))));
  ir_node *starts = op_nonzero(c, is_new), *running = ir_scan(OP_IADD, is_new);
  ir_node *first = taken(order, starts),
          *inverse = placed(c, op_like(running, sym_offset(op_element(running), -1)), order);
  sym end = ir_at_padded(starts, AXES(sym_offset(sym_index(0, starts->shape.at[0]), 1)), count);
  ir_node *counts = op_like(starts, sym_sub(end, op_element(starts)));
  if (!op_int(c, "sorted", 1)) {
    ir_node *by_first = order_of(c, first, false);
    first = taken(first, by_first);
    counts = taken(counts, by_first);
    inverse = taken(placed(c, NULL, by_first), inverse);
  }
  c->outputs[1] = first;
  c->outputs[2] = inverse;
  c->outputs[3] = counts;
  return OP(c, "Gather", NULL, x, first);
}

const op_row sort_ops[] = {{"TopK", top_k}, {"Unique", unique}, {NULL}};

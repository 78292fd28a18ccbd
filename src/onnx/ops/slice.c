// Operators that cut, join and pad along axes.
#include "onnx/op.h"

// Exporters write "to the end" as an extreme integer. No axis is longer than this.
static sym tamed(sym bound) {
  if (!sym_is_const(bound)) return bound;
  return sym_int(bound->pool, max64(min64(bound->value.i, MAX_AXIS_SIZE), -MAX_AXIS_SIZE));
}

// A slice's bound, counted from the front and clamped to lo..hi.
static sym place(const op_context *c, sym bound, sym size, sym lo, sym hi) {
  bound = tamed(bound);
  if (sym_is_int(bound, MAX_AXIS_SIZE)) return hi;
  if (sym_is_int(bound, -MAX_AXIS_SIZE)) return sym_min(lo, hi);
  sym zero = op_number(c, 0), from_end = sym_add(sym_min(bound, zero), size);
  return sym_min(sym_max(sym_select(sym_lt(bound, zero), from_end, bound), lo), hi);
}

static ir_node *slice(op_context *c) {
  ir_node *x = op_input(c, 0);
  sym_list starts = op_ints(c, 1, "starts"), ends = op_ints(c, 2, "ends"),
           steps = op_ints(c, 4, NULL);
  int_list axes = {0};
  op_axes(c, 3, x->shape.count, &axes);
  if (ends.count != starts.count || (axes.count && axes.count != starts.count) ||
      (steps.count && steps.count != starts.count))
    op_fail("its starts, ends, axes and steps differ in number");
  ir_axes shape = x->shape, index = ir_positions(&shape, 0);
  sym zero = op_number(c, 0);
  for (int k = 0; k < starts.count; k++) {
    int axis = axes.count ? (int)axes.items[k] : op_axis(k, shape.count);
    sym step = steps.count ? steps.items[k] : op_number(c, 1), far = op_number(c, MAX_AXIS_SIZE);
    op_require(c, sym_not(sym_eq(step, zero)), "has a step of 0", NULL, NULL);
    bool forward = rules_decide(c->graph->rules, sym_le(zero, step), true, c->node->name);
    sym stride =
        sym_max(forward ? sym_min(step, far) : sym_scale(sym_max(step, sym_scale(far, -1)), -1),
                op_number(c, 1));
    sym size = shape.at[axis], top = sym_offset(size, forward ? 0 : -1);
    sym start = place(c, starts.items[k], size, zero, top);
    sym end = place(c, ends.items[k], size, op_number(c, forward ? 0 : -1), top);
    sym span = sym_max(forward ? sym_sub(end, start) : sym_sub(start, end), zero);
    if (forward && sym_is_int(start, 0)) span = end;
    if (!forward && sym_is_int(end, -1) && start == top) span = size;
    shape.at[axis] = sym_ceil_div(span, stride);
    index.at[axis] = sym_add(
        start, sym_mul(sym_index(axis, shape.at[axis]), sym_scale(stride, forward ? 1 : -1)));
  }
  return ir_map(c->graph, x->type, &shape, ir_at(x, &index));
}

static ir_node *split(op_context *c) {
  ir_node *x = op_input(c, 0);
  int axis = op_axis(op_int(c, "axis", 0), x->shape.count), parts = c->node->outputs.count;
  sym_list sizes = op_ints(c, 1, "split");
  if (!parts || (sizes.count && sizes.count != parts))
    op_fail("it has %d sizes for %d outputs", sizes.count, parts);
  sym total = x->shape.at[axis], start = op_number(c, 0),
      even = sym_ceil_div(total, op_number(c, parts));
  if (!sizes.count && c->opset < 18)
    op_require(c, sym_eq(sym_mod(total, op_number(c, parts)), start),
               "splits {} into {} equal parts", total, op_number(c, parts));
  for (int k = 0; k < parts; k++) {
    ir_axes shape = x->shape;
    sym size = k < parts - 1 || c->opset < 18 ? even : sym_sub(total, start);
    shape.at[axis] = op_nonnegative(c, sizes.count ? sizes.items[k] : size);
    ir_axes index = ir_positions(&shape, 0);
    index.at[axis] = sym_add(index.at[axis], start);
    c->outputs[k] = ir_map(c->graph, x->type, &shape, ir_at(x, &index));
    start = sym_add(start, shape.at[axis]);
  }
  if (sizes.count) op_same(c, total, start, "splits {} elements into parts that add up to {}");
  return c->outputs[0];
}

// Picks among inputs first..last by halves, so that the expression stays shallow.
static sym pick(const op_context *c, const ir_axes *position, int axis, const sym *starts,
                int first, int last) {
  if (first == last) {
    ir_axes index = *position;
    index.at[axis] = sym_sub(index.at[axis], starts[first]);
    return ir_at(c->inputs[first], &index);
  }
  int middle = (first + last + 1) / 2;
  return sym_select(sym_lt(position->at[axis], starts[middle]),
                    pick(c, position, axis, starts, first, middle - 1),
                    pick(c, position, axis, starts, middle, last));
}

static ir_node *concat(op_context *c) {
  ir_node *first = op_input(c, 0);
  int count = c->node->inputs.count, axis = op_axis(op_int(c, "axis", 1), first->shape.count);
  ir_axes shape = first->shape;
  shape.at[axis] = op_number(c, 0);
  sym *starts = NEW(c->arena, sym, count);
  for (int k = 0; k < count; k++) {
    const ir_axes *part = &op_input_like(c, k, first)->shape;
    if (part->count != shape.count)
      op_fail("it joins tensors of ranks %d and %d", shape.count, part->count);
    starts[k] = shape.at[axis];
    for (int d = 0; d < shape.count; d++)
      shape.at[d] = d == axis
                        ? sym_add(shape.at[d], part->at[d])
                        : op_same(c, shape.at[d], part->at[d],
                                  "joins tensors whose other sizes, {} and {}, must be equal");
  }
  ir_axes position = ir_positions(&shape, 0);
  return ir_map(c->graph, first->type, &shape, pick(c, &position, axis, starts, 0, count - 1));
}

typedef enum { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP } pad_mode;

// Folds a position outside 0..size back inside.
static sym fold_inside(pad_mode mode, sym i, sym size) {
  sym last = sym_offset(size, -1), zero = sym_like(i, 0);
  if (sym_proves_within(i, size)) return i;
  if (mode == PAD_EDGE) return sym_min(sym_max(i, zero), last);
  if (mode == PAD_WRAP) return sym_mod(i, size);
  sym period = sym_max(sym_scale(last, 2), sym_like(i, 1)), phase = sym_mod(i, period);
  return sym_min(phase, sym_sub(period, phase));
}

static ir_node *pad(op_context *c) {
  static const char *const modes[] = {"constant", "reflect", "edge", "wrap", NULL};
  ir_node *x = op_input(c, 0);
  pad_mode mode = (pad_mode)op_choice(c, "mode", modes);
  sym_list pads = op_ints(c, 1, "pads");
  int_list axes = {0};
  op_axes(c, 3, x->shape.count, &axes);
  int count = axes.count ? axes.count : x->shape.count;
  if (pads.count != 2 * count) op_fail("it has %d pads for %d axes", pads.count, count);
  ir_axes shape = x->shape, index = ir_positions(&shape, 0);
  sym zero = op_number(c, 0);
  for (int k = 0; k < count; k++) {
    int axis = axes.count ? (int)axes.items[k] : k;
    sym before = pads.items[k], after = pads.items[count + k], size = shape.at[axis];
    shape.at[axis] = op_nonnegative(c, sym_add(size, sym_add(before, after)));
    index.at[axis] = sym_sub(sym_index(axis, shape.at[axis]), before);
    if (mode == PAD_CONSTANT) continue;
    // A negative pad crops first, and what is left is then extended.
    sym cropped = sym_min(before, zero),
        left = sym_add(size, sym_add(cropped, sym_min(after, zero)));
    op_require(c, sym_or(sym_lt(zero, left), sym_eq(shape.at[axis], zero)),
               "extends an axis of size {}", left, NULL);
    index.at[axis] = sym_sub(fold_inside(mode, sym_add(index.at[axis], cropped), left), cropped);
  }
  if (mode != PAD_CONSTANT) return ir_map(c->graph, x->type, &shape, ir_at(x, &index));
  sym fill = op_optional(c, 2) && ir_static_size(&c->inputs[2]->shape)
                 ? op_only_element(c, op_input_like(c, 2, x))
                 : sym_like(sym_cast(zero, x->type), op_float(c, "value", 0));
  return ir_map(c->graph, x->type, &shape, ir_at_padded(x, &index, fill));
}

static ir_node *trilu(op_context *c) {
  ir_node *x = op_input_of_rank(c, 0, 2);
  ir_axes position = ir_positions(&x->shape, 0);
  sym diagonal = sym_sub(position.at[position.count - 1], position.at[position.count - 2]);
  sym k = op_optional(c, 1) ? op_only_element(c, op_index_input(c, 1)) : op_number(c, 0);
  sym kept = op_int(c, "upper", 1) ? sym_le(k, diagonal) : sym_le(diagonal, k),
      value = op_element(x);
  return op_like(x, sym_select(kept, value, sym_like(value, 0)));
}

static ir_node *center_crop_pad(op_context *c) {
  ir_node *x = op_input(c, 0);
  sym_list sizes = op_ints(c, 1, NULL);
  int_list axes = {0};
  op_axes(c, -1, x->shape.count, &axes);
  if (sizes.count != (axes.count ? axes.count : x->shape.count))
    op_fail("it needs a size for each of its axes");
  ir_axes shape = x->shape, index = ir_positions(&shape, 0);
  for (int k = 0; k < sizes.count; k++) {
    int axis = axes.count ? (int)axes.items[k] : k;
    shape.at[axis] = op_nonnegative(c, sizes.items[k]);
    sym excess = sym_sub(x->shape.at[axis], shape.at[axis]);
    index.at[axis] =
        sym_add(sym_index(axis, shape.at[axis]), sym_apply(OP_TRUNC_DIV, excess, op_number(c, 2)));
  }
  return ir_map(c->graph, x->type, &shape,
                ir_at_padded(x, &index, sym_cast(op_number(c, 0), x->type)));
}

static ir_node *reverse_sequence(op_context *c) {
  ir_node *x = op_input_of_rank(c, 0, 2), *lengths = op_index_input(c, 1);
  int time = op_axis(op_int(c, "time_axis", 0), 2), batch = op_axis(op_int(c, "batch_axis", 1), 2);
  if (time == batch) op_fail("its time_axis and batch_axis must differ");
  op_shaped(c, 1, AXES(x->shape.at[batch]));
  ir_axes at = ir_positions(&x->shape, 0);
  sym length = AT(lengths, at.at[batch]), choices = sym_offset(x->shape.at[time], 1),
      step = at.at[time];
  length = op_checked(c, 1, sym_select(sym_lt(length, op_number(c, 0)), choices, length), choices,
                      x->shape.at[batch]);
  at.at[time] = sym_select(sym_lt(step, length), sym_offset(sym_sub(length, step), -1), step);
  return op_like(x, ir_at(x, &at));
}

const op_row slice_ops[] = {
    {"CenterCropPad", center_crop_pad},
    {"Concat", concat, .takes = TAKES_CODED},
    {"Pad", pad, .takes = TAKES_CODED},
    {"ReverseSequence", reverse_sequence},
    {"Slice", slice, .takes = TAKES_CODED},
    {"Split", split, .takes = TAKES_CODED},
    {"Trilu", trilu},
    {NULL},
};

// The operators of object detection.
#include <math.h>

#include "onnx/ops/region.h"
#include "onnx/ops/stencil.h"

// The greatest of a count over all boxes, read back: every box loops that often, and skips some.
static sym most_of(op_context *c, sym boxes, sym count) {
  return op_read_count(
      c, op_element(ir_reduce(c->graph, DTYPE_I64, OP_IMAX, &(ir_axes){0}, AXES(boxes), count)));
}

// The greatest of the four terms of an interpolation, which is what RoiAlign's `max` takes.
static sym greatest_term(ir_node *x, const stencil *s) {
  sym best = NULL;
  for (int k = 0; k < 4; k++) {
    sym value =
        AT(x, s[0].positions[0], s[1].positions[0], s[2].positions[k / 2], s[3].positions[k % 2]);
    value = sym_mul(value, sym_mul(s[2].weights[k / 2], s[3].weights[k % 2]));
    best = best ? sym_max(best, value) : value;
  }
  return best;
}

static ir_node *roi_align(op_context *c) {
  static const char *const modes[] = {"avg", "max", NULL};
  static const char *const coordinates[] = {"half_pixel", "output_half_pixel", NULL};
  ir_node *x = op_float_input(c, 0, op_ranked(c, 0, 4)->shape.count),
          *boxes = op_input_like(c, 1, x);
  sym count = op_shaped(c, 1, AXES(NULL, op_number(c, 4)))->shape.at[0];
  op_index_input(c, 2);
  bool centered = c->opset >= 16 && !op_choice(c, "coordinate_transformation_mode", coordinates);
  ir_axes shape = {4,
                   {count, x->shape.at[1], op_number(c, op_positive(c, "output_height", 1)),
                    op_number(c, op_positive(c, "output_width", 1))}};
  ir_axes at = ir_positions(&shape, 0), samples = {0};
  sym image = op_checked(c, 2, AT(op_shaped(c, 2, AXES(count)), at.at[0]), x->shape.at[0], count);
  stencil s[4] = {{1, {image}}, {1, {at.at[1]}}};
  sym one = op_number(c, 1), used = one, inside = one, total = one;
  for (int k = 2; k < 4; k++) {
    sym ends[2], size = x->shape.at[k];
    op_require(c, is_above(size, 0), "samples an axis of size {}", size, NULL);
    for (int side = 0; side < 2; side++)
      ends[side] = plus(times(AT(boxes, at.at[0], op_number(c, 2 * side + 3 - k)),
                              op_float(c, "spatial_scale", 1)),
                        centered ? -0.5 : 0);
    sym length = sym_sub(ends[1], ends[0]);
    sym bin = over(centered ? length : sym_max(length, sym_like(length, 1)),
                   sym_cast(shape.at[k], x->type));
    sym steps = op_int(c, "sampling_ratio", 0) > 0
                    ? op_number(c, op_positive(c, "sampling_ratio", 0))
                    : sym_max(whole(OP_CEIL, bin), op_number(c, 0));
    ir_push(&samples, sym_is_const(steps) ? steps : most_of(c, count, steps));
    op_require(c, is_below(samples.at[k - 2], 1 << 16), "would take {} samples across one bin",
               samples.at[k - 2], NULL);
    sym step = sym_index(2 + k, samples.at[k - 2]);
    sym place =
        sym_add(sym_add(ends[0], sym_mul(sym_cast(at.at[k], x->type), bin)),
                over(sym_mul(plus(sym_cast(step, x->type), 0.5), bin), sym_cast(steps, x->type)));
    used = sym_and(used, sym_lt(step, steps));
    sym reaches =
        sym_and(sym_le(sym_like(place, -1), place), sym_le(place, sym_cast(size, x->type)));
    total = sym_mul(total, steps);
    place = sym_min(sym_max(place, sym_like(place, 0)), sym_cast(sym_offset(size, -1), x->type));
    s[k] = stencil_clamp(stencil_linear(place), size, false);
    inside = sym_and(inside, reaches);
  }
  bool is_max = op_choice(c, "mode", modes);
  sym value = or_else(used, or_else(inside, is_max ? greatest_term(x, s) : stencil_read(x, s), 0),
                      is_max ? -INFINITY : 0);
  value = op_element(
      ir_reduce(c->graph, value->type, is_max ? OP_MAX : OP_ADD, &shape, &samples, value));
  return ir_map(
      c->graph, x->type, &shape,
      or_else(is_above(total, 0), is_max ? value : over(value, sym_cast(total, x->type)), 0));
}

static sym round_away(sym x) {
  sym size = whole(OP_FLOOR, plus(as_double(call(OP_ABS, x)), 0.5));
  return sym_select(is_below(x, 0), sym_scale(size, -1), size);
}

static ir_node *max_roi_pool(op_context *c) {
  ir_node *x = op_float_input(c, 0, op_ranked(c, 0, 4)->shape.count),
          *boxes = op_input_like(c, 1, x);
  sym count = op_shaped(c, 1, AXES(NULL, op_number(c, 5)))->shape.at[0], box = sym_index(0, count),
      zero = op_number(c, 0);
  sym_list bins = op_ints(c, -1, "pooled_shape");
  if (bins.count != 2 || bins.items[0]->lo < 1 || bins.items[1]->lo < 1)
    op_fail("its pooled_shape must be two sizes");
  ir_axes shape = {4, {count, x->shape.at[1], bins.items[0], bins.items[1]}},
          index = ir_positions(&shape, 0), taps = {0};
  index.at[0] = op_checked(c, 1, sym_cast(AT(boxes, box, zero), DTYPE_I64), x->shape.at[0], count);
  sym used = op_number(c, 1), filled = used;
  for (int k = 2; k < 4; k++) {
    sym ends[2], size = x->shape.at[k];
    for (int side = 0; side < 2; side++)
      ends[side] = round_away(
          times(AT(boxes, box, op_number(c, 2 * side + 4 - k)), op_float(c, "spatial_scale", 1)));
    sym bin = over(as_float(sym_max(sym_offset(sym_sub(ends[1], ends[0]), 1), op_number(c, 1))),
                   as_float(shape.at[k]));
    sym from =
        sym_max(sym_add(ends[0], whole(OP_FLOOR, sym_mul(as_float(index.at[k]), bin))), zero);
    sym to = sym_min(sym_add(ends[0], whole(OP_CEIL, sym_mul(plus(as_float(index.at[k]), 1), bin))),
                     size);
    ir_push(&taps, sym_min(most_of(c, count, sym_offset(whole(OP_CEIL, bin), 2)), size));
    index.at[k] = sym_add(from, sym_index(2 + k, taps.at[k - 2]));
    used = sym_and(used, sym_lt(index.at[k], to));
    filled = sym_and(filled, sym_lt(from, to));
  }
  ir_node *y = ir_reduce(c->graph, x->type, OP_MAX, &shape, &taps,
                         or_else(used, ir_at(x, &index), -INFINITY));
  return op_like(y, or_else(filled, op_element(y), 0));
}

// Sets where a box starts and ends along one of its two axes.
static void box_ends(const op_context *c, ir_node *boxes, sym image, sym box, int axis, sym *ends) {
  sym a = AT(boxes, image, box, op_number(c, axis)),
      b = AT(boxes, image, box, op_number(c, axis + 2));
  bool centered = op_int(c, "center_point_box", 0);
  ends[0] = centered ? sym_sub(a, times(b, 0.5)) : sym_min(a, b);
  ends[1] = centered ? sym_add(a, times(b, 0.5)) : sym_max(a, b);
}

static sym overlaps(const op_context *c, ir_node *boxes, sym image, sym i, sym j, sym limit) {
  sym shared = sym_like(limit, 1), area_i = shared, area_j = shared, meet = op_number(c, 1);
  for (int axis = 0; axis < 2; axis++) {
    sym a[2], b[2];
    box_ends(c, boxes, image, i, axis, a);
    box_ends(c, boxes, image, j, axis, b);
    sym side = sym_sub(sym_min(a[1], b[1]), sym_max(a[0], b[0]));
    meet = sym_and(meet, is_above(side, 0));
    shared = sym_mul(shared, side);
    area_i = sym_mul(area_i, sym_sub(a[1], a[0]));
    area_j = sym_mul(area_j, sym_sub(b[1], b[0]));
  }
  return sym_and(meet, sym_lt(limit, over(shared, sym_sub(sym_add(area_i, area_j), shared))));
}

static bool is_given(const op_context *c, int k) {
  return op_optional(c, k) && ir_static_size(&c->inputs[k]->shape);
}

// Each trip picks the best box that is left in every class, and drops those that overlap it.
// Returns the picks as (trip, image, class), with -1 where none was left.
static ir_node *pick_boxes(op_context *c, ir_node *boxes, ir_node *scores) {
  enum { MOST = 2, OVERLAP, LEAST_SCORE };
  sym zero = op_number(c, 0), score = op_element(scores);
  sym most = is_given(c, MOST) ? sym_max(sym_cast(op_scalar(c, MOST), DTYPE_I64), zero) : zero;
  sym passes = is_given(c, LEAST_SCORE)
                   ? sym_lt(as_float(op_only_element(c, c->inputs[LEAST_SCORE])), score)
                   : sym_eq(score, score);
  ir_node *candidates = op_nonzero_by_row(c, op_typed(scores, DTYPE_BOOL, passes), zero);
  ir_axes shape = candidates->shape, at = ir_positions(&shape, 0);
  scores = op_typed(candidates, DTYPE_F32, AT(scores, at.at[0], at.at[1], op_element(candidates)));

  // The state is the boxes' numbers, which turn to -1 as they are dropped.
  region_loop loop = loop_open(c, sym_min(most, shape.at[2]), 1, &candidates);
  op_context *in = &loop.body;
  sym limit = as_float(
      is_given(c, OVERLAP) ? op_only_element(in, loop_use(&loop, c->inputs[OVERLAP])) : zero);
  sym box = op_element(loop.state[0]), is_left = is_above(box, -1), none = op_number(c, INT64_MAX);
  score = op_element(loop_use(&loop, scores));
  sym best =
      op_element(op_reduce(in, DTYPE_F32, OP_MAX, &shape, 4, or_else(is_left, score, -INFINITY)));
  ir_node *first = op_reduce(in, DTYPE_I64, OP_MIN, &shape, 4,
                             sym_select(sym_and(is_left, sym_eq(score, best)), box, none));
  first = op_like(first, or_else(sym_lt(op_element(first), none), op_element(first), -1));
  sym pick = op_element(first);
  sym dropped =
      sym_or(sym_eq(box, pick), overlaps(c, loop_use(&loop, boxes), at.at[0], box, pick, limit));
  ir_node *left = op_like(loop.state[0], or_else(sym_not(dropped), box, -1));
  ir_node *any = ir_reduce(in->graph, DTYPE_I64, OP_IMAX, &(ir_axes){0}, &shape,
                           is_above(op_element(left), -1));
  sym again = is_above(op_read_count(in, op_element(any)), 0);
  return loop_close(c, &loop, 2, (ir_node *[]){left, op_pick(first, 2, zero)}, again)[1];
}

static ir_node *non_max_suppression(op_context *c) {
  ir_node *boxes = op_cast(op_float_input(c, 0, 3), DTYPE_F32),
          *scores = op_cast(op_float_input(c, 1, 3), DTYPE_F32);
  op_shaped(c, 0, AXES(NULL, NULL, op_number(c, 4)));
  op_shaped(c, 1, AXES(boxes->shape.at[0], NULL, boxes->shape.at[1]));
  ir_node *picks = pick_boxes(c, boxes, scores);
  ir_axes shape = {3, {scores->shape.at[0], scores->shape.at[1], picks->shape.at[0]}},
          at = ir_positions(&shape, 0);
  ir_node *found = op_nonzero(c, ir_map(c->graph, DTYPE_BOOL, &shape,
                                        is_above(AT(picks, at.at[2], at.at[0], at.at[1]), -1)));
  at = ir_unflatten_index(&shape, op_element(found));
  sym three = op_number(c, 3), column = sym_index(1, three);
  sym value = sym_select(
      is_below(column, 1), at.at[0],
      sym_select(is_below(column, 2), at.at[1], AT(picks, at.at[2], at.at[0], at.at[1])));
  return ir_map(c->graph, DTYPE_I64, AXES(found->shape.at[0], three), value);
}

const op_row boxes_ops[] = {
    {"MaxRoiPool", max_roi_pool},
    {"NonMaxSuppression", non_max_suppression},
    {"RoiAlign", roi_align},
    {NULL},
};

// Resize and Upsample. Coordinates are computed in float32, step for step as ONNX Runtime does,
// since a different rounding picks a different element.
#include "onnx/ops/stencil.h"

typedef enum { NEAREST, LINEAR, CUBIC } resize_mode;
typedef enum {
  HALF_PIXEL,
  HALF_PIXEL_SYMMETRIC,
  PYTORCH_HALF_PIXEL,
  ALIGN_CORNERS,
  ASYMMETRIC,
  TF_HALF_PIXEL,
  CROP,
} coordinate_mode;

static coordinate_mode read_coordinates(const op_context *c) {
  static const char *const names[] = {
      "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
      "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize", NULL};
  return c->opset < 11 ? ASYMMETRIC
                       : (coordinate_mode)op_choice(c, "coordinate_transformation_mode", names);
}

static sym source_coordinate(const op_context *c, sym i, sym input, sym output, sym scale) {
  sym x = as_float(i), centered = over(plus(x, 0.5), scale), zero = sym_like(x, 0);
  sym several = sym_lt(op_number(c, 1), output);
  switch (read_coordinates(c)) {
  case HALF_PIXEL: return plus(centered, -0.5);
  case HALF_PIXEL_SYMMETRIC: {
    sym kept = over(as_float(output), sym_mul(scale, as_float(input)));
    return plus(
        sym_add(sym_mul(times(as_float(input), 0.5), sym_sub(sym_like(x, 1), kept)), centered),
        -0.5);
  }
  case PYTORCH_HALF_PIXEL: return sym_select(several, plus(centered, -0.5), zero);
  case ALIGN_CORNERS:
    return sym_select(
        several,
        over(sym_mul(x, as_float(sym_offset(input, -1))), as_float(sym_offset(output, -1))), zero);
  case ASYMMETRIC: return over(x, scale);
  default: return sym_select(is_exactly(scale, 1), x, centered);
  }
}

static sym nearest(const op_context *c, sym x, sym scale) {
  static const char *const names[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil",
                                      NULL};
  if (c->opset < 11)
    return sym_select(sym_lt(scale, sym_like(scale, 1)), whole(OP_CEIL, x), whole(OP_FLOOR, x));
  switch (op_choice(c, "nearest_mode", names)) {
  case 0: return whole(OP_CEIL, plus(x, -0.5));
  case 1: return whole(OP_FLOOR, plus(x, 0.5));
  case 2: return whole(OP_FLOOR, x);
  default: return whole(OP_CEIL, x);
  }
}

// If a nearest Resize gives each element some times in a row, that count. Else NULL. Up to the
// limit, no rounding of the coordinates can pick another element.
static sym count_repeats(const op_context *c, sym input, sym output, sym scale) {
  coordinate_mode mode = read_coordinates(c);
  sym count = sym_exact_div(output, input), one = op_number(c, 1);
  if (mode == HALF_PIXEL_SYMMETRIC || mode == ALIGN_CORNERS || mode == CROP || !count ||
      !sym_is_const(count) || count->value.i < 2 ||
      (scale != as_float(count) && scale != over(as_float(output), as_float(input))))
    return NULL;
  sym ends[] = {op_number(c, 0), sym_sub(count, one)};
  for (int k = 0; k < COUNT_OF(ends); k++)
    if (nearest(c, source_coordinate(c, ends[k], one, count, as_float(count)), as_float(count)) !=
        ends[0])
      return NULL;
  sym limit = op_number(c, mode == ASYMMETRIC ? 1 << 24 : 1 << 21);
  return rules_prefer(c->graph->rules, sym_le(output, limit), c->node->name) ? count : NULL;
}

// A coordinate within the part of the axis from `start` to `end`, which are fractions of it.
static sym cropped_coordinate(sym i, sym input, sym output, sym start, sym end) {
  sym last = as_float(sym_offset(input, -1));
  sym along = over(sym_mul(sym_mul(as_float(i), sym_sub(end, start)), last),
                   as_float(sym_offset(output, -1)));
  return sym_select(is_above(output, 1), sym_add(sym_mul(start, last), along),
                    sym_mul(times(sym_add(start, end), 0.5), last));
}

static stencil linear(sym x, sym size) {
  x = sym_min(sym_max(x, sym_like(x, 0)), as_float(sym_offset(size, -1)));
  return stencil_clamp(stencil_linear(x), size, false);
}

static stencil cubic(const op_context *c, sym x, sym size) {
  stencil s = stencil_cubic(x, op_float(c, "cubic_coeff_a", -0.75));
  sym total = sym_like(x, 0);
  bool exclude = op_int(c, "exclude_outside", 0);
  for (int k = 0; exclude && k < 4; k++) {
    s.weights[k] = or_else(sym_eq(clamped(s.positions[k], size), s.positions[k]), s.weights[k], 0);
    total = sym_add(total, s.weights[k]);
  }
  for (int k = 0; exclude && k < 4; k++) s.weights[k] = over(s.weights[k], total);
  return stencil_clamp(s, size, false);
}

// Resizes one axis with a filter that widens as the axis shrinks.
static ir_node *filtered(const op_context *c, ir_node *x, int axis, sym output, sym source,
                         sym scale, resize_mode mode) {
  ir_axes shape = x->shape;
  shape.at[axis] = output;
  scale = or_else(is_above(scale, 0), sym_min(scale, sym_like(scale, 1)), 1);
  sym reach =
      sym_max(whole(OP_CEIL, over(sym_like(scale, mode == CUBIC ? 2 : 1), scale)), op_number(c, 1));
  ir_axes taps = {1, {sym_select(is_above(output, 0), sym_scale(reach, 2), op_number(c, 0))}},
          index = ir_positions(&shape, 0);
  sym i = sym_add(sym_sub(whole(OP_FLOOR, source), reach),
                  sym_offset(sym_index(shape.count, taps.at[0]), 1));
  sym d = sym_mul(call(OP_ABS, sym_sub(as_float(i), source)), scale),
      weight = sym_sub(sym_like(d, 1), d);
  double a = op_float(c, "cubic_coeff_a", -0.75);
  if (mode == CUBIC)
    weight = sym_select(is_below(d, 1), stencil_cubic_weight(d, a, true),
                        stencil_cubic_weight(d, a, false));
  index.at[axis] = clamped(i, x->shape.at[axis]);
  weight = sym_cast(or_else(is_below(d, mode == CUBIC ? 2 : 1), weight, 0), x->type);
  if (op_int(c, "exclude_outside", 0)) weight = or_else(sym_eq(index.at[axis], i), weight, 0);
  ir_axes line = shape;
  for (int k = 0; k < line.count; k++)
    if (k != axis) line.at[k] = op_number(c, 1);
  ir_node *total = ir_reduce(c->graph, weight->type, OP_ADD, &line, &taps, weight);
  ir_node *sum =
      ir_reduce(c->graph, weight->type, OP_ADD, &shape, &taps, sym_mul(weight, ir_at(x, &index)));
  return op_like(sum, over(op_element(sum), op_element(total)));
}

// A whole scale keeps the size a polynomial, which the rules can solve.
static sym scaled_size(const op_context *c, sym size, sym scale) {
  op_require(c, sym_lt(sym_like(scale, 0), scale), "has a scale that is not above 0", NULL, NULL);
  if (sym_is_const(scale) && scale->value.f <= 1 << 24 &&
      scale->value.f == (double)(int)scale->value.f) {
    sym exact = sym_scale(size, (int)scale->value.f);
    if (exact == size ||
        rules_prefer(c->graph->rules, sym_le(exact, op_number(c, 1 << 24)), c->node->name))
      return exact;
  }
  return op_nonnegative(c, whole(OP_FLOOR, sym_mul(as_float(size), scale)));
}

static void keep_aspect_ratio(const op_context *c, const ir_axes *input, const int_list *axes,
                              ir_axes *shape, sym *scales) {
  static const char *const policies[] = {"stretch", "not_larger", "not_smaller", NULL};
  int policy = op_choice(c, "keep_aspect_ratio_policy", policies);
  if (!policy) return;
  sym common = scales[axes->items[0]];
  EACH(axis, *axes) common = sym_apply(policy == 1 ? OP_MIN : OP_MAX, common, scales[*axis]);
  EACH(axis, *axes) {
    scales[*axis] = common;
    shape->at[*axis] =
        op_nonnegative(c, whole(OP_FLOOR, plus(sym_mul(common, as_float(input->at[*axis])), 0.5)));
  }
}

static sym_list read_scales(op_context *c) {
  sym_list scales = {0};
  const onnx_attribute *attribute = op_attribute(c, "scales");
  if (attribute)
    EACH(scale, attribute->floats)
      PUSH(c->arena, scales, sym_constant(c->pool, DTYPE_F32, (scalar){.f = *scale}));
  ir_node *given = op_optional(c, c->opset < 11 ? 1 : 2);
  return given ? op_values(c, given) : scales;
}

// Sets the output's shape, and the scale of each axis that is resized. Returns those axes.
static int_list read_target(op_context *c, const ir_axes *input, ir_axes *shape, sym *scales) {
  int_list axes = {0};
  if (!op_axes(c, -1, input->count, &axes))
    for (int k = 0; k < input->count; k++) PUSH(c->arena, axes, k);
  sym_list given = read_scales(c), sizes = op_ints(c, 3, NULL);
  if ((sizes.count ? sizes.count : given.count) != axes.count)
    op_fail("it needs a scale or a size for each of %d axes", axes.count);
  for (int k = 0; k < axes.count; k++) {
    int axis = (int)axes.items[k];
    sym size = input->at[axis], zero = op_number(c, 0);
    if (sizes.count) {
      shape->at[axis] = op_nonnegative(c, sizes.items[k]);
      op_require(c, sym_or(sym_eq(size, sizes.items[k]), sym_lt(zero, size)),
                 "resizes an axis of size {} to {}", size, sizes.items[k]);
      scales[axis] = size == sizes.items[k] ? as_float(op_number(c, 1))
                                            : over(as_float(sizes.items[k]), as_float(size));
    } else {
      scales[axis] = as_float(given.items[k]);
      shape->at[axis] = scaled_size(c, size, scales[axis]);
    }
  }
  if (sizes.count) keep_aspect_ratio(c, input, &axes, shape, scales);
  return axes;
}

static bool is_unchanged(const op_context *c, int axis, int rank, sym scale) {
  if (sym_is_const(scale)) return scale->value.f == 1;
  // A scale that only a run knows is nearly always 1 for the batch and the channels.
  return axis < 2 && rank > 2 && rules_prefer(c->graph->rules, is_exactly(scale, 1), c->node->name);
}

static ir_node *resize(op_context *c) {
  static const char *const modes[] = {"nearest", "linear", "cubic", "bilinear", NULL};
  ir_node *x = op_input_of_rank(c, 0, 1);
  int chosen = op_choice(c, "mode", modes);
  resize_mode mode = chosen > CUBIC ? LINEAR : (resize_mode)chosen;
  if (mode != NEAREST && !dtype_is_float(x->type))
    op_unsupported("pliant does not support interpolation of integers");
  dtype type = x->type;
  ir_axes shape = x->shape;
  sym scales[MAX_RANK] = {0}, inside = op_number(c, 1);
  int_list axes = read_target(c, &x->shape, &shape, scales);
  bool crops = read_coordinates(c) == CROP;
  sym_list box = crops ? op_values(c, op_input(c, 1)) : (sym_list){0};
  if (crops && box.count != 2 * axes.count)
    op_fail("its roi needs two numbers for each of %d axes", axes.count);
  stencil stencils[MAX_RANK] = {{0}};
  for (int k = 0; k < shape.count; k++) stencils[k] = (stencil){1, {sym_index(k, shape.at[k])}};
  for (int n = 0; n < axes.count; n++) {
    int k = (int)axes.items[n];
    sym i = stencils[k].positions[0], size = x->shape.at[k];
    sym start = as_float(crops ? box.items[n] : op_number(c, 0)),
        end = as_float(crops ? box.items[axes.count + n] : op_number(c, 1));
    sym is_whole = sym_and(is_exactly(start, 0), is_exactly(end, 1));
    if (is_unchanged(c, k, shape.count, scales[k]) &&
        rules_prefer(c->graph->rules, is_whole, c->node->name))
      continue;
    sym source = crops ? cropped_coordinate(i, size, shape.at[k], start, end)
                       : source_coordinate(c, i, size, shape.at[k], scales[k]);
    if (crops)
      inside = sym_and(inside, sym_not(sym_or(is_below(source, 0),
                                              sym_lt(as_float(sym_offset(size, -1)), source))));
    sym repeats = mode == NEAREST ? count_repeats(c, size, shape.at[k], scales[k]) : NULL;
    if (mode == NEAREST)
      stencils[k].positions[0] =
          repeats ? sym_div(i, repeats) : clamped(nearest(c, source, scales[k]), size);
    else if (op_int(c, "antialias", 0))
      x = filtered(c, x, k, shape.at[k], source, scales[k], mode);
    else
      stencils[k] = mode == LINEAR ? linear(source, size) : cubic(c, source, size);
  }
  return ir_map(c->graph, type, &shape,
                or_else(inside, stencil_read(x, stencils), op_float(c, "extrapolation_value", 0)));
}

const op_row resize_ops[] = {{"Resize", resize}, {"Upsample", resize}, {NULL}};

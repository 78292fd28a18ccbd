// Resize and Upsample. Coordinates are computed in float32, step for step as ONNX Runtime does,
// since a different rounding picks a different element.
#include "onnx/op.h"

typedef enum { NEAREST, LINEAR, CUBIC } resize_mode;
typedef enum {
  HALF_PIXEL,
  HALF_PIXEL_SYMMETRIC,
  PYTORCH_HALF_PIXEL,
  ALIGN_CORNERS,
  ASYMMETRIC,
  TF_HALF_PIXEL
} coordinate_mode;

// One output position on one axis, as a weighted sum of input positions.
typedef struct {
  int count;
  sym positions[4], weights[4];
} stencil;

static sym as_float(sym x) { return sym_cast(x, DTYPE_F32); }
static sym over(sym a, sym b) { return sym_apply(OP_DIV, a, b); }
static sym plus(sym x, double amount) { return sym_add(x, sym_like(x, amount)); }
static sym times(sym x, double factor) { return sym_mul(x, sym_like(x, factor)); }
static sym whole(scalar_op rounding, sym x) {
  return sym_cast(sym_apply(rounding, x, NULL), DTYPE_I64);
}
static sym clamped(sym i, sym size) {
  return sym_min(sym_max(i, sym_like(i, 0)), sym_offset(size, -1));
}

static coordinate_mode read_coordinates(const op_context *c) {
  static const char *const names[] = {"half_pixel",
                                      "half_pixel_symmetric",
                                      "pytorch_half_pixel",
                                      "align_corners",
                                      "asymmetric",
                                      "tf_half_pixel_for_nn",
                                      NULL};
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
  default: return centered;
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

static stencil linear(sym x, sym size) {
  x = sym_min(sym_max(x, sym_like(x, 0)), as_float(sym_offset(size, -1)));
  sym below = whole(OP_FLOOR, x), fraction = sym_sub(x, sym_apply(OP_FLOOR, x, NULL));
  return (stencil){2,
                   {clamped(below, size), clamped(sym_offset(below, 1), size)},
                   {sym_sub(sym_like(x, 1), fraction), fraction}};
}

static stencil cubic(const op_context *c, sym x, sym size) {
  double a = op_float(c, "cubic_coeff_a", -0.75);
  sym below = whole(OP_FLOOR, x), fraction = sym_sub(x, sym_apply(OP_FLOOR, x, NULL)),
      total = sym_like(x, 0);
  bool exclude = op_int(c, "exclude_outside", 0);
  stencil s = {4};
  for (int k = 0; k < 4; k++) {
    sym d = sym_apply(OP_ABS, plus(fraction, 1 - k), NULL), i = sym_offset(below, k - 1);
    sym weight = k == 1 || k == 2
                     ? plus(sym_mul(sym_mul(plus(times(d, a + 2), -(a + 3)), d), d), 1)
                     : plus(sym_mul(plus(sym_mul(plus(times(d, a), -5 * a), d), 8 * a), d), -4 * a);
    s.positions[k] = clamped(i, size);
    s.weights[k] = exclude ? sym_select(sym_eq(s.positions[k], i), weight, sym_like(x, 0)) : weight;
    total = sym_add(total, s.weights[k]);
  }
  for (int k = 0; exclude && k < 4; k++) s.weights[k] = over(s.weights[k], total);
  return s;
}

static sym interpolate(ir_node *x, const stencil *stencils, ir_axes index) {
  if (index.count == x->shape.count) return ir_at(x, &index);
  const stencil *s = &stencils[index.count++];
  sym sum = NULL;
  for (int k = 0; k < s->count; k++) {
    index.at[index.count - 1] = s->positions[k];
    sym term = interpolate(x, stencils, index);
    if (s->count > 1) term = sym_mul(term, sym_cast(s->weights[k], term->type));
    sum = sum ? sym_add(sum, term) : term;
  }
  return sum;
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

// Sets the output's shape, and the scale of each axis that is resized.
static void read_target(op_context *c, const ir_axes *input, ir_axes *shape, sym *scales) {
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
}

static ir_node *resize(op_context *c) {
  static const char *const modes[] = {"nearest", "linear", "cubic", "bilinear", NULL};
  ir_node *x = op_input_of_rank(c, 0, 1);
  int chosen = op_choice(c, "mode", modes), terms = 1;
  resize_mode mode = chosen > CUBIC ? LINEAR : (resize_mode)chosen;
  if (op_int(c, "antialias", 0)) op_unsupported("pliant does not support antialias");
  if (mode != NEAREST && !dtype_is_float(x->type))
    op_unsupported("pliant interpolates only floats");
  ir_axes shape = x->shape;
  sym scales[MAX_RANK] = {0};
  read_target(c, &x->shape, &shape, scales);
  stencil stencils[MAX_RANK] = {{0}};
  for (int k = 0; k < shape.count; k++) {
    sym i = sym_index(k, shape.at[k]), size = x->shape.at[k];
    stencils[k] = (stencil){1, {i}};
    if (!scales[k] || (sym_is_const(scales[k]) && scales[k]->value.f == 1)) continue;
    // A scale that only a run knows is nearly always 1 for the batch and the channels.
    if (k < 2 && shape.count > 2 &&
        rules_prefer(c->graph->rules, sym_eq(scales[k], sym_like(scales[k], 1)), c->node->name))
      continue;
    sym source = source_coordinate(c, i, size, shape.at[k], scales[k]);
    if (mode == NEAREST) stencils[k].positions[0] = clamped(nearest(c, source, scales[k]), size);
    if (mode != NEAREST)
      stencils[k] = mode == LINEAR ? linear(source, size) : cubic(c, source, size);
    terms *= stencils[k].count;
    if (terms > 256) op_unsupported("it interpolates along too many axes");
  }
  return ir_map(c->graph, x->type, &shape, interpolate(x, stencils, (ir_axes){0}));
}

const op_row resize_ops[] = {{"Resize", resize}, {"Upsample", resize}, {NULL}};

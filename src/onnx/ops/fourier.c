// Fourier transforms, as products with a basis, and the windows and filters that go with them.
#include <math.h>

#include "onnx/ops/formula.h"

// cos(2 pi turns / length - quarters * pi / 2) in float64, with exact zeros: the sign of a tiny
// imaginary part would decide a phase between -pi and pi.
static sym wave(const op_context *c, sym turns, sym length, sym quarters) {
  sym whole = sym_scale(length, 4),
      angle = sym_mod(sym_sub(sym_scale(turns, 4), sym_mul(quarters, length)), whole);
  sym fraction = sym_apply(OP_DIV, sym_cast(angle, DTYPE_F64), sym_cast(whole, DTYPE_F64));
  sym is_zero = sym_eq(sym_mod(angle, sym_scale(length, 2)), length);
  sym value = sym_apply(OP_COS, sym_mul(fraction, sym_like(fraction, 2 * M_PI)), NULL);
  return sym_select(is_zero, sym_cast(op_number(c, 0), DTYPE_F64), value);
}

// Bins that nearly cancel would come out of float32 as noise, or as the 0 / 0 that makes their
// phase NaN.
static bool model_takes_phases(const op_context *c) {
  EACH(node, c->scope->model->graph.nodes)
    if (!strcmp(node->op, "Atan")) return true;
  return false;
}

static ir_node *stft(op_context *c) {
  ir_node *x = op_float_input(c, 0, 2), *window = op_optional(c, 2) ? op_input_like(c, 2, x) : NULL;
  sym one = op_number(c, 1), two = op_number(c, 2);
  if (x->shape.count == 2) x = ir_reshape(x, &(ir_axes){3, {x->shape.at[0], x->shape.at[1], one}});
  if (x->shape.count != 3 || (window && window->shape.count != 1))
    op_fail("it needs a signal of rank 3 and a window of rank 1");
  int64_t parts = op_fix(c, x->shape.at[2]);
  if (parts != 1 && parts != 2) op_fail("its signal must have 1 or 2 numbers per sample");
  sym step = sym_cast(op_scalar(c, 1), DTYPE_I64),
      length = window ? window->shape.at[0] : x->shape.at[1];
  if (op_optional(c, 3)) length = sym_cast(op_scalar(c, 3), DTYPE_I64);
  if (window)
    length = op_same(c, length, window->shape.at[0], "has frames of {} and a window of {}");
  op_require(c, sym_and(sym_le(one, step), sym_le(one, length)),
             "has a step of {} and frames of {}", step, length);
  op_require(c, sym_le(length, x->shape.at[1]), "takes frames of {} from {} samples", length,
             x->shape.at[1]);

  sym count = sym_offset(sym_div(sym_sub(x->shape.at[1], length), step), 1);
  sym bins = op_int(c, "onesided", 1) ? sym_offset(sym_div(length, two), 1) : length;
  ir_axes framed = {4, {x->shape.at[0], count, length, op_number(c, parts)}},
          at = ir_positions(&framed, 0);
  dtype type = model_takes_phases(c) ? DTYPE_F64 : x->type;
  sym sample =
      ir_at(x, &(ir_axes){3, {at.at[0], sym_add(sym_mul(at.at[1], step), at.at[2]), at.at[3]}});
  ir_node *frames = ir_map(c->graph, type, &framed, sym_cast(sample, type));

  // (sample, its part) by (bin, its part). An imaginary part is a quarter turn on.
  ir_axes square = {4, {length, framed.at[3], bins, two}};
  at = ir_positions(&square, 0);
  sym value = wave(c, sym_mul(at.at[0], at.at[2]), length, sym_sub(at.at[1], at.at[3]));
  if (window) value = sym_mul(value, sym_cast(ir_at(window, &(ir_axes){1, {at.at[0]}}), DTYPE_F64));
  ir_node *basis = ir_map(c->graph, type, &square, sym_cast(value, type));
  basis = ir_reshape(basis, &(ir_axes){2, {sym_scale(length, parts), sym_scale(bins, 2)}});
  ir_axes shape = {4, {x->shape.at[0], count, bins, two}};
  ir_node *spectra = ir_reshape(op_matmul(c, op_merge_from(c, frames, 2), basis), &shape);
  at = ir_positions(&shape, 0);
  return ir_map(c->graph, x->type, &shape, sym_cast(ir_at(spectra, &at), x->type));
}

// The first `bins` bins of the transform of this length, for x of shape (rows, samples, parts).
// `sign` is 1 forwards and -1 backwards. The result is (rows, bins, 2).
static ir_node *transform_directly(const op_context *c, ir_node *x, sym length, sym bins,
                                   int sign) {
  sym two = op_number(c, 2);
  ir_axes square = {4, {x->shape.at[1], x->shape.at[2], bins, two}}, at = ir_positions(&square, 0);
  sym value =
      wave(c, sym_scale(sym_mul(at.at[0], at.at[2]), sign), length, sym_sub(at.at[1], at.at[3]));
  ir_node *basis = ir_map(c->graph, x->type, &square, sym_cast(value, x->type));
  basis = ir_reshape(basis, AXES(sym_mul(square.at[0], square.at[1]), sym_scale(bins, 2)));
  return ir_reshape(op_matmul(c, op_merge_from(c, x, 1), basis), AXES(x->shape.at[0], bins, two));
}

// Part `part` of (real + i imaginary) turned back by turns / length of a circle.
static sym turned(const op_context *c, sym real, sym imaginary, sym turns, sym length, sym part) {
  return sym_add(sym_mul(real, sym_cast(wave(c, turns, length, sym_scale(part, -1)), real->type)),
                 sym_mul(imaginary, sym_cast(wave(c, turns, length, sym_not(part)), real->type)));
}

// The same with no basis of the whole length squared. Samples are taken in blocks: one basis serves
// every block, and each block's result is then turned by where the block starts.
static ir_node *transform_in_blocks(const op_context *c, ir_node *x, sym length, sym bins,
                                    int sign) {
  sym block = sym_max(whole(OP_CEIL, call(OP_SQRT, as_double(x->shape.at[1]))), op_number(c, 1));
  sym rows = x->shape.at[0], blocks = sym_ceil_div(x->shape.at[1], block), two = op_number(c, 2);
  ir_axes shape = {4, {rows, blocks, block, x->shape.at[2]}}, at = ir_positions(&shape, 0);
  sym sample =
      ir_at_padded(x, AXES(at.at[0], sym_add(sym_mul(at.at[1], block), at.at[2]), at.at[3]),
                   sym_cast(op_number(c, 0), x->type));
  ir_node *cut = ir_reshape(ir_map(c->graph, x->type, &shape, sample),
                            AXES(sym_mul(rows, blocks), block, shape.at[3]));
  ir_node *each = transform_directly(c, cut, length, bins, sign);
  sym k = sym_index(1, bins), b = sym_index(3, blocks),
      row = sym_add(sym_mul(sym_index(0, rows), blocks), b);
  sym value = turned(c, AT(each, row, k, op_number(c, 0)), AT(each, row, k, op_number(c, 1)),
                     sym_scale(sym_mul(sym_mul(b, block), k), sign), length, sym_index(2, two));
  return ir_reduce(c->graph, x->type, OP_ADD, AXES(rows, bins, two), AXES(blocks), value);
}

static ir_node *dft(op_context *c) {
  enum { LONGEST_DIRECT = 2048 };
  ir_node *x = op_float_input(c, 0, 2);
  dtype type = x->type;
  int rank = x->shape.count, inverse = op_int(c, "inverse", 0) != 0,
      onesided = op_int(c, "onesided", 0) != 0;
  int axis = op_axis(c->opset < 20       ? op_int(c, "axis", 1)
                     : op_optional(c, 2) ? op_fix(c, op_scalar(c, 2))
                                         : -2,
                     rank);
  int64_t parts = op_fix(c, x->shape.at[rank - 1]);
  if (axis == rank - 1 || (parts != 1 && parts != 2))
    op_fail("its last axis must hold the 1 or 2 numbers of a sample");
  bool to_real = inverse && onesided;
  sym given = x->shape.at[axis], length = to_real ? sym_scale(sym_offset(given, -1), 2) : given;
  if (op_optional(c, 1)) length = sym_cast(op_scalar(c, 1), DTYPE_I64);
  op_require(c, sym_and(is_above(length, 0), is_below(length, 1 << 28)), "has a length of {}",
             length, NULL);
  sym half = sym_offset(sym_div(length, op_number(c, 2)), 1),
      bins = onesided && !inverse ? half : length;

  x = op_cast(ir_move_axis(x, axis, rank - 2),
              model_takes_phases(c) ? DTYPE_F64 : dtype_widened(type));
  ir_axes shape = op_slice_axes(&x->shape, 0, rank - 2);
  x = ir_reshape(x, AXES(ir_size(c->pool, &shape), given, x->shape.at[rank - 1]));
  x = op_part(x, 1, op_number(c, 0), sym_min(given, to_real ? half : length));
  if (to_real) { // a bin also stands for its mirror image, unless it is its own
    sym k = sym_index(1, x->shape.at[1]), value = op_element(x);
    x = op_like(x, sym_select(sym_or(is_exactly(k, 0), sym_eq(sym_scale(k, 2), length)), value,
                              times(value, 2)));
  }
  sym fits = is_below(length, LONGEST_DIRECT + 1);
  bool is_short = rules_prefer(c->graph->rules, fits, c->node->name);
  // The two ways round differently, so which one a call gets must not depend on earlier calls.
  if (!is_short) rules_prefer(c->graph->rules, sym_not(fits), c->node->name);
  ir_node *y =
      (is_short ? transform_directly : transform_in_blocks)(c, x, length, bins, inverse ? -1 : 1);
  if (to_real) y = op_part(y, 2, op_number(c, 0), op_number(c, 1));
  if (inverse) y = op_like(y, over(op_element(y), sym_cast(length, y->type)));
  op_append_axes(&shape, AXES(bins, y->shape.at[2]));
  return ir_move_axis(ir_reshape(op_cast(y, type), &shape), rank - 2, axis);
}

enum { HANN, HAMMING, BLACKMAN };

static ir_node *cosine_window(op_context *c) {
  static const double terms[][3] = {{0.5, -0.5}, {25.0 / 46, -21.0 / 46}, {0.42, -0.5, 0.08}};
  sym size = op_nonnegative(c, sym_cast(op_scalar(c, 0), DTYPE_I64)),
      i = as_double(sym_index(0, size));
  sym angle =
      over(times(i, 2 * M_PI), as_double(sym_offset(size, op_int(c, "periodic", 1) ? 0 : -1)));
  const double *a = terms[c->variant];
  sym value = plus(
      sym_add(times(call(OP_COS, angle), a[1]), times(call(OP_COS, times(angle, 2)), a[2])), a[0]);
  dtype type = op_dtype(c, "output_datatype", DTYPE_F32);
  return ir_map(c->graph, type, AXES(size), op_convert(value, DTYPE_F64, type));
}

static ir_node *mel_weight_matrix(op_context *c) {
  sym count = op_nonnegative(c, sym_cast(op_scalar(c, 0), DTYPE_I64)),
      length = op_nonnegative(c, sym_cast(op_scalar(c, 1), DTYPE_I64));
  ir_axes shape = {2, {sym_offset(sym_div(length, op_number(c, 2)), 1), count}};
  sym mels[2], edges[3], bin = as_double(sym_index(0, shape.at[0]));
  for (int k = 0; k < 2; k++)
    mels[k] = call(OP_LOG1P, times(as_double(op_only_element(c, op_input(c, 3 + k))), 1.0 / 700));
  sym step = over(sym_sub(mels[1], mels[0]), plus(as_double(count), 2)),
      rate = as_double(op_only_element(c, op_input(c, 2)));
  for (int k = 0; k < 3; k++) {
    sym hertz = times(
        call(OP_EXPM1, sym_add(mels[0], sym_mul(step, plus(as_double(sym_index(1, count)), k)))),
        700);
    edges[k] = call(OP_FLOOR, over(sym_mul(plus(as_double(length), 1), hertz), rate));
  }
  sym edge = sym_select(sym_lt(bin, edges[1]), edges[0], edges[2]);
  sym slope = or_else(sym_and(sym_lt(edges[0], bin), sym_lt(bin, edges[2])),
                      over(sym_sub(bin, edge), sym_sub(edges[1], edge)), 0);
  dtype type = op_dtype(c, "output_datatype", DTYPE_F32);
  return ir_map(c->graph, type, &shape,
                op_convert(or_else(sym_not(sym_eq(bin, edges[1])), slope, 1), DTYPE_F64, type));
}

const op_row fourier_ops[] = {
    {"BlackmanWindow", cosine_window, BLACKMAN},
    {"DFT", dft},
    {"HammingWindow", cosine_window, HAMMING},
    {"HannWindow", cosine_window, HANN},
    {"MelWeightMatrix", mel_weight_matrix},
    {"STFT", stft},
    {NULL},
};

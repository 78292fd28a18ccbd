// The short-time Fourier transform, as a product of frames and a basis.
#include <math.h>

#include "onnx/op.h"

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

const op_row fourier_ops[] = {{"STFT", stft}, {NULL}};

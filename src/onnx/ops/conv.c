// Convolutions, as contractions whose channels come last.
#include "onnx/ops/window.h"

static sym read_groups(const op_context *c) {
  int64_t groups = op_int(c, "group", 1);
  if (groups < 1) op_fail("it needs at least one group");
  return op_number(c, groups);
}

static sym per_group(const op_context *c, sym channels, sym groups) {
  op_require(c, sym_eq(sym_mod(channels, groups), op_number(c, 0)),
             "divides {} channels into {} groups", channels, groups);
  return sym_div(channels, groups);
}

// Contracts into `shape`, whose last two axes are the group and the channel in it, and adds the
// bias. Returns the result with those two merged.
static ir_node *contract_with_bias(const op_context *c, const window *w, const ir_axes *shape,
                                   const ir_axes *reduced, sym a, sym b) {
  ir_node *y = ir_contract(shape, reduced, a, b, ((1U << w->rank) - 1) << 2);
  y = op_merge_from(c, y, shape->count - 2);
  if (!op_optional(c, 2)) return y;
  ir_node *bias = op_input_like(c, 2, y);
  int last = y->shape.count - 1;
  if (bias->shape.count != 1) op_fail("its bias must have rank 1");
  op_same(c, y->shape.at[last], bias->shape.at[0], "makes {} channels and has a bias for {}");
  return op_like(
      y, sym_add(op_element(y), ir_at(bias, &(ir_axes){1, {sym_index(last, y->shape.at[last])}})));
}

static ir_node *conv(op_context *c) {
  ir_node *x = op_float_input(c, 0, 3), *weights = op_input_like(c, 1, x);
  window w = window_read(c, &x->shape, &weights->shape);
  sym groups = read_groups(c), inner = weights->shape.at[1],
      outer = per_group(c, weights->shape.at[0], groups);
  op_same(c, x->shape.at[1], sym_mul(inner, groups), "is given {} channels and has weights for {}");
  window_slide(c, &w, &x->shape);

  ir_axes shape = {1, {x->shape.at[0]}}, reduced = {0};
  for (int k = 0; k < w.rank; k++) {
    ir_push(&shape, w.output[k]);
    ir_push(&reduced, op_number(c, w.kernel[k]));
  }
  op_append_axes(&shape, &(ir_axes){2, {groups, outer}});
  ir_push(&reduced, inner);
  ir_axes at = ir_positions(&shape, 0), tap = ir_positions(&reduced, shape.count);
  sym group = at.at[w.rank + 1], channel = tap.at[w.rank];
  ir_axes from = {2, {at.at[0], sym_add(sym_mul(group, inner), channel)}};
  ir_axes by = {2, {sym_add(sym_mul(group, outer), at.at[w.rank + 2]), channel}};
  for (int k = 0; k < w.rank; k++) {
    ir_push(&from, window_position(&w, k, at.at[1 + k], tap.at[k]));
    ir_push(&by, tap.at[k]);
  }
  return ir_move_axis(
      contract_with_bias(c, &w, &shape, &reduced, ir_load(x, &from), ir_load(weights, &by)),
      w.rank + 1, 1);
}

static void size_transposed_output(const op_context *c, window *w, const ir_axes *input) {
  const onnx_attribute *wanted = op_attribute(c, "output_shape");
  if (wanted && wanted->ints.count < w->rank) op_fail("its output_shape is too short");
  for (int k = 0; k < w->rank; k++) {
    sym size = input->at[2 + k];
    op_require(c, sym_lt(op_number(c, 0), size), "stretches an axis of size {}", size, NULL);
    sym full = sym_offset(sym_scale(sym_offset(size, -1), w->stride[k]),
                          window_attribute(c, w, "output_padding", 1, k, 0) + window_span(w, k));
    sym output = NULL;
    if (w->padding == PAD_SAME_UPPER || w->padding == PAD_SAME_LOWER)
      output = sym_scale(size, w->stride[k]);
    if (wanted) output = op_number(c, wanted->ints.items[wanted->ints.count - w->rank + k]);
    if (output) window_share_padding(w, k, sym_max(sym_sub(full, output), op_number(c, 0)));
    w->output[k] =
        op_nonnegative(c, output ? output : sym_sub(full, sym_add(w->before[k], w->after[k])));
  }
}

// With stride s, outputs s * q + r use only some evenly spaced taps, so each phase r is a plain
// convolution with a shorter kernel.
typedef struct {
  int64_t tap_step, input_step;
  sym first_tap, first_input; // the input is counted from q
  sym has_taps;
} phase_taps;

// The greatest common divisor of a and m, which is also `*factor` * a modulo m.
static int64_t common_divisor(int64_t a, int64_t m, int64_t *factor) {
  *factor = 0;
  for (int64_t next = 1; a;) {
    int64_t rest = m % a, after = *factor - m / a * next;
    m = a;
    a = rest;
    *factor = next;
    next = after;
  }
  return m;
}

static phase_taps taps_of_phase(const op_context *c, const window *w, int k, sym phase) {
  int64_t stride = w->stride[k], dilation = w->dilation[k], inverse,
          common = common_divisor(dilation, stride, &inverse);
  phase_taps p = {stride / common, dilation / common};
  sym place = sym_add(phase, w->before[k]), steps = sym_div(place, op_number(c, common));
  p.first_tap = sym_mod(sym_scale(steps, inverse), op_number(c, p.tap_step));
  p.first_input = sym_sub(sym_div(place, op_number(c, stride)),
                          sym_div(sym_scale(p.first_tap, dilation), op_number(c, stride)));
  p.has_taps = sym_and(sym_eq(sym_scale(steps, common), place),
                       sym_lt(p.first_tap, op_number(c, w->kernel[k])));
  return p;
}

// The weights as (phase..., tap..., group, in, out). A phase with fewer taps than another has
// zeros.
static ir_node *weights_by_phase(const op_context *c, const window *w, ir_node *weights,
                                 const ir_axes *taps, sym groups) {
  ir_axes shape = {0};
  for (int k = 0; k < w->rank; k++) ir_push(&shape, op_number(c, w->stride[k]));
  op_append_axes(&shape, taps);
  shape.at[shape.count - 1] = groups;
  op_append_axes(&shape, &(ir_axes){2, {taps->at[w->rank], weights->shape.at[1]}});
  ir_axes at = ir_positions(&shape, 0);
  const sym *channels = &at.at[shape.count - 3];
  ir_axes index = {2, {sym_add(sym_mul(channels[0], taps->at[w->rank]), channels[1]), channels[2]}};
  sym has_taps = op_number(c, 1), zero = sym_cast(op_number(c, 0), weights->type);
  for (int k = 0; k < w->rank; k++) {
    phase_taps p = taps_of_phase(c, w, k, at.at[k]);
    ir_push(&index, sym_add(p.first_tap, sym_scale(at.at[w->rank + k], p.tap_step)));
    has_taps = sym_and(has_taps, p.has_taps);
  }
  return ir_map(c->graph, weights->type, &shape,
                sym_select(has_taps, ir_at_padded(weights, &index, zero), zero));
}

static ir_node *conv_transpose(op_context *c) {
  ir_node *x = op_float_input(c, 0, 3), *weights = op_input_like(c, 1, x);
  window w = window_read(c, &x->shape, &weights->shape);
  sym groups = read_groups(c);
  sym inner = per_group(c,
                        op_same(c, x->shape.at[1], weights->shape.at[0],
                                "is given {} channels and has weights for {}"),
                        groups);
  size_transposed_output(c, &w, &x->shape);

  phase_taps phases[MAX_SPATIAL];
  ir_axes shape = {1, {x->shape.at[0]}}, reduced = {0};
  for (int k = 0; k < w.rank; k++) {
    sym stride = op_number(c, w.stride[k]);
    op_append_axes(&shape, &(ir_axes){2, {sym_ceil_div(w.output[k], stride), stride}});
    phases[k] = taps_of_phase(c, &w, k, sym_index(2 + 2 * k, stride));
    ir_push(&reduced, op_number(c, ceil_div(w.kernel[k], phases[k].tap_step)));
  }
  op_append_axes(&shape, &(ir_axes){2, {groups, weights->shape.at[1]}});
  ir_push(&reduced, inner);
  ir_axes at = ir_positions(&shape, 0), tap = ir_positions(&reduced, shape.count), by = {0};
  sym group = at.at[shape.count - 2], channel = tap.at[w.rank];
  ir_axes from = {2, {at.at[0], sym_add(sym_mul(group, inner), channel)}};
  for (int k = 0; k < w.rank; k++) {
    // A phase with no taps reads only padding.
    sym first =
        sym_select(phases[k].has_taps, phases[k].first_input, sym_scale(shape.at[1 + 2 * k], -1));
    ir_push(&from,
            sym_sub(sym_add(at.at[1 + 2 * k], first), sym_scale(tap.at[k], phases[k].input_step)));
    ir_push(&by, at.at[2 + 2 * k]);
  }
  for (int k = 0; k < w.rank; k++) ir_push(&by, tap.at[k]);
  op_append_axes(&by, &(ir_axes){3, {group, channel, at.at[shape.count - 1]}});
  ir_node *y = contract_with_bias(c, &w, &shape, &reduced, ir_load(x, &from),
                                  ir_load(weights_by_phase(c, &w, weights, &reduced, groups), &by));

  ir_axes result = {2, {x->shape.at[0], y->shape.at[y->shape.count - 1]}}, index = {1, {at.at[0]}};
  for (int k = 0; k < w.rank; k++) {
    ir_push(&result, w.output[k]);
    sym i = sym_index(2 + k, w.output[k]), stride = op_number(c, w.stride[k]);
    op_append_axes(&index, &(ir_axes){2, {sym_div(i, stride), sym_mod(i, stride)}});
  }
  ir_push(&index, sym_index(1, result.at[1]));
  return ir_map(c->graph, x->type, &result, ir_at(y, &index));
}

const op_row conv_ops[] = {{"Conv", conv}, {"ConvTranspose", conv_transpose}, {NULL}};

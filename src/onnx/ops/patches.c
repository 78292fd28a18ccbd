// Operators that move the patches of a sliding window, or put them back.
#include "onnx/ops/stencil.h"
#include "onnx/ops/window.h"

// Each pixel sums the taps that fall on it, so no two threads write one place.
static ir_node *col2im(op_context *c) {
  ir_node *x = op_ranked(c, 0, 3);
  sym_list image = op_ints(c, 1, NULL), block = op_ints(c, 2, NULL);
  if (!image.count || block.count != image.count)
    op_fail("its image and its block must have the same number of axes");
  ir_axes shape = {2, {x->shape.at[0]}}, kernel = {2}, taps = {0}, places = {0};
  EACH(size, image) ir_push(&shape, op_nonnegative(c, *size));
  EACH(size, block) ir_push(&kernel, *size);
  window w = window_read(c, &shape, &kernel);
  window_slide(c, &w, &shape);
  for (int k = 0; k < w.rank; k++) {
    ir_push(&taps, op_number(c, w.kernel[k]));
    ir_push(&places, w.output[k]);
  }
  op_same(c, x->shape.at[2], ir_size(c->pool, &places),
          "is given {} blocks for an image that has {}");
  shape.at[1] = op_divide(c, x->shape.at[1], ir_size(c->pool, &taps));
  ir_axes at = ir_positions(&shape, 0), tap = ir_positions(&taps, shape.count), place = {0};
  sym hits = op_number(c, 1);
  for (int k = 0; k < w.rank; k++) {
    sym start = sym_sub(at.at[2 + k], window_position(&w, k, op_number(c, 0), tap.at[k])),
        stride = op_number(c, w.stride[k]);
    ir_push(&place, sym_div(start, stride));
    hits = sym_and(sym_and(hits, is_exactly(sym_mod(start, stride), 0)),
                   sym_and(is_above(start, -1), sym_lt(place.at[k], places.at[k])));
  }
  sym row =
      sym_add(sym_mul(at.at[1], ir_size(c->pool, &taps)), ir_flatten_index(c->pool, &taps, &tap));
  sym value = or_else(hits, AT(x, at.at[0], row, ir_flatten_index(c->pool, &places, &place)), 0);
  return op_cast(
      ir_reduce(c->graph, value->type, op_for_type(OP_ADD, x->type), &shape, &taps, value),
      x->type);
}

// The displaced patches are written out, and a convolution of size 1 does the rest.
static ir_node *deform_conv(op_context *c) {
  enum { X, WEIGHTS, OFFSETS, BIAS, MASK };
  ir_node *x = op_float_input(c, X, 3), *weights = op_input_like(c, WEIGHTS, x);
  window w = window_read(c, &x->shape, &weights->shape);
  window_slide(c, &w, &x->shape);
  ir_axes taps = op_slice_axes(&weights->shape, 2, weights->shape.count);
  sym area = ir_size(c->pool, &taps), groups = op_number(c, op_positive(c, "offset_group", 1));
  ir_axes shape = {3, {x->shape.at[0], x->shape.at[1], area}};
  for (int k = 0; k < w.rank; k++) ir_push(&shape, w.output[k]);
  ir_axes at = ir_positions(&shape, 0), tap = ir_unflatten_index(&taps, at.at[2]);
  ir_axes given = op_drop_axes(&shape, 4), index = op_drop_axes(&at, 4),
          kernel = op_slice_axes(&weights->shape, 0, 2);
  sym which =
      sym_add(sym_mul(sym_div(at.at[1], op_divide(c, x->shape.at[1], groups)), area), at.at[2]);
  given.at[1] = sym_scale(sym_mul(groups, area), w.rank);
  op_input_like(c, OFFSETS, x);
  ir_node *offsets = op_shaped(c, OFFSETS, &given);
  stencil stencils[MAX_RANK] = {{1, {at.at[0]}}, {1, {at.at[1]}}};
  for (int k = 0; k < w.rank; k++) {
    index.at[1] = sym_offset(sym_scale(which, w.rank), k);
    sym place = sym_add(sym_cast(window_position(&w, k, at.at[3 + k], tap.at[k]), x->type),
                        ir_at(offsets, &index));
    stencils[2 + k] = stencil_clamp(stencil_linear(place), x->shape.at[2 + k], true);
    ir_push(&kernel, op_number(c, 1));
  }
  sym value = stencil_read(x, stencils);
  given.at[1] = sym_mul(groups, area);
  index.at[1] = which;
  if (op_shaped(c, MASK, &given)) value = sym_mul(value, ir_at(op_input_like(c, MASK, x), &index));
  given.at[1] = sym_mul(x->shape.at[1], area);
  kernel.at[1] = sym_mul(kernel.at[1], area);
  return OP(c, "Conv", arena_printf(c->arena, "group=%lld", (long long)op_int(c, "group", 1)),
            ir_reshape(ir_map(c->graph, x->type, &shape, value), &given),
            ir_reshape(weights, &kernel), op_optional(c, BIAS));
}

static ir_node *max_unpool(op_context *c) {
  ir_node *x = op_input_of_rank(c, 0, 3), *indices = op_index_input(c, 1);
  op_shaped(c, 1, &x->shape);
  window w = window_read(c, &x->shape, NULL);
  ir_axes shape = x->shape, source = ir_positions(&shape, 1);
  sym_list sizes = op_ints(c, 2, NULL);
  if (sizes.count && sizes.count != shape.count)
    op_fail("its output_shape must have %d numbers", shape.count);
  for (int k = 0; k < sizes.count; k++) shape.at[k] = op_nonnegative(c, sizes.items[k]);
  for (int k = 0; !sizes.count && k < w.rank; k++) {
    sym full = sym_offset(sym_scale(sym_offset(shape.at[2 + k], -1), w.stride[k]), w.kernel[k]);
    shape.at[2 + k] = op_nonnegative(c, sym_sub(full, sym_add(w.before[k], w.after[k])));
  }
  sym size = ir_size(c->pool, &shape),
      place = op_checked(c, 1, ir_at(indices, &source), size, ir_size(c->pool, &x->shape));
  ir_node *flat = ir_scatter(op_zeros(c, x->type, AXES(size)), OP_NONE, &x->shape, AXES(place),
                             ir_at(x, &source));
  flat->may_collide = true;
  return ir_reshape(flat, &shape);
}

const op_row patches_ops[] = {
    {"Col2Im", col2im}, {"DeformConv", deform_conv}, {"MaxUnpool", max_unpool}, {NULL}};

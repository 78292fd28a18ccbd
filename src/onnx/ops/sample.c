// GridSample, and AffineGrid, which makes grids for it.
#include "onnx/ops/stencil.h"

enum { LINEAR, NEAREST, CUBIC };
enum { ZEROS, BORDER, REFLECTION };

// Folds a position into an axis, mirrored at the centres of its end elements or at their edges.
static sym reflected(sym i, sym size, bool corners) {
  sym period = sym_max(sym_scale(sym_offset(size, -corners), 2), sym_like(i, 1)),
      phase = sym_mod(i, period);
  return sym_min(phase, sym_offset(sym_sub(period, phase), -!corners));
}

static stencil around(const op_context *c, sym unit, sym size) {
  static const char *const modes[] = {"linear",  "nearest", "cubic", "bilinear",
                                      "nearest", "bicubic", NULL};
  static const char *const paddings[] = {"zeros", "border", "reflection", NULL};
  int mode = op_choice(c, "mode", modes) % 3, padding = op_choice(c, "padding_mode", paddings);
  bool corners = op_int(c, "align_corners", 0);
  sym length = sym_cast(size, unit->type);
  sym x = corners ? sym_mul(times(plus(unit, 1), 0.5), plus(length, -1))
                  : times(plus(sym_mul(plus(unit, 1), length), -1), 0.5);
  x = between(x, -0x1p60, 0x1p60);
  stencil s = mode == NEAREST  ? (stencil){1, {whole(OP_ROUND, x)}}
              : mode == LINEAR ? stencil_linear(x)
                               : stencil_cubic(x, -0.75);
  if (padding != REFLECTION) return stencil_clamp(s, size, padding == ZEROS);
  for (int k = 0; k < s.count; k++) s.positions[k] = reflected(s.positions[k], size, corners);
  return s;
}

static ir_node *grid_sample(op_context *c) {
  ir_node *x = op_input_of_rank(c, 0, 3), *grid = op_float_input(c, 1, 0);
  int rank = x->shape.count;
  ir_axes wanted = {rank, {x->shape.at[0]}};
  wanted.at[rank - 1] = op_number(c, rank - 2);
  ir_axes shape = op_slice_axes(&x->shape, 0, 2),
          places = op_slice_axes(&op_shaped(c, 1, &wanted)->shape, 1, rank - 1);
  op_append_axes(&shape, &places);
  ir_axes at = ir_positions(&shape, 0), index = op_drop_axes(&at, 2);
  stencil stencils[MAX_RANK] = {{1, {at.at[0]}}, {1, {at.at[1]}}};
  index.count = rank;
  for (int k = 2; k < rank; k++) {
    op_require(c, is_above(x->shape.at[k], 0), "samples an axis of size {}", x->shape.at[k], NULL);
    index.at[rank - 1] = op_number(c, rank - 1 - k);
    stencils[k] = around(c, ir_at(grid, &index), x->shape.at[k]);
  }
  ir_node *source = dtype_is_float(x->type) || stencils[2].count == 1 ? x : op_cast(x, DTYPE_F64);
  return ir_map(c->graph, x->type, &shape,
                op_convert(stencil_read(source, stencils), source->type, x->type));
}

static ir_node *affine_grid(op_context *c) {
  ir_node *theta = op_float_input(c, 0, 3);
  sym_list sizes = op_ints(c, 1, NULL);
  if (sizes.count != 4 && sizes.count != 5) op_fail("its size must have 4 or 5 numbers");
  int rank = sizes.count - 2;
  op_shaped(c, 0, AXES(sizes.items[0], op_number(c, rank), op_number(c, rank + 1)));
  ir_axes shape = {1, {theta->shape.at[0]}};
  for (int k = 0; k < rank; k++) ir_push(&shape, op_nonnegative(c, sizes.items[2 + k]));
  ir_push(&shape, op_number(c, rank));
  ir_axes at = ir_positions(&shape, 0);
  sym value = as_double(AT(theta, at.at[0], at.at[rank + 1], op_number(c, rank)));
  bool corners = op_int(c, "align_corners", 0);
  for (int k = 0; k < rank; k++) {
    sym steps = sym_max(sym_offset(shape.at[1 + k], -corners), op_number(c, 1));
    sym unit = plus(
        over(as_double(sym_offset(sym_scale(at.at[1 + k], 2), !corners)), as_double(steps)), -1);
    value = sym_add(value, sym_mul(unit, as_double(AT(theta, at.at[0], at.at[rank + 1],
                                                      op_number(c, rank - 1 - k)))));
  }
  return ir_map(c->graph, theta->type, &shape, sym_cast(value, theta->type));
}

const op_row sample_ops[] = {{"AffineGrid", affine_grid}, {"GridSample", grid_sample}, {NULL}};

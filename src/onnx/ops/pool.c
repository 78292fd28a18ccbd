// Pooling.
#include <math.h>

#include "onnx/ops/window.h"

typedef enum { MAX_POOL, AVERAGE_POOL, LP_POOL } pool_kind;

// A reduction over a window: its axes, and the input element that each step reads.
typedef struct {
  ir_node *x;
  ir_axes shape, taps, index;
  sym count; // what an average divides by
} pooling;

// How many of a window's taps lie from `lo` up to below `hi`.
static sym taps_between(const window *w, int axis, sym output, sym lo, sym hi) {
  sym zero = sym_like(lo, 0), start = window_position(w, axis, output, zero);
  sym dilation = sym_int(lo->pool, w->dilation[axis]);
  sym first = sym_max(sym_ceil_div(sym_sub(lo, start), dilation), zero);
  return sym_sub(
      sym_min(sym_ceil_div(sym_sub(hi, start), dilation), sym_int(lo->pool, w->kernel[axis])),
      first);
}

static pooling sliding(const op_context *c, ir_node *x) {
  window w = window_read(c, &x->shape, NULL);
  window_slide(c, &w, &x->shape);
  pooling p = {x, op_slice_axes(&x->shape, 0, 2), .count = op_number(c, 1)};
  p.index = ir_positions(&p.shape, 0);
  bool with_padding = op_int(c, "count_include_pad", 0);
  for (int k = 0; k < w.rank; k++) {
    ir_push(&p.shape, w.output[k]);
    ir_push(&p.taps, op_number(c, w.kernel[k]));
    sym output = sym_index(2 + k, w.output[k]), size = x->shape.at[2 + k];
    ir_push(&p.index, window_position(&w, k, output, sym_index(x->shape.count + k, p.taps.at[k])));
    p.count =
        sym_mul(p.count, with_padding ? taps_between(&w, k, output, sym_scale(w.before[k], -1),
                                                     sym_add(size, w.after[k]))
                                      : taps_between(&w, k, output, op_number(c, 0), size));
  }
  return p;
}

static ir_node *reduce_window(const pooling *p, dtype type, scalar_op op, sym value) {
  return ir_reduce(p->x->graph, type, op_for_type(op, type), &p->shape, &p->taps, value);
}

// The flat position in x of the first greatest element of each window.
static ir_node *max_positions(const op_context *c, const pooling *p, ir_node *greatest) {
  ir_axes shape = p->x->shape, index = p->index;
  sym none = op_number(c, INT64_MAX), tap = ir_flatten_index(c->pool, &shape, &index);
  sym value = ir_at(p->x, &index);
  ir_node *ones = ir_map(c->graph, DTYPE_BOOL, &shape, op_number(c, 1));
  sym found = sym_and(ir_at_padded(ones, &index, op_number(c, 0)),
                      sym_or(sym_eq(value, op_element(greatest)), sym_not(sym_eq(value, value))));
  ir_node *first = reduce_window(p, DTYPE_I64, OP_MIN, sym_select(found, tap, none));
  if (!op_int(c, "storage_order", 0)) return first;
  ir_axes row_major = ir_unflatten_index(&shape, op_element(first));
  for (int k = 0; k < shape.count; k++) {
    int from = k < 2 ? k : shape.count + 1 - k;
    shape.at[k] = p->x->shape.at[from];
    index.at[k] = row_major.at[from];
  }
  return op_like(first, ir_flatten_index(c->pool, &shape, &index));
}

static ir_node *max_pool(op_context *c, const pooling *p) {
  dtype type = p->x->type;
  scalar least = dtype_is_float(type) ? (scalar){.f = -INFINITY} : (scalar){.i = dtype_least(type)};
  ir_node *greatest = reduce_window(
      p, type, OP_MAX, ir_at_padded(p->x, &p->index, sym_constant(c->pool, type, least)));
  if (op_wants_output(c, 1)) c->outputs[1] = max_positions(c, p, greatest);
  return greatest;
}

static ir_node *pool_over(op_context *c, const pooling *p) {
  if (c->variant == MAX_POOL) return max_pool(c, p);
  dtype type = op_float_input(c, 0, 0)->type;
  sym value = ir_at_padded(p->x, &p->index, sym_cast(op_number(c, 0), type));
  double power = (double)op_int(c, "p", 2);
  if (c->variant == LP_POOL)
    value = sym_apply(OP_POW, sym_apply(OP_ABS, value, NULL), sym_like(value, power));
  sym sum = op_element(reduce_window(p, value->type, OP_ADD, value));
  return ir_map(c->graph, type, &p->shape,
                c->variant == LP_POOL ? sym_apply(OP_POW, sum, sym_like(sum, 1 / power))
                                      : sym_apply(OP_DIV, sum, sym_cast(p->count, type)));
}

static ir_node *pool(op_context *c) {
  pooling p = sliding(c, op_input_of_rank(c, 0, 3));
  return pool_over(c, &p);
}

static ir_node *global_pool(op_context *c) {
  ir_node *x = op_input_of_rank(c, 0, 2);
  pooling p = {x, op_slice_axes(&x->shape, 0, 2), op_slice_axes(&x->shape, 2, x->shape.count)};
  p.count = ir_size(c->pool, &p.taps);
  p.index = ir_positions(&p.shape, 0);
  ir_axes taps = ir_positions(&p.taps, x->shape.count);
  op_append_axes(&p.index, &taps);
  while (p.shape.count < x->shape.count) ir_push(&p.shape, op_number(c, 1));
  return pool_over(c, &p);
}

const op_row pool_ops[] = {
    {"AveragePool", pool, AVERAGE_POOL},
    {"GlobalAveragePool", global_pool, AVERAGE_POOL},
    {"GlobalLpPool", global_pool, LP_POOL},
    {"GlobalMaxPool", global_pool, MAX_POOL},
    {"LpPool", pool, LP_POOL},
    {"MaxPool", pool, MAX_POOL},
    {NULL},
};

// Conv(Resize(x, nearest)) -> one smaller Conv of x for each phase of the output. The taps that
// read repeats of one input add up their weights: with a scale of 2, 3 taps along an axis become 2.
#include "passes/slide.h"

enum { MOST_REPEATS = 4, REPEAT_AXIS = MAX_AXES - 1 };

// If x has each element `count` times in a row along the axis, x with each once. Else NULL.
static ir_node *without_repeats(const ir_node *x, int axis, sym count) {
  ir_axes shape = x->shape, index = {0};
  shape.at[axis] = sym_exact_div(shape.at[axis], count);
  if (!shape.at[axis]) return NULL;
  index.at[axis] =
      sym_add(sym_mul(sym_index(axis, shape.at[axis]), count), sym_index(REPEAT_AXIS, count));
  sym value = ir_expand(x, &index);
  return sym_uses_axis(value, REPEAT_AXIS) ? NULL : ir_map(x->graph, x->type, &shape, value);
}

// A load of a new tensor that holds `value` over the loop axes that it uses.
static sym tabulated(ir_graph *g, const slide_loops *l, sym value) {
  ir_axes shape = {0}, index = {0}, own = {0};
  for (int k = 0; k < l->shape.count + l->reduced.count; k++) {
    if (!sym_uses_axis(value, k)) continue;
    sym extent = k < l->shape.count ? l->shape.at[k] : l->reduced.at[k - l->shape.count];
    own.at[k] = sym_index(shape.count, extent);
    ir_push(&shape, extent);
    ir_push(&index, sym_index(k, extent));
  }
  return ir_load(ir_map(g, DTYPE_F32, &shape, sym_substitute(value, own.at)), &index);
}

// `late` is how many repeats of its first input a phase's first tap has passed.
static sym joined_weights(const slide *s, const slide_loops *l, int64_t count, sym late) {
  sym b = s->conv->exprs.items[1], zero = sym_like(b, 0), sum = zero;
  for (int64_t k = 0; k < count; k++) {
    ir_axes moved = l->moved;
    sym tap = moved.at[s->tap] = sym_sub(sym_offset(sym_scale(l->tap, count), k), late);
    sym exists = sym_within(tap, sym_int(tap->pool, s->taps));
    sum = sym_add(sum, sym_select(exists, sym_substitute(b, moved.at), zero));
  }
  return tabulated(s->conv->graph, l, sum);
}

static sym by_phases(slide *s, ir_node *input, sym count) {
  int64_t repeats = count->value.i;
  sym rows = s->conv->shape.at[s->row], row = sym_index(s->row, rows);
  slide_loops l =
      slide_split_rows(s, sym_ceil_div(rows, count), repeats, (s->taps - 1) / repeats + 1);
  sym start = sym_offset(l.extra, s->offset);
  slide_contract(s, &l, input, sym_add(sym_add(l.row, l.tap), sym_div(start, count)),
                 joined_weights(s, &l, repeats, sym_mod(start, count)));
  return slide_result(s, sym_div(row, count), sym_mod(row, count));
}

// With one tap, the results repeat as the inputs do.
static sym by_repeating(slide *s, ir_node *input, sym count) {
  sym rows = s->conv->shape.at[s->row], offset = sym_int(count->pool, s->offset),
      late = sym_mod(offset, count);
  slide_loops l = slide_split_rows(s, sym_ceil_div(sym_add(rows, late), count), 1, 1);
  slide_contract(s, &l, input, sym_add(l.row, sym_div(offset, count)),
                 sym_substitute(s->conv->exprs.items[1], l.moved.at));
  return slide_result(s, sym_div(sym_add(sym_index(s->row, rows), late), count), l.extra);
}

// All phases must have as many taps: a weight of 0 would turn an infinity beside them into a NaN.
static sym rewrite(slide *s, const pass_options *unused) {
  (void)unused;
  const ir_node *repeated = ir_source(s->conv->exprs.items[0]);
  for (int64_t repeats = MOST_REPEATS; repeats > 1; repeats--) {
    sym count = sym_int(repeated->graph->module->pool, repeats);
    ir_node *input = (s->taps - 1) % repeats ? NULL : without_repeats(repeated, s->axis, count);
    if (input) return (s->tap < 0 ? by_repeating : by_phases)(s, input, count);
  }
  return NULL;
}

void pass_fold_repeats(ir_graph *g) { slide_rewrite(g, rewrite, NULL); }

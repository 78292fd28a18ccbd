// Conv(Resize(x, linear)) -> the interpolation, along one axis, of a Conv of the short x for each
// tap along that axis. Both are linear, so their order is free, and the products have fewer rows.
#include "passes/slide.h"
#include "sym/table.h"

enum { MOST_POINTS = 4, MOST_TAPS = 3, SOURCE_AXIS = MAX_AXES - 1 };
// Each tap's products are stored, which only so many terms make up for.
enum { FEWEST_TERMS = 2048 };

// A weighted sum of what a function gives at some positions, which follow from one axis alone.
typedef struct {
  int count;
  sym positions[MOST_POINTS], weights[MOST_POINTS];
  sym size; // of the axis that the positions are on
} mix;

// If e is data times a factor that reads no tensor, the data.
static sym weighted(sym e, sym *weight) {
  if (!sym_is_op(e, OP_MUL)) return NULL;
  bool is_first = e->args[0]->flags & SYM_HAS_DATA;
  *weight = e->args[is_first];
  return (*weight)->flags & (SYM_HAS_DATA | SYM_HAS_CHECK) ? NULL : e->args[!is_first];
}

// Adds e's terms to the mix. Returns the function, of the position on SOURCE_AXIS, or NULL.
static sym read_mix(sym e, int axis, mix *m) {
  if (sym_is_op(e, OP_ADD)) {
    sym function = read_mix(e->args[0], axis, m);
    return function == read_mix(e->args[1], axis, m) ? function : NULL;
  }
  sym weight, data = weighted(e, &weight);
  if (!data || weight->axes != 1U << axis || m->count == MOST_POINTS) return NULL;
  sym_list loads = {0};
  sym_collect(data, SYM_LOAD, &loads);
  if (!loads.count || loads.items[0]->count <= axis) return NULL;
  sym position = loads.items[0]->args[axis];
  if (position->axes != 1U << axis || position->flags & (SYM_HAS_DATA | SYM_HAS_CHECK)) return NULL;
  m->size = ir_source(loads.items[0])->shape.at[axis];
  m->positions[m->count] = position;
  m->weights[m->count++] = weight;
  sym function = sym_replace(data, position, sym_index(SOURCE_AXIS, m->size));
  return sym_uses_axis(function, axis) ? NULL : function;
}

static bool is_same_mix(const mix *a, const mix *b) {
  return a->size == b->size && !memcmp(a->positions, b->positions, sizeof a->positions) &&
         !memcmp(a->weights, b->weights, sizeof a->weights);
}

// If e is a weighted sum of mixes that are all `common`, the same sum of their functions.
static sym unmixed(sym e, int axis, mix *common) {
  mix own = {0};
  sym function = read_mix(e, axis, &own), weight;
  if (function) {
    if (!common->count) *common = own;
    return is_same_mix(common, &own) ? function : NULL;
  }
  if (sym_is_op(e, OP_ADD)) {
    sym first = unmixed(e->args[0], axis, common),
        second = first ? unmixed(e->args[1], axis, common) : NULL;
    return second ? sym_add(first, second) : NULL;
  }
  sym data = weighted(e, &weight);
  function = data && !sym_uses_axis(weight, axis) ? unmixed(data, axis, common) : NULL;
  return function ? sym_mul(function, weight) : NULL;
}

// The value of the old convolution, whose input had `size` elements along the slide.
static sym mix_taps(const slide *s, const mix *m, sym size) {
  sym row = sym_index(s->row, s->conv->shape.at[s->row]), zero = sym_like(m->weights[0], 0),
      total = zero;
  for (int64_t tap = 0; tap < s->taps; tap++) {
    ir_axes at = {0};
    sym place = at.at[s->axis] = sym_offset(row, tap + s->offset), sum = zero;
    for (int k = 0; k < m->count; k++) {
      sym result = slide_result(s, sym_substitute(m->positions[k], at.at), sym_int(row->pool, tap));
      sum = sym_add(sum, sym_mul(result, sym_substitute(m->weights[k], at.at)));
    }
    total = sym_add(total, sym_select(sym_within(place, size), sum, zero));
  }
  return total;
}

// With one tap, the results are interpolated in place of the inputs, so they must not be more. With
// several, it is done along one axis only, which leaves the convolution with an axis more.
static bool is_worthwhile(const slide *s, const pass_options *options) {
  const ir_node *x = s->conv;
  if (s->taps == 1)
    return x->shape.at[x->shape.count - 1]->hi <= x->reduced.at[x->reduced.count - 1]->lo;
  return options->is_wide && s->taps <= MOST_TAPS && x->shape.count == x->reduced.count + 2 &&
         ir_size(x->graph->module->pool, &x->reduced)->lo >= FEWEST_TERMS;
}

static sym rewrite(slide *s, const pass_options *options) {
  const ir_node *resized = ir_source(s->conv->exprs.items[0]);
  ir_axes shape = resized->shape, index = {0};
  mix m = {0};
  sym size = shape.at[s->axis],
      value = is_worthwhile(s, options) ? unmixed(resized->exprs.items[0], s->axis, &m) : NULL;
  if (!value || 3 * sym_estimate(m.size, NULL) > 2 * sym_estimate(size, NULL)) return NULL;
  shape.at[s->axis] = m.size;
  index.at[SOURCE_AXIS] = sym_index(s->axis, m.size);
  ir_node *input = ir_map(resized->graph, resized->type, &shape, sym_substitute(value, index.at));
  slide_loops l = slide_split_rows(s, m.size, s->taps, 1);
  index = l.moved;
  if (s->tap >= 0) index.at[s->tap] = l.extra;
  slide_contract(s, &l, input, l.row, sym_substitute(s->conv->exprs.items[1], index.at));
  return mix_taps(s, &m, size);
}

void pass_interpolate_last(ir_graph *g, const pass_options *options) {
  slide_rewrite(g, rewrite, options);
}

// (x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon) -> one normalisation, which reads x once.
// Without the subtraction it is an RMS norm. The division may be a product with the reciprocal.
//
// Each part is matched by spelling out what it should be and comparing: equal expressions are one
// pointer, whatever views and casts the exporter put between the steps.
#include "passes/passes.h"

// A row must fit the cache for one pass over it to pay.
enum { LONGEST_ROW = 1 << 14, DEEPEST_SPELLING = 16 };

typedef struct {
  sym_list kept; // loads whose tensors are not looked into
  int budget;
} spelling;

static bool is_not_kept(sym load, void *argument) {
  spelling *s = argument;
  EACH(kept, s->kept)
    if ((*kept)->source == load->source) return false;
  return s->budget-- > 0;
}

// `e` with its maps written out, but for those that `except` loads.
static sym spelled_out(sym e, sym except) {
  spelling s = {.budget = DEEPEST_SPELLING};
  if (except) sym_collect(except, SYM_LOAD, &s.kept);
  return pass_inline(e, is_not_kept, &s);
}

// If e is a mean along `position`, the term that it averages. Else NULL.
static sym averaged_term(sym e, sym position) {
  if (!sym_is_op(e, OP_DIV) || e->args[0]->kind != SYM_LOAD) return NULL;
  const ir_node *sum = ir_source(e->args[0]);
  sym length = position->args[0];
  if (sum->kind != IR_REDUCE || sum->op != OP_ADD || sum->reduced.count != 1 ||
      sum->reduced.at[0] != length || e->args[1] != sym_cast(length, e->type))
    return NULL;
  ir_axes index = ir_load_index(e->args[0]);
  ir_push(&index, position);
  return ir_expand(sum, &index);
}

static bool is_one(sym e) { return e == sym_like(e, 1); }

// The v of sqrt(v), or of 1 / sqrt(v) if `inverse`. Else NULL.
static sym under_root(sym e, bool inverse) {
  if (sym_is_op(e, OP_POW) && e->args[1] == sym_like(e, inverse ? -0.5 : 0.5)) return e->args[0];
  if (inverse)
    return sym_is_op(e, OP_DIV) && is_one(e->args[0]) ? under_root(e->args[1], false) : NULL;
  return sym_is_op(e, OP_SQRT) ? e->args[0] : NULL;
}

static bool try_match(ir_node *x, sym centered, sym scale, bool inverse) {
  uint32_t along = centered->axes & ~scale->axes;
  if (scale->kind != SYM_LOAD || __builtin_popcount(along) != 1) return false;
  int axis = __builtin_ctz(along);
  sym length = x->shape.at[axis], position = sym_index(axis, length);
  if (!sym_is_const(length) || length->value.i > LONGEST_ROW) return false;
  sym spread = under_root(spelled_out(scale, NULL), inverse);
  if (!spread || !sym_is_op(spread, OP_ADD) || !sym_is_const(spread->args[1])) return false;
  sym square = averaged_term(spread->args[0], position), difference = ir_one_level(centered);
  if (!square) return false;

  sym input = centered;
  ir_norm norm = NORM_RMS;
  if (sym_is_op(difference, OP_SUB) && !sym_uses_axis(difference->args[1], axis)) {
    sym term = averaged_term(spelled_out(difference->args[1], NULL), position);
    if (term == difference->args[0]) {
      input = term;
      norm = NORM_LAYER;
    }
  }
  sym written = spelled_out(centered, input);
  if (spelled_out(square, input) != sym_mul(written, written)) return false;
  ir_node *y = ir_normalize(ir_map(x->graph, x->type, &x->shape, input), axis, norm,
                            spread->args[1]->value.f);
  ir_axes index = ir_positions(&x->shape, 0);
  pass_become_map(x, ir_at(y, &index));
  return true;
}

static void visit(ir_node *x, void *unused) {
  (void)unused;
  if (x->kind != IR_MAP) return;
  sym e = x->exprs.items[0];
  if (sym_is_op(e, OP_DIV)) try_match(x, e->args[0], e->args[1], false);
  if (sym_is_op(e, OP_MUL) && !try_match(x, e->args[0], e->args[1], true))
    try_match(x, e->args[1], e->args[0], true);
}

void pass_find_norms(ir_graph *g) { pass_visit(g, visit, NULL); }

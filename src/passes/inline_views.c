// f(view(x)[i]) -> f(x[index of i]), so that Transpose, Reshape, Slice and the like cost nothing.
// Contractions keep their views: their padding is defined on the view's own axes.
#include "passes/passes.h"

enum { LARGEST_INDEX = 64 };

static bool is_cheap_view(sym load, void *unused) {
  (void)unused;
  return ir_is_view(ir_source(load)) && sym_cost(ir_source(load)->exprs.items[0]) <= LARGEST_INDEX;
}

static void visit(ir_node *x, void *unused) {
  if (x->kind == IR_CONTRACT) return;
  EACH(e, x->exprs) *e = pass_inline(*e, is_cheap_view, unused);
}

void pass_inline_views(ir_graph *g) { pass_visit(g, visit, NULL); }

// A reduction over a few elements -> a map, which fuses with its neighbours. Small pools and
// depthwise convolutions are these.
#include "passes/passes.h"

enum { MOST_TERMS = 25, LARGEST_COST = 600 };

static void visit(ir_node *x, void *unused) {
  (void)unused;
  if (x->kind != IR_REDUCE) return;
  int64_t terms = ir_static_size(&x->reduced);
  if (terms < 0 || terms > MOST_TERMS || terms * sym_cost(x->exprs.items[0]) > LARGEST_COST) return;
  pass_become_map(x, ir_unroll(x->op, &x->reduced, x->shape.count, x->exprs.items[0]));
}

void pass_unroll_reductions(ir_graph *g) { pass_visit(g, visit, NULL); }

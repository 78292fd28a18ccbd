// A reduction over a few elements -> a map, which fuses with its neighbours. Small pools and
// depthwise convolutions are these, but a CPU has a kernel for them.
#include "passes/passes.h"

enum { MOST_TERMS = 25, LARGEST_COST = 600 };

static void visit(ir_node *x, void *argument) {
  const pass_options *options = argument;
  if (x->kind != IR_REDUCE) return;
  int64_t terms = ir_static_size(&x->reduced);
  if (terms < 0 || terms > MOST_TERMS || terms * sym_cost(x->exprs.items[0]) > LARGEST_COST) return;
  ir_window w;
  if (!options->is_wide && terms > 4 && ir_match_window(x->op, x->exprs.items[0], &w) &&
      (w.margins.count || w.weight))
    return;
  pass_become_map(x, ir_unroll(x->op, &x->reduced, x->shape.count, x->exprs.items[0]));
}

void pass_unroll_reductions(ir_graph *g, const pass_options *options) {
  pass_visit(g, visit, (void *)options);
}

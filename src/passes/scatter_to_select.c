// x[..., k] = v, exported as a scatter whose indices count along the other axes -> a select.
#include "passes/passes.h"

static void visit(ir_node *x, void *unused) {
  (void)unused;
  if (x->kind != IR_SCATTER || x->exprs.items[1]->flags & SYM_HAS_CHECK) return;
  ir_axes own = ir_positions(&x->shape, 0), from_own = {0};
  sym hit = sym_int(x->graph->module->pool, 1);
  for (int k = 0; k < x->shape.count; k++) {
    sym index = x->exprs.items[2 + k];
    if (sym_is_uniform(index)) {
      hit = sym_and(hit, sym_eq(own.at[k], index));
    } else if (index->kind == SYM_INDEX && !from_own.at[index->value.i]) {
      from_own.at[index->value.i] = own.at[k];
      hit = sym_and(hit, sym_lt(own.at[k], index->args[0]));
    } else {
      return;
    }
  }
  for (int k = 0; k < x->reduced.count; k++)
    if (!from_own.at[x->shape.count + k] && !sym_is_int(x->reduced.at[k], 1)) return;
  sym base = x->exprs.items[0], update = sym_substitute(x->exprs.items[1], from_own.at);
  if (x->op && x->type != dtype_widened(x->type)) return; // the sum would need narrowing
  pass_become_map(x, sym_select(hit, x->op ? sym_apply(x->op, base, update) : update, base));
}

void pass_scatter_to_select(ir_graph *g) { pass_visit(g, visit, NULL); }

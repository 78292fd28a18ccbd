// sum((x - sum(x) / n)^2) -> the spread of that sum's terms, which is found in the same pass over
// x. Instance and group norms are made of these.
#include "passes/passes.h"

// The sum of which `mean` is the mean at x's own position, or NULL.
static ir_node *sum_behind(const ir_node *x, sym mean) {
  mean = ir_one_level(mean);
  if (!sym_is_op(mean, OP_DIV) || mean->args[0]->kind != SYM_LOAD) return NULL;
  ir_node *sum = ir_source(mean->args[0]);
  ir_axes own = ir_positions(&x->shape, 0);
  bool fits = sum->kind == IR_REDUCE && sum->op == OP_ADD && sum->type == x->type &&
              sum->after == x->after && ir_same_axes(&sum->shape, &x->shape) &&
              ir_same_axes(&sum->reduced, &x->reduced) &&
              mean->args[1] == sym_cast(ir_size(mean->pool, &x->reduced), mean->type);
  return fits && mean->args[0] == ir_load(sum, &own) ? sum : NULL;
}

static void visit(ir_node *x, void *unused) {
  (void)unused;
  if (x->kind != IR_REDUCE || x->op != OP_ADD) return;
  sym square = ir_one_level(x->exprs.items[0]);
  if (!sym_is_op(square, OP_MUL) || square->args[0] != square->args[1]) return;
  sym distance = ir_one_level(square->args[0]);
  ir_node *sum = sym_is_op(distance, OP_SUB) ? sum_behind(x, distance->args[1]) : NULL;
  if (!sum || sum->exprs.items[0] != distance->args[0]) return;
  ir_axes own = ir_positions(&x->shape, 0);
  pass_become_map(x, ir_load(ir_spread(sum, sym_int(square->pool, 1), sym_like(square, 0)), &own));
}

void pass_find_spreads(ir_graph *g) { pass_visit(g, visit, NULL); }

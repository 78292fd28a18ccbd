// A scatter whose updates may meet -> one that finds the last update of each place, and one that
// drops all others. A GPU makes its updates side by side, so which of them stood would be chance.
#include "passes/passes.h"

// The loop axes that only count along an axis of the result. Updates that meet agree on these.
static uint32_t counting_axes(const ir_node *x) {
  uint32_t plain = 0, mixed = 0;
  for (int k = 0; k < x->shape.count; k++) {
    sym index = x->exprs.items[2 + k];
    *(index->kind == SYM_INDEX ? &plain : &mixed) |= index->axes;
  }
  return plain & ~mixed;
}

static void visit(ir_node *x, void *unused) {
  (void)unused;
  if (x->kind != IR_SCATTER || x->op || !x->may_collide || !x->shape.count) return;
  sym_pool *pool = x->graph->module->pool;
  sym one = sym_int(pool, 1), none = sym_int(pool, -1), *index = x->exprs.items + 2;
  uint32_t counting = counting_axes(x);
  ir_axes places = x->shape, rivals = x->reduced, place = {0};
  for (int k = 0; k < rivals.count; k++)
    if (counting >> (unsigned)places.count >> k & 1) rivals.at[k] = one;
  if (ir_size(pool, &rivals)->hi <= 1) return;
  for (int k = 0; k < places.count; k++) {
    bool counts = index[k]->axes & counting;
    if (counts) places.at[k] = one;
    ir_push(&place, counts ? sym_int(pool, 0) : index[k]);
  }
  ir_axes position = ir_positions(&rivals, places.count);
  sym number = ir_flatten_index(pool, &rivals, &position);
  ir_node *last =
      ir_scatter(ir_map(x->graph, DTYPE_I64, &places, none), OP_IMAX, &rivals, &place, number);
  index[0] = sym_select(sym_eq(ir_load(last, &place), number), index[0], none);
  x->may_collide = false;
}

void pass_order_scatters(ir_graph *g) { pass_visit(g, visit, NULL); }

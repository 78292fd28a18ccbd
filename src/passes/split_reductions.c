// A long reduction -> partial results over pieces of it, and a reduction of those.
// A few outputs then still fill every core, and float32 sums stay accurate. The pieces depend on
// the shape alone, so results do not change with the number of threads.
#include "passes/passes.h"
#include "sym/table.h"

enum { PIECE = 512, LONG = 16 * PIECE };

static void visit(ir_node *x, void *unused) {
  (void)unused;
  if (x->kind != IR_REDUCE || x->exprs.items[0]->flags & SYM_HAS_CHECK) return;
  sym_pool *pool = x->graph->module->pool;
  sym total = ir_size(pool, &x->reduced);
  if (total->hi < LONG || x->shape.count == MAX_RANK) return;
  // A dynamic length is taken to be long only if there are few outputs to spread it over.
  if (!sym_is_const(total) && sym_estimate(ir_size(pool, &x->shape), NULL) > 1 << 16) return;

  // Pieces of about the square root keep both levels short, up to hundreds of millions of terms.
  sym root = sym_cast(sym_apply(OP_SQRT, sym_cast(total, DTYPE_F64), NULL), DTYPE_I64);
  sym length = sym_max(sym_min(total, sym_max(root, sym_int(pool, PIECE))), sym_int(pool, 1));
  ir_axes pieces = {1, {sym_ceil_div(total, length)}}, shape = pieces, within = {1, {length}};
  for (int k = 0; k < x->shape.count; k++) ir_push(&shape, x->shape.at[k]);
  sym flat = sym_add(sym_mul(sym_index(0, pieces.at[0]), length), sym_index(shape.count, length));
  ir_axes index = ir_positions(&x->shape, 1), terms = ir_unflatten_index(&x->reduced, flat);
  for (int k = 0; k < terms.count; k++) ir_push(&index, terms.at[k]);
  sym value = ir_expand(x, &index);
  value = sym_select(sym_lt(flat, total), value,
                     sym_constant(pool, value->type, scalar_identity(x->op)));
  ir_node *partial = ir_reduce(x->graph, value->type, x->op, &shape, &within, value);

  ir_axes from = ir_positions(&pieces, x->shape.count), own = ir_positions(&x->shape, 0);
  for (int k = 0; k < own.count; k++) ir_push(&from, own.at[k]);
  x->reduced = pieces;
  x->exprs.items[0] = ir_at(partial, &from);
}

void pass_split_reductions(ir_graph *g) { pass_visit(g, visit, NULL); }

// softmax(f(Q K)) V -> attention, which never stores the scores. f is any element-wise function:
// a scale, a mask, a bias. Constant factors of Q and K join f. So does a mask that is the same
// for all queries, and on a GPU any that is made from tensors of one axis each: it is cheaper to
// work out than to load.
#include <math.h>

#include "passes/passes.h"

typedef struct {
  const pass_options *options;
  map uses;
} finder;

static bool is_head_size(const finder *f, sym size) {
  return sym_is_const(size) && size->value.i > 0 && size->value.i <= f->options->largest_head &&
         size->value.i % f->options->head_multiple == 0;
}

// The node that `load` reads at exactly `index` with no other use, or NULL.
static ir_node *only_read(const finder *f, sym load, ir_kind kind, const ir_axes *shape,
                          const ir_axes *index) {
  ir_node *x = ir_source(load);
  bool fits = x->kind == kind && map_get_index(&f->uses, x) == 1 && ir_same_axes(&x->shape, shape);
  return fits && load == ir_load(x, index) ? x : NULL;
}

static bool is_matrix_product(const ir_node *x) {
  return x->kind == IR_CONTRACT && x->reduced.count == 1 && !x->padded && x->shape.count >= 2 &&
         !sym_uses_axis(x->exprs.items[1], x->shape.count - 2);
}

// If e is a load, but 0 where that is NaN, the load. PyTorch guards against rows that are all
// masked so.
static sym unless_nan(sym e) {
  sym load = sym_is_op(e, OP_SELECT) ? e->args[1] : e;
  return load->kind == SYM_LOAD && e == sym_select(sym_eq(load, load), load, sym_like(load, 0)) &&
                 e != load
             ? load
             : NULL;
}

// Q or K without its constant factor, by which `product` is multiplied instead. A factor far from 1
// stays, since it may be what brings the operand into the range of float16.
static sym without_scale(sym load, sym *product) {
  enum { LARGEST = 64 };
  sym inner = ir_is_view(ir_source(load)) ? ir_source(load)->exprs.items[0] : NULL, scale;
  ir_node *scaled = ir_source(inner ? inner : load);
  sym plain = pass_scaled_load(scaled, &scale);
  if (!plain || !(fabs(scale->value.f) <= LARGEST) || fabs(scale->value.f) * LARGEST < 1)
    return load;
  ir_axes index = ir_load_index(inner ? inner : load);
  const ir_node *operand = ir_source(load);
  ir_node *view = ir_map(operand->graph, operand->type, &operand->shape,
                         inner ? sym_substitute(plain, index.at) : plain);
  index = ir_load_index(load);
  *product = sym_mul(*product, scale);
  return ir_load(view, &index);
}

static sym with_masks_opened(const finder *f, sym score, int query, int key) {
  enum { DEEPEST = 8, LARGEST_COST = 32 };
  uint32_t both = 1U << query | 1U << key;
  sym opened = ir_opened(score, both, DEEPEST);
  if (!f->options->is_wide && sym_uses_axis(opened, query)) return score;
  sym_list loads = {0};
  sym_collect(opened, SYM_LOAD, &loads);
  EACH(load, loads)
    if (((*load)->axes & both) == both) return score;
  return sym_cost(opened) <= LARGEST_COST && !(opened->flags & SYM_HAS_CHECK) ? opened : score;
}

static void visit(ir_node *x, void *argument) {
  const finder *f = argument;
  int last = x->shape.count - 1;
  if (!is_matrix_product(x) || !is_head_size(f, x->shape.at[last])) return;
  ir_axes scores = x->shape;
  scores.at[last] = x->reduced.at[0];
  ir_axes own = ir_positions(&scores, 0), index = own;
  index.at[last] = sym_index(last + 1, scores.at[last]);
  const ir_node *guard = only_read(f, x->exprs.items[0], IR_MAP, &scores, &index);
  sym guarded = guard ? unless_nan(guard->exprs.items[0]) : NULL;
  ir_node *softmax = guarded ? only_read(f, guarded, IR_NORMALIZE, &scores, &own)
                             : only_read(f, x->exprs.items[0], IR_NORMALIZE, &scores, &index);
  if (!softmax || softmax->norm != NORM_SOFTMAX || softmax->exprs.items[0]->flags & SYM_HAS_CHECK)
    return;

  sym_list loads = {0};
  sym_collect(softmax->exprs.items[0], SYM_LOAD, &loads);
  EACH(load, loads) {
    const ir_node *product = only_read(f, *load, IR_CONTRACT, &scores, &own);
    if (!product || !is_matrix_product(product) || !is_head_size(f, product->reduced.at[0]))
      continue;
    sym result = sym_result(own.at[0]->pool, DTYPE_F32, 0);
    sym q = without_scale(product->exprs.items[0], &result),
        k = without_scale(product->exprs.items[1], &result);
    ir_push(&index, sym_index(last + 2, product->reduced.at[0]));
    sym score = sym_substitute(sym_replace(softmax->exprs.items[0], *load, result), index.at);
    sym exprs[] = {with_masks_opened(f, score, last - 1, last + 1), sym_substitute(q, index.at),
                   sym_substitute(k, index.at), x->exprs.items[1]};
    ir_collect_origins(product, &x->absorbed);
    ir_collect_origins(softmax, &x->absorbed);
    x->kind = IR_ATTENTION;
    x->clears_nan = guarded;
    x->exprs = (sym_list){arena_copy(x->graph->module->arena, exprs, 4, sizeof(sym)), 4, 4};
    ir_push(&x->reduced, product->reduced.at[0]);
    return;
  }
}

void pass_find_attention(ir_graph *g, const pass_options *options) {
  pass_visit(g, visit, &(finder){options, pass_count_uses(g)});
}

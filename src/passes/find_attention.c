// softmax(f(Q K)) V -> attention, which never stores the scores. f is any element-wise function:
// a scale, a mask, a bias.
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

static void visit(ir_node *x, void *argument) {
  const finder *f = argument;
  int last = x->shape.count - 1;
  if (!is_matrix_product(x) || !is_head_size(f, x->shape.at[last])) return;
  ir_axes scores = x->shape;
  scores.at[last] = x->reduced.at[0];
  ir_axes own = ir_positions(&scores, 0), index = own;
  index.at[last] = sym_index(last + 1, scores.at[last]);
  ir_node *softmax = only_read(f, x->exprs.items[0], IR_NORMALIZE, &scores, &index);
  if (!softmax || softmax->norm != NORM_SOFTMAX || softmax->exprs.items[0]->flags & SYM_HAS_CHECK)
    return;

  sym_list loads = {0};
  sym_collect(softmax->exprs.items[0], SYM_LOAD, &loads);
  EACH(load, loads) {
    const ir_node *product = only_read(f, *load, IR_CONTRACT, &scores, &own);
    if (!product || !is_matrix_product(product) || !is_head_size(f, product->reduced.at[0]))
      continue;
    sym score = sym_replace(softmax->exprs.items[0], *load, sym_result(own.at[0]->pool, DTYPE_F32));
    ir_push(&index, sym_index(last + 2, product->reduced.at[0]));
    sym exprs[] = {sym_substitute(score, index.at),
                   sym_substitute(product->exprs.items[0], index.at),
                   sym_substitute(product->exprs.items[1], index.at), x->exprs.items[1]};
    x->kind = IR_ATTENTION;
    x->exprs = (sym_list){arena_copy(x->graph->module->arena, exprs, 4, sizeof(sym)), 4, 4};
    ir_push(&x->reduced, product->reduced.at[0]);
    return;
  }
}

void pass_find_attention(ir_graph *g, const pass_options *options) {
  pass_visit(g, visit, &(finder){options, pass_count_uses(g)});
}

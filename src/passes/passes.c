// The order of the passes, and the walks that they share.
#include "passes/passes.h"

static void optimize(ir_graph *g, void *argument) {
  const pass_options *options = argument;
  pass_remove_dead(g);
  pass_interpolate_last(g, options);
  pass_inline_views(g);
  pass_remove_dead(g);
  pass_fold_repeats(g);
  pass_scatter_to_select(g);
  if (options->is_wide) {
    pass_remove_dead(g);
    pass_select_in_place(g);
    pass_order_scatters(g);
  }
  pass_roll_concat(g);
  pass_remove_dead(g);
  pass_fold_constants(g, options);
  pass_find_norms(g);
  pass_decompose_contractions(g);
  pass_unroll_reductions(g, options);
  pass_inline_views(g);
  pass_remove_dead(g);
  if (options->is_wide) {
    pass_merge_products(g);
    pass_inline_views(g);
    pass_remove_dead(g);
  }
  pass_inline_maps(g, options);
  pass_remove_dead(g);
  pass_find_attention(g, options);
  pass_find_spreads(g);
  pass_split_reductions(g, options);
  pass_remove_dead(g);
}

void passes_run(ir_module *module, const pass_options *options) {
  ir_each_graph(module->main, optimize, (void *)options);
  pass_mark_narrow(module, options);
}

void pass_visit(ir_graph *g, void (*visit)(ir_node *x, void *argument), void *argument) {
  ir_nodes before = g->nodes;
  g->nodes = (ir_nodes){0};
  EACH(x, before) {
    g->known = (map){.arena = g->module->arena};
    g->origin = (*x)->origin;
    g->rules->late_assumption = (*x)->after;
    visit(*x, argument);
    PUSH(g->module->arena, g->nodes, *x);
  }
}

void pass_become_map(ir_node *x, sym value) {
  x->kind = IR_MAP;
  x->reduced = (ir_axes){0};
  x->exprs.count = 1;
  x->exprs.items[0] = value;
}

sym pass_scaled_load(const ir_node *x, sym *scale) {
  sym e = x->kind == IR_MAP ? x->exprs.items[0] : NULL;
  if (!e || (!sym_is_op(e, OP_MUL) && !sym_is_op(e, OP_DIV)) || !sym_is_const(e->args[1]))
    return NULL;
  ir_node view = *x;
  view.exprs = (sym_list){(sym[]){e->args[0]}, 1};
  if (scale) *scale = sym_apply(e->op, sym_like(e, 1), e->args[1]);
  return ir_is_view(&view) ? e->args[0] : NULL;
}

static void count_use(map *uses, const ir_node *x, int count) {
  map_put_index(uses, x, (int)min64(max64(map_get_index(uses, x), 0) + count, MANY_USES));
}

map pass_count_uses(const ir_graph *g) {
  map uses = {.arena = g->module->arena};
  EACH(x, g->nodes) {
    EACH(e, (*x)->exprs) {
      sym_list loads = {0};
      sym_collect(*e, SYM_LOAD, &loads);
      EACH(load, loads) count_use(&uses, ir_source(*load), 1);
    }
    EACH(operand, (*x)->operands) count_use(&uses, *operand, MANY_USES);
  }
  EACH(output, g->outputs) count_use(&uses, *output, MANY_USES);
  return uses;
}

typedef struct {
  bool (*wanted)(sym load, void *argument);
  void *argument;
} inliner;

static sym inline_rule(sym_rewriter *rewriter, sym e) {
  const inliner *in = rewriter->context;
  if (!(e->flags & SYM_HAS_DATA)) return e;
  if (e->kind != SYM_LOAD) return NULL;
  ir_node *x = ir_source(e);
  ir_axes index = ir_load_index(sym_rewriter_descend(rewriter, e));
  if (x->kind != IR_MAP || !in->wanted(e, in->argument)) return ir_at(x, &index);
  sym value = sym_substitute(sym_rewriter_run(rewriter, x->exprs.items[0]), index.at);
  return ir_drops_checks(value, &index) ? ir_load(x, &index) : value;
}

sym pass_inline(sym e, bool (*wanted)(sym load, void *argument), void *argument) {
  return sym_rewrite(e, inline_rule, &(inliner){wanted, argument});
}

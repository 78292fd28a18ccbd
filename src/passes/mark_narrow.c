// Marks what may lose precision under fp16, bf16 and tf32: matrix products, and the activations
// that follow from them. What decides a size, an index or a phase stays in float32, all the way
// back to the inputs, since a small error there changes the result by much.
#include <math.h>

#include "passes/passes.h"
#include "sym/table.h"

static void mark_loads(sym e, map *marked, bool integers_too) {
  sym_list loads = {0};
  sym_collect(e, SYM_LOAD, &loads);
  EACH(load, loads)
    if (integers_too || (*load)->type != DTYPE_I64) map_put(marked, (*load)->source, *load);
}

// What is rounded, and what picks a row of a table, as a decoder's last token does.
static sym mark_decisive(sym_rewriter *rewriter, sym e) {
  if (!(e->flags & SYM_HAS_DATA)) return e;
  bool rounds = sym_is_op(e, OP_FLOOR) || sym_is_op(e, OP_CEIL) || sym_is_op(e, OP_ROUND) ||
                (sym_is_op(e, OP_CAST) && e->type == DTYPE_I64);
  if (rounds) mark_loads(e, rewriter->context, false);
  for (int k = 0; e->kind == SYM_LOAD && ir_source(e)->kind == IR_CONSTANT && k < e->count; k++)
    mark_loads(e->args[k], rewriter->context, true);
  return NULL;
}

static sym mark_compared(sym_rewriter *rewriter, sym e) {
  if (sym_is_op(e, OP_EQ)) mark_loads(e, rewriter->context, false);
  return e->flags & SYM_HAS_DATA ? NULL : e;
}

static void find_exact(const ir_graph *g, map *exact);

static bool mark_operands(const ir_node *x, const ir_graph *region, map *exact) {
  bool carried = false;
  for (int k = 0; k < region->inputs.count && k < x->operands.count; k++) {
    if (!map_get(exact, region->inputs.items[k])) continue;
    map_put(exact, x->operands.items[k], x);
    carried |= k < x->control->carried;
  }
  return carried;
}

// One exact result, or one exact value that a Loop carries, makes all results exact.
static void find_exact_in_region(const ir_node *x, const ir_graph *region, map *exact) {
  if (!map_get(exact, x)) {
    find_exact(region, exact);
    if (!mark_operands(x, region, exact)) return;
    map_put(exact, x, x);
  }
  EACH(output, region->outputs) map_put(exact, *output, x);
  find_exact(region, exact);
  mark_operands(x, region, exact);
}

static void find_exact(const ir_graph *g, map *exact) {
  for (int k = g->nodes.count - 1; k >= 0; k--) {
    const ir_node *x = g->nodes.items[k];
    if (x->kind == IR_READ ? dtype_is_float(x->operands.items[0]->type)
                           : x->kind == IR_YIELD && map_get(exact, x))
      map_put(exact, x->operands.items[0], x);
    if (x->kind == IR_SCAN && dtype_is_float(x->type)) map_put(exact, x, x);
    if (x->kind == IR_CALL && map_get(exact, x))
      EACH(operand, x->operands) map_put(exact, *operand, x);
    for (int r = 0; (x->kind == IR_IF || x->kind == IR_LOOP) && r < 2; r++)
      if (x->control->regions[r]) find_exact_in_region(x, x->control->regions[r], exact);
    EACH(e, x->exprs) {
      sym_rewrite(*e, mark_decisive, exact);
      if (map_get(exact, x)) mark_loads(*e, exact, !dtype_is_float(x->type));
    }
  }
}

// Whether its values may leave float16's range though its inputs do not.
static bool grows_fast(sym e) {
  return sym_is_op(e, OP_EXP) || sym_is_op(e, OP_POW) ||
         (sym_is_op(e, OP_MUL) && e->args[0] == e->args[1]);
}

static double typical_size(const ir_node *x) {
  return sym_estimate(ir_size(x->graph->module->pool, &x->shape), NULL);
}

// Maps that are stored in float32 though they follow a product. One that is broadcast, such as a
// style's scale, is small, and its error would be in every element. A transformer's residual
// stream, which a norm and the next sum read, would gather an error from each layer, and may
// outgrow float16.
static map find_worth_keeping(const ir_graph *g) {
  enum { BROADCAST = 16 };
  map kept = {.arena = g->module->arena}, normalized = kept, added = kept;
  EACH(x, g->nodes) {
    ir_nodes sources = {0};
    ir_collect_sources(*x, &sources);
    bool is_map = (*x)->kind == IR_MAP && !ir_is_view(*x);
    double size = is_map ? typical_size(*x) : 0;
    EACH(source, sources) {
      if ((*source)->kind != IR_MAP) continue;
      if ((*x)->kind == IR_NORMALIZE && (*x)->norm < NORM_SOFTMAX)
        map_put(&normalized, *source, *x);
      if (is_map && sym_is_op((*x)->exprs.items[0], OP_ADD)) map_put(&added, *source, *x);
      if ((map_get(&normalized, *source) && map_get(&added, *source)) ||
          (is_map && size >= BROADCAST * typical_size(*source)))
        map_put(&kept, *source, *x);
    }
  }
  return kept;
}

// A product of one channel or a few terms reads a raw signal, whose offset may dwarf its swing. A
// norm after it would then magnify what rounding loses. Such a product has little work to save.
static bool is_slight(const ir_node *x) {
  enum { FEW = 15 };
  return x->kind == IR_CONTRACT && (x->reduced.at[x->reduced.count - 1]->hi <= 1 ||
                                    ir_size(x->graph->module->pool, &x->reduced)->hi <= FEW);
}

// Products and norms whose rows come before a far longer signal, as a vocoder's frames do. They are
// little of the work, and each of their errors bends a long stretch of the result.
static map find_stretched(const ir_graph *g) {
  enum { STRETCH = 128 };
  map stretched = {.arena = g->module->arena}, longest = stretched; // by node: rows that follow
  for (int k = g->nodes.count - 1; k >= 0; k--) {
    const ir_node *x = g->nodes.items[k];
    int later = map_get_index(&longest, x);
    if (x->kind >= IR_NORMALIZE && x->kind <= IR_ATTENTION) {
      double rows =
          sym_estimate(sym_product(g->module->pool, x->shape.count - 1, x->shape.at), NULL);
      if (later >= STRETCH * rows) map_put(&stretched, x, x);
      if (__builtin_popcount(x->padded) == 1) later = (int)fmin(fmax(later, rows), INT32_MAX);
    }
    ir_nodes sources = {0};
    ir_collect_sources(x, &sources);
    EACH(source, sources)
      map_put_index(&longest, *source, (int)max64(later, map_get_index(&longest, *source)));
  }
  return stretched;
}

typedef struct {
  map exact;
  bool is_coarse;
} marker;

static void mark_graph(ir_graph *g, void *argument) {
  const marker *m = argument;
  // Values that are tested for equality, as an ArgMax does, may be computed roughly. Rounding them
  // as well would part equal ones and join close ones.
  map compared = {.arena = g->module->arena}, phases = compared, kept = find_worth_keeping(g),
      rough = compared, stretched = m->is_coarse ? find_stretched(g) : compared;
  for (int k = g->nodes.count - 1; k >= 0; k--) {
    const ir_node *x = g->nodes.items[k];
    EACH(e, x->exprs) sym_rewrite(*e, mark_compared, &compared);
    if (x->kind == IR_MAP && dtype_is_float(x->type) && map_get(&compared, x))
      mark_loads(x->exprs.items[0], &compared, false);
  }
  EACH(node, g->nodes) {
    ir_node *x = *node;
    bool product = x->kind == IR_CONTRACT || x->kind == IR_ATTENTION, follows = false,
         phase = x->kind == IR_SCAN;
    ir_nodes sources = {0};
    ir_collect_sources(x, &sources);
    EACH(source, sources) {
      follows |= map_get(&rough, *source) != NULL;
      phase |= x->kind == IR_MAP && map_get(&phases, *source);
    }
    if (phase && dtype_is_float(x->type)) map_put(&phases, x, x);
    bool activation =
        x->kind == IR_NORMALIZE || (x->kind == IR_MAP && follows && !phase &&
                                    !map_get(&compared, x) && !grows_fast(x->exprs.items[0]));
    x->narrow = dtype_widened(x->type) == DTYPE_F32 && !map_get(&m->exact, x) &&
                (product || activation) && !is_slight(x) && !map_get(&stretched, x);
    if (x->narrow) map_put(&rough, x, x);
    if (map_get(&kept, x)) x->narrow = false;
  }
}

void pass_mark_narrow(ir_module *module, const pass_options *options) {
  marker m = {{.arena = module->arena}, options->is_coarse};
  find_exact(module->main, &m.exact);
  ir_each_graph(module->main, mark_graph, &m);
}

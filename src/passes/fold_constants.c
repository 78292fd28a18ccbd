// f(constants) -> a constant. Views of constants stay, since kernels read through them for free.
#include <math.h>

#include "passes/passes.h"
#include "ref/ref.h"

// A result may exceed its inputs by this many elements, and take this many steps for each of them.
enum { FREE_ELEMENTS = 1 << 16, STEPS_PER_ELEMENT = 16 };
// All results together may have this many elements, and this many more for each of the model's own.
// What is past that is left to the run, so a chain that doubles a constant soon stops.
enum { FREE_IN_ALL = 1 << 24, RESULTS_PER_WEIGHT = 16 };
enum { LARGE = 1 << 14 };

static bool never(sym load, void *unused) {
  (void)load;
  (void)unused;
  return false;
}

// In elements. A scatter's terms are done even if it has no elements.
static double work_of(const ir_node *x) {
  double size = (double)max64(ir_static_size(&x->shape), 1);
  return fmax(size, size * (double)ir_static_size(&x->reduced) / STEPS_PER_ELEMENT);
}

static bool is_foldable(const ir_node *x) {
  if (x->kind < IR_MAP || x->kind > IR_ATTENTION || ir_is_view(x)) return false;
  if (!ir_is_static(&x->shape) || !ir_is_static(&x->reduced)) return false;
  EACH(e, x->exprs)
    if ((*e)->flags & SYM_HAS_VAR) return false;
  ir_nodes sources = {0};
  ir_collect_sources(x, &sources);
  double budget = FREE_ELEMENTS;
  EACH(source, sources) {
    if ((*source)->kind != IR_CONSTANT) return false;
    budget += 2 * (double)ir_static_size(&(*source)->shape);
  }
  return ir_static_size(&x->shape) >= 0 && ir_static_size(&x->reduced) >= 0 &&
         work_of(x) <= fmin(budget, FREE_IN_ALL + x->graph->module->fold_credit);
}

static bool is_large_and_simple(const ir_node *x) {
  return (x->kind == IR_MAP || x->kind == IR_REDUCE) &&
         !(x->exprs.items[0]->flags & SYM_HAS_CHECK) &&
         ir_static_size(&x->shape) * ir_static_size(&x->reduced) > LARGE;
}

typedef struct {
  const pass_options *options;
  map uses;
} folder;

static void let_go_of_sources(const ir_node *x, map *uses) {
  sym_list loads = {0};
  EACH(e, x->exprs) sym_collect(*e, SYM_LOAD, &loads);
  EACH(load, loads) {
    int left = map_get_index(uses, ir_source(*load)) - 1;
    map_put_index(uses, ir_source(*load), left);
    ir_let_go(ir_source(*load), left == 0);
  }
}

static void visit(ir_node *x, void *argument) {
  folder *f = argument;
  const pass_options *options = f->options;
  if (x->kind != IR_CONTRACT)
    EACH(e, x->exprs) *e = pass_inline(*e, never, NULL);
  if (!is_foldable(x)) return;
  x->graph->module->fold_credit -= work_of(x);
  void *data =
      arena_alloc(x->graph->module->arena, (size_t)ir_static_size(&x->shape), dtype_size(x->type));
  ref_environment environment = {0};
  fail_on(is_large_and_simple(x) ? options->fold(x, data) : ref_evaluate(x, &environment, data));
  if (environment.failed_site) return; // the run will name the bad index, if it gets there
  let_go_of_sources(x, &f->uses);
  x->owns_data = true;
  x->elements = ir_constant(x->graph, x->type, &x->shape, data)->elements;
  x->kind = IR_CONSTANT;
  x->data = data;
  x->exprs.count = x->reduced.count = 0;
}

void pass_fold_constants(ir_graph *g, const pass_options *options) {
  EACH(x, g->nodes)
    if ((*x)->kind == IR_CONSTANT)
      g->module->fold_credit += RESULTS_PER_WEIGHT * (double)ir_static_size(&(*x)->shape);
  pass_visit(g, visit, &(folder){options, pass_count_uses(g)});
}

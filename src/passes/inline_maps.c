// f(g(x)) -> one expression, where g has no other use and none of its elements is computed twice.
// A map that stays is often still merged into the kernel that makes its input (loop/lower.c).
#include "passes/passes.h"
#include "sym/table.h"

// Bounds the size of a kernel.
enum { LARGEST_COST = 200 };

typedef struct {
  map uses;
  map epochs;      // by node: how many products come before it, itself included
  map repeated;    // maps that each of their users computes again
  double elements; // how many times the consumer evaluates the expression
  int cost;
  ir_node *node;
  bool is_wide;
} consumer;

static double estimate(const ir_graph *g, const ir_axes *shape) {
  return sym_estimate(ir_size(g->module->pool, shape), NULL);
}

static bool stays_inside(sym load) {
  for (int k = 0; k < load->count; k++)
    if (!sym_proves_within(load->args[k], ir_source(load)->shape.at[k])) return false;
  return true;
}

// On a GPU, a bias and a residual cost a product nothing, and a norm has no registers to spare.
static bool is_better_on_product(const consumer *c, const ir_node *x) {
  if (!c->is_wide || c->node->kind != IR_NORMALIZE || c->node->norm >= NORM_SOFTMAX) return false;
  ir_nodes sources = {0};
  ir_collect_sources(x, &sources);
  sym_pool *pool = x->graph->module->pool;
  EACH(source, sources)
    if ((*source)->kind == IR_CONTRACT && ir_size(pool, &(*source)->shape) == ir_size(pool, &x->shape)) return true;
  return false;
}

static bool has_weights(const ir_node *x) {
  const ir_node *b = x->kind == IR_CONTRACT ? ir_source(x->exprs.items[1]) : NULL;
  return b && (ir_is_view(b) ? ir_source(b->exprs.items[0]) : b)->kind == IR_CONSTANT;
}

// Whether x joins a layer's product with another tensor as large, and its consumer comes only after more
// products. One tensor that waits for those is less to keep, and to read, than two.
static bool is_better_done_early(const consumer *c, const ir_node *x) {
  if (map_get_index(&c->epochs, x) == map_get_index(&c->epochs, c->node)) return false;
  ir_nodes sources = {0};
  ir_collect_sources(x, &sources);
  sym_pool *pool = x->graph->module->pool;
  int large = 0, products = 0;
  EACH(source, sources) {
    if ((*source)->kind == IR_CONSTANT || ir_size(pool, &(*source)->shape) != ir_size(pool, &x->shape)) continue;
    large++;
    products += has_weights(*source);
  }
  return products && large > 1;
}

static bool is_worth_inlining(sym load, void *argument) {
  consumer *c = argument;
  const ir_node *x = ir_source(load);
  sym value = x->exprs.items[0];
  bool wanted = map_get_index(&c->uses, x) == 1 || map_get(&c->repeated, x);
  // One operation is cheaper to repeat for every element of a broadcast than to launch.
  bool is_slight = pass_scaled_load(x, NULL) || (sym_is_op(value, OP_ADD) && value->args[0]->kind == SYM_LOAD && sym_is_const(value->args[1]));
  if (!wanted || (!is_slight && c->elements > 2 * estimate(x->graph, &x->shape))) return false;
  if (is_better_on_product(c, x) || is_better_done_early(c, x)) return false;
  // An element that is padding must not fail the run with an index that nobody asked for.
  if (value->flags & SYM_HAS_CHECK && !stays_inside(load)) return false;
  if (c->cost + sym_cost(value) > LARGEST_COST) {
    map_put_index(&c->uses, x, MANY_USES);
    return false;
  }
  c->cost += sym_cost(value);
  ir_collect_origins(x, &c->node->absorbed);
  return true;
}

static void visit(ir_node *x, void *argument) {
  consumer *c = argument;
  if (x->kind == IR_CONTRACT) return;
  c->cost = 0;
  c->node = x;
  EACH(e, x->exprs) c->cost += sym_cost(*e);
  for (int k = 0; k < x->exprs.count; k++) {
    double own = estimate(x->graph, &x->shape), reduced = estimate(x->graph, &x->reduced);
    c->elements = x->kind != IR_SCATTER ? own * reduced : k == 0 ? own : reduced;
    x->exprs.items[k] = pass_inline(x->exprs.items[k], is_worth_inlining, c);
  }
  // What it still loads is stored, and must not be inlined later through it.
  ir_nodes sources = {0};
  ir_collect_sources(x, &sources);
  EACH(source, sources) map_put_index(&c->uses, *source, MANY_USES);
}

// A contraction reads through views, so what lies behind them is stored as it is.
static void protect_operands(const ir_node *x, map *uses) {
  EACH(e, x->exprs) {
    const ir_node *operand = ir_source(*e);
    sym behind = ir_is_view(operand) ? operand->exprs.items[0] : ir_zero_padded_load(operand, NULL);
    map_put_index(uses, operand, MANY_USES);
    if (behind) map_put_index(uses, ir_source(behind), MANY_USES);
  }
}

// Whether x is a tensor less a far smaller one, such as its mean. That is cheaper to do again than
// to store.
static bool is_shift(const ir_node *x) {
  if (x->kind != IR_MAP || !sym_is_op(x->exprs.items[0], OP_SUB)) return false;
  const sym *args = x->exprs.items[0]->args;
  return args[0]->kind == SYM_LOAD && args[1]->kind == SYM_LOAD &&
         (args[0]->axes & args[1]->axes) == args[1]->axes && args[0]->axes != args[1]->axes;
}

void pass_inline_maps(ir_graph *g, const pass_options *options) {
  consumer c = {pass_count_uses(g), {g->module->arena}, {g->module->arena}, .is_wide = options->is_wide};
  int epoch = 0;
  EACH(x, g->nodes) {
    if ((*x)->kind == IR_CONTRACT) protect_operands(*x, &c.uses);
    map_put_index(&c.epochs, *x, epoch += (*x)->kind == IR_CONTRACT);
  }
  EACH(x, g->nodes)
    if (is_shift(*x) && map_get_index(&c.uses, *x) < MANY_USES) map_put(&c.repeated, *x, *x);
  pass_visit(g, visit, &c);
}

// Modules, graphs, and walks over them.
#include "ir/ir.h"

enum { NODE_STEPS = 64 };

ir_module *ir_module_new(arena *a) {
  ir_module *module = NEW(a, ir_module, 1);
  module->arena = a;
  module->pool = sym_pool_new(a);
  module->seed = sym_var(module->pool, (sym_variable){.name = "seed",
                                                      .input = -1,
                                                      .late = true,
                                                      .type = DTYPE_I64,
                                                      .lo = INT64_MIN,
                                                      .hi = INT64_MAX});
  return module;
}

ir_graph *ir_graph_new(ir_module *module, rule_set *rules) {
  ir_graph *g = NEW(module->arena, ir_graph, 1);
  *g = (ir_graph){module, .rules = rules, .origin = "", .known.arena = module->arena};
  return g;
}

static bool is_computed(ir_kind kind) { return kind >= IR_MAP && kind <= IR_ATTENTION; }

// Everything that decides a computed node's value.
static text content(const ir_node *node, arena *a) {
  text key = {.arena = a};
  int64_t head[] = {node->kind,
                    node->type,
                    node->op,
                    node->norm,
                    node->padded,
                    node->shape.count,
                    node->reduced.count,
                    (scalar){.f = node->epsilon}.i};
  text_append(&key, head, sizeof head);
  text_append(&key, node->shape.at, (size_t)node->shape.count * sizeof(sym));
  text_append(&key, node->reduced.at, (size_t)node->reduced.count * sizeof(sym));
  text_append(&key, node->exprs.items, (size_t)node->exprs.count * sizeof(sym));
  return key;
}

// Whatever multiplies fixed sizes can then do so with no care for overflow.
static void check_sizes(const ir_graph *g, ir_node *node) {
  double points = 1;
  ir_axes *both[] = {&node->shape, &node->reduced};
  for (int k = 0; k < COUNT_OF(both); k++)
    for (sym *size = both[k]->at; size < both[k]->at + both[k]->count; size++) {
      if ((*size)->hi < 0 && !g->rules->outer)
        fail(STATUS_MODEL, "it would make an axis of negative size");
      // A region may never run. If it does, a rule refuses the call.
      if ((*size)->hi < 0) *size = sym_int(g->module->pool, 0);
      points *= (double)max64((*size)->lo, 1);
    }
  if (points > 0x1p56)
    fail(STATUS_UNSUPPORTED, "it needs more than 2^56 elements or terms, which is the limit");
}

ir_node *ir_add(ir_graph *g, ir_node node) {
  arena *a = g->module->arena;
  check_sizes(g, &node);
  if (node.shape.count > MAX_RANK)
    fail(STATUS_UNSUPPORTED, "it needs a tensor of rank %d; the limit is %d", node.shape.count,
         MAX_RANK);
  sym_spend(g->module->pool, NODE_STEPS);
  text key = is_computed(node.kind) ? content(&node, a) : (text){0};
  ir_node *x = key.size ? map_get_bytes(&g->known, key.data, key.size) : NULL;
  if (x) return x;
  x = arena_copy(a, &node, 1, sizeof node);
  x->graph = g;
  x->origin = g->origin;
  x->after = g->rules->late_assumption;
  x->exprs.items = arena_copy(a, node.exprs.items, (size_t)node.exprs.count, sizeof(sym));
  x->exprs.capacity = node.exprs.count;
  PUSH(a, g->nodes, x);
  if (key.size) map_put_bytes(&g->known, key.data, key.size, x);
  return x;
}

static void add_source(ir_nodes *sources, ir_node *x) {
  EACH(known, *sources)
    if (*known == x) return;
  PUSH(x->graph->module->arena, *sources, x);
}

static void add_origin(arena *a, ir_origins *origins, const char *origin) {
  EACH(known, *origins)
    if (*known == origin) return;
  PUSH(a, *origins, origin);
}

void ir_collect_origins(const ir_node *x, ir_origins *origins) {
  arena *a = x->graph->module->arena;
  if (origins == &x->absorbed) return;
  EACH(origin, x->absorbed) add_origin(a, origins, *origin);
  add_origin(a, origins, x->origin);
}

void ir_collect_sources(const ir_node *x, ir_nodes *sources) {
  sym_list loads = {0};
  EACH(e, x->exprs) sym_collect(*e, SYM_LOAD, &loads);
  EACH(load, loads) add_source(sources, ir_source(*load));
  EACH(operand, x->operands) add_source(sources, *operand);
}

void ir_each_graph(ir_graph *g, void (*visit)(ir_graph *, void *), void *argument) {
  EACH(x, g->nodes)
    for (int k = 0; (*x)->control && k < 2; k++)
      if ((*x)->control->regions[k]) ir_each_graph((*x)->control->regions[k], visit, argument);
  visit(g, argument);
}

void ir_let_go(const ir_node *constant, bool last_use) {
  if (constant->owns_data ? last_use
                          : files_find(constant->graph->module->files, constant->data) != NULL)
    memory_let_go(constant->data,
                  (size_t)ir_static_size(&constant->shape) * dtype_size(constant->type));
}

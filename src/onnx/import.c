// Walks an ONNX graph and calls each operator's lowering.
#include <string.h>

#include "onnx/bundle.h"

// Each round starts with what the rules of the last one taught. Real models need two or three.
enum { MAX_ROUNDS = 8 };
// The work that compiling may take: so much for any model, and so much more for each input and
// output of a node. A few bytes can otherwise ask for hours, as loops within loops do.
enum { FREE_STEPS = 1 << 24, STEPS_PER_EDGE = 1 << 15 };

ir_node *op_constant(ir_graph *g, const onnx_tensor *t) {
  if (!dtype_size(t->type))
    op_unsupported("tensor %s has type %s, which pliant does not support", t->name,
                   dtype_name(t->type));
  ir_axes shape = {0};
  EACH(dim, t->dims) ir_push(&shape, sym_int(g->module->pool, *dim));
  return ir_constant(g, t->type, &shape, onnx_unpacked(g->module->arena, t).data);
}

void scope_define(scope *s, const char *name, ir_node *x) {
  s->values.arena = s->graph->module->arena;
  if (*name) map_put_string(&s->values, name, x);
}

ir_node *scope_capture(scope *s, ir_node *outer) {
  if (bundle_of(outer)) return bundle_capture(s, outer);
  if (outer->kind == IR_CONSTANT)
    return ir_constant(s->graph, outer->type, &outer->shape, outer->data);
  if (outer->elements)
    return ir_from_elements(s->graph, outer->type, &outer->shape, outer->elements);
  // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): only a region has a graph of its own
  PUSH(s->graph->module->arena, s->control->operands, outer);
  return ir_input(s->graph, outer->type, &outer->shape);
}

static ir_node *lookup(scope *s, const char *name) {
  ir_node *x = map_get_string(&s->values, name);
  if (x) return x;
  if (!s->parent) op_fail("it uses %s, which nothing before it makes", name);
  x = lookup(s->parent, name);
  if (x->graph != s->graph) x = scope_capture(s, x);
  scope_define(s, name, x);
  return x;
}

static void check_taken(const op_context *c, const op_row *row, int k) {
  const ir_node *x = c->inputs[k];
  if (x && bundle_of(x) && !(row->takes & TAKES_BUNDLES))
    op_fail("its input %s must be a tensor", c->node->inputs.items[k]);
  if (x && dtype_coded_bits(x->type) && !(row->takes & TAKES_CODED))
    op_unsupported("pliant does not support it on %s", dtype_name(x->type));
}

static void lower_node(void *argument) {
  op_context *c = argument;
  const onnx_node *node = c->node;
  sym_spend(c->pool, 16 + node->inputs.count + node->outputs.count);
  c->inputs = NEW(c->arena, ir_node *, node->inputs.count);
  c->outputs = NEW(c->arena, ir_node *, node->outputs.count + SPARE_OUTPUTS);
  c->variables = NEW(c->arena, int, 1);
  for (int k = 0; k < node->inputs.count; k++)
    if (*node->inputs.items[k]) c->inputs[k] = lookup(c->scope, node->inputs.items[k]);
  const op_row *row = op_find(node);
  if (!*node->domain && (c->opset < OLDEST_OPSET || c->opset > NEWEST_OPSET)) op_check_opset(c);
  for (int k = 0; k < node->inputs.count; k++) check_taken(c, row, k);
  c->variant = row->variant;
  c->graph->origin = node->name;
  c->outputs[0] = row->lower(c);
  for (int k = 0; k < node->outputs.count; k++) {
    if (op_wants_output(c, k) && !c->outputs[k])
      op_unsupported("pliant cannot give its output %d", k);
    scope_define(c->scope, node->outputs.items[k], c->outputs[k]);
  }
}

ir_nodes scope_import(scope *s, const onnx_graph *graph) {
  ir_module *module = s->graph->module;
  EACH(t, graph->initializers) {
    s->graph->origin = (*t)->name;
    scope_define(s, (*t)->name, op_constant(s->graph, *t));
  }
  EACH(node, graph->nodes) {
    op_context c = {s,
                    s->graph,
                    module->pool,
                    module->arena,
                    node,
                    node->opset ? node->opset : s->model->opset};
    fail_on(status_within(arena_try(lower_node, &c), "%s (%s)", node->name, node->op));
  }
  ir_nodes outputs = {0};
  EACH(output, graph->outputs) {
    if (!s->parent && !map_get_string(&s->values, output->name))
      op_fail("nothing makes its output %s", output->name);
    PUSH(module->arena, outputs, lookup(s, output->name));
  }
  return outputs;
}

ir_nodes op_inline(op_context *c, const onnx_graph *graph, ir_node *const *inputs) {
  scope inner = {c->scope, c->graph, c->scope->model, .random_key = c->scope->random_key};
  for (int k = 0; k < graph->inputs.count; k++)
    scope_define(&inner, graph->inputs.items[k].name, inputs[k]);
  ir_nodes outputs = scope_import(&inner, graph);
  c->graph->origin = c->node->name;
  return outputs;
}

static void check_declared(const onnx_value *value, const char *role) {
  if (value->kind)
    op_unsupported("its %s %s is of kind %s, which pliant does not support", role, value->name,
                   value->kind);
  if (value->dims.count > MAX_RANK)
    op_unsupported("its %s %s has rank %d; the limit is %d", role, value->name, value->dims.count,
                   MAX_RANK);
}

// Each dynamic axis gets its own variable, whatever its name: only the graph relates them.
static ir_node *declare_input(ir_graph *g, const onnx_value *value, int position) {
  check_declared(value, "input");
  if (!dtype_size(value->type))
    op_unsupported("its input %s has type %s, which pliant does not support", value->name,
                   dtype_name(value->type));
  if (!value->has_shape) op_unsupported("its input %s has no declared rank", value->name);
  ir_module *module = g->module;
  ir_axes shape = {0};
  EACH(dim, value->dims) {
    if (dim->size > MAX_AXIS_SIZE)
      op_unsupported("its input %s has an axis longer than 2^40", value->name);
    sym_variable axis = {{KEY_AXIS, position, shape.count},
                         arena_printf(module->arena, "%s[%d]", value->name, shape.count),
                         position,
                         shape.count,
                         .type = DTYPE_I64,
                         .hi = MAX_AXIS_SIZE};
    ir_push(&shape, dim->size >= 0                 ? sym_int(module->pool, dim->size)
                    : module->rows && !shape.count ? rules_resolve(module->rows)
                                                   : rules_resolve(sym_var(module->pool, axis)));
  }
  g->origin = value->name;
  return ir_input(g, value->coded ? value->coded : value->type, &shape);
}

static void import_main(void *argument) {
  scope *s = argument;
  const onnx_graph *graph = &s->model->graph;
  for (int k = 0; k < graph->inputs.count; k++) {
    const onnx_value *input = &graph->inputs.items[k];
    if (map_get_string(&s->values, input->name)) op_fail("it has two inputs named %s", input->name);
    scope_define(s, input->name, declare_input(s->graph, input, k));
  }
  EACH(output, graph->outputs) check_declared(output, "output");
  ir_nodes outputs = scope_import(s, graph);
  for (int k = 0; k < outputs.count; k++)
    if (bundle_of(outputs.items[k]))
      op_fail("its output %s is declared as a tensor, and is not one",
              graph->outputs.items[k].name);
  s->graph->outputs = outputs;
}

static void forget_coded_types(ir_graph *g, void *unused) {
  (void)unused;
  EACH(x, g->nodes)
    if (dtype_coded_bits((*x)->type)) (*x)->type = DTYPE_U8;
}

static int64_t count_edges(const onnx_graph *graph) {
  int64_t edges = graph->inputs.count + graph->outputs.count + graph->initializers.count;
  EACH(node, graph->nodes) {
    edges += node->inputs.count + node->outputs.count;
    EACH(attribute, node->attributes)
      if (attribute->graph) edges += count_edges(attribute->graph);
  }
  return edges;
}

static ir_module *import(ir_module *module, const onnx_model *model, const witness *w) {
  arena *a = module->arena;
  op_check_all_known(a, model);
  if (model->opset > NEWEST_OPSET)
    op_unsupported("it uses opset %lld, and pliant reads opsets %d to %d", (long long)model->opset,
                   OLDEST_OPSET, NEWEST_OPSET);
  module->files = model->files;
  module->pool->most_steps = FREE_STEPS + STEPS_PER_EDGE * count_edges(&model->graph);
  rule_set *rules = NEW(a, rule_set, 1);
  *rules = rules_new(module->pool, w, NULL);
  for (int round = 1;; round++) {
    int facts = rules->facts;
    module->sites.count = 0;
    module->main = ir_graph_new(module, rules);
    scope top = {.graph = module->main, .model = model, .random_key = module->seed};
    status *failure = fail_on_memory(arena_try(import_main, &top));
    module->named = top.values;
    bool again = rules->facts != facts && round < MAX_ROUNDS;
    if (failure && failure->code != STATUS_ASSUMPTION && !again) fail_with(failure);
    status_free(failure);
    module->pool->nesting = 0;
    if (!again) break;
    map_let_go(&module->named);
    rules_restart(rules);
  }
  ir_each_graph(module->main, forget_coded_types, NULL);
  return module;
}

ir_module *onnx_import(arena *a, const onnx_model *model, const witness *w) {
  return import(ir_module_new(a), model, w);
}

ir_module *onnx_import_rows(arena *a, const onnx_model *model) {
  ir_module *module = ir_module_new(a);
  module->rows =
      sym_var(module->pool,
              (sym_variable){{KEY_AXIS}, "rows", .type = DTYPE_I64, .lo = 1, .hi = MAX_AXIS_SIZE});
  return import(module, model, NULL);
}

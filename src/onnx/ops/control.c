// If and Loop.
#include "onnx/ops/region.h"

static const onnx_graph *body_of(const op_context *c, const char *name, int inputs) {
  const onnx_attribute *attribute = op_attribute(c, name);
  if (!attribute || !attribute->graph) op_fail("it has no %s", name);
  if (attribute->graph->inputs.count != inputs)
    op_fail("its %s takes %d inputs, and needs %d", name, attribute->graph->inputs.count, inputs);
  return attribute->graph;
}

static sym truth_of(op_context *c, ir_node *x) {
  sym_list values = op_values(c, x);
  if (values.count != 1) op_fail("its condition must hold one value");
  return op_convert(values.items[0], x->type, DTYPE_BOOL);
}

static bool is_early(sym size) { return !(size->flags & SYM_HAS_LATE); }

static ir_node *inline_branch(op_context *c, const onnx_graph *branch) {
  scope inner = {c->scope, c->graph, c->scope->model, .random_key = c->scope->random_key};
  ir_nodes outputs = scope_import(&inner, branch);
  for (int k = 0; k < c->node->outputs.count; k++) c->outputs[k] = outputs.items[k];
  return c->outputs[0];
}

static bool ranks_agree(const ir_control *control) {
  const ir_nodes *yes = &control->regions[0]->outputs, *no = &control->regions[1]->outputs;
  for (int k = 0; k < yes->count; k++) {
    if (yes->items[k]->type != no->items[k]->type) op_fail("its branches give different types");
    if (yes->items[k]->shape.count != no->items[k]->shape.count) return false;
  }
  return true;
}

static ir_node *branch_at_run_time(op_context *c, sym condition,
                                   const onnx_graph *const *branches) {
  ir_node *node = region_start(c, IR_IF);
  ir_control *control = node->control;
  control->condition = condition;
  for (int k = 0; k < 2; k++) {
    scope *s = region_open(c, node, k, NULL);
    s->graph->outputs = scope_import(s, branches[k]);
  }
  if (!ranks_agree(control)) return NULL;
  node = region_finish(c, node);
  for (int k = 0; k < c->node->outputs.count; k++) {
    const ir_node *yes = control->regions[0]->outputs.items[k],
                  *no = control->regions[1]->outputs.items[k];
    ir_axes shape = yes->shape;
    for (int d = 0; d < shape.count; d++)
      if (shape.at[d] != no->shape.at[d] || !is_early(shape.at[d])) shape.at[d] = NULL;
    c->outputs[k] = region_yield(c, node, yes->type, shape);
  }
  return c->outputs[0];
}

// A condition on sizes, or one that decides a rank, picks a variant. Any other is a region.
static ir_node *if_node(op_context *c) {
  const onnx_graph *branches[] = {body_of(c, "then_branch", 0), body_of(c, "else_branch", 0)};
  for (int k = 0; k < 2; k++)
    if (branches[k]->outputs.count != c->node->outputs.count)
      op_fail("it and its branches differ in their number of outputs");
  sym condition = truth_of(c, op_input(c, 0));
  if (!is_early(condition)) {
    ir_node *first = branch_at_run_time(c, condition, branches);
    if (first) return first;
  }
  return inline_branch(c,
                       branches[!rules_decide(c->graph->rules, condition, false, c->node->name)]);
}

// Imports the body with the carried tensors in these shapes. A size that turns out to change
// becomes a variable, and false is returned so that the caller tries again.
static bool import_body(op_context *c, ir_node *node, const onnx_graph *body, ir_axes *shapes,
                        uint32_t *changing) {
  ir_control *control = node->control;
  node->operands.count = control->carried;
  scope *s = region_open(c, node, 0, shapes);
  ir_graph *g = s->graph;
  scope_define(s, body->inputs.items[0].name,
               ir_map(g, DTYPE_I64, &(ir_axes){0}, control->iteration));
  scope_define(s, body->inputs.items[1].name,
               ir_map(g, DTYPE_BOOL, &(ir_axes){0}, op_number(c, 1)));
  for (int k = 0; k < control->carried; k++)
    scope_define(s, body->inputs.items[2 + k].name, g->inputs.items[k]);
  ir_nodes outputs = scope_import(s, body);
  for (int k = 1; k < outputs.count; k++) PUSH(c->arena, g->outputs, outputs.items[k]);
  c->graph = g;
  g->condition = truth_of(c, outputs.items[0]);
  c->graph = c->scope->graph;

  bool settled = true;
  for (int k = 0; k < control->carried; k++) {
    const ir_node *next = g->outputs.items[k];
    if (next->type != g->inputs.items[k]->type || next->shape.count != shapes[k].count)
      op_unsupported("its carried value %d changes its type or its rank", k);
    for (int d = 0; d < shapes[k].count; d++) {
      if (next->shape.at[d] == shapes[k].at[d] || changing[k] >> d & 1) continue;
      changing[k] |= 1U << d;
      shapes[k].at[d] = op_variable(
          c, DTYPE_I64, 0, arena_printf(c->arena, "%s[%d]", body->inputs.items[2 + k].name, d));
      settled = false;
    }
  }
  return settled;
}

static ir_node *loop(op_context *c) {
  int carried = (int)max64(c->node->inputs.count - 2, 0), results = c->node->outputs.count;
  const onnx_graph *body = body_of(c, "body", 2 + carried);
  if (body->outputs.count != results + 1 || results < carried)
    op_fail("it and its body differ in their number of outputs");
  ir_node *node = region_start(c, IR_LOOP);
  ir_control *control = node->control;
  control->carried = carried;
  control->trips =
      op_optional(c, 0) ? sym_cast(op_scalar(c, 0), DTYPE_I64) : op_number(c, INT64_MAX);
  control->condition = op_optional(c, 1) ? truth_of(c, c->inputs[1]) : op_number(c, 1);
  control->iteration = op_variable(c, DTYPE_I64, 0, "iteration");
  ir_axes *shapes = NEW(c->arena, ir_axes, carried);
  uint32_t *changing = NEW(c->arena, uint32_t, carried);
  for (int k = 0; k < carried; k++) {
    PUSH(c->arena, node->operands, op_input(c, 2 + k));
    shapes[k] = c->inputs[2 + k]->shape;
  }
  while (!import_body(c, node, body, shapes, changing)) continue;

  ir_graph *g = control->regions[0];
  for (int k = 0; k < carried; k++) {
    sym *variables = NEW(c->arena, sym, shapes[k].count);
    for (int d = 0; d < shapes[k].count; d++)
      variables[d] = changing[k] >> d & 1 ? shapes[k].at[d] : NULL;
    g->inputs.items[k]->size_variables = variables;
  }
  node = region_finish(c, node);
  for (int k = 0; k < results; k++) {
    const ir_node *x = g->outputs.items[k];
    ir_axes shape = {k >= carried};
    for (int d = 0; d < x->shape.count; d++) {
      bool known = k < carried ? !(changing[k] >> d & 1) : is_early(x->shape.at[d]);
      ir_push(&shape, known ? x->shape.at[d] : NULL);
    }
    c->outputs[k] = region_yield(c, node, x->type, shape);
  }
  return c->outputs[0];
}

const op_row control_ops[] = {{"If", if_node}, {"Loop", loop}, {NULL}};

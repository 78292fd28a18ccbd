#include "onnx/ops/region.h"

ir_node *region_start(const op_context *c, ir_kind kind) {
  ir_node *node = NEW(c->arena, ir_node, 1);
  node->kind = kind;
  node->control = NEW(c->arena, ir_control, 1);
  return node;
}

scope *region_open(const op_context *c, ir_node *node, int which, const ir_axes *shapes) {
  rule_set *rules = NEW(c->arena, rule_set, 1);
  *rules = rules_new(c->pool, NULL, c->graph->rules);
  ir_graph *g = node->control->regions[which] = ir_graph_new(c->graph->module, rules);
  g->origin = c->node->name;
  for (int k = 0; k < node->operands.count; k++) {
    const ir_node *operand = node->operands.items[k];
    ir_input(g, operand->type, k < node->control->carried ? &shapes[k] : &operand->shape);
  }
  scope *s = NEW(c->arena, scope, 1);
  *s = (scope){c->scope, g, c->scope->model, .random_key = c->scope->random_key, .control = node};
  if (node->control->iteration)
    s->random_key = sym_apply(OP_RANDOM, s->random_key, node->control->iteration);
  return s;
}

ir_node *region_finish(const op_context *c, ir_node *node) {
  c->graph->origin = c->node->name;
  return ir_add(c->graph, *node);
}

ir_node *region_yield(op_context *c, ir_node *node, dtype type, ir_axes shape) {
  ir_control *control = node->control;
  sym *variables = NEW(c->arena, sym, shape.count);
  for (int k = 0; k < shape.count; k++) {
    if (shape.at[k]) continue;
    const char *name =
        arena_printf(c->arena, "size(%s, %d, %d)", c->node->name, control->yields.count, k);
    shape.at[k] = variables[k] = op_variable(c, DTYPE_I64, 0, name);
  }
  ir_node *x = ir_add(
      c->graph,
      (ir_node){.kind = IR_YIELD, .type = type, .shape = shape, .size_variables = variables});
  PUSH(c->arena, x->operands, node);
  PUSH(c->arena, control->yields, x);
  return x;
}

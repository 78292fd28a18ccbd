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

region_loop loop_open(const op_context *c, sym trips, int carried, ir_node *const *first) {
  region_loop loop = {*c, region_start(c, IR_LOOP)};
  loop.trip = op_variable(&loop.body, DTYPE_I64, 0, "step");
  *loop.node->control = (ir_control){
      .condition = op_number(c, 1), .trips = trips, .iteration = loop.trip, .carried = carried};
  ir_axes *shapes = NEW(c->arena, ir_axes, carried);
  for (int k = 0; k < carried; k++) {
    PUSH(c->arena, loop.node->operands, first[k]);
    shapes[k] = first[k]->shape;
  }
  loop.body.scope = region_open(c, loop.node, 0, shapes);
  loop.body.graph = loop.body.scope->graph;
  loop.state = loop.body.graph->inputs.items;
  return loop;
}

ir_node *loop_use(region_loop *loop, ir_node *outer) {
  return outer ? scope_capture(loop->body.scope, outer) : NULL;
}

// The next value of a carried tensor, with the sizes spelled as they were at the start.
static ir_node *carried_on(const op_context *c, ir_node *x, const ir_node *before) {
  if (x->type != before->type || x->shape.count != before->shape.count)
    op_fail("its state changes its type or its rank");
  for (int d = 0; d < x->shape.count; d++)
    op_same(c, x->shape.at[d], before->shape.at[d], "has a state of size {} that was {}");
  ir_axes at = ir_positions(&before->shape, 0);
  return op_like(before, ir_at(x, &at));
}

ir_node **loop_close(op_context *c, region_loop *loop, int count, ir_node *const *next, sym again) {
  ir_graph *g = loop->body.graph;
  int carried = loop->node->control->carried;
  for (int k = 0; k < count; k++)
    PUSH(c->arena, g->outputs,
         k < carried ? carried_on(&loop->body, next[k], loop->state[k]) : next[k]);
  g->condition = again ? again : op_number(c, 1);
  ir_node *node = region_finish(c, loop->node), **results = NEW(c->arena, ir_node *, count);
  for (int k = 0; k < count; k++) {
    const ir_node *x = g->outputs.items[k];
    ir_axes shape = {k >= carried, {again ? NULL : node->control->trips}};
    for (int d = 0; d < x->shape.count; d++)
      ir_push(&shape, k >= carried && x->shape.at[d]->flags & SYM_HAS_LATE ? NULL : x->shape.at[d]);
    results[k] = region_yield(c, node, x->type, shape);
  }
  return results;
}

// If and Loop.
#include "onnx/bundle.h"
#include "onnx/ops/region.h"

static sym truth_of(op_context *c, ir_node *x) {
  sym_list values = op_values(c, x);
  if (values.count != 1) op_fail("its condition must hold one value");
  return op_convert(values.items[0], x->type, DTYPE_BOOL);
}

static bool is_early(sym size) { return !(size->flags & SYM_HAS_LATE); }

static ir_node *inline_branch(op_context *c, const onnx_graph *branch) {
  ir_nodes outputs = op_inline(c, branch, NULL);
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

// Appends the tensors that x is made of to the outputs of its graph.
static void give(const op_context *c, ir_node *x) {
  op_context inside = *c;
  inside.graph = x->graph;
  bundle_split(&inside, x, &x->graph->outputs);
}

static ir_node *matched(const op_context *c, ir_node *x, const ir_node *like) {
  op_context inside = *c;
  inside.graph = x->graph;
  return bundle_match(&inside, x, like);
}

static ir_node *set_outputs(op_context *c, ir_node *const *forms, ir_node *const *parts) {
  for (int k = 0; k < c->node->outputs.count; k++) c->outputs[k] = bundle_join(forms[k], &parts);
  return c->outputs[0];
}

static ir_node *branch_at_run_time(op_context *c, sym condition,
                                   const onnx_graph *const *branches) {
  ir_node *node = region_start(c, IR_IF);
  ir_control *control = node->control;
  control->condition = condition;
  ir_nodes results[2], forms = {0};
  for (int k = 0; k < 2; k++) results[k] = scope_import(region_open(c, node, k, NULL), branches[k]);
  for (int k = 0; k < results[0].count; k++) {
    ir_node *yes = matched(c, results[0].items[k], results[1].items[k]),
            *no = matched(c, results[1].items[k], yes);
    PUSH(c->arena, forms, bundle_cover(yes, no));
    give(c, yes);
    give(c, no);
  }
  if (!ranks_agree(control)) return NULL;
  node = region_finish(c, node);
  for (int k = 0; k < control->regions[0]->outputs.count; k++) {
    const ir_node *yes = control->regions[0]->outputs.items[k],
                  *no = control->regions[1]->outputs.items[k];
    ir_axes shape = yes->shape;
    for (int d = 0; d < shape.count; d++)
      if (shape.at[d] != no->shape.at[d] || !is_early(shape.at[d])) shape.at[d] = NULL;
    region_yield(c, node, yes->type, shape);
  }
  return set_outputs(c, forms.items, control->yields.items);
}

// A condition on sizes, or one that decides a rank, picks a variant. Any other is a region.
static ir_node *if_node(op_context *c) {
  const onnx_graph *branches[] = {op_body(c, "then_branch", 0), op_body(c, "else_branch", 0)};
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

// What is known of a Loop's carried values. It is loosened until the body keeps to it.
typedef struct {
  ir_node **forms;    // of each value, and then of each stacked result
  ir_axes *shapes;    // of each tensor that they are made of
  uint32_t *changing; // its axes whose sizes are variables
} carried_values;

// Makes a variable of each size that the body changes, and returns whether there was none.
static bool settle_sizes(op_context *c, const ir_control *control, carried_values *v) {
  const ir_graph *g = control->regions[0];
  bool settled = true;
  for (int k = 0; k < control->carried; k++) {
    const ir_node *next = g->outputs.items[k];
    if (next->type != g->inputs.items[k]->type || next->shape.count != v->shapes[k].count)
      op_unsupported("its carried value %d changes its type or its rank", k);
    for (int d = 0; d < next->shape.count; d++) {
      if (next->shape.at[d] == v->shapes[k].at[d] || v->changing[k] >> d & 1) continue;
      v->changing[k] |= 1U << d;
      v->shapes[k].at[d] =
          op_variable(c, DTYPE_I64, 0, arena_printf(c->arena, "%s[%d]", next->origin, d));
      settled = false;
    }
  }
  return settled;
}

// Returns false if the body changes what was taken to be fixed, so that the caller tries again.
static bool import_body(op_context *c, ir_node *node, const onnx_graph *body, carried_values *v) {
  ir_control *control = node->control;
  node->operands.count = control->carried;
  scope *s = region_open(c, node, 0, v->shapes);
  ir_graph *g = s->graph;
  scope_define(s, body->inputs.items[0].name,
               ir_map(g, DTYPE_I64, &(ir_axes){0}, control->iteration));
  scope_define(s, body->inputs.items[1].name,
               ir_map(g, DTYPE_BOOL, &(ir_axes){0}, op_number(c, 1)));
  int carried = body->inputs.count - 2;
  ir_node *const *parts = g->inputs.items;
  for (int k = 0; k < carried; k++)
    scope_define(s, body->inputs.items[2 + k].name, bundle_join(v->forms[k], &parts));
  ir_nodes outputs = scope_import(s, body);
  bool settled = true;
  for (int k = 0; k < outputs.count - 1; k++) {
    ir_node *given = outputs.items[k + 1],
            *next = k < carried ? matched(c, given, v->forms[k]) : given;
    if (k >= carried && bundle_of(next)) op_fail("it can stack only tensors");
    ir_node *form = k < carried ? bundle_cover(v->forms[k], next) : next;
    settled &= k >= carried || form == v->forms[k];
    v->forms[k] = form;
    give(c, next);
  }
  c->graph = g;
  g->condition = truth_of(c, outputs.items[0]);
  c->graph = c->scope->graph;
  return settle_sizes(c, control, v) && settled;
}

static ir_node *loop(op_context *c) {
  int values = (int)max64(c->node->inputs.count - 2, 0), results = c->node->outputs.count;
  const onnx_graph *body = op_body(c, "body", 2 + values);
  if (body->outputs.count != results + 1 || results < values)
    op_fail("it and its body differ in their number of outputs");
  ir_node *node = region_start(c, IR_LOOP);
  ir_control *control = node->control;
  control->trips =
      op_optional(c, 0) ? sym_cast(op_scalar(c, 0), DTYPE_I64) : op_number(c, INT64_MAX);
  control->condition = op_optional(c, 1) ? truth_of(c, c->inputs[1]) : op_number(c, 1);
  control->iteration = op_variable(c, DTYPE_I64, 0, "iteration");
  carried_values v = {NEW(c->arena, ir_node *, results)};
  for (int k = 0; k < values; k++) {
    v.forms[k] = op_input(c, 2 + k);
    bundle_split(c, v.forms[k], &node->operands);
  }
  int carried = control->carried = node->operands.count;
  v.shapes = NEW(c->arena, ir_axes, carried);
  v.changing = NEW(c->arena, uint32_t, carried);
  for (int k = 0; k < carried; k++) v.shapes[k] = node->operands.items[k]->shape;
  while (!import_body(c, node, body, &v)) continue;

  ir_graph *g = control->regions[0];
  for (int k = 0; k < carried; k++) {
    sym *variables = NEW(c->arena, sym, v.shapes[k].count);
    for (int d = 0; d < v.shapes[k].count; d++)
      variables[d] = v.changing[k] >> d & 1 ? v.shapes[k].at[d] : NULL;
    g->inputs.items[k]->size_variables = variables;
  }
  node = region_finish(c, node);
  for (int k = 0; k < g->outputs.count; k++) {
    const ir_node *x = g->outputs.items[k];
    ir_axes shape = {k >= carried};
    for (int d = 0; d < x->shape.count; d++) {
      bool known = k < carried ? !(v.changing[k] >> d & 1) : is_early(x->shape.at[d]);
      ir_push(&shape, known ? x->shape.at[d] : NULL);
    }
    region_yield(c, node, x->type, shape);
  }
  return set_outputs(c, v.forms, control->yields.items);
}

const op_row control_ops[] = {
    {"If", if_node, .takes = TAKES_ANY},
    {"Loop", loop, .takes = TAKES_ANY},
    {NULL},
};

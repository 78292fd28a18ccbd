// A size that depends on data ends a stage. Each node runs in the first stage that knows its sizes,
// so that read-backs which do not depend on each other share one wait.
#include "loop/lowering.h"

static int stage_of(const lowering *l, sym e) {
  if (!e || !(e->flags & SYM_HAS_LATE)) return 0;
  sym_list variables = {0};
  sym_collect(e, SYM_VAR, &variables);
  int64_t stage = 0; // a variable of an enclosing graph is known from the start
  EACH(variable, variables) stage = max64(stage, map_get_index(&l->stages, *variable));
  return (int)stage;
}

static int first_possible(const lowering *l, const ir_node *x) {
  int64_t stage = stage_of(l, x->after);
  for (int k = 0; k < x->shape.count; k++) stage = max64(stage, stage_of(l, x->shape.at[k]));
  for (int k = 0; k < x->reduced.count; k++) stage = max64(stage, stage_of(l, x->reduced.at[k]));
  EACH(e, x->exprs) stage = max64(stage, stage_of(l, *e));
  ir_nodes sources = {0};
  ir_collect_sources(x, &sources);
  EACH(source, sources) stage = max64(stage, map_get_index(&l->stages, *source));
  return (int)stage;
}

static void set_variables(lowering *l, const sym *variables, int64_t count, int stage) {
  for (int64_t k = 0; k < count; k++)
    if (variables[k]) map_put_index(&l->stages, variables[k], stage);
}

// Keeps what must be made anew in every run out of the steady stage. Returns the first other stage.
static int mark_unsteady(lowering *l) {
  const ir_graph *g = l->program->graph;
  if (!l->options->steady_inputs || g != g->module->main) return 0;
  for (int k = 0; k < g->inputs.count; k++)
    if (!l->options->steady_inputs[k]) map_put_index(&l->stages, g->inputs.items[k], 1);
  EACH(output, g->outputs) map_put_index(&l->stages, *output, 1);
  EACH(x, g->nodes) {
    sym_list variables = {0};
    EACH(e, (*x)->exprs) sym_collect(*e, SYM_VAR, &variables);
    bool is_anew = (*x)->kind == IR_READ;
    EACH(variable, variables) is_anew |= *variable == g->module->seed;
    if (is_anew) map_put_index(&l->stages, *x, 1);
  }
  return 1;
}

void lower_find_stages(lowering *l) {
  int last = mark_unsteady(l);
  EACH(node, l->program->graph->nodes) {
    const ir_node *x = *node;
    // A region may use any variable that is set before it.
    int stage = x->control ? last : (int)max64(first_possible(l, x), map_get_index(&l->stages, x));
    if (x->kind == IR_YIELD) {
      stage = map_get_index(&l->stages, x->operands.items[0]) + 1;
      set_variables(l, x->size_variables, x->shape.count, stage);
    }
    if (x->kind == IR_READ)
      set_variables(l, x->operands.items[0]->variables, ir_static_size(&x->shape), stage + 1);
    map_put_index(&l->stages, x, stage);
    last = (int)max64(last, stage + (x->kind == IR_READ));
  }
  for (int stage = 0; stage <= last; stage++) PUSH(l->arena, l->program->stages, (loop_stage){0});
  EACH(r, l->program->graph->rules->list) {
    int64_t stage = max64(stage_of(l, r->holds), stage_of(l, r->after));
    PUSH(l->arena, l->program->stages.items[stage].rules, *r);
  }
}

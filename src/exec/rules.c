// Checks a call against the rules, and explains a broken one in terms of the user's inputs:
// what is wrong, which node minds, and the nearest shapes that would run.
#include <inttypes.h>

#include "exec/run.h"
#include "sym/range.h"

// Sizes are searched up to a few times the largest one given, within these bounds.
enum { LEAST_SEARCH = 4096, MOST_SEARCH = 1 << 20, MOST_STEPS = 48, MOST_NAMED = 8 };
// Of the searches for one error, in expressions evaluated: about a second.
enum { MOST_WORK = 1 << 27 };

typedef struct {
  const onnx_model *model;
  const exec_call *call;
  const plan *plan;
  const plan_segment *segment;
  const plan_rule *broken;
  const scalar *given, *sizes;
  arena arena;
  text out;
  scalar *trial; // the variables, with some changed
  int64_t work;
} explanation;

void run_bind_axes(const plan *p, const exec_call *call, scalar *variables, bool *known) {
  const sym_pool *pool = p->module->pool;
  for (int k = 0; k < pool->variables.count; k++) {
    const sym_variable *v = &pool->variables.items[k];
    known[k] = v->input >= 0;
    if (known[k]) variables[k].i = call->inputs[v->input].shape[v->axis];
  }
  variables[p->module->seed->value.i].i = (int64_t)call->seed;
  known[p->module->seed->value.i] = true;
}

static const sym_variable *variable(const explanation *x, int number) {
  return &x->plan->module->pool->variables.items[number];
}
static const char *input_name(const explanation *x, int input) {
  return x->model->graph.inputs.items[input].name;
}

static void name_axis(explanation *x, int number) {
  const sym_variable *v = variable(x, number);
  text_printf(&x->out, "%s axis %d is %" PRId64, input_name(x, v->input), v->axis,
              x->given[number].i);
}

// The input axes that a condition depends on, the last first.
static int_list axes_of(explanation *x, sym condition) {
  size_table table = {.slots.arena = &x->arena};
  size_table_slot(&table, condition);
  int_list axes = {0};
  for (int k = x->plan->module->pool->variables.count - 1; k >= 0 && axes.count < MOST_NAMED; k--)
    if (variable(x, k)->input >= 0 && map_get_index(&table.slots, variable(x, k)->self) >= 0)
      PUSH(&x->arena, axes, k);
  return axes;
}

// The sizes of one of those axes that meet the condition, the others being as in the trial.
static size_range allowed_sizes(explanation *x, sym condition, const int_list *axes,
                                int64_t number) {
  int64_t limit = LEAST_SEARCH;
  EACH(axis, *axes) limit = max64(limit, min64(16 * x->trial[*axis].i, MOST_SEARCH));
  size_table table = {.slots.arena = &x->arena};
  x->work += limit * (size_table_slot(&table, condition) + 1);
  if (x->work > MOST_WORK) return (size_range){0};
  return range_scan(&x->arena, condition, x->trial, (int)number, limit);
}

// Moves one axis to meet the condition: one that is still as given, if any will do.
static bool mend(explanation *x, sym condition) {
  int_list axes = axes_of(x, condition);
  for (int moved = 0; moved < 2; moved++)
    EACH(axis, axes) {
      if ((x->trial[*axis].i != x->given[*axis].i) != moved) continue;
      size_range range = allowed_sizes(x, condition, &axes, *axis);
      if (!range.allowed.count) continue;
      x->trial[*axis].i = range_nearest(&range, x->trial[*axis].i);
      return true;
    }
  return false;
}

// Mends the first broken rule, again and again, until the trial runs.
static bool mend_all(explanation *x) {
  const plan_segment *s = x->segment;
  scalar *sizes = NEW(&x->arena, scalar, s->sizes.steps.count);
  for (int step = 0; step < MOST_STEPS; step++) {
    int overflow = size_table_evaluate(&s->sizes, x->trial, sizes), at = 0;
    while (at < s->rules.count && sizes[s->rules.items[at].holds_slot].i) at++;
    if (at == s->rules.count) return overflow == s->sizes.steps.count;
    if (!mend(x, s->rules.items[at].rule->holds)) return false;
  }
  return false;
}

static void describe_trial(explanation *x, text *out) {
  for (int input = 0, changed = 0; input < x->model->graph.inputs.count; input++) {
    exec_tensor t = x->call->inputs[input];
    for (int k = 0; k < x->plan->module->pool->variables.count; k++)
      if (variable(x, k)->input == input) t.shape[variable(x, k)->axis] = x->trial[k].i;
    if (!memcmp(t.shape, x->call->inputs[input].shape, (size_t)t.rank * sizeof *t.shape)) continue;
    text_printf(out, "%s%s ", changed++ ? " and " : "", input_name(x, input));
    text_shape(out, t.rank, t.shape);
  }
}

static void name_inputs(text *out, const onnx_model *model, const exec_call *call,
                        const char *behind) {
  const bool *counts = behind ? onnx_inputs_behind(out->arena, model, behind) : NULL;
  for (int k = 0, named = 0; k < model->graph.inputs.count && named <= MOST_NAMED; k++) {
    if (counts && !counts[k]) continue;
    text_printf(out, "%s%s", named ? ", " : "",
                named < MOST_NAMED ? model->graph.inputs.items[k].name : "...");
    if (named++ == MOST_NAMED || !call) continue;
    text_printf(out, " (");
    text_shape(out, call->inputs[k].rank, call->inputs[k].shape);
    text_printf(out, ")");
  }
}

// Appends shapes that run, starting from this size of one axis.
static void suggest(explanation *x, int64_t number, int64_t size, text *out) {
  x->trial[number].i = size;
  text shapes = {.arena = &x->arena};
  if (x->segment == x->plan->main->segments.items && mend_all(x)) describe_trial(x, &shapes);
  if (shapes.size && !strstr(text_string(out), shapes.data))
    text_printf(out, "%s%s", out->size ? ", or " : "\n  try: ", shapes.data);
  memcpy(x->trial, x->given, (size_t)x->plan->module->pool->variables.count * sizeof *x->trial);
}

// Returns false if no single axis can mend the rule.
static bool blame_axes(explanation *x, text *suggestions) {
  sym holds = x->broken->rule->holds;
  int_list axes = axes_of(x, holds);
  int64_t blamed = -1;
  EACH(axis, axes) {
    size_range range = allowed_sizes(x, holds, &axes, *axis);
    if (!range.allowed.count) continue;
    suggest(x, *axis, range_nearest(&range, x->given[*axis].i), suggestions);
    if (blamed >= 0) continue;
    name_axis(x, (int)(blamed = *axis));
    text_printf(&x->out, ", but must be ");
    range_format(&x->out, &range, x->given[*axis].i);
  }
  for (int at = axes.count - 1, named = 0; blamed >= 0 && at >= 0; at--) {
    if (axes.items[at] == blamed) continue;
    text_printf(&x->out, "%s", named++ ? " and " : ", because ");
    name_axis(x, (int)axes.items[at]);
  }
  return blamed >= 0;
}

static void explain(void *argument) {
  explanation *x = argument;
  const rule *r = x->broken->rule;
  text suggestions = x->out = (text){.arena = &x->arena};
  x->trial = arena_copy(&x->arena, x->given, (size_t)x->plan->module->pool->variables.count,
                        sizeof(scalar));
  bool from_data = r->holds->flags & SYM_HAS_LATE;
  if (from_data || !blame_axes(x, &suggestions)) {
    text_printf(&x->out, "the model cannot take the %s of ", from_data ? "values" : "sizes");
    name_inputs(&x->out, x->model, x->call, r->origin);
  }
  text_printf(&x->out, "\n  required by %s, which ", r->origin);
  rule_format_reason(
      &x->out, r,
      (int64_t[]){x->sizes[x->broken->shown_slots[0]].i, x->sizes[x->broken->shown_slots[1]].i});
  fail(STATUS_SHAPE, "%s%s", text_string(&x->out), text_string(&suggestions));
}

static status *explained(void (*write)(void *), explanation *x) {
  status *result = arena_try(write, x);
  arena_free(&x->arena);
  return result;
}

status *run_check_rules(const onnx_model *model, const exec_call *call, const plan *p,
                        const plan_segment *s, const scalar *variables, scalar *sizes) {
  int overflow = size_table_evaluate(&s->sizes, variables, sizes);
  EACH(r, s->rules) {
    if (r->holds_slot >= overflow) break;
    if (sizes[r->holds_slot].i) continue;
    if (r->rule->assumed) return status_new(STATUS_ASSUMPTION, "another variant is needed");
    return explained(explain, &(explanation){model, call, p, s, r, variables, sizes});
  }
  if (overflow == s->sizes.steps.count) return NULL;
  return run_blame_inputs(model, call, status_new(STATUS_SHAPE, "a size overflows 64 bits"));
}

typedef struct {
  explanation base;
  const ir_site *site;
  const status *cause;
} complaint;

static void write_blame(void *argument) {
  complaint *c = argument;
  text inputs = {.arena = &c->base.arena};
  name_inputs(&inputs, c->base.model, c->base.call, NULL);
  fail(STATUS_SHAPE, "the model cannot take %s\n  %s", text_string(&inputs), c->cause->message);
}

status *run_blame_inputs(const onnx_model *model, const exec_call *call, status *cause) {
  complaint c = {{model, call}, .cause = cause};
  status *result = explained(write_blame, &c.base);
  status_free(cause);
  return result;
}

static void write_bad_index(void *argument) {
  complaint *c = argument;
  const ir_site *site = c->site;
  text inputs = {.arena = &c->base.arena}, range = inputs;
  name_inputs(&inputs, c->base.model, NULL, site->indices);
  if (sym_is_const(site->size))
    text_printf(&range, " from %" PRId64 " to %" PRId64, -site->size->value.i,
                site->size->value.i - 1);
  bool direct = !inputs.size || !strcmp(inputs.data, site->indices);
  fail(STATUS_INPUT,
       "%s holds an index that is out of range%s%s\n  required by %s, which takes indices%s",
       site->indices, direct ? "" : ", computed from ", direct ? "" : inputs.data, site->origin,
       range.size ? range.data : " into a shorter axis");
}

status *run_explain_index(const onnx_model *model, const ir_site *site) {
  complaint c = {{model}, site};
  return explained(write_bad_index, &c.base);
}

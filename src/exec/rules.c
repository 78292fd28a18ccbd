// Checks a call against the rules, and explains a broken one in terms of the user's inputs:
// what is wrong, which node minds, and the nearest shapes that would run.
#include <inttypes.h>

#include "exec/run.h"

// Sizes are searched up to a few times the largest one given, within these bounds.
enum { LEAST_SEARCH = 1024, MOST_SEARCH = 1 << 21, MOST_TRIES = 256, MOST_NAMED = 8 };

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
  int64_t limit;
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

// The sizes of one axis that meet the broken rule, the others being as given.
static int_list allowed_sizes(explanation *x, const size_table *table, int number) {
  scalar *values = NEW(&x->arena, scalar, table->steps.count);
  int_list allowed = {0};
  for (int64_t size = 1; size <= x->limit; size++) {
    x->trial[number].i = size;
    if (size_table_evaluate(table, x->trial, values) == table->steps.count &&
        values[table->steps.count - 1].i)
      PUSH(&x->arena, allowed, size);
  }
  x->trial[number] = x->given[number];
  return allowed;
}

// The position of the first allowed size above `size`.
static int first_above(const int_list *allowed, int64_t size) {
  int at = 0;
  while (at < allowed->count && allowed->items[at] <= size) at++;
  return at;
}

static void describe_sizes(explanation *x, const int_list *allowed, int64_t given) {
  int count = allowed->count;
  int64_t first = allowed->items[0], last = allowed->items[count - 1];
  bool endless = last > x->limit / 2 + given, unbroken = last - first == count - 1,
       multiples = endless;
  for (int k = 0; k < count; k++) multiples &= allowed->items[k] == first * (k + 1);
  text *out = &x->out;
  if (count <= 4 && !endless) {
    for (int k = 0; k < count; k++)
      text_printf(out, "%s%" PRId64, !k ? "" : k < count - 1 ? ", " : " or ", allowed->items[k]);
  } else if (unbroken && (last == x->limit || first == 1)) {
    text_printf(out, "at %s %" PRId64, last == x->limit ? "least" : "most",
                last == x->limit ? first : last);
  } else if (unbroken) {
    text_printf(out, "from %" PRId64 " to %" PRId64, first, last);
  } else if (multiples) {
    text_printf(out, "a multiple of %" PRId64, first);
  } else {
    int above = (int)min64(max64(first_above(allowed, given), 1), count - 1);
    text_printf(out, "a size such as %" PRId64 " or %" PRId64, allowed->items[above - 1],
                allowed->items[above]);
  }
}

static bool trial_runs(const explanation *x, scalar *sizes) {
  const plan_segment *s = x->segment;
  int overflow = size_table_evaluate(&s->sizes, x->trial, sizes);
  EACH(r, s->rules)
    if (!sizes[r->holds_slot].i) return false;
  return overflow == s->sizes.steps.count;
}

// Sets one axis, and with `together` all others of the same given size.
static void set_trial(explanation *x, int number, int64_t size, bool together) {
  for (int k = 0; k < x->plan->module->pool->variables.count; k++) {
    bool follows = together && variable(x, k)->input >= 0 && x->given[k].i == x->given[number].i;
    x->trial[k].i = k == number || follows ? size : x->given[k].i;
  }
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

// Appends the nearest change of this axis under which every rule holds, if one is near.
static void suggest(explanation *x, int number, const int_list *allowed, text *out) {
  scalar *sizes = NEW(&x->arena, scalar, x->segment->sizes.steps.count);
  int64_t given = x->given[number].i;
  int above = first_above(allowed, given), below = above - 1;
  bool found = false;
  for (int tries = 0; !found && tries < MOST_TRIES && (below >= 0 || above < allowed->count);
       tries++) {
    // A size of 1 often fits by broadcasting, but is seldom what was meant.
    bool up =
        above < allowed->count && (below < 0 || allowed->items[below] == 1 ||
                                   allowed->items[above] - given <= given - allowed->items[below]);
    int64_t size = allowed->items[up ? above++ : below--];
    for (int together = 0; !found && together < 2; together++) {
      set_trial(x, number, size, together);
      found = trial_runs(x, sizes);
    }
  }
  if (found) {
    text_printf(out, "%s", out->size ? ", or " : "\n  try: ");
    describe_trial(x, out);
  }
  set_trial(x, number, given, false);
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

// Returns false if no single axis can mend the rule.
static bool blame_axes(explanation *x, text *suggestions) {
  size_table table = {.slots.arena = &x->arena};
  size_table_slot(&table, x->broken->rule->holds);
  int_list axes = {0};
  for (int k = x->plan->module->pool->variables.count - 1; k >= 0; k--) {
    if (variable(x, k)->input < 0 || map_get_index(&table.slots, variable(x, k)->self) < 0)
      continue;
    PUSH(&x->arena, axes, k);
    x->limit = min64(max64(max64(x->limit, LEAST_SEARCH), 4 * x->given[k].i), MOST_SEARCH);
  }
  int blamed = -1;
  for (int at = 0; at < min64(axes.count, MOST_NAMED); at++) {
    int number = (int)axes.items[at];
    int_list allowed = allowed_sizes(x, &table, number);
    if (!allowed.count) continue;
    if (x->segment == x->plan->main->segments.items) suggest(x, number, &allowed, suggestions);
    if (blamed >= 0) continue;
    name_axis(x, blamed = number);
    text_printf(&x->out, ", but must be ");
    describe_sizes(x, &allowed, x->given[number].i);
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

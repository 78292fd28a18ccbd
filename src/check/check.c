// The steps of a check, and its account of the inputs, the outputs and the rules.
#include "check/analysis.h"

void report_finding(check_report *report, finding f) { PUSH(report->arena, report->findings, f); }

const char *report_axes(const analysis *n, const uint32_t *set, finding *f) {
  text out = {.arena = n->arena};
  for (int input = 0; input < n->model->graph.inputs.count; input++) {
    if (!set[input]) continue;
    const char *name = n->model->graph.inputs.items[input].name;
    bool last = true;
    for (int later = input + 1; later < n->model->graph.inputs.count; later++) last &= !set[later];
    text_printf(&out, "%s%s %s",
                !out.size ? ""
                : last    ? " and "
                          : ", ",
                name, set[input] & (set[input] - 1) ? "axes" : "axis");
    for (int axis = 0, listed = 0; axis < MAX_RANK; axis++)
      if (set[input] >> axis & 1) text_printf(&out, "%s %d", listed++ ? "," : "", axis);
    bool known = false;
    EACH(other, f->inputs) known |= *other == name;
    if (!known) PUSH(n->arena, f->inputs, name);
  }
  return text_string(&out);
}

static reported_size report_size(const analysis *n, sym size) {
  return (reported_size){analysis_formula(n, size), sym_is_const(size) ? size->value.i : -1};
}

static void report_tensors(check_report *report, const analysis *n) {
  const onnx_graph *graph = &n->model->graph;
  EACH(input, graph->inputs)
    PUSH(n->arena, report->inputs, (reported_tensor){input->name, input->type, input->dims.count});
  EACH(x, n->axes) report->inputs.items[x->input].sizes[x->axis] = report_size(n, x->value);
  for (int k = 0; k < graph->outputs.count; k++) {
    const ir_node *x = n->module->main->outputs.count ? n->module->main->outputs.items[k] : NULL;
    reported_tensor t = {graph->outputs.items[k].name, x ? x->type : graph->outputs.items[k].type,
                         x ? x->shape.count : -1};
    for (int d = 0; d < t.rank; d++) t.sizes[d] = report_size(n, analysis_size(n, x->shape.at[d]));
    PUSH(n->arena, report->outputs, t);
  }
}

static void add_rule(check_report *report, const char *rule_text, const char *node) {
  PUSH(report->arena, report->rules, (reported_rule){rule_text, node ? node : ""});
}

// Axes that must be the same thing share a line.
static void report_equalities(check_report *report, const analysis *n) {
  bool *done = NEW(n->arena, bool, n->axes.count);
  for (int k = 0; k < n->axes.count; k++) {
    const axis_facts *x = &n->axes.items[k];
    if (done[k] || !x->symbol || axis_is_symbol(x)) continue;
    axis_set set = axis_set_new(n);
    for (int other = k; other < n->axes.count; other++) {
      const axis_facts *y = &n->axes.items[other];
      if (!y->symbol || axis_is_symbol(y) || y->value != x->value || y->or_one != x->or_one)
        continue;
      axis_set_add(set, y);
      done[other] = true;
    }
    add_rule(report,
             arena_printf(n->arena, "%s = %s%s", report_axes(n, set, &(finding){0}),
                          analysis_formula(n, x->value),
                          !x->or_one               ? ""
                          : sym_is_const(x->value) ? ", or 1"
                                                   : ", unless a 1 is broadcast"),
             x->origin);
  }
}

static void report_rules(check_report *report, const analysis *n) {
  report_equalities(report, n);
  EACH(x, n->axes) {
    if (!axis_is_symbol(x) || !x->range.allowed.count || x->range.allowed.count == x->range.limit)
      continue;
    text out = {.arena = n->arena};
    text_printf(&out, "%s is ", analysis_formula(n, x->symbol));
    range_format(&out, &x->range, 1);
    add_rule(report, out.data, x->origin);
  }
  map seen = {.arena = n->arena};
  EACH(r, n->leftovers) {
    if (!map_get(&seen, r->holds)) add_rule(report, analysis_formula(n, r->holds), r->origin);
    map_put(&seen, r->holds, r);
  }
}

void check_model(check_report *report, const onnx_model *model, const given_shapes *corners,
                 bool fix) {
  const analysis *n = analysis_new(report->arena, model, NULL);
  report_tensors(report, n);
  report_rules(report, n);
  profile p = check_read_profile(report, n, corners);
  axis_set freed = check_frozen_axes(report, n, &p);
  check_corners(report, n, &p);
  check_declarations(report, n);
  check_for_tensorrt(report, n, &p);
  if (fix)
    check_fix(report, model,
              axis_set_is_empty(n, freed) ? n : analysis_new(report->arena, model, freed));
}

void check_refuse(check_report *report, const char *reason) {
  report_finding(report, (finding){FINDING_MODEL, SEVERITY_ERROR,
                                   .text = arena_printf(report->arena, "%s", reason), .fix = ""});
}

bool check_is_ok(const check_report *report) {
  EACH(f, report->findings)
    if (f->severity == SEVERITY_ERROR) return false;
  return true;
}

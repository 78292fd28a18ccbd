// The corners of a profile: whether each runs, and what it costs.
#include "check/analysis.h"
#include "onnx/import.h"

static const char *const CORNER_NAMES[CORNERS] = {"minShapes", "optShapes", "maxShapes"};

static bool matches(const char *pattern, const char *name) {
  const char *star = strchr(pattern, '*');
  if (!star) return false;
  size_t before = (size_t)(star - pattern), after = strlen(star + 1), length = strlen(name);
  return length >= before + after && !strncmp(pattern, name, before) &&
         !strcmp(star + 1, name + length - after);
}

static void refuse(check_report *report, const char *input, const char *problem, const char *fix) {
  finding f = {FINDING_PROFILE_CORNER, SEVERITY_ERROR, .text = problem, .fix = fix};
  if (input) PUSH(report->arena, f.inputs, input);
  report_finding(report, f);
}

// NULL if the corner names an input that the model lacks, or has a wrong rank.
static const given_shape **read_corner(check_report *report, const analysis *n, const char *corner,
                                       const given_shapes *given) {
  const onnx_graph *graph = &n->model->graph;
  const given_shape **shapes = NEW(n->arena, const given_shape *, graph->inputs.count);
  int faults = report->findings.count;
  text names = {.arena = n->arena};
  EACH(input, graph->inputs)
    text_printf(&names, "%s%s", names.size ? ", " : "the inputs are ", input->name);
  EACH(shape, *given) {
    bool used = false;
    for (int k = 0; k < graph->inputs.count; k++) {
      bool exact = !strcmp(shape->name, graph->inputs.items[k].name),
           fits = exact || matches(shape->name, graph->inputs.items[k].name);
      if (exact || (fits && !shapes[k])) shapes[k] = shape;
      used |= fits;
    }
    if (!used)
      refuse(report, NULL,
             arena_printf(n->arena, "%s names %s, which is not an input", corner, shape->name),
             text_string(&names));
  }
  for (int k = 0; k < graph->inputs.count; k++) {
    const onnx_value *input = &graph->inputs.items[k];
    bool fits = !shapes[k] || shapes[k]->rank == input->dims.count;
    for (int d = 0; shapes[k] && fits && d < shapes[k]->rank; d++)
      fits = shapes[k]->shape[d] >= 0 && shapes[k]->shape[d] <= MAX_AXIS_SIZE;
    if (!fits)
      refuse(report, input->name,
             arena_printf(n->arena, "%s gives %s a shape that it can't have", corner, input->name),
             arena_printf(n->arena, "give it %d sizes, each from 0 to 2^40", input->dims.count));
  }
  return report->findings.count == faults ? shapes : NULL;
}

static void check_order(check_report *report, const analysis *n, const profile *p, int lower,
                        int upper) {
  EACH(x, n->axes) {
    const given_shape *a = p->shapes[lower] ? p->shapes[lower][x->input] : NULL,
                      *b = p->shapes[upper] ? p->shapes[upper][x->input] : NULL;
    if (!a || !b || a->shape[x->axis] <= b->shape[x->axis]) continue;
    finding f = {FINDING_PROFILE_CORNER, SEVERITY_WARNING, .fix = "swap them",
                 .text = arena_printf(n->arena, "%s axis %d is larger in %s than in %s",
                                      axis_input_name(n, x), x->axis, CORNER_NAMES[lower],
                                      CORNER_NAMES[upper])};
    PUSH(n->arena, f.inputs, axis_input_name(n, x));
    report_finding(report, f);
  }
}

profile check_read_profile(check_report *report, const analysis *n, const given_shapes *corners) {
  profile p = {.conflicts = axis_set_new(n)};
  for (int c = 0; c < CORNERS; c++) {
    if (corners[c].count) p.shapes[c] = read_corner(report, n, CORNER_NAMES[c], &corners[c]);
    EACH(x, n->axes)
      if (p.shapes[c] && p.shapes[c][x->input] && !x->symbol &&
          p.shapes[c][x->input]->shape[x->axis] != x->declared->size)
        axis_set_add(p.conflicts, x);
  }
  for (int c = 1; c < CORNERS; c++) check_order(report, n, &p, c == 2 && p.shapes[1] ? 1 : 0, c);
  return p;
}

// A symbol whose own input is left out takes the size nearest to 1 that suits the others.
static int64_t infer_symbol(const analysis *n, const axis_facts *x,
                            const given_shape *const *shapes, scalar *variables) {
  EACH(y, n->axes) {
    if (!y->symbol || !shapes[y->input] || !sym_mentions(y->value, x->symbol)) continue;
    int64_t size = shapes[y->input]->shape[y->axis];
    int64_t low = 0, high = MAX_AXIS_SIZE, *tried = &variables[x->symbol->value.i].i;
    while (high - low > 1) {
      *tried = min64(2 * low + 1, (low + high) / 2);
      *(size_evaluate(n->arena, y->value, variables).i >= size ? &high : &low) = *tried;
    }
    if (high < MAX_AXIS_SIZE) return high;
  }
  return x->range.allowed.count ? x->range.allowed.items[0] : 1;
}

scalar *profile_variables(const analysis *n, const given_shape *const *shapes) {
  scalar *variables = NEW(n->arena, scalar, n->module->pool->variables.count);
  EACH(x, n->axes)
    if (axis_is_symbol(x))
      variables[x->symbol->value.i].i = shapes[x->input] ? shapes[x->input]->shape[x->axis]
                                                         : infer_symbol(n, x, shapes, variables);
  EACH(x, n->axes)
    if (x->symbol)
      variables[x->variable->value.i].i = shapes[x->input]
                                              ? shapes[x->input]->shape[x->axis]
                                              : size_evaluate(n->arena, x->value, variables).i;
  return variables;
}

typedef struct {
  check_report *report;
  const analysis *analysis;
  const profile *profile;
  executable executable;
} trial;

// The run's own refusal, taken apart into the problem and its suggestion.
static void report_refusal(trial *t, const char *corner, status *refusal) {
  arena *a = t->report->arena;
  fail_on_memory(refusal);
  char *message = arena_printf(a, "%s can't run: %s", corner, refusal->message),
       *suggestion = strstr(message, "\n  try: ");
  status_free(refusal);
  if (suggestion) *suggestion = 0;
  finding f = {FINDING_PROFILE_CORNER, SEVERITY_ERROR, .text = message,
               .fix = suggestion ? arena_printf(a, "try %s", suggestion + 8) : "see the rules",
               .tensorrt = "values for profile 0 violate shape constraints"};
  EACH(input, t->analysis->model->graph.inputs)
    if (strstr(message, arena_printf(a, " %s axis ", input->name))) PUSH(a, f.inputs, input->name);
  report_finding(t->report, f);
}

static void try_corner(trial *t, const char *corner, const given_shape *const *shapes) {
  const analysis *n = t->analysis;
  const onnx_graph *graph = &n->model->graph;
  const scalar *variables = profile_variables(n, shapes);
  exec_tensor *inputs = NEW(n->arena, exec_tensor, graph->inputs.count);
  int conflict = -1;
  EACH(x, n->axes) {
    inputs[x->input].rank++;
    inputs[x->input].shape[x->axis] =
        x->symbol ? variables[x->variable->value.i].i : x->declared->size;
    if (shapes[x->input] && shapes[x->input]->shape[x->axis] != inputs[x->input].shape[x->axis])
      conflict = x->input;
  }
  if (conflict >= 0) {
    text nearest = {.arena = n->arena};
    const char *name = graph->inputs.items[conflict].name;
    text_printf(&nearest, "try %s ", name);
    text_shape(&nearest, inputs[conflict].rank, inputs[conflict].shape);
    refuse(t->report, name,
           arena_printf(n->arena, "%s can't run: it changes a static axis of %s", corner, name),
           nearest.data);
    return;
  }
  reported_cost result = {corner};
  status *refusal = exec_output_shapes(
      &t->executable, &(exec_call){inputs, NEW(n->arena, exec_tensor, graph->outputs.count)},
      &result.cost);
  if (refusal)
    report_refusal(t, corner, refusal);
  else
    PUSH(n->arena, t->report->costs, result);
}

static void try_corners(void *argument) {
  trial *t = argument;
  bool any = false, dynamic = false;
  for (int c = 0; c < CORNERS; c++) {
    if (t->profile->shapes[c]) try_corner(t, CORNER_NAMES[c], t->profile->shapes[c]);
    any |= t->profile->shapes[c] != NULL;
  }
  EACH(x, t->analysis->axes) dynamic |= axis_is_symbol(x);
  if (!any && !dynamic)
    try_corner(t, "its one shape",
               NEW(t->report->arena, const given_shape *, t->analysis->model->graph.inputs.count));
}

static void build_nothing(device *d, plan *p, device_code **code) {
  (void)d;
  (void)p;
  *code = NULL;
}

// Compiles as for the CPU, up to where kernels would be made. That also proves that it can be.
void check_corners(check_report *report, const analysis *n, const profile *p) {
  static const device_functions functions = {.build = build_nothing};
  device planner = {&functions, .lowering.narrow_type = DTYPE_F32, .head_multiple = 1,
                    .largest_head = 1024};
  trial t = {report, n, p};
  status *failure = executable_start(&t.executable, n->model, &planner);
  if (!failure) failure = arena_try(try_corners, &t);
  executable_finish(&t.executable);
  fail_on(failure);
}

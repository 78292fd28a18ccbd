// Dimension names and declared shapes that the graph contradicts.
#include "check/analysis.h"

enum { MOST_LISTED = 6 };

// One axis of an input or an output that has a name.
typedef struct {
  const char *name, *tensor;
  int axis;
  bool is_input;
  sym size;
} named_axis;

typedef LIST(named_axis) named_axes;

static const ir_node *node_of(const analysis *n, const onnx_value *value) {
  return value->has_shape && n->module->main->outputs.count
             ? map_get_string(&n->module->named, value->name)
             : NULL;
}

static named_axes list_named_axes(const analysis *n) {
  named_axes axes = {0};
  EACH(x, n->axes)
    if (x->symbol && *x->declared->name)
      PUSH(n->arena, axes,
           (named_axis){x->declared->name, axis_input_name(n, x), x->axis, true, x->value});
  EACH(output, n->model->graph.outputs) {
    const ir_node *x = node_of(n, output);
    for (int d = 0; x && x->shape.count == output->dims.count && d < x->shape.count; d++)
      if (*output->dims.items[d].name)
        PUSH(n->arena, axes,
             (named_axis){output->dims.items[d].name, output->name, d, false,
                          analysis_size(n, x->shape.at[d])});
  }
  return axes;
}

// Two axes that the graph leaves independent may well be equal, as their name says.
bool declared_sizes_contradict(const analysis *n, sym a, sym b) {
  return !(a->kind == SYM_VAR && b->kind == SYM_VAR && !((a->flags | b->flags) & SYM_HAS_LATE)) &&
         !analysis_same(n, a, b);
}

static void check_name(check_report *report, const analysis *n, const named_axes *axes,
                       const named_axis *first) {
  finding f = {FINDING_SHARED_NAME, SEVERITY_NOTE,
               .fix = "--fix renames them; or export with a name for each length"};
  text out = {.arena = n->arena};
  text_printf(&out, "the name %s is on axes that differ:", first->name);
  bool differ = false;
  int listed = 0;
  EACH(x, *axes) {
    if (strcmp(x->name, first->name) != 0) continue;
    if (x < first) return;
    bool odd = declared_sizes_contradict(n, first->size, x->size);
    differ |= odd;
    if (odd && x->is_input) f.severity = SEVERITY_WARNING;
    if (x != first && !odd) continue;
    if (x->is_input) PUSH(n->arena, f.inputs, x->tensor);
    if (listed++ < MOST_LISTED)
      text_printf(&out, "%s %s axis %d is %s", listed > 1 ? ";" : "", x->tensor, x->axis,
                  analysis_formula(n, x->size));
  }
  f.text = out.data;
  if (f.severity == SEVERITY_WARNING)
    f.tensorrt = arena_printf(n->arena, "Dimensions with name %s must be equal", first->name);
  if (differ) report_finding(report, f);
}

map declared_input_names(const analysis *n) {
  map names = {.arena = n->arena};
  EACH(x, n->axes)
    if (x->symbol && *x->declared->name && !map_get_string(&names, x->declared->name))
      map_put_string(&names, x->declared->name, x->value);
  return names;
}

bool declaration_is_stale(const analysis *n, const onnx_value *value, map *names) {
  const ir_node *x = node_of(n, value);
  if (!x || x->shape.count != value->dims.count) return x;
  for (int d = 0; d < x->shape.count; d++) {
    const onnx_dim *dim = &value->dims.items[d];
    sym size = analysis_size(n, x->shape.at[d]),
        said = dim->size >= 0 ? sym_int(size->pool, dim->size) : NULL;
    if (!said && names && *dim->name) said = map_get_string(names, dim->name);
    if (!said && names && *dim->name) map_put_string(names, dim->name, size);
    if (said && declared_sizes_contradict(n, said, size)) return true;
  }
  return false;
}

// An output's misuse of an input's name is a finding of its own.
static bool output_is_stale(const analysis *n, const onnx_value *output, const map *names,
                            map *invented) {
  bool borrows = false;
  EACH(dim, output->dims) borrows |= *dim->name && map_get_string(names, dim->name);
  return declaration_is_stale(n, output, borrows ? NULL : invented);
}

static void check_shapes(check_report *report, const analysis *n) {
  map names = declared_input_names(n);
  text stale = {.arena = n->arena};
  map invented = {.arena = n->arena};
  int outputs = 0, inner = 0;
  EACH(output, n->model->graph.outputs)
    if (output_is_stale(n, output, &names, &invented) && outputs++ < MOST_LISTED)
      text_printf(&stale, "%s%s", outputs > 1 ? ", " : "output ", output->name);
  if (outputs > MOST_LISTED) text_printf(&stale, " and %d more", outputs - MOST_LISTED);
  const char *example = NULL;
  EACH(value, n->model->graph.value_infos)
    if (declaration_is_stale(n, value, &names) && !inner++) example = value->name;
  if (inner)
    text_printf(&stale, "%s%d inner tensor%s, such as %s", outputs ? ", and " : "", inner,
                inner > 1 ? "s" : "", example);
  if (stale.size)
    report_finding(
        report,
        (finding){
            FINDING_STALE_SHAPE, outputs ? SEVERITY_WARNING : SEVERITY_NOTE,
            .text = arena_printf(
                n->arena,
                "the declared shape is wrong for %s. pliant ignores it, but other tools may not",
                stale.data),
            .fix = "--fix writes the true shapes"});
}

void check_declarations(check_report *report, const analysis *n) {
  named_axes axes = list_named_axes(n);
  // A name that only outputs have is an exporter's invention, and counts as a stale shape.
  EACH(x, axes)
    if (x->is_input) check_name(report, n, &axes, x);
  check_shapes(report, n);
}

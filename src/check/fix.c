// Writes the model again with true declarations. Its nodes and weights stay as they are.
#include "check/analysis.h"

enum { MOST_LISTED = 2 }; // of the outputs

typedef struct {
  check_report *report;
  const analysis *analysis;
  map replacements; // by the address of the declaration in the file
} fixer;

// A range is no formula, so an axis that has one is named for itself.
static onnx_dim true_dim(const analysis *n, sym size, const char *tensor, int axis) {
  if (sym_is_const(size)) return (onnx_dim){size->value.i, ""};
  return (onnx_dim){-1, analysis_is_range(size) ? arena_printf(n->arena, "%s_dim%d", tensor, axis)
                                                : analysis_formula(n, size)};
}

static const char *shape_text(arena *a, const onnx_value *value) {
  text out = {.arena = a};
  onnx_format_shape(&out, value);
  return out.data;
}

// Returns whether that changes anything.
static bool replace(fixer *f, const onnx_value *old, const onnx_value *fixed, const char *role) {
  arena *a = f->report->arena;
  const char *before = shape_text(a, old), *after = shape_text(a, fixed);
  if (old->has_shape && !strcmp(before, after)) return false;
  map_put(&f->replacements, old->source, arena_copy(a, fixed, 1, sizeof *fixed));
  if (role)
    PUSH(a, f->report->changes,
         arena_printf(a, "%s %s: %s is now %s", role, old->name, before, after));
  return true;
}

static void fix_input(fixer *f, const onnx_value *old, int input) {
  const analysis *n = f->analysis;
  onnx_value fixed = {old->name, .type = old->type, .has_shape = true};
  for (int d = 0; d < old->dims.count; d++) {
    const axis_facts *x = analysis_axis(n, input, d);
    // An axis that may be 1 or a constant must stay dynamic.
    PUSH(n->arena, fixed.dims,
         true_dim(n, x->or_one && sym_is_const(x->value) ? x->symbol : x->value, old->name, d));
  }
  replace(f, old, &fixed, "input");
}

static bool fix_computed(fixer *f, const onnx_value *old, const char *role) {
  const analysis *n = f->analysis;
  const ir_node *x =
      n->module->main->outputs.count ? map_get_string(&n->module->named, old->name) : NULL;
  if (!x) return false;
  onnx_value fixed = {old->name, .type = x->type, .has_shape = true};
  for (int d = 0; d < x->shape.count; d++)
    PUSH(n->arena, fixed.dims, true_dim(n, analysis_size(n, x->shape.at[d]), old->name, d));
  return replace(f, old, &fixed, role);
}

void check_fix(check_report *report, const onnx_model *original, const analysis *freed) {
  fixer f = {report, freed, {report->arena}};
  const onnx_graph *graph = &original->graph;
  for (int k = 0; k < graph->inputs.count; k++) fix_input(&f, &graph->inputs.items[k], k);
  int outputs = 0;
  EACH(output, graph->outputs) outputs += fix_computed(&f, output, outputs < MOST_LISTED ? "output" : NULL);
  if (outputs > MOST_LISTED)
    PUSH(report->arena, report->changes, arena_printf(report->arena, "the declared shapes of %d more outputs", outputs - MOST_LISTED));
  map names = declared_input_names(freed);
  int inner = 0;
  EACH(value, graph->value_infos)
    inner += declaration_is_stale(freed, value, &names) && fix_computed(&f, value, NULL);
  if (inner)
    PUSH(report->arena, report->changes,
         arena_printf(report->arena, "the declared shapes of %d inner tensors", inner));
  text model = onnx_redeclare(report->arena, original, &f.replacements);
  if (model.size > INT32_MAX)
    fail(STATUS_UNSUPPORTED, "the fixed model would pass the 2 GiB that one ONNX file can hold");
  report->fixed = (bytes){(const uint8_t *)model.data, model.size};
}

// Writes the model again with true declarations. Its nodes and weights stay as they are.
#include "check/analysis.h"

enum { MOST_LISTED = 2 }; // of the outputs

// Other runtimes share memory between axes of one name, and refuse another size for a static axis.
// So the usual sizes only suggest names, and the strict ones decide.
typedef struct {
  check_report *report;
  const analysis *usual, *strict;
  map replacements; // by the address of the declaration in the file
  map owners;       // by name: the strict size that has it
  map inputs;       // the names that inputs declare
} fixer;

static onnx_dim true_dim(fixer *f, sym usual, sym strict, const char *tensor, int axis) {
  if (sym_is_const(strict)) return (onnx_dim){strict->value.i, ""};
  const char *name = analysis_formula(f->usual, usual);
  sym owner = map_get_string(&f->owners, name);
  if (sym_is_const(usual) || analysis_is_range(usual) || (owner && owner != strict))
    name = arena_printf(f->report->arena, "%s_dim%d", tensor, axis);
  map_put_string(&f->owners, name, strict);
  return (onnx_dim){-1, name};
}

static const char *shape_text(arena *a, const onnx_value *value) {
  text out = {.arena = a};
  onnx_format_shape(&out, value);
  return out.data;
}

// Returns whether that changes anything.
static bool replace(fixer *f, const onnx_value *old, const onnx_value *fixed, const char *role) {
  arena *a = f->report->arena;
  const char *before = old->has_shape ? shape_text(a, old) : "no shape",
             *after = shape_text(a, fixed);
  if (old->has_shape && !strcmp(before, after)) return false;
  map_put(&f->replacements, old->source, arena_copy(a, fixed, 1, sizeof *fixed));
  if (role)
    PUSH(a, f->report->changes,
         arena_printf(a, "%s %s: %s is now %s", role, old->name, before, after));
  return true;
}

// A name stays unless the graph contradicts it.
static void fix_input(fixer *f, const onnx_value *old, int input) {
  onnx_value fixed = {old->name, .type = old->type, .has_shape = true};
  for (int d = 0; d < old->dims.count; d++) {
    const axis_facts *x = analysis_axis(f->usual, input, d);
    sym strict = analysis_axis(f->strict, input, d)->value;
    sym said =
        x->symbol && *x->declared->name ? map_get_string(&f->inputs, x->declared->name) : NULL;
    bool stays =
        said && !sym_is_const(strict) && !declared_sizes_contradict(f->usual, said, x->value);
    if (stays && !map_get_string(&f->owners, x->declared->name))
      map_put_string(&f->owners, x->declared->name, strict);
    PUSH(f->report->arena, fixed.dims,
         stays ? *x->declared : true_dim(f, x->value, strict, old->name, d));
  }
  replace(f, old, &fixed, "input");
}

static bool fix_computed(fixer *f, const onnx_value *old, map *names, bool is_output, bool listed) {
  const ir_node *x = map_get_string(&f->usual->module->named, old->name),
                *same = map_get_string(&f->strict->module->named, old->name);
  if (!f->usual->module->main->outputs.count || !x || !same) return false;
  bool right = old->has_shape && !declaration_is_stale(f->usual, old, names);
  // An output's own name for an axis gives way to a formula, unless data decides the size.
  for (int d = 0; right && is_output && d < x->shape.count; d++)
    right = old->dims.items[d].size >= 0 || x->shape.at[d]->flags & SYM_HAS_LATE ||
            map_get_string(&f->inputs, old->dims.items[d].name);
  if (right) return false;
  onnx_value fixed = {old->name, .type = x->type, .has_shape = true};
  for (int d = 0; d < x->shape.count; d++)
    PUSH(f->report->arena, fixed.dims,
         true_dim(f, analysis_size(f->usual, x->shape.at[d]),
                  analysis_size(f->strict, same->shape.at[d]), old->name, d));
  return replace(f, old, &fixed, listed ? "output" : NULL);
}

void check_fix(check_report *report, const onnx_model *original, const analysis *freed) {
  fixer f = {report,          freed,           analysis_strict(freed),
             {report->arena}, {report->arena}, declared_input_names(freed)};
  map names = declared_input_names(freed);
  const onnx_graph *graph = &original->graph;
  for (int k = 0; k < graph->inputs.count; k++) fix_input(&f, &graph->inputs.items[k], k);
  int outputs = 0;
  EACH(output, graph->outputs)
    outputs += fix_computed(&f, output, &names, true, outputs < MOST_LISTED);
  if (outputs > MOST_LISTED)
    PUSH(report->arena, report->changes,
         arena_printf(report->arena, "the declared shapes of %d more outputs",
                      outputs - MOST_LISTED));
  int inner = 0;
  EACH(value, graph->value_infos)
    inner += value->has_shape && fix_computed(&f, value, &names, false, false);
  if (inner)
    PUSH(report->arena, report->changes,
         arena_printf(report->arena, "the declared shapes of %d inner tensors", inner));
  text model = onnx_redeclare(report->arena, original, &f.replacements);
  if (model.size > INT32_MAX)
    fail(STATUS_UNSUPPORTED, "the fixed model would pass the 2 GiB that one ONNX file can hold");
  report->fixed = (bytes){(const uint8_t *)model.data, model.size};
}

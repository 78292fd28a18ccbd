// What pliant runs but TensorRT is reported to refuse or to get wrong.
#include "check/analysis.h"

#define LARGEST_VOLUME ((int64_t)1 << 31)
// With no profile, a volume is mentioned only if sizes up to this reach it.
enum { LIKELY_SIZE = 512 };

static void add_inputs_behind(const analysis *n, const char *name, finding *f) {
  const bool *behind = onnx_inputs_behind(n->arena, n->model, name);
  for (int k = 0; k < n->model->graph.inputs.count; k++)
    if (behind[k]) PUSH(n->arena, f->inputs, n->model->graph.inputs.items[k].name);
}

static void check_ranks(check_report *report, const analysis *n) {
  const char *first = NULL;
  int count = 0;
  EACH(node, n->model->graph.nodes) {
    bool has_axes = node->attributes.count || (node->inputs.count > 1 && *node->inputs.items[1]);
    const ir_node *x = strcmp(node->op, "Squeeze") != 0 || has_axes
                           ? NULL
                           : map_get_string(&n->module->named, node->inputs.items[0]);
    if (x && ir_static_size(&x->shape) < 0 && !count++) first = node->name;
  }
  if (!count) return;
  finding f = {FINDING_DYNAMIC_RANK, SEVERITY_WARNING,
               .tensorrt = "Cannot infer squeeze dimensions from a dynamic shape",
               .fix = "pliant compiles a variant for each rank. For other tools, give squeeze its "
                      "axis in the model's code"};
  text sizes = {.arena = n->arena};
  EACH(r, n->module->main->rules->list)
    EACH(x, n->axes) {
      if (!r->assumed || r->origin != first || !axis_is_symbol(x) ||
          !sym_mentions(analysis_size(n, r->holds), x->symbol))
        continue;
      text_printf(&sizes, "%s%s axis %d", sizes.size ? " and " : "", axis_input_name(n, x),
                  x->axis);
      PUSH(n->arena, f.inputs, axis_input_name(n, x));
    }
  f.text = arena_printf(n->arena,
                        "a rank depends on %s: %s%s is a Squeeze with no axes, which also drops a "
                        "dynamic axis when that is 1",
                        sizes.size ? sizes.data : "a size", first,
                        count > 1 ? arena_printf(n->arena, ", like %d more,", count - 1) : "");
  report_finding(report, f);
}

static bool reaches_output(const analysis *n, sym variable) {
  EACH(output, n->module->main->outputs)
    for (int d = 0; d < (*output)->shape.count; d++)
      if (sym_mentions((*output)->shape.at[d], variable)) return true;
  return false;
}

static void check_data_sizes(check_report *report, const analysis *n) {
  finding f = {FINDING_DATA_DEPENDENT, SEVERITY_NOTE,
               .fix = "pliant reads such a size back and allocates for it. For other tools, split "
                      "the model there"};
  text out = {.arena = n->arena};
  const char *inner = NULL, *outer = NULL;
  int inner_count = 0;
  EACH(node, n->module->main->nodes) {
    const ir_node *x = *node, *source = x->kind == IR_READ ? x->operands.items[0] : x;
    if (x->kind != IR_READ && x->kind != IR_YIELD) continue;
    const sym *variables = x->kind == IR_READ ? source->variables : x->size_variables;
    for (int64_t k = 0; k < (x->kind == IR_READ ? ir_static_size(&x->shape) : x->shape.count);
         k++) {
      if (!variables[k]) continue;
      if (!reaches_output(n, variables[k])) {
        if (!inner_count++) inner = source->origin;
        continue;
      }
      text_printf(&out, "%s%s is %s %s", out.size ? "; " : "", analysis_formula(n, variables[k]),
                  source->kind == IR_INPUT ? "a value of" : "computed by", source->origin);
      const onnx_node *random =
          onnx_node_behind(n->arena, n->model, outer = source->origin, "Random");
      if (random) text_printf(&out, ", from the random numbers of %s", random->name);
      if (random) f.tensorrt = "Assertion bound >= 0 failed";
    }
  }
  if (!outer && !inner) return;
  if (outer) f.severity = SEVERITY_WARNING;
  if (inner)
    text_printf(&out, "%s%d inner size%s, such as that from %s",
                !outer            ? ""
                : inner_count > 1 ? ". So do "
                                  : ". So does ",
                inner_count, inner_count > 1 ? "s" : "", inner);
  f.text = arena_printf(n->arena, "%s on data: %s",
                        outer ? "an output's size depends" : "sizes depend", out.data);
  add_inputs_behind(n, outer ? outer : inner, &f);
  report_finding(report, f);
}

// The first of the graph's tensors that has too many elements, or NULL.
static const ir_node *find_giant(const analysis *n, const scalar *variables) {
  map tried = {.arena = n->arena};
  EACH(node, n->module->main->nodes) {
    sym size = ir_size(n->module->pool, &(*node)->shape);
    if (size->flags & SYM_HAS_LATE || map_get(&tried, size)) continue;
    map_put(&tried, size, size);
    if (size_evaluate(n->arena, size, variables).i > LARGEST_VOLUME) return *node;
  }
  return NULL;
}

// Every symbol at this size, but for a batch, which is 1.
static const scalar *all_at(const analysis *n, int64_t size) {
  scalar *variables = NEW(n->arena, scalar, n->module->pool->variables.count);
  EACH(x, n->axes)
    if (axis_is_symbol(x)) variables[x->symbol->value.i].i = x->axis ? size : 1;
  EACH(x, n->axes)
    if (x->symbol) variables[x->variable->value.i] = size_evaluate(n->arena, x->value, variables);
  return variables;
}

static const scalar *least_giant_sizes(const analysis *n) {
  int64_t low = 0, high = LIKELY_SIZE;
  while (high - low > 1)
    *(find_giant(n, all_at(n, (low + high) / 2)) ? &high : &low) = (low + high) / 2;
  return all_at(n, high);
}

static void check_volumes(check_report *report, const analysis *n, const profile *p) {
  const scalar *variables = NULL;
  for (int c = 0; c < CORNERS; c++)
    if (p->shapes[c] && !(variables && find_giant(n, variables)))
      variables = profile_variables(n, p->shapes[c]);
  bool given = variables;
  if (!given) variables = least_giant_sizes(n);
  const ir_node *giant = find_giant(n, variables);
  if (!giant) return;
  finding f = {FINDING_TENSOR_VOLUME, given ? SEVERITY_WARNING : SEVERITY_NOTE,
               .tensorrt = "tensor volume exceeds 2147483648",
               .fix = "pliant runs it whole, if it fits in memory"};
  text out = {.arena = n->arena}, where = out;
  text_printf(&out, "%s makes a tensor of more than 2^31 elements, ", giant->origin);
  for (int d = 0; d < giant->shape.count; d++)
    text_printf(&out, "%s%lld", d ? "x" : "",
                (long long)size_evaluate(n->arena, giant->shape.at[d], variables).i);
  EACH(x, n->axes) {
    if (!axis_is_symbol(x)) continue;
    text_printf(&where, "%s%s = %lld",
                where.size ? ", "
                : given    ? ", at "
                           : ", from ",
                analysis_formula(n, x->symbol), (long long)variables[x->symbol->value.i].i);
    if (!f.inputs.count || f.inputs.items[f.inputs.count - 1] != axis_input_name(n, x))
      PUSH(n->arena, f.inputs, axis_input_name(n, x));
  }
  f.text = arena_printf(n->arena, "%s%s", out.data, text_string(&where));
  report_finding(report, f);
}

static void check_types(check_report *report, const analysis *n) {
  EACH(input, n->model->graph.inputs) {
    if (input->type != DTYPE_F64 && input->type != DTYPE_U16 && input->type != DTYPE_I16 &&
        input->type != DTYPE_U32 && input->type != DTYPE_U64)
      continue;
    finding f = {FINDING_UNSUPPORTED_TYPE, SEVERITY_NOTE,
                 .fix = "pliant takes it as it is. For TensorRT, export with float32 or int32",
                 .text = arena_printf(n->arena, "%s is %s, a type that TensorRT lacks", input->name,
                                      dtype_name(input->type))};
    PUSH(n->arena, f.inputs, input->name);
    report_finding(report, f);
  }
}

static void check_missing_profile(check_report *report, const analysis *n, const profile *p) {
  axis_set unprofiled = axis_set_new(n);
  EACH(x, n->axes) {
    bool given = !x->symbol || sym_is_const(x->value);
    for (int c = 0; c < CORNERS; c++) given |= p->shapes[c] && p->shapes[c][x->input];
    if (!given) axis_set_add(unprofiled, x);
  }
  finding f = {FINDING_NO_PROFILE, SEVERITY_NOTE,
               .tensorrt = "Static dimension mismatch while setting input shape",
               .fix = "pliant needs no shapes: one engine runs every size. For TensorRT, give "
                      "--minShapes, --optShapes and --maxShapes"};
  f.text = arena_printf(n->arena, "with no shapes given, trtexec freezes %s to 1",
                        report_axes(n, unprofiled, &f));
  if (f.inputs.count) report_finding(report, f);
}

void check_for_tensorrt(check_report *report, const analysis *n, const profile *p) {
  check_ranks(report, n);
  check_data_sizes(report, n);
  check_volumes(report, n, p);
  check_types(report, n);
  check_missing_profile(report, n, p);
}

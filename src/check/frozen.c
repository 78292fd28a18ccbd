// Axes that can't vary though the user means them to. Solving the rules again with every static
// axis freed tells whether the graph is at fault, or only a declaration.
#include "check/analysis.h"

typedef struct {
  check_report *report;
  const analysis *declared, *freed; // `freed` may be NULL
  axis_set worth_freeing;
} inquiry;

static const axis_facts *when_freed(const inquiry *q, const axis_facts *x) {
  return q->freed ? &q->freed->axes.items[x - q->declared->axes.items] : x;
}

static bool could_vary(const inquiry *q, const axis_facts *x) {
  return when_freed(q, x)->symbol && !when_freed(q, x)->frozen_by;
}

// The static axes that rules tie to any of `set`.
static axis_set with_partners(const inquiry *q, const uint32_t *set) {
  axis_set result = axis_set_new(q->declared);
  EACH(x, q->declared->axes)
    EACH(y, q->declared->axes)
      if (axis_set_has(set, x) && !y->symbol && when_freed(q, x)->group == when_freed(q, y)->group)
        axis_set_add(result, y);
  return result;
}

static void put_python_string(text *out, const char *name) {
  text_printf(out, "\"");
  for (; *name; name++) text_printf(out, *name == '"' || *name == '\\' ? "\\%c" : "%c", *name);
  text_printf(out, "\"");
}

// The argument of torch.onnx.export that makes these axes, and those that already are, dynamic.
static const char *dynamic_axes(const analysis *n, const uint32_t *set) {
  text out = {.arena = n->arena};
  int last_input = -1;
  EACH(x, n->axes) {
    if (!x->symbol && !axis_set_has(set, x)) continue;
    text_printf(&out, "%s",
                last_input < 0           ? "dynamic_axes={"
                : x->input == last_input ? ", "
                                         : "}, ");
    if (x->input != last_input) put_python_string(&out, axis_input_name(n, x));
    text_printf(&out, "%s%d: ", x->input != last_input ? ": {" : "", x->axis);
    put_python_string(&out, arena_printf(n->arena, "%s_dim%d", axis_input_name(n, x), x->axis));
    last_input = x->input;
  }
  return arena_printf(n->arena, "%s}}", text_string(&out));
}

static void free_later(inquiry *q, const uint32_t *set) {
  EACH(x, q->declared->axes)
    if (axis_set_has(set, x)) axis_set_add(q->worth_freeing, x);
}

static void find_pinned(inquiry *q) {
  const analysis *n = q->declared;
  axis_set pinned = axis_set_new(n);
  const char *node = NULL;
  EACH(x, n->axes) {
    if (!x->frozen_by || !could_vary(q, x)) continue;
    axis_set_add(pinned, x);
    node = x->frozen_by;
  }
  axis_set pins = with_partners(q, pinned);
  if (!node || axis_set_is_empty(n, pins)) return;
  finding f = {FINDING_PINNED_AXIS, SEVERITY_WARNING,
               .tensorrt = "kOPT values for profile 0 violate shape constraints"};
  const char *dynamic = report_axes(n, pinned, &f), *fixed = report_axes(n, pins, &f);
  f.text = arena_printf(n->arena, "%s: declared dynamic, but pinned at %s by the static %s",
                        dynamic, node, fixed);
  f.fix = arena_printf(n->arena, "--fix frees %s; or export with %s", fixed, dynamic_axes(n, pins));
  report_finding(q->report, f);
  free_later(q, pins);
}

static void find_frozen(inquiry *q) {
  const analysis *n = q->declared;
  axis_set told = axis_set_new(n);
  EACH(x, n->axes) {
    if (!x->frozen_by || could_vary(q, x) || axis_set_has(told, x)) continue;
    axis_set set = axis_set_new(n);
    text sizes = {.arena = n->arena};
    EACH(y, n->axes) {
      if (y->frozen_by != x->frozen_by || could_vary(q, y)) continue;
      axis_set_add(set, y);
      axis_set_add(told, y);
      if (sym_is_const(y->value))
        text_printf(&sizes, "%s%lld", sizes.size ? ", " : " to ", (long long)y->value->value.i);
    }
    finding f = {FINDING_FROZEN_AXIS, SEVERITY_WARNING,
                 .tensorrt = "kOPT values for profile 0 violate shape constraints"};
    f.text = arena_printf(n->arena, "%s: declared dynamic, but frozen%s by %s",
                          report_axes(n, set, &f), text_string(&sizes), x->frozen_by);
    f.fix = "that node holds a size as a constant or a weight. If it should vary, compute it from "
            "the tensor's shape in the "
            "model's code, with no int() or .item(), and export again";
    report_finding(q->report, f);
  }
}

static void report_static(inquiry *q, const uint32_t *wanted, severity level, const char *why) {
  const analysis *n = q->declared;
  axis_set all = with_partners(q, wanted);
  const char *node = NULL;
  EACH(x, n->axes)
    if (axis_set_has(all, x) && !could_vary(q, x) && !node)
      node = when_freed(q, x)->frozen_by ? when_freed(q, x)->frozen_by : "the graph";
  finding f = {FINDING_STATIC_INPUT, level};
  const char *axes = report_axes(n, all, &f);
  f.tensorrt = arena_printf(n->arena, "Input tensor %s has static dimensions", f.inputs.items[0]);
  f.text = arena_printf(n->arena, "%s, because it declares fixed sizes for %s", why, axes);
  if (node)
    f.text =
        arena_printf(n->arena, "%s. They are also constants inside, first at %s", f.text, node);
  f.fix = arena_printf(n->arena, "%sexport with %s",
                       node                      ? ""
                       : level == SEVERITY_ERROR ? "--fix frees them; or "
                                                 : "give --fix a profile that varies them, or ",
                       dynamic_axes(n, all));
  report_finding(q->report, f);
  if (!node && level == SEVERITY_ERROR) free_later(q, all);
}

// Channels are fixed by weights, and nobody means those to vary.
static bool is_channels(const inquiry *q, const axis_facts *x) {
  const onnx_node *node = analysis_node(q->declared, when_freed(q, x)->frozen_by);
  return node && (!strncmp(node->op, "Conv", 4) || !strcmp(node->op, "MatMul") ||
                  !strcmp(node->op, "Gemm"));
}

axis_set check_frozen_axes(check_report *report, const analysis *n, const profile *p) {
  axis_set all_static = axis_set_new(n);
  bool any_dynamic = false, any_frozen = false;
  EACH(x, n->axes) {
    if (!x->symbol && (x->declared->size > 1 || axis_set_has(p->conflicts, x)))
      axis_set_add(all_static, x);
    any_dynamic |= x->symbol != NULL;
    any_frozen |= x->frozen_by != NULL;
  }
  inquiry q = {report, n, .worth_freeing = axis_set_new(n)};
  bool conflicts = !axis_set_is_empty(n, p->conflicts);
  if (!axis_set_is_empty(n, all_static) && (any_frozen || conflicts || !any_dynamic))
    q.freed = analysis_try(n->arena, n->model, all_static);
  find_pinned(&q);
  find_frozen(&q);
  if (conflicts)
    report_static(&q, p->conflicts, SEVERITY_ERROR, "the model can't take the given shapes");
  axis_set sizes = axis_set_new(n);
  EACH(x, n->axes)
    if (axis_set_has(all_static, x) && !is_channels(&q, x)) axis_set_add(sizes, x);
  if (!conflicts && !any_dynamic && !axis_set_is_empty(n, sizes))
    report_static(&q, sizes, SEVERITY_WARNING, "the model runs at one shape only");
  return q.worth_freeing;
}

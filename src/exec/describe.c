// The report of `pliant inspect`.
#include "exec/executable.h"

enum { MOST_RULES = 20 };

static void describe_tensor(text *out, const char *name, const ir_node *x) {
  text_printf(out, "  %s: %s [", name, dtype_name(x->type));
  for (int k = 0; k < x->shape.count; k++) {
    text_printf(out, "%s", k ? ", " : "");
    sym_format(out, x->shape.at[k]);
  }
  text_printf(out, "]\n");
}

static void describe_rules(text *out, const rule_list *rules, bool assumed, const char *title) {
  int count = 0;
  EACH(r, *rules) {
    if (r->assumed != assumed || r->holds->flags & SYM_HAS_LATE || count++ >= MOST_RULES) continue;
    text_printf(out, "%s  ", count == 1 ? title : "");
    sym_format(out, r->holds);
    text_printf(out, "  (%s)\n", r->origin);
  }
  if (count > MOST_RULES) text_printf(out, "  and %d more\n", count - MOST_RULES);
}

static void describe_kernels(text *out, const plan *p) {
  map counts = {.arena = out->arena};
  LIST(const char *) kinds = {0};
  int total = 0;
  EACH(segment, p->segments)
    EACH(k, (*segment)->stage->kernels) {
      const char *kind = loop_kernel_name(*k);
      int seen = map_get_index(&counts, kind);
      if (seen < 0) PUSH(out->arena, kinds, kind);
      map_put_index(&counts, kind, seen < 0 ? 1 : seen + 1);
      total++;
    }
  text_printf(out, "kernels: %d in %d segment%s\n", total, p->segments.count,
              p->segments.count > 1 ? "s" : "");
  EACH(kind, kinds) text_printf(out, "  %s: %d\n", *kind, map_get_index(&counts, *kind));
}

void executable_describe(const executable *e, text *out) {
  const plan *p = e->variants[0].plan;
  const ir_graph *g = p->module->main;
  const onnx_graph *source = &e->model->graph;
  text_printf(out, "model: %d nodes, opset %d\ninputs:\n", source->nodes.count,
              (int)e->model->opset);
  for (int k = 0; k < g->inputs.count; k++)
    describe_tensor(out, source->inputs.items[k].name, g->inputs.items[k]);
  text_printf(out, "outputs:\n");
  for (int k = 0; k < source->outputs.count; k++) {
    if (g->outputs.count)
      describe_tensor(out, source->outputs.items[k].name, g->outputs.items[k]);
    else
      text_printf(out, "  %s: known at the first run\n", source->outputs.items[k].name);
  }
  describe_rules(out, &g->rules->list, false, "rules that inputs must meet:\n");
  describe_rules(out, &g->rules->list, true, "assumed (other inputs compile one more variant):\n");
  describe_kernels(out, p);
}

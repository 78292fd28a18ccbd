// A report as text for people, and as JSON.
#include <string.h>

#include "check/check.h"

enum { WIDTH = 100, MOST_RULES = 12 };

static const char *const SEVERITIES[] = {"error", "warning", "note"};
static const char *const KINDS[FINDING_KINDS] = {
    [FINDING_MODEL] = "model",
    [FINDING_STATIC_INPUT] = "static_input",
    [FINDING_PINNED_AXIS] = "pinned_axis",
    [FINDING_FROZEN_AXIS] = "frozen_axis",
    [FINDING_PROFILE_CORNER] = "profile_corner",
    [FINDING_SHARED_NAME] = "shared_name",
    [FINDING_DYNAMIC_RANK] = "dynamic_rank",
    [FINDING_DATA_DEPENDENT] = "data_dependent",
    [FINDING_TENSOR_VOLUME] = "tensor_volume",
    [FINDING_UNSUPPORTED_TYPE] = "unsupported_type",
    [FINDING_STALE_SHAPE] = "stale_shape",
    [FINDING_NO_PROFILE] = "no_profile",
};

static void each_finding(const check_report *report, text *out,
                         void (*put)(text *, const finding *, bool first)) {
  bool first = true;
  for (int kind = 0; kind < FINDING_KINDS; kind++)
    EACH(f, report->findings) {
      if (f->kind != (finding_kind)kind) continue;
      put(out, f, first);
      first = false;
    }
}

// Breaks long lines at spaces.
static void put_line(text *out, const char *start, const char *body) {
  text_printf(out, "%s", start);
  for (size_t column = strlen(start), length; *body; body += length) {
    length = 1 + strcspn(body + 1, " \n");
    bool wraps = *body == ' ' && column + length > WIDTH;
    text_printf(out, "%s%.*s", wraps ? "\n   " : "", (int)length, body);
    column = *body == '\n' ? length - 1 : (wraps ? 3 : column) + length;
  }
  text_printf(out, "\n");
}

static void put_finding(text *out, const finding *f, bool first) {
  (void)first;
  put_line(out, arena_printf(out->arena, "%s: ", SEVERITIES[f->severity]), f->text);
  if (f->tensorrt) text_printf(out, "  TensorRT: \"%s\"\n", f->tensorrt);
  if (*f->fix) put_line(out, "  fix: ", f->fix);
}

static const char *signature(arena *a, const reported_tensor *t) {
  text out = {.arena = a};
  text_printf(&out, "%s %s", dtype_name(t->type),
              t->rank < 0 ? "(its shape depends on the inputs' values)" : "[");
  for (int d = 0; d < t->rank; d++) text_printf(&out, "%s%s", d ? ", " : "", t->sizes[d].formula);
  text_printf(&out, "%s", t->rank < 0 ? "" : "]");
  return out.data;
}

// Neighbours of one shape share a line.
static void put_tensors(text *out, const char *title, const reported_tensor *tensors, int count) {
  if (count) text_printf(out, "%s\n", title);
  for (int k = 0, end; k < count; k = end) {
    const char *shape = signature(out->arena, &tensors[k]);
    text line = {.arena = out->arena};
    for (end = k; end < count && !strcmp(shape, signature(out->arena, &tensors[end])); end++)
      text_printf(&line, "%s%s", end > k ? ", " : "", tensors[end].name);
    put_line(out, "  ", arena_printf(out->arena, "%s: %s", text_string(&line), shape));
  }
}

const char *check_format_text(const check_report *report) {
  text out = {.arena = report->arena};
  each_finding(report, &out, put_finding);
  if (out.size && report->outputs.count) text_printf(&out, "\n");
  put_tensors(&out, "inputs", report->inputs.items, report->inputs.count);
  put_tensors(&out, "outputs", report->outputs.items, report->outputs.count);
  for (int k = 0; k < report->rules.count && k < MOST_RULES; k++) {
    text_printf(&out, "%s", k ? "" : "rules\n");
    put_line(&out, "  ",
             arena_printf(out.arena, "%s (%s)", report->rules.items[k].text,
                          report->rules.items[k].node));
  }
  if (report->rules.count > MOST_RULES)
    text_printf(&out, "  and %d more, which --json lists\n", report->rules.count - MOST_RULES);
  EACH(c, report->costs)
    text_printf(&out, "%s  %s: %.1f GFLOP, %.1f MiB at the peak (weights %.1f)%s\n",
                c == report->costs.items ? "cost in fp32\n" : "", c->corner, c->cost.flops * 1e-9,
                c->cost.bytes / 0x1p20, c->cost.weight_bytes / 0x1p20,
                c->cost.complete ? "" : ", before data decides the rest");
  if (report->fixed.size)
    text_printf(&out, "fixed\n%s", report->changes.count ? "" : "  nothing needed changing\n");
  EACH(change, report->changes) put_line(&out, "  ", *change);
  return text_string(&out);
}

static void put_strings(text *out, const string_list *values) {
  text_printf(out, "[");
  EACH(value, *values) text_json(out, value == values->items ? "" : ", ", *value);
  text_printf(out, "]");
}

static void start_item(text *out, bool first) { text_printf(out, "%s\n    {", first ? "" : ","); }

static void put_json_finding(text *out, const finding *f, bool first) {
  start_item(out, first);
  text_printf(out, "\"severity\": \"%s\", \"kind\": \"%s\", \"inputs\": ", SEVERITIES[f->severity],
              KINDS[f->kind]);
  put_strings(out, &f->inputs);
  text_json(out, ", \"text\": ", f->text);
  text_json(out, ", \"fix\": ", f->fix);
  if (f->tensorrt) text_json(out, ", \"tensorrt\": ", f->tensorrt);
  text_printf(out, "}");
}

static void put_json_tensors(text *out, const char *key, const reported_tensor *tensors,
                             int count) {
  text_printf(out, "  \"%s\": [", key);
  for (const reported_tensor *t = tensors; count--; t++) {
    start_item(out, t == tensors);
    text_json(out, "\"name\": ", t->name);
    text_printf(out, ", \"type\": \"%s\", \"shape\": %s", dtype_name(t->type),
                t->rank < 0 ? "null" : "[");
    for (int d = 0; d < t->rank; d++) {
      if (t->sizes[d].size >= 0)
        text_printf(out, "%s%s", d ? ", " : "", t->sizes[d].formula);
      else
        text_json(out, d ? ", " : "", t->sizes[d].formula);
    }
    text_printf(out, "%s}", t->rank < 0 ? "" : "]");
  }
  text_printf(out, "],\n");
}

const char *check_format_json(const check_report *report) {
  text out = {.arena = report->arena};
  text_printf(&out, "{\n  \"ok\": %s,\n", check_is_ok(report) ? "true" : "false");
  put_json_tensors(&out, "inputs", report->inputs.items, report->inputs.count);
  put_json_tensors(&out, "outputs", report->outputs.items, report->outputs.count);
  text_printf(&out, "  \"rules\": [");
  EACH(r, report->rules) {
    start_item(&out, r == report->rules.items);
    text_json(&out, "\"text\": ", r->text);
    text_json(&out, ", \"node\": ", r->node);
    text_printf(&out, "}");
  }
  text_printf(&out, "],\n  \"findings\": [");
  each_finding(report, &out, put_json_finding);
  text_printf(&out, "],\n  \"costs\": [");
  EACH(c, report->costs) {
    start_item(&out, c == report->costs.items);
    text_printf(&out,
                "\"shapes\": \"%s\", \"flops\": %.0f, \"peak_bytes\": %.0f, \"weight_bytes\": "
                "%.0f, \"complete\": %s}",
                c->corner, c->cost.flops, c->cost.bytes, c->cost.weight_bytes,
                c->cost.complete ? "true" : "false");
  }
  text_printf(&out, "],\n  \"changes\": ");
  put_strings(&out, &report->changes);
  text_printf(&out, "\n}\n");
  return out.data;
}

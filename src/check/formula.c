// Sizes as text for a reader.
#include "check/analysis.h"
#include "onnx/import.h"

enum { LONGEST_PLAIN = 200, SIZES_FITTED = 2048, LONGEST_STEP = 64 };

static sym slack_of(sym size) {
  sym_list found = {0};
  sym_collect(size, SYM_VAR, &found);
  EACH(v, found)
    if (variable_of(*v)->input == SLACK) return *v;
  return NULL;
}

bool analysis_is_range(sym size) { return slack_of(size); }

static sym at_end_of_slack(sym size, bool far) {
  for (sym slack; (slack = slack_of(size));)
    size = sym_replace(size, slack, sym_int(size->pool, far ? slack->hi : 0));
  return size;
}

// The formula a*x + b*((x + k) // d) + c that gives `values` from x = first on, or NULL.
static sym fit_steps(sym x, int64_t first, const int64_t *values, int64_t d, int64_t k) {
  int64_t edge = d - 1 - (first + k) % d, a = values[edge + 2] - values[edge + 1];
  int64_t b = values[edge + 1] - values[edge] - a,
          c = values[0] - a * first - b * ((first + k) / d);
  for (int64_t at = 0; at < SIZES_FITTED; at++)
    if (values[at] != a * (first + at) + b * ((first + at + k) / d) + c) return NULL;
  sym steps = sym_div(sym_offset(x, k), sym_int(x->pool, d));
  return sym_offset(sym_add(sym_scale(x, a), sym_scale(steps, b)), c);
}

// Slices that are clamped over and over defeat algebra, though their sizes rise in plain steps.
static sym fit(const analysis *n, sym size) {
  EACH(x, n->axes) {
    const int_list *allowed = &x->range.allowed;
    if (allowed->count < SIZES_FITTED || !analysis_mentions_only(size, x->symbol)) continue;
    scalar *variables = NEW(n->arena, scalar, size->pool->variables.count);
    int64_t values[SIZES_FITTED];
    for (int at = 0; at < SIZES_FITTED; at++) {
      variables[x->symbol->value.i].i = allowed->items[0] + at;
      values[at] = size_evaluate(n->arena, size, variables).i;
      if (values[at] < 0 || values[at] > MAX_AXIS_SIZE) return size;
    }
    for (int64_t d = 2; d <= LONGEST_STEP; d++)
      for (int64_t k = 0; k < d; k++) {
        sym formula = fit_steps(x->symbol, allowed->items[0], values, d, k);
        if (formula) return formula;
      }
  }
  return size;
}

const char *analysis_formula(const analysis *n, sym size) {
  text out = {.arena = n->arena};
  sym least = at_end_of_slack(size, true), most = at_end_of_slack(size, false);
  sym_format(&out, least);
  if (least == most && out.size > LONGEST_PLAIN && size->type == DTYPE_I64) {
    out = (text){.arena = n->arena};
    sym_format(&out, fit(n, size));
  }
  if (least == most) return out.data;
  text_printf(&out, sym_is_int(sym_sub(most, least), 1) ? " or " : " to ");
  sym_format(&out, most);
  return out.data;
}

// Solves a model's rules: equalities by substitution, and what is left on one axis by trying sizes.
#include "check/analysis.h"

#include <ctype.h>

#include "base/hash.h"
#include "onnx/import.h"

enum { FEWEST_TRIED = 1 << 15, MOST_TRIED = 1 << 20, SAMPLES = 64 };

static sym new_symbol(sym_pool *pool, const char *name, int input, int64_t hi) {
  return sym_var(
      pool, (sym_variable){
                {KEY_ANALYSIS, pool->variables.count}, name, input, .type = DTYPE_I64, .hi = hi});
}

axis_facts *analysis_axis(const analysis *n, int input, int axis) {
  EACH(x, n->axes)
    if (x->input == input && x->axis == axis) return x;
  return NULL;
}

const onnx_node *analysis_node(const analysis *n, const char *name) {
  EACH(node, n->model->graph.nodes)
    if (node->name == name) return node;
  return NULL;
}

static sym size_rule(sym_rewriter *rewriter, sym e) {
  const analysis *n = rewriter->context;
  if (!(e->flags & SYM_HAS_VAR)) return e;
  // A count from data is clamped at 0, which says nothing to a reader.
  if (sym_is_op(e, OP_IMAX) && e->args[0]->kind == SYM_VAR && e->flags & SYM_HAS_LATE &&
      sym_is_int(e->args[1], 0))
    return e->args[0];
  sym value = e->kind == SYM_VAR ? map_get(&n->values, e) : NULL;
  return value ? sym_rewriter_run(rewriter, value) : NULL;
}

sym analysis_size(const analysis *n, sym size) { return sym_rewrite(size, size_rule, (void *)n); }

bool analysis_same(const analysis *n, sym a, sym b) {
  if (a == b) return true;
  EACH(sample, n->samples)
    if (size_evaluate(n->arena, a, *sample).i != size_evaluate(n->arena, b, *sample).i)
      return false;
  return true;
}

static void assign(analysis *n, sym symbol, sym value, const char *origin, bool or_one) {
  map_put(&n->values, symbol, value);
  axis_facts *fixed = NULL;
  EACH(x, n->axes)
    if (x->symbol == symbol) fixed = x;
  EACH(x, n->axes) {
    if (!x->symbol) continue;
    int group = x->group;
    if (fixed && axis_is_symbol(x) && sym_mentions(value, x->symbol))
      EACH(member, n->axes) member->group = member->group == group ? fixed->group : member->group;
    if (!sym_mentions(x->value, symbol)) continue;
    if (x == fixed || variable_of(symbol)->input == SLACK) {
      x->origin = origin;
      x->or_one = or_one;
    }
    x->value = analysis_size(n, x->value);
    if (sym_is_const(x->value) && !x->frozen_by) x->frozen_by = origin;
  }
}

// Solves difference = 0 for `symbol`, if it appears once: alone, or as (symbol + c) / divisor.
static sym solve_for(sym difference, sym symbol) {
  sym_pool *pool = symbol->pool;
  int count = difference->kind == SYM_SUM ? difference->count : 1;
  for (int k = 0; k < count; k++) {
    sym term = difference->kind == SYM_SUM ? difference->args[k] : difference;
    if (!sym_mentions(term, symbol)) continue;
    sym coef = sym_int(pool, difference->kind == SYM_SUM ? difference->coefs[k] : 1);
    sym value = sym_exact_div(sym_sub(sym_mul(term, coef), difference), coef);
    if (!value || sym_mentions(value, symbol)) return NULL;
    if (term == symbol) return value;
    if (!sym_is_op(term, OP_FLOOR_DIV) || !sym_is_const(term->args[1]) || term->args[1]->lo < 2)
      return NULL;
    sym shift = sym_sub(term->args[0], symbol), divisor = term->args[1];
    if (!sym_is_const(shift) || variable_of(symbol)->input == SLACK || sym_is_const(value))
      return NULL;
    sym most = sym_sub(sym_offset(sym_mul(sym_offset(value, 1), divisor), -1), shift);
    return sym_sub(most, new_symbol(pool, "slack", SLACK, divisor->lo - 1));
  }
  return NULL;
}

// Later axes are put in terms of earlier ones, and slacks go first.
static bool solve(analysis *n, sym equality, const rule *r) {
  sym difference = sym_sub(equality->args[0], equality->args[1]);
  // A factor of both sides, such as length in batch * length == 2 * length, says nothing.
  EACH(x, n->axes) {
    sym rest = axis_is_symbol(x) ? sym_exact_div(difference, x->symbol) : NULL;
    if (rest && !sym_is_const(rest)) difference = rest;
  }
  for (int k = n->module->pool->variables.count - 1; k >= 0; k--) {
    sym symbol = n->module->pool->variables.items[k].self;
    sym value = sym_mentions(difference, symbol) ? solve_for(difference, symbol) : NULL;
    if (!value || (variable_of(symbol)->input == SLACK && !sym_is_const(value))) continue;
    assign(n, symbol, value, r->origin,
           r->usually && (equality->args[0] == symbol || equality->args[1] == symbol));
    return true;
  }
  // A product of sizes that must be one number can hardly vary either.
  bool to_constant = sym_is_const(equality->args[1]) && !sym_is_int(equality->args[1], 0) &&
                     equality->args[0]->kind != SYM_APPLY;
  EACH(x, n->axes)
    if (to_constant && x->symbol && !x->frozen_by && sym_mentions(difference, x->value))
      x->frozen_by = r->origin;
  return false;
}

static void solve_equalities(analysis *n) {
  LIST(const rule *) open = {0};
  EACH(r, n->module->main->rules->list)
    if (!r->assumed && !r->after && !(r->holds->flags & SYM_HAS_LATE)) PUSH(n->arena, open, r);
  // A rule that was of no use at first may be once others are solved.
  for (int round = 0; round < 2; round++)
    EACH(r, open) {
      sym holds = analysis_size(n, (*r)->usually && !n->strict ? (*r)->usually : (*r)->holds);
      if (sym_is_op(holds, OP_IEQ) && solve(n, holds, *r)) continue;
      if (sym_is_int(holds, 0)) holds = analysis_size(n, (*r)->holds);
      if (round && !sym_is_int(holds, 1))
        PUSH(n->arena, n->leftovers, (leftover_rule){holds, (*r)->origin});
    }
}

bool analysis_mentions_only(sym e, sym symbol) {
  sym_list found = {0};
  sym_collect(e, SYM_VAR, &found);
  return found.count == 1 && found.items[0] == symbol;
}

// How many sizes must be tried to see the pattern of a rule: some times its largest number.
static int64_t sizes_to_try(sym holds) {
  sym_list found = {0};
  sym_collect(holds, SYM_CONST, &found);
  sym_collect(holds, SYM_SUM, &found);
  int64_t count = FEWEST_TRIED;
  EACH(e, found)
    if ((*e)->type == DTYPE_I64 && (*e)->value.i > -MAX_AXIS_SIZE && (*e)->value.i < MAX_AXIS_SIZE)
      count = max64(count, 5 * max64((*e)->value.i, -(*e)->value.i));
  return count;
}

// The node that rules out the size just outside the allowed ones.
static const char *strictest(const analysis *n, const axis_facts *x, scalar *variables) {
  const int_list *allowed = &x->range.allowed;
  int64_t refused = 1;
  while (refused <= allowed->count && allowed->items[refused - 1] == refused) refused++;
  variables[x->symbol->value.i].i =
      allowed->count && allowed->items[0] > 1 ? allowed->items[0] - 1 : refused;
  EACH(r, n->leftovers)
    if (analysis_mentions_only(r->holds, x->symbol) &&
        !size_evaluate(n->arena, r->holds, variables).i)
      return r->origin;
  return NULL;
}

static void scan_symbol(analysis *n, axis_facts *x) {
  scalar *variables = NEW(n->arena, scalar, n->module->pool->variables.count);
  sym all = sym_int(n->module->pool, 1);
  EACH(r, n->leftovers) {
    r->holds = analysis_size(n, r->holds);
    if (analysis_mentions_only(r->holds, x->symbol)) all = sym_and(all, r->holds);
  }
  int64_t limit = sizes_to_try(all);
  x->range =
      range_scan(n->arena, all, variables, (int)x->symbol->value.i, min64(limit, MOST_TRIED));
  x->origin = strictest(n, x, variables);
  // Where that is not enough to see a pattern, the rules are shown as they are.
  int count = x->range.allowed.count;
  if (limit > MOST_TRIED || (count && count < 3 && x->range.allowed.items[count - 1] > limit / 3))
    x->range.allowed.count = 0;
  int kept = 0;
  EACH(r, n->leftovers)
    if (!x->range.allowed.count || !analysis_mentions_only(r->holds, x->symbol))
      n->leftovers.items[kept++] = *r;
  n->leftovers.count = kept;
  if (x->range.allowed.count == 1)
    assign(n, x->symbol, sym_int(all->pool, x->range.allowed.items[0]), x->origin, false);
}

static void draw_samples(analysis *n) {
  const sym_pool *pool = n->module->pool;
  for (uint64_t s = 0; s < SAMPLES; s++) {
    scalar *sample = NEW(n->arena, scalar, pool->variables.count);
    int64_t largest = (int64_t)2 << s / 4;
    for (int k = 0; k < pool->variables.count; k++)
      sample[k].i =
          (int64_t)(hash_mix(hash_mix(s, 5), (uint64_t)k) %
                    (uint64_t)(min64(max64(pool->variables.items[k].hi, 0), largest) + 1));
    EACH(x, n->axes) {
      scalar *size =
          axis_is_symbol(x) && x->range.allowed.count ? &sample[x->symbol->value.i] : NULL;
      if (size) size->i = x->range.allowed.items[size->i % x->range.allowed.count];
    }
    PUSH(n->arena, n->samples, sample);
  }
  int kept = 0;
  EACH(r, n->leftovers) {
    r->holds = analysis_size(n, r->holds);
    if (sizes_to_try(r->holds) > FEWEST_TRIED ||
        !analysis_same(n, r->holds, sym_int(r->holds->pool, 1)))
      n->leftovers.items[kept++] = *r;
  }
  n->leftovers.count = kept;
}

// A symbol keeps its declared name, unless that is taken or would not read as a name in a formula.
static void name_symbols(analysis *n) {
  map taken = {.arena = n->arena};
  EACH(x, n->axes) {
    if (!x->symbol) continue;
    const char *name = x->declared->name;
    bool plain =
        isalpha((unsigned char)*name) && !strpbrk(name, " +-*/()") && !map_get_string(&taken, name);
    if (!plain || !axis_is_symbol(x))
      name = arena_printf(n->arena, "%s_dim%d", axis_input_name(n, x), x->axis);
    map_put_string(&taken, variable_of(x->symbol)->name = name, x);
  }
  int count = 0;
  EACH(output, n->module->main->outputs)
    for (int d = 0; d < (*output)->shape.count; d++) {
      sym_list found = {0};
      sym_collect((*output)->shape.at[d], SYM_VAR, &found);
      EACH(v, found) {
        if (!variable_of(*v)->late || map_get_string(&taken, variable_of(*v)->name)) continue;
        map_put_string(&taken, variable_of(*v)->name = arena_printf(n->arena, "data%d", ++count),
                       *v);
      }
    }
}

static const onnx_model *with_free_axes(arena *a, const onnx_model *model, const uint32_t *freed) {
  onnx_model *copy = arena_copy(a, model, 1, sizeof *model);
  copy->graph.inputs.items = arena_copy(a, model->graph.inputs.items,
                                        (size_t)model->graph.inputs.count, sizeof(onnx_value));
  EACH(input, copy->graph.inputs) {
    input->dims.items =
        arena_copy(a, input->dims.items, (size_t)input->dims.count, sizeof(onnx_dim));
    for (int d = 0; d < input->dims.count; d++)
      if (*freed >> d & 1) input->dims.items[d].size = -1;
    freed++;
  }
  return copy;
}

static analysis *solve_model(arena *a, const onnx_model *model, bool strict) {
  analysis *n = NEW(a, analysis, 1);
  *n = (analysis){a, model, .values.arena = a, .strict = strict};
  n->module = onnx_import(a, n->model, NULL);
  sym_pool *pool = n->module->pool;
  for (int input = 0; input < n->model->graph.inputs.count; input++)
    EACH(dim, n->model->graph.inputs.items[input].dims) {
      axis_facts x = {input, (int)(dim - n->model->graph.inputs.items[input].dims.items), dim,
                      .value = sym_int(pool, dim->size), .group = n->axes.count};
      EACH(v, pool->variables)
        if (v->input == input && v->axis == x.axis) x.variable = v->self;
      if (x.variable)
        map_put(&n->values, x.variable,
                x.value = x.symbol = new_symbol(pool, "", -1, MAX_AXIS_SIZE));
      PUSH(a, n->axes, x);
    }
  solve_equalities(n);
  EACH(x, n->axes)
    if (axis_is_symbol(x)) scan_symbol(n, x);
  draw_samples(n);
  name_symbols(n);
  return n;
}

analysis *analysis_new(arena *a, const onnx_model *model, const uint32_t *freed) {
  return solve_model(a, freed ? with_free_axes(a, model, freed) : model, false);
}

analysis *analysis_strict(const analysis *n) { return solve_model(n->arena, n->model, true); }

typedef struct {
  arena *arena;
  const onnx_model *model;
  const uint32_t *freed;
  analysis *result;
} attempt;

static void analyse(void *argument) {
  attempt *t = argument;
  t->result = analysis_new(t->arena, t->model, t->freed);
}

analysis *analysis_try(arena *a, const onnx_model *model, const uint32_t *freed) {
  attempt t = {a, model, freed};
  status_free(fail_on_memory(arena_try(analyse, &t)));
  return t.result && t.result->module->main->outputs.count ? t.result : NULL;
}

#include "sym/rules.h"

#include <inttypes.h>

#include "sym/node.h"

rule_set rules_new(sym_pool *pool, const witness *w, rule_set *outer) {
  return (rule_set){pool, .known.arena = pool->arena, .witness = w, .outer = outer};
}

static sym resolve_rule(sym_rewriter *rewriter, sym e) {
  if (!(e->flags & SYM_HAS_VAR)) return e;
  if (e->kind != SYM_VAR || !variable_of(e)->equals) return NULL;
  return sym_rewriter_run(rewriter, variable_of(e)->equals);
}

sym rules_resolve(sym e) { return sym_rewrite(e, resolve_rule, NULL); }

static void narrow(rule_set *rules, sym var, int64_t lo, int64_t hi) {
  sym_variable *v = variable_of(var);
  lo = max64(lo, v->lo);
  hi = min64(hi, v->hi);
  if (lo > hi || (lo == v->lo && hi == v->hi)) return;
  v->lo = lo;
  v->hi = hi;
  if (lo == hi) v->equals = sym_int(rules->pool, lo);
  sym_refresh_bounds(rules->pool);
  rules->facts++;
}

static void learn_nonnegative(rule_set *rules, sym e) {
  polynomial p = sym_as_polynomial(&e);
  if (p.count != 1 || e->flags & SYM_MAY_WRAP) return;
  sym m = p.monomials[0];
  bool lower = p.coefs[0] > 0;
  int64_t bound = lower ? -floor_div(p.constant, p.coefs[0]) : floor_div(p.constant, -p.coefs[0]);
  if (m->kind == SYM_VAR) {
    narrow(rules, m, lower ? bound : INT64_MIN, lower ? INT64_MAX : bound);
  } else if (lower && sym_is_op(m, OP_FLOOR_DIV) && sym_is_const(m->args[1]) &&
             m->args[1]->lo > 0) {
    learn_nonnegative(rules, sym_sub(m->args[0], sym_scale(m->args[1], bound)));
  } else if (lower && bound >= 1 && m->kind == SYM_PRODUCT) {
    for (int k = 0; k < m->count; k++)
      if (m->args[k]->lo >= 0) learn_nonnegative(rules, sym_offset(m->args[k], -1));
  }
}

// Solves for the newest variable whose coefficient is 1 or -1.
static void learn_zero(rule_set *rules, sym e) {
  if (e->flags & SYM_MAY_WRAP) return;
  polynomial p = sym_as_polynomial(&e);
  for (int k = p.count - 1; k >= 0; k--) {
    sym var = p.monomials[k];
    if (var->kind != SYM_VAR || (p.coefs[k] != 1 && p.coefs[k] != -1)) continue;
    sym value = sym_sub(var, sym_scale(e, p.coefs[k]));
    if (sym_mentions(value, var)) continue;
    variable_of(var)->equals = value;
    rules->facts++;
    learn_nonnegative(rules, sym_offset(value, -var->lo));
    return;
  }
  learn_nonnegative(rules, e);
  learn_nonnegative(rules, rules_resolve(sym_scale(e, -1)));
}

static void learn_equal(rule_set *rules, sym a, sym b) {
  for (int side = 0; side < 2; side++) {
    sym plain = side ? a : b, clipped = side ? b : a;
    if (!sym_is_op(clipped, OP_IMIN)) continue;
    for (int k = 0; k < 2; k++)
      if (clipped->args[k] == plain) learn_nonnegative(rules, sym_sub(clipped->args[!k], plain));
  }
  learn_zero(rules, rules_resolve(sym_sub(a, b)));
}

static void learn(rule_set *rules, sym fact) {
  fact = rules_resolve(fact);
  if (fact->flags & SYM_MAY_WRAP) return;
  sym opposite = sym_not(fact);
  if (sym_is_op(fact, OP_AND)) {
    learn(rules, fact->args[0]);
    learn(rules, fact->args[1]);
  } else if (sym_is_op(fact, OP_IEQ)) {
    learn_equal(rules, fact->args[0], fact->args[1]);
  } else if (sym_is_op(fact, OP_ILT)) {
    learn_nonnegative(rules, sym_offset(sym_sub(fact->args[1], fact->args[0]), -1));
  } else if (sym_is_op(opposite, OP_ILT)) {
    learn_nonnegative(rules, sym_sub(opposite->args[0], opposite->args[1]));
  } else if (sym_is_op(opposite, OP_IEQ)) {
    sym difference = sym_sub(opposite->args[0], opposite->args[1]);
    if (difference->lo == 0) learn_nonnegative(rules, sym_offset(difference, -1));
  }
}

static bool is_late(const rule *r) { return r->after || r->holds->flags & SYM_HAS_LATE; }

static void add(rule_set *rules, rule r) {
  if (sym_is_int(r.holds, 1) || map_get(&rules->known, r.holds)) return;
  if (!r.after) r.after = rules->late_assumption;
  PUSH(rules->pool->arena, rules->list, r);
  map_put(&rules->known, r.holds, r.holds);
  if (r.assumed && r.holds->flags & SYM_HAS_LATE)
    rules->late_assumption = r.after ? sym_and(r.after, r.holds) : r.holds;
  if (!rules->outer && !is_late(&r)) learn(rules, r.holds);
}

bool rules_assume_any(const rule_set *rules) {
  EACH(r, rules->list)
    if (r->assumed) return true;
  return false;
}

void rules_require(rule_set *rules, rule r) {
  if (sym_is_int(r.holds, 0) && !rules->outer) {
    text reason = {.arena = rules->pool->arena};
    rule_format_reason(&reason, &r, NULL);
    // Under a guess, the fault may lie with the guess: leave the verdict to the first call.
    if (!rules_assume_any(rules)) fail(STATUS_MODEL, "it %s", text_string(&reason));
    add(rules, r);
    fail(STATUS_ASSUMPTION, "it %s", text_string(&reason));
  }
  add(rules, r);
}

static sym observe_rule(sym_rewriter *rewriter, sym e) {
  const witness *w = rewriter->context;
  if (e->kind != SYM_VAR) return NULL;
  EACH(seen, *w)
    if (sym_same_key(seen->key, variable_of(e)->key))
      return sym_constant(e->pool, e->type, seen->value);
  return e;
}

// `e` as a constant, if the witness has its variables.
static sym observed(const rule_set *rules, sym e) {
  return rules->witness ? sym_rewrite(e, observe_rule, (void *)rules->witness) : e;
}

static void assume(rule_set *rules, sym condition, const char *origin) {
  add(rules, (rule){condition, true, .origin = origin, .reason = "assumes it"});
}

bool rules_prefer(rule_set *rules, sym condition, const char *origin) {
  if (sym_is_const(condition)) return condition->value.i;
  if (rules->outer || sym_is_int(observed(rules, condition), 0)) return false;
  assume(rules, condition, origin);
  return true;
}

bool rules_decide(rule_set *rules, sym condition, bool guess, const char *origin) {
  if (sym_is_const(condition)) return condition->value.i;
  if (rules->outer && !(condition->flags & SYM_HAS_LATE))
    return rules_decide(rules->outer, condition, guess, origin);
  rules->shapes_from_data |= condition->flags & SYM_HAS_LATE;
  sym seen = rules->outer ? condition : observed(rules, condition);
  bool holds = sym_is_const(seen) ? seen->value.i : guess;
  sym chosen = holds ? condition : sym_not(condition);
  if (rules->outer)
    add(rules, (rule){chosen, .origin = origin,
                      .reason = "lies in an If or a Loop, where pliant cannot let a rank or a "
                                "direction depend on data"});
  else
    assume(rules, chosen, origin);
  return holds;
}

scalar rules_fix(rule_set *rules, sym e, const char *origin) {
  if (sym_is_const(e)) return e->value;
  if (rules->outer && !(e->flags & SYM_HAS_LATE)) return rules_fix(rules->outer, e, origin);
  rules->shapes_from_data |= e->flags & SYM_HAS_LATE;
  if (rules->outer)
    fail(STATUS_UNSUPPORTED, "inside an If or a Loop, this needs a value that is a constant");
  sym seen = observed(rules, e);
  if (!sym_is_const(seen)) {
    sym used = sym_raw_apply(OP_ILT, DTYPE_I64, 2,
                             (sym[]){sym_cast(e, DTYPE_I64), sym_int(e->pool, INT64_MIN)});
    assume(rules, used, origin);
    fail(STATUS_ASSUMPTION, "it needs a value that only a call can give");
  }
  if (seen->type != DTYPE_I64 && seen->value.f != seen->value.f)
    fail(STATUS_MODEL, "it was given NaN");
  assume(rules, sym_eq(e, seen), origin);
  return seen->value;
}

void rules_restart(rule_set *rules) {
  rule_list before = rules->list;
  rules->list = (rule_list){0};
  rules->known = (map){.arena = rules->pool->arena};
  rules->late_assumption = NULL;
  EACH(r, before) {
    if (is_late(r)) continue;
    PUSH(rules->pool->arena, rules->list, *r);
    map_put(&rules->known, r->holds, r->holds);
  }
}

void rule_format_reason(text *out, const rule *r, const int64_t *values) {
  int shown = 0;
  for (const char *c = r->reason; *c; c++) {
    if (c[0] != '{' || c[1] != '}' || shown == 2 || !r->shown[shown]) {
      text_append(out, c, 1);
      continue;
    }
    if (values)
      text_printf(out, "%" PRId64, values[shown]);
    else
      sym_format(out, r->shown[shown]);
    shown++;
    c++;
  }
}

// What can be proved of integers: numeric intervals, and symbolic bounds over loops.
#include "sym/node.h"

typedef struct {
  int64_t lo, hi;
} interval;

static const interval ANY = {INT64_MIN, INT64_MAX};

static interval of(sym e) { return (interval){e->lo, e->hi}; }
static bool is_infinite(int64_t x) { return x == INT64_MIN || x == INT64_MAX; }

static int64_t saturating_mul(int64_t a, int64_t b) {
  int64_t product;
  if (!a || !b) return 0;
  if (is_infinite(a) || is_infinite(b) || __builtin_mul_overflow(a, b, &product))
    return (a < 0) != (b < 0) ? INT64_MIN : INT64_MAX;
  return product;
}

static interval times(interval a, interval b) {
  int64_t p = saturating_mul(a.lo, b.lo), q = saturating_mul(a.lo, b.hi);
  int64_t r = saturating_mul(a.hi, b.lo), s = saturating_mul(a.hi, b.hi);
  return (interval){min64(min64(p, q), min64(r, s)), max64(max64(p, q), max64(r, s))};
}

static interval plus(interval a, interval b) {
  interval sum;
  if (is_infinite(a.lo) || is_infinite(b.lo) || __builtin_add_overflow(a.lo, b.lo, &sum.lo))
    sum.lo = INT64_MIN;
  if (is_infinite(a.hi) || is_infinite(b.hi) || __builtin_add_overflow(a.hi, b.hi, &sum.hi))
    sum.hi = INT64_MAX;
  return sum;
}

static interval either(interval a, interval b) {
  return (interval){min64(a.lo, b.lo), max64(a.hi, b.hi)};
}

static interval of_polynomial(sym e) {
  bool sum = e->kind == SYM_SUM;
  interval result = sum ? (interval){e->value.i, e->value.i} : (interval){1, 1};
  for (int k = 0; k < e->count; k++)
    result = sum ? plus(result, times(of(e->args[k]), (interval){e->coefs[k], e->coefs[k]}))
                 : times(result, of(e->args[k]));
  bool unbounded = is_infinite(result.lo) || is_infinite(result.hi);
  return unbounded && e->flags & SYM_MAY_WRAP ? ANY : result;
}

static interval of_quotient(interval a, interval b) {
  if (b.lo < 0) return ANY;
  if (b.lo != b.hi || b.lo == 0) return either(a, (interval){0, 0});
  return (interval){a.lo == INT64_MIN ? a.lo : floor_div(a.lo, b.lo),
                    a.hi == INT64_MAX ? a.hi : floor_div(a.hi, b.lo)};
}

static interval of_operation(sym e) {
  interval a = of(e->args[0]), b = of(e->args[e->count - 1]);
  switch (e->op) {
  case OP_LT:
  case OP_LE:
  case OP_EQ:
  case OP_ILT:
  case OP_IEQ: return (interval){0, 1};
  case OP_FLOOR_DIV: return of_quotient(a, b);
  case OP_FLOOR_MOD:
    return b.lo < 0 ? ANY : (interval){0, b.hi == INT64_MAX ? b.hi : max64(b.hi - 1, 0)};
  case OP_IMIN: return (interval){min64(a.lo, b.lo), min64(a.hi, b.hi)};
  case OP_IMAX: return (interval){max64(a.lo, b.lo), max64(a.hi, b.hi)};
  case OP_AND:
    if (a.lo < 0 && b.lo < 0) return ANY;
    return (interval){0, min64(a.lo < 0 ? INT64_MAX : a.hi, b.lo < 0 ? INT64_MAX : b.hi)};
  case OP_OR:
  case OP_XOR: return a.lo >= 0 && b.lo >= 0 && a.hi <= 1 && b.hi <= 1 ? (interval){0, 1} : ANY;
  case OP_BROADCAST: return either(a, b);
  case OP_SELECT: return either(of(e->args[1]), b);
  default: return ANY;
  }
}

static interval of_node(sym e) {
  if (e->type != DTYPE_I64) return ANY;
  switch (e->kind) {
  case SYM_CONST: return (interval){e->value.i, e->value.i};
  case SYM_VAR: {
    const sym_variable *v = &e->pool->variables.items[e->value.i];
    return (interval){v->lo, v->hi};
  }
  case SYM_SUM:
  case SYM_PRODUCT: return of_polynomial(e);
  case SYM_APPLY: return of_operation(e);
  case SYM_INDEX:
  case SYM_CHECK: {
    int64_t size = e->args[e->count - 1]->hi;
    return (interval){0, size == INT64_MAX ? size : max64(size, 1) - 1};
  }
  case SYM_LOAD:
    return (interval){dtype_least((dtype)e->value.i), dtype_greatest((dtype)e->value.i)};
  default: return ANY;
  }
}

void sym_set_bounds(sym_node *e) {
  interval bounds = of_node(e);
  e->lo = bounds.lo;
  e->hi = bounds.hi;
}

void sym_refresh_bounds(sym_pool *pool) {
  sym_spend(pool, pool->nodes.count / 4);
  EACH(e, pool->nodes) sym_set_bounds(*e);
}

// Tries each side of a min or max in turn, `effort` levels deep.
static bool proves_nonnegative(sym e, int effort) {
  if (e->lo >= 0) return true;
  if (e->hi < 0 || effort == 0 || e->flags & SYM_MAY_WRAP) return false;
  polynomial p = sym_as_polynomial(&e);
  for (int k = 0; k < p.count; k++) {
    sym m = p.monomials[k];
    if (!sym_is_op(m, OP_IMIN) && !sym_is_op(m, OP_IMAX)) continue;
    sym others = sym_sub(e, sym_scale(m, p.coefs[k]));
    bool first = proves_nonnegative(sym_add(others, sym_scale(m->args[0], p.coefs[k])), effort - 1);
    bool one_is_enough = (m->op == OP_IMAX) == (p.coefs[k] > 0);
    if (first == one_is_enough) return first;
    return proves_nonnegative(sym_add(others, sym_scale(m->args[1], p.coefs[k])), effort - 1);
  }
  return false;
}

static sym extreme(sym e, bool upper, int effort);

static sym extreme_of_operation(sym e, bool upper, int effort) {
  sym a = e->args[0], b = e->args[e->count - 1];
  bool by_size = e->count == 2 && sym_is_uniform(b) && b->lo >= 0;
  // A size that divides a position is the extent of some loop, or is required not to be 0.
  if (e->op == OP_FLOOR_MOD && by_size) return upper ? sym_offset(b, -1) : sym_int(e->pool, 0);
  if (e->op == OP_FLOOR_DIV && by_size) {
    sym bound = extreme(a, upper, effort);
    sym whole = bound && upper ? sym_exact_div(sym_offset(bound, 1), b) : NULL;
    if (whole) return sym_offset(whole, -1);
    return bound ? sym_div(bound, b) : NULL;
  }
  if (e->op != OP_IMIN && e->op != OP_IMAX) return NULL;
  sym x = extreme(a, upper, effort), y = extreme(b, upper, effort);
  if (x && y) return sym_apply(e->op, x, y);
  return (e->op == OP_IMIN) == upper ? (x ? x : y) : NULL;
}

static sym extreme_of_polynomial(sym e, bool upper, int effort) {
  if (e->flags & SYM_MAY_WRAP) return NULL;
  bool sum = e->kind == SYM_SUM;
  sym result = sym_int(e->pool, sum ? e->value.i : 1);
  for (int k = 0; k < e->count; k++) {
    if (!sum && e->args[k]->lo < 0) return NULL;
    sym bound = extreme(e->args[k], sum && e->coefs[k] < 0 ? !upper : upper, effort);
    if (!bound || (!sum && !upper && bound->lo < 0)) return NULL;
    result = sum ? sym_add(result, sym_scale(bound, e->coefs[k])) : sym_mul(result, bound);
  }
  return result;
}

// A uniform bound on `e` over all positions of its loops, or NULL.
static sym extreme(sym e, bool upper, int effort) {
  if (sym_is_uniform(e)) return e;
  sym bound = NULL;
  if (e->kind == SYM_INDEX || e->kind == SYM_CHECK)
    bound = upper ? sym_offset(e->args[e->count - 1], -1) : sym_int(e->pool, 0);
  else if (effort && (e->kind == SYM_SUM || e->kind == SYM_PRODUCT))
    bound = extreme_of_polynomial(e, upper, effort - 1);
  else if (effort && e->kind == SYM_APPLY)
    bound = extreme_of_operation(e, upper, effort - 1);
  if (bound) return bound;
  int64_t numeric = upper ? e->hi : e->lo;
  return is_infinite(numeric) ? NULL : sym_int(e->pool, numeric);
}

bool sym_proves_le(sym a, sym b) {
  enum { EFFORT = 6 };
  if (a == b || (a->hi <= b->lo && !is_infinite(a->hi))) return true;
  if (sym_is_int(a, INT64_MIN) || sym_is_int(b, INT64_MAX)) return true;
  if (a->lo > b->hi) return false;
  bool wraps = (a->flags | b->flags) & SYM_MAY_WRAP;
  sym low = extreme(wraps ? b : sym_sub(b, a), false, EFFORT);
  sym high = wraps ? extreme(a, true, EFFORT) : sym_int(a->pool, 0);
  if (!low || !high || (low->flags | high->flags) & SYM_MAY_WRAP) return false;
  return proves_nonnegative(sym_sub(low, high), 3);
}

bool sym_proves_within(sym index, sym size) {
  return sym_proves_le(sym_int(index->pool, 0), index) &&
         sym_proves_le(index, sym_offset(size, -1));
}

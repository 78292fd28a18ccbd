// The builders of operations, and the rules that each applies.
#include "sym/node.h"

static bool is_int(sym e) { return e->type == DTYPE_I64; }
static bool is_float(sym e, double value) { return sym_is_const(e) && e->value.f == value; }
static bool is_truth(sym e) { return is_int(e) && e->lo >= 0 && e->hi <= 1; }

static sym make(scalar_op op, dtype type, int count, const sym *args) {
  scalar values[3] = {{0}};
  for (int k = 0; k < count; k++) {
    if (!sym_is_const(args[k])) return sym_raw_apply(op, type, count, args);
    values[k] = args[k]->value;
  }
  return sym_constant(args[0]->pool, type, scalar_apply(op, args[0]->type, type, values));
}

static sym make2(scalar_op op, dtype type, sym a, sym b) {
  return make(op, type, 2, (sym[]){a, b});
}

// For operations that commute: constants go last, and the rest in order of id.
static sym make_sorted(scalar_op op, dtype type, sym a, sym b) {
  bool swap = sym_is_const(a) || (!sym_is_const(b) && b->id < a->id);
  return swap ? make2(op, type, b, a) : make2(op, type, a, b);
}

static bool proves_lt(sym a, sym b) {
  if (a->hi < b->lo) return true;
  return !(a->flags & SYM_MAY_WRAP) && sym_proves_le(sym_offset(a, 1), b);
}

sym sym_add(sym a, sym b) {
  if (is_int(a)) return sym_int_add(a, b);
  if (is_float(a, 0) || is_float(b, 0)) return is_float(b, 0) ? a : b;
  return make_sorted(OP_ADD, a->type, a, b);
}

sym sym_sub(sym a, sym b) {
  if (is_int(a)) return sym_int_add(a, sym_scale(b, -1));
  return is_float(b, 0) ? a : make2(OP_SUB, a->type, a, b);
}

sym sym_mul(sym a, sym b) {
  if (is_int(a)) return sym_int_mul(a, b);
  if (is_float(a, 1) || is_float(b, 1)) return is_float(b, 1) ? a : b;
  return make_sorted(OP_MUL, a->type, a, b);
}

sym sym_min(sym a, sym b) {
  if (!is_int(a)) return make_sorted(OP_MIN, a->type, a, b);
  if (sym_proves_le(a, b)) return a;
  return sym_proves_le(b, a) ? b : make_sorted(OP_IMIN, DTYPE_I64, a, b);
}

sym sym_max(sym a, sym b) {
  if (!is_int(a)) return make_sorted(OP_MAX, a->type, a, b);
  if (sym_proves_le(a, b)) return b;
  return sym_proves_le(b, a) ? a : make_sorted(OP_IMAX, DTYPE_I64, a, b);
}

sym sym_lt(sym a, sym b) {
  if (!is_int(a)) return make2(OP_LT, DTYPE_I64, a, b);
  if (sym_proves_le(b, a)) return sym_int(a->pool, 0);
  return proves_lt(a, b) ? sym_int(a->pool, 1) : make2(OP_ILT, DTYPE_I64, a, b);
}

sym sym_le(sym a, sym b) {
  return is_int(a) ? sym_not(sym_lt(b, a)) : make2(OP_LE, DTYPE_I64, a, b);
}

sym sym_eq(sym a, sym b) {
  if (!is_int(a)) return make_sorted(OP_EQ, DTYPE_I64, a, b);
  if (a == b) return sym_int(a->pool, 1);
  if (proves_lt(a, b) || proves_lt(b, a)) return sym_int(a->pool, 0);
  if (is_truth(a) && sym_is_const(b)) return b->value.i ? a : sym_not(a);
  return make_sorted(OP_IEQ, DTYPE_I64, a, b);
}

// Splits a into quotient * b + rest, where doing so keeps the meaning of a / b and a % b.
// With b = 0 both are 0, which only a position may ignore: its loop is then empty.
static void split(sym a, sym b, sym *quotient, sym *rest) {
  if (b->lo >= 1 || (b->lo == 0 && a->axes && sym_is_uniform(b))) {
    sym_divide_terms(a, b, quotient, rest);
    if (sym_is_const(b) || (*rest)->lo >= 0 || sym_proves_within(*rest, b)) return;
  }
  *quotient = sym_int(a->pool, 0);
  *rest = a;
}

// a = factor * x + r with 0 <= r < factor, and b = factor * d for a constant d.
typedef struct {
  sym factor, x, r, d;
} factoring;

static bool try_factor(sym a, sym b, sym factor, factoring *f) {
  *f = (factoring){factor, .d = sym_exact_div(b, factor)};
  if (!f->d || sym_is_int(factor, 1) || sym_is_int(f->d, 1)) return false;
  split(a, factor, &f->x, &f->r);
  return sym_proves_within(f->r, factor);
}

static bool find_common_factor(sym a, sym b, factoring *f) {
  if (!sym_is_uniform(b) || b->lo < 0 || (a->flags | b->flags) & SYM_MAY_WRAP) return false;
  polynomial p = sym_as_polynomial(&a), divisor = sym_as_polynomial(&b);
  if (divisor.count == 1 && !divisor.constant && divisor.coefs[0] > 1 &&
      try_factor(a, b, divisor.monomials[0], f))
    return true;
  for (int k = 0; !divisor.count && divisor.constant && k < p.count; k++)
    if (p.coefs[k] > 1 && try_factor(a, b, sym_int(a->pool, p.coefs[k]), f)) return true;
  return false;
}

static bool is_small_size(sym e) {
  return sym_is_uniform(e) && e->lo >= 0 && (!sym_is_const(e) || e->value.i <= INT32_MAX);
}

// (x / c + r) / d -> (x + c * r) / (c * d). NULL if a is not of that form.
static sym merge_divisions(sym a, sym divisor) {
  polynomial p = sym_as_polynomial(&a);
  if (p.count != 1 || p.coefs[0] != 1 || !sym_is_op(p.monomials[0], OP_FLOOR_DIV) ||
      (a->flags | divisor->flags) & SYM_MAY_WRAP)
    return NULL;
  sym x = p.monomials[0]->args[0], c = p.monomials[0]->args[1];
  if (!is_small_size(c) || !is_small_size(divisor) || (p.constant && c->lo == 0)) return NULL;
  return sym_div(sym_add(x, sym_scale(c, p.constant)), sym_mul(c, divisor));
}

sym sym_div(sym a, sym b) {
  if (sym_is_int(b, 1) || sym_is_int(a, 0)) return a;
  sym quotient, rest;
  split(a, b, &quotient, &rest);
  if (sym_proves_within(rest, b)) return quotient;
  factoring f;
  sym simpler = find_common_factor(rest, b, &f) ? sym_div(f.x, f.d) : merge_divisions(rest, b);
  return sym_add(quotient, simpler ? simpler : make2(OP_FLOOR_DIV, DTYPE_I64, rest, b));
}

sym sym_mod(sym a, sym b) {
  if (sym_is_int(b, 1) || sym_is_int(a, 0)) return sym_int(a->pool, 0);
  sym quotient, rest;
  split(a, b, &quotient, &rest);
  if (sym_proves_within(rest, b)) return rest;
  factoring f;
  if (find_common_factor(rest, b, &f)) return sym_add(sym_mul(f.factor, sym_mod(f.x, f.d)), f.r);
  return make2(OP_FLOOR_MOD, DTYPE_I64, rest, b);
}

sym sym_ceil_div(sym a, sym b) { return sym_div(sym_offset(sym_add(a, b), -1), b); }

sym sym_within(sym index, sym size) {
  return sym_and(sym_le(sym_int(index->pool, 0), index), sym_lt(index, size));
}

sym sym_not(sym a) { return sym_offset(sym_scale(a, -1), 1); }

sym sym_and(sym a, sym b) {
  if (a == b || sym_is_int(a, 0) || (sym_is_int(b, 1) && is_truth(a))) return a;
  if (sym_is_int(b, 0) || (sym_is_int(a, 1) && is_truth(b))) return b;
  return make_sorted(OP_AND, DTYPE_I64, a, b);
}

sym sym_or(sym a, sym b) {
  if (a == b || sym_is_int(b, 0) || (sym_is_int(a, 1) && is_truth(b))) return a;
  if (sym_is_int(a, 0) || (sym_is_int(b, 1) && is_truth(a))) return b;
  return make_sorted(OP_OR, DTYPE_I64, a, b);
}

sym sym_select(sym condition, sym yes, sym no) {
  if (sym_is_const(condition)) return condition->value.i ? yes : no;
  if (yes == no) return yes;
  if (condition->kind == SYM_SUM && sym_not(condition)->kind == SYM_APPLY)
    return sym_select(sym_not(condition), no, yes);
  if (sym_is_op(condition, OP_IEQ)) {
    sym a = condition->args[0], b = condition->args[1];
    if ((a == yes && b == no) || (a == no && b == yes)) return no;
  }
  return make(OP_SELECT, yes->type, 3, (sym[]){condition, yes, no});
}

// The integer that `e` is an exact float copy of, or NULL.
static sym exact_integer(sym e) {
  if (!sym_is_op(e, OP_CAST) || !is_int(e->args[0])) return NULL;
  int64_t limit = (int64_t)1 << (e->type == DTYPE_F32 ? 24 : 53);
  return e->args[0]->lo >= -limit && e->args[0]->hi <= limit ? e->args[0] : NULL;
}

sym sym_cast(sym a, dtype type) {
  type = dtype_widened(type);
  if (a->type == type) return a;
  if (exact_integer(a)) return sym_cast(exact_integer(a), type);
  return make(OP_CAST, type, 1, &a);
}

// Whether `size` already is the broadcast of `part` with something.
static bool absorbs(sym size, sym part, int effort) {
  if (size == part) return true;
  return effort && sym_is_op(size, OP_BROADCAST) &&
         (absorbs(size->args[0], part, effort - 1) || absorbs(size->args[1], part, effort - 1));
}

// Broadcasts are built only under the rule that their sizes are equal, or that one is 1.
static sym broadcast(sym a, sym b) {
  if (absorbs(a, b, 8) || sym_is_int(b, 1) || a->lo > 1) return a;
  if (absorbs(b, a, 8) || sym_is_int(a, 1) || b->lo > 1) return b;
  return make_sorted(OP_BROADCAST, DTYPE_I64, a, b);
}

sym sym_apply(scalar_op op, sym a, sym b) {
  switch (op) {
  case OP_ADD:
  case OP_IADD: return sym_add(a, b);
  case OP_SUB: return sym_sub(a, b);
  case OP_MUL:
  case OP_IMUL: return sym_mul(a, b);
  case OP_MIN:
  case OP_IMIN: return sym_min(a, b);
  case OP_MAX:
  case OP_IMAX: return sym_max(a, b);
  case OP_LT:
  case OP_ILT: return sym_lt(a, b);
  case OP_LE: return sym_le(a, b);
  case OP_EQ:
  case OP_IEQ: return sym_eq(a, b);
  case OP_FLOOR_DIV: return sym_div(a, b);
  case OP_FLOOR_MOD: return sym_mod(a, b);
  case OP_AND: return sym_and(a, b);
  case OP_OR: return sym_or(a, b);
  case OP_BROADCAST: return broadcast(a, b);
  case OP_TRUNC_DIV:
    if (a->lo >= 0 && b->lo >= 1) return sym_div(a, b);
    break;
  case OP_DIV:
    if (is_float(b, 1)) return a;
    break;
  case OP_POW:
    if (is_float(b, 1) || is_float(b, 2)) return is_float(b, 1) ? a : sym_mul(a, a);
    if (is_float(b, 3)) return sym_mul(a, sym_mul(a, a));
    break;
  case OP_FLOOR:
  case OP_CEIL:
  case OP_ROUND:
    if (sym_is_op(a, OP_CAST) && is_int(a->args[0])) return a;
    break;
  default: break;
  }
  return make(op, a->type, b ? 2 : 1, (sym[]){a, b});
}

// Integer addition, multiplication and exact division, in normal form.
#include "sym/node.h"

// Past these, an operation stays an opaque node, so that a hostile chain can't explode.
enum { MAX_TERMS = 64, MAX_DEGREE = 16 };

typedef struct {
  int count;
  sym monomials[2 * MAX_TERMS]; // in order of id
  int64_t coefs[2 * MAX_TERMS];
  int64_t constant;
} accumulator;

static int64_t wrapping_add(int64_t a, int64_t b) { return (int64_t)((uint64_t)a + (uint64_t)b); }
static int64_t wrapping_mul(int64_t a, int64_t b) { return (int64_t)((uint64_t)a * (uint64_t)b); }

polynomial sym_as_polynomial(const sym *e) {
  static const int64_t one = 1;
  if ((*e)->kind == SYM_CONST) return (polynomial){0, e, &one, (*e)->value.i};
  if ((*e)->kind == SYM_SUM)
    return (polynomial){(*e)->count, (*e)->args, (*e)->coefs, (*e)->value.i};
  return (polynomial){1, e, &one, 0};
}

// Points into `*monomial`, which must outlive the result.
static const sym *factors_of(const sym *monomial, int *count) {
  bool product = (*monomial)->kind == SYM_PRODUCT;
  *count = product ? (*monomial)->count : 1;
  return product ? (*monomial)->args : monomial;
}

// A NULL monomial is 1.
static void add_term(accumulator *sum, sym monomial, int64_t coef) {
  if (!monomial) {
    sum->constant = wrapping_add(sum->constant, coef);
    return;
  }
  int at = 0;
  while (at < sum->count && sum->monomials[at]->id < monomial->id) at++;
  if (at == sum->count || sum->monomials[at] != monomial) {
    for (int k = sum->count++; k > at; k--) {
      sum->monomials[k] = sum->monomials[k - 1];
      sum->coefs[k] = sum->coefs[k - 1];
    }
    sum->monomials[at] = monomial;
    sum->coefs[at] = 0;
  }
  sum->coefs[at] = wrapping_add(sum->coefs[at], coef);
}

static void add_polynomial(accumulator *sum, polynomial p, int64_t factor) {
  add_term(sum, NULL, wrapping_mul(p.constant, factor));
  for (int k = 0; k < p.count; k++) add_term(sum, p.monomials[k], wrapping_mul(p.coefs[k], factor));
}

static void clear(accumulator *sum) {
  sum->count = 0;
  sum->constant = 0;
}

static sym finish(sym_pool *pool, accumulator *sum) {
  int count = 0;
  for (int k = 0; k < sum->count; k++) {
    if (!sum->coefs[k]) continue;
    sum->monomials[count] = sum->monomials[k];
    sum->coefs[count++] = sum->coefs[k];
  }
  if (count == 0) return sym_int(pool, sum->constant);
  if (count == 1 && sum->coefs[0] == 1 && sum->constant == 0) return sum->monomials[0];
  return sym_intern(&(sym_node){pool, SYM_SUM, DTYPE_I64, .count = count, .args = sum->monomials,
                                .coefs = sum->coefs, .value.i = sum->constant});
}

static sym monomial_of(int count, const sym *factors) {
  if (count <= 1) return count ? factors[0] : NULL;
  return sym_intern(
      &(sym_node){factors[0]->pool, SYM_PRODUCT, DTYPE_I64, .count = count, .args = factors});
}

static int degree(polynomial p) {
  int most = 0;
  for (int k = 0, count; k < p.count; k++) {
    factors_of(&p.monomials[k], &count);
    most = (int)max64(most, count);
  }
  return most;
}

static sym multiply_monomials(sym a, sym b) {
  int na, nb, count = 0;
  const sym *fa = factors_of(&a, &na), *fb = factors_of(&b, &nb);
  sym merged[MAX_DEGREE];
  for (int i = 0, j = 0; i < na || j < nb;)
    merged[count++] = j == nb || (i < na && fa[i]->id < fb[j]->id) ? fa[i++] : fb[j++];
  return monomial_of(count, merged);
}

sym sym_int_add(sym a, sym b) {
  polynomial pa = sym_as_polynomial(&a), pb = sym_as_polynomial(&b);
  accumulator sum;
  clear(&sum);
  add_polynomial(&sum, pa, 1);
  add_polynomial(&sum, pb, 1);
  if (sum.count > MAX_TERMS) return sym_raw_apply(OP_IADD, DTYPE_I64, 2, (sym[]){a, b});
  return finish(a->pool, &sum);
}

sym sym_int_mul(sym a, sym b) {
  polynomial pa = sym_as_polynomial(&a), pb = sym_as_polynomial(&b);
  if (pa.count * pb.count + pa.count + pb.count > MAX_TERMS || degree(pa) + degree(pb) > MAX_DEGREE)
    return sym_raw_apply(OP_IMUL, DTYPE_I64, 2, (sym[]){a, b});
  accumulator sum;
  clear(&sum);
  add_polynomial(&sum, pb, pa.constant);
  for (int i = 0; i < pa.count; i++) {
    add_term(&sum, pa.monomials[i], wrapping_mul(pa.coefs[i], pb.constant));
    for (int j = 0; j < pb.count; j++)
      add_term(&sum, multiply_monomials(pa.monomials[i], pb.monomials[j]),
               wrapping_mul(pa.coefs[i], pb.coefs[j]));
  }
  return finish(a->pool, &sum);
}

sym sym_offset(sym a, int64_t amount) { return sym_int_add(a, sym_int(a->pool, amount)); }
sym sym_scale(sym a, int64_t factor) { return sym_int_mul(a, sym_int(a->pool, factor)); }

sym sym_product(sym_pool *pool, int count, const sym *factors) {
  sym product = sym_int(pool, 1);
  for (int k = 0; k < count; k++) product = sym_int_mul(product, factors[k]);
  return product;
}

// Whether monomial b divides monomial a, with the quotient. NULL is 1.
static bool divide_monomials(sym a, sym b, sym *quotient) {
  *quotient = a;
  if (!a || !b) return !b;
  int na, nb, count = 0, j = 0;
  const sym *fa = factors_of(&a, &na), *fb = factors_of(&b, &nb);
  sym left[MAX_DEGREE];
  for (int i = 0; i < na; i++) {
    if (j < nb && fa[i] == fb[j])
      j++;
    else
      left[count++] = fa[i];
  }
  if (j == nb) *quotient = monomial_of(count, left);
  return j == nb;
}

// The term of highest degree. The order is kept by multiplication, as long division needs.
static int leading_term(polynomial p) {
  int best = 0;
  for (int k = 1; k < p.count; k++) {
    int n, m;
    const sym *mine = factors_of(&p.monomials[k], &n), *its = factors_of(&p.monomials[best], &m);
    int at = 0;
    while (n == m && at < n - 1 && mine[at] == its[at]) at++;
    if (n != m ? n > m : mine[at]->id < its[at]->id) best = k;
  }
  return best;
}

void sym_divide_terms(sym a, sym b, sym *quotient, sym *rest) {
  *quotient = sym_int(a->pool, 0);
  *rest = a;
  if (sym_is_int(b, 0) || (a->flags | b->flags) & SYM_MAY_WRAP) return;
  polynomial divisor = sym_as_polynomial(&b);
  int lead = leading_term(divisor);
  sym lead_monomial = divisor.count ? divisor.monomials[lead] : NULL;
  int64_t lead_coef = divisor.count ? divisor.coefs[lead] : divisor.constant;
  for (int round = 0; round < MAX_TERMS && !((*rest)->flags & SYM_MAY_WRAP); round++) {
    sym left = *rest, part = NULL, monomial;
    polynomial p = sym_as_polynomial(&left);
    for (int k = 0; k < p.count && !part; k++)
      if (p.coefs[k] % lead_coef == 0 && divide_monomials(p.monomials[k], lead_monomial, &monomial))
        part = sym_scale(monomial ? monomial : sym_int(a->pool, 1), p.coefs[k] / lead_coef);
    if (!part && !divisor.count && floor_div(p.constant, lead_coef))
      part = sym_int(a->pool, floor_div(p.constant, lead_coef));
    if (!part) return;
    *quotient = sym_int_add(*quotient, part);
    *rest = sym_sub(left, sym_int_mul(part, b));
  }
}

sym sym_exact_div(sym a, sym b) {
  sym quotient, rest;
  sym_divide_terms(a, b, &quotient, &rest);
  return sym_is_int(rest, 0) && !sym_is_int(b, 0) ? quotient : NULL;
}

// The product of the factors of `monomial` that are uniform, or of those that are not.
static sym part_of(sym monomial, bool uniform) {
  int count, kept = 0;
  const sym *factors = factors_of(&monomial, &count);
  sym part[MAX_DEGREE];
  for (int k = 0; k < count; k++)
    if (sym_is_uniform(factors[k]) == uniform) part[kept++] = factors[k];
  return monomial_of(kept, part);
}

static sym raw(scalar_op op, sym a, sym b) {
  if (!a || sym_is_int(a, op == OP_IMUL)) return b;
  if (sym_is_int(b, op == OP_IMUL)) return a;
  return sym_raw_apply(op, DTYPE_I64, 2, (sym[]){a, b});
}

sym sym_as_operations(sym e) {
  polynomial p = sym_as_polynomial(&e);
  // Group 0 holds the uniform terms. Each other one is a varying monomial and its coefficient.
  sym varying[MAX_TERMS + 1] = {NULL}, coefs[MAX_TERMS + 1] = {sym_int(e->pool, p.constant)};
  int groups = 1;
  for (int k = 0; k < p.count; k++) {
    sym key = part_of(p.monomials[k], false), factor = part_of(p.monomials[k], true);
    sym coef = sym_scale(factor ? factor : sym_int(e->pool, 1), p.coefs[k]);
    int g = 0;
    while (g < groups && varying[g] != key) g++;
    varying[g] = key;
    coefs[g] = g < groups ? sym_int_add(coefs[g], coef) : coef;
    groups += g == groups;
  }
  sym sum = coefs[0];
  // In order of axes, so that sums of one form give the same operations.
  for (int done = 1; done < groups; done++) {
    int count, g = 1;
    for (int k = 2; k < groups; k++)
      if (coefs[k] && (!coefs[g] || varying[k]->axes < varying[g]->axes)) g = k;
    const sym *factors = factors_of(&varying[g], &count);
    sym term = coefs[g];
    for (int k = 0; k < count; k++) term = raw(OP_IMUL, term, factors[k]);
    sum = raw(OP_IADD, sum, term);
    coefs[g] = NULL;
  }
  return sum;
}

bool sym_split_axis(sym e, int axis, sym *stride, sym *rest) {
  polynomial p = sym_as_polynomial(&e);
  accumulator strides, others;
  clear(&strides);
  clear(&others);
  others.constant = p.constant;
  for (int k = 0; k < p.count; k++) {
    if (!sym_uses_axis(p.monomials[k], axis)) {
      add_term(&others, p.monomials[k], p.coefs[k]);
      continue;
    }
    int count, uses = 0;
    const sym *factors = factors_of(&p.monomials[k], &count);
    sym index = NULL, quotient;
    for (int f = 0; f < count; f++) {
      if (!sym_uses_axis(factors[f], axis)) continue;
      index = factors[f];
      uses++;
    }
    if (uses != 1 || index->kind != SYM_INDEX) return false;
    divide_monomials(p.monomials[k], index, &quotient);
    add_term(&strides, quotient, p.coefs[k]);
  }
  *stride = finish(e->pool, &strides);
  *rest = finish(e->pool, &others);
  return true;
}

bool sym_proves_multiple(sym a, int64_t factor) {
  polynomial p = sym_as_polynomial(&a);
  for (int k = 0; k < p.count; k++)
    if (p.coefs[k] % factor) return false;
  return p.constant % factor == 0;
}

// Rewrites that leave fewer instructions in a kernel's inner loop.
#include <math.h>

#include "cuda/emit.h"

static bool is_choice(sym e) {
  return sym_is_op(e, OP_SELECT) && sym_is_const(e->args[1]) && sym_is_const(e->args[2]);
}

// f(a truth value, constants) -> a choice of two constants. Masks are written so.
static sym fold_choices(sym_rewriter *rewriter, sym e) {
  if (sym_is_uniform(e)) return e;
  e = sym_rewriter_descend(rewriter, e);
  if (e->kind != SYM_APPLY || e->type == DTYPE_I64 || e->op == OP_SELECT) return e;
  sym first = e->args[0];
  if (e->op == OP_CAST && first->type == DTYPE_I64 && first->lo >= 0 && first->hi <= 1)
    return sym_select(first, sym_like(e, 1), sym_like(e, 0));
  for (int k = 0; k < e->count; k++) {
    sym choice = e->args[k];
    if (!is_choice(choice) || (e->count > 1 && !sym_is_const(e->args[1 - k]))) continue;
    return sym_select(choice->args[0], sym_replace(e, choice, choice->args[1]),
                      sym_replace(e, choice, choice->args[2]));
  }
  return e;
}

static bool stays(sym e, uint32_t moving) {
  return !(e->axes & moving) && !(e->flags & SYM_HAS_RESULT);
}

// Whether e is op(what moves, what stays).
static bool split(sym e, scalar_op op, uint32_t moving, sym *moves, sym *still) {
  if (!sym_is_op(e, op) || stays(e->args[0], moving) == stays(e->args[1], moving)) return false;
  int side = stays(e->args[0], moving);
  *moves = e->args[side];
  *still = e->args[1 - side];
  return true;
}

static bool is_scaled(sym e, uint32_t moving) {
  sym base, factor;
  return split(e, OP_MUL, moving, &base, &factor);
}

// Gathers the factors and terms that stay the same in the inner loop: (x * a + b) * c + d is one
// multiply-add. A first sum is kept, since it may be the mean that is taken from x.
static sym gather_factors(sym_rewriter *rewriter, sym e) {
  uint32_t moving = *(uint32_t *)rewriter->context;
  if (e->type != DTYPE_F32 || !(e->flags & SYM_HAS_DATA) || loop_needs_exact_arguments(e)) return e;
  e = sym_rewriter_descend(rewriter, e);
  if (sym_is_op(e, OP_DIV) && stays(e->args[1], moving) && !stays(e->args[0], moving)) {
    sym inverse = sym_apply(OP_DIV, sym_like(e, 1), e->args[1]);
    if (!sym_is_const(inverse) || isnormal((float)inverse->value.f))
      e = sym_mul(e->args[0], inverse);
  }
  sym inner, outer, scaled, term = NULL, base, factor;
  if (split(e, OP_ADD, moving, &inner, &outer) && split(inner, OP_ADD, moving, &scaled, &term) &&
      is_scaled(scaled, moving))
    return sym_add(scaled, sym_add(term, outer));
  if (!split(e, OP_MUL, moving, &inner, &outer)) return e;
  if (!split(inner, OP_ADD, moving, &scaled, &term)) scaled = inner, term = NULL;
  if (!split(scaled, OP_MUL, moving, &base, &factor)) return e;
  scaled = sym_mul(base, sym_mul(factor, outer));
  return term ? sym_add(scaled, sym_mul(term, outer)) : scaled;
}

sym cheapen(sym value, uint32_t moving, bool rough) {
  value = sym_rewrite(value, fold_choices, NULL);
  return rough ? sym_rewrite(value, gather_factors, &moving) : value;
}

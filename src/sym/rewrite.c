// Walks over expressions.
#include "sym/node.h"

// Bounds the stack. A rule may go on into other expressions, so their own depth does not.
enum { MAX_NESTING = 2000 };

sym sym_rebuild(sym e, const sym *args) {
  switch (e->kind) {
  case SYM_SUM: {
    sym sum = sym_int(e->pool, e->value.i);
    for (int k = 0; k < e->count; k++) sum = sym_add(sum, sym_scale(args[k], e->coefs[k]));
    return sum;
  }
  case SYM_PRODUCT: return sym_product(e->pool, e->count, args);
  case SYM_INDEX: return sym_index((int)e->value.i, args[0]);
  case SYM_LOAD: return sym_load(e->pool, e->source, (dtype)e->value.i, e->count, args);
  case SYM_CHECK: return sym_check(args[0], args[1], (int)e->value.i);
  default:
    if (e->op == OP_SELECT) return sym_select(args[0], args[1], args[2]);
    if (e->op == OP_CAST) return sym_cast(args[0], e->type);
    return sym_apply(e->op, args[0], e->count > 1 ? args[1] : NULL);
  }
}

sym sym_rewriter_descend(sym_rewriter *rewriter, sym e) {
  if (sym_is_op(e, OP_SELECT)) {
    sym condition = sym_rewriter_run(rewriter, e->args[0]);
    if (sym_is_const(condition))
      return sym_rewriter_run(rewriter, e->args[condition->value.i ? 1 : 2]);
  }
  sym few[MAX_RANK] = {0};
  sym *args = e->count <= MAX_RANK ? few : NEW(e->pool->arena, sym, e->count);
  bool changed = false;
  for (int k = 0; k < e->count; k++) {
    args[k] = sym_rewriter_run(rewriter, e->args[k]);
    changed |= args[k] != e->args[k];
  }
  return changed ? sym_rebuild(e, args) : e;
}

sym sym_rewriter_run(sym_rewriter *rewriter, sym e) {
  // A shallow expression is cheaper to rewrite again than to remember.
  bool remember = e->depth > 2;
  sym result = remember ? map_get(&rewriter->done, e) : NULL;
  if (result) return result;
  sym_spend(e->pool, 1);
  if (++e->pool->nesting > MAX_NESTING)
    fail(STATUS_UNSUPPORTED, "its sizes depend on each other more than %d deep", MAX_NESTING);
  result = rewriter->rule(rewriter, e);
  if (!result) result = sym_rewriter_descend(rewriter, e);
  e->pool->nesting--;
  if (remember) map_put(&rewriter->done, e, result);
  return result;
}

sym sym_rewrite(sym e, sym_rule *rule, void *context) {
  sym result = sym_rewriter_run(
      &(sym_rewriter){rule, context, {scratch_enter(&e->pool->scratch, e->pool->arena)}}, e);
  scratch_leave(&e->pool->scratch);
  return result;
}

static sym replace_rule(sym_rewriter *rewriter, sym e) {
  const sym *pair = rewriter->context;
  if (e == pair[0]) return pair[1];
  return e->depth <= pair[0]->depth ? e : NULL;
}

sym sym_replace(sym e, sym from, sym to) { return sym_rewrite(e, replace_rule, (sym[]){from, to}); }

static sym substitute_rule(sym_rewriter *rewriter, sym e) {
  const sym *index = rewriter->context;
  if (e->kind == SYM_INDEX) return index[e->value.i] ? index[e->value.i] : e;
  return e->axes ? NULL : e;
}

sym sym_substitute(sym e, const sym index[MAX_AXES]) {
  return sym_rewrite(e, substitute_rule, (void *)index);
}

typedef struct {
  sym_kind kind;
  sym_list *found;
} collector;

static sym collect_rule(sym_rewriter *rewriter, sym e) {
  collector *c = rewriter->context;
  if (c->kind == SYM_LOAD && !(e->flags & SYM_HAS_DATA)) return e;
  if (e->kind != c->kind) return NULL;
  sym_spend(e->pool, c->found->count / 64);
  EACH(known, *c->found)
    if (*known == e) return e;
  PUSH(e->pool->arena, *c->found, e);
  return NULL;
}

void sym_collect(sym e, sym_kind kind, sym_list *found) {
  sym_rewrite(e, collect_rule, &(collector){kind, found});
}

bool sym_mentions(sym e, sym variable) {
  sym_list found = {0};
  sym_collect(e, SYM_VAR, &found);
  EACH(v, found)
    if (*v == variable) return true;
  return false;
}

static sym cost_rule(sym_rewriter *rewriter, sym e) {
  if (sym_is_uniform(e) || e->kind == SYM_INDEX) return e;
  ++*(int *)rewriter->context;
  return NULL;
}

int sym_cost(sym e) {
  int cost = 0;
  sym_rewrite(e, cost_rule, &cost);
  return cost;
}

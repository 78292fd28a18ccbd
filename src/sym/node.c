// Hash-consing, and the leaves of expressions.
#include "sym/node.h"

enum { MAX_DEPTH = 1000, MAX_ARGS = 256, NEW_NODE_STEPS = 16 };

// Past this, sums and products of constants could leave the range of int64.
#define LARGEST_TAME_CONSTANT ((int64_t)1 << 40)

sym_pool *sym_pool_new(arena *a) {
  sym_pool *pool = NEW(a, sym_pool, 1);
  pool->arena = pool->interned.arena = a;
  pool->most_steps = INT64_MAX;
  return pool;
}

void sym_spend(sym_pool *pool, int64_t steps) {
  pool->steps += steps;
  if (pool->steps > pool->most_steps)
    fail(STATUS_UNSUPPORTED,
         "compiling it takes more than %lld steps, which is the limit for a graph of its size",
         (long long)pool->most_steps);
}

static bool is_huge(int64_t x) { return x > LARGEST_TAME_CONSTANT || x < -LARGEST_TAME_CONSTANT; }

static unsigned own_flags(const sym_node *e) {
  switch (e->kind) {
  case SYM_CONST: return e->type == DTYPE_I64 && is_huge(e->value.i) ? SYM_MAY_WRAP : 0;
  case SYM_VAR: return SYM_HAS_VAR | (e->pool->variables.items[e->value.i].late ? SYM_HAS_LATE : 0);
  case SYM_SUM:
    for (int k = 0; e->coefs && k < e->count; k++)
      if (is_huge(e->coefs[k])) return SYM_MAY_WRAP;
    return is_huge(e->value.i) ? SYM_MAY_WRAP : 0;
  case SYM_APPLY:
    return e->op == OP_RANDOM || e->op == OP_SHIFT_LEFT || e->op == OP_IPOW || e->op == OP_IADD ||
                   e->op == OP_IMUL
               ? SYM_MAY_WRAP
               : 0;
  case SYM_LOAD: return SYM_HAS_DATA | SYM_MAY_WRAP;
  case SYM_RESULT: return SYM_HAS_DATA | SYM_MAY_WRAP | SYM_HAS_RESULT;
  case SYM_CHECK: return SYM_HAS_CHECK;
  default: return 0;
  }
}

static void derive(sym_node *e) {
  e->flags = own_flags(e);
  e->axes = e->kind == SYM_INDEX ? 1U << e->value.i : 0;
  for (int k = 0; k < e->count; k++) {
    e->flags |= e->args[k]->flags;
    e->axes |= e->args[k]->axes;
    e->depth = (int)max64(e->depth, e->args[k]->depth + 1);
  }
  if (e->depth > MAX_DEPTH)
    fail(STATUS_UNSUPPORTED, "an expression is nested more than %d deep", MAX_DEPTH);
  sym_set_bounds(e);
}

sym sym_intern(const sym_node *wanted) {
  if (wanted->count > MAX_ARGS)
    fail(STATUS_UNSUPPORTED, "an expression has more than %d terms", MAX_ARGS);
  sym_pool *pool = wanted->pool;
  sym_spend(pool, 1 + wanted->count / 4);
  uint64_t key[3 + 2 * MAX_ARGS];
  size_t words = 0;
  key[words++] = wanted->kind | wanted->type << 8 | wanted->op << 16;
  key[words++] = (uint64_t)wanted->value.i;
  key[words++] = (uintptr_t)wanted->source;
  for (int k = 0; k < wanted->count; k++) {
    key[words++] = (uint64_t)wanted->args[k]->id;
    if (wanted->coefs) key[words++] = (uint64_t)wanted->coefs[k];
  }
  sym known = map_get_bytes(&pool->interned, key, words * sizeof *key);
  if (known) return known;

  sym_spend(pool, NEW_NODE_STEPS);
  arena *a = pool->arena;
  sym_node *e = arena_copy(a, wanted, 1, sizeof *e);
  e->args = arena_copy(a, wanted->args, (size_t)e->count, sizeof(sym));
  if (e->coefs) e->coefs = arena_copy(a, e->coefs, (size_t)e->count, sizeof(int64_t));
  e->id = pool->nodes.count;
  derive(e);
  PUSH(a, pool->nodes, e);
  map_put_bytes(&pool->interned, arena_copy(a, key, words, sizeof *key), words * sizeof *key, e);
  return e;
}

sym sym_raw_apply(scalar_op op, dtype type, int count, const sym *args) {
  return sym_intern(&(sym_node){args[0]->pool, SYM_APPLY, type, op, count, .args = args});
}

sym sym_constant(sym_pool *pool, dtype type, scalar value) {
  type = dtype_widened(type);
  if (type == DTYPE_F32) value.f = (float)value.f;
  return sym_intern(&(sym_node){pool, SYM_CONST, type, .value = value});
}

sym sym_int(sym_pool *pool, int64_t value) {
  return sym_constant(pool, DTYPE_I64, (scalar){.i = value});
}

sym sym_like(sym like, double value) {
  if (like->type == DTYPE_I64) return sym_int(like->pool, float_to_int(value));
  return sym_constant(like->pool, like->type, (scalar){.f = value});
}

sym sym_var(sym_pool *pool, sym_variable variable) {
  sym_spend(pool, pool->variables.count / 16);
  EACH(known, pool->variables)
    if (sym_same_key(known->key, variable.key)) return known->self;
  int number = pool->variables.count;
  PUSH(pool->arena, pool->variables, variable);
  sym e = sym_intern(&(sym_node){pool, SYM_VAR, variable.type, .value.i = number});
  pool->variables.items[number].self = e;
  return e;
}

sym sym_index(int axis, sym extent) {
  if (sym_is_int(extent, 1)) return sym_int(extent->pool, 0);
  return sym_intern(&(sym_node){extent->pool, SYM_INDEX, DTYPE_I64, .count = 1, .args = &extent,
                                .value.i = axis});
}

sym sym_load(sym_pool *pool, const void *source, dtype stored, int count, const sym *index) {
  return sym_intern(&(sym_node){pool, SYM_LOAD, dtype_widened(stored), .count = count,
                                .args = index, .value.i = stored, .source = source});
}

sym sym_check(sym index, sym size, int site) {
  if (sym_proves_within(index, size)) return index;
  if (index->hi < 0 && sym_proves_within(sym_add(index, size), size)) return sym_add(index, size);
  return sym_intern(&(sym_node){index->pool, SYM_CHECK, DTYPE_I64, .count = 2,
                                .args = (sym[]){index, size}, .value.i = site});
}

sym sym_result(sym_pool *pool, dtype type, int which) {
  return sym_intern(&(sym_node){pool, SYM_RESULT, .type = dtype_widened(type), .value.i = which});
}

// Every simplification, bound and proof, against plain evaluation of random expressions.
#include "sym/rules.h"
#include "sym/table.h"

#include "support.h"

enum { VARIABLES = 3, AXES = 2, POINTS = 12 };

// An expression, and what it should be at each point.
typedef struct {
  sym e;
  int64_t values[POINTS];
} sample;

typedef struct {
  arena arena;
  sym_pool *pool;
  sample leaves[VARIABLES + AXES];
} world;

static void start(world *w) {
  *w = (world){0};
  w->pool = sym_pool_new(&w->arena);
  for (int k = 0; k < VARIABLES; k++) {
    // The last is the extent of a loop, and so at least 1 wherever a position exists.
    w->leaves[k].e = sym_var(
        w->pool,
        (sym_variable){{KEY_AXIS, k}, &"abc"[k], .type = DTYPE_I64, .lo = k > 0, .hi = 1 << 20});
    for (int p = 0; p < POINTS; p++) w->leaves[k].values[p] = between(k > 0, p < 4 ? 2 : 20);
  }
  sample *fixed = &w->leaves[VARIABLES], *dynamic = fixed + 1;
  fixed->e = sym_index(0, sym_int(w->pool, 4));
  dynamic->e = sym_index(1, w->leaves[2].e);
  for (int p = 0; p < POINTS; p++) {
    fixed->values[p] = between(0, 3);
    dynamic->values[p] = between(0, w->leaves[2].values[p] - 1);
  }
}

static sample random_sample(world *w, int depth) {
  static const scalar_op ops[] = {
      OP_IADD,      OP_IADD, OP_IADD, OP_IMUL, OP_IMUL, OP_FLOOR_DIV, OP_FLOOR_DIV, OP_FLOOR_MOD,
      OP_TRUNC_DIV, OP_IMIN, OP_IMAX, OP_ILT,  OP_IEQ,  OP_AND,       OP_OR,        OP_SELECT};
  if (depth == 0 || between(0, 5) == 0) {
    if (between(0, 2)) return w->leaves[between(0, VARIABLES + AXES - 1)];
    sample constant = {sym_int(w->pool, between(-3, 8))};
    for (int p = 0; p < POINTS; p++) constant.values[p] = constant.e->value.i;
    return constant;
  }
  scalar_op op = ops[between(0, COUNT_OF(ops) - 1)];
  sample a = random_sample(w, depth - 1), b = random_sample(w, depth - 1), result;
  for (int p = 0; p < POINTS; p++) {
    // Positions are never divided by 0: such a divisor is an empty loop's extent, or breaks a rule.
    if (a.e->axes && !b.values[p] && op >= OP_FLOOR_DIV && op <= OP_TRUNC_DIV) return a;
    int64_t x = a.values[p], y = b.values[p];
    result.values[p] = op == OP_SELECT
                           ? (x == y ? 5 : y)
                           : scalar_apply(op, DTYPE_I64, DTYPE_I64, (scalar[]){{x}, {y}}).i;
  }
  result.e = op == OP_SELECT ? sym_select(sym_eq(a.e, b.e), sym_int(w->pool, 5), b.e)
                             : sym_apply(op, a.e, b.e);
  return result;
}

static int64_t evaluate(world *w, sym e, int point) {
  scalar variables[VARIABLES];
  for (int k = 0; k < VARIABLES; k++) variables[k].i = w->leaves[k].values[point];
  size_table table = {.slots.arena = &w->arena};
  int root = size_table_slot(&table, e);
  scalar *values = NEW(&w->arena, scalar, root + 1);
  for (int slot = 0; slot <= root; slot++) {
    sym part = table.steps.items[slot].expression;
    size_table_step(&table, slot, variables, values);
    if (part->kind == SYM_INDEX)
      values[slot].i = w->leaves[VARIABLES + part->value.i].values[point];
  }
  return values[root].i;
}

static void expect(world *w, bool holds, const char *what, sym e) {
  if (holds) return;
  text formula = {.arena = &w->arena};
  sym_format(&formula, e);
  fail_msg("%s: %s", what, text_string(&formula));
}

static void check_sample(world *w) {
  sample a = random_sample(w, 4), b = random_sample(w, 2);
  sym stride, rest, quotient = sym_exact_div(a.e, b.e);
  bool below = sym_proves_le(a.e, b.e), splits = sym_split_axis(a.e, 1, &stride, &rest);
  for (int p = 0; p < POINTS; p++) {
    int64_t x = a.values[p], y = b.values[p];
    expect(w, evaluate(w, a.e, p) == x, "wrong value", a.e);
    expect(w, evaluate(w, sym_as_operations(a.e), p) == x, "wrong operations", a.e);
    expect(w, a.e->lo <= x && x <= a.e->hi, "wrong bounds", a.e);
    expect(w, !below || x <= y, "wrong proof", sym_sub(b.e, a.e));
    expect(w, !quotient || evaluate(w, quotient, p) * y == x, "wrong quotient", a.e);
    expect(w,
           !splits ||
               evaluate(w, stride, p) * w->leaves[VARIABLES + 1].values[p] + evaluate(w, rest, p) ==
                   x,
           "wrong split", a.e);
  }
}

static void simplifying_keeps_the_value(void **state) {
  (void)state;
  for (int round = 0; round < 1000; round++) {
    world w;
    start(&w);
    for (int k = 0; k < 50; k++) check_sample(&w);
    arena_free(&w.arena);
  }
}

static void require_random_rule(void *argument) {
  world *w = argument;
  sample a = random_sample(w, 2), b = random_sample(w, 2);
  if (a.e->axes || b.e->axes) return;
  bool equal = a.values[0] == b.values[0], less = a.values[0] < b.values[0];
  rule_set rules = rules_new(w->pool, NULL, NULL);
  rules_require(&rules, (rule){equal  ? sym_eq(a.e, b.e)
                               : less ? sym_lt(a.e, b.e)
                                      : sym_le(b.e, a.e),
                               .reason = ""});
}

static void what_rules_teach_holds_wherever_they_do(void **state) {
  (void)state;
  for (int round = 0; round < 20000; round++) {
    world w;
    start(&w);
    for (int k = 0; k < 3; k++) assert_null(arena_try(require_random_rule, &w));
    for (int k = 0; k < VARIABLES; k++) {
      sym v = w.leaves[k].e;
      int64_t value = w.leaves[k].values[0];
      expect(&w, v->lo <= value && value <= v->hi && evaluate(&w, rules_resolve(v), 0) == value,
             "wrong fact", rules_resolve(v));
    }
    arena_free(&w.arena);
  }
}

static void an_index_survives_flattening_by_a_dynamic_size(void **state) {
  (void)state;
  world w;
  start(&w);
  sym size = w.leaves[2].e, outer = w.leaves[VARIABLES].e, inner = w.leaves[VARIABLES + 1].e;
  sym flat = sym_add(sym_mul(outer, size), inner);
  assert_ptr_equal(sym_div(flat, size), outer);
  assert_ptr_equal(sym_mod(flat, size), inner);
  arena_free(&w.arena);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(simplifying_keeps_the_value),
      cmocka_unit_test(what_rules_teach_holds_wherever_they_do),
      cmocka_unit_test(an_index_survives_flattening_by_a_dynamic_size),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

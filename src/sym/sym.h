// Symbolic expressions: sizes, indices, and the value of one element of a tensor.
//
// Expressions are immutable, simplified as they are built, and hash-consed: two are the same
// exactly when their pointers are equal. Integers are kept as polynomials over the other kinds.
// An expression has type I64, F32 or F64; a truth value is an I64 that is 0 or 1.
// Builders allocate, so they run under arena_try, on one thread per pool.
#ifndef PLIANT_SYM_SYM_H
#define PLIANT_SYM_SYM_H

#include "base/map.h"
#include "base/text.h"
#include "sym/scalar.h"

typedef const struct sym_node *sym;

typedef enum {
  SYM_CONST,
  SYM_VAR,     // variable value.i of the pool
  SYM_SUM,     // value.i + coefs[k] * args[k]; no argument is a constant or a sum
  SYM_PRODUCT, // of args; none is a constant, a sum or a product
  SYM_APPLY,   // op(args)
  SYM_INDEX,   // the position on loop axis value.i, from 0 to below args[0]
  SYM_LOAD,    // element args of `source`, whose kind the user of the pool knows
  SYM_CHECK,   // checked_index(args); a bad one gives 0 and fails the run, naming site value.i
  SYM_RESULT,  // result value.i of the enclosing reduction
} sym_kind;

enum {
  SYM_HAS_DATA = 1,  // reads a tensor
  SYM_HAS_CHECK = 2, // can fail the run
  SYM_HAS_VAR = 4,
  SYM_HAS_LATE = 8,  // uses a variable that is not known when a run starts
  SYM_MAY_WRAP = 16, // is not certain to behave as an unbounded integer does
  SYM_HAS_RESULT = 32,
};

// The most loop axes that an expression may use.
enum { MAX_AXES = 2 * MAX_RANK };

typedef struct sym_node {
  struct sym_pool *pool;
  sym_kind kind;
  dtype type;
  scalar_op op;
  int count;
  const sym *args;
  const int64_t *coefs;
  scalar value;
  const void *source;
  int id, depth;
  unsigned flags;
  uint32_t axes;  // the loop axes that it depends on, as bits
  int64_t lo, hi; // bounds of an integer; the extreme values stand for none
} sym_node;

// Tells variables apart, and is the same in every variant of a model. It is not a hash, because two
// variables that shared one would silently be taken as equal.
typedef struct {
  enum { KEY_SEED, KEY_AXIS, KEY_NODE, KEY_ANALYSIS } kind;
  int64_t owner, number, least; // such as an input and its axis, or a node and one of its variables
  dtype type;
} sym_key;

static inline bool sym_same_key(sym_key a, sym_key b) {
  return a.owner == b.owner && a.number == b.number && a.kind == b.kind && a.least == b.least &&
         a.type == b.type;
}

typedef struct {
  sym_key key;
  const char *name; // for formulas
  int input, axis;  // of an input axis; otherwise input is -1
  bool late;
  dtype type;
  int64_t lo, hi;
  sym self, equals; // `equals` is set once the rules fix it in terms of others
} sym_variable;

typedef struct sym_pool {
  arena *arena;
  scratch_arena scratch;
  map interned;
  LIST(sym_node *) nodes;
  LIST(sym_variable) variables;
  int64_t steps, most_steps; // of the work that has been done with it, and that may be
  int nesting;               // of the rewrites that are under way
} sym_pool;

// It starts with no limit on its steps.
sym_pool *sym_pool_new(arena *a);
// Counts work, in steps of about one expression built or visited. Fails past the pool's limit.
void sym_spend(sym_pool *pool, int64_t steps);

// Leaves.
sym sym_constant(sym_pool *pool, dtype type, scalar value);
sym sym_int(sym_pool *pool, int64_t value);
// A constant of the same type as `like`.
sym sym_like(sym like, double value);
// The variable with this key, which is made if it is new.
sym sym_var(sym_pool *pool, sym_variable variable);
sym sym_index(int axis, sym extent);
sym sym_load(sym_pool *pool, const void *source, dtype stored, int count, const sym *index);
sym sym_check(sym index, sym size, int site);
sym sym_result(sym_pool *pool, dtype type, int which);

// Arithmetic on two integers, or on two floats of one type.
sym sym_add(sym a, sym b);
sym sym_sub(sym a, sym b);
sym sym_mul(sym a, sym b);
sym sym_min(sym a, sym b);
sym sym_max(sym a, sym b);
sym sym_lt(sym a, sym b);
sym sym_le(sym a, sym b);
sym sym_eq(sym a, sym b);

// Integers only. Division and modulo round down.
sym sym_offset(sym a, int64_t amount);
sym sym_scale(sym a, int64_t factor);
sym sym_div(sym a, sym b);
sym sym_mod(sym a, sym b);
sym sym_ceil_div(sym a, sym b);
sym sym_product(sym_pool *pool, int count, const sym *factors);
// a / b if the polynomial b divides the polynomial a, else NULL.
sym sym_exact_div(sym a, sym b);

// Truth values.
sym sym_not(sym a);
sym sym_and(sym a, sym b);
sym sym_or(sym a, sym b);
// Whether 0 <= index < size.
sym sym_within(sym index, sym size);
sym sym_select(sym condition, sym yes, sym no);

sym sym_cast(sym a, dtype type);
// Any operation of the table. `b` is NULL for one of arity 1.
sym sym_apply(scalar_op op, sym a, sym b);

// The analyser does not see that a shape has as many sizes as its count says.
// NOLINTBEGIN(clang-analyzer-core.NullDereference)
static inline bool sym_is_const(sym e) { return e->kind == SYM_CONST; }
static inline bool sym_is_int(sym e, int64_t value) {
  return e->kind == SYM_CONST && e->type == DTYPE_I64 && e->value.i == value;
}
// NOLINTEND(clang-analyzer-core.NullDereference)
static inline bool sym_is_op(sym e, scalar_op op) { return e->kind == SYM_APPLY && e->op == op; }
static inline bool sym_uses_axis(sym e, int axis) {
  return (unsigned)axis < MAX_AXES && e->axes >> axis & 1;
}
// Whether it is the same for every element: a size, or a value derived from sizes.
static inline bool sym_is_uniform(sym e) {
  return !e->axes && !(e->flags & (SYM_HAS_DATA | SYM_HAS_CHECK));
}

// Proofs. False means "not known". They take every loop to run at least once.
bool sym_proves_le(sym a, sym b);
bool sym_proves_within(sym index, sym size);
bool sym_proves_multiple(sym a, int64_t factor);
// Recomputes every expression's bounds, after a variable's have narrowed.
void sym_refresh_bounds(sym_pool *pool);

// Rebuilds `e` from its leaves up. `rule` sees each node before its arguments, and returns its
// replacement, or NULL to go on into the arguments. It may call sym_rewriter_run on them itself.
typedef struct sym_rewriter sym_rewriter;
typedef sym sym_rule(sym_rewriter *rewriter, sym e);
struct sym_rewriter {
  sym_rule *rule;
  void *context;
  map done;
};
sym sym_rewriter_run(sym_rewriter *rewriter, sym e);
// `e` with its arguments rewritten.
sym sym_rewriter_descend(sym_rewriter *rewriter, sym e);
sym sym_rewrite(sym e, sym_rule *rule, void *context);

// The same kind of node as `e`, with other arguments.
sym sym_rebuild(sym e, const sym *args);
sym sym_replace(sym e, sym from, sym to);
// Replaces the position on each axis k by index[k], where that is not NULL.
sym sym_substitute(sym e, const sym index[MAX_AXES]);

typedef LIST(sym) sym_list;
// Adds to `found` each distinct part of `e` of this kind that it does not yet hold.
void sym_collect(sym e, sym_kind kind, sym_list *found);
bool sym_mentions(sym e, sym variable);
// How many distinct operations `e` does for each element.
int sym_cost(sym e);

// Splits e into stride * (position on axis) + rest, where neither uses the axis. False if it can't.
bool sym_split_axis(sym e, int axis, sym *stride, sym *rest);
// A sum or product as IADD and IMUL nodes, with uniform factors and terms grouped.
sym sym_as_operations(sym e);

// Appends `e` as a formula.
void sym_format(text *out, sym e);

#endif

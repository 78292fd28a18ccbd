// What the sizes of a call must satisfy, and what the compiler concludes from that.
//
// A requirement comes from an operator: a call that breaks it is refused. An assumption picks this
// variant of the model: a call that breaks it goes to another. Rules are checked in the order made,
// since each may have been simplified by the ones before it.
#ifndef PLIANT_SYM_RULES_H
#define PLIANT_SYM_RULES_H

#include "sym/sym.h"

typedef struct {
  sym holds;
  bool assumed;
  sym after;          // a late assumption that must be checked first, or NULL
  const char *origin; // the node that asked for it
  const char *reason; // completes "which ...", with {} for each of `shown`
  sym shown[2];
  sym usually; // of a broadcast: that its sizes are equal, which is how it is nearly always met
} rule;

typedef LIST(rule) rule_list;

// The values that variables had in a call that no variant covered.
typedef struct {
  sym_key key;
  scalar value;
} observation;

typedef LIST(observation) witness;

typedef struct rule_set {
  sym_pool *pool;
  rule_list list;
  map known;
  const witness *witness;
  // Of a region, whose code may not run: its own rules teach nothing, and only what is known
  // from the start can pick a variant, through these.
  struct rule_set *outer;
  bool shapes_from_data; // a rank or a branch has been guessed from data
  sym late_assumption;
  int facts; // how many times a variable has been narrowed or fixed
} rule_set;

static inline sym_variable *variable_of(sym e) { return &e->pool->variables.items[e->value.i]; }

rule_set rules_new(sym_pool *pool, const witness *w, rule_set *outer);

// Fails at once if the rule can never hold. Later expressions are simplified by it.
void rules_require(rule_set *rules, rule r);

// Assumes `condition` and returns true, unless it is known to be false for this variant. The caller
// then emits code that is right either way.
bool rules_prefer(rule_set *rules, sym condition, const char *origin);

// Whether `condition` holds in this variant; `guess` decides when there is no witness.
bool rules_decide(rule_set *rules, sym condition, bool guess, const char *origin);

// The value of `e` in this variant. With no witness for it, adds an assumption that never holds
// and fails with STATUS_ASSUMPTION: the variant then serves only to observe the value.
scalar rules_fix(rule_set *rules, sym e, const char *origin);

bool rules_assume_any(const rule_set *rules);

// Drops the rules that are checked late, before the model is imported again with the facts learned.
void rules_restart(rule_set *rules);

// `e` with each variable that the rules have fixed replaced by what it equals.
sym rules_resolve(sym e);

// Appends the rule's reason. `values` are the numbers to show, or NULL for formulas.
void rule_format_reason(text *out, const rule *r, const int64_t *values);

#endif

// A size table: expressions flattened once into steps, and evaluated for each call.
#ifndef PLIANT_SYM_TABLE_H
#define PLIANT_SYM_TABLE_H

#include "sym/sym.h"

typedef struct {
  sym expression;
  const int *args; // slots
} table_step;

// Start with `{.slots.arena = a}`.
typedef struct {
  map slots;
  LIST(table_step) steps;
  bool shallow; // uniform expressions are leaves, whose values its user gives
} size_table;

// The slot where `e` will be found, after those of its arguments. Adds it if it is new.
int size_table_slot(size_table *table, sym e);

// Sets values[slot] from the earlier slots, for a constant, a variable or an operation.
// Returns false if a sum or a product overflowed.
bool size_table_step(const size_table *table, int slot, const scalar *variables, scalar *values);

// Evaluates every slot of a table of uniform expressions. `values` has room for table->steps.count.
// Returns the first slot that overflowed, or the count. Safe to call from many threads.
int size_table_evaluate(const size_table *table, const scalar *variables, scalar *values);

// One uniform expression, evaluated in memory from `a`. It does not touch the pool.
scalar size_evaluate(arena *a, sym e, const scalar *variables);

// The value of an integer at typical sizes, to guide choices that are right either way.
// `position` has one entry per loop axis, or is NULL for all 0.
double sym_estimate(sym e, const int64_t *position);

#endif

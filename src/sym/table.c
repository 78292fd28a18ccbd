#include "sym/table.h"

int size_table_slot(size_table *table, sym e) {
  int slot = map_get_index(&table->slots, e);
  if (slot >= 0) return slot;
  int *args = NEW(table->slots.arena, int, e->count);
  for (int k = 0; k < e->count && !(table->shallow && sym_is_uniform(e)); k++)
    args[k] = size_table_slot(table, e->args[k]);
  slot = table->steps.count;
  PUSH(table->slots.arena, table->steps, (table_step){e, args});
  map_put_index(&table->slots, e, slot);
  return slot;
}

bool size_table_step(const size_table *table, int slot, const scalar *variables, scalar *values) {
  sym e = table->steps.items[slot].expression;
  const int *args = table->steps.items[slot].args;
  scalar result = e->value;
  bool overflow = false;
  if (e->kind == SYM_VAR) {
    result = variables[e->value.i];
  } else if (e->kind == SYM_SUM) {
    for (int k = 0; k < e->count; k++) {
      int64_t term;
      overflow |= __builtin_mul_overflow(e->coefs[k], values[args[k]].i, &term);
      overflow |= __builtin_add_overflow(result.i, term, &result.i);
    }
  } else if (e->kind == SYM_PRODUCT) {
    result.i = 1;
    for (int k = 0; k < e->count; k++)
      overflow |= __builtin_mul_overflow(result.i, values[args[k]].i, &result.i);
  } else if (e->kind == SYM_APPLY) {
    scalar operands[3] = {{0}};
    for (int k = 0; k < e->count; k++) operands[k] = values[args[k]];
    result = scalar_apply(e->op, e->args[0]->type, e->type, operands);
  }
  values[slot] = result;
  return !overflow;
}

int size_table_evaluate(const size_table *table, const scalar *variables, scalar *values) {
  int first_overflow = table->steps.count;
  for (int slot = 0; slot < table->steps.count; slot++)
    if (!size_table_step(table, slot, variables, values) && slot < first_overflow)
      first_overflow = slot;
  return first_overflow;
}

scalar size_evaluate(arena *a, sym e, const scalar *variables) {
  if (sym_is_const(e)) return e->value;
  size_table table = {.slots.arena = a};
  int slot = size_table_slot(&table, e);
  scalar *values = NEW(a, scalar, table.steps.count);
  size_table_evaluate(&table, variables, values);
  return values[slot];
}

static scalar typical(const sym_variable *v) {
  if (v->type != DTYPE_I64) return (scalar){.f = 1};
  return (scalar){.i = min64(max64(64, v->lo), v->hi)};
}

double sym_estimate(sym e, const int64_t *position) {
  if (sym_is_const(e)) return (double)e->value.i;
  size_table table = {.slots.arena = scratch_enter(&e->pool->scratch, e->pool->arena)};
  int root = size_table_slot(&table, e);
  scalar *values = NEW(table.slots.arena, scalar, table.steps.count);
  bool fits = true;
  for (int slot = 0; slot < table.steps.count; slot++) {
    const table_step *step = &table.steps.items[slot];
    sym part = step->expression;
    if (part->kind == SYM_VAR)
      values[slot] = typical(&e->pool->variables.items[part->value.i]);
    else if (part->kind == SYM_INDEX)
      values[slot].i = position ? position[part->value.i] : 0;
    else if (part->kind == SYM_LOAD || part->kind == SYM_CHECK) // data is taken to follow its place
      values[slot].i = part->count && part->type == DTYPE_I64 ? values[step->args[0]].i : 0;
    else
      fits &= size_table_step(&table, slot, NULL, values);
  }
  double estimate = fits ? (double)values[root].i : 0x1p63;
  scratch_leave(&e->pool->scratch);
  return estimate;
}

// Writes expressions as CUDA C++. Nothing from the model but numbers ever reaches the source.
#ifndef PLIANT_CUDA_EMIT_H
#define PLIANT_CUDA_EMIT_H

#include "plan/plan.h"

// One entry of the table that a call uploads.
typedef enum {
  ENTRY_SIZE,      // slot `number` of the size table
  ENTRY_MAGIC,     // the multiplier that divides by that slot
  ENTRY_BUFFER,    // the address of buffer `number`
  ENTRY_FLAG,      // the address where a bad index is reported
  ENTRY_LITERAL,   // `number` itself
  ENTRY_WEIGHTS,   // the address of the kernel's packed weights, until the build makes it a literal
  ENTRY_TILING,    // the choice of tiles for a product; the build sets `number`
  ENTRY_WORKSPACE, // the address where lane `number` joins the parts of split products
} entry_kind;

typedef struct {
  entry_kind kind;
  int64_t number;
} table_entry;

typedef LIST(table_entry) entry_list;

// A constant is written as one of these, its digits, and HOLE_END. share.c fills the hole, with the
// constant or with an entry of the table.
enum { HOLE_NUMBER = 1, HOLE_DIVISOR = 2, HOLE_END = 3 };

// Start with `{a, sizes, .out.arena = a}`. What varies between layers or calls is in the table, so
// that layers of one form share one kernel.
typedef struct {
  arena *arena;
  size_table *sizes;
  text out; // members of the kernel's struct
  entry_list entries;
  loop_buffers constants; // that the kernel loads from
} emitter;

// C++ for an entry of the table, for a uniform expression, and for a type.
const char *emit_entry(emitter *e, entry_kind kind, int64_t number);
const char *emit_uniform(emitter *e, sym value);
const char *emit_type(dtype widened);
// n / divisor, for an unsigned n and a uniform divisor that is not negative.
const char *emit_quotient(emitter *e, const char *n, sym divisor);

void emit_constant(emitter *e, const char *name, int64_t value);
// `name()`, for a uniform expression.
void emit_size(emitter *e, const char *name, sym value);
// `name_count()` and `seek_name(point, i)` for `count` axes from `first`, the last in steps of
// `step`.
void emit_seek(emitter *e, const char *name, const sym *extents, int first, int count,
               int64_t step);
// `prefetch_constants()`, for those that have been loaded so far.
void emit_prefetch(emitter *e);

// function.c
// `int64_t name(i)`, and `void name(i, uint32_t *out)`, which gives several values.
void emit_function(emitter *e, const char *name, sym value);
void emit_list(emitter *e, const char *name, const sym *values, int count);

// How a kernel calls a function of its elements: see kernels/common.cuh.
typedef struct {
  int axis, lanes;
  uint32_t moving;  // the axes that its inner loop walks
  int most_words;   // of loads that a thread may have in flight
  sym ragged;       // the extent of `axis`, if the last run of lanes may pass it
  int staged_words; // of loads that others may bring to shared memory for it
} call_form;

typedef struct {
  int fixed_bytes, loaded_words, staged_words, cost;
} function_needs;

// A struct that sets out[k * lanes + lane] to values[k]. They may be `rough`, as narrow values are.
function_needs emit_values(emitter *e, const char *name, call_form form, const sym *values,
                           int count, bool rough);
// The struct Store.
function_needs emit_stores(emitter *e, call_form form, const loop_kernel *k);

// cheapen.c
// The same value in fewer instructions. If `rough`, it may round differently.
sym cheapen(sym value, uint32_t moving, bool rough);

// Whether it is a scatter whose updates may be combined in any order, by one instruction.
static inline bool emit_is_atomic(const loop_kernel *k) {
  return k->kind == IR_SCATTER && k->node->op == OP_IMAX && k->node->type == DTYPE_I64;
}

#endif

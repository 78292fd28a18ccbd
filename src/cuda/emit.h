// Writes expressions as CUDA C++. Nothing from the model but numbers ever reaches the source.
#ifndef PLIANT_CUDA_EMIT_H
#define PLIANT_CUDA_EMIT_H

#include "plan/plan.h"

// One entry of the table that a call uploads.
typedef enum {
  ENTRY_SIZE,    // slot `number` of the size table
  ENTRY_MAGIC,   // the multiplier that divides by that slot
  ENTRY_BUFFER,  // the address of buffer `number`
  ENTRY_FLAG,    // the address where a bad index is reported
  ENTRY_LITERAL, // `number` itself: the address of packed weights, or the site of a check
} entry_kind;

typedef struct {
  entry_kind kind;
  int64_t number;
} table_entry;

typedef LIST(table_entry) entry_list;

// Start with `{a, sizes, .out.arena = a}`. What varies between layers or calls is in the table, so
// that layers of one shape share one kernel.
typedef struct {
  arena *arena;
  size_table *sizes;
  text out; // members of the kernel's struct
  entry_list entries;
} emitter;

// C++ for an entry of the table, and for a uniform expression.
const char *emit_entry(emitter *e, entry_kind kind, int64_t number);
const char *emit_uniform(emitter *e, sym value);
const char *emit_type(dtype widened);

// `int64_t name(i)`, or `name()` for an expression that is meant to be uniform.
void emit_function(emitter *e, const char *name, sym value);
void emit_size(emitter *e, const char *name, sym value);
// `void name(i, Bound *out)`, which gives several values.
void emit_list(emitter *e, const char *name, const sym *values, int count);

// `name_count()` and `seek_name(point, i)` for `count` axes from `first`, the last in steps of
// `step`.
void emit_seek(emitter *e, const char *name, const sym *extents, int first, int count,
               int64_t step);

// `value(i, result, out)` and `store(i, result)`, for `lanes` elements along `axis`.
void emit_value(emitter *e, sym value, int axis, int lanes);
void emit_stores(emitter *e, const loop_kernel *k, int lanes);

#endif

// A model's rules, solved for its input axes. For src/check only.
#ifndef PLIANT_CHECK_ANALYSIS_H
#define PLIANT_CHECK_ANALYSIS_H

#include "check/check.h"
#include "sym/range.h"

// One axis of one input. A dynamic one starts as a symbol of its own, and rules then fix it in
// terms of earlier ones. "2*T - 1 or 2*T" is held as 2*T - slack.
typedef struct {
  int input, axis;
  const onnx_dim *declared;
  sym variable, symbol; // the importer's and ours; NULL if it is static
  sym value;
  const char *origin;    // the node whose rule fixed it
  const char *frozen_by; // the node whose rule took its freedom to vary
  bool or_one;           // it may also be 1, by broadcasting
  int group;             // axes that rules tie together share this
  size_range range;      // of one that is still a symbol
} axis_facts;

typedef struct {
  sym holds;
  const char *origin;
} leftover_rule;

typedef struct {
  arena *arena;
  const onnx_model *model;
  const ir_module *module;
  LIST(axis_facts) axes;
  LIST(leftover_rule) leftovers; // those that fix no axis
  LIST(scalar *) samples;        // values of all variables that the symbols' ranges allow
  map values;                    // by importer's variable or symbol: what it equals
  bool strict;                   // else sizes that meet in a broadcast are taken to be equal
} analysis;

enum { SLACK = -2 }; // in place of a variable's input

// Per input, some of its axes as bits.
typedef uint32_t *axis_set;

static inline axis_set axis_set_new(const analysis *n) {
  return NEW(n->arena, uint32_t, n->model->graph.inputs.count);
}
static inline void axis_set_add(axis_set set, const axis_facts *x) {
  set[x->input] |= 1U << x->axis;
}
static inline bool axis_set_has(const uint32_t *set, const axis_facts *x) {
  return set[x->input] >> x->axis & 1;
}

static inline bool axis_set_is_empty(const analysis *n, const uint32_t *set) {
  EACH(x, n->axes)
    if (axis_set_has(set, x)) return false;
  return true;
}

// Imports the model with the static axes in `freed`, which may be NULL, made dynamic.
analysis *analysis_new(arena *a, const onnx_model *model, const uint32_t *freed);
// The same, or NULL if the model can't be imported like that.
analysis *analysis_try(arena *a, const onnx_model *model, const uint32_t *freed);

analysis *analysis_strict(const analysis *n);

axis_facts *analysis_axis(const analysis *n, int input, int axis);
static inline bool axis_is_symbol(const axis_facts *x) {
  return x->symbol && x->value == x->symbol;
}
static inline const char *axis_input_name(const analysis *n, const axis_facts *x) {
  return n->model->graph.inputs.items[x->input].name;
}
// One of the importer's sizes, in terms of the symbols.
sym analysis_size(const analysis *n, sym size);
const char *analysis_formula(const analysis *n, sym size);
bool analysis_same(const analysis *n, sym a, sym b);
bool analysis_mentions_only(sym e, sym symbol);
// Whether a size has a slack, and so is a range and not one formula.
bool analysis_is_range(sym size);
const onnx_node *analysis_node(const analysis *n, const char *name);

// A profile, by input. An input that a corner leaves out has a NULL shape there.
typedef struct {
  const given_shape **shapes[CORNERS]; // NULL for a corner that was not given
  axis_set conflicts;                  // static axes for which it has other sizes
} profile;

void report_finding(check_report *report, finding f);
// Lists axes by input, as "x axes 2, 3 and y axis 0", and adds their inputs to the finding.
const char *report_axes(const analysis *n, const uint32_t *set, finding *f);

// Each adds its findings.
profile check_read_profile(check_report *report, const analysis *n, const given_shapes *corners);
void check_corners(check_report *report, const analysis *n, const profile *p);
// Returns the static axes that are worth freeing and that can be.
axis_set check_frozen_axes(check_report *report, const analysis *n, const profile *p);
void check_declarations(check_report *report, const analysis *n);
void check_for_tensorrt(check_report *report, const analysis *n, const profile *p);
void check_fix(check_report *report, const onnx_model *original, const analysis *freed);

// Sets the importer's variables for a corner, and the symbols with them.
scalar *profile_variables(const analysis *n, const given_shape *const *shapes);

// Whether a declared shape is wrong. `names` holds the size of each dimension name met so far.
bool declaration_is_stale(const analysis *n, const onnx_value *value, map *names);
map declared_input_names(const analysis *n);
// Whether the graph rules out that two sizes are equal.
bool declared_sizes_contradict(const analysis *n, sym a, sym b);

#endif

// The shape doctor: what a model's shapes are and what is wrong with them, with no data and no GPU.
#ifndef PLIANT_CHECK_CHECK_H
#define PLIANT_CHECK_CHECK_H

#include "exec/context.h"

// A shape that the user gave. The name may hold one *.
typedef struct {
  const char *name;
  int rank;
  const int64_t *shape;
} given_shape;

enum { CORNERS = 3 }; // of a profile: min, opt, max

typedef LIST(given_shape) given_shapes;

typedef enum { SEVERITY_ERROR, SEVERITY_WARNING, SEVERITY_NOTE } severity;

// Most useful first: causes before their symptoms.
typedef enum {
  FINDING_MODEL,
  FINDING_STATIC_INPUT,
  FINDING_PINNED_AXIS,
  FINDING_FROZEN_AXIS,
  FINDING_PROFILE_CORNER,
  FINDING_SHARED_NAME,
  FINDING_DYNAMIC_RANK,
  FINDING_DATA_DEPENDENT,
  FINDING_TENSOR_VOLUME,
  FINDING_UNSUPPORTED_TYPE,
  FINDING_STALE_SHAPE,
  FINDING_NO_PROFILE,
  FINDING_KINDS,
} finding_kind;

typedef struct {
  finding_kind kind;
  severity severity;
  string_list inputs;
  const char *text, *fix;
  const char *tensorrt; // what TensorRT says in such a case, or NULL
} finding;

typedef struct {
  const char *formula;
  int64_t size; // -1 unless it is a constant
} reported_size;

typedef struct {
  const char *name;
  dtype type;
  int rank; // -1 if only a call can tell
  reported_size sizes[MAX_RANK];
} reported_tensor;

typedef struct {
  const char *text, *node;
} reported_rule;

typedef struct {
  const char *corner;
  exec_cost cost;
} reported_cost;

typedef struct {
  arena *arena;
  LIST(finding) findings;
  LIST(reported_tensor) inputs, outputs;
  LIST(reported_rule) rules;
  LIST(reported_cost) costs;
  string_list changes; // in the fixed model
  bytes fixed;
} check_report;

// These run under arena_try. `report` starts as `{a}`.
void check_model(check_report *report, const onnx_model *model, const given_shapes *corners,
                 bool fix);
// Records that the model can't be loaded at all.
void check_refuse(check_report *report, const char *reason);
bool check_is_ok(const check_report *report);
const char *check_format_text(const check_report *report);
const char *check_format_json(const check_report *report);

#endif

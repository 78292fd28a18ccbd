#include "ref/ref.h"

#include <math.h>

#include "sym/table.h"

typedef struct {
  const void *data;
  int64_t dims[MAX_RANK];
} tensor;

typedef struct {
  size_table table;
  scalar *values;
  tensor *tensors; // for the slots that load
  int root;
} evaluator;

typedef struct {
  const ir_node *node;
  ref_environment *environment;
  void *output;
  arena arena;
  evaluator *exprs;
  int64_t extents[MAX_AXES], position[MAX_AXES];
  scalar result; // the value of SYM_RESULT
  unsigned evaluations;
} job;

static int64_t size_of(job *j, sym e) {
  return size_evaluate(&j->arena, e, j->environment->variables).i;
}

static evaluator prepare(job *j, sym e) {
  evaluator ev = {.table.slots.arena = &j->arena};
  ev.root = size_table_slot(&ev.table, e);
  ev.values = NEW(&j->arena, scalar, ev.table.steps.count);
  ev.tensors = NEW(&j->arena, tensor, ev.table.steps.count);
  for (int slot = 0; slot < ev.table.steps.count; slot++) {
    sym part = ev.table.steps.items[slot].expression;
    if (sym_is_uniform(part))
      size_table_step(&ev.table, slot, j->environment->variables, ev.values);
    if (part->kind != SYM_LOAD) continue;
    const ir_node *x = ir_source(part);
    ev.tensors[slot].data =
        x->kind == IR_CONSTANT ? x->data : j->environment->data(j->environment->context, x);
    for (int k = 0; k < part->count; k++) ev.tensors[slot].dims[k] = size_of(j, x->shape.at[k]);
  }
  return ev;
}

static scalar load(const evaluator *ev, int slot) {
  const table_step *step = &ev->table.steps.items[slot];
  const tensor *t = &ev->tensors[slot];
  int64_t flat = 0;
  for (int k = 0; k < step->expression->count; k++) {
    int64_t i = ev->values[step->args[k]].i;
    if (i < 0 || i >= t->dims[k]) return (scalar){0};
    flat = flat * t->dims[k] + i;
  }
  return dtype_load(ir_source(step->expression)->type, t->data, flat);
}

// Expression `which` of the node, at the job's position.
static scalar value(job *j, int which) {
  stopper *stop = j->environment->stopper;
  if (stop && ++j->evaluations % 4096 == 0 && stop_poll(stop)) fail_with(stop_status(stop));
  evaluator *ev = &j->exprs[which];
  for (int slot = 0; slot <= ev->root; slot++) {
    const table_step *step = &ev->table.steps.items[slot];
    sym e = step->expression;
    scalar *v = &ev->values[slot];
    if (sym_is_uniform(e)) continue;
    if (e->kind == SYM_INDEX) {
      v->i = j->position[e->value.i];
    } else if (e->kind == SYM_LOAD) {
      *v = load(ev, slot);
    } else if (e->kind == SYM_RESULT) {
      *v = j->result;
    } else if (e->kind == SYM_CHECK) {
      v->i = checked_index(ev->values[step->args[0]].i, ev->values[step->args[1]].i);
      if (v->i < 0) j->environment->failed_site = (int)e->value.i + 1;
      v->i = max64(v->i, 0);
    } else {
      size_table_step(&ev->table, slot, NULL, ev->values);
    }
  }
  return ev->values[ev->root];
}

static int64_t points(const job *j, int first, int count) {
  int64_t total = 1;
  for (int k = first; k < first + count; k++) total *= j->extents[k];
  return total;
}

static void seek(job *j, int first, int count, int64_t flat) {
  for (int k = first + count - 1; k >= first; k--) {
    j->position[k] = flat % j->extents[k];
    flat /= j->extents[k];
  }
}

static scalar combine(const job *j, scalar a, scalar b) {
  dtype wide = dtype_is_float(j->node->type) ? DTYPE_F64 : DTYPE_I64;
  return scalar_apply(j->node->op, wide, wide, (scalar[]){a, b});
}

static scalar reduce(job *j) {
  const ir_node *x = j->node;
  scalar total = scalar_identity(x->op);
  for (int64_t r = 0, count = points(j, x->shape.count, x->reduced.count); r < count; r++) {
    seek(j, x->shape.count, x->reduced.count, r);
    if (x->kind == IR_REDUCE)
      total = combine(j, total, value(j, 0));
    else if (dtype_is_float(x->type))
      total.f += value(j, 0).f * value(j, 1).f;
    else
      total.i = (int64_t)((uint64_t)total.i + (uint64_t)value(j, 0).i * (uint64_t)value(j, 1).i);
  }
  return total;
}

void ref_normalize(ir_norm norm, double epsilon, double *row, int64_t length) {
  double center = norm == NORM_LAYER || norm == NORM_RMS ? 0 : -INFINITY, sum = 0;
  bool softmax = center != 0;
  for (int64_t i = 0; i < length && norm != NORM_RMS; i++)
    center = softmax ? fmax(center, row[i]) : center + row[i] / (double)length;
  for (int64_t i = 0; i < length; i++) {
    row[i] -= center;
    sum += softmax ? exp(row[i]) : row[i] * row[i];
  }
  for (int64_t i = 0; i < length; i++) {
    if (softmax)
      row[i] = norm == NORM_SOFTMAX ? exp(row[i]) / sum : row[i] - log(sum);
    else
      row[i] /= sqrt(sum / (double)length + epsilon);
  }
}

static void attend(job *j, double *weights, double *row) {
  int channel = j->node->shape.count - 1, key = channel + 1, inner = channel + 2;
  int64_t *at = j->position;
  for (at[key] = 0; at[key] < j->extents[key]; at[key]++) {
    j->result.f = 0;
    for (at[inner] = 0; at[inner] < j->extents[inner]; at[inner]++)
      j->result.f += value(j, 1).f * value(j, 2).f;
    weights[at[key]] = value(j, 0).f;
  }
  ref_normalize(NORM_SOFTMAX, 0, weights, j->extents[key]);
  for (int64_t k = 0; j->node->clears_nan && k < j->extents[key]; k++)
    if (isnan(weights[k])) weights[k] = 0;
  for (at[channel] = 0; at[channel] < j->extents[channel]; at[channel]++) {
    row[at[channel]] = 0;
    for (at[key] = 0; at[key] < j->extents[key]; at[key]++)
      row[at[channel]] += weights[at[key]] * value(j, 3).f;
  }
}

static void evaluate_rows(job *j) {
  const ir_node *x = j->node;
  int last = x->shape.count - 1;
  int64_t length = j->extents[last];
  double *row = NEW(&j->arena, double, length);
  double *weights = NEW(&j->arena, double, x->kind == IR_ATTENTION ? j->extents[last + 1] : 0);
  for (int64_t r = 0, rows = points(j, 0, last); r < rows; r++) {
    seek(j, 0, last, r);
    if (x->kind == IR_ATTENTION) {
      attend(j, weights, row);
    } else {
      for (int64_t *i = &j->position[last], k = 0; (*i = k) < length; k++) row[k] = value(j, 0).f;
      ref_normalize(x->norm, x->epsilon, row, length);
    }
    for (int64_t i = 0; i < length; i++)
      dtype_store(x->type, j->output, r * length + i, (scalar){.f = row[i]});
  }
}

static void evaluate_elements(job *j) {
  const ir_node *x = j->node;
  scalar v = {0};
  for (int64_t i = 0, count = points(j, 0, x->shape.count); i < count; i++) {
    seek(j, 0, x->shape.count, i);
    if (x->kind == IR_REDUCE || x->kind == IR_CONTRACT)
      v = reduce(j);
    else if (x->kind == IR_SCAN && j->position[x->shape.count - 1])
      v = combine(j, v, value(j, 0));
    else
      v = value(j, 0);
    dtype_store(x->type, j->output, i, v);
  }
}

static void scatter(job *j) {
  const ir_node *x = j->node;
  for (int64_t r = 0, count = points(j, x->shape.count, x->reduced.count); r < count; r++) {
    seek(j, x->shape.count, x->reduced.count, r);
    int64_t flat = 0;
    for (int k = 0; k < x->shape.count && flat >= 0; k++) {
      int64_t i = value(j, 2 + k).i;
      flat = i < 0 || i >= j->extents[k] ? -1 : flat * j->extents[k] + i;
    }
    if (flat < 0) continue;
    scalar update = value(j, 1);
    if (x->op) update = combine(j, dtype_load(x->type, j->output, flat), update);
    dtype_store(x->type, j->output, flat, update);
  }
}

static void run(void *argument) {
  job *j = argument;
  const ir_node *x = j->node;
  for (int k = 0; k < x->shape.count; k++) j->extents[k] = size_of(j, x->shape.at[k]);
  for (int k = 0; k < x->reduced.count; k++)
    j->extents[x->shape.count + k] = size_of(j, x->reduced.at[k]);
  for (int k = 0; k < x->shape.count; k++)
    if (!j->extents[k] && x->kind != IR_SCATTER) return; // however long its other axes are
  j->exprs = NEW(&j->arena, evaluator, x->exprs.count);
  for (int k = 0; k < x->exprs.count; k++) j->exprs[k] = prepare(j, x->exprs.items[k]);
  if (x->kind == IR_NORMALIZE || x->kind == IR_ATTENTION)
    evaluate_rows(j);
  else
    evaluate_elements(j);
  if (x->kind == IR_SCATTER) scatter(j);
}

status *ref_evaluate(const ir_node *x, ref_environment *environment, void *output) {
  job j = {x, environment, output};
  status *result = arena_try(run, &j);
  arena_free(&j.arena);
  return result;
}

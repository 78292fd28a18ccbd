// A tensor is sound if no size of it depends on the number of rows but at most one, and each of its
// elements is a formula that knows neither that number nor its own row, other than to load from the
// same row of sound tensors. Such an element has one value, whatever rows are beside it.
#include "check/rows.h"

#include <stdlib.h>

#include "onnx/import.h"

// The loop axes for a row, and for a place in it.
enum { ROW_AXIS = MAX_AXES - 1, PLACE_AXIS = MAX_AXES - 2 };
enum { MOST_EXPANSIONS = 64 };

// Where the rows lie in a tensor.
typedef struct {
  int axis;          // or -1 if all rows share the tensor
  sym width;         // of one row on that axis
  bool interleaved;  // a position is place * rows + row, not row * width + place
  const char *fault; // why the tensor is not sound, or NULL
} layout;

typedef struct {
  ir_module *module;
  sym row;
  map layouts; // by node
  map flaws;   // by expression; `sound` for none
  int expansions_left;
} prover;

static const sym_node sound;

static const layout *layout_of(const prover *p, const ir_node *x) {
  return map_get(&p->layouts, x);
}
static sym flaw(prover *p, sym e);

static bool stays_in_row(prover *p, sym position, const layout *l) {
  sym place = l->interleaved ? sym_exact_div(sym_sub(position, p->row), p->module->rows)
                             : sym_sub(position, sym_mul(p->row, l->width));
  return place && !flaw(p, place) && sym_proves_within(place, l->width);
}

static sym find_flaw(prover *p, sym e) {
  if (e->kind == SYM_VAR) return e == p->module->rows || variable_of(e)->late ? e : NULL;
  const layout *l = e->kind == SYM_LOAD ? layout_of(p, ir_source(e)) : NULL;
  if (l && l->fault) return e;
  for (int k = 0; k < e->count; k++) {
    bool across_rows = l && k == l->axis;
    if (across_rows && !stays_in_row(p, e->args[k], l)) return e;
    sym found = across_rows ? NULL : flaw(p, e->args[k]);
    if (found) return found;
  }
  return NULL;
}

// The part of `e` that makes it unsound, or NULL. A row's index has one: its extent.
static sym flaw(prover *p, sym e) {
  sym found = map_get(&p->flaws, e);
  if (!found) {
    found = find_flaw(p, e);
    map_put(&p->flaws, e, found ? found : &sound);
  }
  return found == &sound ? NULL : found;
}

static const char *blame(const prover *p, const char *origin, sym part) {
  const char *inherited = part->kind == SYM_LOAD ? layout_of(p, ir_source(part))->fault : NULL;
  const char *reason = part == p->module->seed ? "draws random numbers"
                       : part->kind == SYM_VAR && part != p->module->rows
                           ? "has a size or a branch that depends on data"
                           : "may mix rows";
  return inherited ? inherited : arena_printf(p->module->arena, "%s %s", origin, reason);
}

// An unsound map may have a sound use, as row numbers do that only serve to pick each row's own.
static sym expand_unsound(sym_rewriter *rewriter, sym e) {
  prover *p = rewriter->context;
  if (e->kind != SYM_LOAD) return e->flags & SYM_HAS_DATA ? NULL : e;
  const ir_node *x = ir_source(e);
  if (x->kind != IR_MAP || !layout_of(p, x)->fault || --p->expansions_left < 0) return NULL;
  ir_axes index = ir_load_index(sym_rewriter_descend(rewriter, e));
  return sym_rewriter_run(rewriter, ir_expand(x, &index));
}

static sym flaw_in_values(prover *p, const ir_node *x, const layout *l) {
  sym index[MAX_AXES] = {0};
  if (l->axis >= 0) {
    sym place = sym_index(PLACE_AXIS, l->width);
    index[l->axis] = l->interleaved ? sym_add(sym_mul(place, p->module->rows), p->row)
                                    : sym_add(sym_mul(p->row, l->width), place);
  }
  EACH(e, x->exprs) {
    sym value = sym_substitute(*e, index), found = flaw(p, value);
    p->expansions_left = x->padded ? 0 : MOST_EXPANSIONS;
    if (found && flaw(p, sym_rewrite(value, expand_unsound, p))) return found;
  }
  return NULL;
}

static sym flaw_in_sizes(prover *p, const ir_node *x, layout *l) {
  for (int k = 0; k < x->shape.count; k++) {
    sym found = flaw(p, x->shape.at[k]);
    if (!found) continue;
    l->width = sym_exact_div(x->shape.at[k], p->module->rows);
    if (l->axis >= 0 || !l->width || flaw(p, l->width)) return found;
    l->axis = k;
  }
  for (int k = 0; k < x->reduced.count; k++)
    if (flaw(p, x->reduced.at[k])) return flaw(p, x->reduced.at[k]);
  return NULL;
}

// Whether the kind of node joins elements of different rows, which its expressions do not show.
static bool joins_rows(const ir_node *x, int axis) {
  bool along_last = x->kind == IR_SCAN || x->kind == IR_NORMALIZE;
  return axis >= 0 && (x->kind == IR_SCATTER || (along_last && axis == x->shape.count - 1));
}

static void follow_graph(prover *p, const ir_graph *g, const ir_nodes *operands);

// Sound if every row takes the same trips, and each trip keeps the rows where they were.
static const char *fault_of_loop(prover *p, const ir_node *x) {
  const ir_control *control = x->control;
  const ir_graph *body = control->regions[0];
  map_put(&p->flaws, control->iteration, &sound);
  sym conditions[] = {control->trips, control->condition, body->condition};
  for (int k = 0; k < COUNT_OF(conditions); k++)
    if (flaw(p, conditions[k])) return blame(p, x->origin, flaw(p, conditions[k]));
  EACH(r, body->rules->list)
    if (flaw(p, r->holds)) return blame(p, r->origin, flaw(p, r->holds));
  follow_graph(p, body, &x->operands);
  for (int k = 0; k < control->carried; k++) {
    const layout *before = layout_of(p, body->inputs.items[k]),
                 *after = layout_of(p, body->outputs.items[k]);
    if (before->fault || after->fault) return before->fault ? before->fault : after->fault;
    if (before->interleaved != after->interleaved) return blame(p, x->origin, p->module->rows);
  }
  return NULL;
}

static layout of_yield(const prover *p, const ir_node *x) {
  const ir_node *owner = x->operands.items[0];
  if (layout_of(p, owner)->fault) return *layout_of(p, owner);
  int k = 0;
  while (owner->control->yields.items[k] != x) k++;
  return *layout_of(p, owner->control->regions[0]->outputs.items[k]);
}

// `given` is the layout of the tensor that a region's input or a yield stands for.
static layout follow(prover *p, const ir_node *x, layout given) {
  layout l = {-1, .interleaved = given.interleaved, .fault = given.fault};
  if (x->kind == IR_LOOP) l.fault = fault_of_loop(p, x);
  if (x->kind == IR_IF) l.fault = arena_printf(p->module->arena, "%s branches on data", x->origin);
  if (x->kind == IR_CALL)
    l.fault = arena_printf(p->module->arena, "%s is a custom operator", x->origin);
  if (l.fault) return l;
  sym found = flaw_in_sizes(p, x, &l);
  if (!found && (joins_rows(x, l.axis) || x->shape.count + x->reduced.count > PLACE_AXIS))
    found = p->module->rows;
  bool may_interleave = !found && l.axis >= 0 && !sym_is_int(l.width, 1);
  if (!found) found = flaw_in_values(p, x, &l);
  if (found && may_interleave) {
    l.interleaved = true;
    if (!flaw_in_values(p, x, &l)) found = NULL;
  }
  if (found) l.fault = blame(p, x->origin, found);
  return l;
}

static void follow_graph(prover *p, const ir_graph *g, const ir_nodes *operands) {
  int inputs = 0;
  EACH(node, g->nodes) {
    const ir_node *x = *node;
    layout given = x->kind == IR_YIELD ? of_yield(p, x) : (layout){0};
    if (x->kind == IR_INPUT && operands) given = *layout_of(p, operands->items[inputs++]);
    layout l = follow(p, x, given);
    map_put(&p->layouts, x, arena_copy(p->module->arena, &l, 1, sizeof l));
  }
}

static void require_rows_first(const prover *p, const ir_node *x, const char *role,
                               const char *name) {
  if (layout_of(p, x)->fault) fail(STATUS_UNSUPPORTED, "%s", layout_of(p, x)->fault);
  if (!x->shape.count || x->shape.at[0] != p->module->rows)
    fail(STATUS_UNSUPPORTED, "%s %s has no first axis for the batch", role, name);
}

rows_proof rows_prove(arena *a, const onnx_model *model) {
  ir_module *module = onnx_import_rows(a, model);
  const ir_graph *g = module->main;
  prover p = {module, sym_index(ROW_AXIS, module->rows), {a}, {a}};
  follow_graph(&p, g, NULL);
  if (!g->inputs.count) fail(STATUS_UNSUPPORTED, "the model has no inputs");
  for (int k = 0; k < g->inputs.count; k++)
    require_rows_first(&p, g->inputs.items[k], "input", model->graph.inputs.items[k].name);
  for (int k = 0; k < g->outputs.count; k++)
    require_rows_first(&p, g->outputs.items[k], "output", model->graph.outputs.items[k].name);

  rows_proof proof = {module, {.slots.arena = a}};
  EACH(r, g->rules->list) {
    if (r->holds->flags & SYM_HAS_LATE)
      fail(STATUS_UNSUPPORTED, "%s has a size that depends on data", r->origin);
    PUSH(a, proof.conditions, size_table_slot(&proof.sizes, r->holds));
  }
  if (!g->outputs.count) fail(STATUS_UNSUPPORTED, "the graph itself changes with the inputs");
  return proof;
}

bool rows_cover(const rows_proof *proof, const exec_tensor *inputs) {
  const sym_pool *pool = proof->module->pool;
  int steps = proof->sizes.steps.count;
  for (int k = 0; k < proof->module->main->inputs.count; k++)
    if (inputs[k].shape[0] < 1 || inputs[k].shape[0] != inputs[0].shape[0]) return false;
  scalar *variables = calloc((size_t)pool->variables.count + (size_t)steps, sizeof(scalar));
  if (!variables) return false;
  for (int k = 0; k < pool->variables.count; k++) {
    const sym_variable *v = &pool->variables.items[k];
    if (v->input >= 0) variables[k].i = inputs[v->input].shape[v->axis];
  }
  scalar *values = variables + pool->variables.count;
  bool holds = size_table_evaluate(&proof->sizes, variables, values) == steps;
  EACH(slot, proof->conditions) holds &= values[*slot].i != 0;
  free(variables);
  return holds;
}

// y[mask] = f(x[mask]) -> y = select(mask, f(x), y), where f takes each row alone.
// Exporters write it with NonZero, GatherND and ScatterND, whose count must be read back.
//
// Each tensor that has a row for every true element gets a twin with a row for every element.
#include "passes/passes.h"

// Rows that the mask leaves out are worked on too, so they must be short.
enum { LONGEST_ROW = 32 };
// Each takes a walk of the graph.
enum { MOST_SELECTIONS = 64 };

typedef struct {
  ir_node *scatter;
  sym value;
} assignment;

typedef struct {
  const ir_node *positions;
  sym variable, count, all; // `count` is that of the true elements
  sym recount;              // a variable that equals `count`, or NULL
  sym is_true;              // of the position on loop axis 1
  map twins;
  LIST(assignment) assignments;
  sym row, twin_row; // of the node at hand, or NULL
  bool fails;
} selection;

static bool uses_count(const selection *s, sym e) {
  return e && e->flags & SYM_HAS_LATE &&
         (sym_mentions(e, s->variable) || sym_mentions(e, s->recount));
}

static sym is_selected(const selection *s, sym row) {
  return sym_substitute(s->is_true, (sym[MAX_AXES]){[1] = row});
}

static sym load_of_twin(sym_rewriter *rewriter, sym load, ir_node *twin) {
  selection *s = rewriter->context;
  ir_axes index = ir_load_index(load);
  for (int k = 0; k < index.count; k++) {
    bool is_row = ir_source(load)->shape.at[k] == s->count;
    s->fails |= is_row && index.at[k] != s->row;
    index.at[k] = is_row && s->row ? s->twin_row : sym_rewriter_run(rewriter, index.at[k]);
  }
  bool is_formula =
      twin->kind == IR_MAP && !(twin->exprs.items[0]->flags & (SYM_HAS_DATA | SYM_HAS_CHECK));
  sym formula = is_formula ? ir_expand(twin, &index) : NULL;
  return formula && !ir_drops_checks(formula, &index) ? formula : ir_load(twin, &index);
}

static sym for_twin(sym_rewriter *rewriter, sym e) {
  selection *s = rewriter->context;
  s->fails |= e == s->row || (e->kind == SYM_VAR && uses_count(s, e));
  ir_node *twin = e->kind == SYM_LOAD ? map_get(&s->twins, e->source) : NULL;
  if (twin) return load_of_twin(rewriter, e, twin);
  if (e->kind != SYM_CHECK || !s->row) return NULL;
  // A row that is left out may hold any index.
  sym index = sym_rewriter_run(rewriter, e->args[0]), size = sym_rewriter_run(rewriter, e->args[1]);
  if (sym_proves_within(index, size)) return index;
  s->fails |= size->lo < 1;
  return sym_check(sym_select(is_selected(s, s->twin_row), index, sym_like(index, 0)), size,
                   (int)e->value.i);
}

// Sets the row of a node, if it has one. Returns its loop axis, or -1.
static int find_row(selection *s, const ir_node *x) {
  int axis = -1;
  for (int k = 0; k < x->shape.count + x->reduced.count; k++) {
    sym extent = k < x->shape.count ? x->shape.at[k] : x->reduced.at[k - x->shape.count];
    if (!uses_count(s, extent)) continue;
    s->fails |= extent != s->count || axis >= 0;
    axis = k;
  }
  s->row = axis < 0 ? NULL : sym_index(axis, s->count);
  s->twin_row = axis < 0 ? NULL : sym_index(axis, s->all);
  return axis;
}

static void add_twin(selection *s, const ir_node *x, int axis) {
  ir_axes row = x->shape;
  row.at[axis] = sym_like(s->all, 1);
  bool runs_along = x->kind == IR_SCAN || x->kind == IR_NORMALIZE;
  if ((runs_along ? axis == row.count - 1 : x->kind != IR_MAP && x->kind != IR_REDUCE) ||
      !ir_is_static(&row) || !ir_is_static(&x->reduced) ||
      (double)ir_static_size(&row) * (double)ir_static_size(&x->reduced) > LONGEST_ROW) {
    s->fails = true;
    return;
  }
  ir_node twin = *x;
  twin.shape.at[axis] = s->all;
  twin.exprs.items = (sym[]){sym_rewrite(x->exprs.items[0], for_twin, s)};
  map_put(&s->twins, x, ir_add(x->graph, twin));
}

// Each row must go back to its own place, and fill it.
static void add_assignment(selection *s, ir_node *x) {
  int rank = x->shape.count, masked = rank - (x->reduced.count - 1);
  ir_axes own = ir_positions(&x->shape, 0), leading = x->shape, from_own = {0};
  leading.count = (int)max64(masked, 0);
  s->fails |= masked < 1 || ir_size(s->all->pool, &leading) != s->all || x->op;
  if (s->fails) return;
  sym row = from_own.at[rank] = ir_flatten_index(s->all->pool, &leading, &own);
  for (int k = masked; k < rank; k++) {
    s->fails |= x->reduced.at[1 + k - masked] != x->shape.at[k];
    from_own.at[rank + 1 + k - masked] = own.at[k];
  }
  for (int k = 0; k < rank; k++)
    s->fails |=
        sym_substitute(sym_rewrite(x->exprs.items[2 + k], for_twin, s), from_own.at) != own.at[k];
  sym update = sym_substitute(sym_rewrite(x->exprs.items[1], for_twin, s), from_own.at);
  s->row = NULL;
  sym base = sym_rewrite(x->exprs.items[0], for_twin, s);
  PUSH(s->twins.arena, s->assignments,
       (assignment){x, sym_select(is_selected(s, row), update, base)});
}

static void visit(ir_node *x, void *argument) {
  selection *s = argument;
  if (x == s->positions) {
    sym row = sym_index(0, s->all);
    ir_node twin = {.kind = IR_MAP, .type = x->type, .shape = {1, {s->all}}, .exprs = {&row, 1}};
    map_put(&s->twins, x, ir_add(x->graph, twin));
    return;
  }
  int axis = find_row(s, x);
  if (s->fails) return;
  if (axis < 0)
    EACH(e, x->exprs) sym_rewrite(*e, for_twin, s);
  else if (axis < x->shape.count)
    add_twin(s, x, axis);
  else if (x->kind == IR_SCATTER && axis == x->shape.count)
    add_assignment(s, x);
  else
    s->fails = true;
  EACH(operand, x->operands) s->fails |= map_get(&s->twins, *operand) != NULL;
}

static sym with_one_count(const selection *s, sym e) {
  return e && s->recount ? sym_replace(e, s->recount, s->count) : e;
}

// If any element is true, no axis of the mask is empty.
static sym with_some_true(sym_rewriter *rewriter, sym e) {
  const selection *s = rewriter->context;
  if (e == s->count) return sym_offset(sym_index(0, s->all), 1);
  bool asks = sym_is_op(e, OP_ILT) && sym_is_int(e->args[0], 0) && e->args[1]->lo >= 0;
  return asks && sym_exact_div(s->all, e->args[1]) ? sym_like(e, 1) : NULL;
}

static bool holds_for_any_count(selection *s, const rule *r) {
  sym holds = with_one_count(s, r->holds);
  if (r->assumed) return sym_is_int(holds, 1);
  return sym_is_int(sym_replace(holds, s->count, sym_like(holds, 0)), 1) &&
         sym_is_int(sym_rewrite(holds, with_some_true, s), 1);
}

static bool is_about_count(const selection *s, const rule *r) {
  return uses_count(s, r->holds) || uses_count(s, r->shown[0]) || uses_count(s, r->shown[1]);
}

static void drop_count(const selection *s, ir_graph *g) {
  int kept = 0;
  EACH(r, g->rules->list) {
    r->after = with_one_count(s, r->after);
    if (!is_about_count(s, r)) g->rules->list.items[kept++] = *r;
  }
  g->rules->list.count = kept;
  kept = 0;
  EACH(x, g->nodes) {
    (*x)->after = with_one_count(s, (*x)->after);
    if ((*x)->kind != IR_READ || !uses_count(s, (*x)->operands.items[0]->variables[0]))
      g->nodes.items[kept++] = *x;
  }
  g->nodes.count = kept;
}

// The dynamo exporter also reads back the sum of the mask, whose running sum gives the `place`s.
static sym find_recount(const ir_graph *g, sym place, sym all) {
  sym running = sym_offset(place, 1);
  if (running->kind != SYM_LOAD || ir_source(running)->kind != IR_SCAN) return NULL;
  EACH(x, g->nodes) {
    const ir_node *sum = (*x)->kind == IR_READ ? (*x)->operands.items[0] : NULL;
    if (!sum || sum->kind != IR_REDUCE || sum->op != OP_IADD || sum->type != DTYPE_I64 ||
        ir_static_size(&sum->shape) != 1 || !ir_same_axes(&sum->reduced, &(ir_axes){1, {all}}))
      continue;
    ir_axes index = {0};
    index.at[sum->shape.count] = sym_index(0, all);
    if (ir_source(running)->exprs.items[0] == ir_expand(sum, &index)) return sum->variables[0];
  }
  return NULL;
}

static void try_selection(ir_graph *g, const ir_node *positions) {
  sym count = positions->shape.at[0], place = positions->exprs.items[2];
  if (!sym_is_op(count, OP_IMAX) || count->args[0]->kind != SYM_VAR || !sym_is_op(place, OP_SELECT))
    return;
  bool is_negated = sym_is_int(place->args[1], -1);
  sym all = positions->reduced.at[0];
  selection s = {positions,
                 count->args[0],
                 count,
                 all,
                 find_recount(g, place->args[1 + is_negated], all),
                 is_negated ? sym_not(place->args[0]) : place->args[0],
                 .twins.arena = g->module->arena};
  EACH(r, g->rules->list)
    if (is_about_count(&s, r) && !holds_for_any_count(&s, r)) return;
  pass_visit(g, visit, &s);
  EACH(output, g->outputs) s.fails |= map_get(&s.twins, *output) != NULL;
  if (!s.fails) {
    EACH(a, s.assignments) pass_become_map(a->scatter, a->value);
    drop_count(&s, g);
  }
  pass_remove_dead(g);
}

void pass_select_in_place(ir_graph *g) {
  if (g != g->module->main) return;
  ir_nodes found = {0};
  EACH(x, g->nodes) {
    if ((*x)->control) return; // a region may use the count unseen
    if ((*x)->lists_positions && found.count < MOST_SELECTIONS) PUSH(g->module->arena, found, *x);
  }
  EACH(positions, found) try_selection(g, *positions);
}

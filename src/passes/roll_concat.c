// Concat(f(slice 0 of x), f(slice 1 of x), ...) -> f once, over one more axis.
// A loop in the model's source, such as a group norm done group by group, is exported like this.
//
// The pieces are walked side by side. They may differ only in integers that go up in equal steps.
#include "passes/passes.h"

enum { FEWEST_PIECES = 3, MOST_PIECES = 256, DEEPEST = 32, PIECE_AXIS = MAX_AXES - 1 };

typedef struct {
  ir_graph *graph;
  int count, depth;
  sym piece;  // the position on the new axis
  map rolled; // by the nodes or the expressions of all the pieces
} roller;

static sym roll(roller *r, const sym *pieces);

static bool is_alike(const ir_node *a, const ir_node *b) {
  return a->kind == b->kind && a->type == b->type && a->op == b->op && a->norm == b->norm &&
         a->epsilon == b->epsilon && ir_same_axes(&a->shape, &b->shape) &&
         ir_same_axes(&a->reduced, &b->reduced);
}

// The nodes as one whose first axis counts them, or NULL.
static ir_node *roll_nodes(roller *r, const ir_node *const *nodes) {
  arena *a = r->graph->module->arena;
  size_t key_size = (size_t)r->count * sizeof *nodes;
  ir_node *known = map_get_bytes(&r->rolled, nodes, key_size);
  if (known) return known;
  const ir_node *first = nodes[0];
  bool simple = first->kind == IR_MAP || first->kind == IR_REDUCE || first->kind == IR_NORMALIZE;
  int axes = first->shape.count + first->reduced.count;
  if (!simple || first->shape.count == MAX_RANK || axes >= PIECE_AXIS || r->depth == DEEPEST)
    return NULL;
  sym *values = NEW(a, sym, r->count);
  for (int k = 0; k < r->count; k++) {
    if (!is_alike(nodes[k], first)) return NULL;
    values[k] = nodes[k]->exprs.items[0];
  }
  r->depth++;
  sym value = roll(r, values);
  r->depth--;
  if (!value) return NULL;

  ir_node node = {.kind = first->kind,
                  .type = first->type,
                  .shape = {1, {r->piece->args[0]}},
                  .reduced = first->reduced,
                  .exprs = {&value, 1},
                  .op = first->op,
                  .norm = first->norm,
                  .epsilon = first->epsilon};
  ir_axes shift = {0};
  for (int k = 0; k < axes; k++) {
    if (k < first->shape.count) ir_push(&node.shape, first->shape.at[k]);
    shift.at[k] =
        sym_index(k + 1, k < first->shape.count ? first->shape.at[k]
                                                : first->reduced.at[k - first->shape.count]);
  }
  shift.at[PIECE_AXIS] = sym_index(0, node.shape.at[0]);
  value = sym_substitute(value, shift.at);
  known = ir_add(r->graph, node);
  map_put_bytes(&r->rolled, nodes, key_size, known);
  return known;
}

static sym roll_load(roller *r, const sym *pieces, const sym *index) {
  const ir_node **nodes = NEW(r->graph->module->arena, const ir_node *, r->count);
  bool shared = true;
  for (int k = 0; k < r->count; k++)
    shared &= (nodes[k] = ir_source(pieces[k])) == ir_source(pieces[0]);
  ir_node *x = shared ? ir_source(pieces[0]) : roll_nodes(r, nodes);
  ir_axes at = {!shared, {r->piece}};
  for (int k = 0; k < pieces[0]->count; k++) ir_push(&at, index[k]);
  return x ? ir_load(x, &at) : NULL;
}

static sym roll_progression(const roller *r, const sym *pieces) {
  if (pieces[0]->type != DTYPE_I64 || pieces[1]->type != DTYPE_I64) return NULL;
  sym step = sym_sub(pieces[1], pieces[0]);
  if (!sym_is_uniform(step)) return NULL;
  for (int k = 2; k < r->count; k++)
    if (pieces[k] != sym_add(pieces[0], sym_scale(step, k))) return NULL;
  return sym_add(pieces[0], sym_mul(r->piece, step));
}

static sym roll_operation(roller *r, const sym *pieces) {
  sym first = pieces[0];
  if (first->kind != SYM_APPLY && first->kind != SYM_LOAD) return NULL;
  for (int k = 1; k < r->count; k++)
    if (pieces[k]->kind != first->kind || pieces[k]->op != first->op ||
        pieces[k]->type != first->type || pieces[k]->count != first->count)
      return NULL;
  sym args[MAX_RANK] = {0};
  for (int at = 0; at < first->count; at++) {
    sym *column = NEW(r->graph->module->arena, sym, r->count);
    for (int k = 0; k < r->count; k++) column[k] = pieces[k]->args[at];
    args[at] = roll(r, column);
    if (!args[at]) return NULL;
  }
  return first->kind == SYM_LOAD ? roll_load(r, pieces, args) : sym_rebuild(first, args);
}

// One expression in r->piece that gives each of the pieces, or NULL.
static sym roll(roller *r, const sym *pieces) {
  bool same = true;
  for (int k = 1; k < r->count; k++) same &= pieces[k] == pieces[0];
  size_t key_size = (size_t)r->count * sizeof *pieces;
  if (same) return pieces[0];
  sym result = map_get_bytes(&r->rolled, pieces, key_size);
  if (result) return result;
  result = roll_progression(r, pieces);
  if (!result) result = roll_operation(r, pieces);
  if (result) map_put_bytes(&r->rolled, pieces, key_size, result);
  return result;
}

static bool is_join(sym e) {
  return sym_is_op(e, OP_SELECT) && sym_is_op(e->args[0], OP_ILT) &&
         e->args[0]->args[0]->kind == SYM_INDEX && sym_is_const(e->args[0]->args[1]);
}

static void visit(ir_node *x, void *unused) {
  (void)unused;
  if (x->kind != IR_MAP || !is_join(x->exprs.items[0])) return;
  sym value = x->exprs.items[0], position = value->args[0]->args[0], width = NULL,
      extent = position->args[0];
  for (sym e = value; is_join(e) && e->args[0]->args[0] == position; e = e->args[1])
    width = e->args[0]->args[1];
  sym count = width && width->value.i > 0 ? sym_exact_div(extent, width) : NULL;
  if (!count || !sym_is_const(count) || count->value.i < FEWEST_PIECES ||
      count->value.i > MOST_PIECES)
    return;

  arena *a = x->graph->module->arena;
  roller r = {x->graph, (int)count->value.i, .piece = sym_index(PIECE_AXIS, count),
              .rolled.arena = a};
  int axis = (int)position->value.i;
  sym *pieces = NEW(a, sym, r.count);
  ir_axes index = {0};
  for (int k = 0; k < r.count; k++) {
    index.at[axis] = sym_add(sym_scale(width, k), sym_index(axis, width));
    pieces[k] = sym_substitute(value, index.at);
  }
  sym rolled = roll(&r, pieces);
  index.at[axis] = sym_mod(position, width);
  index.at[PIECE_AXIS] = sym_div(position, width);
  if (rolled) pass_become_map(x, sym_substitute(rolled, index.at));
}

void pass_roll_concat(ir_graph *g) { pass_visit(g, visit, NULL); }

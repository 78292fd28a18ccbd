// Orders a kernel's loops as memory is ordered, and merges those that need not be apart.
#include "loop/lowering.h"
#include "sym/table.h"

// Axes that play one role. They may be merged, and at least `least` of them must be left.
typedef struct {
  int axes[MAX_AXES];
  int count, least;
} group;

enum { SHORT_LOOP = 32 };
enum { BATCH, ROWS, COLUMN, TAPS, INNER, GROUPS };

typedef struct {
  sym_places places;
  sym_list bulk; // the addresses of the stores and the main load; empty for a product
  sym extents[MAX_AXES];
  group groups[GROUPS];
} nest;

static void add(nest *n, int role, int axis) {
  group *g = &n->groups[role];
  if (!sym_is_int(n->extents[axis], 1)) g->axes[g->count++] = axis;
}

// Two loops are one if every expression depends on them only through outer * extent + inner.
// An inner loop too short to fill a vector is merged as long as the bulk of the data does: a value
// per group, say, is then found by division.
static bool try_merge(nest *n, int outer, int inner) {
  sym_pool *pool = n->extents[inner]->pool;
  sym extent = sym_mul(n->extents[outer], n->extents[inner]);
  ir_axes merge = {0}, split = {0};
  merge.at[outer] = sym_int(pool, 0);
  merge.at[inner] = sym_index(inner, extent);
  split.at[inner] = sym_add(sym_mul(sym_index(outer, n->extents[outer]), n->extents[inner]),
                            sym_index(inner, n->extents[inner]));
  ir_axes divide = {0};
  divide.at[outer] = sym_div(merge.at[inner], n->extents[inner]);
  divide.at[inner] = sym_mod(merge.at[inner], n->extents[inner]);
  bool is_short = n->bulk.count && n->extents[inner]->hi < SHORT_LOOP && sym_is_const(extent);
  sym *merged = NEW(pool->arena, sym, n->places.count);
  for (int k = 0; k < n->places.count; k++) {
    merged[k] = sym_substitute(*n->places.items[k], merge.at);
    if (sym_substitute(merged[k], split.at) == *n->places.items[k]) continue;
    if (!is_short) return false;
    merged[k] = lower_tidy_loads(sym_substitute(*n->places.items[k], divide.at));
  }
  EACH(address, n->bulk)
    if (is_short && sym_substitute(sym_substitute(*address, merge.at), split.at) != *address)
      return false;
  for (int k = 0; k < n->places.count; k++) *n->places.items[k] = merged[k];
  EACH(address, n->bulk) *address = sym_substitute(*address, merge.at);
  n->extents[inner] = extent;
  return true;
}

static void merge_neighbours(nest *n, group *g) {
  int kept = 0;
  for (int k = 0; k < g->count; k++)
    if (k + 1 == g->count || !try_merge(n, g->axes[k], g->axes[k + 1]))
      g->axes[kept++] = g->axes[k];
  g->count = kept;
}

static void group_product(nest *n, const loop_kernel *k) {
  int column = k->shape.count - 1, inner = column + k->reduced.count;
  for (int axis = 0; axis < column; axis++) {
    bool batch = k->kind == IR_ATTENTION ? axis < column - 1 : k->batched >> axis & 1;
    add(n, batch ? BATCH : ROWS, axis);
  }
  add(n, COLUMN, column);
  for (int axis = column + 1; axis < inner; axis++) add(n, TAPS, axis);
  add(n, INNER, inner);
  n->groups[ROWS].least = n->groups[COLUMN].least = n->groups[INNER].least = 1;
  n->groups[TAPS].least = k->kind == IR_ATTENTION;
}

static void group_others(nest *n, const loop_kernel *k) {
  bool along = k->kind == IR_SCAN || k->kind == IR_NORMALIZE;
  sym load = lower_main_load(k->value ? k->value : k->stores.items[0].value, ~0U);
  arena *a = k->node->graph->module->arena;
  // The bounds of a window must stay affine.
  ir_window w;
  bool has_bounds = k->kind == IR_REDUCE && ir_match_window(k->node->op, k->value, &w) &&
                    w.margins.count && k->reduced.count > 1;
  EACH(store, k->stores)
    if (!has_bounds) PUSH(a, n->bulk, store->address);
  if (load && !has_bounds) PUSH(a, n->bulk, load->args[0]);
  int count = k->shape.count - along, order[MAX_AXES];
  // Updates to one place must be applied in their own order.
  lower_sort_axes(k->kind == IR_SCATTER ? sym_int(k->stores.items[0].address->pool, 0)
                                        : k->stores.items[0].address,
                  k->shape.at, 0, count, order);
  for (int d = 0; d < count; d++) add(n, ROWS, order[d]);
  if (along) add(n, COLUMN, count);
  n->groups[ROWS].least = along ? 1 : 2;
  n->groups[COLUMN].least = along;
  if (k->kind != IR_REDUCE) return;
  lower_sort_axes(load ? load->args[0] : sym_int(k->value->pool, 0), k->reduced.at, k->shape.count,
                  k->reduced.count, order);
  for (int d = 0; d < k->reduced.count; d++) add(n, TAPS, order[d]);
  n->groups[TAPS].least = 1;
}

static bool reduces_inner(const loop_kernel *k) {
  int result = k->shape.count - 1, term = result + k->reduced.count;
  sym load = lower_main_load(k->value, ~0U);
  return !load || lower_step(load->args[0], term, k->reduced.at[k->reduced.count - 1]) <=
                      lower_step(load->args[0], result, k->shape.at[result]);
}

void lower_arrange_axes(loop_kernel *k) {
  sym one = sym_int(k->stores.items[0].address->pool, 1);
  nest n = {loop_expressions(k)};
  for (int d = 0; d < k->shape.count; d++) n.extents[d] = k->shape.at[d];
  for (int d = 0; d < k->reduced.count; d++) n.extents[k->shape.count + d] = k->reduced.at[d];
  (k->kind == IR_CONTRACT || k->kind == IR_ATTENTION ? group_product : group_others)(&n, k);

  ir_axes renumber = {0};
  k->shape.count = k->reduced.count = 0;
  for (int role = 0; role < GROUPS; role++) {
    group *g = &n.groups[role];
    merge_neighbours(&n, g);
    ir_axes *axes = role < TAPS ? &k->shape : &k->reduced;
    for (int missing = g->count; missing < g->least; missing++) ir_push(axes, one);
    for (int d = 0; d < g->count; d++) {
      renumber.at[g->axes[d]] = sym_index(k->shape.count + k->reduced.count, n.extents[g->axes[d]]);
      ir_push(axes, n.extents[g->axes[d]]);
    }
  }
  if (k->shape.count + k->reduced.count > MAX_AXES)
    fail(STATUS_UNSUPPORTED, "%s needs too many loops", k->node->origin);
  EACH(place, n.places) **place = sym_substitute(**place, renumber.at);
  k->batch_axes = n.groups[BATCH].count;
  k->reduces_inner = k->kind == IR_REDUCE && reduces_inner(k);
}

#include "onnx/bundle.h"

ir_node *bundle_new(ir_graph *g, bundle b) {
  b.node = (ir_node){g, .origin = g->origin};
  return &((bundle *)arena_copy(g->module->arena, &b, 1, sizeof b))->node;
}

// Keeps in `b` what also holds for tensors of this rank and these sizes.
static void widen(bundle *b, int rank, const ir_axes *sizes) {
  if (rank == RANK_OPEN) return;
  if (b->rank == RANK_OPEN) {
    b->rank = rank;
    b->common = *sizes;
  }
  if (b->rank != rank || rank == RANK_MIXED) {
    b->rank = RANK_MIXED;
    b->common.count = 0;
  }
  // A size that a run sets may be another by the time that it is used.
  for (int k = 0; k < b->common.count; k++)
    if (b->common.at[k] != sizes->at[k] || (sizes->at[k] && sizes->at[k]->flags & SYM_HAS_LATE))
      b->common.at[k] = NULL;
}

ir_node *bundle_list(ir_graph *g, dtype type, ir_nodes items) {
  bundle b = {.items = items, .type = type, .rank = RANK_OPEN};
  sym_spend(g->module->pool, items.count);
  EACH(x, items) {
    if (bundle_of(*x) || (*x)->type != type)
      op_fail("its sequence can hold only tensors of type %s", dtype_name(type));
    widen(&b, (*x)->shape.count, &(*x)->shape);
  }
  return bundle_new(g, b);
}

const bundle *bundle_packed(op_context *c, const bundle *b) {
  if (b->values) return b;
  int count = b->items.count;
  ir_node **flat = NEW(c->arena, ir_node *, count), **rows = NEW(c->arena, ir_node *, count);
  sym zero = op_number(c, 0), width = op_number(c, MAX_RANK);
  for (int k = 0; k < count; k++) {
    ir_axes sizes = b->items.items[k]->shape;
    while (sizes.count < MAX_RANK) ir_push(&sizes, op_number(c, -1));
    flat[k] = op_flat(b->items.items[k]);
    rows[k] = ir_from_elements(c->graph, DTYPE_I64, AXES(op_number(c, 1), width), sizes.at);
  }
  bundle packed = *b;
  packed.items = (ir_nodes){0};
  packed.values =
      count ? *op_call(c, "Concat", "axis=0", count, flat) : op_zeros(c, b->type, AXES(zero));
  packed.shapes = count ? *op_call(c, "Concat", "axis=0", count, rows)
                        : op_zeros(c, DTYPE_I64, AXES(zero, width));
  return bundle_of(bundle_new(c->graph, packed));
}

ir_node *bundle_capture(scope *s, ir_node *outer) {
  bundle b = *bundle_of(outer);
  ir_node **parts[] = {&b.present, &b.content, &b.values, &b.shapes};
  for (int k = 0; k < COUNT_OF(parts); k++)
    if (*parts[k]) *parts[k] = scope_capture(s, *parts[k]);
  b.items = (ir_nodes){0};
  EACH(x, bundle_of(outer)->items) PUSH(s->graph->module->arena, b.items, scope_capture(s, *x));
  return bundle_new(s->graph, b);
}

void bundle_split(op_context *c, ir_node *x, ir_nodes *parts) {
  const bundle *b = bundle_of(x);
  if (!b) {
    PUSH(c->arena, *parts, x);
  } else if (b->is_optional) {
    PUSH(c->arena, *parts, b->present);
    bundle_split(c, b->content, parts);
  } else {
    b = bundle_packed(c, b);
    PUSH(c->arena, *parts, b->values);
    PUSH(c->arena, *parts, b->shapes);
  }
}

ir_node *bundle_join(ir_node *like, ir_node *const **parts) {
  ir_node *first = *(*parts)++;
  if (!bundle_of(like)) return first;
  bundle b = *bundle_of(like);
  if (b.is_optional) {
    b.present = first;
    b.content = bundle_join(b.content, parts);
  } else {
    b.items = (ir_nodes){0};
    b.values = first;
    b.shapes = *(*parts)++;
  }
  return bundle_new(first->graph, b);
}

ir_node *bundle_cover(ir_node *a, ir_node *b) {
  const bundle *x = bundle_of(a), *y = bundle_of(b);
  if (!x && !y) return a;
  if (!x || !y || x->is_optional != y->is_optional || x->type != y->type)
    op_fail("it mixes values of different kinds or types");
  bundle both = *x;
  if (x->is_optional)
    both.content = bundle_cover(x->content, y->content);
  else
    widen(&both, y->rank, &y->common);
  bool same =
      both.content == x->content && both.rank == x->rank && ir_same_axes(&both.common, &x->common);
  return same ? a : bundle_new(a->graph, both);
}

static bool is_optional(const ir_node *x) { return bundle_of(x) && bundle_of(x)->is_optional; }

ir_node *bundle_match(op_context *c, ir_node *x, const ir_node *like) {
  return is_optional(like) && !is_optional(x) ? OP(c, "Optional", "", x) : x;
}

// x W1 + b1, x W2 + b2, ... -> slices of x [W1 W2 ...] + [b1 b2 ...], which is one kernel that
// reads x once. The Q, K and V of attention are such products.
#include "passes/passes.h"

// Each piece starts at a multiple of this many columns, so that its rows stay aligned.
enum { ALIGNMENT = 8 };

// A constant as its elements' places: start + strides[k] * (the position on axis k).
typedef struct {
  const ir_node *constant;
  int64_t start, strides[MAX_AXES];
} strided;

typedef struct {
  ir_node *product, *result; // the result is the product, or the map that adds its bias
  sym read;                  // that map's load of the product
  strided weights, bias;
  int64_t first_column;
} piece;

typedef struct {
  LIST(piece) pieces;
  int64_t columns;
  ir_node *merged;
} group;

typedef struct {
  map readers; // by node: a list
  map uses;
  map groups; // by product
} merger;

// False unless `load` reads a constant of floats, at an address that is affine in `axes` alone.
static bool describe(sym load, const ir_axes *axes, strided *s) {
  ir_axes index = ir_load_index(load);
  if (ir_is_view(ir_source(load))) load = ir_expand(ir_source(load), &index);
  if (load->kind != SYM_LOAD || ir_source(load)->kind != IR_CONSTANT) return false;
  index = ir_load_index(load);
  s->constant = ir_source(load);
  for (int k = 0; k < index.count; k++)
    if (!sym_proves_within(index.at[k], s->constant->shape.at[k])) return false;
  sym flat = ir_flatten_index(load->pool, &s->constant->shape, &index);
  for (int k = 0; k < axes->count; k++) {
    // A step of the position may be a step of a polynomial in other axes.
    sym stride = sym_is_const(axes->at[k]) ? sym_int(load->pool, 0) : NULL, rest;
    if (!stride && axes->at[k]->kind == SYM_INDEX &&
        !sym_split_axis(flat, (int)axes->at[k]->value.i, &stride, &rest))
      return false;
    if (!stride) stride = sym_int(load->pool, 1);
    if (!sym_is_const(stride)) return false;
    s->strides[k] = stride->value.i;
    flat = sym_sub(flat, sym_mul(stride, axes->at[k]));
  }
  s->start = flat->value.i;
  return sym_is_const(flat);
}

static int64_t columns_of(const piece *p) {
  return p->product->shape.at[p->product->shape.count - 1]->value.i;
}

// A map that reads only some of the columns may have a bias for only those.
static bool covers(const strided *bias, int64_t columns) {
  int64_t last = bias->start + bias->strides[0] * (columns - 1);
  return min64(bias->start, last) >= 0 &&
         max64(bias->start, last) < ir_static_size(&bias->constant->shape);
}

static void find_bias(const merger *m, piece *p) {
  const ir_nodes *readers = map_get(&m->readers, p->product);
  ir_node *x = readers && map_get_index(&m->uses, p->product) == 1 ? readers->items[0] : NULL;
  if (!x || x->kind != IR_MAP || x->type != p->product->type ||
      !sym_is_op(x->exprs.items[0], OP_ADD))
    return;
  const sym *terms = x->exprs.items[0]->args;
  for (int side = 0; side < 2; side++) {
    sym read = terms[side], bias = terms[1 - side];
    strided found;
    if (read->kind != SYM_LOAD || ir_source(read) != p->product || bias->kind != SYM_LOAD ||
        ir_source(bias)->type != x->type ||
        !describe(bias, &(ir_axes){1, {read->args[read->count - 1]}}, &found) ||
        !covers(&found, columns_of(p)) ||
        ir_size(read->pool, &x->shape) != ir_size(read->pool, &p->product->shape))
      continue;
    p->result = x;
    p->read = read;
    p->bias = found;
  }
}

// An activation or a residual rides on its own product, and could not on a slice.
static bool has_epilogue(const merger *m, const ir_node *x) {
  const ir_nodes *readers = map_get(&m->readers, x);
  sym_pool *pool = x->graph->module->pool;
  if (!readers || map_get_index(&m->uses, x) >= MANY_USES) return true;
  EACH(reader, *readers) {
    const ir_node *y = *reader;
    if (y->kind == IR_MAP && !ir_is_view(y) && !pass_scaled_load(y, NULL) &&
        ir_size(pool, &y->shape) == ir_size(pool, &x->shape))
      return true;
  }
  return false;
}

static ir_axes weight_axes(const ir_node *x) {
  ir_axes shape = {1, {x->shape.at[x->shape.count - 1]}};
  for (int k = 0; k < x->reduced.count; k++) ir_push(&shape, x->reduced.at[k]);
  return shape;
}

static bool make_piece(const merger *m, ir_node *x, piece *p) {
  if (x->kind != IR_CONTRACT) return false;
  ir_axes shape = weight_axes(x), axes = ir_positions(&shape, x->shape.count - 1);
  *p = (piece){x, x};
  if (ir_static_size(&shape) <= 0 || !describe(x->exprs.items[1], &axes, &p->weights) ||
      p->weights.constant->type != x->type)
    return false;
  find_bias(m, p);
  return !has_epilogue(m, p->result);
}

static bool can_join(const ir_node *a, const ir_node *b) {
  return a->exprs.items[0] == b->exprs.items[0] && a->padded == b->padded && a->after == b->after &&
         a->shape.count == b->shape.count && ir_same_axes(&a->reduced, &b->reduced) &&
         !memcmp(a->shape.at, b->shape.at, (size_t)(a->shape.count - 1) * sizeof(sym));
}

static void find_groups(const ir_graph *g, merger *m) {
  arena *a = g->module->arena;
  map by_operand = {.arena = a};
  EACH(x, g->nodes) {
    piece p;
    if (!make_piece(m, *x, &p)) continue;
    group *siblings = map_get(&by_operand, (*x)->exprs.items[0]);
    if (!siblings || !can_join(siblings->pieces.items->product, *x)) siblings = NEW(a, group, 1);
    p.first_column = siblings->columns;
    siblings->columns += round_up(columns_of(&p), ALIGNMENT);
    PUSH(a, siblings->pieces, p);
    map_put(&by_operand, (*x)->exprs.items[0], siblings);
    map_put(&m->groups, *x, siblings);
  }
}

// Copies along the axes from `axis` on, where `to` has the strides `steps`.
static void copy(char *to, const int64_t *steps, const strided *from, int64_t at,
                 const ir_axes *shape, const int *order, int axis) {
  int64_t size = (int64_t)dtype_size(from->constant->type), k = order[axis],
          count = shape->at[k]->value.i;
  bool last = axis + 1 == shape->count, adjoin = last && steps[k] == 1 && from->strides[k] == 1;
  for (int64_t i = 0; i < (adjoin ? 1 : count); i++, to += steps[k] * size, at += from->strides[k])
    if (last)
      memcpy(to, (const char *)from->constant->data + at * size,
             (size_t)(adjoin ? count * size : size));
    else
      copy(to, steps, from, at, shape, order, axis + 1);
}

// The pieces' weights or biases side by side, read at `index`. They are laid out as the first is.
static sym joined(const group *siblings, bool biases, ir_axes shape, const ir_axes *index) {
  const piece *first = siblings->pieces.items;
  ir_graph *g = first->product->graph;
  int order[MAX_AXES] = {0};
  for (int k = 0; k < shape.count; k++) {
    int at = k;
    for (; at && first->weights.strides[order[at - 1]] < first->weights.strides[k]; at--)
      order[at] = order[at - 1];
    order[at] = k;
  }
  shape.at[0] = sym_int(g->module->pool, siblings->columns);
  ir_axes stored = {shape.count}, place = stored;
  int64_t steps[MAX_AXES] = {0}, total = 1, size = (int64_t)dtype_size(first->product->type);
  for (int k = shape.count - 1; k >= 0; total *= stored.at[k--]->value.i) {
    stored.at[k] = shape.at[order[k]];
    place.at[k] = index->at[order[k]];
    steps[order[k]] = total;
  }
  char *data = arena_alloc(g->module->arena, (size_t)total, (size_t)size);
  EACH(p, siblings->pieces) {
    const strided *from = biases ? &p->bias : &p->weights;
    shape.at[0] = sym_int(g->module->pool, columns_of(p));
    if (from->constant)
      copy(data + p->first_column * steps[0] * size, steps, from, from->start, &shape, order, 0);
  }
  return ir_load(ir_constant(g, first->product->type, &stored, data), &place);
}

static ir_node *merge(const group *siblings) {
  ir_node whole = *siblings->pieces.items->product;
  int last = whole.shape.count - 1;
  whole.shape.at[last] = sym_int(whole.graph->module->pool, siblings->columns);
  ir_axes shape = weight_axes(&whole), axes = ir_positions(&shape, last),
          own = ir_positions(&whole.shape, 0);
  ir_node *product = ir_contract(&whole.shape, &whole.reduced, whole.exprs.items[0],
                                 joined(siblings, false, shape, &axes), whole.padded);
  bool has_bias = false;
  EACH(p, siblings->pieces) {
    has_bias |= p->bias.constant != NULL;
    ir_collect_origins(p->product, &product->absorbed);
    ir_collect_origins(p->result, &product->absorbed);
  }
  if (!has_bias) return product;
  shape.count = 1;
  return ir_map(whole.graph, whole.type, &whole.shape,
                sym_add(ir_load(product, &own), joined(siblings, true, shape, &axes)));
}

static void visit(ir_node *x, void *argument) {
  group *siblings = map_get(&((merger *)argument)->groups, x);
  if (!siblings || siblings->pieces.count == 1 || siblings->merged) return;
  siblings->merged = merge(siblings);
  EACH(p, siblings->pieces) {
    ir_axes index = p->read ? ir_load_index(p->read) : ir_positions(&p->product->shape, 0);
    index.at[index.count - 1] = sym_offset(index.at[index.count - 1], p->first_column);
    pass_become_map(p->result, ir_load(siblings->merged, &index));
  }
}

void pass_merge_products(ir_graph *g) {
  arena *a = g->module->arena;
  merger m = {{.arena = a}, pass_count_uses(g), {.arena = a}};
  EACH(x, g->nodes) {
    ir_nodes sources = {0};
    ir_collect_sources(*x, &sources);
    EACH(source, sources) {
      if (!map_get(&m.readers, *source)) map_put(&m.readers, *source, NEW(a, ir_nodes, 1));
      PUSH(a, *(ir_nodes *)map_get(&m.readers, *source), *x);
    }
  }
  find_groups(g, &m);
  pass_visit(g, visit, &m);
}

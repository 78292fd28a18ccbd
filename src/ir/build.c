// The builders of nodes. They follow small tensors element by element, so that arithmetic on
// shapes becomes size expressions and never reaches a device.
#include "ir/ir.h"

static bool is_small(const ir_axes *shape) {
  int64_t size = ir_static_size(shape);
  return ir_is_static(shape) && size >= 0 && size <= MAX_TRACKED;
}

static sym_list one_expr(sym *e) { return (sym_list){e, 1, 1}; }

ir_node *ir_input(ir_graph *g, dtype type, const ir_axes *shape) {
  ir_node *x = ir_add(g, (ir_node){.kind = IR_INPUT, .type = type, .shape = *shape});
  PUSH(g->module->arena, g->inputs, x);
  return x;
}

ir_node *ir_constant(ir_graph *g, dtype type, const ir_axes *shape, const void *data) {
  ir_node *x =
      ir_add(g, (ir_node){.kind = IR_CONSTANT, .type = type, .shape = *shape, .data = data});
  if (!is_small(shape)) return x;
  int64_t size = ir_static_size(shape);
  sym *elements = NEW(g->module->arena, sym, size);
  for (int64_t k = 0; k < size; k++)
    elements[k] = sym_constant(g->module->pool, type, dtype_load(type, data, k));
  x->elements = elements;
  return x;
}

// Wraps an integer into the range of a narrower type.
static sym wrapped(ir_graph *g, dtype type, sym e) {
  if (dtype_is_float(type) || type == DTYPE_BOOL) return e;
  int64_t least = dtype_least(type), greatest = dtype_greatest(type);
  if (e->lo >= least && e->hi <= greatest) return e;
  if (sym_is_uniform(e) && !(e->flags & SYM_MAY_WRAP) && dtype_size(type) == 4) {
    sym fits = sym_and(sym_le(sym_int(e->pool, least), e), sym_le(e, sym_int(e->pool, greatest)));
    if (rules_prefer(g->rules, fits, g->origin)) return e;
  }
  return sym_offset(sym_and(sym_offset(e, -least), sym_int(e->pool, greatest - least)), least);
}

ir_node *ir_from_elements(ir_graph *g, dtype type, const ir_axes *shape, const sym *elements) {
  arena *a = g->module->arena;
  int64_t size = ir_static_size(shape);
  sym *kept = NEW(a, sym, size);
  bool constant = true;
  for (int64_t k = 0; k < size; k++) {
    kept[k] = wrapped(g, type, elements[k]);
    constant &= sym_is_const(kept[k]);
  }
  if (constant) {
    void *data = arena_alloc(a, (size_t)size, dtype_size(type));
    for (int64_t k = 0; k < size; k++) dtype_store(type, data, k, kept[k]->value);
    return ir_constant(g, type, shape, data);
  }
  ir_axes index = ir_positions(shape, 0);
  sym flat = ir_flatten_index(g->module->pool, shape, &index), value = kept[size - 1];
  for (int64_t k = size - 2; k >= 0; k--)
    value = sym_select(sym_lt(flat, sym_int(flat->pool, k + 1)), kept[k], value);
  ir_node *x = ir_add(
      g, (ir_node){.kind = IR_MAP, .type = type, .shape = *shape, .exprs = one_expr(&value)});
  x->elements = kept;
  return x;
}

static bool reads_only_tracked(sym value) {
  sym_list loads = {0};
  sym_collect(value, SYM_LOAD, &loads);
  EACH(load, loads)
    if (!ir_source(*load)->elements) return false;
  return true;
}

static sym fold_load(sym_rewriter *rewriter, sym e) {
  if (e->kind != SYM_LOAD) return e->flags & SYM_HAS_DATA ? NULL : e;
  ir_axes index = ir_load_index(sym_rewriter_descend(rewriter, e));
  return ir_at(ir_source(e), &index);
}

static ir_node *tracked_map(ir_graph *g, dtype type, const ir_axes *shape, sym value) {
  if (!is_small(shape) || (ir_static_size(shape) && !reads_only_tracked(value))) return NULL;
  sym *elements = NEW(g->module->arena, sym, ir_static_size(shape));
  for (int64_t k = 0; k < ir_static_size(shape); k++) {
    ir_axes index = ir_unflatten_index(shape, sym_int(value->pool, k));
    elements[k] = sym_rewrite(sym_substitute(value, index.at), fold_load, NULL);
    if (!sym_is_uniform(elements[k])) return NULL;
  }
  return ir_from_elements(g, type, shape, elements);
}

ir_node *ir_map(ir_graph *g, dtype type, const ir_axes *shape, sym value) {
  if (value->kind == SYM_LOAD) {
    ir_node *x = ir_source(value);
    ir_axes index = ir_positions(shape, 0);
    if (x->type == type && ir_same_axes(&x->shape, shape) && value == ir_load(x, &index)) return x;
  }
  ir_node *tracked = tracked_map(g, type, shape, value);
  if (tracked) return tracked;
  value = wrapped(g, type, value);
  return ir_add(
      g, (ir_node){.kind = IR_MAP, .type = type, .shape = *shape, .exprs = one_expr(&value)});
}

sym ir_unroll(scalar_op op, const ir_axes *reduced, int first, sym value) {
  sym result = NULL;
  for (int64_t k = 0; k < ir_static_size(reduced); k++) {
    ir_axes point = ir_unflatten_index(reduced, sym_int(value->pool, k)), index = {0};
    for (int axis = 0; axis < point.count; axis++) index.at[first + axis] = point.at[axis];
    sym term = sym_substitute(value, index.at);
    result = result ? sym_apply(op, result, term) : term;
  }
  return result ? result : sym_constant(value->pool, value->type, scalar_identity(op));
}

ir_node *ir_reduce(ir_graph *g, dtype type, scalar_op op, const ir_axes *shape,
                   const ir_axes *reduced, sym value) {
  int64_t terms = ir_static_size(reduced);
  if (terms == 0 || terms == 1 ||
      (is_small(shape) && is_small(reduced) && reads_only_tracked(value)))
    return ir_map(g, type, shape, ir_unroll(op, reduced, shape->count, value));
  return ir_add(g, (ir_node){.kind = IR_REDUCE,
                             .type = type,
                             .shape = *shape,
                             .reduced = *reduced,
                             .exprs = one_expr(&value),
                             .op = op});
}

ir_node *ir_spread(ir_node *sum, sym items, sym spread) {
  ir_axes own = ir_positions(&sum->shape, 0);
  return ir_add(sum->graph, (ir_node){.kind = IR_SPREAD,
                                      .type = sum->type,
                                      .shape = sum->shape,
                                      .reduced = sum->reduced,
                                      .exprs = {(sym[]){ir_load(sum, &own), items, spread}, 3}});
}

static ir_node *along_last_axis(ir_node *x, ir_node node) {
  ir_axes index = ir_positions(&x->shape, 0);
  sym value = ir_at(x, &index);
  node.type = x->type;
  node.shape = x->shape;
  node.exprs = one_expr(&value);
  return ir_add(x->graph, node);
}

ir_node *ir_scan(scalar_op op, ir_node *x) {
  return along_last_axis(x, (ir_node){.kind = IR_SCAN, .op = op});
}

ir_node *ir_normalize(ir_node *x, int axis, ir_norm norm, double epsilon) {
  int last = x->shape.count - 1;
  ir_node node = {.kind = IR_NORMALIZE, .norm = norm, .epsilon = epsilon};
  return ir_move_axis(along_last_axis(ir_move_axis(x, axis, last), node), last, axis);
}

ir_node *ir_scatter(ir_node *base, scalar_op op, const ir_axes *domain, const ir_axes *index,
                    sym update) {
  ir_axes own = ir_positions(&base->shape, 0);
  sym exprs[2 + MAX_AXES] = {ir_at(base, &own), update};
  for (int k = 0; k < index->count; k++) exprs[2 + k] = index->at[k];
  return ir_add(base->graph, (ir_node){.kind = IR_SCATTER,
                                       .type = base->type,
                                       .shape = base->shape,
                                       .reduced = *domain,
                                       .exprs = {exprs, 2 + index->count},
                                       .op = op});
}

ir_node *ir_contract(const ir_axes *shape, const ir_axes *reduced, sym a, sym b, uint32_t padded) {
  ir_node *x = ir_source(a);
  return ir_add(x->graph, (ir_node){.kind = IR_CONTRACT,
                                    .type = x->type,
                                    .shape = *shape,
                                    .reduced = *reduced,
                                    .exprs = {(sym[]){a, b}, 2},
                                    .padded = padded});
}

ir_node *ir_transpose(ir_node *x, const int *order) {
  ir_axes shape = {0}, index = {x->shape.count};
  for (int k = 0; k < x->shape.count; k++) {
    ir_push(&shape, x->shape.at[order[k]]);
    index.at[order[k]] = sym_index(k, shape.at[k]);
  }
  return ir_map(x->graph, x->type, &shape, ir_at(x, &index));
}

ir_node *ir_move_axis(ir_node *x, int from, int to) {
  int order[MAX_RANK] = {0};
  for (int k = 0, next = 0; k < x->shape.count; k++) {
    next += k != to && next == from;
    order[k] = k == to ? from : next++;
  }
  return ir_transpose(x, order);
}

// Splits both shapes into the shortest runs of axes with equal sizes, so that an axis which the
// reshape leaves alone keeps a plain index.
ir_node *ir_reshape(ir_node *x, const ir_axes *shape) {
  sym_pool *pool = x->graph->module->pool;
  ir_axes position = ir_positions(shape, 0), index = {0};
  for (int from = 0, to = 0; from < x->shape.count;) {
    ir_axes source = {0}, target = {0}, part = {0};
    while (from < x->shape.count) {
      ir_push(&source, x->shape.at[from++]);
      sym size = ir_size(pool, &source);
      int end = to;
      while (end < shape->count && sym_product(pool, end - to, shape->at + to) != size) end++;
      bool matched = sym_product(pool, end - to, shape->at + to) == size;
      if (!matched && from < x->shape.count) continue;
      for (end = from < x->shape.count ? end : shape->count; to < end; to++) {
        ir_push(&target, shape->at[to]);
        ir_push(&part, position.at[to]);
      }
      break;
    }
    ir_axes found = ir_unflatten_index(&source, ir_flatten_index(pool, &target, &part));
    for (int k = 0; k < found.count; k++) ir_push(&index, found.at[k]);
  }
  return ir_map(x->graph, x->type, shape, ir_at(x, &index));
}

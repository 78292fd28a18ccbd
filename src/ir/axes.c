// Shapes, indices and loads.
#include "ir/ir.h"

// An expression that reads no tensor is recomputed at each use if it costs no more than this.
enum { CHEAP = 12 };

void ir_push(ir_axes *axes, sym e) {
  if (axes->count == MAX_AXES) fail(STATUS_UNSUPPORTED, "it needs more than %d loops", MAX_AXES);
  axes->at[axes->count++] = e;
}

ir_axes ir_positions(const ir_axes *shape, int first) {
  if (first + shape->count > MAX_AXES)
    fail(STATUS_UNSUPPORTED, "it needs more than %d loops", MAX_AXES);
  ir_axes index = {0};
  for (int k = 0; k < shape->count; k++) ir_push(&index, sym_index(first + k, shape->at[k]));
  return index;
}

sym ir_size(sym_pool *pool, const ir_axes *shape) {
  return sym_product(pool, shape->count, shape->at);
}

int64_t ir_static_size(const ir_axes *shape) {
  for (int k = 0; k < shape->count; k++)
    if (sym_is_int(shape->at[k], 0)) return 0;
  int64_t size = 1;
  for (int k = 0; k < shape->count; k++)
    if (!sym_is_const(shape->at[k]) || __builtin_mul_overflow(size, shape->at[k]->value.i, &size))
      return -1;
  return size;
}

bool ir_is_static(const ir_axes *shape) {
  for (int k = 0; k < shape->count; k++)
    if (!sym_is_const(shape->at[k])) return false;
  return true;
}

bool ir_same_axes(const ir_axes *a, const ir_axes *b) {
  return a->count == b->count && !memcmp(a->at, b->at, (size_t)a->count * sizeof(sym));
}

sym ir_flatten_index(sym_pool *pool, const ir_axes *shape, const ir_axes *index) {
  sym flat = sym_int(pool, 0);
  for (int k = 0; k < shape->count; k++) flat = sym_add(sym_mul(flat, shape->at[k]), index->at[k]);
  return flat;
}

ir_axes ir_unflatten_index(const ir_axes *shape, sym flat) {
  ir_axes index = {shape->count};
  for (int k = shape->count - 1; k > 0; k--) {
    index.at[k] = sym_mod(flat, shape->at[k]);
    flat = sym_div(flat, shape->at[k]);
  }
  if (shape->count) index.at[0] = flat;
  return index;
}

ir_axes ir_load_index(sym load) {
  ir_axes index = {0};
  for (int k = 0; k < load->count; k++) ir_push(&index, load->args[k]);
  return index;
}

sym ir_load(ir_node *x, const ir_axes *index) {
  return sym_load(x->graph->module->pool, x, x->type, x->shape.count, index->at);
}

sym ir_expand(const ir_node *x, const ir_axes *index) {
  return sym_substitute(x->exprs.items[0], index->at);
}

sym ir_one_level(sym e) {
  if (e->kind != SYM_LOAD || ir_source(e)->kind != IR_MAP) return e;
  ir_axes index = ir_load_index(e);
  return ir_expand(ir_source(e), &index);
}

typedef struct {
  uint32_t axes;
  int left;
} opener;

static sym open_load(sym_rewriter *rewriter, sym e) {
  opener *o = rewriter->context;
  if ((e->axes & o->axes) != o->axes || !(e->flags & SYM_HAS_DATA)) return e;
  if (e->kind != SYM_LOAD) return NULL;
  return ir_source(e)->kind == IR_MAP && o->left-- > 0 ? sym_rewriter_run(rewriter, ir_one_level(e))
                                                       : e;
}

sym ir_opened(sym e, uint32_t axes, int most) {
  return sym_rewrite(e, open_load, &(opener){axes, most});
}

static sym tracked_element(const ir_node *x, const ir_axes *index, int64_t size) {
  bool all_equal = true;
  for (int64_t k = 1; k < size; k++) all_equal &= x->elements[k] == x->elements[0];
  if (all_equal) return x->elements[0];
  sym flat = ir_flatten_index(x->graph->module->pool, &x->shape, index);
  if (!sym_is_const(flat)) return NULL;
  return x->elements[flat->value.i >= 0 && flat->value.i < size ? flat->value.i : 0];
}

// A few maps back, an index may turn out to be known, as NonZero's is on an axis of size 1.
static bool may_fail(sym check) {
  sym index = check->args[0];
  for (int k = 0; k < 8; k++) index = ir_one_level(index);
  return !sym_proves_within(index, check->args[1]);
}

bool ir_drops_checks(sym value, const ir_axes *index) {
  for (int k = 0; k < index->count; k++) {
    if (!(index->at[k]->flags & SYM_HAS_CHECK)) continue;
    sym_list checks = {0};
    sym_collect(value, SYM_CHECK, &checks);
    int kept = checks.count;
    sym_collect(index->at[k], SYM_CHECK, &checks);
    for (; kept < checks.count; kept++)
      if (may_fail(checks.items[kept])) return true;
  }
  return false;
}

sym ir_at(ir_node *x, const ir_axes *index) {
  int64_t size = ir_static_size(&x->shape);
  if (size == 0) return sym_constant(x->graph->module->pool, x->type, (scalar){0});
  sym known = x->elements ? tracked_element(x, index, size) : NULL;
  if (!known && x->kind == IR_MAP && !(x->exprs.items[0]->flags & (SYM_HAS_DATA | SYM_HAS_CHECK)) &&
      sym_cost(x->exprs.items[0]) <= CHEAP)
    known = ir_expand(x, index);
  return known && !ir_drops_checks(known, index) ? known : ir_load(x, index);
}

static sym is_inside(const ir_node *x, const ir_axes *index) {
  sym inside = sym_int(x->graph->module->pool, 1);
  for (int k = 0; k < x->shape.count; k++)
    inside = sym_and(inside, sym_within(index->at[k], x->shape.at[k]));
  return inside;
}

sym ir_at_padded(ir_node *x, const ir_axes *index, sym fill) {
  if (ir_static_size(&x->shape) == 0) return fill;
  return sym_select(is_inside(x, index), ir_at(x, index), fill);
}

static bool is_plain_load(sym e, dtype type) {
  if (e->kind != SYM_LOAD || ir_source(e)->type != type) return false;
  for (int k = 0; k < e->count; k++)
    if (e->args[k]->flags & (SYM_HAS_DATA | SYM_HAS_CHECK)) return false;
  return true;
}

bool ir_is_view(const ir_node *x) {
  return x->kind == IR_MAP && is_plain_load(x->exprs.items[0], x->type);
}

static bool list_margins(sym condition, ir_axes *margins) {
  if (sym_is_op(condition, OP_AND))
    return list_margins(condition->args[0], margins) && list_margins(condition->args[1], margins);
  sym test = sym_is_op(condition, OP_ILT) ? condition : sym_not(condition);
  if (!sym_is_op(test, OP_ILT) || test->flags & (SYM_MAY_WRAP | SYM_HAS_CHECK) ||
      margins->count == MAX_RANK)
    return false;
  sym difference = sym_sub(test->args[0], test->args[1]);
  ir_push(margins, test == condition ? sym_offset(sym_scale(difference, -1), -1) : difference);
  return true;
}

// If e is a load that is `fill` unless some integers, its margins, are all 0 or more, that load.
static sym padded_load(sym e, double fill, ir_axes *margins) {
  for (int side = 1; sym_is_op(e, OP_SELECT) && side <= 2; side++)
    if (e->args[side]->kind == SYM_LOAD && e->args[3 - side] == sym_like(e, fill))
      return list_margins(side == 1 ? e->args[0] : sym_not(e->args[0]), margins) ? e->args[side]
                                                                                 : NULL;
  return NULL;
}

sym ir_zero_padded_load(const ir_node *x, ir_axes *margins) {
  sym load = x->kind == IR_MAP
                 ? padded_load(x->exprs.items[0], 0, margins ? margins : &(ir_axes){0})
                 : NULL;
  return load && is_plain_load(load, x->type) ? load : NULL;
}

bool ir_match_window(scalar_op op, sym value, ir_window *w) {
  if (value->type != DTYPE_F32 || (op != OP_ADD && op != OP_MAX)) return false;
  w->fill = (float)scalar_identity(op).f;
  bool is_product = op == OP_ADD && sym_is_op(value, OP_MUL);
  for (int side = 0; side <= is_product; side++) {
    sym term = is_product ? value->args[side] : value;
    w->margins.count = 0;
    w->load = term->kind == SYM_LOAD ? term : padded_load(term, w->fill, &w->margins);
    w->weight = is_product ? value->args[!side] : NULL;
    if (w->load &&
        (!w->weight || (w->weight->kind == SYM_LOAD && w->weight->axes != w->load->axes &&
                        !(w->weight->axes & ~w->load->axes))))
      return true;
  }
  return false;
}

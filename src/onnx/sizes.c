// The rules that operators put on sizes, and broadcasting.
#include <string.h>

#include "onnx/op.h"

void op_require(const op_context *c, sym holds, const char *reason, sym a, sym b) {
  rules_require(c->graph->rules,
                (rule){holds, .origin = c->node->name, .reason = reason, .shown = {a, b}});
}

static sym simpler(sym a, sym b) {
  if ((a->flags ^ b->flags) & SYM_HAS_LATE) return a->flags & SYM_HAS_LATE ? b : a;
  if (sym_is_const(a) || sym_is_const(b)) return sym_is_const(a) ? a : b;
  return b->depth < a->depth || (b->depth == a->depth && b->id < a->id) ? b : a;
}

sym op_same(const op_context *c, sym a, sym b, const char *reason) {
  op_require(c, sym_eq(a, b), reason, a, b);
  return simpler(a, b);
}

sym op_divide(const op_context *c, sym size, sym parts) {
  sym zero = op_number(c, 0);
  op_require(c, sym_and(sym_lt(zero, parts), sym_eq(sym_mod(size, parts), zero)),
             "divides {} into {} equal parts", size, parts);
  return sym_div(size, parts);
}

sym op_nonnegative(const op_context *c, sym size) {
  op_require(c, sym_le(op_number(c, 0), size), "would make an axis of size {}", size, NULL);
  return size->hi < 0 ? op_number(c, 0) : size; // in a branch that may never run
}

static void require_element(const op_context *c, sym index, sym size, sym unused) {
  sym fits = sym_and(sym_le(sym_scale(size, -1), index), sym_lt(index, size));
  op_require(c, sym_or(unused, fits), "takes element {} of {}", index, size);
}

static sym at_last_position(sym_rewriter *rewriter, sym e) {
  int *loads_left = rewriter->context;
  if (e->kind == SYM_INDEX) return sym_offset(e->args[0], -1);
  if (e->kind != SYM_LOAD || --*loads_left < 0) return NULL;
  ir_axes index = ir_load_index(sym_rewriter_descend(rewriter, e));
  ir_node *x = ir_source(e);
  return x->kind == IR_MAP ? sym_rewriter_run(rewriter, ir_expand(x, &index)) : ir_at(x, &index);
}

// The last of the indices, if sizes alone give it, as for a table of positions. Else NULL. It may
// hold only operations that `uses` has too, since another could fail where there are no indices.
static sym last_index(sym index, sym uses) {
  sym last = sym_rewrite(index, at_last_position, &(int){16});
  sym_list operations = {0};
  sym_collect(uses, SYM_APPLY, &operations);
  int known = operations.count;
  sym_collect(last, SYM_APPLY, &operations);
  return sym_is_uniform(last) && operations.count == known ? last : NULL;
}

sym op_checked(const op_context *c, int k, sym index, sym size, sym uses) {
  sym zero = op_number(c, 0), unused = sym_eq(uses, zero);
  if (sym_is_uniform(index)) {
    require_element(c, index, size, unused);
    return sym_select(sym_lt(index, zero), sym_add(index, size), index);
  }
  op_require(c, sym_or(sym_lt(zero, size), unused), "takes elements from an axis of size {}", size,
             NULL);
  sym last = last_index(index, uses);
  if (last) require_element(c, last, size, unused);
  ir_module *module = c->graph->module;
  PUSH(c->arena, module->sites, (ir_site){c->node->name, c->node->inputs.items[k], size});
  return sym_check(index, size, module->sites.count - 1);
}

static const char *declared_name(const op_context *c, sym size) {
  if (size->kind != SYM_VAR) return NULL;
  const sym_variable *v = &c->pool->variables.items[size->value.i];
  return v->input < 0 ? NULL
                      : c->scope->model->graph.inputs.items[v->input].dims.items[v->axis].name;
}

// Two sizes that meet are nearly always equal, and kernels fuse better if they are known to be.
// Axes that the model names differently are likelier to broadcast, so they get a stride that may be
// 0.
static bool probably_equal(const op_context *c, sym a, sym b) {
  if (sym_is_const(a) || sym_is_const(b) || sym_is_op(a, OP_BROADCAST) ||
      sym_is_op(b, OP_BROADCAST))
    return false;
  const char *name_a = declared_name(c, a), *name_b = declared_name(c, b);
  return !name_a || !name_b || (*name_a && !strcmp(name_a, name_b));
}

static sym broadcast_sizes(const op_context *c, sym a, sym b) {
  sym one = op_number(c, 1), equal = sym_eq(a, b);
  rules_require(c->graph->rules,
                (rule){sym_or(equal, sym_or(sym_eq(a, one), sym_eq(b, one))),
                       .origin = c->node->name, .reason = "combines sizes {} and {}",
                       .shown = {a, b}, .usually = equal});
  if (a == b || (probably_equal(c, a, b) && rules_prefer(c->graph->rules, equal, c->node->name)))
    return simpler(a, b);
  return sym_apply(OP_BROADCAST, a, b);
}

void op_broadcast(const op_context *c, ir_axes *result, const ir_axes *shape) {
  ir_axes merged = {(int)max64(result->count, shape->count)};
  for (int k = 1; k <= merged.count; k++) {
    sym a = k <= result->count ? result->at[result->count - k] : op_number(c, 1);
    sym b = k <= shape->count ? shape->at[shape->count - k] : op_number(c, 1);
    merged.at[merged.count - k] = broadcast_sizes(c, a, b);
  }
  *result = merged;
}

ir_axes op_broadcast_index(const op_context *c, const ir_axes *shape, const ir_axes *result) {
  ir_axes index = {0};
  for (int k = 0, axis = result->count - shape->count; k < shape->count; k++, axis++) {
    sym size = shape->at[k], position = sym_index(axis, result->at[axis]);
    bool equal = size == result->at[axis] ||
                 map_get(&c->graph->rules->known, sym_eq(size, result->at[axis]));
    ir_push(&index, equal ? position : sym_mul(position, sym_not(sym_eq(size, op_number(c, 1)))));
  }
  return index;
}

sym op_at_broadcast(const op_context *c, ir_node *x, const ir_axes *shape) {
  if (x->shape.count > shape->count)
    op_fail("it cannot broadcast a tensor of rank %d to rank %d", x->shape.count, shape->count);
  for (int k = 1; k <= x->shape.count; k++) {
    sym size = x->shape.at[x->shape.count - k], wanted = shape->at[shape->count - k];
    if (sym_is_op(wanted, OP_BROADCAST) && sym_apply(OP_BROADCAST, wanted, size) == wanted)
      continue;
    sym equal = sym_eq(size, wanted);
    rules_require(c->graph->rules,
                  (rule){sym_or(equal, sym_eq(size, op_number(c, 1))), .origin = c->node->name,
                         .reason = "stretches size {} to {}", .shown = {size, wanted},
                         .usually = equal});
  }
  ir_axes index = op_broadcast_index(c, &x->shape, shape);
  return ir_at(x, &index);
}

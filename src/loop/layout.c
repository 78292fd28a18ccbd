// Where elements lie in memory. A temporary takes its axis order from what it is made of, so a
// chain of convolutions stays channels-last, and the transposes around it vanish.
#include <math.h>

#include "loop/lowering.h"
#include "sym/table.h"

loop_buffer *lower_new_buffer(lowering *l, const ir_node *x, buffer_role role, dtype type,
                              const ir_axes *shape) {
  loop_buffer *b = NEW(l->arena, loop_buffer, 1);
  *b = (loop_buffer){(*l->buffer_count)++,
                     role,
                     type,
                     *shape,
                     .length = ir_size(l->pool, shape),
                     .node = x,
                     .stage = map_get_index(&l->stages, x)};
  for (int k = 0; k < shape->count; k++) b->order[k] = k;
  PUSH(l->arena, l->program->buffers, b);
  return b;
}

static sym expand_remainder(sym_rewriter *rewriter, sym e) {
  if (e->kind == SYM_SUM || e->kind == SYM_PRODUCT) return NULL;
  if (!sym_is_op(e, OP_FLOOR_MOD) || !e->axes || !sym_is_uniform(e->args[1])) return e;
  sym whole = sym_mul(sym_div(e->args[0], e->args[1]), e->args[1]);
  return sym_sub(sym_rewriter_run(rewriter, e->args[0]), whole);
}

sym lower_tidy(sym address) {
  sym joined = sym_rewrite(address, expand_remainder, NULL);
  return joined == address || sym_cost(joined) < sym_cost(address) ? joined : address;
}

static sym tidy_load(sym_rewriter *rewriter, sym e) {
  if (e->kind != SYM_LOAD) return e->flags & SYM_HAS_DATA ? NULL : e;
  sym args[] = {lower_tidy(sym_rewriter_run(rewriter, e->args[0])), e->args[e->count - 1]};
  return sym_load(e->pool, e->source, loop_source(e)->type, e->count, args);
}

sym lower_tidy_loads(sym e) { return sym_rewrite(e, tidy_load, NULL); }

sym lower_address(const loop_buffer *b, const ir_axes *index) {
  sym address = sym_int(b->length->pool, 0);
  for (int k = 0; k < b->shape.count; k++)
    address = sym_add(sym_mul(address, b->shape.at[b->order[k]]), index->at[b->order[k]]);
  return lower_tidy(address);
}

static sym lower_load(sym_rewriter *rewriter, sym e) {
  if (!(e->flags & SYM_HAS_DATA)) return e;
  if (e->kind != SYM_LOAD) return NULL;
  const loop_buffer *b = lower_buffer_of(rewriter->context, ir_source(e));
  ir_axes index = {0};
  bool inside = true;
  for (int k = 0; k < e->count; k++) {
    ir_push(&index, sym_rewriter_run(rewriter, e->args[k]));
    inside = inside && sym_proves_within(e->args[k], b->shape.at[k]);
  }
  return sym_load(e->pool, b, b->type, inside ? 1 : 2,
                  (sym[]){lower_address(b, &index), b->length});
}

sym lower_expression(lowering *l, sym e) { return sym_rewrite(e, lower_load, l); }

sym lower_main_load(sym e, uint32_t axes) {
  sym_list loads = {0};
  sym_collect(e, SYM_LOAD, &loads);
  sym best = NULL;
  int64_t best_score = -1;
  EACH(load, loads) {
    const loop_kernel *writer = loop_source(*load)->writer;
    int64_t score = ((int64_t)__builtin_popcount((*load)->axes & axes) << 32) +
                    (writer ? writer->order + 1 : 0);
    if (score <= best_score) continue;
    best = *load;
    best_score = score;
  }
  return best;
}

double lower_step(sym address, int axis, sym extent) {
  if (!sym_uses_axis(address, axis)) return INFINITY;
  int64_t position[MAX_AXES] = {0};
  double far = fmin(fmax(sym_estimate(extent, NULL) - 1, 1), 1 << 20);
  position[axis] = (int64_t)far;
  return fabs(sym_estimate(address, position) - sym_estimate(address, NULL)) / far;
}

void lower_sort_axes(sym address, const sym *extents, int first, int count, int *order) {
  double steps[MAX_AXES];
  for (int k = 0; k < count; k++) {
    double step = lower_step(address, first + k, extents[k]);
    int at = k;
    for (; at > 0 && steps[at - 1] < step; at--) {
      steps[at] = steps[at - 1];
      order[at] = order[at - 1];
    }
    steps[at] = step;
    order[at] = first + k;
  }
}

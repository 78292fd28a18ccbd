// What a call would give and cost, from its shapes alone.
#include "exec/run.h"

static double total_bytes(const plan_buffers *buffers, const scalar *sizes) {
  double total = 0;
  EACH(b, *buffers) total += (double)sizes[b->bytes_slot].i;
  return total;
}

static exec_cost cost_of(search *s, const plan *p, const scalar *sizes) {
  const plan_segment *first = p->main->segments.items;
  exec_cost cost = {.complete = p->segments.count == 1};
  scalar *costs = NEW(&s->arena, scalar, first->costs.steps.count);
  if (size_table_evaluate(&first->costs, s->variables, costs) < first->costs.steps.count) cost.flops = 0x1p63;
  for (int k = 0; cost.flops < 0x1p63 && k < first->stage->kernels.count; k++)
    cost.flops += (double)costs[first->cost_slots[k][0]].i;
  EACH(b, p->main->source->buffers) {
    if ((*b)->role != BUFFER_CONSTANT && (*b)->role != BUFFER_INPUT) continue;
    double size = (double)size_evaluate(&s->arena, (*b)->length, s->variables).i *
                  (double)dtype_size((*b)->type);
    *((*b)->role == BUFFER_CONSTANT ? &cost.weight_bytes : &cost.bytes) += size;
  }
  double scratch = total_bytes(&first->scratch, sizes);
  int64_t *each = NEW(&s->arena, int64_t, first->scratch.count);
  for (int k = 0; k < first->scratch.count; k++) each[k] = sizes[first->scratch.items[k].bytes_slot].i;
  if (scratch < 0x1p60)
    scratch = (double)plan_place_scratch(&first->scratch, each, true,
                                         NEW(&s->arena, int64_t, first->scratch.count),
                                         NEW(&s->arena, int, 2 * first->scratch.count));
  cost.bytes += cost.weight_bytes + scratch + total_bytes(&first->kept, sizes) +
                total_bytes(&first->outputs, sizes);
  return cost;
}

static status *attempt_shapes(search *s, int number) {
  const plan *p = s->executable->variants[number].plan;
  const plan_segment *first = p->main->segments.items;
  scalar *variables = NEW(&s->arena, scalar, p->module->pool->variables.count);
  scalar *sizes = NEW(&s->arena, scalar, first->sizes.steps.count);
  bool *known = NEW(&s->arena, bool, p->module->pool->variables.count);
  s->variables = variables;
  s->known = known;
  run_bind_axes(p, s->call, variables, known);
  TRY(run_check_rules(s->executable->model, s->call, p, first, variables, sizes));
  const ir_nodes *outputs = &p->module->main->outputs;
  for (int k = 0; k < outputs->count; k++) {
    const ir_node *x = outputs->items[k];
    exec_tensor *t = &s->call->outputs[k];
    *t = (exec_tensor){x->type, p->module->main->rules->shapes_from_data ? -1 : x->shape.count};
    for (int d = 0; d < t->rank; d++)
      t->shape[d] = x->shape.at[d]->flags & SYM_HAS_LATE
                        ? -1
                        : size_evaluate(&s->arena, x->shape.at[d], variables).i;
  }
  if (s->user) *(exec_cost *)s->user = cost_of(s, p, sizes);
  return NULL;
}

status *exec_output_shapes(executable *e, const exec_call *call, exec_cost *cost) {
  return run_find_variant(&(search){e, call, attempt_shapes, cost});
}

// Questions about a kernel.
#include "loop/lowering.h"
#include "sym/table.h"

static sym_pool *pool_of(const loop_kernel *k) { return k->node->graph->module->pool; }

sym_places loop_expressions(loop_kernel *k) {
  arena *a = pool_of(k)->arena;
  sym_places places = {0};
  sym *optional[] = {&k->value, &k->items, &k->spread, &k->a.address, &k->b.address, &k->v.address};
  for (int i = 0; i < COUNT_OF(optional); i++)
    if (*optional[i]) PUSH(a, places, optional[i]);
  EACH(bound, k->bounds) PUSH(a, places, &bound->position);
  EACH(store, k->stores) {
    PUSH(a, places, &store->address);
    PUSH(a, places, &store->value);
  }
  return places;
}

bool loop_needs_exact_arguments(sym x) {
  if (x->kind != SYM_APPLY) return true;
  return x->op == OP_FLOOR || x->op == OP_CEIL || x->op == OP_ROUND || x->op == OP_FMOD ||
         x->op == OP_EQ || x->op == OP_CAST;
}

static void add_read(loop_buffers *buffers, loop_buffer *b) {
  if (!b) return;
  EACH(known, *buffers)
    if (*known == b) return;
  PUSH(b->length->pool->arena, *buffers, b);
}

void loop_collect_reads(const loop_kernel *k, loop_buffers *buffers) {
  sym_places places = loop_expressions((loop_kernel *)k);
  sym_list loads = {0};
  EACH(place, places) sym_collect(**place, SYM_LOAD, &loads);
  EACH(load, loads) add_read(buffers, loop_source(*load));
  add_read(buffers, k->a.buffer);
  add_read(buffers, k->weights ? NULL : k->b.buffer);
  add_read(buffers, k->v.buffer);
}

sym loop_stride(sym e, int axis) {
  sym stride = NULL, rest;
  sym_split_axis(e, axis, &stride, &rest);
  return stride;
}

sym loop_origin(sym e, uint32_t axes) {
  ir_axes zeros = {0};
  for (int axis = 0; axis < MAX_AXES; axis++)
    if (axes >> axis & 1) zeros.at[axis] = sym_int(e->pool, 0);
  return sym_substitute(e, zeros.at);
}

int64_t loop_tap_shift(const loop_kernel *k, int tap, int row) {
  sym shift = sym_exact_div(loop_stride(k->a.address, tap), loop_stride(k->a.address, row));
  if (!shift || !sym_is_const(shift)) return 0;
  EACH(bound, k->bounds)
    if (loop_stride(bound->position, tap) != sym_mul(shift, loop_stride(bound->position, row)))
      return 0;
  return shift->value.i;
}

sym loop_flops(const loop_kernel *k) {
  sym_pool *pool = pool_of(k);
  const ir_axes *shape = &k->node->shape, *reduced = &k->node->reduced;
  if (k->kind == IR_CONTRACT)
    return sym_scale(sym_mul(ir_size(pool, shape), ir_size(pool, reduced)), 2);
  if (k->kind != IR_ATTENTION) return sym_int(pool, 0);
  sym scores = sym_mul(sym_product(pool, shape->count - 1, shape->at), reduced->at[0]);
  return sym_scale(sym_mul(scores, sym_add(shape->at[shape->count - 1], reduced->at[1])), 2);
}

// A kernel may read only a part of a tensor, as a Gather does.
static sym bytes_along(const loop_kernel *k, const loop_buffer *b, uint32_t axes, dtype type) {
  sym points = sym_int(pool_of(k), 1);
  for (int d = 0; d < k->shape.count + k->reduced.count; d++)
    if (axes >> d & 1)
      points =
          sym_mul(points, d < k->shape.count ? k->shape.at[d] : k->reduced.at[d - k->shape.count]);
  return sym_scale(sym_min(points, b->length), (int64_t)dtype_size(type));
}

sym loop_bytes(const loop_kernel *k) {
  sym total = sym_int(pool_of(k), 0);
  sym_places places = loop_expressions((loop_kernel *)k);
  sym_list loads = {0};
  map counted = {.arena = pool_of(k)->arena};
  EACH(place, places) sym_collect(**place, SYM_LOAD, &loads);
  EACH(load, loads) {
    const loop_buffer *b = loop_source(*load);
    if (!map_get(&counted, b)) total = sym_add(total, bytes_along(k, b, (*load)->axes, b->type));
    map_put(&counted, b, b);
  }
  const loop_operand *operands[] = {&k->a, &k->b, &k->v};
  for (int at = 0; at < COUNT_OF(operands) && operands[at]->buffer; at++)
    total = sym_add(total, bytes_along(k, operands[at]->buffer, operands[at]->address->axes,
                                       k->a.buffer->type));
  EACH(store, k->stores)
    total =
        sym_add(total, bytes_along(k, store->buffer, store->address->axes, store->buffer->type));
  return total;
}

const char *loop_kernel_name(const loop_kernel *k) {
  switch (k->kind) {
  case IR_MAP: return "map";
  case IR_REDUCE: return k->items ? "moments" : "reduce";
  case IR_SCAN: return "scan";
  case IR_SCATTER: return "scatter";
  case IR_NORMALIZE: return k->node->norm >= NORM_SOFTMAX ? "softmax" : "norm";
  case IR_CONTRACT: return k->node->reduced.count > 1 ? "conv" : "matmul";
  default: return "attention";
  }
}

// The offset of B at each point of some of the kernel's axes, the others being at 0.
static const int64_t *offsets_along(sym address, const sym *extents, int first, int count,
                                    int64_t *points) {
  ir_axes shape = {0};
  for (int d = 0; d < count; d++) ir_push(&shape, extents[d]);
  *points = ir_static_size(&shape);
  int64_t *offsets = NEW(address->pool->arena, int64_t, *points);
  for (int64_t at = 0; at < *points; at++) {
    int64_t position[MAX_AXES] = {0};
    for (int64_t d = count - 1, rest = at; d >= 0; rest /= extents[d--]->value.i)
      position[first + d] = rest % extents[d]->value.i;
    offsets[at] = (int64_t)sym_estimate(address, position); // exact, since the sizes are fixed
  }
  return offsets;
}

loop_weights loop_describe_weights(const loop_kernel *k) {
  int column = k->shape.count - 1, inner = column + k->reduced.count;
  sym address = k->b.address;
  loop_weights w = {k->b.buffer->node->data,
                    k->b.buffer->type,
                    .inner = k->b_inner->value.i,
                    .columns = k->shape.at[column]->value.i,
                    .inner_stride = loop_stride(address, inner)->value.i,
                    .column_stride = loop_stride(address, column)->value.i,
                    .length = k->b.buffer->length->value.i};
  w.batch_offsets = offsets_along(address, k->shape.at, 0, k->batch_axes, &w.batches);
  w.tap_offsets = offsets_along(sym_sub(address, loop_origin(address, ~0U << column)),
                                k->reduced.at, column + 1, k->reduced.count - 1, &w.taps);
  return w;
}

text loop_weights_key(arena *a, const loop_weights *w) {
  int64_t head[] = {(int64_t)(uintptr_t)w->data,
                    w->type,
                    w->batches,
                    w->taps,
                    w->inner,
                    w->columns,
                    w->inner_stride,
                    w->column_stride};
  text key = {.arena = a};
  text_append(&key, head, sizeof head);
  text_append(&key, w->batch_offsets, (size_t)w->batches * sizeof(int64_t));
  text_append(&key, w->tap_offsets, (size_t)w->taps * sizeof(int64_t));
  return key;
}

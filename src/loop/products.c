// The operands of contractions and attention. A product reads through a view where the addresses
// stay affine and suit the device, and otherwise gets a copy that does.
#include <math.h>

#include "loop/lowering.h"

// What a kernel needs of one operand.
typedef struct {
  uint32_t affine; // the axes along which it takes strides
  int inner;       // the axis that must be contiguous, or -1
  sym extent;      // of that axis
  dtype type;      // or DTYPE_NONE for any
  int64_t granule; // addresses of rows, and `extent`, must be multiples of this
  uint32_t padded; // the tensor's axes that may be left
  bool may_pad;    // whether the kernel can read it as 0 outside bounds
} demand;

static bool is_affine(sym e, uint32_t axes) {
  for (int axis = 0; axis < MAX_AXES; axis++) {
    sym stride, rest;
    if (axes >> axis & 1 && (!sym_split_axis(e, axis, &stride, &rest) || !sym_is_uniform(stride)))
      return false;
  }
  return true;
}

static bool suits(const loop_buffer *b, sym address, const demand *d) {
  if ((d->type && b->type != d->type) || !is_affine(address, d->affine)) return false;
  if (d->inner < 0) return true;
  if (!sym_is_int(d->extent, 1) && !sym_is_int(loop_stride(address, d->inner), 1)) return false;
  return sym_proves_multiple(loop_origin(address, 1U << d->inner), d->granule) &&
         sym_proves_multiple(d->extent, d->granule);
}

// The load that lies behind a view, in terms of the view's own axes, or NULL.
static sym behind(const ir_node *x, bool may_pad) {
  if (ir_is_view(x)) return x->exprs.items[0];
  return may_pad ? ir_zero_padded_load(x, NULL) : NULL;
}

static void add_bounds(lowering *l, loop_kernel *k, sym load, uint32_t axes) {
  for (int d = 0; d < load->count; d++) {
    sym limit = ir_source(load)->shape.at[d];
    if (!(axes >> d & 1) || sym_proves_within(load->args[d], limit)) continue;
    PUSH(l->arena, k->bounds, (loop_bound){load->args[d], limit});
  }
}

static bool try_direct(lowering *l, sym load, const demand *d, loop_operand *operand) {
  loop_buffer *b = lower_buffer_of(l, ir_source(load));
  ir_axes index = ir_load_index(load);
  *operand = (loop_operand){b, lower_address(b, &index)};
  return suits(b, operand->address, d);
}

static bool try_through_view(lowering *l, loop_kernel *k, sym load, const demand *d,
                             loop_operand *operand) {
  const ir_node *view = ir_source(load);
  sym inner = behind(view, d->may_pad);
  if (!inner) return false;
  ir_axes index = ir_load_index(load);
  // Addresses are tidied over the view's own axes too, where quotients have not yet been split.
  if (!try_direct(l, inner, &(demand){.inner = -1}, operand)) return false;
  operand->address = lower_tidy(sym_substitute(operand->address, index.at));
  if (!suits(operand->buffer, operand->address, d)) return false;
  ir_axes margins = {0};
  ir_zero_padded_load(view, &margins);
  for (int at = 0; at < margins.count; at++) {
    sym margin = margins.at[at] = sym_substitute(margins.at[at], index.at);
    if (!is_affine(margin, d->affine) || sym_uses_axis(margin, d->inner)) return false;
  }
  for (int at = 0; at < margins.count; at++)
    PUSH(l->arena, k->bounds, loop_margin_bound(margins.at[at]));
  return true;
}

static int axis_using(sym load, int loop_axis) {
  for (int d = 0; d < load->count; d++)
    if (sym_uses_axis(load->args[d], loop_axis)) return d;
  return -1;
}

// A map with a kernel of its own and no other reader is computed straight into the copy.
static bool is_only_for_copy(lowering *l, const ir_node *x) {
  if (x->kind != IR_MAP || map_get(&l->whole, x) || map_get(&l->readers, x) == x) return false;
  // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a map has an expression
  if (x->exprs.items[0]->flags & SYM_HAS_CHECK) return false;
  const loop_kernel *writer = lower_buffer_of(l, x)->writer;
  return writer->node == x && writer->kind == IR_MAP;
}

static void fill_copy(lowering *l, loop_buffer *copy, int axis, sym extent) {
  ir_node *x = (ir_node *)copy->node;
  ir_axes from = ir_positions(&copy->shape, 0);
  sym lane = from.at[--from.count];
  if (axis >= 0) from.at[axis] = sym_add(sym_mul(from.at[axis], extent), lane);
  sym value = behind(x, true) || is_only_for_copy(l, x) ? ir_expand(x, &from) : ir_at(x, &from);
  value = lower_expression(l, sym_select(sym_lt(lane, extent), value, sym_like(value, 0)));
  sym guide = lower_main_load(value, ~0U);
  if (guide) lower_sort_axes(guide->args[0], copy->shape.at, 0, copy->shape.count - 1, copy->order);
  lower_fill(l, copy, value);
}

// Copies the tensor with the inner axis last and padded with zeros. That axis of the tensor may
// hold several groups, each of which is padded.
static loop_operand padded_copy(lowering *l, const loop_kernel *k, sym load, const demand *d) {
  ir_node *x = ir_source(load);
  int axis = d->inner < 0 ? -1 : axis_using(load, d->inner);
  sym zero = sym_int(l->pool, 0), one = sym_int(l->pool, 1),
      extent = d->inner < 0 ? one : d->extent;
  sym granule = sym_int(l->pool, d->granule),
      padded = sym_mul(sym_ceil_div(extent, granule), granule);
  ir_axes shape = x->shape, index = ir_load_index(load);
  if (axis >= 0) {
    sym start = loop_origin(index.at[axis], 1U << d->inner);
    shape.at[axis] = sym_is_int(start, 0) ? one : sym_div(shape.at[axis], extent);
    index.at[axis] = sym_div(start, extent);
  }
  ir_push(&shape, padded);
  ir_push(&index, d->inner < 0 ? zero : sym_index(d->inner, padded));

  dtype type = d->type ? d->type : DTYPE_F32;
  const void *key[] = {x,
                       extent,
                       padded,
                       sym_int(l->pool, axis),
                       sym_int(l->pool, type),
                       sym_int(l->pool, k->stage),
                       axis < 0 ? NULL : shape.at[axis]};
  loop_buffer *copy = map_get_bytes(&l->copies, key, sizeof key);
  if (!copy) {
    copy = lower_new_buffer(l, x, BUFFER_TEMPORARY, type, &shape);
    copy->stage = k->stage;
    fill_copy(l, copy, axis, extent);
    map_put_bytes(&l->copies, arena_copy(l->arena, key, 1, sizeof key), sizeof key, copy);
  }
  return (loop_operand){copy, lower_address(copy, &index)};
}

static loop_operand resolve(lowering *l, loop_kernel *k, sym load, const demand *d) {
  add_bounds(l, k, load, d->padded);
  loop_operand operand;
  if (try_through_view(l, k, load, d, &operand)) return operand;
  if (!behind(ir_source(load), true) && try_direct(l, load, d, &operand)) return operand;
  return padded_copy(l, k, load, d);
}

// Along some of the axes. Infinite unless those are fixed.
static double count_points(const ir_axes *axes, int first, uint32_t used) {
  double points = 1;
  for (int d = 0; d < axes->count; d++) {
    if (!(used >> (first + d) & 1)) continue;
    if (!sym_is_const(axes->at[d])) return INFINITY;
    points *= (double)max64(axes->at[d]->value.i, 1);
  }
  return points;
}

// Takes B as it lies if it is a constant, since the device will pack it anyway.
static bool try_weights(lowering *l, loop_kernel *k, sym load, uint32_t affine) {
  sym inner = behind(ir_source(load), false);
  if (ir_source(inner ? inner : load)->kind != IR_CONSTANT) return false;
  demand any = {affine, -1};
  if (!(inner ? try_through_view(l, k, load, &any, &k->b) : try_direct(l, load, &any, &k->b)))
    return false;
  uint32_t used = k->b.address->axes | k->batched | affine;
  return !(k->b.address->flags & SYM_HAS_VAR) &&
         loop_may_pack(k->b.buffer, count_points(&k->shape, 0, used) *
                                        count_points(&k->reduced, k->shape.count, used));
}

// A long row of pairs must divide into equal steps that are not too short.
static int64_t granule_of_pairs(const loop_kernel *k, int inner, sym extent) {
  return inner < k->shape.count ? 1 : k->kind == IR_CONTRACT && extent->hi > 32 ? 16 : 2;
}

static demand contiguous(const lowering *l, const loop_kernel *k, uint32_t affine, int inner) {
  const loop_options *options = l->options;
  bool is_narrow =
      k->node->narrow && (!options->pairs_terms || k->weights || k->kind == IR_ATTENTION);
  dtype type = is_narrow ? options->narrow_type : DTYPE_F32;
  sym extent = inner < k->shape.count ? k->shape.at[inner] : k->reduced.at[inner - k->shape.count];
  return (demand){affine | 1U << inner, inner, extent, type,
                  is_narrow && options->pairs_terms
                      ? granule_of_pairs(k, inner, extent)
                      : max64(options->operand_bytes / (int64_t)dtype_size(type), 1)};
}

static sym padded_extent(const demand *d) {
  return sym_scale(sym_ceil_div(d->extent, sym_int(d->extent->pool, d->granule)), d->granule);
}

// The axes along which A moves in uneven steps, as it does over the phases of a convolution.
static uint32_t uneven_axes(sym load) {
  uint32_t uneven = 0;
  for (int d = 0; d < load->count; d++)
    for (uint32_t axis = 1; axis <= load->args[d]->axes; axis *= 2)
      if (!is_affine(load->args[d], axis)) uneven |= axis;
  return uneven;
}

static void lower_contraction(lowering *l, loop_kernel *k) {
  const sym *loads = k->node->exprs.items;
  int column = k->shape.count - 1, inner = column + k->reduced.count;
  uint32_t own = (1U << column) - 1, reduced = ((1U << k->reduced.count) - 1) << k->shape.count;
  demand of_b = contiguous(l, k, reduced | 1U << column, inner);
  if (!l->options->operand_bytes) of_b.inner = -1;
  k->batched = uneven_axes(loads[0]);
  k->weights = try_weights(l, k, loads[1], of_b.affine);
  if (!k->weights) k->b = resolve(l, k, loads[1], &of_b);
  k->batched |= k->b.address->axes;

  demand of_a = contiguous(l, k, reduced | (own & ~k->batched), inner);
  of_a.padded = k->node->padded;
  of_a.may_pad = true;
  k->a = resolve(l, k, loads[0], &of_a);
  k->b_inner = of_a.extent;
  k->reduced.at[k->reduced.count - 1] = padded_extent(&of_a);
}

void lower_operands(lowering *l, loop_kernel *k) {
  if (k->kind == IR_CONTRACT) {
    lower_contraction(l, k);
    return;
  }
  int column = k->shape.count - 1, query = column - 1, key = column + 1, inner = column + 2;
  demand of_q = contiguous(l, k, 1U << query, inner), of_k = contiguous(l, k, 1U << key, inner);
  demand of_v = contiguous(l, k, 1U << key, column);
  k->a = resolve(l, k, k->node->exprs.items[1], &of_q);
  k->b = resolve(l, k, k->node->exprs.items[2], &of_k);
  k->v = resolve(l, k, k->node->exprs.items[3], &of_v);
  k->reduced.at[1] = padded_extent(&of_q);
}

static void wish_contiguous(lowering *l, sym load, int loop_axis) {
  sym inner = behind(ir_source(load), true);
  ir_axes index = ir_load_index(load);
  if (inner) load = sym_substitute(inner, index.at);
  int axis = -1;
  for (int d = 0; d < load->count; d++)
    if (sym_uses_axis(load->args[d], loop_axis)) axis = axis == -1 ? d : -2;
  // Where the inner axis spans several of the tensor's, their order is best left as it comes.
  if (axis >= 0 && map_get_index(&l->inner_axes, load->source) < 0)
    map_put_index(&l->inner_axes, load->source, axis);
}

void lower_note_operands(lowering *l, const ir_node *x) {
  int inner = x->shape.count + x->reduced.count - 1;
  if (x->kind == IR_CONTRACT) wish_contiguous(l, x->exprs.items[0], inner);
  if (x->kind != IR_ATTENTION) return;
  wish_contiguous(l, x->exprs.items[1], inner);
  wish_contiguous(l, x->exprs.items[2], inner);
  wish_contiguous(l, x->exprs.items[3], x->shape.count - 1);
  sym_list masks = {0};
  if (l->options->queries_adjoin) sym_collect(x->exprs.items[0], SYM_LOAD, &masks);
  EACH(mask, masks) wish_contiguous(l, *mask, x->shape.count - 2);
}

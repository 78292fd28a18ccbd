#include "onnx/ops/heads.h"

#include <math.h>

ir_node *heads_split(const op_context *c, ir_node *x, int64_t heads) {
  if (x->shape.count != 3) op_fail("it needs %s to have rank 3", x->origin);
  sym count = op_number(c, heads), channels = op_divide(c, x->shape.at[2], count);
  return ir_move_axis(ir_reshape(x, AXES(x->shape.at[0], x->shape.at[1], count, channels)), 2, 1);
}

ir_node *heads_merge(const op_context *c, ir_node *x) {
  return op_merge_from(c, ir_move_axis(x, 1, 2), 2);
}

ir_node *heads_append(op_context *c, ir_node *past, ir_node *x) {
  return past ? OP(c, "Concat", "axis=2", past, x) : x;
}

static ir_node *widened(ir_node *x) { return op_cast(x, dtype_widened(x->type)); }

// Keys or values, with the batch and the heads of `like`.
static ir_node *shared(const op_context *c, ir_node *x, const ir_node *like) {
  op_same(c, like->shape.at[0], x->shape.at[0], "pairs batches of {} and {}");
  sym group = op_divide(c, like->shape.at[1], x->shape.at[1]);
  ir_axes shape = {4, {like->shape.at[0], like->shape.at[1], x->shape.at[2], x->shape.at[3]}};
  ir_axes at = ir_positions(&shape, 0);
  at.at[1] = sym_div(at.at[1], group);
  return ir_map(c->graph, like->type, &shape, sym_cast(ir_at(x, &at), like->type));
}

ir_node *heads_scores(const op_context *c, ir_node *q, ir_node *k) {
  q = widened(q);
  return op_matmul(c, q, ir_move_axis(shared(c, k, q), 2, 3));
}

ir_node *heads_weigh(const op_context *c, ir_node *weights, ir_node *v) {
  return op_cast(op_matmul(c, weights, shared(c, v, weights)), v->type);
}

sym heads_scaled(const op_context *c, ir_node *scores, sym channels) {
  sym score = op_element(scores), size = as_double(channels);
  double scale = op_float(c, "scale", 0);
  // com.microsoft writes 0 for the default.
  bool given = *c->node->domain ? scale != 0 : op_attribute(c, "scale") != NULL;
  return given
             ? times(score, scale)
             : sym_mul(score, sym_cast(over(sym_like(size, 1), call(OP_SQRT, size)), score->type));
}

sym heads_capped(const op_context *c, sym score) {
  double cap = op_float(c, "softcap", 0);
  return cap > 0 ? times(call(OP_TANH, over(score, sym_like(score, cap))), cap) : score;
}

ir_node *heads_clear_rows(const op_context *c, ir_node *x, ir_axes shape, sym bias) {
  enum { QUERIES = 1U << 2, KEYS = 1U << 3, DEEPEST = 32, LARGEST_COST = 100 };
  // A mask that is computed would have to be stored if this read it too.
  sym opened = ir_opened(bias, QUERIES | KEYS, DEEPEST);
  if (sym_cost(opened) <= LARGEST_COST && !(opened->flags & SYM_HAS_CHECK)) bias = opened;
  for (int k = 0; k < 3; k++)
    if (!sym_uses_axis(bias, k)) shape.at[k] = op_number(c, 1);
  ir_node *sees =
      op_reduce(c, DTYPE_F32, OP_MAX, &shape, KEYS, as_float(sym_not(is_exactly(bias, -INFINITY))));
  return op_like(x, or_else(is_above(op_at_broadcast(c, sees, &x->shape), 0), op_element(x), 0));
}

ir_node *heads_rotate(const op_context *c, ir_node *x, sym width, bool interleaved,
                      ir_node *cosines, ir_node *sines, const ir_axes *row) {
  sym two = op_number(c, 2), half = op_divide(c, width, two);
  op_require(c, sym_le(width, x->shape.at[3]), "turns {} of {} channels", width, x->shape.at[3]);
  sym pairs = cosines->shape.at[cosines->shape.count - 1];
  op_require(c, sym_le(half, pairs), "turns {} pairs of channels and has angles for {}", half,
             pairs);
  ir_axes other = ir_positions(&x->shape, 0), angle = *row;
  sym channel = other.at[3], apart = interleaved ? op_number(c, 1) : half;
  sym first = interleaved ? is_exactly(sym_mod(channel, two), 0) : sym_lt(channel, half);
  other.at[3] = sym_select(first, sym_add(channel, apart), sym_sub(channel, apart));
  ir_push(&angle, interleaved ? sym_div(channel, two) : sym_select(first, channel, other.at[3]));
  sym own = op_element(x),
      cross = sym_mul(ir_at(x, &other), sym_cast(ir_at(sines, &angle), x->type));
  sym turned = sym_add(sym_mul(own, sym_cast(ir_at(cosines, &angle), x->type)),
                       sym_select(first, call(OP_NEG, cross), cross));
  return op_like(x, sym_select(sym_lt(channel, width), turned, own));
}

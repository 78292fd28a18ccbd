// Operators that carry a state from one call of a decoder to the next.
#include "onnx/ops/heads.h"
#include "onnx/ops/region.h"

static ir_node *tensor_scatter(op_context *c) {
  static const char *const modes[] = {"linear", "circular", NULL};
  ir_node *cache = op_input_of_rank(c, 0, 2);
  int axis = op_axis(op_int(c, "axis", -2), cache->shape.count);
  if (!axis) op_fail("its axis cannot be the batch");
  ir_axes shape = cache->shape, at = ir_positions(&shape, 0);
  shape.at[axis] = NULL;
  op_input_like(c, 1, cache);
  ir_node *update = op_shaped(c, 1, &shape);
  sym room = cache->shape.at[axis], length = update->shape.at[axis], start = op_number(c, 0);
  op_require(c, sym_le(length, room), "writes {} positions into a cache of {}", length, room);
  bool wraps = op_choice(c, "mode", modes);
  if (op_shaped(c, 2, AXES(shape.at[0]))) start = AT(op_index_input(c, 2), at.at[0]);
  if (!wraps && op_optional(c, 2)) {
    sym places = sym_offset(sym_sub(room, length), 1);
    start = op_checked(c, 2, sym_select(is_below(start, 0), places, start), places, shape.at[0]);
  }
  sym i = sym_sub(at.at[axis], start);
  at.at[axis] = i = wraps ? sym_mod(i, room) : i;
  return op_like(cache, sym_select(sym_and(is_above(i, -1), sym_lt(i, length)), ir_at(update, &at),
                                   op_element(cache)));
}

static ir_node *causal_conv(op_context *c) {
  static const char *const activations[] = {"none", "silu", "swish", NULL};
  ir_node *x = op_ranked(c, 0, 3), *weights = op_ranked(c, 1, 3);
  sym kept = op_nonnegative(c, sym_offset(weights->shape.at[2], -1));
  ir_axes state = {3, {x->shape.at[0], x->shape.at[1], kept}};
  ir_node *past = op_shaped(c, 3, &state);
  ir_node *all = OP(c, "Concat", "axis=2", past ? past : op_zeros(c, x->type, &state), x);
  c->outputs[1] = op_part(all, 2, x->shape.at[2], kept);
  const char *groups =
      arena_printf(c->arena, "group=%lld", (long long)op_fix(c, weights->shape.at[0]));
  ir_node *y = OP(c, "Conv", groups, all, weights, op_optional(c, 2));
  return op_choice(c, "activation", activations) ? OP(c, "Swish", "", y) : y;
}

enum { QUERY, KEY, VALUE, PAST, DECAY, BETA };

// Input k as (batch, head, position, channel) in float32, or NULL.
static ir_node *by_head(const op_context *c, int k, int64_t heads) {
  const ir_axes *shape = &op_ranked(c, QUERY, 3)->shape;
  if (!op_shaped(c, k, AXES(shape->at[0], shape->at[1], NULL))) return NULL;
  return op_cast(heads_split(c, op_float_input(c, k, 3), heads), DTYPE_F32);
}

// This trip's position of x, as (batch, head, 1, channel).
static ir_node *now(region_loop *loop, ir_node *x) {
  return op_part(loop_use(loop, x), 2, loop->trip, op_number(&loop->body, 1));
}

static ir_node *linear_attention(op_context *c) {
  enum { UNGATED = 1, NO_DELTA = 2 };
  static const char *const rules[] = {"gated_delta", "delta", "gated", "linear", NULL};
  int update = op_choice(c, "update_rule", rules);
  int64_t heads = op_positive(c, "kv_num_heads", 0);
  for (int k = QUERY; k <= BETA; k++)
    if (k <= VALUE || (k == DECAY && !(update & UNGATED)) || (k == BETA && !(update & NO_DELTA)))
      op_ranked(c, k, 3);
  ir_node *q = by_head(c, QUERY, op_positive(c, "q_num_heads", 0)), *k = by_head(c, KEY, heads),
          *v = by_head(c, VALUE, heads);
  ir_axes shape = {
      4,
      {q->shape.at[0], k->shape.at[1],
       op_same(c, q->shape.at[3], k->shape.at[3], "has queries of {} channels and keys of {}"),
       v->shape.at[3]}};
  ir_node *past = op_shaped(c, PAST, &shape),
          *state = past ? op_cast(past, DTYPE_F32) : op_zeros(c, DTYPE_F32, &shape);
  ir_node *decay = update & UNGATED ? NULL : by_head(c, DECAY, heads);
  ir_node *beta = update & NO_DELTA ? NULL : ir_move_axis(by_head(c, BETA, 1), 3, 1);
  if (beta) beta = ir_move_axis(beta, 2, 3);

  region_loop loop = loop_open(c, q->shape.at[2], 1, &state);
  op_context *in = &loop.body;
  ir_node *key = now(&loop, k), *value = now(&loop, v);
  state = loop.state[0];
  if (decay)
    state = op_like(
        state,
        sym_mul(op_element(state),
                call(OP_EXP, op_at_broadcast(in, ir_move_axis(now(&loop, decay), 3, 2), &shape))));
  if (beta) {
    sym error = sym_sub(op_element(value), op_element(op_matmul(in, key, state)));
    value = op_like(value, sym_mul(error, op_at_broadcast(in, now(&loop, beta), &value->shape)));
  }
  sym written = sym_mul(op_at_broadcast(in, ir_move_axis(key, 3, 2), &shape),
                        op_at_broadcast(in, value, &shape));
  state = op_like(state, sym_add(op_element(state), written));
  ir_node *read = op_pick(heads_weigh(in, now(&loop, q), state), 2, op_number(c, 0));
  ir_node **results = loop_close(c, &loop, 2, (ir_node *[]){state, read}, NULL);

  dtype type = c->inputs[QUERY]->type;
  c->outputs[1] = op_cast(results[0], past ? past->type : type);
  ir_node *y = op_merge_from(c, ir_move_axis(results[1], 0, 1), 2);
  double scale = op_float(c, "scale", 0);
  sym total = op_element(y);
  return op_typed(y, type,
                  scale != 0 ? times(total, scale)
                             : over(total, call(OP_SQRT, as_float(shape.at[2]))));
}

const op_row cache_ops[] = {
    {"CausalConvWithState", causal_conv},
    {"LinearAttention", linear_attention},
    {"TensorScatter", tensor_scatter, .takes = TAKES_CODED},
    {NULL},
};

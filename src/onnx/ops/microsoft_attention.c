// The attention operators of com.microsoft, as ONNX Runtime computes them on a CPU.
#include <float.h>
#include <math.h>

#include "onnx/ops/heads.h"

// Refuses the inputs from `first` on, and each of these attributes that is not 0.
static void refuse_forms(const op_context *c, int first, const char *const *attributes) {
  for (int k = first; k < c->node->inputs.count; k++)
    if (c->inputs[k])
      op_unsupported("pliant does not support its input %s", c->node->inputs.items[k]);
  for (; *attributes; attributes++)
    if (op_int(c, *attributes, 0) > 0) op_unsupported("pliant does not support %s", *attributes);
}

// Whether a key counts, by input k: lengths, ends and then starts, or a number for each key.
static sym is_unmasked(const op_context *c, int k, const ir_axes *shape) {
  ir_node *mask = op_index_input(c, k);
  ir_axes at = ir_positions(shape, 0);
  sym batch = shape->at[0], key = at.at[3];
  if (mask->shape.count == 1) {
    sym count = mask->shape.at[0], has_starts = sym_eq(count, sym_scale(batch, 2));
    op_require(c, sym_or(sym_eq(count, batch), has_starts), "has {} lengths for a batch of {}",
               count, batch);
    return sym_and(sym_lt(key, AT(mask, at.at[0])),
                   sym_le(or_else(has_starts, AT(mask, sym_add(at.at[0], batch)), 0), key));
  }
  if (mask->shape.count == 2)
    mask = ir_reshape(mask, AXES(mask->shape.at[0], op_number(c, 1), mask->shape.at[1]));
  if (mask->shape.count != 3)
    op_unsupported("pliant does not support a mask of rank %d", mask->shape.count);
  mask = ir_reshape(mask,
                    AXES(mask->shape.at[0], op_number(c, 1), mask->shape.at[1], mask->shape.at[2]));
  return is_above(op_at_broadcast(c, mask, shape), 0);
}

// What input k adds to one of the scores, or NULL.
static sym score_bias(const op_context *c, int k, const ir_node *scores) {
  ir_node *bias = op_optional(c, k);
  return bias ? sym_cast(op_at_broadcast(c, bias, &scores->shape), scores->type) : NULL;
}

static ir_node *attend(const op_context *c, ir_node *const *qkv, sym past, int mask, int bias) {
  ir_node *scores = heads_scores(c, qkv[0], qkv[1]);
  ir_axes at = ir_positions(&scores->shape, 0);
  sym score = heads_scaled(c, scores, qkv[0]->shape.at[3]);
  sym added = score_bias(c, bias, scores);
  if (added) score = sym_add(score, added);
  if (op_optional(c, mask))
    score = sym_add(score, or_else(is_unmasked(c, mask, &scores->shape), sym_like(score, 0),
                                   op_float(c, "mask_filter_value", -10000)));
  // As in ONNX Runtime, the last query sees all keys, and no row is left with only -infinity.
  if (op_int(c, "unidirectional", 0))
    score = or_else(sym_or(sym_eq(sym_offset(at.at[2], 1), scores->shape.at[2]),
                           sym_le(at.at[3], sym_add(at.at[2], past))),
                    score, -FLT_MAX);
  return heads_merge(
      c, heads_weigh(c, ir_normalize(op_like(scores, score), 3, NORM_SOFTMAX, 0), qkv[2]));
}

static ir_node *attention(op_context *c) {
  enum { X, WEIGHTS, BIAS, MASK, PAST, SCORE_BIAS };
  refuse_forms(c, SCORE_BIAS + 1, (const char *[]){"do_rotary", "past_present_share_buffer", NULL});
  ir_node *x = op_float_input(c, X, op_ranked(c, X, 3)->shape.count),
          *weights = op_ranked(c, WEIGHTS, 2), *qkv[3];
  ir_node *bias = op_shaped(c, BIAS, AXES(weights->shape.at[1])),
          *past = op_shaped(c, PAST, AXES(op_number(c, 2), NULL, NULL, NULL, NULL));
  sym_list widths = op_ints(c, -1, "qkv_hidden_sizes");
  if (widths.count && widths.count != 3) op_fail("its qkv_hidden_sizes must be three numbers");
  sym start = op_number(c, 0);
  for (int k = 0; k < 3; k++) {
    sym width = widths.count ? op_nonnegative(c, widths.items[k])
                             : op_divide(c, weights->shape.at[1], op_number(c, 3));
    ir_node *y = OP(c, "MatMul", "", x, op_part(weights, 1, start, width));
    if (bias) y = OP(c, "Add", "", y, op_part(bias, 0, start, width));
    qkv[k] = heads_split(c, y, op_positive(c, "num_heads", 0));
    if (k && past) qkv[k] = heads_append(c, op_pick(past, 0, op_number(c, k - 1)), qkv[k]);
    start = sym_add(start, width);
  }
  op_same(c, start, weights->shape.at[1], "makes {} channels and has weights for {}");
  if (op_wants_output(c, 1))
    c->outputs[1] = OP(c, "Concat", "axis=0", OP(c, "Unsqueeze", "axes=0", qkv[1]),
                       OP(c, "Unsqueeze", "axes=0", qkv[2]));
  return attend(c, qkv, past ? past->shape.at[3] : op_number(c, 0), MASK, SCORE_BIAS);
}

// The query, the key or the value as (batch, position, channel), unless it is given by head.
static ir_node *unpacked(const op_context *c, int k) {
  for (int first = 0; first <= k && first < 2; first++) {
    ir_node *x = op_float_input(c, first, 3);
    if (x->shape.count != 5) continue;
    op_shaped(c, first, AXES(NULL, NULL, NULL, op_number(c, 3 - first), NULL));
    return op_merge_from(c, op_pick(x, 3, op_number(c, k - first)), 2);
  }
  return op_input_like(c, k, c->inputs[0]);
}

static ir_node *multi_head_attention(op_context *c) {
  enum { BIAS = 3, MASK, SCORE_BIAS, PAST_KEY, PAST_VALUE };
  refuse_forms(c, PAST_VALUE + 1, (const char *[]){NULL});
  ir_node *qkv[3], *bias = op_shaped(c, BIAS, AXES(NULL));
  sym start = op_number(c, 0), past = start;
  for (int k = 0; k < 3; k++) {
    ir_node *x = unpacked(c, k);
    bool by_head = k && x->shape.count == 4;
    if (!by_head && x->shape.count != 3) op_fail("its input %d has rank %d", k, x->shape.count);
    sym width = by_head ? sym_mul(x->shape.at[1], x->shape.at[3]) : x->shape.at[2];
    if (bias && !by_head) x = OP(c, "Add", "", x, op_part(bias, 0, start, width));
    qkv[k] = by_head ? x : heads_split(c, x, op_positive(c, "num_heads", 0));
    if (k) c->outputs[k] = qkv[k] = heads_append(c, op_optional(c, PAST_KEY + k - 1), qkv[k]);
    start = sym_add(start, width);
  }
  if (bias) op_same(c, start, bias->shape.at[0], "has {} channels and a bias for {}");
  if (op_optional(c, PAST_KEY)) past = c->inputs[PAST_KEY]->shape.at[2];
  return attend(c, qkv, past, MASK, SCORE_BIAS);
}

// x turned by the tables that are inputs `tables` and `tables` + 1, at positions that come from
// input k.
static ir_node *rotated(const op_context *c, ir_node *x, int tables, int k, sym position, sym width,
                        const char *flag) {
  ir_node *cosines = op_float_input(c, tables, op_ranked(c, tables, 2)->shape.count);
  op_input_like(c, tables + 1, cosines);
  sym rows = cosines->shape.at[0];
  position = op_checked(c, k, sym_select(is_below(position, 0), rows, position), rows,
                        sym_mul(x->shape.at[0], x->shape.at[2]));
  return heads_rotate(c, x, width ? width : sym_scale(cosines->shape.at[1], 2), op_int(c, flag, 0),
                      cosines, op_shaped(c, tables + 1, &cosines->shape), AXES(position));
}

static ir_node *rotary_embedding(op_context *c) {
  enum { X, POSITIONS, COSINES };
  refuse_forms(c, COSINES + 2, (const char *[]){"is_packed_batching", NULL});
  if (op_float(c, "scale", 1) != 1) op_unsupported("pliant does not support its scale");
  ir_node *x = op_float_input(c, X, 3), *positions = op_index_input(c, POSITIONS);
  int64_t width = op_int(c, "rotary_embedding_dim", 0);
  bool is_merged = x->shape.count == 3;
  if (is_merged && width > 0)
    x = heads_split(c, x, op_positive(c, "num_heads", 0));
  else if (is_merged)
    x = heads_split(c, x,
                    op_fix(c, op_divide(c, x->shape.at[2],
                                        sym_scale(op_ranked(c, COSINES, 2)->shape.at[1], 2))));
  else
    op_ranked(c, X, 4);
  sym batch = x->shape.at[0], length = x->shape.at[2], step = sym_index(2, length);
  sym position = positions->shape.count < 2
                     ? sym_add(op_only_element(c, positions), step)
                     : AT(op_shaped(c, POSITIONS, AXES(batch, length)), sym_index(0, batch), step);
  ir_node *y = rotated(c, x, COSINES, POSITIONS, position, width > 0 ? op_number(c, width) : NULL,
                       "interleaved");
  return is_merged ? heads_merge(c, y) : y;
}

enum {
  QUERY,
  KEY,
  VALUE,
  PAST_KEYS,
  PAST_VALUES,
  LAST_KEYS,
  TOTAL,
  COSINES,
  SINES,
  POSITIONS,
  SCORE_BIAS
};

static void read_groups(const op_context *c, ir_node **qkv) {
  int64_t heads = op_positive(c, "num_heads", 0), shared = op_positive(c, "kv_num_heads", 0);
  ir_node *query = op_float_input(c, QUERY, 3),
          *packed = op_optional(c, KEY) ? NULL : heads_split(c, query, heads + 2 * shared);
  for (int k = 0; k < 3; k++) {
    int64_t count = k ? shared : heads, first = k ? heads + (k - 1) * shared : 0;
    qkv[k] = packed ? op_part(packed, 1, op_number(c, first), op_number(c, count))
                    : heads_split(c, op_input_like(c, k, query), count);
    op_same(c, qkv[k]->shape.at[0], qkv[0]->shape.at[0], "pairs batches of {} and {}");
    op_same(c, qkv[k]->shape.at[2], qkv[0]->shape.at[2], "has {} new keys for {} queries");
  }
}

// Each sequence's `before` old positions, then the new ones, then zeros.
static ir_node *cached(const op_context *c, int k, ir_node *x, sym before, sym total) {
  ir_axes shape = x->shape;
  shape.at[2] = NULL;
  ir_node *past = op_shaped(c, k, &shape) ? op_input_like(c, k, x) : NULL;
  shape.at[2] = past ? sym_max(past->shape.at[2], total) : total;
  ir_axes at = ir_positions(&shape, 0), own = at;
  own.at[2] = sym_sub(at.at[2], before);
  sym zero = sym_cast(op_number(c, 0), x->type), fresh = ir_at_padded(x, &own, zero);
  return ir_map(c->graph, x->type, &shape,
                past ? sym_select(is_below(own.at[2], 0), ir_at_padded(past, &at, zero), fresh)
                     : fresh);
}

static ir_node *group_query_attention(op_context *c) {
  refuse_forms(
      c, SCORE_BIAS + 1,
      (const char *[]){"smooth_softmax", "sliding_window_cache", "kv_cache_bit_width", NULL});
  ir_node *qkv[3], *lasts = op_flat(op_index_input(c, LAST_KEYS));
  read_groups(c, qkv);
  sym batch = qkv[0]->shape.at[0], length = qkv[0]->shape.at[2], sequence = sym_index(0, batch),
      query = sym_index(2, length);
  sym total = sym_cast(op_scalar(c, TOTAL), DTYPE_I64), is_prompt = sym_eq(total, length);
  op_require(c, sym_le(length, total), "has {} new positions of {} in all", length, total);
  op_same(c, lasts->shape.at[0], batch, "has {} lengths for a batch of {}");
  sym last = AT(lasts, sequence), least = or_else(sym_not(is_prompt), sym_offset(length, -1), 0);
  lasts =
      ir_map(c->graph, DTYPE_I64, AXES(batch),
             op_checked(c, LAST_KEYS, sym_select(sym_lt(last, least), total, last), total, batch));
  last = AT(lasts, sequence);
  sym before = or_else(sym_not(is_prompt), sym_sub(sym_offset(last, 1), length), 0),
      place = sym_add(before, query);
  ir_node *given = op_shaped(c, POSITIONS, AXES(batch, length));
  sym zero = op_number(c, 0), angle = place;
  // A prompt counts on from the first position that is given.
  if (given && op_index_input(c, POSITIONS))
    angle =
        sym_select(is_prompt, sym_add(AT(given, zero, zero), query), AT(given, sequence, query));
  for (int k = 0; k < 2 && op_int(c, "do_rotary", 0); k++)
    qkv[k] = rotated(c, qkv[k], COSINES, given ? POSITIONS : LAST_KEYS, angle, NULL,
                     "rotary_interleaved");
  for (int k = 1; k < 3; k++) c->outputs[k] = cached(c, PAST_KEYS + k - 1, qkv[k], before, total);

  ir_node *scores = heads_scores(c, qkv[0], op_part(c->outputs[1], 2, op_number(c, 0), total));
  sym key = sym_index(3, total),
      score = heads_capped(c, heads_scaled(c, scores, qkv[0]->shape.at[3])),
      seen = sym_le(key, last);
  sym bias = score_bias(c, SCORE_BIAS, scores);
  if (bias) score = sym_add(score, bias);
  if (op_int(c, "causal", 1)) seen = sym_and(seen, sym_le(key, place));
  // A query that is padding still sees a key, so that it makes no NaN.
  if (op_int(c, "local_window_size", -1) >= 0)
    seen = sym_and(
        seen,
        sym_lt(sym_offset(sym_min(place, last), -op_positive(c, "local_window_size", 0)), key));
  ir_node *weights =
      ir_normalize(op_like(scores, or_else(seen, score, -INFINITY)), 3, NORM_SOFTMAX, 0);
  ir_node *y = heads_weigh(c, weights, op_part(c->outputs[2], 2, op_number(c, 0), total));
  return heads_merge(c, bias ? heads_clear_rows(c, y, scores->shape, or_else(seen, bias, -INFINITY))
                             : y);
}

const op_row microsoft_attention_ops[] = {
    {"com.microsoft.Attention", attention},
    {"com.microsoft.GroupQueryAttention", group_query_attention},
    {"com.microsoft.MultiHeadAttention", multi_head_attention},
    {"com.microsoft.RotaryEmbedding", rotary_embedding},
    {NULL},
};

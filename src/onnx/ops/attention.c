// The attention operators of the standard.
#include <math.h>

#include "onnx/bundle.h"
#include "onnx/ops/heads.h"

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS };

static ir_node *with_heads(const op_context *c, int k, const char *attribute) {
  ir_node *x = op_float_input(c, k, 3);
  return x->shape.count == 3 ? heads_split(c, x, op_positive(c, attribute, 0)) : op_ranked(c, k, 4);
}

// From opset 24, a mask that is shorter than the keys hides the rest.
static sym masked(const op_context *c, const ir_axes *shape, sym score) {
  ir_node *mask = op_input(c, MASK);
  ir_axes covered = *shape;
  sym key = sym_index(3, shape->at[3]), seen = op_number(c, 1);
  sym columns = mask->shape.count ? mask->shape.at[mask->shape.count - 1] : seen;
  if (c->opset >= 24 && mask->shape.count &&
      !rules_prefer(c->graph->rules, sym_eq(columns, shape->at[3]), c->node->name)) {
    op_require(c, sym_le(columns, shape->at[3]), "has a mask for {} of {} keys", columns,
               shape->at[3]);
    covered.at[3] = columns;
    seen = sym_lt(key, columns);
  }
  sym value = op_at_broadcast(c, mask, &covered);
  if (covered.at[3] != shape->at[3]) value = sym_substitute(value, (sym[MAX_AXES]){[3] = key});
  if (mask->type == DTYPE_BOOL) return or_else(sym_and(seen, value), score, -INFINITY);
  return or_else(seen, sym_add(score, sym_cast(value, score->type)), -INFINITY);
}

// A key that is `distance` beyond its query is hidden if the window on that side is shorter.
static sym windowed(const op_context *c, const char *name, sym distance, sym score) {
  int64_t size = op_int(c, name, -1);
  if (size < -1) op_fail("its %s must be -1 or more", name);
  return size < 0 ? score
                  : or_else(sym_le(distance, op_number(c, min64(size, MAX_AXIS_SIZE))), score,
                            -INFINITY);
}

// `score` with the mask, and -infinity for each key that its query does not see.
static sym biased(const op_context *c, const ir_axes *shape, sym score) {
  ir_axes at = ir_positions(shape, 0);
  ir_node *past = op_optional(c, PAST_KEY);
  sym count = op_shaped(c, KEY_COUNTS, AXES(shape->at[0]))
                  ? AT(op_index_input(c, KEY_COUNTS), at.at[0])
                  : NULL;
  // The queries follow the past, or else are the last of the keys that count.
  sym key = at.at[3], place = at.at[2];
  if (past || count)
    place = sym_add(place, past ? past->shape.at[2] : sym_sub(count, shape->at[2]));
  if (op_optional(c, MASK)) score = masked(c, shape, score);
  if (op_int(c, "is_causal", 0)) score = or_else(sym_le(key, place), score, -INFINITY);
  score = windowed(c, "left_window_size", sym_sub(place, key), score);
  score = windowed(c, "right_window_size", sym_sub(key, place), score);
  return count ? or_else(sym_lt(key, count), score, -INFINITY) : score;
}

static ir_node *without_empty_rows(const op_context *c, ir_node *scores, ir_node *x) {
  if (!op_optional(c, MASK) && !op_optional(c, KEY_COUNTS) && op_int(c, "left_window_size", -1) < 0)
    return x;
  return heads_clear_rows(c, x, scores->shape,
                          biased(c, &scores->shape, sym_like(op_element(scores), 0)));
}

static ir_node *attention(op_context *c) {
  ir_node *q = with_heads(c, QUERY, "q_num_heads"), *past = op_optional(c, PAST_KEY);
  ir_node *k = c->outputs[1] = heads_append(c, past, with_heads(c, KEY, "kv_num_heads"));
  ir_node *v = c->outputs[2] =
      heads_append(c, op_optional(c, PAST_VALUE), with_heads(c, VALUE, "kv_num_heads"));
  ir_node *scores = heads_scores(c, q, k);
  sym scaled = heads_scaled(c, scores, q->shape.at[3]), capped = heads_capped(c, scaled);
  sym score = biased(c, &scores->shape, capped);
  ir_node *weights = ir_normalize(op_like(scores, score), 3, NORM_SOFTMAX, 0);
  int64_t stage = op_int(c, "qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3) op_unsupported("pliant does not support its qk_matmul_output_mode");
  if (op_wants_output(c, 3))
    c->outputs[3] = stage == 3 ? op_cast(without_empty_rows(c, scores, weights), q->type)
                               : op_typed(scores, q->type, (sym[]){scaled, capped, score}[stage]);
  ir_node *y = op_cast(without_empty_rows(c, scores, heads_weigh(c, weights, v)), q->type);
  return c->inputs[QUERY]->shape.count == 3 ? heads_merge(c, y) : y;
}

// x after the graph of this name, if the node has one.
static ir_node *modified(op_context *c, const char *name, ir_node *x) {
  if (!op_attribute(c, name)) return x;
  ir_nodes outputs = op_inline(c, op_body(c, name, 1), &x);
  if (outputs.count != 1 || bundle_of(outputs.items[0]))
    op_fail("its %s must give one tensor", name);
  return op_like(x, sym_cast(op_at_broadcast(c, outputs.items[0], &x->shape), x->type));
}

static ir_node *flex_attention(op_context *c) {
  for (int k = QUERY; k <= VALUE; k++) op_float_input(c, k, op_ranked(c, k, 4)->shape.count);
  ir_node *q = c->inputs[QUERY], *scores = heads_scores(c, q, c->inputs[KEY]);
  dtype type = op_dtype(c, "softmax_precision", scores->type);
  if (!dtype_is_float(type)) op_fail("its softmax_precision must be a float");
  scores = op_cast(op_like(scores, heads_scaled(c, scores, q->shape.at[3])), type);
  ir_node *weights = ir_normalize(modified(c, "score_mod", scores), 3, NORM_SOFTMAX, 0);
  return heads_weigh(c, modified(c, "prob_mod", weights), c->inputs[VALUE]);
}

static ir_node *rotary_embedding(op_context *c) {
  enum { X, COSINES, SINES, POSITIONS };
  ir_node *x = with_heads(c, X, "num_heads"),
          *positions = op_shaped(c, POSITIONS, AXES(NULL, x->shape.at[2]));
  int64_t given = op_int(c, "rotary_embedding_dim", 0);
  sym width = given > 0 ? op_number(c, given) : x->shape.at[3],
      half = sym_div(width, op_number(c, 2));
  op_float_input(c, COSINES, 2);
  op_float_input(c, SINES, 2);
  ir_node *cosines =
      op_shaped(c, COSINES, positions ? AXES(NULL, half) : AXES(NULL, x->shape.at[2], half));
  ir_node *sines = op_shaped(c, SINES, &cosines->shape);
  // One row may serve the whole batch.
  sym rows = (positions ? positions : cosines)->shape.at[0], batch = x->shape.at[0];
  op_require(c, sym_or(sym_eq(rows, batch), is_exactly(rows, 1)),
             "has positions for {} of {} sequences", rows, batch);
  ir_axes row = op_broadcast_index(c, AXES(rows), AXES(batch));
  ir_push(&row, sym_index(2, x->shape.at[2]));
  if (positions)
    row = *AXES(op_checked(c, POSITIONS, ir_at(op_index_input(c, POSITIONS), &row),
                           cosines->shape.at[0], ir_size(c->pool, &positions->shape)));
  ir_node *y = heads_rotate(c, x, width, op_int(c, "interleaved", 0), cosines, sines, &row);
  return c->inputs[X]->shape.count == 3 ? heads_merge(c, y) : y;
}

const op_row attention_ops[] = {
    {"Attention", attention},
    {"RotaryEmbedding", rotary_embedding},
    {"ai.onnx.preview.FlexAttention", flex_attention},
    {NULL},
};

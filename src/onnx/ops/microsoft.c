// The fused layers of com.microsoft that ONNX Runtime's optimisers put in transformers.
#include "onnx/ops/formula.h"

// x plus the bias, input k, if there is one.
static ir_node *biased(const op_context *c, ir_node *x, int k) {
  if (!op_shaped(c, k, AXES(x->shape.at[x->shape.count - 1]))) return x;
  return op_like(x, sym_add(op_element(x), op_at_broadcast(c, op_input_like(c, k, x), &x->shape)));
}

static ir_node *normalized(const op_context *c, ir_node *x, ir_norm norm, int gamma) {
  int last = x->shape.count - 1;
  op_input_like(c, gamma, x);
  sym value = op_element(ir_normalize(x, last, norm, op_float(c, "epsilon", 1e-12F)));
  ir_node *y = op_like(
      x,
      sym_mul(value, op_at_broadcast(c, op_shaped(c, gamma, AXES(x->shape.at[last])), &x->shape)));
  return norm == NORM_LAYER ? biased(c, y, gamma + 1) : y;
}

static ir_node *skip_layer_norm(op_context *c) {
  ir_node *x = op_float_input(c, 0, 1);
  x = op_like(x, sym_add(op_element(x), op_at_broadcast(c, op_input_like(c, 1, x), &x->shape)));
  c->outputs[3] = biased(c, x, c->variant == NORM_LAYER ? 4 : 3);
  return normalized(c, c->outputs[3], (ir_norm)c->variant, 2);
}

static ir_node *embed_layer_norm(op_context *c) {
  enum { WORDS, SEGMENTS, WORD_TABLE, POSITION_TABLE, SEGMENT_TABLE, GAMMA, BETA, MASK, POSITIONS };
  ir_node *words = op_ranked(c, WORDS, 2),
          *positions = op_shaped(c, POSITIONS, AXES(NULL, words->shape.at[1]));
  sym batch = words->shape.at[0], length = words->shape.at[1];
  if (!positions) positions = ir_map(c->graph, DTYPE_I64, AXES(length), sym_index(0, length));
  ir_node *x = OP(c, "Gather", "",
                  op_float_input(c, WORD_TABLE, op_ranked(c, WORD_TABLE, 2)->shape.count), words);
  x = OP(c, "Add", "", x, OP(c, "Gather", "", op_ranked(c, POSITION_TABLE, 2), positions));
  if (op_shaped(c, SEGMENTS, &words->shape))
    x = OP(c, "Add", "", x,
           OP(c, "Gather", "", op_ranked(c, SEGMENT_TABLE, 2), c->inputs[SEGMENTS]));
  sym counts = op_shaped(c, MASK, &words->shape) ? is_exactly(op_element(c->inputs[MASK]), 1)
                                                 : op_number(c, 0);
  c->outputs[1] = op_cast(
      ir_reduce(c->graph, DTYPE_I64, OP_IADD, AXES(batch), AXES(length), counts), DTYPE_I32);
  c->outputs[2] = x;
  return normalized(c, x, NORM_LAYER, GAMMA);
}

static ir_node *gelu(op_context *c) {
  ir_node *x = op_float_input(c, 0, op_optional(c, 1) != NULL);
  return OP(c, "Gelu", c->variant ? "approximate=tanh" : "",
            op_optional(c, 1) ? biased(c, x, 1) : x);
}

static ir_node *quick_gelu(op_context *c) {
  ir_node *x = op_float_input(c, 0, 0);
  sym value = op_element(x);
  return op_like(x, sym_mul(value, call(OP_SIGMOID, times(value, op_float(c, "alpha", 1.702F)))));
}

static ir_node *bias_split_gelu(op_context *c) {
  ir_node *x = biased(c, op_float_input(c, 0, 1), 1);
  int last = x->shape.count - 1;
  sym half = op_divide(c, x->shape.at[last], op_number(c, 2));
  return OP(c, "Mul", "", op_part(x, last, op_number(c, 0), half),
            OP(c, "Gelu", "", op_part(x, last, half, half)));
}

static ir_node *matmul_operand(const op_context *c, int k, const char *batch_flag,
                               const char *flag) {
  ir_node *x = op_float_input(c, k, 1);
  int last = x->shape.count - 1;
  if (last > 1 && op_int(c, batch_flag, 0)) x = ir_move_axis(x, 0, last - 1);
  return last && op_int(c, flag, 0) ? ir_move_axis(x, last, last - 1) : x;
}

static ir_node *fused_matmul(op_context *c) {
  ir_node *a = matmul_operand(c, 0, "transBatchA", "transA"),
          *b = matmul_operand(c, 1, "transBatchB", "transB");
  ir_node *y = OP(c, "MatMul", "", a, b);
  return op_like(y, times(op_element(y), op_float(c, "alpha", 1)));
}

const op_row microsoft_ops[] = {
    {"com.microsoft.BiasGelu", gelu},
    {"com.microsoft.BiasSplitGelu", bias_split_gelu},
    {"com.microsoft.EmbedLayerNormalization", embed_layer_norm},
    {"com.microsoft.FastGelu", gelu, true},
    {"com.microsoft.FusedMatMul", fused_matmul},
    {"com.microsoft.Gelu", gelu},
    {"com.microsoft.QuickGelu", quick_gelu},
    {"com.microsoft.SkipLayerNormalization", skip_layer_norm, NORM_LAYER},
    {"com.microsoft.SkipSimplifiedLayerNormalization", skip_layer_norm, NORM_RMS},
    {NULL},
};

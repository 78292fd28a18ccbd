// Softmax and the normalisations.
#include "onnx/op.h"

static ir_node *softmax(op_context *c) {
  ir_node *x = op_float_input(c, 0, 1);
  int axis = op_axis(op_int(c, "axis", c->opset < 13 ? 1 : -1), x->shape.count);
  ir_node *rows = c->opset < 13 ? op_merge_from(c, x, axis) : x;
  return ir_reshape(ir_normalize(rows, axis, (ir_norm)c->variant, 0), &x->shape);
}

static sym mean_over(const op_context *c, const ir_axes *shape, uint32_t axes, sym value,
                     ir_node **node) {
  ir_node *sum = op_reduce(c, value->type, OP_ADD, shape, axes, value);
  *node = op_like(
      sum, sym_apply(OP_DIV, op_element(sum), sym_cast(op_count(c, shape, axes), value->type)));
  return op_element(*node);
}

typedef struct {
  ir_node *mean, *inverse_deviation;
  sym normalized;
} moments;

static moments standardize(const op_context *c, ir_node *x, uint32_t axes, double epsilon) {
  moments m;
  ir_node *variance;
  sym value = op_element(x),
      centered = sym_sub(value, mean_over(c, &x->shape, axes, value, &m.mean));
  sym spread = sym_add(mean_over(c, &x->shape, axes, sym_mul(centered, centered), &variance),
                       sym_like(value, epsilon));
  m.inverse_deviation =
      op_like(variance, sym_apply(OP_DIV, sym_like(value, 1), sym_apply(OP_SQRT, spread, NULL)));
  m.normalized = sym_mul(centered, op_element(m.inverse_deviation));
  return m;
}

static ir_node *layer_norm(op_context *c) {
  ir_node *x = op_float_input(c, 0, 1);
  int axis = op_axis(op_int(c, "axis", -1), x->shape.count);
  double epsilon = op_float(c, "epsilon", 1e-5F);
  if (c->variant == NORM_LAYER && (op_wants_output(c, 1) || op_wants_output(c, 2))) {
    moments m = standardize(c, x, ~0U << axis, epsilon);
    c->outputs[1] =
        ir_map(c->graph, DTYPE_F32, &m.mean->shape, sym_cast(op_element(m.mean), DTYPE_F32));
    c->outputs[2] = ir_map(c->graph, DTYPE_F32, &m.mean->shape,
                           sym_cast(op_element(m.inverse_deviation), DTYPE_F32));
  }
  sym value = op_element(ir_reshape(
      ir_normalize(op_merge_from(c, x, axis), axis, (ir_norm)c->variant, epsilon), &x->shape));
  for (int k = 1; k <= 2; k++) {
    if (k == 2 && !op_optional(c, k)) break;
    sym weight = sym_cast(op_at_broadcast(c, op_float_input(c, k, 0), &x->shape), x->type);
    value = k == 1 ? sym_mul(value, weight) : sym_add(value, weight);
  }
  return op_like(x, value);
}

// Element `channel` of input k, which has `channels` of them.
static sym per_channel(const op_context *c, int k, sym channels, sym channel, dtype type) {
  ir_node *weights = op_float_input(c, k, 1);
  if (weights->shape.count != 1)
    op_unsupported("its input %s must have rank 1", c->node->inputs.items[k]);
  op_same(c, channels, weights->shape.at[0], "has {} channels and weights for {}");
  return sym_cast(ir_at(weights, &(ir_axes){1, {channel}}), type);
}

static ir_node *scale_and_shift(const op_context *c, ir_node *x, sym normalized, sym channels,
                                sym channel) {
  return op_like(x, sym_add(sym_mul(normalized, per_channel(c, 1, channels, channel, x->type)),
                            per_channel(c, 2, channels, channel, x->type)));
}

static ir_node *instance_norm(op_context *c) {
  ir_node *x = op_float_input(c, 0, 2);
  sym channels = x->shape.at[1];
  return scale_and_shift(c, x, standardize(c, x, ~3U, op_float(c, "epsilon", 1e-5F)).normalized,
                         channels, sym_index(1, channels));
}

static ir_node *group_norm(op_context *c) {
  ir_node *x = op_float_input(c, 0, 2);
  sym groups = op_number(c, op_int(c, "num_groups", 0)), channels = x->shape.at[1];
  if (groups->value.i < 1) op_fail("it needs at least one group");
  op_require(c, sym_eq(sym_mod(channels, groups), op_number(c, 0)),
             "divides {} channels into {} groups", channels, groups);
  ir_axes shape = {3, {x->shape.at[0], groups, sym_div(channels, groups)}},
          rest = op_slice_axes(&x->shape, 2, x->shape.count);
  op_append_axes(&shape, &rest);
  ir_node *grouped = ir_reshape(x, &shape);
  sym value = standardize(c, grouped, ~3U, op_float(c, "epsilon", 1e-5F)).normalized;
  // Before opset 21 the weights are per group.
  if (c->opset < 21)
    return ir_reshape(scale_and_shift(c, grouped, value, groups, sym_index(1, groups)), &x->shape);
  return scale_and_shift(c, x, op_element(ir_reshape(op_like(grouped, value), &x->shape)), channels,
                         sym_index(1, channels));
}

// Sets the batch's own mean and variance, and gives the running ones as outputs.
static void batch_statistics(op_context *c, ir_node *x, sym *statistics) {
  ir_node *own[2];
  sym value = op_element(x),
      centered = sym_sub(value, mean_over(c, &x->shape, ~2U, value, &own[0]));
  mean_over(c, &x->shape, ~2U, sym_mul(centered, centered), &own[1]);
  double momentum = op_float(c, "momentum", 0.9F);
  for (int k = 0; k < 2; k++) {
    sym before = statistics[k];
    statistics[k] = op_element(op_flat(own[k]));
    sym running = sym_add(sym_mul(before, sym_like(before, momentum)),
                          sym_mul(statistics[k], sym_like(before, 1 - momentum)));
    c->outputs[1 + k] = op_like(c->inputs[3 + k], sym_cast(running, c->inputs[3 + k]->type));
  }
}

static ir_node *batch_norm(op_context *c) {
  ir_node *x = op_float_input(c, 0, 1);
  sym channels = x->shape.count > 1 ? x->shape.at[1] : op_number(c, 1),
      own = sym_index(0, channels), channel = sym_index(1, channels);
  sym statistics[] = {per_channel(c, 3, channels, own, x->type),
                      per_channel(c, 4, channels, own, x->type)};
  if (op_int(c, "training_mode", 0)) batch_statistics(c, x, statistics);
  sym variance = statistics[1];
  sym deviation = sym_apply(
      OP_SQRT, sym_add(variance, sym_like(variance, op_float(c, "epsilon", 1e-5F))), NULL);
  ir_node *factor = ir_map(c->graph, variance->type, &(ir_axes){1, {channels}},
                           sym_apply(OP_DIV, per_channel(c, 1, channels, own, x->type), deviation));
  sym centered = sym_sub(op_element(x), sym_substitute(statistics[0], (sym[MAX_AXES]){channel}));
  return op_like(x, sym_add(sym_mul(centered, ir_at(factor, &(ir_axes){1, {channel}})),
                            per_channel(c, 2, channels, channel, x->type)));
}

static ir_node *mean_variance_norm(op_context *c) {
  ir_node *x = op_float_input(c, 0, op_attribute(c, "axes") ? 0 : 4), *mean, *variance;
  uint32_t axes = op_attribute(c, "axes") ? op_axes(c, -1, x->shape.count, NULL) : 1 | 4 | 8;
  sym value = op_element(x), centered = sym_sub(value, mean_over(c, &x->shape, axes, value, &mean));
  sym deviation = sym_apply(
      OP_SQRT, mean_over(c, &x->shape, axes, sym_mul(centered, centered), &variance), NULL);
  return op_like(x, sym_apply(OP_DIV, centered, sym_add(deviation, sym_like(value, 1e-9))));
}

static ir_node *lp_norm(op_context *c) {
  ir_node *x = op_float_input(c, 0, 1);
  uint32_t axis = 1U << op_axis(op_int(c, "axis", -1), x->shape.count);
  bool squares = op_int(c, "p", 2) == 2;
  sym value = op_element(x), zero = sym_like(value, 0);
  sym norm =
      op_element(op_reduce(c, value->type, OP_ADD, &x->shape, axis,
                           squares ? sym_mul(value, value) : sym_apply(OP_ABS, value, NULL)));
  return op_like(
      x, sym_select(sym_eq(norm, zero), zero,
                    sym_apply(OP_DIV, value, squares ? sym_apply(OP_SQRT, norm, NULL) : norm)));
}

static ir_node *local_response_norm(op_context *c) {
  ir_node *x = op_float_input(c, 0, 2);
  int64_t size = op_int(c, "size", 0);
  if (size < 1) op_fail("it needs a size of at least 1");
  ir_axes window = {1, {op_number(c, size)}}, index = ir_positions(&x->shape, 0);
  index.at[1] =
      sym_offset(sym_add(index.at[1], sym_index(index.count, window.at[0])), -(size - 1) / 2);
  sym value = op_element(x), near = ir_at_padded(x, &index, sym_like(value, 0));
  sym sum =
      op_element(ir_reduce(c->graph, value->type, OP_ADD, &x->shape, &window, sym_mul(near, near)));
  sym base = sym_add(sym_like(sum, op_float(c, "bias", 1)),
                     sym_mul(sum, sym_like(sum, op_float(c, "alpha", 1e-4F) / (double)size)));
  return op_like(x, sym_apply(OP_DIV, value,
                              sym_apply(OP_POW, base, sym_like(sum, op_float(c, "beta", 0.75)))));
}

const op_row norm_ops[] = {
    {"BatchNormalization", batch_norm},
    {"GroupNormalization", group_norm},
    {"InstanceNormalization", instance_norm},
    {"LRN", local_response_norm},
    {"LayerNormalization", layer_norm, NORM_LAYER},
    {"LogSoftmax", softmax, NORM_LOG_SOFTMAX},
    {"LpNormalization", lp_norm},
    {"MeanVarianceNormalization", mean_variance_norm},
    {"RMSNormalization", layer_norm, NORM_RMS},
    {"SimplifiedLayerNormalization", layer_norm, NORM_RMS},
    {"Softmax", softmax, NORM_SOFTMAX},
    {NULL},
};

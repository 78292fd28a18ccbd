// Activation functions, spelled in scalar operations.
#include <math.h>

#include "onnx/ops/formula.h"

typedef enum {
  CELU,
  ELU,
  GELU,
  HARD_SIGMOID,
  HARD_SWISH,
  LEAKY_RELU,
  MISH,
  SELU,
  SHRINK,
  SOFTPLUS,
  SOFTSIGN,
  SWISH,
  THRESHOLDED_RELU,
} activation_kind;

static sym if_negative(sym x, sym then) { return sym_select(sym_lt(x, sym_like(x, 0)), then, x); }

static sym softplus(sym x) {
  return sym_add(sym_max(x, sym_like(x, 0)),
                 call(OP_LOG1P, call(OP_EXP, call(OP_NEG, call(OP_ABS, x)))));
}

static sym hard_sigmoid(sym x, double alpha, double beta) {
  return sym_max(sym_min(plus(times(x, alpha), beta), sym_like(x, 1)), sym_like(x, 0));
}

static sym gelu(const op_context *c, sym x) {
  static const char *const kinds[] = {"none", "tanh", NULL};
  sym cubic = sym_add(x, times(sym_mul(x, sym_mul(x, x)), 0.044715));
  sym step = op_choice(c, "approximate", kinds) ? call(OP_TANH, times(cubic, sqrt(2 / M_PI)))
                                                : call(OP_ERF, times(x, M_SQRT1_2));
  return sym_mul(times(x, 0.5), plus(step, 1));
}

static sym shrink(const op_context *c, sym x) {
  double bias = op_float(c, "bias", 0), limit = op_float(c, "lambd", 0.5);
  sym above = sym_select(sym_lt(sym_like(x, limit), x), plus(x, -bias), sym_like(x, 0));
  return sym_select(sym_lt(x, sym_like(x, -limit)), plus(x, bias), above);
}

static sym activate(const op_context *c, sym x) {
  double alpha = op_float(c, "alpha", 1);
  switch ((activation_kind)c->variant) {
  case CELU:
    return if_negative(x, times(call(OP_EXPM1, sym_apply(OP_DIV, x, sym_like(x, alpha))), alpha));
  case ELU: return if_negative(x, times(call(OP_EXPM1, x), alpha));
  case GELU: return gelu(c, x);
  case HARD_SIGMOID: return hard_sigmoid(x, op_float(c, "alpha", 0.2), op_float(c, "beta", 0.5));
  case HARD_SWISH: return sym_mul(x, hard_sigmoid(x, 1.0 / 6, 0.5));
  case LEAKY_RELU:
    alpha = op_float(c, "alpha", 0.01);
    return alpha > 0 && alpha <= 1 ? sym_max(x, times(x, alpha)) : if_negative(x, times(x, alpha));
  case MISH: return sym_mul(x, call(OP_TANH, softplus(x)));
  case SELU:
    return times(if_negative(x, times(call(OP_EXPM1, x), op_float(c, "alpha", 1.6732632423543772))),
                 op_float(c, "gamma", 1.0507009873554805));
  case SHRINK: return shrink(c, x);
  case SOFTPLUS: return softplus(x);
  case SOFTSIGN: return sym_apply(OP_DIV, x, plus(call(OP_ABS, x), 1));
  case SWISH: return sym_mul(x, call(OP_SIGMOID, times(x, alpha)));
  default: return sym_select(sym_lt(sym_like(x, alpha), x), x, sym_like(x, 0));
  }
}

static ir_node *activation(op_context *c) {
  ir_node *x = op_float_input(c, 0, 0);
  return op_like(x, activate(c, op_element(x)));
}

static ir_node *relu(op_context *c) {
  sym x = op_element(op_input(c, 0));
  return op_like(c->inputs[0], sym_max(x, sym_like(x, 0)));
}

static ir_node *prelu(op_context *c) {
  ir_node *x = op_input(c, 0);
  sym value = op_element(x), slope = op_at_broadcast(c, op_input_like(c, 1, x), &x->shape);
  return op_like(x, if_negative(value, sym_mul(value, slope)));
}

const op_row activation_ops[] = {
    {"Celu", activation, CELU},
    {"Elu", activation, ELU},
    {"Gelu", activation, GELU},
    {"HardSigmoid", activation, HARD_SIGMOID},
    {"HardSwish", activation, HARD_SWISH},
    {"LeakyRelu", activation, LEAKY_RELU},
    {"Mish", activation, MISH},
    {"PRelu", prelu},
    {"Relu", relu},
    {"Selu", activation, SELU},
    {"Shrink", activation, SHRINK},
    {"Softplus", activation, SOFTPLUS},
    {"Softsign", activation, SOFTSIGN},
    {"Swish", activation, SWISH},
    {"ThresholdedRelu", activation, THRESHOLDED_RELU},
    {NULL},
};

// One step of an optimiser. The inputs are the rate, the step's number, and then lists of equal
// length: weights, their gradients, and each kind of state. The outputs are weights and states.
#include "onnx/ops/formula.h"

enum { ADAGRAD, ADAM, MOMENTUM };

typedef struct {
  sym rate, step, weight, gradient, state[2];
} update;

static sym adagrad(const op_context *c, update *u) {
  sym rate = over(u->rate, plus(times(u->step, op_float(c, "decay_factor", 0)), 1));
  u->state[0] = sym_add(u->state[0], sym_mul(u->gradient, u->gradient));
  return sym_sub(u->weight, over(sym_mul(rate, u->gradient),
                                 plus(call(OP_SQRT, u->state[0]), op_float(c, "epsilon", 1e-6F))));
}

static sym adam(const op_context *c, update *u) {
  double decays[] = {op_float(c, "alpha", 0.9F), op_float(c, "beta", 0.999F)};
  sym one = sym_like(u->rate, 1), warmed[2];
  for (int k = 0; k < 2; k++) {
    sym sample = k ? sym_mul(u->gradient, u->gradient) : u->gradient;
    u->state[k] = sym_add(times(u->state[k], decays[k]), times(sample, 1 - decays[k]));
    warmed[k] = sym_sub(one, sym_apply(OP_POW, sym_like(one, decays[k]), u->step));
  }
  sym rate =
      sym_mul(u->rate, or_else(is_above(u->step, 0), over(call(OP_SQRT, warmed[1]), warmed[0]), 1));
  sym change = over(sym_mul(rate, u->state[0]),
                    plus(call(OP_SQRT, u->state[1]), op_float(c, "epsilon", 1e-6F)));
  return times(sym_sub(u->weight, change), 1 - op_float(c, "norm_coefficient_post", 0));
}

static sym momentum(const op_context *c, update *u) {
  static const char *const modes[] = {"standard", "nesterov", NULL};
  double alpha = op_float(c, "alpha", 0);
  sym push =
      sym_select(is_above(u->step, 0), times(u->gradient, op_float(c, "beta", 0)), u->gradient);
  u->state[0] = sym_add(times(u->state[0], alpha), push);
  sym direction =
      op_choice(c, "mode", modes) ? sym_add(u->gradient, times(u->state[0], alpha)) : u->state[0];
  return sym_sub(u->weight, sym_mul(u->rate, direction));
}

static ir_node *optimize(op_context *c) {
  int states = c->variant == ADAM ? 2 : 1, count = (c->node->inputs.count - 2) / (2 + states);
  if (count < 1 || c->node->inputs.count != 2 + count * (2 + states) ||
      c->node->outputs.count != count * (1 + states))
    op_fail("its inputs and outputs do not make whole lists");
  for (int k = 0; k < count; k++) {
    ir_node *x = op_float_input(c, 2 + k, 0);
    update u = {sym_cast(op_only_element(c, op_input(c, 0)), x->type),
                sym_cast(op_only_element(c, op_input(c, 1)), x->type), op_element(x)};
    u.gradient = sym_add(op_at_broadcast(c, op_input_like(c, 2 + count + k, x), &x->shape),
                         times(u.weight, op_float(c, "norm_coefficient", 0)));
    for (int s = 0; s < states; s++)
      u.state[s] = op_at_broadcast(c, op_input_like(c, 2 + (2 + s) * count + k, x), &x->shape);
    c->outputs[k] = op_like(x, (c->variant == ADAM      ? adam
                                : c->variant == ADAGRAD ? adagrad
                                                        : momentum)(c, &u));
    for (int s = 0; s < states; s++) c->outputs[(1 + s) * count + k] = op_like(x, u.state[s]);
  }
  return c->outputs[0];
}

const op_row optimizer_ops[] = {
    {"ai.onnx.preview.training.Adagrad", optimize, ADAGRAD},
    {"ai.onnx.preview.training.Adam", optimize, ADAM},
    {"ai.onnx.preview.training.Momentum", optimize, MOMENTUM},
    {NULL},
};

// RNN, GRU and LSTM, as one matrix product over all steps and then a loop per direction.
#include <strings.h>

#include "onnx/ops/formula.h"
#include "onnx/ops/region.h"

enum { INPUT, WEIGHTS, RECURRENCE, BIAS, LENGTHS, FIRST_HIDDEN, FIRST_CELL, PEEPHOLES };
// Each is its number of gates.
enum { RNN = 1, GRU = 3, LSTM = 4 };

typedef struct {
  int kind;
  double alpha, beta;
} activation;

typedef struct {
  op_context *c;
  ir_node *x; // steps, batch, features
  sym steps, batch, hidden, width, directions;
  bool batch_first;
  activation functions[6];
} network;

// One trip of one direction. Its tensors are in the loop's region.
typedef struct {
  const network *n;
  region_loop loop;
  const activation *functions;
  ir_node *from_input, *recurrence, *bias, *peepholes;
  sym sequence, unit, step;
} cell;

enum {
  SIGMOID,
  TANH,
  RELU,
  SOFTSIGN,
  SOFTPLUS,
  LEAKY_RELU,
  THRESHOLDED_RELU,
  ELU,
  AFFINE,
  SCALED_TANH,
  HARD_SIGMOID
};

static int function_count(const op_context *c) { return c->variant == RNN ? 1 : c->variant - 1; }

static double next_parameter(const op_context *c, const char *name, int *used, double fallback) {
  const onnx_attribute *list = op_attribute(c, name);
  return list && *used < list->floats.count ? list->floats.items[(*used)++] : fallback;
}

static void read_activations(network *n, int directions) {
  static const char *const names[] = {
      "Sigmoid",         "Tanh", "Relu",   "Softsign",   "Softplus",   "LeakyRelu",
      "ThresholdedRelu", "Elu",  "Affine", "ScaledTanh", "HardSigmoid"};
  const onnx_attribute *given = op_attribute(n->c, "activations");
  int each = function_count(n->c), alphas = 0, betas = 0;
  if (given && given->strings.count < each * directions) op_fail("it has too few activations");
  for (int k = 0; k < each * directions; k++) {
    int kind = given ? 0 : k % each || each == 1 ? TANH : SIGMOID;
    while (given && strcasecmp(names[kind], given->strings.items[k]) != 0)
      if (++kind == COUNT_OF(names))
        op_unsupported("pliant does not support the activation %s", given->strings.items[k]);
    activation *f = &n->functions[k];
    f->kind = kind;
    if (kind >= LEAKY_RELU)
      f->alpha = next_parameter(n->c, "activation_alpha", &alphas,
                                kind == LEAKY_RELU     ? 0.01
                                : kind == HARD_SIGMOID ? 0.2
                                                       : 1);
    if (kind >= AFFINE)
      f->beta = next_parameter(n->c, "activation_beta", &betas,
                               kind == AFFINE         ? 0
                               : kind == HARD_SIGMOID ? 0.5
                                                      : 1);
  }
}

static sym activate(const activation *f, sym x) {
  switch (f->kind) {
  case SIGMOID: return call(OP_SIGMOID, x);
  case TANH: return call(OP_TANH, x);
  case RELU: return sym_max(x, sym_like(x, 0));
  case SOFTSIGN: return over(x, plus(call(OP_ABS, x), 1));
  case SOFTPLUS:
    return sym_add(sym_max(x, sym_like(x, 0)),
                   call(OP_LOG1P, call(OP_EXP, call(OP_NEG, call(OP_ABS, x)))));
  case LEAKY_RELU: return sym_select(is_below(x, 0), times(x, f->alpha), x);
  case THRESHOLDED_RELU: return or_else(is_above(x, f->alpha), x, 0);
  case ELU: return sym_select(is_below(x, 0), times(call(OP_EXPM1, x), f->alpha), x);
  case AFFINE: return plus(times(x, f->alpha), f->beta);
  case SCALED_TANH: return times(call(OP_TANH, times(x, f->beta)), f->alpha);
  default: return between(plus(times(x, f->alpha), f->beta), 0, 1);
  }
}

// One direction's part of an optional input, whose shape must be this.
static ir_node *of_direction(const network *n, int k, const ir_axes *shape, int axis,
                             int direction) {
  if (!op_shaped(n->c, k, shape)) return NULL;
  return op_pick(op_input_like(n->c, k, n->x), axis, op_number(n->c, direction));
}

static ir_node *first_state(const network *n, int k, int direction) {
  const ir_axes *shape = n->batch_first ? AXES(n->batch, n->directions, n->hidden)
                                        : AXES(n->directions, n->batch, n->hidden);
  ir_node *given = of_direction(n, k, shape, n->batch_first, direction);
  ir_axes state = {2, {n->batch, n->hidden}}, at = ir_positions(&state, 0);
  return given ? ir_map(n->c->graph, given->type, &state, ir_at(given, &at))
               : op_zeros(n->c, n->x->type, &state);
}

static bool resets_last(const op_context *c) {
  return c->variant == GRU && op_int(c, "linear_before_reset", 0);
}

// What the input and both biases add to each gate, but for a bias that a GRU resets.
static ir_node *input_gates(const network *n, ir_node *bias, int direction) {
  ir_node *weights =
      of_direction(n, WEIGHTS, AXES(n->directions, n->width, n->x->shape.at[2]), 0, direction);
  ir_node *gates = op_matmul(n->c, n->x, ir_move_axis(weights, 0, 1));
  if (!bias) return gates;
  sym j = sym_index(2, n->width), second = AT(bias, sym_add(j, n->width));
  if (resets_last(n->c)) second = or_else(sym_lt(j, sym_scale(n->hidden, 2)), second, 0);
  return op_like(gates, sym_add(sym_add(op_element(gates), AT(bias, j)), second));
}

// A sequence's step at a trip. Backwards, each sequence starts at its own end.
static sym step_at(sym trip, sym length, bool backwards) {
  return backwards ? sym_offset(sym_sub(length, trip), -1) : trip;
}

static sym length_of(const network *n, ir_node *lengths, sym sequence) {
  return lengths ? sym_min(AT(lengths, sequence), n->steps) : n->steps;
}

static sym unit_of(const cell *s, int gate) {
  return sym_add(s->unit, sym_scale(s->n->hidden, gate));
}

// `state` times the recurrence of `count` gates from `first`.
static ir_node *recur(const cell *s, ir_node *state, int first, int count) {
  ir_node *rows =
      op_part(s->recurrence, 0, sym_scale(s->n->hidden, first), sym_scale(s->n->hidden, count));
  return op_matmul(&s->loop.body, state, ir_move_axis(rows, 0, 1));
}

static sym recurrent_part(const cell *s, ir_node *product, int gate) {
  return AT(product, s->sequence, unit_of(s, gate));
}

static sym gate(const cell *s, int which, int function, sym rest) {
  sym sum = sym_add(rest, AT(s->from_input, s->step, s->sequence, unit_of(s, which)));
  double limit = op_float(s->n->c, "clip", 0);
  return activate(&s->functions[function], limit > 0 ? between(sum, -limit, limit) : sum);
}

static sym gru_step(const cell *s) {
  enum { UPDATE, RESET, CANDIDATE };
  ir_node *state = s->loop.state[0], *product = recur(s, state, 0, resets_last(s->n->c) ? 3 : 2);
  sym update = gate(s, UPDATE, 0, recurrent_part(s, product, UPDATE));
  sym reset = gate(s, RESET, 0, recurrent_part(s, product, RESET)), old = op_element(state), rest;
  if (resets_last(s->n->c)) {
    rest = recurrent_part(s, product, CANDIDATE);
    rest = sym_mul(reset, s->bias ? sym_add(rest, AT(s->bias, unit_of(s, GRU + CANDIDATE))) : rest);
  } else {
    rest = recurrent_part(s, recur(s, op_like(state, sym_mul(reset, old)), CANDIDATE, 1), 0);
  }
  return sym_add(sym_mul(sym_sub(sym_like(old, 1), update), gate(s, CANDIDATE, 1, rest)),
                 sym_mul(update, old));
}

static sym peeping_gate(const cell *s, ir_node *product, int which, sym memory) {
  sym rest = recurrent_part(s, product, which);
  if (s->peepholes) rest = sym_add(rest, sym_mul(AT(s->peepholes, unit_of(s, which)), memory));
  return gate(s, which, 0, rest);
}

static sym lstm_step(const cell *s, sym *memory) {
  enum { IN, OUT, FORGET, CANDIDATE };
  ir_node *product = recur(s, s->loop.state[0], 0, LSTM);
  sym old = op_element(s->loop.state[1]), in = peeping_gate(s, product, IN, old);
  sym forget = op_int(s->n->c, "input_forget", 0) ? sym_sub(sym_like(in, 1), in)
                                                  : peeping_gate(s, product, FORGET, old);
  *memory = sym_add(sym_mul(forget, old),
                    sym_mul(in, gate(s, CANDIDATE, 1, recurrent_part(s, product, CANDIDATE))));
  return sym_mul(peeping_gate(s, product, OUT, *memory), activate(&s->functions[2], *memory));
}

// Sets all hidden states in order of step, the last one, and an LSTM's last cell.
static void run_direction(const network *n, int direction, bool backwards, ir_node **results) {
  op_context *c = n->c;
  int carried = c->variant == LSTM ? 2 : 1;
  ir_node *first[3] = {0}, *next[3],
          *lengths = op_shaped(c, LENGTHS, AXES(n->batch)) ? op_index_input(c, LENGTHS) : NULL;
  for (int k = 0; k < carried; k++) first[k] = first_state(n, FIRST_HIDDEN + k, direction);
  ir_node *bias = of_direction(n, BIAS, AXES(n->directions, sym_scale(n->width, 2)), 0, direction);
  ir_node *peepholes =
      of_direction(n, PEEPHOLES, AXES(n->directions, sym_scale(n->hidden, 3)), 0, direction);
  ir_node *from_input = input_gates(n, bias, direction);
  op_shaped(c, RECURRENCE, AXES(n->directions, n->width, n->hidden));

  cell s = {n, loop_open(c, n->steps, carried, first),
            n->functions + (ptrdiff_t)direction * function_count(c)};
  s.from_input = loop_use(&s.loop, from_input);
  s.recurrence =
      op_pick(loop_use(&s.loop, op_input_like(c, RECURRENCE, n->x)), 0, op_number(c, direction));
  s.bias = resets_last(c) ? loop_use(&s.loop, bias) : NULL;
  s.peepholes = loop_use(&s.loop, peepholes);
  s.sequence = sym_index(0, n->batch);
  s.unit = sym_index(1, n->hidden);
  sym length = length_of(n, loop_use(&s.loop, lengths), s.sequence), values[2] = {0};
  s.step = step_at(s.loop.trip, length, backwards);
  if (c->variant == RNN)
    values[0] = gate(&s, 0, 0, recurrent_part(&s, recur(&s, s.loop.state[0], 0, 1), 0));
  if (c->variant == GRU) values[0] = gru_step(&s);
  if (c->variant == LSTM) values[0] = lstm_step(&s, &values[1]);
  sym live = lengths ? sym_lt(s.loop.trip, length) : op_number(c, 1);
  for (int k = 0; k < carried; k++)
    next[k] = op_like(s.loop.state[k], sym_select(live, values[k], op_element(s.loop.state[k])));
  next[carried] = next[0];
  ir_node **made = loop_close(c, &s.loop, carried + 1, next, NULL);

  // As in ONNX Runtime, a sequence of length 0 ends in zeros.
  sym has_run = lengths ? is_above(AT(lengths, s.sequence), 0) : op_number(c, 1);
  for (int k = 0; k < carried; k++)
    results[1 + k] = op_like(made[k], or_else(has_run, op_element(made[k]), 0));
  ir_axes all = {3, {n->steps, n->batch, n->hidden}}, at = ir_positions(&all, 0);
  length = length_of(n, lengths, at.at[1]);
  live = sym_lt(at.at[0], length);
  at.at[0] = step_at(at.at[0], length, backwards);
  results[0] = ir_map(c->graph, n->x->type, &all, or_else(live, ir_at(made[carried], &at), 0));
}

// The tensors of the two directions, stacked along a new axis.
static ir_node *stack(const network *n, ir_node *first, ir_node *second, int axis) {
  ir_axes shape = {1, {n->directions}}, index = ir_positions(&first->shape, 1);
  op_append_axes(&shape, &first->shape);
  sym value = sym_select(is_below(sym_index(0, n->directions), 1), ir_at(first, &index),
                         ir_at(second, &index));
  return ir_move_axis(ir_map(n->c->graph, first->type, &shape, value), 0, axis);
}

static ir_node *recurrent(op_context *c) {
  static const char *const names[] = {"forward", "reverse", "bidirectional", NULL};
  int way = op_choice(c, "direction", names), count = way == 2 ? 2 : 1;
  network n = {c, op_float_input(c, INPUT, 3), .directions = op_number(c, count),
               .batch_first = op_int(c, "layout", 0)};
  op_ranked(c, INPUT, 3);
  op_input(c, WEIGHTS);
  read_activations(&n, count);
  if (n.batch_first) n.x = ir_move_axis(n.x, 0, 1);
  n.steps = n.x->shape.at[0];
  n.batch = n.x->shape.at[1];
  n.hidden = op_ranked(c, RECURRENCE, 3)->shape.at[2];
  n.width = sym_scale(n.hidden, c->variant);
  ir_node *results[2][3] = {{0}};
  for (int d = 0; d < count; d++) run_direction(&n, d, way == 1 || d == 1, results[d]);
  for (int k = 0; k < 3 && results[0][k]; k++)
    c->outputs[k] = stack(&n, results[0][k], results[count - 1][k], k == 0 || n.batch_first);
  return n.batch_first ? ir_move_axis(c->outputs[0], 2, 0) : c->outputs[0];
}

const op_row recurrent_ops[] = {
    {"GRU", recurrent, GRU}, {"LSTM", recurrent, LSTM}, {"RNN", recurrent, RNN}, {NULL}};

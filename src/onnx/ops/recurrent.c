// LSTM, as one matrix product over all steps and then a loop per direction.
#include <string.h>

#include "onnx/ops/region.h"

enum { INPUT, WEIGHTS, RECURRENCE, BIAS, LENGTHS, FIRST_HIDDEN, FIRST_CELL, PEEPHOLES };
enum { INPUT_GATE, OUTPUT_GATE, FORGET_GATE, CELL_GATE };

typedef struct {
  op_context *c;
  ir_node *x; // steps, batch, features
  sym steps, batch, hidden, directions;
  bool batch_first;
} lstm;

// An optional input whose shape must be this.
static ir_node *shaped_input(const op_context *c, int k, ir_axes shape) {
  ir_node *x = op_optional(c, k);
  if (x && x->shape.count != shape.count)
    op_fail("its input %s must have rank %d", c->node->inputs.items[k], shape.count);
  for (int d = 0; x && d < shape.count; d++)
    op_same(c, x->shape.at[d], shape.at[d], "is given a size of {} where it takes {}");
  return x && k != LENGTHS ? op_input_like(c, k, c->inputs[INPUT]) : x;
}

// One direction's part of a tensor whose first axis is the direction.
static ir_node *of_direction(ir_node *x, int direction) {
  ir_axes shape = op_slice_axes(&x->shape, 1, x->shape.count), position = ir_positions(&shape, 0);
  ir_axes index = {1, {sym_int(x->graph->module->pool, direction)}};
  op_append_axes(&index, &position);
  return ir_map(x->graph, x->type, &shape, ir_at(x, &index));
}

static ir_node *first_state(const lstm *l, int input, int direction) {
  ir_axes shape = {3, {l->directions, l->batch, l->hidden}};
  ir_node *given = shaped_input(
      l->c, input, l->batch_first ? (ir_axes){3, {l->batch, l->directions, l->hidden}} : shape);
  if (!given)
    given = ir_map(l->c->graph, l->x->type, &shape, sym_cast(op_number(l->c, 0), l->x->type));
  else if (l->batch_first)
    given = ir_move_axis(given, 0, 1);
  return of_direction(given, direction);
}

static ir_node *input_gates(const lstm *l, int direction) {
  sym width = sym_scale(l->hidden, 4);
  ir_node *weights =
      shaped_input(l->c, WEIGHTS, (ir_axes){3, {l->directions, width, l->x->shape.at[2]}});
  ir_node *gates = op_matmul(l->c, l->x, ir_move_axis(of_direction(weights, direction), 0, 1));
  ir_node *bias = shaped_input(l->c, BIAS, (ir_axes){2, {l->directions, sym_scale(width, 2)}});
  sym value = op_element(gates), d = op_number(l->c, direction), j = sym_index(2, width);
  for (int half = 0; bias && half < 2; half++)
    value = sym_add(value, ir_at(bias, &(ir_axes){2, {d, sym_add(j, sym_scale(width, half))}}));
  return op_like(gates, value);
}

// A sequence's step at a trip. Backwards, each sequence starts at its own end.
static sym step_at(sym trip, sym length, bool backwards) {
  return backwards ? sym_offset(sym_sub(length, trip), -1) : trip;
}

static sym length_of(const lstm *l, ir_node *lengths, sym sequence) {
  return lengths ? sym_min(ir_at(lengths, &(ir_axes){1, {sequence}}), l->steps) : l->steps;
}

// One step. The region's inputs are the hidden state, the cell, the input's gates, the recurrence
// unless that is a constant, and the lengths if there are any.
static void build_step(const lstm *l, ir_graph *g, sym trip, ir_node *recurrence, int direction,
                       bool backwards) {
  op_context c = *l->c;
  c.graph = g;
  ir_node **in = g->inputs.items,
          *lengths = op_optional(&c, LENGTHS) ? in[g->inputs.count - 1] : NULL;
  recurrence = recurrence->kind == IR_CONSTANT
                   ? ir_constant(g, recurrence->type, &recurrence->shape, recurrence->data)
                   : in[3];
  ir_node *recurrent =
      op_matmul(&c, in[0], ir_move_axis(of_direction(recurrence, direction), 0, 1));
  ir_axes at = ir_positions(&in[0]->shape, 0);
  sym length = length_of(l, lengths, at.at[0]), step = step_at(trip, length, backwards), gates[4];
  for (int k = 0; k < 4; k++) {
    sym j = sym_add(at.at[1], sym_scale(l->hidden, k));
    sym sum = sym_add(ir_at(recurrent, &(ir_axes){2, {at.at[0], j}}),
                      ir_at(in[2], &(ir_axes){3, {step, at.at[0], j}}));
    gates[k] = sym_apply(k == CELL_GATE ? OP_TANH : OP_SIGMOID, sum, NULL);
  }
  sym cell = sym_add(sym_mul(gates[FORGET_GATE], op_element(in[1])),
                     sym_mul(gates[INPUT_GATE], gates[CELL_GATE]));
  sym hidden = sym_mul(gates[OUTPUT_GATE], sym_apply(OP_TANH, cell, NULL));
  sym live = lengths ? sym_lt(trip, length) : op_number(&c, 1);
  ir_node *next = op_like(in[0], sym_select(live, hidden, op_element(in[0])));
  PUSH(c.arena, g->outputs, next);
  PUSH(c.arena, g->outputs, op_like(in[1], sym_select(live, cell, op_element(in[1]))));
  PUSH(c.arena, g->outputs, next);
  g->condition = op_number(&c, 1);
}

// Sets all hidden states in order of step, the last one, and the last cell.
static void run_direction(const lstm *l, int direction, bool backwards, ir_node **results) {
  op_context *c = l->c;
  ir_node *node = region_start(c, IR_LOOP),
          *lengths = shaped_input(c, LENGTHS, (ir_axes){1, {l->batch}});
  ir_node *recurrence = shaped_input(
      c, RECURRENCE, (ir_axes){3, {l->directions, sym_scale(l->hidden, 4), l->hidden}});
  *node->control = (ir_control){.condition = op_number(c, 1),
                                .trips = l->steps,
                                .iteration = op_variable(c, DTYPE_I64, 0, "step"),
                                .carried = 2};
  PUSH(c->arena, node->operands, first_state(l, FIRST_HIDDEN, direction));
  PUSH(c->arena, node->operands, first_state(l, FIRST_CELL, direction));
  PUSH(c->arena, node->operands, input_gates(l, direction));
  if (recurrence->kind != IR_CONSTANT) PUSH(c->arena, node->operands, recurrence);
  if (lengths) PUSH(c->arena, node->operands, op_index_input(c, LENGTHS));
  ir_axes state = {2, {l->batch, l->hidden}}, all = {3, {l->steps, l->batch, l->hidden}},
          at = ir_positions(&all, 0);
  build_step(l, region_open(c, node, 0, (ir_axes[]){state, state})->graph, node->control->iteration,
             recurrence, direction, backwards);
  node = region_finish(c, node);
  results[1] = region_yield(c, node, l->x->type, state);
  results[2] = region_yield(c, node, l->x->type, state);
  ir_node *by_trip = region_yield(c, node, l->x->type, all);
  sym length = length_of(l, lengths, at.at[1]), live = sym_lt(at.at[0], length);
  at.at[0] = step_at(at.at[0], length, backwards);
  results[0] = op_like(
      by_trip, sym_select(live, ir_at(by_trip, &at), sym_cast(op_number(c, 0), l->x->type)));
}

// The tensors of the two directions, stacked along a new axis.
static ir_node *stack(const lstm *l, ir_node *first, ir_node *second, int axis) {
  ir_axes shape = {1, {l->directions}}, index = ir_positions(&first->shape, 1);
  op_append_axes(&shape, &first->shape);
  sym value = sym_select(sym_lt(sym_index(0, l->directions), op_number(l->c, 1)),
                         ir_at(first, &index), ir_at(second, &index));
  return ir_move_axis(ir_map(l->c->graph, first->type, &shape, value), 0, axis);
}

static void refuse_rare_forms(const op_context *c) {
  const onnx_attribute *activations = op_attribute(c, "activations");
  for (int k = 0; activations && k < activations->strings.count; k++)
    if (strcmp(activations->strings.items[k], k % 3 ? "Tanh" : "Sigmoid") != 0)
      op_unsupported("pliant supports only the default activations");
  if (op_optional(c, PEEPHOLES) || op_attribute(c, "clip") || op_int(c, "input_forget", 0))
    op_unsupported("pliant does not support peepholes, clip or input_forget");
}

static ir_node *lower_lstm(op_context *c) {
  static const char *const names[] = {"forward", "reverse", "bidirectional", NULL};
  refuse_rare_forms(c);
  int way = op_choice(c, "direction", names), count = way == 2 ? 2 : 1;
  lstm l = {c, op_float_input(c, INPUT, 3), .directions = op_number(c, count),
            .batch_first = op_int(c, "layout", 0)};
  op_input(c, WEIGHTS);
  if (l.x->shape.count != 3) op_fail("its input must have rank 3");
  if (l.batch_first) l.x = ir_move_axis(l.x, 0, 1);
  l.steps = l.x->shape.at[0];
  l.batch = l.x->shape.at[1];
  l.hidden = op_input_of_rank(c, RECURRENCE, 3)->shape.at[2];
  ir_node *results[2][3];
  for (int d = 0; d < count; d++) run_direction(&l, d, way == 1 || d == 1, results[d]);
  for (int k = 0; k < 3; k++)
    c->outputs[k] = stack(&l, results[0][k], results[count - 1][k], k == 0 || l.batch_first);
  return l.batch_first ? ir_move_axis(c->outputs[0], 2, 0) : c->outputs[0];
}

const op_row recurrent_ops[] = {{"LSTM", lower_lstm}, {NULL}};

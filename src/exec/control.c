// What happens between segments: reading sizes back, If, Loop and custom operators.
#include "base/clock.h"
#include "exec/run.h"

#define MOST_QUEUED_SECONDS 0.05

static status *read_back(context *c, const plan_control *step) {
  const loop_buffer *b = step->control->operands.items[0];
  int64_t count = ir_static_size(&step->control->node->shape);
  scalar raw[MAX_READ];
  TRY(run_copy(c, raw, c->frame->addresses[b->id], count * (int64_t)dtype_size(b->type),
               COPY_TO_HOST));
  for (int64_t k = 0; k < count; k++)
    run_set_variable(c->frame, b->node->variables[k], dtype_load(b->type, raw, k));
  return NULL;
}

// Gives a buffer its memory, and sets the variables that stand for its sizes.
static void bind(frame *f, const loop_buffer *b, void *memory, const int64_t *shape) {
  f->addresses[b->id] = memory;
  for (int d = 0; b->node->size_variables && d < b->shape.count; d++)
    if (b->node->size_variables[d])
      run_set_variable(f, b->node->size_variables[d], (scalar){.i = shape[d]});
}

static void pass_operands(frame *f, const plan_control *step, const plan_program *region) {
  const loop_buffers *inputs = &region->source->inputs;
  for (int k = 0; k < inputs->count; k++)
    f->addresses[inputs->items[k]->id] = f->addresses[step->control->operands.items[k]->id];
}

static status *run_if(context *c, const plan_segment *s, const plan_control *step) {
  frame *f = c->frame;
  const plan_program *region = step->regions[!run_size(f, s, step->condition_slot)];
  pass_operands(f, step, region);
  TRY(run_program(c, region));
  for (int k = 0; k < step->control->yields.count; k++) {
    int id = region->source->outputs.items[k]->id;
    bind(f, step->control->yields.items[k], f->addresses[id], f->shapes[id]);
  }
  return NULL;
}

// A yield holds its carried tensor between trips, and starts as a copy of the operand.
static status *start_loop(context *c, const plan_segment *s, const plan_control *step,
                          int carried) {
  frame *f = c->frame;
  for (int k = 0; k < step->control->yields.count; k++) {
    const loop_buffer *y = step->control->yields.items[k];
    const plan_buffer *first = k < carried ? &step->operands.items[k] : NULL;
    for (int d = 0; d < y->shape.count; d++)
      f->shapes[y->id][d] = first ? run_size(f, s, first->shape_slots[d]) : 0;
    int64_t size = first ? run_size(f, s, first->bytes_slot) : 0;
    TRY(block_reserve(c, &f->blocks[y->id], size));
    if (first)
      TRY(run_copy(c, f->blocks[y->id].memory, f->addresses[first->buffer->id], size,
                   COPY_ON_DEVICE));
  }
  return NULL;
}

static void carry(frame *f, const loop_buffer *y, const loop_buffer *made) {
  block spare = f->blocks[y->id];
  f->blocks[y->id] = f->blocks[made->id];
  f->blocks[made->id] = spare;
  memcpy(f->shapes[y->id], f->shapes[made->id], sizeof *f->shapes);
}

static status *append(context *c, const loop_buffer *y, const loop_buffer *made, int64_t trip) {
  frame *f = c->frame;
  size_t shape_size = (size_t)made->shape.count * sizeof(int64_t);
  if (trip && memcmp(f->shapes[y->id] + 1, f->shapes[made->id], shape_size) != 0)
    return run_blame_inputs(c->executable->model, c->call,
                            status_new(STATUS_SHAPE,
                                       "%s stacks tensors whose shapes differ between trips",
                                       y->node->origin));
  f->shapes[y->id][0] = trip + 1;
  memcpy(f->shapes[y->id] + 1, f->shapes[made->id], shape_size);
  int64_t size = run_bytes(made->type, made->shape.count, f->shapes[made->id]);
  TRY(block_extend(c, &f->blocks[y->id], trip * size, (trip + 1) * size));
  return run_copy(c, f->blocks[y->id].memory + trip * size, f->addresses[made->id], size,
                  COPY_ON_DEVICE);
}

// What a GPU has queued can't be stopped. So a Loop waits after its first trip, and from then on
// after as many as have so far taken MOST_QUEUED_SECONDS.
static status *keep_pace(context *c, double start, int64_t trips, double *next_wait) {
  if ((double)trips < *next_wait || c->executable->device->ordinal < 0 || c->call->on_stream)
    return NULL;
  TRY(run_check_indices(c));
  *next_wait = (double)trips * (1 + MOST_QUEUED_SECONDS / (clock_seconds() - start));
  return NULL;
}

static status *run_loop(context *c, const plan_segment *s, const plan_control *step) {
  frame *f = c->frame;
  const ir_control *loop = step->control->node->control;
  const plan_program *body = step->regions[0];
  const plan_segment *last = &body->segments.items[body->segments.count - 1];
  loop_buffer *const *yields = step->control->yields.items;
  pass_operands(f, step, body);
  TRY(start_loop(c, s, step, loop->carried));
  bool going = run_size(f, s, step->condition_slot);
  double start = clock_seconds(), next_wait = 1;
  for (int64_t trip = 0; going && trip < run_size(f, s, step->trips_slot); trip++) {
    TRY(keep_pace(c, start, trip, &next_wait));
    run_set_variable(f, loop->iteration, (scalar){.i = trip});
    for (int k = 0; k < loop->carried; k++)
      bind(f, body->source->inputs.items[k], f->blocks[yields[k]->id].memory,
           f->shapes[yields[k]->id]);
    TRY(run_program(c, body));
    going = run_size(f, last, last->condition_slot);
    for (int k = 0; k < step->control->yields.count; k++) {
      if (k < loop->carried)
        carry(f, yields[k], body->source->outputs.items[k]);
      else
        TRY(append(c, yields[k], body->source->outputs.items[k], trip));
    }
  }
  EACH(y, step->control->yields) bind(f, *y, f->blocks[(*y)->id].memory, f->shapes[(*y)->id]);
  return NULL;
}

status *run_control(context *c, const plan_segment *s, const plan_control *step) {
  switch (step->control->node->kind) {
  case IR_IF: return run_if(c, s, step);
  case IR_LOOP: return run_loop(c, s, step);
  case IR_CALL: return run_custom(c, s, step);
  default: return read_back(c, step);
  }
}

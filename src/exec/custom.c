// Runs a custom operator, between two segments.
#include "onnx/custom.h"

#include "exec/run.h"

typedef struct {
  context *c;
  const plan_segment *segment;
  const plan_control *step;
  arena arena;
} job;

static void call_operator(void *argument) {
  job *j = argument;
  context *c = j->c;
  frame *f = c->frame;
  const custom_call *callee = j->step->control->node->control->callee;
  const plan_buffer *buffers = j->step->operands.items;
  int count = j->step->operands.count, inputs = j->step->control->operands.count;
  bool is_gpu = c->executable->device->ordinal >= 0,
       copies = is_gpu && !callee->op->takes_gpu_tensors, on_gpu = is_gpu && !copies;
  custom_tensor *tensors = NEW(&j->arena, custom_tensor, count);
  for (int k = 0; k < count; k++) {
    const loop_buffer *b = buffers[k].buffer;
    int64_t size = run_size(f, j->segment, buffers[k].bytes_slot);
    int64_t *shape = NEW(&j->arena, int64_t, b->shape.count);
    for (int d = 0; d < b->shape.count; d++)
      shape[d] = run_size(f, j->segment, buffers[k].shape_slots[d]);
    if (k >= inputs) {
      fail_on(block_reserve(c, &f->blocks[b->id], size));
      f->addresses[b->id] = f->blocks[b->id].memory;
    }
    tensors[k] =
        (custom_tensor){b->type, b->shape.count, shape,
                        copies ? arena_alloc(&j->arena, (size_t)size, 1) : f->addresses[b->id]};
    if (copies && k < inputs)
      fail_on(run_copy(c, tensors[k].data, f->addresses[b->id], size, COPY_TO_HOST));
  }
  if (!on_gpu) fail_on(run_check_indices(c));
  fail_on(callee->op->run(callee, tensors, on_gpu,
                          on_gpu ? c->device->current_stream(c->queue) : NULL));
  for (int k = inputs; copies && k < count; k++)
    fail_on(run_copy(c, f->addresses[buffers[k].buffer->id], tensors[k].data,
                     run_size(f, j->segment, buffers[k].bytes_slot), COPY_TO_DEVICE));
}

status *run_custom(context *c, const plan_segment *s, const plan_control *step) {
  job j = {c, s, step};
  status *failure = arena_try(call_operator, &j);
  arena_free(&j.arena);
  return failure;
}

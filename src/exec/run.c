// One call: find the variant that covers it, then evaluate, check, place and launch each segment.
#include "exec/run.h"

#include <stdlib.h>

void run_set_variable(frame *f, sym variable, scalar value) {
  f->variables[variable->value.i] = value;
  f->known[variable->value.i] = true;
}

// The site may be another variant's, so it can't be named.
static status *late_bad_index(void) {
  return status_new(STATUS_INPUT, "an index was out of range in a run that was not waited for, "
                                  "whose outputs are wrong; a run that waits names the node");
}

static bool borrows_stream(const context *c) {
  return c->call->on_stream && c->device->borrow_stream;
}

status *run_check_indices(context *c) {
  int site;
  TRY(c->device->finish(c->queue, &site));
  bool may_be_earlier = c->unwaited;
  c->unwaited = false;
  if (site && may_be_earlier) return late_bad_index();
  return site ? run_explain_index(c->executable->model,
                                  &c->frame->plan->module->sites.items[site - 1])
              : NULL;
}

static void add_costs(const frame *f, const plan_segment *s) {
  segment_state *state = &f->segments[s->id];
  size_table_evaluate(&s->costs, f->variables, state->costs);
  for (int k = 0; k < s->stage->kernels.count; k++) {
    state->flops[k] += (double)state->costs[s->cost_slots[k][0]].i;
    state->bytes[k] += (double)state->costs[s->cost_slots[k][1]].i;
  }
}

static status *run_segment(context *c, const plan_program *program, const plan_segment *s) {
  frame *f = c->frame;
  segment_state *state = &f->segments[s->id];
  if (stop_poll(&c->stopper)) return stop_status(&c->stopper);
  TRY(run_check_rules(c->executable->model, c->call, f->plan, s, f->variables, state->sizes));
  bool is_first = s == f->plan->main->segments.items;
  if (is_first) TRY(run_bind_inputs(c));
  if (is_first && f->reuses_steady) return NULL;
  TRY(run_place(c, program, s));
  device_call call = {state->sizes,
                      f->variables,
                      f->addresses,
                      &state->device_state,
                      c->call->profile ? state->seconds : NULL,
                      state->in_order,
                      &c->stopper};
  if (s->stage->kernels.count) TRY(c->device->launch(c->queue, s, &call));
  if (c->call->profile) add_costs(f, s);
  EACH(step, s->controls) {
    TRY(run_control(c, s, step));
    // A bad index must be reported as itself, and not as the odd size that it leads to.
    if (step->control->node->kind == IR_READ) TRY(run_check_indices(c));
  }
  return NULL;
}

status *run_program(context *c, const plan_program *program) {
  EACH(s, program->segments) TRY(run_segment(c, program, s));
  return NULL;
}

static void fill_frame(void *argument) {
  frame *f = argument;
  arena *a = &f->arena;
  const plan *p = f->plan;
  f->variables = NEW(a, scalar, p->module->pool->variables.count);
  f->known = NEW(a, bool, p->module->pool->variables.count);
  f->steady_axes = NEW(a, int64_t, p->module->pool->variables.count);
  f->scratch = NEW(a, block, p->programs);
  f->addresses = arena_copy(a, (const void *)p->addresses, (size_t)p->buffers, sizeof(void *));
  f->blocks = NEW(a, block, p->buffers);
  f->shapes = arena_alloc(a, (size_t)p->buffers, sizeof *f->shapes);
  f->segments = NEW(a, segment_state, p->segments.count);
  EACH(segment, p->segments) {
    const plan_segment *s = *segment;
    int kernels = s->stage->kernels.count, buffers = s->scratch.count;
    f->segments[s->id] = (segment_state){.sizes = NEW(a, scalar, s->sizes.steps.count),
                                         .work = NEW(a, int, 2 * buffers),
                                         .costs = NEW(a, scalar, s->costs.steps.count),
                                         .seconds = NEW(a, double, kernels),
                                         .flops = NEW(a, double, kernels),
                                         .bytes = NEW(a, double, kernels)};
    for (int k = 0; k < 2; k++)
      f->segments[s->id].placements[k] =
          (placement){NEW(a, int64_t, buffers), NEW(a, int64_t, buffers)};
  }
}

static status *make_frame(context *c, int number) {
  frame *f = calloc(1, sizeof *f);
  if (!f) return status_out_of_memory();
  f->plan = c->executable->variants[number].plan;
  status *failure = arena_try(fill_frame, f);
  if (failure) {
    arena_free(&f->arena);
    free(f);
    return failure;
  }
  c->frames[number] = f;
  EACH(s, f->plan->segments)
    if (c->device->prepare && (*s)->stage->kernels.count)
      TRY(c->device->prepare(c->queue, *s, &f->segments[(*s)->id].device_state));
  return NULL;
}

// The key counts again only once this run has succeeded.
static void match_steady_stage(const context *c, frame *f) {
  const sym_pool *pool = f->plan->module->pool;
  f->reuses_steady = f->steady_key && f->steady_key == c->call->steady_key;
  f->steady_key = 0;
  for (int k = 0; k < pool->variables.count; k++) {
    if (pool->variables.items[k].input < 0) continue;
    f->reuses_steady &= f->steady_axes[k] == f->variables[k].i;
    f->steady_axes[k] = f->variables[k].i;
  }
}

static status *enter_frame(context *c, int number) {
  // The variants that were built ahead are all readied at once, so that a later size of 1 is quick.
  for (int k = 0; k < max64(c->executable->built_ahead, number + 1); k++)
    if (!c->frames[k]) TRY(make_frame(c, k));
  frame *f = c->frame = c->frames[number];
  run_bind_axes(f->plan, c->call, f->variables, f->known);
  if (c->executable->steady_inputs) match_steady_stage(c, f);
  if (!c->call->profile) return NULL;
  EACH(s, f->plan->segments)
    for (int k = 0; k < (*s)->stage->kernels.count; k++)
      f->segments[(*s)->id].seconds[k] = f->segments[(*s)->id].flops[k] =
          f->segments[(*s)->id].bytes[k] = 0;
  return NULL;
}

static status *run_variant(search *s, int number) {
  context *c = s->user;
  TRY(enter_frame(c, number));
  s->variables = c->frame->variables;
  s->known = c->frame->known;
  status *failure = run_program(c, c->frame->plan->main);
  // The caller may free its memory as soon as it has an error, so nothing may still be running.
  if (failure) {
    status_free(run_check_indices(c));
    return failure;
  }
  failure = run_deliver_outputs(c);
  status *bad_index = !failure && borrows_stream(c) ? NULL : run_check_indices(c);
  if (failure) status_free(bad_index);
  if (!failure && !bad_index) c->frame->steady_key = c->call->steady_key;
  return failure ? failure : bad_index;
}

static status *attempt_run(search *s, int number) {
  status *failure = run_variant(s, number);
  run_return_lent_bytes(s->user);
  return failure;
}

// What earlier runs left may be in this one's way, and what this one leaves may be in others'.
static status *run_within_memory(context *c) {
  c->is_final = false;
  bool may_repeat = c->runs > 1, may_free = !run_reads_own_memory(c);
  for (;; may_repeat = false) {
    status *failure = run_find_variant(&(search){c->executable, c->call, attempt_run, c});
    if (!failure || failure->code != STATUS_MEMORY || !may_free || !run_can_free(c)) return failure;
    run_free_blocks(c);
    if (!may_repeat || c->is_final) return failure;
    status_free(failure);
  }
}

static status *run_on_stream(context *c) {
  TRY(c->device->borrow_stream(c->queue, c->call->stream));
  status *failure = run_within_memory(c);
  bool bad_index;
  status *lost = c->device->return_stream(c->queue, &bad_index);
  c->unwaited = true;
  if (failure) status_free(lost);
  if (bad_index && c->frame) c->frame->steady_key = 0;
  return failure ? failure : lost ? lost : bad_index ? late_bad_index() : NULL;
}

status *context_run(context *c, const exec_call *call) {
  if (c->unwaited && !call->on_stream) TRY(context_wait(c));
  if (c->device->enter) TRY(c->device->enter(c->queue));
  c->call = call;
  c->runs++;
  stop_begin(&c->stopper, call->stop);
  status *failure = borrows_stream(c) ? run_on_stream(c) : run_within_memory(c);
  if (c->device->leave) c->device->leave(c->queue);
  return failure;
}

void context_cancel(context *c) { stop_cancel(&c->stopper); }

status *context_create(executable *e, context **result) {
  context *c = calloc(1, sizeof *c);
  if (!c) return status_out_of_memory();
  *c = (context){e, e->device->functions,
                 .host_outputs = calloc((size_t)e->model->graph.outputs.count, sizeof(block))};
  status *failure =
      c->host_outputs ? c->device->open(e->device, &c->queue) : status_out_of_memory();
  if (failure)
    context_destroy(c);
  else
    *result = c;
  return failure;
}

static void free_frame(context *c, frame *f) {
  for (int k = 0; k < f->plan->segments.count; k++)
    if (f->segments[k].device_state) c->device->forget(c->queue, f->segments[k].device_state);
  arena_free(&f->arena);
  free(f);
}

void context_destroy(context *c) {
  if (!c) return;
  if (c->unwaited) status_free(context_wait(c));
  status *failure = c->queue && c->device->enter ? c->device->enter(c->queue) : NULL;
  run_free_blocks(c);
  for (int k = 0; k < MAX_VARIANTS; k++)
    if (c->frames[k]) free_frame(c, c->frames[k]);
  if (c->queue && c->device->leave && !failure) c->device->leave(c->queue);
  status_free(failure);
  if (c->queue) c->device->close(c->queue);
  for (int k = 0; c->host_outputs && k < c->executable->model->graph.outputs.count; k++)
    free(c->host_outputs[k].memory);
  free(c->host_outputs);
  free(c);
}

void context_each_kernel(const context *c,
                         void (*report)(void *user, const loop_kernel *k, double seconds,
                                        double flops, double moved),
                         void *user) {
  EACH(s, c->frame->plan->segments) {
    const segment_state *state = &c->frame->segments[(*s)->id];
    for (int k = 0; k < (*s)->stage->kernels.count; k++)
      report(user, (*s)->stage->kernels.items[k], state->seconds[k], state->flops[k],
             state->bytes[k]);
  }
}

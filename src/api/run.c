// Contexts, runs and shape queries.
#include <stdlib.h>
#include <sys/random.h>

#include "api/engine.h"

struct pliant_context {
  pliant_engine *engine;
  context *context;
  exec_tensor *tensors; // the inputs, then the outputs
  pliant_tensor *outputs;
  arena profile_arena;
  LIST(pliant_kernel_profile) profile;
};

static exec_tensor *new_tensors(const pliant_engine *engine) {
  return calloc((size_t)engine->info.input_count + (size_t)engine->info.output_count,
                sizeof(exec_tensor));
}

static pliant_tensor describe_output(const pliant_engine *engine, const exec_tensor *made, int k) {
  pliant_tensor t = {engine->info.outputs[k].name, (pliant_type)made[k].type, made[k].rank,
                     .data = made[k].data, .on_gpu = made[k].on_device};
  memcpy(t.shape, made[k].shape, sizeof made->shape);
  return t;
}

static void describe_outputs(const pliant_engine *engine, const exec_tensor *made,
                             pliant_tensor *outputs) {
  for (int k = 0; k < engine->info.output_count; k++) outputs[k] = describe_output(engine, made, k);
}

pliant_status *pliant_engine_output_shapes(pliant_engine *engine, const pliant_tensor *inputs,
                                           int count, pliant_tensor *outputs) {
  REQUIRE(engine);
  REQUIRE(outputs);
  exec_tensor *tensors = new_tensors(engine);
  if (!tensors) return status_out_of_memory();
  exec_call call = {tensors, tensors + engine->info.input_count};
  for (int k = 0; k < engine->info.output_count; k++)
    call.outputs[k] = (exec_tensor){(dtype)engine->info.outputs[k].type, -1};
  status *failure = api_order_inputs(engine, inputs, count, false, tensors);
  if (!failure) failure = exec_output_shapes(&engine->executable, &call, NULL);
  if (!failure) describe_outputs(engine, call.outputs, outputs);
  free(tensors);
  return failure;
}

pliant_status *pliant_context_create(pliant_engine *engine, pliant_context **result) {
  REQUIRE(engine);
  REQUIRE(result);
  pliant_context *c = calloc(1, sizeof *c);
  if (!c) return status_out_of_memory();
  *c = (pliant_context){engine, NULL, new_tensors(engine),
                        calloc((size_t)engine->info.output_count, sizeof(pliant_tensor))};
  status *failure = c->tensors && c->outputs ? context_create(&engine->executable, &c->context)
                                             : status_out_of_memory();
  if (failure) pliant_context_free(c);
  *result = failure ? NULL : c;
  return failure;
}

void pliant_context_free(pliant_context *c) {
  if (!c) return;
  context_destroy(c->context);
  arena_free(&c->profile_arena);
  free(c->tensors);
  free(c->outputs);
  free(c);
}

static void add_to_profile(void *user, const loop_kernel *k, double seconds, double flops,
                           double moved) {
  pliant_context *c = user;
  const device_ceilings *most = &c->engine->device->ceilings;
  PUSH(&c->profile_arena, c->profile,
       (pliant_kernel_profile){loop_kernel_name(k), k->node->origin, seconds, flops, moved,
                               k->node->narrow ? most->narrow_flops : most->exact_flops,
                               most->bytes, k->origins.items, k->origins.count});
}

static void collect_profile(void *argument) {
  pliant_context *c = argument;
  context_each_kernel(c->context, add_to_profile, c);
}

pliant_status *pliant_run(pliant_context *c, const pliant_tensor *inputs, int count,
                          const pliant_run_options *options, const pliant_tensor **outputs) {
  REQUIRE(c);
  REQUIRE(outputs);
  const pliant_engine *engine = c->engine;
  pliant_run_options o = options ? *options : (pliant_run_options){0};
  if (o.outputs_on_gpu && engine->info.gpu < 0)
    return status_new(STATUS_ARGUMENT, "outputs can't stay on a GPU: the engine runs on the CPU");
  if (o.steady_key && !engine->executable.steady_inputs)
    return status_new(STATUS_ARGUMENT,
                      "there is a steady key, but the engine was loaded with no steady inputs");
  if (!(o.timeout >= 0))
    return status_new(STATUS_ARGUMENT, "the timeout is %g, but must be above 0", o.timeout);
  c->profile.count = 0;
  TRY(api_order_inputs(engine, inputs, count, true, c->tensors));
  if (!o.seeded && getrandom(&o.seed, sizeof o.seed, 0) < 0)
    return status_new(STATUS_IO, "the system gave no random seed");
  exec_call call = {c->tensors,
                    c->tensors + engine->info.input_count,
                    o.seed,
                    o.outputs_on_gpu,
                    o.profile,
                    o.allocate,
                    o.user,
                    o.steady_key,
                    o.on_stream,
                    o.stream,
                    {o.timeout, o.should_stop, o.user}};
  TRY(context_run(c->context, &call));
  describe_outputs(engine, call.outputs, c->outputs);
  *outputs = c->outputs;
  return o.profile ? arena_try(collect_profile, c) : NULL;
}

void pliant_context_cancel(pliant_context *c) {
  if (c) context_cancel(c->context);
}

pliant_status *pliant_context_wait(pliant_context *c) {
  REQUIRE(c);
  return context_wait(c->context);
}

pliant_status *pliant_memory_allocate(pliant_context *c, size_t size, void **memory) {
  REQUIRE(c);
  REQUIRE(memory);
  return context_allocate(c->context, size, memory);
}

void pliant_memory_free(pliant_context *c, void *memory) {
  if (c && memory) context_free(c->context, memory);
}

pliant_status *pliant_memory_copy(pliant_context *c, void *to, const void *from, size_t size,
                                  bool to_device) {
  REQUIRE(c);
  if (size) REQUIRE(to);
  if (size) REQUIRE(from);
  return context_copy(c->context, to, from, size, to_device ? COPY_TO_DEVICE : COPY_TO_HOST);
}

pliant_tensor pliant_context_pending_output(const pliant_context *c, int output) {
  return describe_output(c->engine, c->tensors + c->engine->info.input_count, output);
}

int pliant_context_profile(const pliant_context *c, const pliant_kernel_profile **kernels) {
  *kernels = c->profile.items;
  return c->profile.count;
}

pliant_status *pliant_context_describe_graph(const pliant_context *c, char **json) {
  REQUIRE(c);
  REQUIRE(json);
  return api_describe(c->engine, c->context, json);
}

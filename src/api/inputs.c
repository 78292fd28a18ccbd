// Checks a caller's inputs against what the model declares.
#include <inttypes.h>

#include "api/engine.h"
#include "onnx/import.h"

typedef struct {
  const pliant_engine *engine;
  const pliant_tensor *given;
  int count;
  bool with_data;
  exec_tensor *ordered;
  arena arena;
} check_job;

static const char *shape_text(check_job *job, int rank, const int64_t *shape) {
  text out = {.arena = &job->arena};
  text_shape(&out, rank, shape);
  return text_string(&out);
}

static const char *declared_text(check_job *job, int input) {
  const onnx_value *value = &job->engine->source.model->graph.inputs.items[input];
  text out = {.arena = &job->arena};
  text_printf(&out, "%s ", dtype_name(value->type));
  onnx_format_shape(&out, value);
  return text_string(&out);
}

int api_find_input(arena *a, const onnx_model *model, const char *name, int guess) {
  const onnx_value *inputs = model->graph.inputs.items;
  int count = model->graph.inputs.count;
  for (int step = 0; step < count; step++)
    if (!strcmp(inputs[(guess + step) % count].name, name)) return (guess + step) % count;
  text names = {.arena = a};
  for (int i = 0; i < count; i++) text_printf(&names, "%s%s", i ? ", " : "", inputs[i].name);
  fail(STATUS_INPUT, "the model has no input named %s\n  its inputs are: %s", name,
       names.size ? names.data : "none");
}

static void check_shape(check_job *job, int input, const pliant_tensor *t) {
  const pliant_tensor *wanted = &job->engine->info.inputs[input];
  if (t->rank < 0 || t->rank > MAX_RANK)
    fail(STATUS_SHAPE, "%s has rank %d, but must have rank %d", t->name, t->rank, wanted->rank);
  if (t->rank != wanted->rank)
    fail(STATUS_SHAPE, "%s has rank %d (%s), but must have rank %d\n  the model declares it as %s",
         t->name, t->rank, shape_text(job, t->rank, t->shape), wanted->rank,
         declared_text(job, input));
  int64_t size = (int64_t)pliant_type_size(wanted->type);
  for (int k = 0; k < t->rank; k++) {
    if (wanted->shape[k] >= 0 && t->shape[k] != wanted->shape[k])
      fail(STATUS_SHAPE,
           "%s axis %d is %" PRId64 ", but must be %" PRId64 "\n  the model declares it as %s",
           t->name, k, t->shape[k], wanted->shape[k], declared_text(job, input));
    if (t->shape[k] < 0 || t->shape[k] > MAX_AXIS_SIZE ||
        __builtin_mul_overflow(size, t->shape[k], &size))
      fail(STATUS_SHAPE, "%s axis %d is %" PRId64 ", which is %s", t->name, k, t->shape[k],
           t->shape[k] < 0 ? "negative" : "too large");
  }
  if (job->with_data && size && !t->data) fail(STATUS_ARGUMENT, "%s has no data", t->name);
}

static void check_all(void *argument) {
  check_job *job = argument;
  const pliant_engine_info *info = &job->engine->info;
  for (int k = 0; k < info->input_count; k++) job->ordered[k].rank = -1;
  for (int k = 0; k < job->count; k++) {
    const pliant_tensor *t = &job->given[k];
    if (!job->given[k].name) fail(STATUS_ARGUMENT, "input %d has no name", k);
    // Callers nearly always keep the model's order.
    int input = api_find_input(&job->arena, job->engine->source.model, job->given[k].name, k);
    pliant_type type = info->inputs[input].type;
    if (job->ordered[input].rank >= 0) fail(STATUS_INPUT, "%s is given twice", t->name);
    if (job->with_data && t->type != type)
      fail(STATUS_INPUT, "%s is %s, but must be %s", t->name, pliant_type_name(t->type),
           pliant_type_name(type));
    if (job->with_data && t->on_gpu && info->gpu < 0)
      fail(STATUS_INPUT, "%s is on a GPU, but the engine runs on the CPU", t->name);
    check_shape(job, input, t);
    job->ordered[input] =
        (exec_tensor){(dtype)type, t->rank, .data = t->data, .on_device = t->on_gpu};
    memcpy(job->ordered[input].shape, t->shape, (size_t)t->rank * sizeof *t->shape);
  }
  text missing = {.arena = &job->arena};
  for (int k = 0; k < info->input_count; k++)
    if (job->ordered[k].rank < 0)
      text_printf(&missing, "%s%s (%s)", missing.size ? ", " : "", info->inputs[k].name,
                  declared_text(job, k));
  if (missing.size)
    fail(STATUS_INPUT, "missing input%s: %s", info->input_count - job->count > 1 ? "s" : "",
         missing.data);
}

status *api_order_inputs(const pliant_engine *engine, const pliant_tensor *given, int count,
                         bool with_data, exec_tensor *ordered) {
  if (count) REQUIRE(given);
  check_job job = {engine, given, count, with_data, ordered};
  status *failure = arena_try(check_all, &job);
  arena_free(&job.arena);
  return failure;
}

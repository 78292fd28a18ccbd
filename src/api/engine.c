// Loading, describing and saving engines.
#include "api/engine.h"

#include <stdlib.h>

#include "cpu/cpu.h"
#include "cuda/cuda.h"

static const char *const PRECISIONS[] = {[PRECISION_FP32] = "fp32",
                                         [PRECISION_TF32] = "tf32",
                                         [PRECISION_FP16] = "fp16",
                                         [PRECISION_BF16] = "bf16"};

static status *parse_precision(const char *name, precision *result) {
  for (int k = 0; k < COUNT_OF(PRECISIONS); k++) {
    *result = (precision)k;
    if (!strcmp(name, PRECISIONS[k])) return NULL;
  }
  return status_new(STATUS_ARGUMENT,
                    "the precision is \"%s\", but must be fp32, tf32, fp16 or bf16", name);
}

static status *open_device(const pliant_options *options, precision p, pliant_engine *engine) {
  device **result = &engine->device;
  const char *name = options->device ? options->device : "auto";
  if (options->threads < 0)
    return status_new(STATUS_ARGUMENT, "threads is %d, but must be 1 or more", options->threads);
  if (!strcmp(name, "cpu")) return cpu_open(options->threads, p, result);
  if (!strcmp(name, "reference")) return cpu_open_reference(result);
  if (!strcmp(name, "cuda")) return cuda_open(0, p, result);
  if (!strcmp(name, "cuda:current")) return cuda_open(CUDA_CURRENT, p, result);
  if (!strcmp(name, "auto")) {
    engine->fallback = cuda_open(0, p, result);
    return engine->fallback ? cpu_open(options->threads, p, result) : NULL;
  }
  size_t digits = strncmp(name, "cuda:", 5) ? 0 : strspn(name + 5, "0123456789");
  if (!digits || digits > 4 || name[5 + digits])
    return status_new(STATUS_ARGUMENT,
                      "the device is \"%s\", but must be auto, cpu, cuda, cuda:N or reference",
                      name);
  return cuda_open((int)strtol(name + 5, NULL, 10), p, result);
}

static void limit_memory(device *d, uint64_t limit) {
  uint64_t most = d->ordinal < 0 ? (uint64_t)budget_host_bytes() : INT64_MAX;
  bool is_given = limit && limit < most;
  d->memory.limit = (int64_t)(is_given ? limit : most);
  d->memory.name = is_given ? "the memory limit" : "the memory that this process may use";
}

static pliant_tensor declared(const onnx_value *value) {
  pliant_tensor t = {value->name, (pliant_type)value->type, value->dims.count};
  for (int k = 0; k < t.rank; k++) t.shape[k] = value->dims.items[k].size;
  return t;
}

// An output's declared shape may be stale, so it is taken from the graph. An assumption may hide
// that a size varies, so under one a size counts as fixed only if the declaration agrees.
static pliant_tensor derived(const onnx_value *value, const ir_node *x, bool assumes) {
  pliant_tensor t = {value->name, (pliant_type)(x ? x->type : value->type),
                     x && !x->graph->rules->shapes_from_data ? x->shape.count : -1};
  for (int k = 0; k < t.rank; k++) {
    t.shape[k] = sym_is_const(x->shape.at[k]) ? x->shape.at[k]->value.i : -1;
    if (assumes && value->dims.count == t.rank && value->dims.items[k].size != t.shape[k])
      t.shape[k] = -1;
  }
  return t;
}

static void fill_info(void *argument) {
  pliant_engine *engine = argument;
  const onnx_graph *graph = &engine->source.model->graph;
  const ir_graph *g = engine->executable.variants[0].plan->module->main;
  pliant_tensor *inputs = NEW(&engine->source.arena, pliant_tensor, graph->inputs.count);
  pliant_tensor *outputs = NEW(&engine->source.arena, pliant_tensor, graph->outputs.count);
  for (int k = 0; k < graph->inputs.count; k++) inputs[k] = declared(&graph->inputs.items[k]);
  for (int k = 0; k < graph->outputs.count; k++)
    outputs[k] = derived(&graph->outputs.items[k], g->outputs.count ? g->outputs.items[k] : NULL,
                         rules_assume_any(g->rules));
  engine->info =
      (pliant_engine_info){engine->device->name,
                           engine->device->ordinal,
                           engine->fallback ? engine->fallback->message : NULL,
                           engine->info.precision,
                           graph->inputs.count,
                           graph->outputs.count,
                           inputs,
                           outputs,
                           engine->source.options.note ? engine->source.options.note : ""};
}

typedef struct {
  pliant_engine *engine;
  const char *const *names;
} steady_job;

static void mark_steady_inputs(void *argument) {
  const steady_job *job = argument;
  source *s = &job->engine->source;
  bool *marks = NEW(&s->arena, bool, s->model->graph.inputs.count);
  for (const char *const *name = job->names; *name; name++)
    marks[api_find_input(&s->arena, s->model, *name, 0)] = true;
  job->engine->executable.steady_inputs = marks;
}

typedef struct {
  source *source;
  const pliant_options *options;
} edit_job;

static void edit_source(void *argument) {
  const edit_job *job = argument;
  const pliant_options *o = job->options;
  if (o->note) job->source->options.note = arena_printf(&job->source->arena, "%s", o->note);
  arena *a = &job->source->arena;
  onnx_edits edits = {0};
  if (o->outputs && *o->outputs) PUSH(a, edits, (onnx_edit){""});
  for (const char *const *name = o->outputs; name && *name; name++) {
    if (!**name) fail(STATUS_ARGUMENT, "an output's name is empty");
    PUSH(a, edits, (onnx_edit){*name});
  }
  for (int k = 0; k < o->type_count; k++) {
    if (!o->types || !o->types[k].name || !o->types[k].type)
      fail(STATUS_ARGUMENT, "types[%d] needs a name and a type", k);
    PUSH(a, edits, (onnx_edit){o->types[k].name, (dtype)o->types[k].type});
  }
  source_edit(job->source, edits);
}

static status *compile(pliant_engine *engine, const char *path, bytes data,
                       const pliant_options *options) {
  precision p = PRECISION_FP32;
  if (options->precision) TRY(parse_precision(options->precision, &p));
  TRY(path ? source_open(&engine->source, path) : source_open_bytes(&engine->source, data));
  const char *saved = engine->source.options.precision;
  if (!options->precision && saved) TRY(parse_precision(saved, &p));
  TRY(arena_try(edit_source, &(edit_job){&engine->source, options}));
  engine->info.precision = PRECISIONS[p];
  if (options->steady_inputs && *options->steady_inputs)
    TRY(arena_try(mark_steady_inputs, &(steady_job){engine, options->steady_inputs}));
  TRY(open_device(options, p, engine));
  limit_memory(engine->device, options->memory_limit);
  engine->device->progress = options->progress;
  engine->device->user = options->user;
  TRY(status_within(executable_start(&engine->executable, engine->source.model, engine->device),
                    "%s", path ? path : "the model"));
  engine->device->progress = NULL;
  return arena_try(fill_info, engine);
}

static status *load(const char *path, bytes data, const pliant_options *options,
                    pliant_engine **result) {
  pliant_engine *engine = calloc(1, sizeof *engine);
  if (!engine) return status_out_of_memory();
  status *failure = compile(engine, path, data, options ? options : &(pliant_options){0});
  if (failure) pliant_engine_free(engine);
  *result = failure ? NULL : engine;
  return failure;
}

pliant_status *pliant_engine_load(const char *path, const pliant_options *options,
                                  pliant_engine **engine) {
  REQUIRE(path);
  REQUIRE(engine);
  return load(path, (bytes){0}, options, engine);
}

pliant_status *pliant_engine_load_bytes(const void *data, size_t size,
                                        const pliant_options *options, pliant_engine **engine) {
  if (size) REQUIRE(data);
  REQUIRE(engine);
  return load(NULL, (bytes){data, size}, options, engine);
}

pliant_status *pliant_engine_save(const pliant_engine *engine, const char *path) {
  REQUIRE(engine);
  REQUIRE(path);
  return source_save(&engine->source, engine->info.precision, path);
}

bool pliant_engine_came_from(const pliant_engine *engine, const char *path) {
  return source_find_file(&engine->source, path);
}

void pliant_engine_free(pliant_engine *engine) {
  if (!engine) return;
  executable_finish(&engine->executable);
  if (engine->device) engine->device->functions->destroy(engine->device);
  status_free(engine->fallback);
  source_close(&engine->source);
  free(engine);
}

const pliant_engine_info *pliant_engine_get_info(const pliant_engine *engine) {
  return &engine->info;
}

bool pliant_engine_get_node(const pliant_engine *engine, int index, pliant_node *node) {
  const onnx_graph *graph = &engine->source.model->graph;
  if (index < 0 || index >= graph->nodes.count) return false;
  const onnx_node *n = &graph->nodes.items[index];
  *node = (pliant_node){n->name,          n->op,           n->inputs.items,
                        n->outputs.items, n->inputs.count, n->outputs.count};
  return true;
}

int pliant_engine_variant_count(const pliant_engine *engine) { return engine->executable.count; }

typedef struct {
  const pliant_engine *engine;
  const context *context;
  char **result;
  arena arena;
} describe_job;

static void describe(void *argument) {
  describe_job *job = argument;
  const pliant_engine_info *info = &job->engine->info;
  text out = {.arena = &job->arena};
  if (job->context) {
    text_json(&out, "{\"device\": ", info->device);
    text_json(&out, ", \"precision\": ", info->precision);
    context_describe_graph(job->context, &out);
    text_printf(&out, "}\n");
  } else {
    text_printf(&out, "device: %s\nprecision: %s\n", info->device, info->precision);
    executable_describe(&job->engine->executable, &out);
  }
  *job->result = strdup(text_string(&out));
  if (!*job->result) fail_with(status_out_of_memory());
}

status *api_describe(const pliant_engine *engine, const context *c, char **result) {
  describe_job job = {engine, c, result};
  status *failure = arena_try(describe, &job);
  arena_free(&job.arena);
  return failure;
}

pliant_status *pliant_engine_describe(const pliant_engine *engine, char **report) {
  REQUIRE(engine);
  REQUIRE(report);
  return api_describe(engine, NULL, report);
}

// Loading and unloading: a model has an engine for each device, and a context for each instance.
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "triton/backend.h"

triton_error *TRITONBACKEND_Initialize(triton_backend *backend) {
  (void)backend;
  uint32_t major, minor;
  TRY(TRITONBACKEND_ApiVersion(&major, &minor));
  if (major == TRITON_API_MAJOR) return NULL;
  return error_new(TRITON_UNSUPPORTED,
                   "this server has backend interface %u.%u, and pliant needs %d", major, minor,
                   TRITON_API_MAJOR);
}

static bool is_engine_file(int file) {
  static const char magic[] = "\x89PLIANT\n";
  char start[sizeof magic] = {0};
  return pread(file, start, sizeof magic - 1, 0) > 0 && !strcmp(start, magic);
}

// Files in a model repository get written over while they serve. An engine does not survive that
// if it maps an engine file, so it gets a copy.
static triton_error *load(const char *path, const pliant_options *options, pliant_engine **engine) {
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return error_new(TRITON_INVALID, "cannot open %s: %s", path, strerror(errno));
  size_t size = is_engine_file(file) ? (size_t)lseek(file, 0, SEEK_END) : 0;
  void *data = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0) : NULL;
  close(file);
  if (!size) return error_from(pliant_engine_load(path, options, engine));
  if (data == MAP_FAILED) return error_out_of_memory();
  pliant_status *status = pliant_engine_load_bytes(data, size, options, engine);
  munmap(data, size);
  return error_from(status);
}

static triton_error *find_engine(model *m, int kind, int gpu, pliant_engine **engine) {
  for (const shared_engine *e = m->engines; e; e = e->next) {
    *engine = e->engine;
    if (kind == TRITON_KIND_MODEL || e->gpu == (kind == TRITON_KIND_GPU ? gpu : HOST)) return NULL;
  }
  char cuda[24];
  snprintf(cuda, sizeof cuda, "cuda:%d", gpu);
  pliant_options options = {kind == TRITON_KIND_GPU   ? cuda
                            : kind == TRITON_KIND_CPU ? "cpu"
                                                      : "auto",
                            *m->precision ? m->precision : NULL, m->threads,
                            .memory_limit = m->memory_limit};
  TRY(load(m->path, &options, engine));
  shared_engine *added = malloc(sizeof *added);
  if (!added) {
    pliant_engine_free(*engine);
    return error_out_of_memory();
  }
  const pliant_engine_info *info = pliant_engine_get_info(*engine);
  *added = (shared_engine){m->engines, *engine, info->gpu};
  m->engines = added;
  log_line(TRITON_LOG_INFO, "%s: compiled for %s in %s", m->name, info->device, info->precision);
  return NULL;
}

static json parameter(json config, const char *name) {
  return json_member(json_member(json_member(config, "parameters"), name), "string_value");
}

// One that is left out is 0.
static triton_error *read_number(json config, const char *name, double least, double *number) {
  char text[32], *end;
  bool fits = json_string(parameter(config, name), text, sizeof text);
  *number = strtod(text, &end);
  if (!*text || (fits && !*end && *number >= least && *number < 0x1p63)) return NULL;
  return error_new(TRITON_INVALID, "the parameter %s is \"%s\", but must be a number, %g or more",
                   name, text, least);
}

static triton_error *read_parameters(model *m, json config) {
  json_string(parameter(config, "precision"), m->precision, sizeof m->precision);
  double threads, bytes;
  TRY(read_number(config, "threads", 1, &threads));
  TRY(read_number(config, "memory_limit", 1, &bytes));
  TRY(read_number(config, "timeout", 0, &m->timeout));
  m->threads = threads < INT_MAX ? (int)threads : INT_MAX;
  m->memory_limit = (uint64_t)bytes;
  return NULL;
}

static triton_error *path_in_version(model *m, const char *name) {
  int kind;
  const char *folder;
  uint64_t version;
  TRY(TRITONBACKEND_ModelRepository(m->handle, &kind, &folder));
  TRY(TRITONBACKEND_ModelVersion(m->handle, &version));
  if (snprintf(m->path, sizeof m->path, "%s/%" PRIu64 "/%s", folder, version, name) >= PATH_MAX)
    return error_new(TRITON_INVALID, "the model's path is too long");
  return NULL;
}

static triton_error *find_file(model *m, json config) {
  char name[PATH_MAX];
  json_string(json_member(config, "default_model_filename"), name, sizeof name);
  TRY(path_in_version(m, *name ? name : "model.pliant"));
  return *name || !access(m->path, F_OK) ? NULL : path_in_version(m, "model.onnx");
}

// The configuration needs an engine before there is an instance, so the first one's is made now.
static triton_error *load_first_engine(model *m, json config) {
  json group = json_first(json_member(config, "instance_group")), kind = json_member(group, "kind");
  pliant_engine *engine = NULL;
  TRY(find_engine(m,
                  json_is(kind, "KIND_GPU")   ? TRITON_KIND_GPU
                  : json_is(kind, "KIND_CPU") ? TRITON_KIND_CPU
                                              : TRITON_KIND_MODEL,
                  (int)json_integer(json_first(json_member(group, "gpus"))), &engine));
  m->info = pliant_engine_get_info(engine);
  pliant_status *no_proof = pliant_batching_prove(engine, &m->batching);
  if (pliant_status_code(no_proof) != PLIANT_ERROR_UNSUPPORTED) return error_from(no_proof);
  log_line(json_integer(json_member(config, "max_batch_size")) > 1 ? TRITON_LOG_WARNING
                                                                   : TRITON_LOG_INFO,
           "%s: each request runs alone, because %s", m->name, pliant_status_message(no_proof));
  pliant_status_free(no_proof);
  return NULL;
}

static triton_error *set_up_model(model *m, triton_message *message) {
  json config;
  size_t size;
  TRY(TRITONSERVER_MessageSerializeToJson(message, &config, &size));
  TRY(TRITONBACKEND_ModelName(m->handle, &m->name));
  if (json_member(config, "sequence_batching"))
    return error_new(TRITON_UNSUPPORTED, "pliant does not support sequence_batching");
  TRY(read_parameters(m, config));
  TRY(find_file(m, config));
  TRY(load_first_engine(m, config));
  return config_complete(m, config);
}

// The server calls the two Finalize functions even if Initialize has failed.
triton_error *TRITONBACKEND_ModelInitialize(triton_model *handle) {
  model *m = malloc(sizeof *m);
  if (!m) return error_out_of_memory();
  *m = (model){handle, .loading = PTHREAD_MUTEX_INITIALIZER};
  TRY(TRITONBACKEND_ModelSetState(handle, m));
  triton_message *message;
  TRY(TRITONBACKEND_ModelConfig(handle, TRITON_CONFIG_VERSION, &message));
  triton_error *error = set_up_model(m, message);
  error_log(TRITONSERVER_MessageDelete(message));
  return error;
}

triton_error *TRITONBACKEND_ModelFinalize(triton_model *handle) {
  model *m;
  TRY(TRITONBACKEND_ModelState(handle, (void **)&m));
  if (!m) return NULL;
  pliant_batching_free(m->batching);
  while (m->engines) {
    shared_engine *e = m->engines;
    m->engines = e->next;
    pliant_engine_free(e->engine);
    free(e);
  }
  free(m);
  return NULL;
}

triton_error *TRITONBACKEND_ModelInstanceInitialize(triton_instance *handle) {
  triton_model *owner;
  model *m;
  int kind;
  int32_t gpu;
  TRY(TRITONBACKEND_ModelInstanceModel(handle, &owner));
  TRY(TRITONBACKEND_ModelState(owner, (void **)&m));
  TRY(TRITONBACKEND_ModelInstanceKind(handle, &kind));
  TRY(TRITONBACKEND_ModelInstanceDeviceId(handle, &gpu));
  pliant_engine *engine = NULL;
  pthread_mutex_lock(&m->loading);
  triton_error *error = find_engine(m, kind, gpu, &engine);
  pthread_mutex_unlock(&m->loading);
  TRY(error);

  instance *self = malloc(sizeof *self);
  if (!self) return error_out_of_memory();
  size_t inputs = (size_t)m->info->input_count + 1;
  *self = (instance){handle, m, .gpu = pliant_engine_get_info(engine)->gpu,
                     .inputs = calloc(inputs, sizeof(pliant_tensor)),
                     .staging = calloc(inputs, sizeof(staging))};
  TRY(TRITONBACKEND_ModelInstanceSetState(handle, self));
  if (!self->inputs || !self->staging) return error_out_of_memory();
  return error_from(pliant_context_create(engine, &self->context));
}

triton_error *TRITONBACKEND_ModelInstanceFinalize(triton_instance *handle) {
  instance *self;
  TRY(TRITONBACKEND_ModelInstanceState(handle, (void **)&self));
  if (!self) return NULL;
  for (int k = 0; self->staging && k < self->model->info->input_count; k++)
    staging_free(self, &self->staging[k]);
  pliant_context_free(self->context);
  free(self->staging);
  free(self->inputs);
  free(self);
  return NULL;
}

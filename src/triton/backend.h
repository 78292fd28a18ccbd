// The backend for Triton Inference Server. It sees only the public header.
#ifndef PLIANT_TRITON_BACKEND_H
#define PLIANT_TRITON_BACKEND_H

#include <limits.h>
#include <pthread.h>

#include "pliant.h"
#include "triton/json.h"
#include "triton/server.h"

#define TRY(call)                  \
  do {                             \
    triton_error *error_ = (call); \
    if (error_) return error_;     \
  } while (0)

// ---- support.c

triton_error *error_new(int code, const char *format, ...) __attribute__((format(printf, 2, 3)));
triton_error *error_out_of_memory(void);
// Consumes the status. NULL stays NULL.
triton_error *error_from(pliant_status *status);
// Logs and deletes an error that no client can be told of. Accepts NULL.
void error_log(triton_error *error);
void log_line(int level, const char *format, ...) __attribute__((format(printf, 2, 3)));

// As in a configuration, after "TYPE_".
const char *type_name(pliant_type type);
// Among `count` tensors, or NULL.
const pliant_tensor *tensor_named(const pliant_tensor *tensors, int count, const char *name);
size_t tensor_bytes(const pliant_tensor *t);

// ---- memory.c

enum { HOST = -1 };

typedef struct {
  char *data;
  int gpu; // or HOST
} place;

// Between any two places. It is complete when it returns.
triton_error *memory_copy(place to, place from, size_t size);

// ---- model.c

// All instances on a device share one.
typedef struct shared_engine {
  struct shared_engine *next;
  pliant_engine *engine;
  int gpu; // or HOST
} shared_engine;

typedef struct {
  triton_model *handle;
  const char *name;
  char path[PATH_MAX];
  char precision[16];
  int threads;
  uint64_t memory_limit;
  double timeout;
  int64_t max_batch_size;
  const pliant_engine_info *info; // of any engine
  pliant_batching *batching;      // or NULL if each request must run alone
  pthread_mutex_t loading;
  shared_engine *engines;
} model;

typedef struct {
  place memory;
  size_t size;
} staging;

typedef struct {
  triton_instance *handle;
  const model *model;
  pliant_context *context;
  int gpu;               // or HOST
  pliant_tensor *inputs; // of a run
  staging *staging;      // per input, for what can't be read where it lies
} instance;

// ---- config.c

// Checks what the configuration declares against the model, adds what it leaves out, and sets
// m->max_batch_size.
triton_error *config_complete(model *m, json config);

// ---- tensors.c

typedef struct {
  triton_request *handle; // NULL once it is answered
  pliant_tensor *inputs;  // in the model's order, with no data
  bool is_proved;         // to get its own result in a batch
} request;

// Finds and checks the request's inputs.
triton_error *request_describe(const model *m, request *r);
// Sets the shapes of self->inputs to those of the requests, joined.
void inputs_join(instance *self, request *const *group, int count);
// Then sets their data.
triton_error *inputs_gather(instance *self, request *const *group, int count);
void staging_free(const instance *self, staging *s);
// Adds the outputs that the request asks for: its rows from `first_row`, or with -1 all.
triton_error *outputs_scatter(const instance *self, const pliant_tensor *outputs, const request *r,
                              int64_t first_row, triton_response *response);

#endif

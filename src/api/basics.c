// The public functions that need no engine.
#include <stdlib.h>

#include "api/engine.h"

_Static_assert(PLIANT_MAX_RANK == MAX_RANK, "one limit");
_Static_assert(PLIANT_ERROR_STOPPED - STATUS_STOPPED == 0, "one numbering");

const char *pliant_version(void) { return PLIANT_VERSION; }

pliant_code pliant_status_code(const pliant_status *s) {
  return s ? (pliant_code)s->code : PLIANT_OK;
}
const char *pliant_status_message(const pliant_status *s) { return s ? s->message : ""; }
void pliant_status_free(pliant_status *s) { status_free(s); }

size_t pliant_type_size(pliant_type type) { return dtype_size((dtype)type); }
const char *pliant_type_name(pliant_type type) { return dtype_name((dtype)type); }

double pliant_element_get(pliant_type type, const void *data, int64_t index) {
  scalar x = dtype_load((dtype)type, data, index);
  if (dtype_is_float((dtype)type)) return x.f;
  return type == PLIANT_UINT64 ? (double)(uint64_t)x.i : (double)x.i;
}

void pliant_element_set(pliant_type type, void *data, int64_t index, double value) {
  scalar x = {.f = value};
  if (!dtype_is_float((dtype)type)) x.i = type == PLIANT_BOOL ? value != 0 : float_to_int(value);
  dtype_store((dtype)type, data, index, x);
}

typedef struct {
  bytes message;
  pliant_tensor **result;
  arena arena;
} parse_job;

static void parse_tensor(void *argument) {
  parse_job *job = argument;
  const onnx_tensor *t = onnx_parse_tensor(&job->arena, job->message, (onnx_files){0});
  if (!dtype_size(t->type))
    fail(STATUS_UNSUPPORTED, "it holds no tensor of a type that pliant supports (%s)",
         dtype_name(t->type));
  size_t name_size = strlen(t->name) + 1;
  pliant_tensor *result = malloc(sizeof *result + t->data.size + name_size);
  if (!result) fail_with(status_out_of_memory());
  char *data = (char *)(result + 1);
  *result = (pliant_tensor){memcpy(data + t->data.size, t->name, name_size), (pliant_type)t->type,
                            t->dims.count, .data = data};
  for (int k = 0; k < t->dims.count; k++) result->shape[k] = t->dims.items[k];
  if (t->data.size) memcpy(data, t->data.data, t->data.size);
  *job->result = result;
}

pliant_status *pliant_tensor_parse(const void *data, size_t size, pliant_tensor **tensor) {
  REQUIRE(tensor);
  if (size) REQUIRE(data);
  parse_job job = {{data, size}, tensor};
  status *failure = arena_try(parse_tensor, &job);
  arena_free(&job.arena);
  return failure;
}

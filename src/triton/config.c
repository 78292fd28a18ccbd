// Checks a model's configuration against the model, and completes it.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "triton/backend.h"

// The inputs or the outputs.
typedef struct {
  const char *role;
  json declared;
  const pliant_tensor *tensors;
  int count;
} side;

static bool declares(json entry, const pliant_tensor *t) {
  return json_is(json_member(entry, "name"), t->name);
}

// The entry that the tensor needs. Triton has no scalars, so one has an axis of 1.
static void write_entry(FILE *out, const pliant_tensor *t, bool batched) {
  fputs("{\"name\": ", out);
  json_write_string(out, t->name);
  fprintf(out, ", \"data_type\": \"TYPE_%s\", \"dims\": [", type_name(t->type));
  for (int k = batched; k < t->rank; k++)
    fprintf(out, "%s%" PRId64, k > batched ? ", " : "", t->shape[k] ? t->shape[k] : -1);
  fputs(t->rank < 0          ? "-1]}"
        : t->rank > batched  ? "]}"
        : batched && t->rank ? "1], \"reshape\": {\"shape\": []}}"
                             : "1]}",
        out);
}

static bool fits(json entry, const pliant_tensor *t, bool batched) {
  char type[16];
  snprintf(type, sizeof type, "TYPE_%s", type_name(t->type));
  if (!json_is(json_member(entry, "data_type"), type)) return false;
  json reshape = json_member(entry, "reshape");
  json size = json_first(reshape ? json_member(reshape, "shape") : json_member(entry, "dims"));
  if (t->rank < 0) return !reshape;
  if (!t->rank) return !reshape && json_integer(size) == 1 && !json_next(size);
  for (int k = batched; k < t->rank; k++, size = json_next(size))
    if (!size || (json_integer(size) >= 0 && t->shape[k] >= 0 && json_integer(size) != t->shape[k]))
      return false;
  return !size;
}

static triton_error *refuse_entry(const side *s, const pliant_tensor *t, bool batched) {
  char needed[1024] = {0};
  FILE *out = fmemopen(needed, sizeof needed - 1, "w");
  if (!out) return error_out_of_memory();
  write_entry(out, t, batched);
  fclose(out);
  return error_new(TRITON_INVALID,
                   "the configuration must declare %s %s as %s, because of the model%s", s->role,
                   t->name, needed, batched ? " and max_batch_size" : "");
}

static triton_error *check_side(const side *s, bool batched) {
  for (json entry = json_first(s->declared); entry; entry = json_next(entry)) {
    const pliant_tensor *t = s->tensors;
    while (t < s->tensors + s->count && !declares(entry, t)) t++;
    if (t == s->tensors + s->count) {
      char name[256];
      json_string(json_member(entry, "name"), name, sizeof name);
      return error_new(TRITON_INVALID, "the configuration declares %s %s, which the model lacks",
                       s->role, name);
    }
    if (!fits(entry, t, batched)) return refuse_entry(s, t, batched);
  }
  return NULL;
}

static bool is_declared(const side *s, const pliant_tensor *t) {
  json entry = json_first(s->declared);
  while (entry && !declares(entry, t)) entry = json_next(entry);
  return entry;
}

static triton_error *check_inputs(const model *m, const side *inputs, bool may_add) {
  for (const pliant_tensor *t = inputs->tensors; t < inputs->tensors + inputs->count; t++) {
    if (m->max_batch_size && (!t->rank || (t->shape[0] >= 0 && t->shape[0] != 1)))
      return error_new(TRITON_INVALID,
                       "max_batch_size must be 0, because input %s has no first axis for the batch",
                       t->name);
    if (!may_add && !is_declared(inputs, t)) return refuse_entry(inputs, t, m->max_batch_size);
  }
  return NULL;
}

static void write_side(FILE *out, const side *s, bool adds, bool batched) {
  fprintf(out, ", \"%s\": [", s->role);
  int written = 0;
  for (json entry = json_first(s->declared); entry; entry = json_next(entry)) {
    if (written++) fputc(',', out);
    json_write(out, entry);
  }
  for (int k = 0; adds && k < s->count; k++) {
    if (is_declared(s, &s->tensors[k])) continue;
    if (written++) fputc(',', out);
    write_entry(out, &s->tensors[k], batched);
  }
  fputc(']', out);
}

// Outputs that a configuration lists are all that it offers. The server keeps its own settings for
// dynamic batching, if it has any.
static triton_error *set_config(const model *m, json config, const side *inputs,
                                const side *outputs) {
  char *text;
  size_t size;
  FILE *out = open_memstream(&text, &size);
  if (!out) return error_out_of_memory();
  fprintf(out, "{\"max_batch_size\": %" PRId64, m->max_batch_size);
  write_side(out, inputs, true, m->max_batch_size);
  write_side(out, outputs, !json_first(outputs->declared), m->max_batch_size);
  bool dynamic = json_member(config, "dynamic_batching") || (m->batching && m->max_batch_size > 1);
  fputs(dynamic ? ", \"dynamic_batching\": {}}" : "}", out);
  triton_message *message = NULL;
  triton_error *error = fclose(out)
                            ? error_out_of_memory()
                            : TRITONSERVER_MessageNewFromSerializedJson(&message, text, size);
  free(text);
  TRY(error);
  error = TRITONBACKEND_ModelSetConfig(m->handle, TRITON_CONFIG_VERSION, message);
  error_log(TRITONSERVER_MessageDelete(message));
  return error;
}

static triton_error *take_default_batch_size(model *m) {
  triton_backend *backend;
  triton_message *message;
  json settings;
  size_t size;
  TRY(TRITONBACKEND_ModelBackend(m->handle, &backend));
  TRY(TRITONBACKEND_BackendConfig(backend, &message));
  TRY(TRITONSERVER_MessageSerializeToJson(message, &settings, &size));
  m->max_batch_size =
      json_integer(json_member(json_member(settings, "cmdline"), "default-max-batch-size"));
  return NULL;
}

triton_error *config_complete(model *m, json config) {
  const pliant_engine_info *info = m->info;
  side inputs = {"input", json_member(config, "input"), info->inputs, info->input_count};
  side outputs = {"output", json_member(config, "output"), info->outputs, info->output_count};
  bool may_add;
  TRY(TRITONBACKEND_ModelAutoCompleteConfig(m->handle, &may_add));
  m->max_batch_size = json_integer(json_member(config, "max_batch_size"));
  // Shapes that are declared already say whether they have a batch axis.
  if (may_add && m->batching && !m->max_batch_size && !json_first(inputs.declared) &&
      !json_first(outputs.declared))
    TRY(take_default_batch_size(m));
  TRY(check_inputs(m, &inputs, may_add));
  TRY(check_side(&inputs, m->max_batch_size));
  TRY(check_side(&outputs, m->max_batch_size));
  return may_add ? set_config(m, config, &inputs, &outputs) : NULL;
}

// Moves tensors from requests into a run, and from the run into responses.
#include <stdlib.h>
#include <string.h>

#include "triton/backend.h"

static place place_of(const void *data, int memory, int64_t gpu) {
  return (place){(char *)data, memory == TRITON_MEMORY_GPU ? (int)gpu : HOST};
}

static int memory_of(int gpu) { return gpu == HOST ? TRITON_MEMORY_CPU : TRITON_MEMORY_GPU; }

static triton_error *describe_input(const request *r, const pliant_tensor *wanted,
                                    pliant_tensor *t) {
  triton_input *input;
  const int64_t *shape;
  uint32_t rank;
  uint64_t size;
  TRY(TRITONBACKEND_RequestInput(r->handle, wanted->name, &input));
  TRY(TRITONBACKEND_InputProperties(input, NULL, NULL, &shape, &rank, &size, NULL));
  if (!wanted->rank) rank = 0;
  if (rank != (uint32_t)wanted->rank)
    return error_new(TRITON_INVALID, "%s has rank %u, but must have rank %d", wanted->name, rank,
                     wanted->rank);
  *t = (pliant_tensor){wanted->name, wanted->type, wanted->rank};
  uint64_t needed = pliant_type_size(t->type);
  bool possible = true;
  for (int k = 0; k < t->rank; k++) {
    t->shape[k] = shape[k];
    possible &= shape[k] >= 0 && !__builtin_mul_overflow(needed, shape[k], &needed);
  }
  if (!possible || size != needed)
    return error_new(TRITON_INVALID, "%s has %zu bytes, which does not fit its shape", t->name,
                     (size_t)size);
  return NULL;
}

triton_error *request_describe(const model *m, request *r) {
  int count = m->info->input_count;
  for (int k = 0; k < count; k++) TRY(describe_input(r, &m->info->inputs[k], &r->inputs[k]));
  return NULL;
}

void inputs_join(instance *self, request *const *group, int count) {
  for (int k = 0; k < self->model->info->input_count; k++) {
    self->inputs[k] = group[0]->inputs[k];
    for (int i = 1; i < count; i++) self->inputs[k].shape[0] += group[i]->inputs[k].shape[0];
  }
}

void staging_free(const instance *self, staging *s) {
  if (!s->memory.data) return;
  if (s->memory.gpu == HOST)
    free(s->memory.data);
  else
    pliant_memory_free(self->context, s->memory.data);
  *s = (staging){0};
}

static triton_error *staging_reserve(const instance *self, staging *s, int gpu, size_t size) {
  if (s->memory.gpu == gpu && s->size >= size) return NULL;
  staging_free(self, s);
  void *data = gpu == HOST ? malloc(size) : NULL;
  if (gpu != HOST) TRY(error_from(pliant_memory_allocate(self->context, size, &data)));
  if (!data) return error_out_of_memory();
  *s = (staging){{data, gpu}, size};
  return NULL;
}

static triton_error *find_piece(const instance *self, triton_input *input, uint32_t piece,
                                place *from, uint64_t *size) {
  const void *data;
  int memory = memory_of(self->gpu);
  int64_t gpu = self->gpu == HOST ? 0 : self->gpu;
  TRY(TRITONBACKEND_InputBuffer(input, piece, &data, size, &memory, &gpu));
  *from = place_of(data, memory, gpu);
  return NULL;
}

// An input that is in one piece is read where it lies, if the engine can. Others are put together:
// on the host if they start there, since one large copy to a GPU is quicker than many small ones.
static triton_error *gather(instance *self, int k, request *const *group, int count) {
  pliant_tensor *t = &self->inputs[k];
  staging *s = &self->staging[k];
  size_t total = tensor_bytes(t), done = 0;
  for (int i = 0; i < count; i++) {
    triton_input *input;
    uint32_t pieces;
    TRY(TRITONBACKEND_RequestInput(group[i]->handle, t->name, &input));
    TRY(TRITONBACKEND_InputProperties(input, NULL, NULL, NULL, NULL, NULL, &pieces));
    for (uint32_t piece = 0; piece < pieces && done < total; piece++) {
      place from;
      uint64_t size;
      TRY(find_piece(self, input, piece, &from, &size));
      bool in_place = size == total && (from.gpu == HOST || from.gpu == self->gpu);
      if (!in_place && !done)
        TRY(staging_reserve(self, s, from.gpu == HOST ? HOST : self->gpu, total));
      if (!in_place) TRY(memory_copy((place){s->memory.data + done, s->memory.gpu}, from, size));
      t->data = in_place ? from.data : s->memory.data;
      t->on_gpu = (in_place ? from.gpu : s->memory.gpu) != HOST;
      done += size;
    }
  }
  return NULL;
}

triton_error *inputs_gather(instance *self, request *const *group, int count) {
  for (int k = 0; k < self->model->info->input_count; k++) TRY(gather(self, k, group, count));
  return NULL;
}

static triton_error *add_output(const instance *self, const pliant_tensor *t,
                                triton_response *response) {
  triton_output *output;
  // A scalar goes as one element. In a model that batches, that is one row of it.
  uint32_t rank = t->rank ? (uint32_t)t->rank : self->model->max_batch_size ? 2 : 1;
  TRY(TRITONBACKEND_ResponseOutput(response, &output, t->name,
                                   TRITONSERVER_StringToDataType(type_name(t->type)),
                                   t->rank ? t->shape : (int64_t[]){1, 1}, rank));
  void *data;
  int memory = memory_of(self->gpu);
  int64_t gpu = self->gpu == HOST ? 0 : self->gpu;
  TRY(TRITONBACKEND_OutputBuffer(output, &data, tensor_bytes(t), &memory, &gpu));
  if (!data && tensor_bytes(t)) return error_out_of_memory();
  return memory_copy(place_of(data, memory, gpu), (place){t->data, self->gpu}, tensor_bytes(t));
}

triton_error *outputs_scatter(const instance *self, const pliant_tensor *outputs, const request *r,
                              int64_t first_row, triton_response *response) {
  uint32_t count;
  TRY(TRITONBACKEND_RequestOutputCount(r->handle, &count));
  for (uint32_t k = 0; k < count; k++) {
    const char *name;
    TRY(TRITONBACKEND_RequestOutputName(r->handle, k, &name));
    const pliant_tensor *whole = tensor_named(outputs, self->model->info->output_count, name);
    if (!whole) return error_new(TRITON_INVALID, "the model has no output named %s", name);
    pliant_tensor t = *whole;
    if (first_row >= 0) {
      t.shape[0] = first_row;
      t.data = (char *)t.data + tensor_bytes(&t);
      t.shape[0] = r->inputs[0].shape[0];
    }
    TRY(add_output(self, &t, response));
  }
  return NULL;
}

// Preloaded into Triton, this stands between it and the backend, so that the backend meets GPU
// instances and buffers where Triton itself sees no GPU.
//
// A model whose name starts with "gpu" has its instances there. A request's id says where its
// tensors lie: "gpu", "other" (said to be on the second GPU), or "split" (an input's first byte on
// the GPU, and the rest on the host).
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/driver.h"
#include "triton/server.h"

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

triton_error *TRITONBACKEND_RequestId(triton_request *request, const char **id);

static _Thread_local const char *place; // of the request at hand
static _Thread_local struct {
  void *on_host, *on_gpu;
  size_t size;
} outputs[8];
static _Thread_local int output_count;
static _Thread_local driver cu;

static bool is_at(const char *name) { return !strcmp(place, name); }
static bool is_on_gpu(void) { return is_at("gpu") || is_at("other") || is_at("split"); }

static void must(int result) {
  if (result) abort();
}

static void enter(void) {
  cu_handle context;
  if (!cu.Init) must(driver_load(&cu) != NULL);
  must(cu.DevicePrimaryCtxRetain(&context, 0));
  must(cu.CtxPushCurrent(context));
}

static void leave(void) {
  cu_handle context;
  must(cu.StreamSynchronize(NULL));
  must(cu.CtxPopCurrent(&context));
}

// It is never freed.
static void *to_gpu(const void *data, size_t size, int *memory, int64_t *gpu) {
  void *copy;
  enter();
  must(cu.MemAlloc(&copy, size));
  must(cu.MemcpyHtoDAsync(copy, data, size, NULL));
  leave();
  *memory = TRITON_MEMORY_GPU;
  *gpu = is_at("other");
  return copy;
}

// CUDA's runtime, which Triton uses, can't work with the stand-in driver.
__attribute__((visibility("default"))) int cudaGetDeviceCount(int *count) {
  enum { NO_DEVICE = 100 };
  if (!dlsym(RTLD_DEFAULT, "fake_cuda_capability")) return REAL(cudaGetDeviceCount)(count);
  *count = 0;
  return NO_DEVICE;
}

static bool is_gpu_model(triton_model *model) {
  const char *name;
  return !TRITONBACKEND_ModelName(model, &name) && !strncmp(name, "gpu", 3);
}

triton_error *TRITONBACKEND_ModelConfig(triton_model *model, uint32_t version,
                                        triton_message **config) {
  triton_error *error = REAL(TRITONBACKEND_ModelConfig)(model, version, config);
  const char *text;
  size_t size;
  if (error || !is_gpu_model(model)) return error;
  TRITONSERVER_MessageSerializeToJson(*config, &text, &size);
  for (char *kind; (kind = strstr(text, "KIND_CPU"));) kind[5] = 'G';
  return NULL;
}

triton_error *TRITONBACKEND_ModelInstanceKind(triton_instance *instance, int *kind) {
  triton_model *model;
  TRITONBACKEND_ModelInstanceModel(instance, &model);
  *kind = TRITON_KIND_GPU;
  return is_gpu_model(model) ? NULL : REAL(TRITONBACKEND_ModelInstanceKind)(instance, kind);
}

triton_error *TRITONBACKEND_RequestInput(triton_request *request, const char *name,
                                         triton_input **input) {
  TRITONBACKEND_RequestId(request, &place);
  return REAL(TRITONBACKEND_RequestInput)(request, name, input);
}

triton_error *TRITONBACKEND_InputProperties(triton_input *input, const char **name, int *type,
                                            const int64_t **shape, uint32_t *rank, uint64_t *size,
                                            uint32_t *pieces) {
  triton_error *error =
      REAL(TRITONBACKEND_InputProperties)(input, name, type, shape, rank, size, pieces);
  if (pieces && is_at("split")) ++*pieces;
  return error;
}

triton_error *TRITONBACKEND_InputBuffer(triton_input *input, uint32_t piece, const void **data,
                                        uint64_t *size, int *memory, int64_t *gpu) {
  triton_error *error =
      REAL(TRITONBACKEND_InputBuffer)(input, is_at("split") ? 0 : piece, data, size, memory, gpu);
  if (is_at("split")) {
    *data = (const char *)*data + piece;
    *size = piece ? *size - 1 : 1;
  }
  if (is_on_gpu() && !piece) *data = to_gpu(*data, *size, memory, gpu);
  return error;
}

triton_error *TRITONBACKEND_ResponseNew(triton_response **response, triton_request *request) {
  TRITONBACKEND_RequestId(request, &place);
  return REAL(TRITONBACKEND_ResponseNew)(response, request);
}

triton_error *TRITONBACKEND_OutputBuffer(triton_output *output, void **data, uint64_t size,
                                         int *memory, int64_t *gpu) {
  triton_error *error = REAL(TRITONBACKEND_OutputBuffer)(output, data, size, memory, gpu);
  if (error || !size || !is_on_gpu()) return error;
  outputs[output_count].on_host = *data;
  outputs[output_count].size = size;
  *data = outputs[output_count++].on_gpu = to_gpu(*data, size, memory, gpu);
  return NULL;
}

triton_error *TRITONBACKEND_ResponseSend(triton_response *response, uint32_t flags,
                                         triton_error *error) {
  while (output_count) {
    int k = --output_count;
    enter();
    must(cu.MemcpyDtoHAsync(outputs[k].on_host, outputs[k].on_gpu, outputs[k].size, NULL));
    leave();
  }
  return REAL(TRITONBACKEND_ResponseSend)(response, flags, error);
}

// Copies for Triton's buffers, which may lie on any GPU, even for an instance on the CPU.
#include <dlfcn.h>
#include <string.h>

#include "triton/backend.h"

// CUDA's name for the calling thread's own stream.
#define THREAD_STREAM ((void *)2)

static struct {
  int (*retain)(void **context, int gpu);
  int (*release)(int gpu);
  int (*push)(void *context);
  int (*pop)(void **context);
  int (*copy)(void *to, const void *from, size_t size, void *stream);
  int (*wait)(void *stream);
  bool found;
} cu;

static void load_driver(void) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
#define FIND(field, name) (*(void **)&cu.field = dlsym(library, name))
  cu.found = library && FIND(retain, "cuDevicePrimaryCtxRetain") &&
             FIND(release, "cuDevicePrimaryCtxRelease_v2") && FIND(push, "cuCtxPushCurrent_v2") &&
             FIND(pop, "cuCtxPopCurrent_v2") && FIND(copy, "cuMemcpyAsync") &&
             FIND(wait, "cuStreamSynchronize");
}

static int copy_in_context(void *context, void *to, const void *from, size_t size) {
  int result = cu.push(context);
  if (result) return result;
  result = cu.copy(to, from, size, THREAD_STREAM);
  if (!result) result = cu.wait(THREAD_STREAM);
  cu.pop(&context);
  return result;
}

triton_error *memory_copy(place to, place from, size_t size) {
  if (!size) return NULL;
  int gpu = to.gpu == HOST ? from.gpu : to.gpu;
  if (gpu == HOST) {
    memcpy(to.data, from.data, size);
    return NULL;
  }
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_driver);
  if (!cu.found)
    return error_new(TRITON_INTERNAL, "a tensor is on a GPU, but no NVIDIA driver was found");
  void *context;
  int result = cu.retain(&context, gpu);
  if (!result) {
    result = copy_in_context(context, to.data, from.data, size);
    cu.release(gpu);
  }
  return result
             ? error_new(TRITON_INTERNAL, "a copy on cuda:%d failed (CUDA error %d)", gpu, result)
             : NULL;
}

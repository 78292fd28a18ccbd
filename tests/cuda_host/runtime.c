// A stand-in for the part of CUDA's runtime that Polygraphy calls. It passes each call to the
// driver, real or not. With PLIANT_TRT_DEVICE=cpu, its "device" memory is the host's.
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/driver.h"

enum { TO_DEVICE = 1, TO_HOST = 2 };

static driver cu;

static bool on_host(void) {
  const char *device = getenv("PLIANT_TRT_DEVICE");
  if (device && !strcmp(device, "cpu")) return true;
  cu_handle context;
  if (!cu.Init &&
      (driver_load(&cu) || cu.DevicePrimaryCtxRetain(&context, 0) || cu.CtxPushCurrent(context)))
    abort();
  return false;
}

#pragma GCC visibility push(default)

int cudaStreamCreate(void **stream) {
  return on_host() ? !(*stream = &cu) : cu.StreamCreate(stream, 0);
}
int cudaStreamSynchronize(void *stream) { return on_host() ? 0 : cu.StreamSynchronize(stream); }
int cudaStreamDestroy(void *stream) { return on_host() ? 0 : cu.StreamDestroy(stream); }

int cudaMalloc(void **memory, size_t size) {
  return on_host() ? !(*memory = malloc(size + 1)) : cu.MemAlloc(memory, size ? size : 1);
}

int cudaFree(void *memory) {
  if (!on_host()) return memory ? cu.MemFree(memory) : 0;
  free(memory);
  return 0;
}

int cudaMemcpyAsync(void *to, const void *from, size_t size, int kind, void *stream) {
  if (!size) return 0;
  if (on_host()) return !memmove(to, from, size);
  return (kind == TO_DEVICE ? cu.MemcpyHtoDAsync
          : kind == TO_HOST ? cu.MemcpyDtoHAsync
                            : cu.MemcpyDtoDAsync)(to, from, size, stream);
}

int cudaMemcpy(void *to, const void *from, size_t size, int kind) {
  int error = cudaMemcpyAsync(to, from, size, kind, NULL);
  return error ? error : cudaStreamSynchronize(NULL);
}

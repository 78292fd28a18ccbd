// The device, its contexts, streams and events, and calls that fail on demand.
#include "driver.h"

#include <stdio.h>
#include <stdlib.h>

#pragma GCC visibility push(default)

enum { MOST_CONTEXTS = 64 };

atomic_int fake_cuda_live_objects, fake_cuda_waits;
atomic_int fake_cuda_calls_left; // the call that takes it from 1 to 0 fails
int fake_cuda_capability = 90;

_Thread_local int context_depth;
_Thread_local bool was_denied_context;
static _Thread_local void *contexts[MOST_CONTEXTS];
static void *context_handles[MOST_CONTEXTS]; // only their addresses are used

int fault(void) { return --fake_cuda_calls_left ? 0 : UNKNOWN; }

int create(void **object, size_t size) {
  NEEDS_CONTEXT;
  fake_cuda_live_objects++;
  return !(*object = calloc(1, size));
}

// A stream or an event holds the context that it was made in.
static int create_in_context(void **object) {
  int result = create(object, sizeof(void *));
  if (!result) *(void **)*object = contexts[context_depth];
  return result;
}

int destroy(void *object) {
  fake_cuda_live_objects--;
  free(object);
  return fault();
}

int give(int *to, int value) {
  MAY_FAIL;
  *to = value;
  return 0;
}

// The real NVRTC asks for this to reach the driver's cache, and does without.
int cuGetExportTable(void) { return INVALID_VALUE; }
int cuInit(unsigned flags) { return flags ? INVALID_VALUE : fault(); }
int cuDriverGetVersion(int *version) {
  const char *wanted = getenv("FAKE_CUDA_VERSION");
  return give(version, wanted ? (int)strtol(wanted, NULL, 10) : 13000);
}
int cuDeviceGetCount(int *count) { return give(count, 1); }
int cuDeviceGet(int *device, int ordinal) { return give(device, ordinal); }
int cuDeviceGetName(char *name, int size, int device) {
  MAY_FAIL;
  return snprintf(name, (size_t)size, "host GPU %d", device) < 0;
}
int cuDevicePrimaryCtxRetain(void **context, int device) {
  MAY_FAIL;
  return !(*context = &context_handles[device]);
}
int cuDevicePrimaryCtxRelease_v2(int device) { return device < 0; }
int cuCtxPushCurrent_v2(void *context) {
  was_denied_context = fault();
  if (was_denied_context) return UNKNOWN;
  if (!context || context_depth == MOST_CONTEXTS - 1) return INVALID_CONTEXT;
  contexts[++context_depth] = context;
  return 0;
}
int cuCtxCreate_v2(void **context, unsigned flags, int device) {
  return flags ? INVALID_VALUE : cuCtxPushCurrent_v2(*context = &context_handles[device + 1]);
}
int cuCtxGetCurrent(void **context) {
  *context = contexts[context_depth];
  return 0;
}
int cuCtxAttach(void **context, unsigned flags) {
  NEEDS_CONTEXT;
  return flags ? INVALID_VALUE : cuCtxGetCurrent(context);
}
int cuCtxDetach(void *context) { return context == contexts[context_depth] ? 0 : INVALID_CONTEXT; }
int cuCtxSynchronize(void) { return context_depth ? 0 : INVALID_CONTEXT; }
int cuCtxPopCurrent_v2(void **context) {
  return context && context_depth-- ? fault() : INVALID_CONTEXT;
}
int cuCtxGetDevice(int *device) { return context_depth ? give(device, 0) : INVALID_CONTEXT; }
int cuGetErrorString(int error, const char **text) {
  return !(*text = error == INVALID_CONTEXT ? "invalid context" : "invalid value");
}

static int most_shared_bytes(void) {
  static const int kilobytes[100] = {[70] = 96, [75] = 64, [80] = 163, [86] = 99, [90] = 227};
  return kilobytes[fake_cuda_capability] << 10;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  (void)device;
  if (attribute == CU_MULTIPROCESSORS) return give(value, 8);
  if (attribute == CU_KILOHERTZ || attribute == CU_MEMORY_KILOHERTZ) return give(value, 1000000);
  if (attribute == CU_MEMORY_BITS) return give(value, 256);
  if (attribute == CU_CAPABILITY_MAJOR) return give(value, fake_cuda_capability / 10);
  if (attribute == CU_CAPABILITY_MINOR) return give(value, fake_cuda_capability % 10);
  if (attribute != CU_MOST_SHARED_BYTES) return INVALID_VALUE;
  return give(value, most_shared_bytes());
}

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)

int cuFuncSetAttribute(void *function, int attribute, int value) {
  MAY_FAIL;
  return attribute == CU_DYNAMIC_SHARED_BYTES && value > most_shared_bytes() - 1024;
}
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, void *function, int threads,
                                                size_t shared) {
  return give(blocks, 1);
}

// All work is done by the time a call returns, so streams and events mean nothing outside a
// capture.
int cuStreamQuery(void *stream) {
  MAY_FAIL;
  return NOT_READY;
}
int cuStreamCreate(void **stream, unsigned flags) { return create_in_context(stream); }
int cuStreamDestroy_v2(void *stream) { return destroy(stream); }
int cuStreamSynchronize(void *stream) {
  NEEDS_CONTEXT;
  fake_cuda_waits++;
  return is_capturing(stream) ? CAPTURE_UNSUPPORTED : 0;
}
int cuStreamWaitEvent(void *stream, void *event, unsigned flags) {
  MAY_FAIL;
  return is_capturing(stream) ? CAPTURE_UNSUPPORTED : !event;
}
int cuEventCreate(void **event, unsigned flags) { return create_in_context(event); }
int cuEventDestroy_v2(void *event) { return destroy(event); }
int cuEventRecord(void **event, void **stream) {
  MAY_FAIL;
  // The default streams are 0, 1 and 2.
  return *event == ((uintptr_t)stream > 2 ? *stream : contexts[context_depth]) ? 0 : INVALID_HANDLE;
}
// NOLINTEND(misc-unused-parameters)

// The CUDA driver, as one table of functions. No toolkit header is needed to build against it.
#ifndef PLIANT_CUDA_DRIVER_H
#define PLIANT_CUDA_DRIVER_H

#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

// Contexts, streams, events, modules, functions, graphs and nodes.
typedef void *cu_handle;

typedef struct {
  cu_handle function;
  unsigned grid[3], block[3], shared_bytes;
  void **arguments, **extra;
} cu_kernel_node;

typedef struct {
  uint8_t from_port, to_port, type, reserved[5];
} cu_edge;

enum {
  CU_OUT_OF_MEMORY = 2,
  CU_KILOHERTZ = 13,
  CU_MULTIPROCESSORS = 16,
  CU_MEMORY_KILOHERTZ = 36,
  CU_MEMORY_BITS = 37,
  CU_CAPABILITY_MAJOR = 75,
  CU_CAPABILITY_MINOR = 76,
  CU_MOST_SHARED_BYTES = 97,
  CU_DYNAMIC_SHARED_BYTES = 8,
  CU_SHARED_PERCENT = 9,
  CU_NON_BLOCKING = 1,
  CU_NO_TIMING = 2,
  CU_CAPTURE_RELAXED = 2,
  CU_HOST_MAPPED = 2,
  CU_PROGRAMMATIC = 1, // as a port and as a type of edge
};

// X(name, suffix of its symbol, parameters). Device addresses are passed as pointers.
#define DRIVER_FUNCTIONS(X)                                                                      \
  X(Init, "", (unsigned))                                                                        \
  X(DriverGetVersion, "", (int *))                                                               \
  X(GetErrorString, "", (int, const char **))                                                    \
  X(DeviceGetCount, "", (int *))                                                                 \
  X(DeviceGet, "", (int *, int))                                                                 \
  X(DeviceGetName, "", (char *, int, int))                                                       \
  X(DeviceGetAttribute, "", (int *, int, int))                                                   \
  X(DevicePrimaryCtxRetain, "", (cu_handle *, int))                                              \
  X(CtxPushCurrent, "_v2", (cu_handle))                                                          \
  X(CtxPopCurrent, "_v2", (cu_handle *))                                                         \
  X(CtxGetCurrent, "", (cu_handle *))                                                            \
  X(CtxGetDevice, "", (int *))                                                                   \
  X(MemAlloc, "_v2", (void **, size_t))                                                          \
  X(MemFree, "_v2", (void *))                                                                    \
  X(MemHostAlloc, "", (void **, size_t, unsigned))                                               \
  X(MemFreeHost, "", (void *))                                                                   \
  X(MemcpyHtoDAsync, "_v2", (void *, const void *, size_t, cu_handle))                           \
  X(MemcpyDtoHAsync, "_v2", (void *, const void *, size_t, cu_handle))                           \
  X(MemcpyDtoDAsync, "_v2", (void *, const void *, size_t, cu_handle))                           \
  X(MemsetD8Async, "", (void *, unsigned char, size_t, cu_handle))                               \
  X(StreamQuery, "", (cu_handle))                                                                \
  X(StreamCreate, "", (cu_handle *, unsigned))                                                   \
  X(StreamDestroy, "_v2", (cu_handle))                                                           \
  X(StreamSynchronize, "", (cu_handle))                                                          \
  X(StreamWaitEvent, "", (cu_handle, cu_handle, unsigned))                                       \
  X(StreamIsCapturing, "", (cu_handle, int *))                                                   \
  X(ThreadExchangeStreamCaptureMode, "", (int *))                                                \
  X(LaunchKernel, "",                                                                            \
    (cu_handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, cu_handle, \
     void **, void **))                                                                          \
  X(EventCreate, "", (cu_handle *, unsigned))                                                    \
  X(EventDestroy, "_v2", (cu_handle))                                                            \
  X(EventRecord, "", (cu_handle, cu_handle))                                                     \
  X(ModuleLoadData, "", (cu_handle *, const void *))                                             \
  X(ModuleUnload, "", (cu_handle))                                                               \
  X(ModuleGetFunction, "", (cu_handle *, cu_handle, const char *))                               \
  X(FuncSetAttribute, "", (cu_handle, int, int))                                                 \
  X(OccupancyMaxActiveBlocksPerMultiprocessor, "", (int *, cu_handle, int, size_t))              \
  X(GraphCreate, "", (cu_handle *, unsigned))                                                    \
  X(GraphDestroy, "", (cu_handle))                                                               \
  X(GraphAddKernelNode, "",                                                                      \
    (cu_handle *, cu_handle, const cu_handle *, size_t, const cu_kernel_node *))                 \
  X(GraphInstantiate, "_v2", (cu_handle *, cu_handle, cu_handle *, char *, size_t))              \
  X(GraphExecDestroy, "", (cu_handle))                                                           \
  X(GraphLaunch, "", (cu_handle, cu_handle))

// NULL with a driver that has dropped the first, or is older than 11.1, and than 12.3.
#define OPTIONAL_DRIVER_FUNCTIONS(X)         \
  X(CtxAttach, "", (cu_handle *, unsigned))  \
  X(GraphUpload, "", (cu_handle, cu_handle)) \
  X(GraphAddDependencies, "_v2",             \
    (cu_handle, const cu_handle *, const cu_handle *, const cu_edge *, size_t))

typedef struct {
#define X(name, suffix, parameters) int(*name) parameters; // NOLINT(bugprone-macro-parentheses)
  DRIVER_FUNCTIONS(X)
  OPTIONAL_DRIVER_FUNCTIONS(X)
#undef X
  int version; // 1000 * major + 10 * minor
} driver;

// Loads and starts the driver. It stays loaded: it has threads of its own.
status *driver_load(driver *cu);
status *driver_check(const driver *cu, int result, const char *function);

// Calls a driver function, and gives a status.
#define CU(cu, name, ...) driver_check(cu, (cu)->name(__VA_ARGS__), "cu" #name)

#endif

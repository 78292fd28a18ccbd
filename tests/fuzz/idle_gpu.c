// A GPU that holds memory and runs nothing, so that all of pliant's own side of CUDA is fuzzed: its
// rewrites, its generated source, its packing and its tables. The linker puts these in place.
#include <stdio.h>
#include <string.h>

#include "cuda/compiler.h"
#include "cuda/driver.h"
#include "fuzz.h"

int idle_gpu_capability = 90;

static int do_nothing(void) { return 0; }

static int give_handle(cu_handle *handle) {
  *handle = &idle_gpu_capability;
  return 0;
}

static int give_one(int *number) {
  *number = 1;
  return 0;
}

static int give_name(char *name, int size) { return snprintf(name, (size_t)size, "idle") < 0; }

static int give_attribute(int *value, int which) {
  *value = which == CU_CAPABILITY_MAJOR    ? idle_gpu_capability / 10
           : which == CU_CAPABILITY_MINOR  ? idle_gpu_capability % 10
           : which == CU_MOST_SHARED_BYTES ? (idle_gpu_capability == 90 ? 227 : 96) << 10
                                           : 100;
  return 0;
}

static int allocate(void **memory, size_t size) {
  *memory = calloc(size, 1);
  return *memory ? 0 : CU_OUT_OF_MEMORY;
}

static int release(void *memory) {
  free(memory);
  return 0;
}

static int copy(void *to, const void *from, size_t size) {
  memmove(to, from, size);
  return 0;
}

#define SET(name, function) *(void **)&cu->name = (void *)(function);
#define IDLE(name, suffix, parameters) SET(name, do_nothing)

// NOLINTBEGIN(bugprone-reserved-identifier)
status *__wrap_driver_load(driver *cu) {
  // clang-format off
  DRIVER_FUNCTIONS(IDLE)
  OPTIONAL_DRIVER_FUNCTIONS(IDLE)
  SET(StreamCreate, give_handle) SET(EventCreate, give_handle) SET(GraphCreate, give_handle)
  SET(GraphInstantiate, give_handle) SET(GraphAddKernelNode, give_handle)
  SET(DeviceGetCount, give_one) SET(DeviceGetName, give_name) SET(DeviceGetAttribute, give_attribute)
  SET(MemAlloc, allocate) SET(MemHostAlloc, allocate) SET(MemFree, release) SET(MemFreeHost, release)
  SET(MemcpyHtoDAsync, copy) SET(MemcpyDtoHAsync, copy) SET(MemcpyDtoDAsync, copy)
      // clang-format on
      return NULL;
}

status *__wrap_compiler_load(compiler *c, int driver_version, int capability) {
  (void)driver_version;
  *c = (compiler){.architecture = capability, .has_warpgroups = true};
  return NULL;
}

status *__wrap_compiler_run(const compiler *c, const char *source, void **binary) {
  (void)c;
  *binary = strdup(source);
  return NULL;
}
// NOLINTEND(bugprone-reserved-identifier)

// A stand-in for the CUDA driver, which runs what nvrtc.c makes on the host.
//
// It is strict where a GPU is: device memory starts as NaN, ends at a page that faults, and can't
// be touched by the host between calls; and calls need a current context.
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "block.h"
#include "cuda/driver.h"

#pragma GCC visibility push(default)

enum {
  INVALID_VALUE = 1,
  INVALID_CONTEXT = 201,
  INVALID_HANDLE = 400,
  NOT_READY = 600,
  CAPTURE_UNSUPPORTED = 900,
  UNKNOWN = 999,
  PAGE = 4096,
  MOST_ALLOCATIONS = 4096,
  MOST_NODES = 2048,
  MOST_LEADERS = 8,
  MOST_CONTEXTS = 64,
};

// For tests to read and set.
atomic_int fake_cuda_graphs_made, fake_cuda_kernels_reordered, fake_cuda_live_objects;
atomic_int fake_cuda_waits, fake_cuda_allocations;
atomic_int fake_cuda_calls_left;       // the call that takes it from 1 to 0 fails
_Atomic(void *) fake_cuda_last_stream; // that a graph was launched on
int fake_cuda_capability = 90;
size_t fake_cuda_largest_allocation = (size_t)1 << 30;

typedef struct {
  char *pages, *memory;
  size_t page_bytes, size;
} allocation;

typedef struct {
  cu_kernel_node node;
  char arguments[4096];
  int leaders[MOST_LEADERS], leader_count;
  // With no function, a captured copy:
  void *to;
  const void *from;
  size_t size;
} launch;

typedef struct {
  launch *launches;
  int count;
} graph;

static allocation allocations[MOST_ALLOCATIONS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local int context_depth, capture_mode;
static _Thread_local bool was_denied_context; // memory can be freed even then
static _Thread_local void *capture_stream, *contexts[MOST_CONTEXTS];
static _Thread_local graph *captured;

static bool is_capturing(const void *stream) { return captured && stream == capture_stream; }

// A call that undoes something reports a fault only once it has done its work.
static int fault(void) { return --fake_cuda_calls_left ? 0 : UNKNOWN; }

#define MAY_FAIL \
  if (fault()) return UNKNOWN
#define NEEDS_CONTEXT \
  MAY_FAIL;           \
  if (!context_depth) return INVALID_CONTEXT

static void protect_all(int protection) {
  for (allocation *a = allocations; a < allocations + MOST_ALLOCATIONS; a++)
    if (a->pages) mprotect(a->pages, a->page_bytes, protection);
}

static void open_memory(void) {
  pthread_mutex_lock(&lock);
  protect_all(PROT_READ | PROT_WRITE);
}

static int close_memory(int result) {
  protect_all(PROT_NONE);
  pthread_mutex_unlock(&lock);
  return result;
}

static allocation *find(const void *memory, size_t size) {
  for (allocation *a = allocations; a < allocations + MOST_ALLOCATIONS; a++)
    if (a->pages && (const char *)memory >= a->memory &&
        (const char *)memory + size <= a->memory + a->size)
      return a;
  return NULL;
}

static int create(void **object, size_t size) {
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

static int destroy(void *object) {
  fake_cuda_live_objects--;
  free(object);
  return fault();
}

static int give(int *to, int value) {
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
  return !(*context = &allocations[device]);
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
  return flags ? INVALID_VALUE : cuCtxPushCurrent_v2(*context = &allocations[device + 1]);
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

int cuMemAlloc_v2(void **memory, size_t size) {
  NEEDS_CONTEXT;
  if (!size) return INVALID_VALUE;
  if (captured && capture_mode != CU_CAPTURE_RELAXED) return CAPTURE_UNSUPPORTED;
  fake_cuda_allocations++;
  if (size > fake_cuda_largest_allocation) return CU_OUT_OF_MEMORY;
  open_memory();
  allocation *a = allocations;
  while (a->pages) a++;
  size_t rounded = (size + 255) / 256 * 256, page_bytes = (size + PAGE - 1) / PAGE * PAGE;
  char *pages = mmap(NULL, page_bytes + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(pages, page_bytes, PROT_READ | PROT_WRITE);
  *a =
      (allocation){memset(pages, 0xFF, page_bytes), pages + page_bytes - rounded, page_bytes, size};
  *memory = a->memory;
  fake_cuda_live_objects++;
  return close_memory(0);
}

int cuMemFree_v2(void *memory) {
  if (!context_depth && !was_denied_context) return INVALID_CONTEXT;
  open_memory();
  allocation *a = find(memory, 1);
  if (!a || a->memory != memory) abort();
  munmap(a->pages, a->page_bytes + PAGE);
  a->pages = NULL;
  fake_cuda_live_objects--;
  return close_memory(fault());
}

static int copy(void *to, const void *from, size_t size, bool to_device, bool from_device) {
  NEEDS_CONTEXT;
  open_memory();
  if (!find(to, size) == to_device || !find(from, size) == from_device)
    return close_memory(INVALID_VALUE);
  memmove(to, from, size);
  return close_memory(0);
}

// All work is done by the time a call returns, so streams and events mean nothing outside a
// capture.
#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)

int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t size, void *stream) {
  return is_capturing(stream) ? CAPTURE_UNSUPPORTED : copy(to, from, size, true, false);
}
int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t size, void *stream) {
  return is_capturing(stream) ? CAPTURE_UNSUPPORTED : copy(to, from, size, false, true);
}
int cuMemcpyDtoDAsync_v2(void *to, const void *from, size_t size, void *stream) {
  if (!is_capturing(stream)) return copy(to, from, size, true, true);
  captured->launches[captured->count++] = (launch){.to = to, .from = from, .size = size};
  return 0;
}
int cuMemcpyAsync(void *to, const void *from, size_t size, void *stream) {
  open_memory();
  bool to_device = find(to, 1), from_device = find(from, 1);
  close_memory(0);
  return copy(to, from, size, to_device, from_device);
}
int cuMemsetD8Async(void *to, unsigned char value, size_t size, void *stream) {
  NEEDS_CONTEXT;
  open_memory();
  return close_memory(find(to, size) ? !memset(to, value, size) : INVALID_VALUE);
}
int cuStreamQuery(void *stream) {
  MAY_FAIL;
  return NOT_READY;
}
int cuStreamIsCapturing(void *stream, int *result) { return give(result, is_capturing(stream)); }
int cuThreadExchangeStreamCaptureMode(int *mode) {
  int before = capture_mode;
  capture_mode = *mode;
  return give(mode, before);
}
int cuMemHostAlloc(void **memory, size_t size, unsigned flags) { return create(memory, size); }
int cuMemFreeHost(void *memory) { return destroy(memory); }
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
int cuFuncSetAttribute(void *function, int attribute, int value) {
  MAY_FAIL;
  return attribute == CU_DYNAMIC_SHARED_BYTES && value > most_shared_bytes() - 1024;
}
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, void *function, int threads,
                                                size_t shared) {
  return give(blocks, 1);
}

int cuModuleLoadData(void **module, const char *image) {
  NEEDS_CONTEXT;
  if (!memcmp(image, "\177ELF", 4)) return INVALID_VALUE; // from a real NVRTC, for a real GPU
  uint64_t size;
  memcpy(&size, image, sizeof size);
  char path[] = "/tmp/pliant-module-XXXXXX";
  int fd = mkstemp(path);
  if (fd < 0 || write(fd, image + sizeof size, size) != (ssize_t)size || close(fd)) abort();
  *module = dlopen(path, RTLD_NOW);
  unlink(path);
  fake_cuda_live_objects++;
  return !*module;
}

int cuModuleUnload(void *module) {
  fake_cuda_live_objects--;
  return dlclose(module) || fault();
}

int cuModuleGetFunction(void **function, void *module, const char *name) {
  MAY_FAIL;
  return !(*function = module) || strcmp(name, "kernel") != 0;
}

static int run(const cu_kernel_node *n, const void *arguments) {
  NEEDS_CONTEXT;
  open_memory();
  run_grid((host_kernel *)dlsym(n->function, "entry"), arguments, n->grid[0], n->block[0],
           n->shared_bytes);
  return close_memory(0);
}

int cuGraphCreate(graph **g, unsigned flags) {
  int result = create((void **)g, sizeof **g);
  return result ? result : !((*g)->launches = calloc(MOST_NODES, sizeof(launch)));
}

int cuGraphDestroy(graph *g) {
  free(g->launches);
  return destroy(g);
}

int cuGraphAddKernelNode(void **node, graph *g, const void **after, size_t count,
                         const cu_kernel_node *n) {
  MAY_FAIL;
  if (g->count == MOST_NODES) return INVALID_VALUE;
  launch *l = *node = &g->launches[g->count++];
  l->node = *n;
  memcpy(l->arguments, *n->arguments, *(const unsigned *)dlsym(n->function, "argument_bytes"));
  for (size_t k = 0; k < count; k++)
    l->leaders[l->leader_count++] = (int)((const launch *)after[k] - g->launches);
  return 0;
}

int cuGraphAddDependencies_v2(graph *g, launch *const *from, launch *const *to, const cu_edge *edge,
                              size_t count) {
  MAY_FAIL;
  (*to)->leaders[(*to)->leader_count++] = (int)(*from - g->launches);
  return fake_cuda_capability < 90 ? INVALID_VALUE : 0;
}

static bool is_ready(const launch *l, const bool *placed) {
  for (int k = 0; k < l->leader_count; k++)
    if (!placed[l->leaders[k]]) return false;
  return true;
}

// Always takes the last kernel that may run, so that a missing edge gives a wrong result.
int cuGraphInstantiate_v2(graph **copy, const graph *g, void **failed, char *log, size_t size) {
  if (cuGraphCreate(copy, 0)) return INVALID_VALUE;
  bool placed[MOST_NODES] = {0};
  for (int *count = &(*copy)->count; *count < g->count; ++*count) {
    int next = g->count - 1;
    while (placed[next] || !is_ready(&g->launches[next], placed)) next--;
    placed[next] = true;
    (*copy)->launches[*count] = g->launches[next];
    fake_cuda_kernels_reordered += next != *count;
  }
  fake_cuda_graphs_made++;
  return 0;
}

int cuGraphExecDestroy(graph *g) { return cuGraphDestroy(g); }

int cuGraphLaunch(const graph *g, void *stream) {
  MAY_FAIL;
  int result = is_capturing(stream) ? CAPTURE_UNSUPPORTED : 0;
  fake_cuda_last_stream = stream;
  for (const launch *l = g->launches; l < g->launches + g->count && !result; l++)
    result =
        l->node.function ? run(&l->node, l->arguments) : copy(l->to, l->from, l->size, true, true);
  return result;
}

int cuLaunchKernel(void *function, unsigned x, unsigned y, unsigned z, unsigned threads,
                   unsigned ty, unsigned tz, unsigned shared, void *stream, void **arguments,
                   void **extra) {
  cu_kernel_node n = {function, {x, y, z}, {threads, ty, tz}, shared, arguments};
  void *node;
  return is_capturing(stream) ? cuGraphAddKernelNode(&node, captured, NULL, 0, &n)
                              : run(&n, *arguments);
}

int cuStreamBeginCapture_v2(void *stream, int mode) {
  capture_stream = stream;
  return cuGraphCreate(&captured, 0);
}

int cuStreamEndCapture(void *stream, graph **g) {
  for (int k = 1; k < captured->count; k++)
    captured->launches[k].leaders[captured->launches[k].leader_count++] = k - 1;
  *g = captured;
  captured = NULL;
  return 0;
}
// NOLINTEND(misc-unused-parameters)

// Modules, launches, graphs, and the capture of a stream.
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "block.h"
#include "driver.h"

#pragma GCC visibility push(default)

enum { MOST_NODES = 2048, MOST_LEADERS = 8 };

atomic_int fake_cuda_graphs_made, fake_cuda_kernels_reordered;
_Atomic(void *) fake_cuda_last_stream; // that a graph was launched on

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

static _Thread_local int capture_mode;
static _Thread_local void *capture_stream;
static _Thread_local graph *captured;

bool is_capturing(const void *stream) { return captured && stream == capture_stream; }

bool capture_forbids_allocating(void) { return captured && capture_mode != CU_CAPTURE_RELAXED; }

void capture_copy(void *to, const void *from, size_t size) {
  captured->launches[captured->count++] = (launch){.to = to, .from = from, .size = size};
}

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)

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

int cuStreamIsCapturing(void *stream, int *result) { return give(result, is_capturing(stream)); }
int cuThreadExchangeStreamCaptureMode(int *mode) {
  int before = capture_mode;
  capture_mode = *mode;
  return give(mode, before);
}
// NOLINTEND(misc-unused-parameters)

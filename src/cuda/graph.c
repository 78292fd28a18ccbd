// Makes a segment's CUDA graph. Its kernels have fixed grids, so one graph serves every shape.
#include <stdlib.h>

#include "cuda/gpu.h"

// The layout of `arguments` in kernels/common.cuh.
typedef struct {
  const void *table;
  uint64_t *times;
  int entries[MOST_ENTRIES + 1];
} kernel_arguments;

static unsigned blocks_of(const gpu_launch *launch) {
  return (unsigned)min64(launch->function->blocks, launch->generated.most_blocks);
}

status *gpu_launch_kernels(const gpu *g, const plan_segment *s, const void *table,
                           cu_handle stream) {
  kernel_arguments arguments = {table};
  for (int at = 0; at < s->stage->kernels.count; at++) {
    const gpu_launch *launch = &((const gpu_segment *)s->code)->launches[at];
    memcpy(arguments.entries, launch->entries.items, (size_t)launch->entries.count * sizeof(int));
    TRY(CU(&g->cu, LaunchKernel, launch->function->function, blocks_of(launch), 1, 1,
           (unsigned)launch->generated.threads, 1, 1, (unsigned)launch->generated.shared_bytes,
           stream, (void *[]){&arguments}, NULL));
  }
  return NULL;
}

static status *add_kernel(const gpu *g, cu_handle graph, const gpu_launch *launch,
                          kernel_arguments *arguments, const cu_handle *leaders, int count,
                          cu_handle *node) {
  memcpy(arguments->entries, launch->entries.items, (size_t)launch->entries.count * sizeof(int));
  cu_kernel_node parameters = {launch->function->function,
                               {blocks_of(launch), 1, 1},
                               {(unsigned)launch->generated.threads, 1, 1},
                               (unsigned)launch->generated.shared_bytes,
                               (void *[]){arguments}};
  // With dependent launch, a kernel starts while those before it run, and waits inside.
  bool early = g->target.level >= 90 && g->cu.GraphAddDependencies;
  TRY(CU(&g->cu, GraphAddKernelNode, node, graph, early || !count ? NULL : leaders,
         early ? 0 : (size_t)count, &parameters));
  cu_edge edge = {.from_port = CU_PROGRAMMATIC, .type = CU_PROGRAMMATIC};
  for (int k = 0; early && k < count; k++)
    TRY(CU(&g->cu, GraphAddDependencies, graph, &leaders[k], node, &edge, 1));
  return NULL;
}

static status *add_kernels(const gpu *g, cu_handle graph, const plan_segment *s, bool in_order,
                           kernel_arguments *arguments, cu_handle *nodes) {
  uint64_t *times = arguments->times;
  for (int at = 0; at < s->stage->kernels.count; at++) {
    plan_step step = in_order ? (plan_step){.waits = {at - 1}, .wait_count = at > 0} : s->steps[at];
    cu_handle leaders[MOST_LANES];
    for (int k = 0; k < step.wait_count; k++) leaders[k] = nodes[step.waits[k]];
    if (times) arguments->times = times + 2L * at;
    TRY(add_kernel(g, graph, &((const gpu_segment *)s->code)->launches[at], arguments, leaders,
                   step.wait_count, &nodes[at]));
  }
  return NULL;
}

status *gpu_make_graph(const gpu *g, const plan_segment *s, bool in_order, const void *table,
                       uint64_t *times, cu_handle *result) {
  cu_handle graph;
  TRY(CU(&g->cu, GraphCreate, &graph, 0));
  cu_handle *nodes = (cu_handle *)calloc((size_t)s->stage->kernels.count, sizeof *nodes);
  status *failure =
      nodes ? add_kernels(g, graph, s, in_order, &(kernel_arguments){table, times}, nodes)
            : status_out_of_memory();
  if (!failure) failure = CU(&g->cu, GraphInstantiate, result, graph, NULL, NULL, 0);
  free((void *)nodes);
  g->cu.GraphDestroy(graph);
  return failure;
}

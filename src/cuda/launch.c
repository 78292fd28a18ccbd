// Launches a segment as one CUDA graph, which is made once. Its kernels have fixed grids and read
// every size and address from a table in device memory, so a new shape is only a new table.
#include <stdlib.h>

#include "cuda/gpu.h"

typedef struct {
  cu_handle graph;
  void *table;
  bool uploaded;
  int64_t values[]; // what the device's table holds
} segment_state;

// The layout of `arguments` in kernels/common.cuh.
typedef struct {
  const void *table;
  int entries[MOST_ENTRIES + 1];
} kernel_arguments;

// With l = ceil(log2(d)), n / d is the high half of 2n times this, shifted right by l.
static int64_t magic_for(int64_t divisor) {
  if (divisor <= 0) return 0;
  int bits = divisor == 1 ? 0 : 64 - __builtin_clzll((uint64_t)divisor - 1);
  return (int64_t)(uint64_t)(((__uint128_t)1 << (63 + bits)) / (uint64_t)divisor + 1);
}

static int64_t value_of(const gpu_queue *q, table_entry entry, const device_call *call) {
  switch (entry.kind) {
  case ENTRY_SIZE: return call->sizes[entry.number].i;
  case ENTRY_MAGIC: return magic_for(call->sizes[entry.number].i);
  case ENTRY_BUFFER: return (int64_t)(uintptr_t)call->addresses[entry.number];
  case ENTRY_FLAG: return (int64_t)(uintptr_t)q->failed_site;
  default: return entry.number;
  }
}

// The driver takes its own copy of pageable memory, so the values may change again at once.
static status *upload_table(const gpu_queue *q, const gpu_segment *segment, segment_state *state,
                            const device_call *call) {
  for (int k = 0; k < segment->table.count; k++) {
    int64_t value = value_of(q, segment->table.items[k], call);
    state->uploaded &= value == state->values[k];
    state->values[k] = value;
  }
  if (state->uploaded) return NULL;
  TRY(CU(&q->gpu->cu, MemcpyHtoDAsync, state->table, state->values,
         (size_t)segment->table.count * sizeof(int64_t), q->stream));
  state->uploaded = true;
  return NULL;
}

static cu_kernel_node describe(const gpu_launch *launch, const segment_state *state,
                               void **arguments) {
  kernel_arguments *a = *arguments;
  a->table = state->table;
  memcpy(a->entries, launch->entries.items, (size_t)launch->entries.count * sizeof(int));
  const gpu_function *f = launch->function;
  return (cu_kernel_node){f->function,
                          {f->blocks, 1, 1},
                          {(unsigned)f->generated.threads, 1, 1},
                          (unsigned)f->generated.shared_bytes,
                          arguments};
}

static status *add_kernels(const gpu *g, cu_handle graph, const plan_segment *s,
                           const segment_state *state) {
  // With dependent launch, a kernel starts while the one before it runs, and waits inside.
  bool early = g->target.level >= 90 && g->cu.GraphAddDependencies;
  kernel_arguments arguments = {0};
  cu_handle previous = NULL, node;
  for (int k = 0; k < s->stage->kernels.count; k++, previous = node) {
    cu_kernel_node parameters =
        describe(&((const gpu_segment *)s->code)->launches[k], state, (void *[]){&arguments});
    size_t waits = previous && !early;
    TRY(CU(&g->cu, GraphAddKernelNode, &node, graph, waits ? &previous : NULL, waits, &parameters));
    cu_edge edge = {.from_port = CU_PROGRAMMATIC, .type = CU_PROGRAMMATIC};
    if (previous && early) TRY(CU(&g->cu, GraphAddDependencies, graph, &previous, &node, &edge, 1));
  }
  return NULL;
}

static status *make_graph(const gpu *g, const plan_segment *s, segment_state *state) {
  cu_handle graph;
  TRY(CU(&g->cu, GraphCreate, &graph, 0));
  status *failure = add_kernels(g, graph, s, state);
  if (!failure) failure = CU(&g->cu, GraphInstantiate, &state->graph, graph, NULL, NULL, 0);
  g->cu.GraphDestroy(graph);
  return failure;
}

static status *time_each_kernel(const gpu_queue *q, const plan_segment *s,
                                const segment_state *state, double *seconds) {
  const driver *cu = &q->gpu->cu;
  kernel_arguments arguments = {0};
  for (int k = 0; k < s->stage->kernels.count; k++) {
    cu_kernel_node n =
        describe(&((const gpu_segment *)s->code)->launches[k], state, (void *[]){&arguments});
    float milliseconds;
    TRY(CU(cu, EventRecord, q->events[0], q->stream));
    TRY(CU(cu, LaunchKernel, n.function, n.grid[0], 1, 1, n.block[0], 1, 1, n.shared_bytes,
           q->stream, n.arguments, NULL));
    TRY(CU(cu, EventRecord, q->events[1], q->stream));
    TRY(CU(cu, StreamSynchronize, q->stream));
    TRY(CU(cu, EventElapsedTime, &milliseconds, q->events[0], q->events[1]));
    seconds[k] += milliseconds * 1e-3;
  }
  return NULL;
}

status *gpu_launch_segment(device_queue *queue, const plan_segment *s, const device_call *call) {
  const gpu_queue *q = queue;
  const gpu_segment *segment = s->code;
  size_t table_size = (size_t)segment->table.count * sizeof(int64_t);
  if (!*call->state) *call->state = calloc(1, sizeof(segment_state) + table_size);
  segment_state *state = *call->state;
  if (!state) return status_out_of_memory();
  if (!state->table) TRY(gpu_allocate(q->gpu, table_size, &state->table));
  TRY(upload_table(q, segment, state, call));
  if (call->seconds) return time_each_kernel(q, s, state, call->seconds);
  if (!state->graph) TRY(make_graph(q->gpu, s, state));
  return CU(&q->gpu->cu, GraphLaunch, state->graph, q->stream);
}

void gpu_forget(device_queue *queue, void *opaque) {
  const driver *cu = &((gpu_queue *)queue)->gpu->cu;
  segment_state *state = opaque;
  if (state->graph) cu->GraphExecDestroy(state->graph);
  if (state->table) cu->MemFree(state->table);
  free(state);
}

// Launches a segment as one CUDA graph, which is made once. Its kernels read every size and address
// from a table in device memory, so a new shape is only a new table.
#include <stdlib.h>

#include "cuda/gpu.h"

typedef struct {
  cu_handle graph, ordered_graph, timed_graph;
  void *table;
  uint64_t *times; // in pinned host memory
  void *device_times;
  bool uploaded;
  int64_t values[]; // what the device's table holds
} segment_state;

static int64_t choose_tiles(const gpu_target *target, const product_tiling *t,
                            const scalar *sizes) {
  int64_t values[PRODUCT_SIZES];
  for (int k = 0; k < PRODUCT_SIZES; k++) values[k] = sizes[t->slots[k]].i;
  return tiling_choose(t, target, values);
}

static int64_t value_of(const gpu_queue *q, const gpu_segment *segment, table_entry entry,
                        const device_call *call) {
  switch (entry.kind) {
  case ENTRY_SIZE: return call->sizes[entry.number].i;
  case ENTRY_MAGIC: return magic_for(call->sizes[entry.number].i);
  case ENTRY_BUFFER: return (int64_t)(uintptr_t)call->addresses[entry.number];
  case ENTRY_FLAG: return (int64_t)(uintptr_t)q->failed_site;
  case ENTRY_TILING:
    return choose_tiles(&q->gpu->target, segment->tilings.items[entry.number], call->sizes);
  case ENTRY_WORKSPACE: return (int64_t)(uintptr_t)q->workspaces[entry.number];
  default: return entry.number;
  }
}

// The driver takes its own copy of pageable memory, so the values may change again at once.
static status *upload_table(const gpu_queue *q, const gpu_segment *segment, segment_state *state,
                            const device_call *call) {
  for (int k = 0; k < segment->table.count; k++) {
    int64_t value = value_of(q, segment, segment->table.items[k], call);
    state->uploaded &= value == state->values[k];
    state->values[k] = value;
  }
  if (state->uploaded) return NULL;
  TRY(CU(&q->gpu->cu, MemcpyHtoDAsync, state->table, state->values,
         (size_t)segment->table.count * sizeof(int64_t), q->stream));
  state->uploaded = true;
  return NULL;
}

// A captured graph gets a table of its own, which later runs leave alone.
static status *launch_captured(gpu_queue *q, const plan_segment *s, segment_state *state,
                               const device_call *call) {
  const gpu_segment *segment = s->code;
  if (call->seconds)
    return status_new(STATUS_ARGUMENT, "a run that is captured in a CUDA graph can't be profiled");
  size_t size = (size_t)segment->table.count * sizeof(int64_t);
  state->uploaded = false;
  for (int k = 0; k < segment->table.count; k++)
    state->values[k] = value_of(q, segment, segment->table.items[k], call);
  void *table;
  TRY(gpu_allocate(q->gpu, size, &table));
  TRY(gpu_keep(q, table));
  TRY(CU(&q->gpu->cu, MemcpyHtoDAsync, table, state->values, size, q->own_stream));
  TRY(CU(&q->gpu->cu, StreamSynchronize, q->own_stream));
  return gpu_launch_kernels(q->gpu, s, table, q->stream);
}

// What is done only once must not become a part of a captured graph.
static cu_handle setup_stream(const gpu_queue *q) {
  return q->capturing ? q->own_stream : q->stream;
}

// Kernels leave a workspace's counters at 0, as they find them.
static status *make_workspaces(gpu_queue *q, const gpu_segment *segment) {
  EACH(entry, segment->table) {
    if (entry->kind != ENTRY_WORKSPACE || q->workspaces[entry->number]) continue;
    void *memory;
    TRY(gpu_allocate(q->gpu, WORKSPACE_BYTES, &memory));
    status *failure =
        CU(&q->gpu->cu, MemsetD8Async, memory, 0, WORKSPACE_BYTES - SPLIT_BYTES, setup_stream(q));
    if (failure) q->gpu->cu.MemFree(memory);
    TRY(failure);
    q->workspaces[entry->number] = memory;
  }
  return NULL;
}

// A kernel's time runs from the end of the one before it, so the times add up to a serial run's.
static status *time_each_kernel(const gpu_queue *q, const plan_segment *s, segment_state *state,
                                double *seconds) {
  const driver *cu = &q->gpu->cu;
  size_t size = 2 * (size_t)s->stage->kernels.count * sizeof(uint64_t);
  if (!state->times) TRY(CU(cu, MemHostAlloc, (void **)&state->times, size, 0));
  if (!state->device_times) TRY(gpu_allocate(q->gpu, size, &state->device_times));
  if (!state->timed_graph)
    TRY(gpu_make_graph(q->gpu, s, true, state->table, state->device_times, &state->timed_graph));
  TRY(CU(cu, MemsetD8Async, state->device_times, 0, size, q->stream));
  TRY(CU(cu, GraphLaunch, state->timed_graph, q->stream));
  TRY(CU(cu, MemcpyDtoHAsync, state->times, state->device_times, size, q->stream));
  TRY(CU(cu, StreamSynchronize, q->stream));
  const uint64_t *ends = state->times + 1;
  for (int64_t k = 0; k < s->stage->kernels.count; k++)
    seconds[k] += (double)(int64_t)(ends[2 * k] - (k ? ends[2 * k - 2] : state->times[0])) * 1e-9;
  return NULL;
}

static status *check_limits(const plan_segment *s, const scalar *sizes) {
  for (int k = 0; k < s->stage->kernels.count; k++)
    if (!sizes[((const gpu_segment *)s->code)->launches[k].fits_slot].i)
      return status_new(STATUS_UNSUPPORTED, "%s is too large for the GPU's kernels at these sizes",
                        s->stage->kernels.items[k]->node->origin);
  return NULL;
}

status *gpu_prepare_segment(device_queue *queue, const plan_segment *s, void **result) {
  gpu_queue *q = queue;
  const gpu_segment *segment = s->code;
  size_t table_size = (size_t)segment->table.count * sizeof(int64_t);
  if (!*result) *result = calloc(1, sizeof(segment_state) + table_size);
  segment_state *state = *result;
  if (!state) return status_out_of_memory();
  if (state->graph) return NULL;
  TRY(make_workspaces(q, segment));
  if (!state->table) TRY(gpu_allocate(q->gpu, table_size, &state->table));
  TRY(gpu_make_graph(q->gpu, s, false, state->table, NULL, &state->graph));
  return q->gpu->cu.GraphUpload ? CU(&q->gpu->cu, GraphUpload, state->graph, setup_stream(q))
                                : NULL;
}

status *gpu_launch_segment(device_queue *queue, const plan_segment *s, const device_call *call) {
  gpu_queue *q = queue;
  const gpu_segment *segment = s->code;
  TRY(check_limits(s, call->sizes));
  TRY(gpu_prepare_segment(queue, s, call->state));
  segment_state *state = *call->state;
  if (q->capturing) return launch_captured(q, s, state, call);
  TRY(upload_table(q, segment, state, call));
  if (call->seconds) return time_each_kernel(q, s, state, call->seconds);
  if (call->in_order && !state->ordered_graph)
    TRY(gpu_make_graph(q->gpu, s, true, state->table, NULL, &state->ordered_graph));
  return CU(&q->gpu->cu, GraphLaunch, call->in_order ? state->ordered_graph : state->graph,
            q->stream);
}

void gpu_forget(device_queue *queue, void *opaque) {
  const driver *cu = &((gpu_queue *)queue)->gpu->cu;
  segment_state *state = opaque;
  if (state->graph) cu->GraphExecDestroy(state->graph);
  if (state->ordered_graph) cu->GraphExecDestroy(state->ordered_graph);
  if (state->timed_graph) cu->GraphExecDestroy(state->timed_graph);
  if (state->table) cu->MemFree(state->table);
  if (state->device_times) cu->MemFree(state->device_times);
  if (state->times) cu->MemFreeHost(state->times);
  free(state);
}

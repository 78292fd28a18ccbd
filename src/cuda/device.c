// A GPU behind the device interface: opening it, its queues, and its memory.
#include <stdio.h>
#include <stdlib.h>

#include "cuda/cuda.h"
#include "cuda/gpu.h"

enum { OLDEST_CAPABILITY = 70 };

status *gpu_enter(const gpu *g) { return CU(&g->cu, CtxPushCurrent, g->context); }

void gpu_leave(const gpu *g) {
  cu_handle popped;
  g->cu.CtxPopCurrent(&popped);
}

status *gpu_allocate(const gpu *g, size_t size, void **memory) {
  int result = g->cu.MemAlloc(memory, size);
  if (result) *memory = NULL;
  if (result == CU_OUT_OF_MEMORY)
    return status_new(STATUS_MEMORY, "out of GPU memory: a block of %zu bytes is needed", size);
  return driver_check(&g->cu, result, "cuMemAlloc");
}

static void close_queue(device_queue *queue) {
  gpu_queue *q = queue;
  const driver *cu = &q->gpu->cu;
  status *lost = gpu_enter(q->gpu);
  if (q->own_stream) cu->StreamDestroy(q->own_stream);
  if (q->last_run) cu->EventDestroy(q->last_run);
  gpu_free_kept(q);
  if (q->event) cu->EventDestroy(q->event);
  for (int k = 0; k < MOST_LANES; k++)
    if (q->workspaces[k]) cu->MemFree(q->workspaces[k]);
  if (q->failed_site) cu->MemFreeHost(q->failed_site);
  if (!lost) gpu_leave(q->gpu);
  status_free(lost);
  free(q);
}

static status *fill_queue(gpu_queue *q) {
  const driver *cu = &q->gpu->cu;
  TRY(CU(cu, StreamCreate, &q->own_stream, CU_NON_BLOCKING));
  q->stream = q->own_stream;
  TRY(CU(cu, EventCreate, &q->last_run, CU_NO_TIMING));
  TRY(CU(cu, EventCreate, &q->event, CU_NO_TIMING));
  TRY(CU(cu, MemHostAlloc, (void **)&q->failed_site, sizeof(int), CU_HOST_MAPPED));
  *q->failed_site = 0;
  return NULL;
}

static status *open_queue(device *base, device_queue **queue) {
  gpu_queue *q = calloc(1, sizeof *q);
  if (!q) return status_out_of_memory();
  q->gpu = (gpu *)base;
  status *failure = gpu_enter(q->gpu);
  if (!failure) {
    failure = fill_queue(q);
    gpu_leave(q->gpu);
  }
  if (failure) close_queue(q);
  *queue = failure ? NULL : q;
  return failure;
}

static status *follow_default_stream(device_queue *queue) {
  const gpu_queue *q = queue;
  if (q->stream != q->own_stream || !q->gpu->cu.StreamQuery(NULL)) return NULL;
  TRY(CU(&q->gpu->cu, EventRecord, q->event, NULL));
  return CU(&q->gpu->cu, StreamWaitEvent, q->stream, q->event, 0);
}

static void *current_stream(device_queue *queue) { return ((gpu_queue *)queue)->stream; }
static status *enter(device_queue *queue) { return gpu_enter(((gpu_queue *)queue)->gpu); }
static void leave(device_queue *queue) { gpu_leave(((gpu_queue *)queue)->gpu); }

static status *allocate(device_queue *queue, size_t size, void **memory) {
  return gpu_allocate(((gpu_queue *)queue)->gpu, size, memory);
}

static bool keeps_memory(device_queue *queue) {
  const gpu_queue *q = queue;
  return q->kept || q->capturing;
}

static void free_memory(device_queue *queue, void *memory) {
  gpu_queue *q = queue;
  if (keeps_memory(q)) {
    status_free(gpu_keep(q, memory));
    return;
  }
  status_free(gpu_follow_last_run(q));
  q->gpu->cu.StreamSynchronize(q->stream);
  q->gpu->cu.MemFree(memory);
}

static status *copy(device_queue *queue, void *to, const void *from, size_t size, copy_kind kind) {
  const gpu_queue *q = queue;
  const driver *cu = &q->gpu->cu;
  if (q->capturing && kind != COPY_ON_DEVICE)
    return status_new(
        STATUS_UNSUPPORTED, "this run can't be captured in a CUDA graph: %s",
        kind == COPY_TO_HOST
            ? "a size or a branch depends on data, or an output or an operator is on the host"
            : "an input is on the host");
  if (kind == COPY_TO_DEVICE) return CU(cu, MemcpyHtoDAsync, to, from, size, q->stream);
  if (kind == COPY_ON_DEVICE) return CU(cu, MemcpyDtoDAsync, to, from, size, q->stream);
  TRY(CU(cu, MemcpyDtoHAsync, to, from, size, q->stream));
  return CU(cu, StreamSynchronize, q->stream);
}

static status *finish(device_queue *queue, int *failed_site) {
  gpu_queue *q = queue;
  *failed_site = 0;
  if (q->capturing) return NULL;
  TRY(gpu_follow_last_run(q));
  TRY(CU(&q->gpu->cu, StreamSynchronize, q->stream));
  q->unfinished = false;
  *failed_site = *q->failed_site;
  *q->failed_site = 0;
  return NULL;
}

// The GPU's context stays, as it does under CUDA's own runtime: making it again takes a second.
static void destroy(device *base) { free(base); }

static const device_functions functions = {
    .build = gpu_build,
    .release = gpu_release,
    .destroy = destroy,
    .open = open_queue,
    .close = close_queue,
    .enter = enter,
    .leave = leave,
    .follow_others = follow_default_stream,
    .borrow_stream = gpu_borrow_stream,
    .return_stream = gpu_return_stream,
    .current_stream = current_stream,
    .allocate = allocate,
    .free = free_memory,
    .keeps_memory = keeps_memory,
    .copy = copy,
    .prepare = gpu_prepare_segment,
    .launch = gpu_launch_segment,
    .forget = gpu_forget,
    .finish = finish,
};

// PLIANT_CUDA makes kernels use only the instructions of an older GPU. So does NVRTC 11 on Hopper.
static status *choose_level(const compiler *c, int *level) {
  const char *cap = getenv("PLIANT_CUDA");
  int architecture = c->architecture == 90 && !c->has_warpgroups ? 89 : c->architecture;
  *level = architecture;
  if (!cap || !*cap) return NULL;
  if (strcmp(cap, "mma") != 0 && strcmp(cap, "plain") != 0)
    return status_new(STATUS_ARGUMENT, "PLIANT_CUDA is %s, but must be mma or plain", cap);
  *level = (int)min64(architecture, *cap == 'm' ? 80 : OLDEST_CAPABILITY);
  return NULL;
}

// By the clocks, which is a little more than the card can keep up.
static status *find_ceilings(gpu *g, int capability) {
  int kilohertz, memory_kilohertz, memory_bits;
  TRY(CU(&g->cu, DeviceGetAttribute, &kilohertz, CU_KILOHERTZ, g->handle));
  TRY(CU(&g->cu, DeviceGetAttribute, &memory_kilohertz, CU_MEMORY_KILOHERTZ, g->handle));
  TRY(CU(&g->cu, DeviceGetAttribute, &memory_bits, CU_MEMORY_BITS, g->handle));
  double cycles = 1e3 * kilohertz * g->target.multiprocessors, plain = capability > 80 ? 256 : 128;
  double tensor = capability / 10 == 10                  ? 8192
                  : capability == 90                     ? 4096
                  : capability == 80 || capability == 87 ? 2048
                                                         : 1024;
  bool is_plain = capability < 80 || g->target.precision == PRECISION_FP32;
  g->base.ceilings = (device_ceilings){
      .narrow_flops = cycles * (is_plain                                ? plain
                                : g->target.precision == PRECISION_TF32 ? tensor / 2
                                                                        : tensor),
      .exact_flops = cycles * (is_plain ? plain : tensor / 6),
      .bytes = 2e3 * memory_kilohertz * memory_bits / 8};
  return NULL;
}

// A program that has made a context of its own, as PyCUDA's do, has its streams and memory there.
// Attaching keeps that context alive for an engine that is freed after the program lets it go.
static status *take_current_context(gpu *g) {
  cu_handle current;
  TRY(CU(&g->cu, CtxGetCurrent, &current));
  if (!current || current == g->context) return NULL;
  g->context = current;
  return g->cu.CtxAttach ? CU(&g->cu, CtxAttach, &current, 0) : NULL;
}

static status *start(gpu *g, int ordinal) {
  const driver *cu = &g->cu;
  int count, major, minor;
  char name[64];
  TRY(driver_load(&g->cu));
  TRY(CU(cu, DeviceGetCount, &count));
  // A device's handle is its ordinal. With no current context, CUDA's runtime takes the first too.
  if (ordinal == CUDA_CURRENT && cu->CtxGetDevice(&ordinal)) ordinal = 0;
  g->base.ordinal = ordinal;
  if (ordinal >= count)
    return status_new(STATUS_DEVICE, "there is no cuda:%d: this machine has %d GPU%s", ordinal,
                      count, count == 1 ? "" : "s");
  TRY(CU(cu, DeviceGet, &g->handle, ordinal));
  TRY(CU(cu, DeviceGetName, name, sizeof name, g->handle));
  TRY(CU(cu, DeviceGetAttribute, &major, CU_CAPABILITY_MAJOR, g->handle));
  TRY(CU(cu, DeviceGetAttribute, &minor, CU_CAPABILITY_MINOR, g->handle));
  TRY(CU(cu, DeviceGetAttribute, &g->target.multiprocessors, CU_MULTIPROCESSORS, g->handle));
  TRY(CU(cu, DeviceGetAttribute, &g->target.shared_bytes, CU_MOST_SHARED_BYTES, g->handle));
  if (10 * major + minor < OLDEST_CAPABILITY)
    return status_new(STATUS_DEVICE,
                      "%s has compute capability %d.%d, and pliant needs 7.0 or later", name, major,
                      minor);
  TRY(compiler_load(&g->compiler, cu->version, 10 * major + minor));
  TRY(choose_level(&g->compiler, &g->target.level));
  TRY(find_ceilings(g, 10 * major + minor));
  snprintf(g->base.name, sizeof g->base.name, "cuda:%d (%s)", ordinal, name);
  g->base.largest_head = g->target.shared_bytes >= 96 << 10 ? 128 : 64;
  return CU(cu, DevicePrimaryCtxRetain, &g->context, g->handle);
}

status *cuda_open(int ordinal, precision p, device **result) {
  gpu *g = calloc(1, sizeof *g);
  if (!g) return status_out_of_memory();
  dtype narrow = p == PRECISION_FP16 ? DTYPE_F16 : p == PRECISION_BF16 ? DTYPE_BF16 : DTYPE_F32;
  g->base = (device){&functions, .ordinal = ordinal,
                     .lowering = {.narrow_type = narrow,
                                  .operand_bytes = OPERAND_BYTES,
                                  .products_transpose = true},
                     .head_multiple = 8, .lanes = MOST_LANES};
  g->target.precision = p;
  status *failure = start(g, ordinal);
  if (!failure && ordinal == CUDA_CURRENT) failure = take_current_context(g);
  if (failure) destroy(&g->base);
  *result = failure ? NULL : &g->base;
  return status_within(failure, "CUDA is not usable");
}

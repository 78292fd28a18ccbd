// What the files of the CUDA device share. For src/cuda only.
#ifndef PLIANT_CUDA_GPU_H
#define PLIANT_CUDA_GPU_H

#include "cuda/compiler.h"
#include "cuda/driver.h"
#include "cuda/generate.h"

typedef struct {
  device base;
  driver cu;
  compiler compiler;
  gpu_target target;
  int handle;
  cu_handle context;
  const struct gpu_constants *constants; // of the last variant that was built
} gpu;

typedef struct {
  gpu *gpu;
  cu_handle own_stream, event;
  cu_handle stream;             // that work goes to: its own, or the caller's
  int *failed_site;             // pinned host memory that kernels write to
  void *workspaces[MOST_LANES]; // made when first needed
  // For the caller's streams:
  cu_handle last_run; // an event, which later work has to follow if `unfinished`
  bool unfinished, capturing;
  int capture_mode;             // the thread's, to restore
  struct captured_memory *kept; // what captured graphs may use
} gpu_queue;

// A kernel's arguments must fit in 4 KiB.
enum { MOST_ENTRIES = 1000 };

// One distinct kernel, which many layers may launch.
typedef struct {
  LIST(generated_kernel *) users;
  const char *source;
  void *binary;
  status *failure;
  cu_handle module, function;
  int blocks; // that the GPU holds at once
} gpu_function;

typedef struct {
  generated_kernel generated;
  const gpu_function *function;
  int fits_slot;     // of a size that is 0 if the kernel can't take the call
  LIST(int) entries; // positions in the segment's table
} gpu_launch;

typedef struct {
  entry_list table;
  LIST(const product_tiling *) tilings;
  gpu_launch *launches;
} gpu_segment;

// Makes the GPU's context current on this thread, and restores the one before.
status *gpu_enter(const gpu *g);
void gpu_leave(const gpu *g);
status *gpu_allocate(const gpu *g, size_t size, void **memory);

// build.c
void gpu_build(device *base, plan *p, device_code **code);
void gpu_release(device *base, device_code *code);

// constants.c
// Starts zeroed but for `threads` and `earlier`.
typedef struct gpu_constants {
  pool *threads;
  const struct gpu_constants *earlier; // of other variants, whose tensors it shares
  map tensors;                         // by what they hold
  char *memory;
  arena staging;
} gpu_constants;

// Under arena_try, uploads the constants of a plan whose kernels have been generated. Sets their
// addresses, and replaces each ENTRY_WEIGHTS. The caller frees `memory` and `staging`.
void gpu_upload_constants(const gpu *g, plan *p, gpu_constants *constants);

// launch.c
status *gpu_prepare_segment(device_queue *queue, const plan_segment *segment, void **state);
status *gpu_launch_segment(device_queue *queue, const plan_segment *segment,
                           const device_call *call);
void gpu_forget(device_queue *queue, void *state);

// stream.c
status *gpu_borrow_stream(device_queue *queue, void *stream);
status *gpu_return_stream(device_queue *queue, bool *bad_index);
// Makes the queue's stream wait for the last run on a caller's stream.
status *gpu_follow_last_run(gpu_queue *q);
// Takes over memory that a captured graph may use, until gpu_free_kept.
status *gpu_keep(gpu_queue *q, void *memory);
void gpu_free_kept(gpu_queue *q);

// graph.c
// Launches the kernels one by one, for a stream that is capturing and so can't take a graph.
status *gpu_launch_kernels(const gpu *g, const plan_segment *s, const void *table,
                           cu_handle stream);
// With `times`, each kernel notes there when it starts and ends.
status *gpu_make_graph(const gpu *g, const plan_segment *s, bool in_order, const void *table,
                       uint64_t *times, cu_handle *graph);

#endif

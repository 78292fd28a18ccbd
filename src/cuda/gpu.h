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
} gpu;

typedef struct {
  gpu *gpu;
  cu_handle stream, events[2];
  int *failed_site; // pinned host memory that kernels write to
} gpu_queue;

// A kernel's arguments must fit in 4 KiB.
enum { MOST_ENTRIES = 1000 };

// One distinct kernel, which many layers may launch.
typedef struct {
  generated_kernel generated;
  void *binary;
  status *failure;
  cu_handle module, function;
  unsigned blocks;
} gpu_function;

typedef struct {
  const gpu_function *function;
  LIST(int) entries; // positions in the segment's table
} gpu_launch;

typedef struct {
  entry_list table;
  gpu_launch *launches;
} gpu_segment;

// Makes the GPU's context current on this thread, and restores the one before.
status *gpu_enter(const gpu *g);
void gpu_leave(const gpu *g);
status *gpu_allocate(const gpu *g, size_t size, void **memory);

// build.c
void gpu_build(device *base, plan *p, device_code **code);
void gpu_release(device *base, device_code *code);

// launch.c
status *gpu_launch_segment(device_queue *queue, const plan_segment *segment,
                           const device_call *call);
void gpu_forget(device_queue *queue, void *state);

#endif

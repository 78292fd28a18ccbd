// The source of one kernel: a struct that describes it, and a template of kernels/ to run that.
#ifndef PLIANT_CUDA_GENERATE_H
#define PLIANT_CUDA_GENERATE_H

#include "cuda/emit.h"
#include "plan/device.h"

typedef struct {
  int level; // the compute capability whose instructions kernels may use
  int multiprocessors, shared_bytes;
  precision precision;
} gpu_target;

typedef struct {
  const char *source;
  entry_list entries;
  int threads, shared_bytes;
  int most_blocks; // that it can keep busy
} generated_kernel;

// Operands are multiplied in runs of this many bytes.
enum { OPERAND_BYTES = 16 };

// `weights` is where the device keeps a constant B, as (batch, column, tap, padded inner).
generated_kernel generate_kernel(const gpu_target *target, size_table *sizes, const loop_kernel *k,
                                 const void *weights);

#endif

// The source of one kernel: a struct that describes it, and a template of kernels/ to run that.
#ifndef PLIANT_CUDA_GENERATE_H
#define PLIANT_CUDA_GENERATE_H

#include "cuda/emit.h"
#include "cuda/tiling.h"
#include "cuda/weights.h"

enum { KERNEL_THREADS = 256 };
// Operands are multiplied in runs of this many bytes.
enum { OPERAND_BYTES = 16 };

typedef struct {
  const char *source; // with holes
  entry_list entries;
  int threads, shared_bytes;
  int most_blocks; // that it can keep busy
  sym fits;        // false at sizes that it can't take; or NULL
  // Of a contraction:
  const product_tiling *tiling;
  weight_layout weights;
} generated_kernel;

generated_kernel generate_kernel(const gpu_target *target, size_table *sizes, const loop_kernel *k);

// share.c
// Kernels that differ only in their constants are compiled once. This gives what they share.
const char *kernel_pattern(arena *a, const generated_kernel *k);
// The source for kernels of one pattern. Adds the constants in which they differ to their entries.
const char *share_source(arena *a, generated_kernel *const *kernels, int count);
// What over_size in kernels/common.cuh needs.
int64_t magic_for(int64_t divisor);

// What the files that generate share.
typedef struct {
  emitter e;
  const gpu_target *target;
  const loop_kernel *k;
  ir_axes extents;
  int last;         // of the kernel's own axes
  const char *name; // of the template and its file
  generated_kernel result;
  int blocks_each; // that must fit a multiprocessor's registers
} generator;

// generate_product.c
void generate_contract(generator *g);
// Says how operands are multiplied, and describes the batch axes.
product_math generate_math(generator *g);
// `name_data()`, and `name_start(i)`: the address with the axes from `first_shifted` on at 0.
// Returns the rest of the address.
sym generate_operand(generator *g, const char *name, loop_operand operand, int first_shifted);
// Makes the kernel refuse a size of 2^bits or more.
void generate_limit(generator *g, sym size, int bits);

// generate_attention.c
void generate_attention(generator *g);

#endif

// Packs a constant B as struct packed in kernels/operands.cuh reads it.
#ifndef PLIANT_CUDA_WEIGHTS_H
#define PLIANT_CUDA_WEIGHTS_H

#include "base/pool.h"
#include "loop/loop.h"

typedef struct {
  int64_t batches, units, columns, pitch;
  int64_t lanes; // a thread's run of columns, which decides their order
  int64_t taps;  // with a window, the units for each `pitch` bytes of channels; else 0
} weight_layout;

static inline int64_t weight_bytes(const weight_layout *l) {
  return l->batches * l->units * l->columns * l->pitch;
}

// Bytes that are equal for two kernels exactly if they can share their packed weights.
text weights_key(arena *a, const loop_kernel *k, const weight_layout *layout);
// Runs under arena_try, and takes its working memory from `a`.
void weights_pack(arena *a, pool *threads, const loop_kernel *k, const weight_layout *layout,
                  void *packed);

#endif

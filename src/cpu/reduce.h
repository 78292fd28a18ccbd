// What reduce.c and spread.c share.
#ifndef PLIANT_CPU_REDUCE_H
#define PLIANT_CPU_REDUCE_H

#include "cpu/kernel.h"

// The most results in a run, and the most values in a block of their terms.
enum { REDUCE_RESULTS = 128, REDUCE_TERMS = 8 * TILE_ELEMENTS };

typedef struct {
  const cpu_launch *launch;
  lanes_function *fold;
  scalar_op op;
  dtype type, wide;
  int64_t run, runs, units, grain; // a unit is one run
  int64_t points;                  // on all the reduced axes but the last
} reduce_job;

// How many terms of `count` results a block takes.
static inline int64_t reduce_step(const loop_kernel *k, int64_t count) {
  return k->reduces_inner ? REDUCE_TERMS / count / LANES * LANES
                          : REDUCE_TERMS / round_up(count, LANES);
}

void reduce_compile_spreads(cpu_kernel *k, int row_axis, int column_axis);
// Leaves `count` sums at the start of the scratch, and their spreads REDUCE_RESULTS further on. The
// scratch has room for three blocks. False if the run has been stopped.
bool reduce_with_spreads(const reduce_job *job, cpu_worker *w, int64_t *position, int64_t count);

#endif

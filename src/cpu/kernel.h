// A loop kernel compiled for the CPU, and one launch of it.
#ifndef PLIANT_CPU_KERNEL_H
#define PLIANT_CPU_KERNEL_H

#include <stdalign.h>

#include "base/budget.h"
#include "base/pool.h"
#include "base/stop.h"
#include "cpu/tile.h"

typedef struct cpu_launch cpu_launch;

// The weights that a variant has packed. Those of earlier variants outlive it, and are shared.
typedef struct packed_weights {
  map by_key;
  const struct packed_weights *earlier;
} packed_weights;

// The element-wise programs that a kernel may have: its stores, and one for each other expression.
typedef enum { PROGRAM_STORES, PROGRAM_VALUE, PROGRAM_ITEMS, PROGRAM_SPREAD, PROGRAMS } cpu_program;

typedef struct {
  const simd *set;
  size_table *sizes;
  const loop_kernel *source;
  packed_weights *packed;
  matrix_math narrow_math; // of the products that may lose precision
  int extent_slots[MAX_AXES];
  tile_program *programs[PROGRAMS];
  const void *details; // of its kind
  status *(*run)(cpu_launch *launch);
} cpu_kernel;

// One thread's share of a launch.
typedef struct {
  alignas(64) uint64_t launch; // the number of the last that it took part in
  tile_machine machines[PROGRAMS];
  char *scratch;   // aligned to 64 bytes
  int64_t holding; // what the kind has left in the scratch, or -1
  unsigned steps;  // see cpu_must_stop
} cpu_worker;

// A queue's threads and memory.
typedef struct {
  pool *pool;
  memory_budget *budget;
  char *memory;
  size_t capacity;
  alignas(64) uint64_t launches;
  atomic_int failed_site;
  cpu_worker workers[];
} cpu_queue;

struct cpu_launch {
  cpu_queue *queue;
  const cpu_kernel *kernel;
  const scalar *sizes;
  void *const *addresses;
  stopper *stopper;
  int64_t extents[MAX_AXES];
  char *shared; // see cpu_reserve
  size_t stride;
  uint64_t number;
};

// Each sets the programs, the details and `run`.
void cpu_compile_map(cpu_kernel *k);
void cpu_compile_reduce(cpu_kernel *k);
// False if the reduction is not over a small window of whole rows.
bool cpu_compile_window(cpu_kernel *k);
void cpu_compile_rows(cpu_kernel *k);
void cpu_compile_contract(cpu_kernel *k);
void cpu_compile_attention(cpu_kernel *k);

// Compile an expression or the kernel's stores over two of its axes.
void cpu_compile_values(cpu_kernel *k, cpu_program program, sym e, int row_axis, int column_axis);
void cpu_compile_stores(cpu_kernel *k);

// Makes room for `shared` bytes at launch->shared, and `scratch` bytes for each worker.
status *cpu_reserve(cpu_launch *launch, int64_t shared, int64_t scratch);
cpu_worker *cpu_worker_of(const cpu_launch *launch, int thread);
// Runs tasks on the queue's threads. Once the run has been stopped, it skips them.
void cpu_run_tasks(const cpu_launch *launch, int64_t count, pool_task *task, void *argument);
// For a task that has no bound on its length to call at each small step. True if it must give up.
static inline bool cpu_must_stop(const cpu_launch *launch, cpu_worker *w) {
  bool polls = ++w->steps % 256 == 0 && w == launch->queue->workers;
  return polls ? stop_poll(launch->stopper) : stop_is_due(launch->stopper);
}
void cpu_free_workspace(cpu_queue *q);

// Hands out the parts of a worker's scratch. With no memory, it only adds up their sizes.
typedef struct {
  char *memory;
  int64_t size;
} cpu_layout;

static inline void *cpu_take(cpu_layout *layout, int64_t count, size_t each) {
  int64_t start = layout->size;
  layout->size += round_up(count * (int64_t)each, 64);
  return layout->memory ? layout->memory + start : NULL;
}

// The number of points on `count` axes from `first`, and the position of one of them.
int64_t cpu_points(const cpu_launch *launch, int first, int count);
void cpu_seek(const cpu_launch *launch, int first, int count, int64_t point, int64_t *position);
// How many of `count` items, each of `cost` simple steps, one task should take.
int64_t cpu_grain(const cpu_launch *launch, int64_t count, int64_t cost);

// An expression over a kernel's batch axes, evaluated for one task.
typedef struct {
  size_table table;
  int *size_slots; // per step: its slot in the segment's table, or -1
} cpu_formula;

enum { LONGEST_FORMULA = 128 };

cpu_formula cpu_compile_formula(size_table *sizes, sym e);
int64_t cpu_evaluate(const cpu_formula *f, const scalar *sizes, const int64_t *position);

// The start of each row of an operand, counted in floats: in pairs, if it is in bfloat16. Its
// address is NULL if a row may start inside a pair.
loop_operand cpu_in_floats(loop_operand x, int inner_axis);

// Copies `inner` rows of `columns` floats into a panel of `width`, with zeros beyond them.
void cpu_pack(const simd *set, float *panel, int width, const float *from, int64_t inner,
              int64_t inner_stride, int64_t columns, int64_t column_stride);

// The most that one list of lines holds.
enum { MOST_LINES = 2048 };

// Multiplies `rows` rows of A by one panel. Meanwhile it fetches as large a panel at `next`, unless
// that is NULL.
void cpu_multiply(const matrix_kernel *kernel, matrix_block *block, int64_t rows,
                  const float *next);

#endif

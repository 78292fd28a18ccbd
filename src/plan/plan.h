// The schedule of one variant: what each call evaluates, checks, places and launches.
#ifndef PLIANT_PLAN_PLAN_H
#define PLIANT_PLAN_PLAN_H

#include "loop/loop.h"
#include "sym/table.h"

// Numbers named `*_slot` or `*_slots` are positions in the segment's size table.

typedef struct {
  const rule *rule;
  int holds_slot, shown_slots[2];
} plan_rule;

typedef struct {
  const loop_buffer *buffer;
  int bytes_slot;
  int shape_slots[MAX_RANK]; // of all but temporaries
  // Of scratch: the others that may be alive at the same time, and how many of them, from the
  // first, are so even if the kernels run in order.
  LIST(int) conflicts;
  int conflicts_in_order;
} plan_buffer;

typedef LIST(plan_buffer) plan_buffers;

typedef struct {
  const loop_control *control;
  int condition_slot, trips_slot;
  plan_buffers operands; // of a call: then its yields
  struct plan_program *regions[2];
} plan_control;

enum { MOST_LANES = 4 };

// When a kernel may run. Other kernels are named by their place in the stage.
typedef struct {
  int lane;
  int waits[MOST_LANES], wait_count; // those that it follows directly
  int done[MOST_LANES];              // per lane: the last that has ended before it starts, or -1
  loop_buffers reads;                // all but packed weights
} plan_step;

// One stage. Its kernels are launched together, with no wait between them.
typedef struct {
  int id; // unique in the plan
  const loop_stage *stage;
  size_table sizes;
  LIST(plan_rule) rules;
  plan_buffers scratch; // temporaries that die in the segment
  plan_buffers kept;    // those that a later one reads
  plan_buffers outputs;
  LIST(plan_control) controls;
  int condition_slot;   // of the last segment of a Loop's region
  plan_step *steps;     // per kernel
  bool branches;        // whether any kernel may run beside another
  size_table costs;     // apart, since few calls ask for them
  int (*cost_slots)[2]; // per kernel, in `costs`: its operations and its bytes
  const void *code;     // the device's
} plan_segment;

typedef struct plan_program {
  int id; // unique in the plan
  const loop_program *source;
  LIST(plan_segment) segments;
} plan_program;

typedef struct {
  const ir_module *module;
  plan_program *main;
  LIST(plan_segment *) segments; // of every program
  int programs, buffers, lanes;
  loop_buffers constants; // those that kernels or regions read as they are
  const void **addresses; // per buffer: where the device keeps a constant
} plan;

// Runs under arena_try. The device then adds the sizes that its kernels need to the tables.
plan *plan_build(const ir_module *module, const loop_program *main, int lanes);
plan_step *plan_schedule(arena *a, const loop_stage *stage, int lanes);

// Buffers start at multiples of this.
enum { PLAN_ALIGNMENT = 256 };

// Gives each buffer an offset such that no two that conflict overlap, and returns the total size.
// `sizes` has the bytes of each, and `work` has room for 2 * buffers->count ints.
// Safe to call from many threads.
int64_t plan_place_scratch(const plan_buffers *buffers, const int64_t *sizes, bool in_order,
                           int64_t *offsets, int *work);

#endif

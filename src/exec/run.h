// The state of a run, and its steps. For src/exec only.
#ifndef PLIANT_EXEC_RUN_H
#define PLIANT_EXEC_RUN_H

#include "exec/context.h"

// Device memory that only grows.
typedef struct {
  char *memory;
  int64_t capacity;
  uint64_t run; // in which it was first needed
} block;

// Where a segment's scratch lies, if no buffer is larger than in `sizes`.
typedef struct {
  int64_t *sizes, *offsets, total;
} placement;

typedef struct {
  scalar *sizes;
  placement placements[2]; // for kernels side by side, and in order
  bool in_order;           // in this run
  int *work;
  block kept;
  void *device_state;
  // When profiling: the table of costs, and per kernel, the sums over the run.
  scalar *costs;
  double *seconds, *flops, *bytes;
} segment_state;

// What a context holds for one variant.
typedef struct {
  arena arena;
  const plan *plan;
  scalar *variables;
  bool *known; // per variable: whether this run has set it
  segment_state *segments;
  // The steady stage's results hold for this key, unless it is 0, and these input axes.
  uint64_t steady_key;
  int64_t *steady_axes; // per variable
  bool reuses_steady;   // in this run
  block *scratch;       // per program, for regions
  // Per buffer:
  void **addresses;
  block *blocks;
  int64_t (*shapes)[MAX_RANK];
} frame;

struct context {
  executable *executable;
  const device_functions *device;
  device_queue *queue;
  frame *frames[MAX_VARIANTS];
  frame *frame; // of the run in progress, or the last
  const exec_call *call;
  uint64_t runs;
  stopper stopper;
  int64_t lent_bytes; // of this run's outputs in the caller's memory, which count against the limit
  bool is_final;      // whether this run can't be tried again if it lacks memory
  bool unwaited;      // whether an earlier run may still be running
  block scratch;      // of every variant's main program
  block *host_outputs; // in host memory, for a GPU
};

// memory.c
status *block_reserve(context *c, block *b, int64_t size);
// The same, keeping the first `used` bytes.
status *block_extend(context *c, block *b, int64_t used, int64_t size);
void run_free_blocks(context *c);
// False if a captured graph may use the blocks, so that freeing them gives nothing back.
bool run_can_free(context *c);
// Whether an input is an output of the last run.
bool run_reads_own_memory(const context *c);
void run_return_lent_bytes(context *c);
status *run_copy(context *c, void *to, const void *from, int64_t size, copy_kind kind);
status *run_bind_inputs(context *c);
status *run_place(context *c, const plan_program *program, const plan_segment *s);
status *run_deliver_outputs(context *c);

// run.c
// Waits for all work, and reports a bad index.
status *run_check_indices(context *c);
status *run_program(context *c, const plan_program *program);
void run_set_variable(frame *f, sym variable, scalar value);
static inline int64_t run_size(const frame *f, const plan_segment *s, int slot) {
  return f->segments[s->id].sizes[slot].i;
}
int64_t run_bytes(dtype type, int rank, const int64_t *shape);

// search.c
// The search for a variant that covers a call. `attempt` tries one, and leaves what it saw.
typedef struct search {
  executable *executable;
  const exec_call *call;
  status *(*attempt)(struct search *s, int number);
  void *user;
  arena arena;
  witness witness;
  const scalar *variables;
  const bool *known;
} search;

status *run_find_variant(search *s);

// custom.c
status *run_custom(context *c, const plan_segment *s, const plan_control *step);

// control.c
status *run_control(context *c, const plan_segment *s, const plan_control *step);

// rules.c
// Evaluates a segment's table and checks its rules. A broken assumption gives STATUS_ASSUMPTION.
status *run_check_rules(const onnx_model *model, const exec_call *call, const plan *p,
                        const plan_segment *s, const scalar *variables, scalar *sizes);
void run_bind_axes(const plan *p, const exec_call *call, scalar *variables, bool *known);
// Consumes `cause`, and returns it as a fault of the inputs' shapes.
status *run_blame_inputs(const onnx_model *model, const exec_call *call, status *cause);
status *run_explain_index(const onnx_model *model, const ir_site *site);

#endif

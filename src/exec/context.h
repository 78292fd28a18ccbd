// Runs an executable. A context belongs to one thread at a time.
#ifndef PLIANT_EXEC_CONTEXT_H
#define PLIANT_EXEC_CONTEXT_H

#include "exec/executable.h"

typedef struct {
  dtype type;
  int rank; // -1 if it is not known
  int64_t shape[MAX_RANK];
  void *data;
  bool on_device;
} exec_tensor;

typedef struct {
  // In the model's order, of the types and ranks that it declares. A run may point one at a copy.
  exec_tensor *inputs;
  exec_tensor *outputs;
  uint64_t seed;
  bool outputs_on_device, profile;
  void *(*allocate)(void *user, int output, size_t size);
  void *user;
  uint64_t steady_key;
  bool on_stream;
  void *stream;
  stop_terms stop;
} exec_call;

typedef struct context context;

status *context_create(executable *e, context **result);
void context_destroy(context *c);
status *context_run(context *c, const exec_call *call);
// Safe to call from any thread.
void context_cancel(context *c);

// between.c: what a caller may do between runs.
status *context_wait(context *c);
status *context_allocate(context *c, size_t size, void **memory);
void context_free(context *c, void *memory);
status *context_copy(context *c, void *to, const void *from, size_t size, copy_kind kind);

// Calls `report` for each kernel of the last run, which must have been profiled and succeeded.
void context_each_kernel(const context *c,
                         void (*report)(void *user, const loop_kernel *k, double seconds,
                                        double flops, double moved),
                         void *user);

// describe_graph.c: appends the variant of the last run, or else the first, as members of a JSON
// object. Runs under arena_try.
void context_describe_graph(const context *c, text *out);

// In fp32. If it is not `complete`, it counts only the work before the first size that depends on
// data.
typedef struct {
  double flops, bytes, weight_bytes;
  bool complete;
} exec_cost;

// `cost` may be NULL. Sets the outputs' types and shapes, with -1 for what depends on data. Safe to
// call from many threads.
status *exec_output_shapes(executable *e, const exec_call *call, exec_cost *cost);

#endif

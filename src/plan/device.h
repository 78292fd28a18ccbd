// What a device provides. A device is shared by threads; a queue belongs to one at a time.
#ifndef PLIANT_PLAN_DEVICE_H
#define PLIANT_PLAN_DEVICE_H

#include "base/budget.h"
#include "base/stop.h"
#include "plan/plan.h"

typedef enum { PRECISION_FP32, PRECISION_TF32, PRECISION_FP16, PRECISION_BF16 } precision;
typedef enum { COPY_TO_DEVICE, COPY_TO_HOST, COPY_ON_DEVICE } copy_kind;

// Each device defines its own.
typedef void device_code;
typedef void device_queue;

typedef struct {
  const scalar *sizes; // the segment's table, evaluated
  const scalar *variables;
  void *const *addresses; // per buffer
  void **state;           // the device's, for this segment on this queue; starts as NULL
  double *seconds; // if not NULL, the kernels run one at a time, and each one's time is added here
  bool in_order;   // whether the buffers are placed such that no kernel may run beside another
  stopper *stopper;
} device_call;

typedef struct device device;

// `release`, `enter`, `leave`, `follow_others`, `prepare`, `forget`, `keeps_memory`, `trim` and
// those on streams may be NULL.
typedef struct {
  // Compiles every segment, and sets the constants' addresses. Runs under arena_try, so it sets
  // `*code` before it can fail. `release` frees that; what is in the plan's arena needs no freeing.
  void (*build)(device *d, plan *p, device_code **code);
  void (*release)(device *d, device_code *code);
  void (*destroy)(device *d);

  status *(*open)(device *d, device_queue **queue);
  void (*close)(device_queue *queue);
  // Bracket every use of a queue by a thread.
  status *(*enter)(device_queue *queue);
  void (*leave)(device_queue *queue);
  // Makes later work wait for what the rest of the program has queued on a GPU.
  status *(*follow_others)(device_queue *queue);
  // Between these, work goes to the caller's stream. `return_stream` does not wait, and tells
  // whether the work that has ended so far met a bad index.
  status *(*borrow_stream)(device_queue *queue, void *stream);
  status *(*return_stream)(device_queue *queue, bool *bad_index);
  void *(*current_stream)(device_queue *queue);

  status *(*allocate)(device_queue *queue, size_t size, void **memory);
  // Waits for the work that may still use the memory.
  void (*free)(device_queue *queue, void *memory);
  // Whether `free` puts that off until the queue closes, as a captured graph may use the memory.
  bool (*keeps_memory)(device_queue *queue);
  // Frees the memory that kernels work in.
  void (*trim)(device_queue *queue);
  // Copies and launches run in order. Host memory may be used again as soon as a copy returns.
  status *(*copy)(device_queue *queue, void *to, const void *from, size_t size, copy_kind kind);
  // Does ahead of time what a segment's first launch on this queue would.
  status *(*prepare)(device_queue *queue, const plan_segment *segment, void **state);
  status *(*launch)(device_queue *queue, const plan_segment *segment, const device_call *call);
  void (*forget)(device_queue *queue, void *state);
  // Waits for all work. Gives 1 + the site of a bad index since the last call, or 0.
  status *(*finish)(device_queue *queue, int *failed_site);
} device_functions;

// The most that it can do in a second, or 0 if that is not known.
typedef struct {
  double narrow_flops, exact_flops, bytes;
} device_ceilings;

struct device {
  const device_functions *functions;
  char name[96]; // for people
  int ordinal;   // of a GPU, or -1 if the device's memory is the host's
  loop_options lowering;
  int head_multiple, largest_head; // of the attention that it can fuse
  int lanes;                       // how many kernels it may run side by side, if more than one
  device_ceilings ceilings;
  memory_budget memory; // of runs
  // While the engine loads, or NULL:
  bool (*progress)(void *user, const char *step, int done, int total);
  void *user;
};

// Tells whoever watches how far a build has come. Fails if they want it stopped.
static inline status *device_report(const device *d, const char *step, int done, int total) {
  return !d->progress || d->progress(d->user, step, done, total)
             ? NULL
             : status_new(STATUS_STOPPED, "loading was cancelled");
}

#endif

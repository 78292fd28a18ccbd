// A model compiled for one device: its variants, which are added as calls need them.
#ifndef PLIANT_EXEC_EXECUTABLE_H
#define PLIANT_EXEC_EXECUTABLE_H

#include <pthread.h>
#include <stdatomic.h>

#include "onnx/model.h"
#include "plan/device.h"

enum { MAX_VARIANTS = 64 };

// Immutable once built.
typedef struct {
  arena arena;
  const plan *plan;
  device_code *code;
} variant;

typedef struct {
  const onnx_model *model;
  device *device;
  const bool *steady_inputs; // per input, or NULL if none is; set before it starts
  pthread_mutex_t building;
  atomic_int count;
  int built_ahead; // the count after loading
  variant variants[MAX_VARIANTS];
} executable;

// Builds the first variant. The model and the device must outlive the executable.
// Call executable_finish whether or not it fails.
status *executable_start(executable *e, const onnx_model *model, device *d);
void executable_finish(executable *e);

// Makes sure that variant `number`, which is at most the count, exists. A new one covers the
// witness. Safe to call from many threads.
status *executable_require(executable *e, int number, const witness *w);

// Evaluates a map or a reduction of constants.
status *executable_fold(ir_node *x, void *output);

// Appends a report for people. Runs under arena_try.
void executable_describe(const executable *e, text *out);

#endif

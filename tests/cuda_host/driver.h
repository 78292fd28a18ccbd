// A stand-in for the CUDA driver, which runs what nvrtc.c makes on the host. It is strict where a
// GPU is. The variables named fake_cuda_* are for tests to read and set.
#ifndef PLIANT_TESTS_DRIVER_H
#define PLIANT_TESTS_DRIVER_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "cuda/driver.h"

enum {
  INVALID_VALUE = 1,
  INVALID_CONTEXT = 201,
  INVALID_HANDLE = 400,
  NOT_READY = 600,
  CAPTURE_UNSUPPORTED = 900,
  UNKNOWN = 999,
};

#define MAY_FAIL \
  if (fault()) return UNKNOWN
#define NEEDS_CONTEXT \
  MAY_FAIL;           \
  if (!context_depth) return INVALID_CONTEXT

extern atomic_int fake_cuda_live_objects;
extern int fake_cuda_capability;

#pragma GCC visibility push(hidden)

// driver.c
extern _Thread_local int context_depth;
extern _Thread_local bool was_denied_context; // memory can be freed even then
// A call that undoes something reports a fault only once it has done its work.
int fault(void);
int create(void **object, size_t size);
int destroy(void *object);
int give(int *to, int value);

// memory.c
// The host may touch device memory only between these two. The second returns `result`.
void open_memory(void);
int close_memory(int result);
int copy(void *to, const void *from, size_t size, bool to_device, bool from_device);

// launch.c
bool is_capturing(const void *stream);
bool capture_forbids_allocating(void);
void capture_copy(void *to, const void *from, size_t size);

#pragma GCC visibility pop

#endif

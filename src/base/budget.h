// A limit on memory that many threads draw on.
#ifndef PLIANT_BASE_BUDGET_H
#define PLIANT_BASE_BUDGET_H

#include <stdatomic.h>
#include <stdint.h>

#include "base/status.h"

// Starts zeroed, which is no limit.
typedef struct {
  int64_t limit;
  const char *name; // of the limit, for errors
  atomic_llong used;
} memory_budget;

// Fails, saying how much is needed, if that would pass the limit.
status *budget_take(memory_budget *b, int64_t size);
static inline void budget_return(memory_budget *b, int64_t size) { b->used -= size; }

// The machine's memory and swap, or its cgroup's if that is less. Linux grants more than this, and
// then kills the process that uses it.
int64_t budget_host_bytes(void);

#endif

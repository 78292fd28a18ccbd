// A small thread pool. Its workers spin briefly, then sleep. It works in the child of a fork.
#ifndef PLIANT_BASE_POOL_H
#define PLIANT_BASE_POOL_H

#include <stdint.h>

#include "base/status.h"

enum { MAX_THREADS = 1024 };

typedef struct pool pool;

// `thread` is below pool_threads, and no two tasks of one pool_run use the same one at a time.
typedef void pool_task(void *argument, int64_t task, int thread);

// How many CPUs this process may use, by its affinity and its cgroup quota.
int pool_available_cpus(void);

// `threads` counts the caller. Workers start on first use.
status *pool_create(int threads, pool **result);
void pool_destroy(pool *p);
int pool_threads(const pool *p);

// Runs tasks 0 to count - 1 and returns when all are done. Safe to call from many threads:
// a caller that finds the pool busy runs its tasks alone.
void pool_run(pool *p, int64_t count, pool_task *task, void *argument);

#endif

#include "base/pool.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/cgroup.h"
#include "base/clock.h"

// Long enough to bridge the serial steps between kernels, short enough to leave an idle CPU idle.
#define SPIN_SECONDS 200e-6

// Each thread starts on its own share of the tasks, so that from kernel to kernel it tends to meet
// the rows that are in its own cache. It then helps the others. Worker 0 is the caller.
typedef struct {
  alignas(64) atomic_llong next;
  int64_t end;
  pthread_t thread;
  struct pool *pool;
} worker;

struct pool { // NOLINT(clang-analyzer-optin.performance.Padding): counters get their own lines
  int threads, started;
  unsigned forks; // the value of `fork_count` when the workers started
  worker *workers;
  atomic_bool busy, stopping;
  pool_task *task;
  void *argument;
  // Odd while a job is open. A worker joins by counting itself in `active` and then looking again,
  // so the caller never waits for one that is still asleep.
  alignas(64) atomic_uint epoch;
  atomic_int sleepers;
  alignas(64) atomic_int active;
};

static atomic_uint fork_count;

static void count_fork(void) { fork_count++; }

__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(NULL, NULL, count_fork);
}

int pool_available_cpus(void) {
  cpu_set_t set;
  int64_t cpus = sched_getaffinity(0, sizeof set, &set) ? 1 : CPU_COUNT(&set);
  return (int)min64(cpus, cgroup_read("").cpus);
}

static void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

static void take_tasks(pool *p, int thread) {
  for (int k = 0; k < p->threads; k++) {
    worker *owner = &p->workers[(thread + k) % p->threads];
    if (owner->next >= owner->end) continue;
    for (int64_t task = owner->next++; task < owner->end; task = owner->next++)
      p->task(p->argument, task, thread);
  }
}

static void wait_for_change(pool *p, unsigned seen) {
  double start = clock_seconds();
  while (clock_seconds() - start < SPIN_SECONDS)
    for (int i = 0; i < 16; i++) {
      if (p->epoch != seen) return;
      relax();
    }
  p->sleepers++;
  syscall(SYS_futex, &p->epoch, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
  p->sleepers--;
}

static void announce(pool *p) {
  p->epoch++;
  if (p->sleepers) syscall(SYS_futex, &p->epoch, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static void *work(void *argument) {
  worker *self = argument;
  pool *p = self->pool;
  for (;;) {
    unsigned epoch = p->epoch;
    if (p->stopping) return NULL;
    if (epoch & 1) {
      p->active++;
      if (p->epoch == epoch) take_tasks(p, (int)(self - p->workers));
      p->active--;
    }
    wait_for_change(p, epoch);
  }
}

static void forget_workers_after_fork(pool *p) {
  if (p->forks == fork_count) return;
  p->forks = fork_count;
  p->started = 0;
  p->epoch = 0;
  p->sleepers = p->active = 0;
}

static void start_workers(pool *p) {
  sigset_t all, previous;
  sigfillset(&all); // signals belong to the program's own threads
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  for (; p->started < p->threads - 1; p->started++) {
    worker *w = &p->workers[p->started + 1];
    w->pool = p;
    if (pthread_create(&w->thread, NULL, work, w)) break;
  }
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

status *pool_create(int threads, pool **result) {
  pool *p = aligned_alloc(alignof(pool), sizeof *p);
  worker *workers = aligned_alloc(alignof(worker), (size_t)threads * sizeof *workers);
  if (!p || !workers) {
    free(p);
    free(workers);
    return status_out_of_memory();
  }
  *p = (pool){.threads = threads, .forks = fork_count, .workers = workers};
  *result = p;
  return NULL;
}

void pool_destroy(pool *p) {
  if (!p) return;
  forget_workers_after_fork(p);
  p->stopping = true;
  announce(p);
  for (int i = 0; i < p->started; i++) pthread_join(p->workers[i + 1].thread, NULL);
  free(p->workers);
  free(p);
}

int pool_threads(const pool *p) { return p->threads; }

void pool_run(pool *p, int64_t count, pool_task *task, void *argument) {
  if (count <= 1 || p->threads == 1 || atomic_exchange(&p->busy, true)) {
    for (int64_t i = 0; i < count; i++) task(argument, i, 0);
    return;
  }
  forget_workers_after_fork(p);
  if (!p->started) start_workers(p);
  p->task = task;
  p->argument = argument;
  for (int k = 0; k < p->threads; k++) {
    atomic_store_explicit(&p->workers[k].next, ceil_div(count * k, p->threads),
                          memory_order_relaxed);
    p->workers[k].end = ceil_div(count * (k + 1), p->threads);
  }
  announce(p);
  take_tasks(p, 0);
  p->epoch++;
  for (unsigned spins = 0; p->active; spins++) {
    if (spins > 4096) sched_yield();
    relax();
  }
  p->busy = false;
}

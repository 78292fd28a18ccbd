// Plays a block's threads with fibres. Each warp runs as far as it can before the next starts,
// so a missing barrier gives a wrong result and not a lucky one.
#include "block.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include "base/clock.h"

enum { WARP = 32, MOST_THREADS = 256, STACK_BYTES = 256 << 10, GUARD = 4096 };

// For the compiler's own jumps. The C library's are watched by sanitizers, which know only one
// stack.
typedef void *place[5];

__attribute__((noinline)) static void jump(place to) { __builtin_longjmp(to, 1); }

typedef enum { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, WATCHING, DONE } fibre_state;

static struct {
  place resume;
  const unsigned char *watched;
  fibre_state state;
  unsigned char unwanted;
  bool started;
  char stack[STACK_BYTES];
} fibres[MOST_THREADS];

static place scheduler;
static host_block block;
static host_kernel *running;
static const void *running_arguments;

static void pause_as(fibre_state state) {
  fibres[block.thread.x].state = state;
  if (!__builtin_setjmp(fibres[block.thread.x].resume)) jump(scheduler);
}

static void sync_block(void) { pause_as(AT_BLOCK_BARRIER); }
static void sync_warp(void) { pause_as(AT_WARP_BARRIER); }

static void wait_while(const unsigned char *byte, unsigned char value) {
  fibres[block.thread.x].watched = byte;
  fibres[block.thread.x].unwanted = value;
  if (*byte == value) pause_as(WATCHING);
}

static unsigned long long nanoseconds(void) { return (unsigned long long)(clock_seconds() * 1e9); }

static void fibre_main(void) {
  for (;;) {
    running(&block, running_arguments);
    pause_as(DONE);
  }
}

static void resume(unsigned thread) {
  block.thread.x = thread;
  if (__builtin_setjmp(scheduler)) return;
  if (fibres[thread].started) jump(fibres[thread].resume);
  static ucontext_t start;
  getcontext(&start);
  start.uc_stack = (stack_t){.ss_sp = fibres[thread].stack, .ss_size = STACK_BYTES};
  makecontext(&start, fibre_main, 0);
  fibres[thread].started = true;
  setcontext(&start);
}

static unsigned count_in(unsigned first, unsigned count, fibre_state state) {
  unsigned found = 0;
  for (unsigned t = first; t < first + count; t++) found += fibres[t].state == state;
  return found;
}

// Lets the threads pass if all of them wait in this state.
static bool release(unsigned first, unsigned count, fibre_state state) {
  if (count_in(first, count, state) != count) return false;
  for (unsigned t = first; t < first + count; t++) fibres[t].state = READY;
  return true;
}

// False if no lane could move.
static bool run_warp(unsigned first) {
  bool moved = false;
  do {
    for (unsigned t = first; t < first + WARP; t++) {
      if (fibres[t].state == WATCHING && *fibres[t].watched != fibres[t].unwanted)
        fibres[t].state = READY;
      moved |= fibres[t].state == READY;
      if (fibres[t].state == READY) resume(t);
    }
  } while (release(first, WARP, AT_WARP_BARRIER));
  return moved;
}

static void run_block(unsigned threads) {
  for (unsigned t = 0; t < threads; t++) fibres[t].state = READY;
  for (bool moved = true; moved;) {
    moved = release(0, threads, AT_BLOCK_BARRIER);
    for (unsigned first = 0; first < threads; first += WARP) moved |= run_warp(first);
  }
  if (count_in(0, threads, DONE) == threads) return;
  fprintf(stderr, "%u of %u threads wait for ever\n", threads - count_in(0, threads, DONE),
          threads);
  abort();
}

void run_grid(host_kernel *kernel, const void *arguments, unsigned blocks, unsigned threads,
              unsigned shared_bytes) {
  running = kernel;
  running_arguments = arguments;
  block = (host_block){.grid = {blocks},
                       .shared = aligned_alloc(128, shared_bytes + GUARD),
                       sync_block,
                       sync_warp,
                       wait_while,
                       nanoseconds};
  if (!block.shared || threads > MOST_THREADS) abort();
  for (block.block.x = 0; block.block.x < blocks; block.block.x++) {
    memset(block.shared, 0xFF, shared_bytes + GUARD); // NaN in every float type
    run_block(threads);
    for (int k = 0; k < GUARD; k++)
      if (block.shared[shared_bytes + k] != (char)0xFF) abort();
  }
  free(block.shared);
}

// Stands in for src/cuda/kernels/arch/copy.cuh. A copy spoils its place as soon as it starts, and
// lands only when it is waited for.
#pragma once

#include "scalar.cuh"

struct pending_copy {
  char *to;
  const void *from;
  uint32_t bytes, group;

  static pending_copy start(uint32_t to, const void *from, uint32_t bytes, uint32_t group) {
    if ((to | (uintptr_t)from | bytes) % 16 || !bytes) __builtin_trap();
    return {(char *)memset(shared_memory() + to, 0xFF, bytes), from, bytes, group};
  }

  void land() const { from ? memcpy(to, from, bytes) : memset(to, 0, bytes); }
};

enum { MOST_PENDING = 256 };

static struct {
  pending_copy pending[MOST_PENDING];
  unsigned first, end, groups;
} copies[THREADS];

inline void copy_async(uint32_t to, const void *from, bool valid) {
  auto &mine = copies[threadIdx.x];
  mine.pending[mine.end++ % MOST_PENDING] = pending_copy::start(to, valid ? from : nullptr, 16, mine.groups);
}

inline void commit_copies() { copies[threadIdx.x].groups++; }

template <int PENDING> inline void wait_for_copies() {
  auto &mine = copies[threadIdx.x];
  for (; mine.first != mine.end && mine.pending[mine.first % MOST_PENDING].group + PENDING < mine.groups; mine.first++)
    mine.pending[mine.first % MOST_PENDING].land();
}

inline void fence_shared_memory() {}
inline void prefetch_bulk(const void *, uint32_t) {}

// The first thread starts each delivery, and runs before the others, so no wait needs to block.
struct delivery {
  pending_copy pending[MOST_PENDING];
  uint32_t count, expected, phase;

  void reset() { count = expected = phase = 0; }
  void copy(uint32_t to, const void *from, uint32_t bytes) { pending[count++] = pending_copy::start(to, from, bytes, 0); }

  void expect(uint32_t bytes) {
    if (expected) __builtin_trap();
    expected = bytes;
  }

  void wait(uint32_t parity) {
    if (parity != phase) return;
    if (!count) __builtin_trap();
    for (; count; expected -= pending[count].bytes) pending[--count].land();
    if (expected) __builtin_trap();
    phase ^= 1;
  }
};

// Stands in for src/cuda/kernels/arch/copy.cuh. A copy spoils its place as soon as it starts, and
// lands only when it is waited for.
#pragma once

#include "scalar.cuh"

inline uint32_t first_place() { return 0; }
inline void *pointer_to(uint32_t place) { return shared_memory() + place; }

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

template <bool REUSED = false> inline void copy_async(uint32_t to, const void *from, bool valid) {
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

template <int NUMBER, int COUNT> inline void sync_some() {
  static uint8_t round;
  static int arrived;
  if (++arrived < COUNT) return host->wait_while(&round, round);
  arrived = 0;
  round++;
}

// What it signals lands at once. The first warps run first, so one that fails to wait reads NaN.
struct signal {
  uint32_t place;

  struct state {
    uint8_t parity, missing, arrivals;
    uint32_t bytes;
  };

  state &mine() const { return *(state *)pointer_to(place); }
  void reset(uint32_t arrivals) const { mine() = {0, (uint8_t)arrivals, (uint8_t)arrivals}; }
  void wait(uint32_t parity) const { host->wait_while(&mine().parity, (uint8_t)parity); }

  void end_phase_if_due() const {
    if (!mine().missing && !mine().bytes) mine() = {(uint8_t)(mine().parity ^ 1), mine().arrivals, mine().arrivals};
  }

  void arrive_expecting(uint32_t bytes) const {
    if (!mine().missing--) __builtin_trap();
    mine().bytes += bytes;
    end_phase_if_due();
  }

  void arrive() const { arrive_expecting(0); }

  void arrive_after_copies() const {
    commit_copies();
    wait_for_copies<0>();
    arrive();
  }

  void copy(uint32_t to, const void *from, uint32_t bytes) const {
    pending_copy::start(to, from, bytes, 0).land();
    mine().bytes -= bytes;
    end_phase_if_due();
  }
};

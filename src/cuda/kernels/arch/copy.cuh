// Copies to shared memory that run beside the threads, and the signals that go with them. A place
// is an address in shared memory.
#pragma once

#include "cuda/kernels/arch/scalar.cuh"

// The place of shared_memory(). The shuffle keeps the compiler from working it out anew in loops.
INLINE uint32_t first_place() {
  return __shfl_sync(~0U, (uint32_t)__cvta_generic_to_shared(shared_memory()), 0);
}

INLINE void *pointer_to(uint32_t place) { return __cvta_shared_to_generic(place); }

// Starts to copy 16 bytes, or zeros if they are not `valid`. With REUSED, they pass through L1.
template <bool REUSED = false> INLINE void copy_async(uint32_t to, const void *from, bool valid) {
#if LEVEL >= 80
  if (REUSED)
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid ? 16 : 0));
  else
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid ? 16 : 0));
#else
  *(uint4 *)pointer_to(to) = valid ? *(const uint4 *)from : make_uint4(0, 0, 0, 0);
#endif
}

INLINE void commit_copies() {
#if LEVEL >= 80
  asm volatile("cp.async.commit_group;");
#endif
}

// Waits for all of this thread's committed groups of copies but the last PENDING.
template <int PENDING> INLINE void wait_for_copies() {
#if LEVEL >= 80
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

// A barrier, numbered from 1, for COUNT of the block's threads.
template <int NUMBER, int COUNT> INLINE void sync_some() {
  asm volatile("bar.sync %0, %1;" ::"n"(NUMBER), "n"(COUNT) : "memory");
}

#if LEVEL >= 90

// Orders this thread's stores to shared memory with its use by the copy engine and by wgmma.
INLINE void fence_shared_memory() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Eight bytes that end a phase each time that some threads have arrived and the bytes that they
// expect have come.
struct signal {
  uint32_t place;

  INLINE void reset(uint32_t arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(place), "r"(arrivals));
  }

  INLINE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(place) : "memory");
  }

  INLINE void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(place));
  }

  INLINE void arrive_expecting(uint32_t bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(place), "r"(bytes));
  }

  // Has the copy engine (TMA) bring some of them.
  INLINE void copy(uint32_t to, const void *from, uint32_t bytes) const {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
        "l"(from), "r"(bytes), "r"(place));
  }

  // Waits while the phase in progress has this parity.
  INLINE void wait(uint32_t parity) const {
    asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; "
                 "@!done bra again; }" ::"r"(place), "r"(parity)
                 : "memory");
  }
};

INLINE void prefetch_bulk(const void *from, uint32_t bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

#endif

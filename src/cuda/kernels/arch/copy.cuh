// Copies to shared memory that run beside the threads. A place in shared memory is an offset into
// shared_memory().
#pragma once

#include "cuda/kernels/arch/scalar.cuh"

INLINE uint32_t shared_address(const void *p) { return (uint32_t)__cvta_generic_to_shared(p); }
INLINE uint32_t shared_address(uint32_t offset) { return shared_address(shared_memory()) + offset; }

// Starts to copy 16 bytes, or zeros if they are not `valid`.
INLINE void copy_async(uint32_t to, const void *from, bool valid) {
#if LEVEL >= 80
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(valid ? 16 : 0));
#else
  *(uint4 *)(shared_memory() + to) = valid ? *(const uint4 *)from : make_uint4(0, 0, 0, 0);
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

// Orders this thread's use of shared memory with that by the copy engine and the warpgroup
// instructions.
INLINE void fence_shared_memory() {
#if LEVEL >= 90
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

#if LEVEL >= 90

// Counts the bytes that the copy engine (TMA) has brought. One thread starts each delivery.
struct delivery {
  uint64_t state;

  INLINE void reset() {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(this)));
  }

  INLINE void expect(uint32_t bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
                 "r"(bytes));
  }

  INLINE void copy(uint32_t to, const void *from, uint32_t bytes) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(shared_address(to)),
        "l"(from), "r"(bytes), "r"(shared_address(this)));
  }

  // `parity` is that of the number of deliveries before this one.
  INLINE void wait(uint32_t parity) {
    asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; "
                 "@!done bra again; }" ::"r"(shared_address(this)),
                 "r"(parity)
                 : "memory");
  }
};

INLINE void prefetch_bulk(const void *from, uint32_t bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

#endif

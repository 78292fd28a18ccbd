// The instructions that C++ lacks: types, launch order, and scalar arithmetic. The tests replace
// the files of this folder to run kernels on the host.
// LEVEL is the compute capability that the kernel may use, such as 80.
#pragma once

typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;

#define INLINE __device__ __forceinline__

// For a kernel's argument that is indexed, which would otherwise be copied.
#if __CUDACC_VER_MAJOR__ >= 12
#define IN_PLACE const __grid_constant__
#else
#define IN_PLACE
#endif

INLINE char *shared_memory() {
  extern __shared__ __align__(1024) char dynamic_shared[];
  return dynamic_shared;
}

// Tells the compiler that an address from the table is in global memory.
// With __cvta_global_to_generic instead, NVRTC 12.9 and 13.0 can loop for ever.
INLINE void *global_pointer(int64_t address) {
  void *pointer = (void *)address;
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

// The compiler would often split this into four, and put the work that it needs behind a branch.
INLINE void store_16_bytes(void *to, const uint32_t *words, bool wanted) {
  asm volatile(
      "{ .reg .pred wanted; setp.ne.u32 wanted, %5, 0; "
      "@wanted st.global.v4.b32 [%0], {%1, %2, %3, %4}; }" ::"l"(__cvta_generic_to_global(to)),
      "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]), "r"((uint32_t)wanted));
}

INLINE void prefetch(const void *from) { asm volatile("prefetch.global.L2 [%0];" ::"l"(from)); }

// Lets the kernels that follow this one start, up to where they wait.
INLINE void start_followers() {
#if LEVEL >= 90
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Waits until the kernels that this one follows have ended. Before that, it may read only
// constants, and write nothing. Its own followers then start, if they have not.
INLINE void wait_for_leaders() {
#if LEVEL >= 90
  asm volatile("griddepcontrol.wait;" ::: "memory");
  start_followers();
#endif
}

// Keeps a branch that is seldom taken from being turned into instructions that always run.
INLINE void seldom() { asm volatile("{ .reg .u32 now; mov.u32 now, %clock; }"); }

INLINE uint64_t nanoseconds() {
  uint64_t now;
  asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now)::"memory");
  return now;
}

INLINE float widen_half(uint16_t x) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x));
  return result;
}

INLINE uint16_t round_to_half(float x) {
  uint16_t result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(x));
  return result;
}

#if LEVEL >= 80
#define BINARY(Result, constraint, name, instruction)                      \
  INLINE Result name(float a, float b) {                                   \
    Result result;                                                         \
    asm(instruction " %0, %2, %1;" : constraint(result) : "f"(a), "f"(b)); \
    return result;                                                         \
  }
// Two numbers in a word, with the first in its low half.
BINARY(uint32_t, "=r", round_to_halves, "cvt.rn.f16x2.f32")
BINARY(uint32_t, "=r", round_to_bfloats, "cvt.rn.bf16x2.f32")
BINARY(float, "=f", least_or_nan, "min.NaN.f32")
BINARY(float, "=f", greatest_or_nan, "max.NaN.f32")
#endif
#if LEVEL >= 86
// The first, but no further from 0 than the second, which is positive.
BINARY(float, "=f", within, "min.xorsign.abs.f32")
#endif

// Right to about 2^-22. Subnormal numbers count as 0.
#define APPROXIMATE(name)                                         \
  INLINE float approximate_##name(float x) {                      \
    float result;                                                 \
    asm(#name ".approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x)); \
    return result;                                                \
  }
APPROXIMATE(ex2)
APPROXIMATE(rcp)
APPROXIMATE(sqrt)
APPROXIMATE(sin)
APPROXIMATE(cos)

// Counts up to `last` and then starts again, and gives the count before. What the block wrote
// before is then seen by whoever counts later, through load_shared_by_blocks.
INLINE uint32_t count_arrival(uint32_t *counter, uint32_t last) {
  uint32_t before;
  asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;"
               : "=r"(before)
               : "l"(counter), "r"(last)
               : "memory");
  return before;
}

INLINE void load_shared_by_blocks(float (&x)[4], const void *from) {
  asm volatile("ld.cg.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(x[0]), "=f"(x[1]), "=f"(x[2]), "=f"(x[3])
               : "l"(from));
}

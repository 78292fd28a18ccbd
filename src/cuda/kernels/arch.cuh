// The instructions that C++ lacks. The tests replace this one file to run kernels on the host.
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

INLINE char *shared_memory() {
  extern __shared__ __align__(128) char dynamic_shared[];
  return dynamic_shared;
}

// Tells the compiler that an address from the table is in global memory.
INLINE void *global_pointer(int64_t address) { return __cvta_global_to_generic(address); }

// Lets the next kernel start its prologue, and waits until the last one's results can be read.
INLINE void follow_previous_kernel() {
#if LEVEL >= 90
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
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

// Starts to copy 16 bytes to shared memory, or zeros if they are not `valid`.
INLINE void copy_async(void *to, const void *from, bool valid) {
#if LEVEL >= 80
  asm volatile(
      "cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"((uint32_t)__cvta_generic_to_shared(to)),
      "l"(from), "r"(valid ? 16 : 0)
      : "memory");
#else
  *(uint4 *)to = valid ? *(const uint4 *)from : make_uint4(0, 0, 0, 0);
#endif
}

INLINE void commit_copies() {
#if LEVEL >= 80
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all of this thread's committed groups of copies but the last PENDING.
template <int PENDING> INLINE void wait_for_copies() {
#if LEVEL >= 80
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

#if LEVEL >= 80

// Four 8x8 matrices of 16-bit numbers. Lane 8 * m + r gives the address of row r of matrix m.
template <bool TRANSPOSED> INLINE void load_matrices(uint32_t (&m)[4], const void *row) {
  uint32_t address = (uint32_t)__cvta_generic_to_shared(row);
  if (TRANSPOSED)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(address)
                 : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(address)
                 : "memory");
}

// c (16x8) += a (16 rows of 32 bytes) * b (8 columns of 32 bytes), across a warp.
#define MMA(name, shape_and_types)                                                  \
  INLINE void name(float(&c)[4], const uint32_t(&a)[4], uint32_t b0, uint32_t b1) { \
    asm("mma.sync.aligned." shape_and_types                                         \
        ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"      \
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                            \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));            \
  }
MMA(mma_f16, "m16n8k16.row.col.f32.f16.f16")
MMA(mma_bf16, "m16n8k16.row.col.f32.bf16.bf16")
MMA(mma_tf32, "m16n8k8.row.col.f32.tf32.tf32")

INLINE uint32_t round_to_tf32(uint32_t bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
}

#endif

// The tensor cores: mma.sync for a warp, and wgmma for a group of four.
#pragma once

#include "cuda/kernels/arch/copy.cuh"

#if LEVEL >= 80

// Four 8x8 matrices of 16-bit numbers. Lane 8 * m + r gives the place of row r of matrix m.
template <bool TRANSPOSED> INLINE void load_matrices(uint32_t (&m)[4], uint32_t row) {
  if (TRANSPOSED)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(row));
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(row));
}

// c (16x8) += a (16 rows of 32 bytes) * b (8 columns of 32 bytes), across a warp.
#define MMA(name, shape_and_types)                                             \
  INLINE void name(float *c, const uint32_t *a, uint32_t b0, uint32_t b1) {    \
    asm("mma.sync.aligned." shape_and_types                                    \
        ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));       \
  }
MMA(mma_f16, "m16n8k16.row.col.f32.f16.f16")
MMA(mma_bf16, "m16n8k16.row.col.f32.bf16.bf16")
MMA(mma_tf32, "m16n8k8.row.col.f32.tf32.tf32")

INLINE uint32_t round_to_tf32(uint32_t bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
}

#endif
#if LEVEL == 90

// A matrix in shared memory whose rows are PITCH bytes apart, in groups of eight. The hardware
// swizzles by address, so the matrix may start at any row. `leading` leads to the next 16 bytes of
// a row if PITCH is 16, and to the next panel of a transposed matrix.
template <int PITCH> INLINE uint64_t describe(uint32_t first_chunk, uint32_t leading, uint32_t group) {
  uint32_t swizzle = PITCH == 128 ? 1 : PITCH == 64 ? 2 : PITCH == 32 ? 3 : 0;
  return (uint64_t)(group / 16 | swizzle << 30) << 32 |
         (first_chunk + (leading / 16 << 16));
}

// Products are started between these two, and run until they are waited for.
INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;"); }
INLINE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;"); }

template <int PENDING> INLINE void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING));
}

// A warpgroup's registers for each thread, out of those that its block started with.
template <int COUNT> INLINE void give_up_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT)); }
template <int COUNT> INLINE void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }

// Keeps the compiler from moving a use of x past a wait.
INLINE void pin(float &x) { asm volatile("" : "+f"(x)); }

// x in another register, since the compiler can't know that blockIdx.y is 0. Where the sums of two shapes of product share registers, the assembler
// makes each product wait for the one before.
INLINE float apart(float x) { return __uint_as_float(__float_as_uint(x) ^ blockIdx.y); }

// c (64xN) += a (64 rows of 32 bytes) * b. With A in registers, B is transposed.
template <int N> struct warpgroup;

#define SUMS_8(n) "+f"(c[n]), "+f"(c[n + 1]), "+f"(c[n + 2]), "+f"(c[n + 3])
#define SUMS_16(n) SUMS_8(n), SUMS_8(n + 4)
#define SUMS_32(n) SUMS_16(n), SUMS_16(n + 8)
#define SUMS_64(n) SUMS_32(n), SUMS_32(n + 16)
#define SUMS_96(n) SUMS_64(n), SUMS_32(n + 32)
#define SUMS_128(n) SUMS_64(n), SUMS_64(n + 32)
#define NAMES_8 "%0,%1,%2,%3"
#define NAMES_16 NAMES_8 ",%4,%5,%6,%7"
#define NAMES_32 NAMES_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES_64 NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_96 NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define NAMES_128 NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"

#define WGMMA_OF(type, N, operands, ...)                                                           \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." type "." type " {" NAMES_##N "}," \
               operands                                                                            \
               : SUMS_##N(0)                                                                       \
               : __VA_ARGS__)
#define WGMMA(N, ...)                \
  if constexpr (BFLOAT)              \
    WGMMA_OF("bf16", N, __VA_ARGS__); \
  else                               \
    WGMMA_OF("f16", N, __VA_ARGS__)
#define WARPGROUP(N, descriptors, registers)                                                  \
  template <> struct warpgroup<N> {                                                           \
    template <bool BFLOAT> static INLINE void add(float *c, uint64_t a, uint64_t b) {         \
      WGMMA(N, descriptors ",1,1,1,0,0;", "l"(a), "l"(b));                                    \
    }                                                                                         \
    template <bool BFLOAT> static INLINE void add(float *c, const uint32_t *a, uint64_t b) {  \
      WGMMA(N, registers ",1,1,1,1;", "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));    \
    }                                                                                         \
  };
WARPGROUP(8, "%4,%5", "{%4,%5,%6,%7},%8")
WARPGROUP(16, "%8,%9", "{%8,%9,%10,%11},%12")
WARPGROUP(32, "%16,%17", "{%16,%17,%18,%19},%20")
WARPGROUP(64, "%32,%33", "{%32,%33,%34,%35},%36")
WARPGROUP(96, "%48,%49", "{%48,%49,%50,%51},%52")
WARPGROUP(128, "%64,%65", "{%64,%65,%66,%67},%68")

#endif

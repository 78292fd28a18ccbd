// One warp's share of a matrix product, from shared memory.
//
// Sums are laid out as mma.sync leaves them, on every path: in each 16x8 block, a lane has rows
// lane / 4 and 8 more, and columns 2 * (lane % 4) and the next.
#pragma once

#include "cuda/kernels/common.cuh"

// Operands move in chunks of this many bytes.
enum { CHUNK = 16 };

enum math { MATH_PLAIN, MATH_F16, MATH_BF16, MATH_TF32 };

#if LEVEL >= 80
template <math MATH>
INLINE void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  if (MATH == MATH_F16) mma_f16(c, a, b0, b1);
  if (MATH == MATH_BF16) mma_bf16(c, a, b0, b1);
  if (MATH == MATH_TF32) mma_tf32(c, a, b0, b1);
}

template <math MATH> INLINE void load_fragment(uint32_t (&m)[4], const void *row) {
  load_matrices<false>(m, row);
  if (MATH == MATH_TF32)
    UNROLLED(int k = 0; k < 4; k++) m[k] = round_to_tf32(m[k]);
}

template <class K, int M, int N, class A, class B>
INLINE void multiply_on_tensor_cores(float (&sums)[M][N][4], A a_at, B b_at) {
  uint32_t a[4], b[N][4];
  UNROLLED(int n = 0; n < N; n++)
    load_fragment<K::MATH>(b[n], b_at(8 * n + lane_id() % 8, lane_id() / 8));
  UNROLLED(int half = 0; half < 2; half++)
    UNROLLED(int m = 0; m < M; m++) {
      load_fragment<K::MATH>(a, a_at(16 * m + lane_id() % 16, 2 * half + lane_id() / 16));
      UNROLLED(int n = 0; n < N; n++)
        mma<K::MATH>(sums[m][n], a, b[n][2 * half], b[n][2 * half + 1]);
    }
}
#endif

template <class K, int M, int N, class A, class B>
INLINE void multiply_plainly(float (&sums)[M][N][4], A a_at, B b_at) {
  typedef typename K::Operand E;
  enum { COUNT = CHUNK / sizeof(typename E::stored) };
  typedef pack<typename E::stored, COUNT> chunk;
#pragma unroll(M *N > 4 ? 1 : 4)
  for (int c = 0; c < 4; c++) {
    chunk b[N][2];
    UNROLLED(int n = 0; n < 2 * N; n++)
      b[n / 2][n % 2] = *(const chunk *)b_at(n / 2 * 8 + lane_id() % 4 * 2 + n % 2, c);
    UNROLLED(int m = 0; m < 2 * M; m++) {
      chunk a = *(const chunk *)a_at(8 * m + lane_id() / 4, c);
      UNROLLED(int k = 0; k < COUNT; k++)
        UNROLLED(int n = 0; n < 2 * N; n++) {
          float &sum = sums[m / 2][n / 2][m % 2 * 2 + n % 2];
          sum = fmaf(E::widen(a.at[k]), E::widen(b[n / 2][n % 2].at[k]), sum);
        }
    }
  }
}

// Adds the product of 16 * M rows of A and 8 * N rows of B, over four chunks of each.
// a_at(row, chunk) and b_at(row, chunk) give their addresses.
template <class K, int M, int N, class A, class B>
INLINE void multiply_chunks(float (&sums)[M][N][4], A a_at, B b_at) {
#if LEVEL >= 80
  if constexpr (K::MATH != MATH_PLAIN)
    multiply_on_tensor_cores<K>(sums, a_at, b_at);
  else
#endif
    multiply_plainly<K>(sums, a_at, b_at);
}

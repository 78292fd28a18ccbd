// A team's share of a matrix product, from shared memory. A team is a warp, or with wgmma four.
//
// Sums are laid out as the tensor cores leave them, on every path: in each block of 16 rows by 8
// columns, a lane has rows lane / 4 and 8 more, and columns 2 * (lane % 4) and the next.
#pragma once

#include "cuda/kernels/arch/matrix.cuh"
#include "cuda/kernels/common.cuh"

// Operands move in chunks of this many bytes, and are multiplied in strips of two.
enum { CHUNK = 16, STRIP = 2 * CHUNK };

// MATH_SPLIT is nearly as exact as float32: it multiplies a high and a low part in TF32.
enum math { MATH_PLAIN, MATH_TF32, MATH_SPLIT, MATH_MMA, MATH_WARPGROUP };

// Where a byte really lies, so that eight rows read at one chunk fall in different banks.
template <int PITCH> INLINE uint32_t swizzled(uint32_t at) { return at ^ (at >> 3 & (PITCH - CHUNK)); }

// A strip of each row of a matrix, whose rows come in groups of 8 and blocks of 64.
template <int ROW_PITCH, int GROUP = 8 * ROW_PITCH, int BLOCK = 8 * GROUP> struct strip {
  enum { PITCH = ROW_PITCH };
  // It starts at the sum of the first two. Apart, they let the compiler fold what is constant.
  uint32_t stage, start, to_second_chunk = CHUNK;

  static INLINE uint32_t offset(uint32_t row) { return row / 64 * BLOCK + row / 8 % 8 * GROUP + row % 8 * PITCH; }
  INLINE uint32_t at(int row, int chunk) const {
    return swizzled<PITCH>(stage + start + offset(row) + chunk * to_second_chunk);
  }
#if LEVEL == 90
  INLINE auto from(int row, int blocks = 0) const { return describe<PITCH>((stage + offset(row)) / CHUNK + (int)(start + blocks * BLOCK) / CHUNK, to_second_chunk, GROUP); }
#endif
};

template <class K> struct team {
  static constexpr bool IS_ASYNC = K::MATH == MATH_WARPGROUP;
  enum { WARPS_EACH = IS_ASYNC ? 4 : 1, ROWS = 16 * WARPS_EACH };

  static INLINE int first_row() { return warp_id() % WARPS_EACH * 16 + lane_id() / 4; }

  static INLINE void begin() {
#if LEVEL == 90
    if constexpr (IS_ASYNC) begin_products();
#endif
  }

  static INLINE void end() {
#if LEVEL == 90
    if constexpr (IS_ASYNC) commit_products(), wait_for_products<0>();
#endif
  }

  // Goes between other uses of the sums and their products.
  template <int COUNT> static INLINE void settle(float *sums) {
#if LEVEL == 90
    UNROLLED(int k = 0; IS_ASYNC && k < COUNT; k++) pin(sums[k]);
#endif
  }
};

#if LEVEL >= 80
// Registers of an operand of mma.sync.
template <class K> struct fragment {
  uint32_t high[4], low[4];

  INLINE void prepare() {
    UNROLLED(int k = 0; k < 4; k++) {
      float whole = float_from_bits(high[k]);
      if (K::MATH == MATH_TF32) high[k] = round_to_tf32(high[k]);
      if (K::MATH == MATH_SPLIT) high[k] = (high[k] + 0x1000) & ~0x1FFFU;
      low[k] = float_bits(whole - float_from_bits(high[k]));
    }
  }

  INLINE void load(uint32_t row) {
    load_matrices<false>(high, row);
    prepare();
  }

  // Adds this times registers `at` and the next of b.
  INLINE void multiply(float *sums, const fragment &b, int at) const {
    if constexpr (K::MATH == MATH_SPLIT) {
      // The tensor cores round towards zero, which would add up over a long sum.
      float part[4] = {};
      mma_tf32(part, low, b.high[at], b.high[at + 1]);
      mma_tf32(part, high, b.low[at], b.low[at + 1]);
      mma_tf32(part, high, b.high[at], b.high[at + 1]);
      UNROLLED(int k = 0; k < 4; k++) sums[k] += part[k];
    } else {
      (K::MATH == MATH_TF32 ? mma_tf32 : K::BFLOAT ? mma_bf16 : mma_f16)(sums, high, b.high[at], b.high[at + 1]);
    }
  }
};

template <class K, int M, int N, class A, class B>
INLINE void multiply_in_warp(float *sums, A a, int top, B b, int left) {
  fragment<K> rows[M], columns;
  UNROLLED(int m = 0; m < M; m++) rows[m].load(a.at(top + 16 * m + lane_id() % 16, lane_id() / 16));
  UNROLLED(int n = 0; n < N; n++) {
    if (n % 2 == 0)
      columns.load(b.at(left + 8 * (n + (n + 1 < N ? lane_id() / 16 : 0)) + lane_id() % 8, lane_id() / 8 % 2));
    UNROLLED(int m = 0; m < M; m++) rows[m].multiply(sums + 4 * (m * N + n), columns, n % 2 * 2);
  }
}
#endif

template <class K, int M, int N, class A, class B>
INLINE void multiply_plainly(float *sums, A a, int top, B b, int left) {
  enum { COUNT = CHUNK / sizeof(typename K::Operand::stored) };
  typedef loaded<typename K::Operand, COUNT> chunk;
  ROLLED(int c = 0; c < 2; c++) {
    chunk rows[2 * M];
    UNROLLED(int m = 0; m < 2 * M; m++)
      rows[m] = *(const chunk *)pointer_to(a.at(top + 8 * m + lane_id() / 4, c));
    UNROLLED(int n = 0; n < 2 * N; n++) {
      chunk column = *(const chunk *)pointer_to(b.at(left + n / 2 * 8 + lane_id() % 4 * 2 + n % 2, c));
      UNROLLED(int k = 0; k < COUNT; k++)
        UNROLLED(int m = 0; m < 2 * M; m++) {
          float &sum = sums[4 * (m / 2 * N + n / 2) + m % 2 * 2 + n % 2];
          sum = fmaf(rows[m][k], column[k], sum);
        }
    }
  }
}

// Adds the product of M blocks of the team's rows of A, from `top`, and 8 * N rows of B, from `left`.
template <class K, int M, int N, class A, class B>
INLINE void multiply_strip(float *sums, A a, int top, B b, int left) {
#if LEVEL == 90
  if constexpr (K::MATH == MATH_WARPGROUP)
    UNROLLED(int m = 0; m < M; m++)
      warpgroup<8 * N>::template add<K::BFLOAT>(sums + 4 * m * N, a.from(top, m), b.from(left));
  else
#endif
#if LEVEL >= 80
  if constexpr (K::MATH != MATH_PLAIN)
    multiply_in_warp<K, M, N>(sums, a, top, b, left);
  else
#endif
    multiply_plainly<K, M, N>(sums, a, top, b, left);
}

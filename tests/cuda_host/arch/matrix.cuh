// Stands in for src/cuda/kernels/arch/matrix.cuh. Fragments and matrices in shared memory are laid
// out as the PTX manual gives them.
#pragma once

#include "copy.cuh"

template <bool TRANSPOSED> inline void load_matrices(uint32_t (&m)[4], uint32_t row) {
  if (row % 16) __builtin_trap();
  auto rows = exchange((const uint16_t *)(shared_memory() + row));
  int group = threadIdx.x % 32 / 4, pair = threadIdx.x % 4 * 2;
  for (int k = 0; k < 4; k++, rows += 8)
    m[k] = TRANSPOSED ? rows[pair][group] | (uint32_t)rows[pair + 1][group] << 16
                      : rows[group][pair] | (uint32_t)rows[group][pair + 1] << 16;
}

struct fragments {
  uint32_t a[4], b[2];

  // Word `word` of the 32 bytes in this lane's row of A, or the one 8 below it.
  static uint32_t of_a(const fragments *lanes, int below, int word) {
    return lanes[threadIdx.x % 32 / 4 * 4 + word % 4].a[below + word / 4 * 2];
  }
};

template <class Dot> inline void mma_with(float *c, const uint32_t *a, uint32_t b0, uint32_t b1, Dot dot) {
  const fragments *lanes = exchange(fragments{{a[0], a[1], a[2], a[3]}, {b0, b1}});
  int column = threadIdx.x % 4 * 2;
  for (int k = 0; k < 4; k++)
    for (int word = 0; word < 8; word++)
      c[k] += dot(fragments::of_a(lanes, k / 2, word), lanes[4 * (column + k % 2) + word % 4].b[word / 4]);
}

#define MMA(name, product)                                                  \
  inline void name(float *c, const uint32_t *a, uint32_t b0, uint32_t b1) { \
    mma_with(c, a, b0, b1, [](uint32_t x, uint32_t y) { return product; }); \
  }
MMA(mma_f16, half_to_float(x) * half_to_float(y) + half_to_float(x >> 16) * half_to_float(y >> 16))
MMA(mma_bf16,
    bfloat_to_float(x) * bfloat_to_float(y) + bfloat_to_float(x >> 16) * bfloat_to_float(y >> 16))
MMA(mma_tf32, float_from_bits(x & ~0x1FFFU) * float_from_bits(y & ~0x1FFFU))

inline uint32_t round_to_tf32(uint32_t bits) {
  return (bits & 0x7F800000) == 0x7F800000 ? bits : (bits + 0x1000) & ~0x1FFFU;
}

// As the hardware has them: in units of 16 bytes, with 14 bits each.
struct descriptor {
  uint16_t start, leading, group, pitch;

  uint16_t at(uint32_t offset) const {
    offset += start * 16;
    return *(const uint16_t *)(shared_memory() + (offset ^ (offset >> 7) % pitch * 16));
  }

  uint16_t element(int row, int k) const {
    return at(row / 8 * group * 16 + row % 8 * pitch * 16 + (pitch > 1 ? k * 2 : k / 8 * leading * 16 + k % 8 * 2));
  }

  uint16_t transposed(int column, int k) const {
    return at(column / (pitch * 8) * leading * 16 + column % (pitch * 8) * 2 + k / 8 * group * 16 + k % 8 * pitch * 16);
  }
};

template <int PITCH> inline descriptor describe(uint32_t first_chunk, uint32_t leading, uint32_t group) {
  if ((first_chunk * 16 | leading | group) & ~0x3FFF0) __builtin_trap();
  return {(uint16_t)first_chunk, (uint16_t)(leading / 16), (uint16_t)(group / 16), PITCH / 16};
}

template <int COUNT> inline void give_up_registers() {}
template <int COUNT> inline void take_registers() {}
inline void begin_products() {}
inline void commit_products() {}
template <int PENDING> inline void wait_for_products() { host->sync_warp(); }
inline float apart(float x) { return x; }
inline void pin(float &) {}

template <int N> struct warpgroup {
  template <bool BFLOAT, class A, class B> static void multiply(float *c, A a, B b) {
    auto widen = BFLOAT ? bfloat_to_float : half_to_float;
    float rows[2][16];
    for (int k = 0; k < 32; k++) rows[k / 16][k % 16] = widen(a(k / 16, k % 16));
    for (int n = 0; n < N / 4; n++)
      for (int k = 0; k < 16; k++) {
        float term = widen(b(n / 2 * 8 + threadIdx.x % 4 * 2 + n % 2, k));
        c[n / 2 * 4 + n % 2] += rows[0][k] * term;
        c[n / 2 * 4 + n % 2 + 2] += rows[1][k] * term;
      }
  }

  template <bool BFLOAT> static void add(float *c, descriptor a, descriptor b) {
    int row = threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4;
    multiply<BFLOAT>(
        c, [&](int below, int k) { return a.element(row + 8 * below, k); },
        [&](int column, int k) { return b.element(column, k); });
  }

  template <bool BFLOAT> static void add(float *c, const uint32_t *a, descriptor b) {
    const fragments *lanes = exchange(fragments{{a[0], a[1], a[2], a[3]}});
    multiply<BFLOAT>(
        c, [&](int below, int k) { return (uint16_t)(fragments::of_a(lanes, below, k / 2) >> k % 2 * 16); },
        [&](int column, int k) { return b.transposed(column, k); });
  }
};

// The types of elements, their operations, and loads and stores.
#pragma once

#define PLIANT_KERNEL
#include "cuda/kernels/arch/scalar.cuh"

#include "base/half.h"
#include "sym/scalar_ops.h"

#define UNROLLED(...) _Pragma("unroll") for (__VA_ARGS__)
#define ROLLED(...) _Pragma("unroll 1") for (__VA_ARGS__)

#define DEFINE_OP(NAME, Result, value) \
  template <class T> INLINE Result op_##NAME(T a, T b = 0) { return (void)b, (Result)(value); }
#define FLOAT_OP(NAME, arity, value) DEFINE_OP(NAME, T, value)
#define INT_OP(NAME, arity, value) DEFINE_OP(NAME, int64_t, value)
FLOAT_OPS(FLOAT_OP)
FLOAT_TESTS(INT_OP)
INT_OPS(INT_OP)

// With no detour through double.
INLINE int64_t float_to_int(float x) {
  return fabs(x) < 0x1p63F ? (int64_t)x : -9223372036854775807 - 1;
}

#if LEVEL < 80
INLINE uint32_t round_to_halves(float a, float b) {
  return round_to_half(a) | (uint32_t)round_to_half(b) << 16;
}
INLINE uint32_t round_to_bfloats(float a, float b) {
  return bfloat_from_float(a) | (uint32_t)bfloat_from_float(b) << 16;
}
INLINE float least_or_nan(float a, float b) { return op_MIN(a, b); }
INLINE float greatest_or_nan(float a, float b) { return op_MAX(a, b); }
#endif

#if LEVEL < 86
INLINE float within(float x, float limit) { return fminf(fmaxf(x, -limit), limit); }
#endif

// Faster forms, for values that will be rounded to 16 bits.
constexpr float LOG2_E = 1.44269504F;

INLINE float rough_MIN(float a, float b) { return least_or_nan(a, b); }
INLINE float rough_MAX(float a, float b) { return greatest_or_nan(a, b); }
INLINE float rough_DIV(float a, float b) { return a * approximate_rcp(b); }
INLINE float rough_SQRT(float a) { return approximate_sqrt(a); }
INLINE float rough_SIN(float a) { return approximate_sin(a); }
INLINE float rough_COS(float a) { return approximate_cos(a); }
INLINE float rough_EXP(float a) { return approximate_ex2(a * LOG2_E); }
INLINE float rough_SIGMOID(float a) { return approximate_rcp(1 + approximate_ex2(a * -LOG2_E)); }

INLINE float rough_TANH(float a) {
  return fabs(a) < 0x1p-8F
             ? a
             : fmaf(approximate_rcp(1 + approximate_ex2(a * (2 * LOG2_E))), -2.0F, 1.0F);
}

// The polynomial is a fit of log2(erfc), weighted so that the error here is under 1e-6.
INLINE float rough_one_plus_erf(float a) {
  float x = fabs(a), p = fmaf(x, -0.00294415862F, 0.029590046F);
  p = fmaf(fmaf(fmaf(p, x, -0.148665637F), x, -0.918509364F), x, -1.62788904F);
  float tail = approximate_ex2(p * x);
  return a < 0 ? tail : 2 - tail;
}

// saturate() of half.h with no branch. The product is lost in rounding, unless x is not finite.
INLINE float clamp_finite(float x, float limit) { return fmaf(x, 0x1p-126F, within(x, limit)); }

// How an element is stored, and what it is computed as.
#define ELEMENT(name, Stored, Wide, widened)                       \
  struct name {                                                    \
    typedef Stored stored;                                         \
    typedef Wide wide;                                             \
    static constexpr bool IS_HALF = false;                         \
    static INLINE Wide widen(Stored x) { return (Wide)(widened); } \
  };
#define HALF_ELEMENT(name, widened, round_both, limited)                                     \
  struct name {                                                                              \
    typedef uint16_t stored;                                                                 \
    typedef float wide;                                                                      \
    static constexpr bool IS_HALF = true;                                                    \
    static INLINE float widen(uint16_t x) { return widened(x); }                             \
    static INLINE float limit(float x) { return limited; }                                   \
    static INLINE uint32_t join(float a, float b) { return round_both(limit(a), limit(b)); } \
  };
ELEMENT(as_float32, float, float, x)
ELEMENT(as_float64, double, double, x)
HALF_ELEMENT(as_float16, widen_half, round_to_halves, x)
HALF_ELEMENT(as_bfloat16, bfloat_to_float, round_to_bfloats, x)
HALF_ELEMENT(as_saturating_float16, widen_half, round_to_halves, clamp_finite(x, HALF_LARGEST))
HALF_ELEMENT(as_saturating_bfloat16, bfloat_to_float, round_to_bfloats,
             clamp_finite(x, BFLOAT_LARGEST))
ELEMENT(as_bool, uint8_t, int64_t, x != 0)
ELEMENT(as_int8, int8_t, int64_t, x)
ELEMENT(as_int16, int16_t, int64_t, x)
ELEMENT(as_int32, int32_t, int64_t, x)
ELEMENT(as_int64, int64_t, int64_t, x)
ELEMENT(as_uint8, uint8_t, int64_t, x)
ELEMENT(as_uint16, uint16_t, int64_t, x)
ELEMENT(as_uint32, uint32_t, int64_t, x)
ELEMENT(as_uint64, uint64_t, int64_t, x)

// N elements that move as one, or as few, 16-byte accesses.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) pack {
  T at[N];
};

template <class E> INLINE typename E::stored *element(int64_t buffer, int64_t address) {
  return (typename E::stored *)global_pointer(buffer) + address;
}

// N elements as they were loaded. Small ones stay in whole words, since parting them would wait for
// the load.
template <class E, int N,
          bool IN_WORDS = (sizeof(typename E::stored) < 4 && sizeof(typename E::stored) * N >= 4)>
struct loaded {
  pack<typename E::stored, N> raw;
  INLINE typename E::wide operator[](int k) const { return E::widen(raw.at[k]); }
};

template <class E, int N> struct loaded<E, N, true> {
  enum { EACH = 4 / sizeof(typename E::stored) };
  pack<uint32_t, N / EACH> raw;
  INLINE typename E::wide operator[](int k) const {
    return E::widen((typename E::stored)(raw.at[k / EACH] >> k % EACH * (32 / EACH)));
  }
};

template <class E, int N>
INLINE loaded<E, N> load(int64_t buffer, int64_t address, bool inside = true) {
  loaded<E, N> result = {};
  if (inside) result.raw = *(const decltype(result.raw) *)element<E>(buffer, address);
  return result;
}

template <class T> INLINE void store_pack(void *to, const T &raw, bool wanted) {
  if constexpr (sizeof raw < 16) {
    if (wanted) *(T *)to = raw;
  } else {
    uint32_t words[sizeof raw / 4];
    memcpy(words, &raw, sizeof raw);
    UNROLLED(int k = 0; k < sizeof raw / 16; k++)
      store_16_bytes((char *)to + 16 * k, words + 4 * k, wanted);
  }
}

// To global memory.
template <class E, int N>
INLINE void save(void *to, const typename E::wide *values, bool wanted = true) {
  if constexpr (!E::IS_HALF) {
    pack<typename E::stored, N> raw;
    UNROLLED(int k = 0; k < N; k++) raw.at[k] = (typename E::stored)values[k];
    store_pack(to, raw, wanted);
  } else if constexpr (N == 1) {
    if (wanted) *(uint16_t *)to = (uint16_t)E::join(values[0], 0);
  } else {
    pack<uint32_t, N / 2> raw;
    UNROLLED(int k = 0; k < N / 2; k++) raw.at[k] = E::join(values[2 * k], values[2 * k + 1]);
    store_pack(to, raw, wanted);
  }
}

INLINE double double_from_bits(int64_t bits) {
  double x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

INLINE float minus_infinity() { return float_from_bits(0xFF800000); }

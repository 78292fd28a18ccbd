// float32 functions with no branches or tables, so that loops over them vectorise.
// Each is within a few units in the last place, or if it is rough within a part in 5,000. tests/cpu
// measures that.
#ifndef PLIANT_CPU_SIMD_MATH_H
#define PLIANT_CPU_SIMD_MATH_H

#include <math.h>

#include "cpu/simd/set.h"

// Adding this rounds a small float to an integer, which is left in the low bits.
#define ROUNDER 12582912.0F

// e^r - 1 for |r| <= ln(2) / 2, by Taylor's series.
ALWAYS_INLINE float small_expm1(float r) {
  float p = 1.0F / 5040;
  p = p * r + 1.0F / 720;
  p = p * r + 1.0F / 120;
  p = p * r + 1.0F / 24;
  p = p * r + 1.0F / 6;
  p = p * r + 0.5F;
  return p * (r * r) + r;
}

// Splits x into n * ln(2) + r. ln(2) is in two parts, the first short enough to multiply exactly.
ALWAYS_INLINE float reduce_by_ln2(float x, int32_t *n) {
  float shifted = x * 1.44269504F + ROUNDER, whole = shifted - ROUNDER;
  *n = (int32_t)(float_bits(shifted) - float_bits(ROUNDER));
  return x - whole * 0.693359375F + whole * 2.12194440e-4F;
}

ALWAYS_INLINE float power_of_two(int32_t n) { return float_from_bits((uint32_t)(n + 127) << 23); }

// Results below the least normal float are 0: making subnormals is a hundred times slower.
ALWAYS_INLINE float fast_exp(float x) {
  int32_t n;
  float inside = x < -87.33F ? 0 : x;
  inside = inside > 89 ? 89 : inside;
  float value = small_expm1(reduce_by_ln2(inside, &n)) + 1;
  value = value * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
  return x < -87.33F ? 0 : value;
}

// 2^x for x up to 127, in few steps: a fitted polynomial, and a power whose bits are all 0 if x is
// too low.
ALWAYS_INLINE float small_exp2(float x, bool rough) {
  x = x < -127 ? -127 : x;
  float shifted = x + (ROUNDER + 127), r = x - (shifted - (ROUNDER + 127));
  float p = rough ? 0.0550090217F : (0.00132647387F * r + 0.00967151667F) * r + 0.0555073375F;
  p = p * r + (rough ? 0.242211312F : 0.24022242F);
  p = p * r + (rough ? 0.693282956F : 0.693146978F);
  return (p * r + 1) * float_from_bits(float_bits(shifted) << 23);
}

ALWAYS_INLINE float exp_below_one(float x) { return small_exp2(x * (float)M_LOG2E, false); }

ALWAYS_INLINE float rough_sigmoid(float x) {
  float tail = small_exp2(fabsf(x) * (float)-M_LOG2E, true);
  return (x < 0 ? tail : 1) / (1 + tail);
}

ALWAYS_INLINE float fast_tanh(float x) {
  int32_t n;
  float twice = 2 * fabsf(x);
  float fraction = small_expm1(reduce_by_ln2(twice > 40 ? 40 : twice, &n)), scale = power_of_two(n);
  float e = fraction * scale + (scale - 1);
  return copysignf(e / (e + 2), x);
}

// x is 2^n * (1 + f), with 1 + f from sqrt(1/2) to sqrt(2). With s = f / (2 + f), the logarithm of
// that is 2 * atanh(s), by its series.
ALWAYS_INLINE float fast_log(float x) {
  bool is_tiny = x < 0x1p-126F;
  uint32_t bits = float_bits(is_tiny ? x * 0x1p23F : x),
           shifted = bits - float_bits((float)M_SQRT1_2);
  float n = (float)((int32_t)shifted >> 23) - (is_tiny ? 23.0F : 0),
        f = float_from_bits(bits - (shifted & 0xFF800000U)) - 1;
  float s = f / (2 + f), z = s * s, half_square = 0.5F * f * f;
  float rest = z * (2.0F / 3 + z * (2.0F / 5 + z * (2.0F / 7 + z * (2.0F / 9))));
  float value =
      n * 0.693359375F + (f - (half_square - (s * (half_square + rest) - n * 2.12194440e-4F)));
  value = x == 0 ? -INFINITY : value;
  value = x < INFINITY ? value : x;
  return x < 0 ? NAN : value;
}

// What rounding 1 + x loses is added back.
ALWAYS_INLINE float fast_log1p(float x) {
  float whole = 1 + x, lost = (x - (whole - 1)) / whole;
  float value = fast_log(whole) + (fabsf(lost) < 1 ? lost : 0);
  return whole == 1 ? x : value;
}

// Near 0, x times a polynomial in x^2. Further out, 1 - e^(a polynomial in |x|).
// Both are least-squares fits at Chebyshev points.
ALWAYS_INLINE float fast_erf(float x) {
  float a = fabsf(x) > 4 ? 4 : fabsf(x), s = a * a;
  float near = 7.88249712e-05F;
  near = near * s - 0.0008018855F;
  near = near * s + 0.00518931194F;
  near = near * s - 0.0268543288F;
  near = near * s + 0.112835975F;
  near = near * s - 0.376126269F;
  near = near * s + 1.12837917F;
  float far = 0.000167904428F;
  far = far * a - 0.00277249406F;
  far = far * a + 0.0211605091F;
  far = far * a - 0.101737128F;
  far = far * a - 0.639672055F;
  far = far * a - 1.12619771F;
  far = far * a - 0.000554553116F;
  int32_t n;
  float tail = small_expm1(reduce_by_ln2(a < 1 ? -1 : far, &n)) + 1;
  return copysignf(a < 1 ? near * a : 1 - tail * power_of_two(n), x);
}

// What a GELU needs. The polynomial is a fit of log2(erfc), and the error is absolute, as that of
// the sum would be.
ALWAYS_INLINE float one_plus_erf(float x, bool rough) {
  float a = fabsf(x);
  float p =
      rough ? -0.00203170326F
            : ((-3.12566222e-05F * a + 0.000341283743F) * a - 0.00118827162F) * a - 0.00120900516F;
  p = p * a + (rough ? 0.0255665853F : 0.028584393F);
  p = p * a - (rough ? 0.143191869F : 0.14861057F);
  p = p * a - (rough ? 0.921160044F : 0.918393643F);
  p = p * a - (rough ? 1.62752836F : 1.62790988F);
  float tail = small_exp2(p * a, rough);
  return x < 0 ? tail : 2 - tail;
}

// Up to the first, three fused products reduce an angle exactly enough, and up to the second,
// float64 does. Larger ones go to the C library.
#if defined(__FMA__) || defined(__aarch64__)
#define LARGEST_SMALL_ANGLE 0x1p17F
#else
#define LARGEST_SMALL_ANGLE 0.0F
#endif
#define LARGEST_FAST_ANGLE 1e8F

// Each splits x into n * pi / 2 + r, and gives the low bits of n.
ALWAYS_INLINE float reduce_small_angle(float x, uint32_t *n) {
  if (LARGEST_SMALL_ANGLE == 0) return *n = 0, x;
  float shifted = fmaf(x, (float)M_2_PI, ROUNDER), whole = shifted - ROUNDER;
  *n = float_bits(shifted);
  return fmaf(whole, 1.71512451e-15F, fmaf(whole, 4.37113883e-8F, fmaf(whole, -1.57079637F, x)));
}

ALWAYS_INLINE float reduce_large_angle(float x, uint32_t *n) {
  double whole = ((double)x * M_2_PI + 0x1.8p52) - 0x1.8p52;
  *n = (uint32_t)(int32_t)(fabs(whole) < 2e9 ? whole : 0);
  return (float)((double)x - whole * 1.5707963109016418 - whole * 1.5893254773528196e-8);
}

// sin(x + quarter_turns * pi / 2). For a small angle, `may_be_large` changes only the cost.
ALWAYS_INLINE float fast_sine(float x, uint32_t quarter_turns, bool may_be_large) {
  uint32_t small_turns, large_turns;
  float small = reduce_small_angle(x, &small_turns), large = reduce_large_angle(x, &large_turns);
  bool is_large = may_be_large && fabsf(x) > LARGEST_SMALL_ANGLE;
  float r = is_large ? large : small, s = r * r;
  uint32_t quadrant = (is_large ? large_turns : small_turns) + quarter_turns;
  float sine =
      r + r * s * (-1.0F / 6 + s * (1.0F / 120 + s * (-1.0F / 5040 + s * (1.0F / 362880))));
  float cosine =
      1 +
      s * (-0.5F + s * (1.0F / 24 + s * (-1.0F / 720 + s * (1.0F / 40320 - s * (1.0F / 3628800)))));
  return float_from_bits(float_bits(quadrant & 1 ? cosine : sine) ^ (quadrant & 2) << 30);
}

// sin(x + half_turns * pi). Its error is absolute, and grows by that of x itself.
ALWAYS_INLINE float rough_sine(float x, float half_turns) {
  float turns = x * (float)M_1_PI + half_turns, whole = turns + ROUNDER;
  // Beyond 2^22, rounding leaves more than a half.
  float r = turns - (whole - ROUNDER);
  r = r > 0.5F ? 0.5F : r;
  r = r < -0.5F ? -0.5F : r;
  float s = r * r,
        sine = r * (3.1415897F + s * (-5.16736778F + s * (2.54360451F - s * 0.558394673F)));
  return float_from_bits(float_bits(sine) ^ float_bits(whole) << 31);
}

#endif

// Conversions for float16 and bfloat16, rounding to nearest even.
// This file is also compiled into CUDA kernels, so it includes nothing there.
#ifndef PLIANT_BASE_HALF_H
#define PLIANT_BASE_HALF_H

#ifndef PLIANT_KERNEL
#include <stdint.h>
#include <string.h>
#endif

static inline uint32_t float_bits(float x) {
  uint32_t bits;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}

static inline float float_from_bits(uint32_t bits) {
  float x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

static inline float half_to_float(uint16_t h) {
  uint32_t magnitude = (uint32_t)(h & 0x7FFF) << 13;
  // Scaling by 2^112 moves the exponent's bias, and normalises subnormals on the way.
  uint32_t bits = (h & 0x7C00) == 0x7C00
                      ? magnitude | 0x7F800000
                      : float_bits(float_from_bits(magnitude) * float_from_bits(0x77800000));
  return float_from_bits(bits | (uint32_t)(h & 0x8000) << 16);
}

static inline uint16_t half_from_float(float x) {
  uint32_t sign = float_bits(x) >> 16 & 0x8000, bits = float_bits(x) & 0x7FFFFFFF;
  if (bits >= 0x47800000) return (uint16_t)(sign | (bits > 0x7F800000 ? 0x7E00 : 0x7C00));
  // Adding 0.5 leaves a subnormal's rounded digits at the bottom of the mantissa.
  if (bits < 0x38800000)
    return (uint16_t)(sign | (float_bits(float_from_bits(bits) + 0.5F) - 0x3F000000));
  return (uint16_t)(sign | (bits - 0x38000000 + 0xFFF + (bits >> 13 & 1)) >> 13);
}

static inline float bfloat_to_float(uint16_t h) { return float_from_bits((uint32_t)h << 16); }

static inline uint16_t bfloat_from_float(float x) {
  uint32_t bits = float_bits(x);
  if ((bits & 0x7FFFFFFF) > 0x7F800000) return (uint16_t)(bits >> 16 | 0x40);
  return (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

// Keeps a finite value finite, where `limit` is the largest of a narrower type.
static inline float saturate(float x, float limit) {
  uint32_t bits = float_bits(x) & 0x7FFFFFFF;
  return bits > float_bits(limit) && bits < 0x7F800000 ? (x < 0 ? -limit : limit) : x;
}

#define HALF_LARGEST 65504.0F
#define BFLOAT_LARGEST 3.38953139e38F

#endif

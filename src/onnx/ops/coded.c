#include "onnx/ops/coded.h"

#include <math.h>

// Codes are those of a positive number. Formats whose `nan` is the sign bit have no -0.
typedef struct {
  int mantissa, bias, largest, infinity, nan;
} float_format;

static float_format format_of(dtype type) {
  switch (type) {
  case DTYPE_E4M3FN: return (float_format){3, 7, 0x7E, 0, 0x7F};
  case DTYPE_E4M3FNUZ: return (float_format){3, 8, 0x7F, 0, 0x80};
  case DTYPE_E5M2: return (float_format){2, 15, 0x7B, 0x7C, 0x7E};
  case DTYPE_E5M2FNUZ: return (float_format){2, 16, 0x7F, 0, 0x80};
  default: return (float_format){1, 1, 7};
  }
}

bool coded_integer_range(dtype type, int64_t *least, int64_t *greatest) {
  int bits = dtype_coded_bits(type);
  if (dtype_is_float(type) || bits == 8 || type == DTYPE_E2M1) return false;
  *least = type == DTYPE_I4 ? -8 : type == DTYPE_I2 ? -2 : dtype_least(type);
  *greatest = bits ? *least + (1 << bits) - 1 : dtype_greatest(type);
  return true;
}

// x * 2^exponent, for an exponent of this many bits.
static sym shifted_up(sym x, sym exponent, int bits) {
  for (int k = 0; k < bits; k++)
    x = sym_select(bits_of(exponent, k, 1), times(x, ldexp(1, 1 << k)), x);
  return x;
}

// Halves x until it is below 2, fewer than 2^bits times, and returns how often.
static sym shifted_down(sym *x, int bits) {
  sym exponent = sym_int((*x)->pool, 0);
  for (int step = 1 << (bits - 1); step; step /= 2) {
    sym large = sym_le(sym_like(*x, ldexp(1, step)), *x);
    exponent = sym_add(exponent, sym_scale(large, step));
    *x = sym_select(large, times(*x, ldexp(1, -step)), *x);
  }
  return exponent;
}

static sym read_float(sym code, int bits, float_format f) {
  int width = bits - 1 - f.mantissa;
  sym magnitude = bits_of(code, 0, bits - 1), exponent = bits_of(code, f.mantissa, width);
  sym normal = is_above(exponent, 0);
  sym digits = sym_add(bits_of(code, 0, f.mantissa), sym_scale(normal, 1 << f.mantissa));
  sym x = shifted_up(times(as_float(digits), ldexp(1, 1 - f.bias - f.mantissa)),
                     sym_sub(exponent, normal), width);
  x = or_else(is_below(magnitude, f.largest + 1), x, NAN);
  if (f.infinity) x = or_else(sym_not(is_exactly(magnitude, f.infinity)), x, INFINITY);
  x = sym_select(bits_of(code, bits - 1, 1), call(OP_NEG, x), x);
  return f.nan == 0x80 ? or_else(sym_not(is_exactly(code, f.nan)), x, NAN) : x;
}

sym coded_read(sym element, dtype type) {
  int bits = dtype_coded_bits(type);
  int64_t least, greatest;
  if (!bits) return element;
  if (coded_integer_range(type, &least, &greatest))
    return sym_offset(bits_of(sym_offset(element, -least), 0, bits), least);
  if (type != DTYPE_E8M0) return read_float(element, bits, format_of(type));
  sym power = shifted_up(sym_like(as_double(element), 0x1p-127), element, 8);
  return as_float(or_else(is_below(element, 255), power, NAN));
}

static sym write_float(sym x, int bits, float_format f, bool saturate) {
  sym scaled = times(sym_min(call(OP_ABS, x), sym_like(x, 0x1p17)), ldexp(1, f.bias - 1));
  sym exponent = shifted_down(&scaled, 6);
  sym code = sym_add(sym_scale(exponent, 1 << f.mantissa),
                     whole(OP_ROUND, times(scaled, 1 << f.mantissa)));
  int too_large = saturate || !f.nan ? f.largest : f.infinity ? f.infinity : f.nan;
  code = or_else(is_below(code, f.largest + 1), code, too_large);
  sym negative = sym_or(is_below(x, 0), is_below(over(sym_like(x, 1), x), 0));
  if (f.nan == 0x80) negative = sym_and(negative, is_above(code, 0));
  code = sym_or(code, sym_scale(negative, 1 << (bits - 1)));
  return or_else(sym_eq(x, x), code, f.nan ? f.nan : 1 << (bits - 1));
}

static sym write_power_of_two(const op_context *c, sym x, bool saturate) {
  static const char *const modes[] = {"up", "down", "nearest", NULL};
  int mode = op_choice(c, "round_mode", modes);
  sym scaled = times(sym_min(call(OP_ABS, as_double(x)), sym_like(as_double(x), 0x1p128)), 0x1p127);
  sym code = shifted_down(&scaled, 8);
  if (mode != 1) code = sym_add(code, mode ? sym_not(is_below(scaled, 1.5)) : is_above(scaled, 1));
  code = saturate ? between(code, 0, 254)
                  : or_else(sym_not(is_below(scaled, 1)), between(code, 0, 255), 255);
  return or_else(sym_eq(x, x), code, 255);
}

sym coded_write(const op_context *c, sym number, dtype type) {
  int bits = dtype_coded_bits(type);
  int64_t least, greatest;
  if (!bits) return op_convert(number, number->type, type);
  if (coded_integer_range(type, &least, &greatest))
    return bits_of(sym_cast(number, DTYPE_I64), 0, bits);
  if (number->type == DTYPE_I64) number = as_double(number);
  bool saturate = op_int(c, "saturate", 1);
  return type == DTYPE_E8M0 ? write_power_of_two(c, number, saturate)
                            : write_float(number, bits, format_of(type), saturate);
}

// The element types of tensors, and single values.
#ifndef PLIANT_BASE_DTYPE_H
#define PLIANT_BASE_DTYPE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// X(NAME, its number in ONNX, name, C type, how it widens, how it narrows)
#define FLOAT_DTYPES(X)                                           \
  X(F32, 1, "float32", float, , (float))                          \
  X(F16, 10, "float16", uint16_t, half_to_float, half_from_float) \
  X(F64, 11, "float64", double, , )                               \
  X(BF16, 16, "bfloat16", uint16_t, bfloat_to_float, bfloat_from_float)
#define INT_DTYPES(X)                           \
  X(U8, 2, "uint8", uint8_t, , (uint8_t))       \
  X(I8, 3, "int8", int8_t, (int64_t), (int8_t)) \
  X(U16, 4, "uint16", uint16_t, , (uint16_t))   \
  X(I16, 5, "int16", int16_t, , (int16_t))      \
  X(I32, 6, "int32", int32_t, , (int32_t))      \
  X(I64, 7, "int64", int64_t, , )               \
  X(BOOL, 9, "bool", uint8_t, !!, (uint8_t))    \
  X(U32, 12, "uint32", uint32_t, , (uint32_t))  \
  X(U64, 13, "uint64", uint64_t, (int64_t), (uint64_t))

// Types of 8 bits or fewer, which are held as their bits, one element to a byte. Only the importer
// tells them from uint8. X(NAME, its number in ONNX, name, bits)
#define CODED_DTYPES(X)                \
  X(E4M3FN, 17, "float8e4m3fn", 8)     \
  X(E4M3FNUZ, 18, "float8e4m3fnuz", 8) \
  X(E5M2, 19, "float8e5m2", 8)         \
  X(E5M2FNUZ, 20, "float8e5m2fnuz", 8) \
  X(U4, 21, "uint4", 4)                \
  X(I4, 22, "int4", 4)                 \
  X(E2M1, 23, "float4e2m1", 4)         \
  X(E8M0, 24, "float8e8m0", 8)         \
  X(U2, 25, "uint2", 2)                \
  X(I2, 26, "int2", 2)

typedef enum {
  DTYPE_NONE = 0,
  DTYPE_UNKNOWN = 255,
#define X(NAME, number, ...) DTYPE_##NAME = (number),
  FLOAT_DTYPES(X) INT_DTYPES(X) CODED_DTYPES(X)
#undef X
} dtype;

// The most axes that a tensor may have.
enum { MAX_RANK = 12 };

// Integers and bools are in `i`. Floats of any width are in `f`.
typedef union {
  int64_t i;
  double f;
} scalar;

// Keeps the number of an ONNX type that pliant lacks, so that an error can name it.
dtype dtype_from_number(uint64_t number);
// 0 for a number that is not one of the types above.
size_t dtype_size(dtype type);
// Also names the ONNX types that pliant lacks.
const char *dtype_name(dtype type);
bool dtype_is_float(dtype type);
// The bits of a coded type, and 0 for any other.
int dtype_coded_bits(dtype type);
// The type that arithmetic on `type` is done in: I64, F32 or F64.
dtype dtype_widened(dtype type);
// The range of an integer type once widened. uint64 keeps its bits, so it spans all of int64.
int64_t dtype_least(dtype type);
int64_t dtype_greatest(dtype type);

// `data` need not be aligned.
scalar dtype_load(dtype type, const void *data, int64_t index);
void dtype_store(dtype type, void *data, int64_t index, scalar value);

#endif

// The inner loops. simd/*.c are compiled once for each instruction set.
#ifndef PLIANT_CPU_SIMD_H
#define PLIANT_CPU_SIMD_H

#include "ir/ir.h"

// Vector code works on whole runs of this many elements, and may compute past the end of a row.
enum { LANES = 16 };

// Rows of I64, F32 or F64 values. The run at column c of row r starts at data[r * pitch + (c &
// mask)], so a mask of 0 repeats one run along the row, and a pitch of 0 repeats one row.
typedef struct {
  void *data;
  int64_t pitch, mask;
} lanes;

typedef void lanes_function(lanes out, const lanes *in, int64_t rows, int64_t columns);

// Adds the product of up to `height` rows of A and a panel of B to a block of C. Row r of A is
// made of `taps` runs of `inner` floats, which start at rows[tap * tap_pitch + r] + offset.
// The panel has one row, of the kernel's width, for each of those floats.
typedef struct {
  const float *const *rows;
  int64_t tap_pitch, taps, inner, offset;
  const float *panel;
  // Each step starts to fetch the cache line this many bytes past its row of the panel, and the
  // next one of `lines` unless that is NULL.
  int64_t ahead;
  const void *const *lines;
  float *c;
  int64_t c_pitch;
  bool accumulate;
} matrix_block;

typedef struct {
  int width, height;
  // multiply[k] takes k + 1 rows.
  void (*const *multiply)(const matrix_block *block);
} matrix_kernel;

typedef struct {
  const char *name;
  // `from` is the type of the first argument; for a select, that of the others.
  lanes_function *(*operation)(scalar_op op, dtype from, dtype to);
  // Normalises in place. The row has room up to a multiple of LANES.
  void (*normalize)(ir_norm norm, float epsilon, float *row, int64_t length);
  // The kernel that wastes least on a matrix with this many columns.
  const matrix_kernel *(*matrix)(int64_t columns);
} simd;

extern const simd simd_plain, simd_avx2, simd_avx512;

#endif

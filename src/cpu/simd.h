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

// Cache lines to fetch while a product runs.
typedef struct {
  const void *const *next, *const *end;
} line_list;

// Rows of floats that lie `pitch` apart.
typedef struct {
  float *data;
  int64_t pitch;
} matrix;

// c = the sums + first + second, each where it has data, and then clamped if `clamps`.
typedef struct {
  matrix c, first, second;
  bool clamps;
  float least, most;
} destination;

// The product of rows of A and a panel of B. Row r of A is made of `taps` runs of `inner` floats,
// `step` apart, which start at rows[tap * tap_pitch + r] + offset. The panel has one row, of the
// kernel's width, for each of those floats.
typedef struct {
  const float *const *rows;
  int64_t tap_pitch, taps, inner, step, offset;
  const float *panel;
  destination to;
  // Each step starts to fetch the cache line at `ahead`, which then moves on.
  const char *ahead;
  int64_t ahead_step;
  line_list lines;
} matrix_block;

// Under all but the first, each float of A and B is really a pair of bfloat16.
typedef enum { MATRIX_FLOAT, MATRIX_BF16, MATRIX_EMULATED_BF16, MATRIX_AMX } matrix_math;

// For AMX, `inner` is a multiple of the first, and `taps` times `inner` is at most the second.
enum { AMX_TERMS = 16, AMX_MOST_TERMS = 256 };
// Older compilers come with assemblers that lack its instructions.
#if __GNUC__ >= 11 || __clang_major__ >= 12
#define CAN_BUILD_AMX 1
#else
#define CAN_BUILD_AMX 0
#endif

typedef struct {
  int width, height;
  // A panel holds this many neighbouring terms side by side for each column. `inner` must be a
  // multiple of it, and `step` must be 1 if it is more than 1.
  int terms;
  matrix_math math;
  // multiply[k] takes `strips` times k + 1 rows, and moves the block past them. For AMX there is
  // only multiply[0].
  void (*const *multiply)(matrix_block *block, int64_t strips);
} matrix_kernel;

// out[i] = the sum over j of weights[i * count + j] * in[j], for rows of `length` floats. With
// fewer outputs than `count`, and whole vectors, it returns bit i if output i lost most of its
// digits all along the row, and MIX_NOT_FINITE if anything is not finite.
typedef unsigned mixer(const float *weights, const float *const *in, matrix out, int64_t length);
enum { MIX_NOT_FINITE = 1 << 8 };

// Row r combines the rows at rows[tap * tap_pitch + r] + offset, each times row `tap` of
// `weights` if that has data. Rows have at least LANES floats.
typedef struct {
  scalar_op op; // OP_ADD or OP_MAX
  const float *const *rows;
  int64_t tap_pitch, taps, offset;
  matrix weights;
  destination to;
} window_block;

// A softmax down each of `width` columns, whose rows come a block at a time.
typedef struct {
  int64_t width; // a multiple of LANES
  float *peaks, *totals;
  float *sums; // `channels` rows of what has been weighted so far
  int64_t channels;
} running_softmax;

typedef struct {
  const char *name;
  // `from` is the type of the first argument; for a select, that of the others.
  lanes_function *(*operation)(scalar_op op, dtype from, dtype to);
  // outer(inner(a, b), c) on float32, or with `swapped` outer(c, inner(a, b)). NULL if it has none.
  lanes_function *(*pair)(scalar_op outer, scalar_op inner, bool swapped);
  // Normalises in place. The row has room up to a multiple of LANES.
  void (*normalize)(ir_norm norm, float epsilon, float *row, int64_t length);
  // Turns scores into weights, relative to the peaks so far, and rescales what has been summed.
  void (*weigh)(const running_softmax *softmax, float *scores, int64_t rows);
  // The kernel that wastes least on a matrix with this many columns, of those whose `terms` divide
  // `inner`.
  const matrix_kernel *(*matrix)(matrix_math math, int64_t columns, int64_t inner);
  void (*to_bfloat)(uint16_t *to, const float *from, int64_t count);
  // Rounds to bfloat16, and makes a row of pairs of every two rows, then zeros up to a multiple of
  // AMX_TERMS. It may work in place.
  void (*pair_rows)(matrix to, matrix from, int64_t rows, int64_t columns);
  mixer *(*mixer)(int outputs, int count);
  void (*window)(const window_block *block, int64_t rows, int64_t columns);
  // `from` has these rows and columns.
  void (*transpose)(matrix to, matrix from, int64_t rows, int64_t columns);
} simd;

// The set that every CPU of the architecture has.
#ifdef __aarch64__
#define SIMD_BASE simd_neon
#else
#define SIMD_BASE simd_plain
#endif

extern const simd SIMD_BASE, simd_avx2, simd_avx512;

#endif

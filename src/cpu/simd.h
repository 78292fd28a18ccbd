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

// These go by address. A copy would load two fields at once that were stored apart, and so wait
// until the whole tile before them has been stored.
typedef void lanes_function(const lanes *result, const lanes *const *operands, int64_t rows,
                            int64_t columns);

// Cache lines to fetch while a product runs.
typedef struct {
  const void *const *next, *const *end;
} line_list;

// Rows of floats that lie `pitch` apart.
typedef struct {
  float *data;
  int64_t pitch;
} matrix;

typedef struct {
  uint16_t *data;
  int64_t pitch;
} bfloat_matrix;

// c = the sums + first + second, each where it has data, and then clamped if `clamps`. With
// `is_far`, c and second may not be in the cache.
typedef struct {
  matrix c, first, second;
  bool clamps, is_far;
  float least, most;
} destination;

// AMX multiplies this many rows at a time, by up to this many pairs of terms.
enum { AMX_ROWS = 32, AMX_TERMS = 16 };

// Starts zeroed but for the scratch. The thread must call `end_amx` once it is done with one.
typedef struct {
  void *scratch;   // aligned to 64 bytes
  int step, width; // that the tiles are shaped for
} amx_state;

static inline int64_t amx_scratch_bytes(int64_t taps, int64_t inner) {
  return round_up(2 * taps * (int64_t)sizeof(matrix), 64) +
         4 * taps * AMX_ROWS * round_up(inner, LANES);
}

// The product of rows of A and a panel of B. Row r of A is made of `taps` runs of `inner` floats,
// a positive `step` apart, which start at rows[tap * tap_pitch + r] + offset. The panel has one
// row, of the kernel's width, for each of those floats.
typedef struct {
  const float *const *rows;
  int64_t tap_pitch, taps, inner, step, offset;
  const float *panel;
  destination to;
  // Each step starts to fetch the cache line at `ahead`, which then moves on.
  const char *ahead;
  int64_t ahead_step;
  line_list lines;
  int64_t strip_lines; // how many of those each strip fetches: a burst would hold up its own loads
  // Only AMX has these. It takes several panels, whose sums lie side by side, and whole multiples
  // of AMX_ROWS in `to`. It has no `step`, `offset`, `second` or clamp.
  int64_t panels;
  amx_state *amx;
} matrix_block;

// Under all but the first, each float of A and B is really a pair of bfloat16.
typedef enum { MATRIX_FLOAT, MATRIX_BF16, MATRIX_EMULATED_BF16, MATRIX_AMX } matrix_math;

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

// Neighbouring rows of a window share all but `stride` of the `span` taps along its last axis.
// X(span, stride) for each such form that has a kernel.
#define WINDOW_SLIDES(X) X(3, 1) X(3, 2) X(5, 1) X(5, 2) X(7, 1)

// Row r combines the rows at rows[tap * tap_pitch + r * stride + k] + offset for k below `span`,
// each times row tap * span + k of `weights` if that has data. Rows have at least LANES floats.
typedef struct {
  scalar_op op;     // OP_ADD or OP_MAX
  int span, stride; // 1 and 1, or with weights one of WINDOW_SLIDES
  const float *const *rows;
  int64_t tap_pitch, taps, offset;
  matrix weights;
  destination to;
  bool in_bfloat; // whether the rows are. `offset` counts their numbers
} window_block;

// A softmax down each of `width` columns, whose rows come a block at a time.
typedef struct {
  int64_t width; // a multiple of LANES
  float *peaks, *totals;
  float *sums; // `channels` rows of what has been weighted so far
  int64_t channels;
  float scale;
} running_softmax;

typedef struct {
  const char *name;
  // `from` is the type of the first argument; for a select, that of the others.
  lanes_function *(*operation)(scalar_op op, dtype from, dtype to);
  // A quicker form on float32 that is good for a result in bfloat16, or NULL.
  lanes_function *(*rough_operation)(scalar_op op);
  // 1 + erf(a * b) on float32.
  lanes_function *(*one_plus_erf)(bool rough);
  // outer(inner(a, b), c) on float32, or with `swapped` outer(c, inner(a, b)). NULL if it has none.
  lanes_function *(*pair)(scalar_op outer, scalar_op inner, bool swapped);
  // Normalises in place. The row has room up to a multiple of LANES.
  void (*normalize)(ir_norm norm, float epsilon, float *row, int64_t length);
  // Each column's sum, and its squared distances from its mean, summed. Takes whole vectors, and
  // starts to fetch as many rows after these.
  void (*moments)(matrix x, int64_t rows, int64_t columns, float *sums, float *spreads);
  // Turns products into weights, relative to the peaks so far, and rescales what has been summed. A
  // score is the product times the scale, plus its row's addend.
  void (*weigh)(const running_softmax *softmax, float *products, const float *addends,
                int64_t rows);
  // The largest magnitude, or NaN if there is one. With `in_pairs`, of bfloat16, a little more.
  float (*largest)(matrix x, int64_t rows, int64_t columns, bool in_pairs);
  // The kernel that wastes least on a matrix with this many columns, of those whose `terms` divide
  // `inner`.
  const matrix_kernel *(*matrix)(matrix_math math, int64_t columns, int64_t inner);
  void (*end_amx)(void);
  void (*widen)(matrix to, bfloat_matrix from, int64_t rows, int64_t columns);
  void (*narrow)(bfloat_matrix to, matrix from, int64_t rows, int64_t columns);
  // Both make a row of pairs of every two rows. The first works in place, on an even number of rows
  // whose width is a multiple of LANES. The second pairs an odd row with zeros.
  void (*pair_weights)(float *weights, int64_t rows, int64_t width);
  void (*pair_rows)(float *to, bfloat_matrix from, int64_t rows, int64_t columns);
  mixer *(*mixer)(int outputs, int count);
  void (*window)(const window_block *block, int64_t rows, int64_t columns);
  // Rows have at least LANES floats.
  void (*copy)(matrix to, matrix from, int64_t rows, int64_t columns);
  // to[k] = from[places[k]], or 0 where the place is not below the limit.
  void (*gather)(float *to, const float *from, const int64_t *places, uint64_t limit,
                 int64_t count);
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

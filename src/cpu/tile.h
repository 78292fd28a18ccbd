// Runs fused element-wise code with no compiler at run time: each operation is one vector loop over
// a tile of rows and columns that stays in the first-level cache.
#ifndef PLIANT_CPU_TILE_H
#define PLIANT_CPU_TILE_H

#include <stdatomic.h>

#include "cpu/simd.h"
#include "plan/plan.h"

enum { TILE_ELEMENTS = 1024, MOST_STREAMS = 4 };

// Which of a tile's two axes a value varies with. One that varies by row alone is held as one row.
typedef enum { VARIES_NOT, VARIES_BY_COLUMN, VARIES_BY_ROW, VARIES_BY_BOTH } tile_form;

typedef enum {
  // These set a scalar: the value at the tile's first element.
  STEP_POSITION,
  STEP_ADD,
  STEP_MULTIPLY,
  STEP_SCALAR_APPLY,
  STEP_SCALAR_LOAD,
  STEP_SCALAR_CHECK,
  // These set a register.
  STEP_SPLAT,  // scalar args[0] everywhere
  STEP_SPREAD, // register args[0], which varies by row, along each row
  STEP_RAMP,   // the address itself
  STEP_APPLY,
  STEP_CHECK,
  STEP_LOAD,
  STEP_RESULT, // the caller's input
  // These take register args[0].
  STEP_STORE,
  STEP_EMIT, // to the caller's output
} step_kind;

// base + row * row_stride + column * column_stride, from scalars; or with `rows`, a register that
// varies by row, in place of the first two terms; or `each`, a register. Those not used are -1.
typedef struct {
  int base, row_stride, column_stride, rows, each;
  int limit; // the scalar that addresses must stay below
} tile_address;

typedef struct {
  step_kind kind;
  tile_form form;
  dtype type, from;
  scalar_op op;
  int target, args[3], count;
  int number;   // the axis, the site or the buffer
  int slot;     // the piece of the workspace that holds its register
  bool joined;  // an operation and the store after it: the result may go straight to its buffer
  bool narrows; // a store of float32 that may be rounded to bfloat16 by the quickest means
  bool stays;   // the same for every tile down the rows, so it is run only for the first
  bool emits;   // an operation whose result goes straight to the caller's output
  tile_address address;
  lanes_function *function;
} tile_step;

static inline bool tile_is_pass(const tile_step *step) {
  return step->kind == STEP_APPLY && step->form == VARIES_BY_BOTH;
}

typedef struct {
  int scalar, slot;
} tile_size;

typedef struct {
  const simd *set;
  int row_axis, column_axis;
  LIST(tile_size) sizes;  // scalars that are copied from the size table
  LIST(tile_step) splats; // registers that are the same for every tile
  LIST(tile_step) steps;
  int scalars, registers, slots;
  bool transposes; // some tensor is contiguous down the rows, so tiles should be squarer
  int passes;      // the operations on a whole tile
} tile_program;

// Compiles `stores`, and `emitted` if it is not NULL. `combine` merges a store with what is there.
tile_program *tile_compile(const simd *set, size_table *sizes, int row_axis, int column_axis,
                           const loop_store *stores, int store_count, scalar_op combine,
                           sym emitted);

// Bytes of a tensor that a later tile will load or store.
typedef struct {
  const char *start;
  int64_t size, share, done; // a share is fetched with each pass
} tile_stream;

// One thread's state for one program.
typedef struct {
  const tile_program *program;
  void *const *addresses;
  atomic_int *failed_site;
  scalar *scalars;
  lanes *registers;
  char *splats, *slots;
  bool looks_ahead; // set by a caller that goes through its tensors in order
  tile_stream streams[MOST_STREAMS];
} tile_machine;

// How much memory, aligned to 64 bytes, a machine needs.
size_t tile_workspace(const tile_program *program);
tile_machine tile_start(const tile_program *program, void *workspace, const scalar *sizes,
                        void *const *addresses, atomic_int *failed_site);

// Runs the program on a block of any size that starts at `position`, which has an entry per axis.
// `block` holds SYM_RESULT on the way in and the emitted value on the way out. Its rows are `pitch`
// elements apart, and have room up to a multiple of LANES. A second result starts in the second
// row.
void tile_run(tile_machine *m, const int64_t *position, int64_t rows, int64_t columns, void *block,
              int64_t pitch);

// Gives the rows that a program emits: in `block`, or where they lie if it only loads them.
lanes tile_values(tile_machine *m, const int64_t *position, int64_t rows, int64_t columns,
                  void *block, int64_t pitch);

// Lists up to `room` of the cache lines that running on that block would load or store.
int64_t tile_list_lines(tile_machine *m, const int64_t *position, int64_t rows, int64_t columns,
                        const void **lines, int64_t room);

#endif

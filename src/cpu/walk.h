// Lists where the rows of an operand start, for every tap of a window. A row that lies outside the
// bounds points to padding, so a convolution copies nothing.
#ifndef PLIANT_CPU_WALK_H
#define PLIANT_CPU_WALK_H

#include "cpu/kernel.h"

enum { MOST_FORMS = 2 * MAX_RANK, PLANES = 4 };

// An expression that is affine in all but the batch axes: an address, or the position of a bound.
typedef struct {
  cpu_formula origin;
  int stride_slots[MAX_AXES];
  int limit_slot;
} affine_form;

affine_form walk_compile_form(const cpu_kernel *k, sym e);
// Its value at `position`, and the part of that which is due to `count` axes from `first`.
int64_t walk_value(const cpu_launch *launch, const affine_form *form, const int64_t *position);
int64_t walk_along(const cpu_launch *launch, const affine_form *form, int first, int count,
                   const int64_t *position);
static inline int64_t walk_stride(const cpu_launch *launch, const affine_form *form, int axis) {
  return launch->sizes[form->stride_slots[axis]].i;
}

typedef struct {
  int buffer, count;
  affine_form *forms; // the address, and then the bounds
  int tap_axes;       // after the column axis
  // Whether the taps of the next axis lie end to end, and are listed as one longer row.
  bool joins_taps;
} row_source;

row_source walk_compile(const cpu_kernel *k, loop_operand operand, const loop_bound *bounds,
                        int count, int tap_axes);

typedef struct {
  const cpu_launch *launch;
  const row_source *source;
  int64_t taps, length; // of a row
  const float *data, *padding;
  int64_t *shifts; // per tap, the value of each form
} row_walk;

// Counts the taps. Then walk_start takes walk_bytes of shared memory.
row_walk walk_plan(const cpu_launch *launch, const row_source *source, int64_t length);
int64_t walk_bytes(const row_walk *walk);
void walk_start(row_walk *walk, void *memory, float padding);

// The rows of a plane, or 0 unless the window has taps in several planes.
int64_t walk_plane_rows(const cpu_launch *launch);
// Planes outgrow the caches, so work goes through PLANES of them side by side. This gives the piece
// to take at `turn`, of `count` in all, and `each` to a plane. With 0 for that, the order is kept.
int64_t walk_across_planes(int64_t turn, int64_t count, int64_t each);

// How many of the rows from `row` to `end` lie along the innermost row axis. Sets the position of
// the first.
int64_t walk_seek(const cpu_launch *launch, int64_t row, int64_t end, int64_t *position);
// Of `count` steps along the innermost row axis from where the forms have `values`, those in
// bounds.
void walk_clip(const row_walk *walk, const int64_t *values, int64_t count, int64_t *first,
               int64_t *end);
// Sets pointers[tap * (end - start) + row - start], for the batch in `position`. Joined taps that
// cross a bound are copied to `edges`, which must have room for all.
void walk_list(const row_walk *walk, int64_t *position, int64_t start, int64_t end,
               const float **pointers, float *edges);
// For each tap, lists `count` rows from `position` on, along the axis that follows the taps.
void walk_list_lines(const row_walk *walk, const int64_t *position, int64_t count,
                     const float **pointers);
// Adds to the block's lines, which start at `lines`, what follows its rows in memory.
void walk_list_next_rows(const row_walk *walk, matrix_block *block, int64_t rows,
                         const void **lines);

#endif

// Moves tiles between registers and tensors.
#ifndef PLIANT_CPU_TILE_MEMORY_H
#define PLIANT_CPU_TILE_MEMORY_H

#include "cpu/tile.h"

static inline size_t width_of(dtype type) { return type == DTYPE_F32 ? 4 : 8; }

static inline char *row_of(lanes x, dtype type, int64_t row) {
  return (char *)x.data + row * x.pitch * (int64_t)width_of(type);
}

// The addresses of one row: start + column * stride, or each[column & mask].
typedef struct {
  int64_t start, stride;
  const int64_t *each;
  int64_t mask;
} row_address;

// Addresses under a guard may be anything, so they wrap.
static inline int64_t advance(int64_t start, int64_t steps, int64_t stride) {
  return (int64_t)((uint64_t)start + (uint64_t)steps * (uint64_t)stride);
}

static inline int64_t lane_index(int64_t column, int64_t mask) {
  return mask ? column : column % LANES;
}

static inline row_address address_row(const tile_machine *m, const tile_address *a, int64_t row) {
  if (a->each >= 0) {
    lanes each = m->registers[a->each];
    return (row_address){.each = (const int64_t *)row_of(each, DTYPE_I64, row), .mask = each.mask};
  }
  int64_t base = m->scalars[a->base].i;
  return (row_address){a->rows >= 0
                           ? advance(base, 1, ((const int64_t *)m->registers[a->rows].data)[row])
                           : advance(base, row, m->scalars[a->row_stride].i),
                       m->scalars[a->column_stride].i};
}

static inline int64_t address_at(row_address a, int64_t column) {
  return a.each ? a.each[lane_index(column, a.mask)] : advance(a.start, column, a.stride);
}

// Whole runs of the right type serve as a register where they lie, with no copy.
bool tile_find_in_place(const tile_machine *m, const tile_step *step, int64_t rows, int64_t columns,
                        lanes *found);
// Fills `to`, or points it at the tile if that serves where it lies.
void tile_load(const tile_machine *m, const tile_step *step, lanes *to, int64_t rows,
               int64_t columns);
void tile_store(const tile_machine *m, const tile_step *step, int64_t rows, int64_t columns);
void tile_copy_row(char *to, lanes from, dtype type, int64_t row, int64_t columns);

#endif

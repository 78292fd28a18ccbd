// The loads and stores of a tile program, for each way that a tensor may lie.
#include "cpu/tile_memory.h"

static bool is_run(row_address a, int64_t count, uint64_t limit) {
  return !a.each && a.stride == 1 && (uint64_t)a.start < limit &&
         (uint64_t)count <= limit - (uint64_t)a.start;
}

#define GATHER(NAME, T, Wide, widen)                                                    \
  case DTYPE_##NAME:                                                                    \
    for (int64_t c = 0; c < count; c++) {                                               \
      int64_t at = address_at(a, c);                                                    \
      ((Wide *)out)[c] = (uint64_t)at < limit ? (Wide)widen(((const T *)data)[at]) : 0; \
    }                                                                                   \
    return;
#define GATHER_INT(NAME, number, name, T, widen, narrow) GATHER(NAME, T, int64_t, widen)

static void gather(dtype stored, const void *data, row_address a, uint64_t limit, int64_t count,
                   void *out) {
  switch (stored) {
    GATHER(F32, float, float, )
    GATHER(F64, double, double, )
    GATHER(F16, uint16_t, float, half_to_float)
    GATHER(BF16, uint16_t, float, bfloat_to_float)
    INT_DTYPES(GATHER_INT)
  default: return;
  }
}

static uint64_t limit_of(const tile_machine *m, const tile_address *a) {
  return a->limit < 0 ? INT64_MAX : (uint64_t)m->scalars[a->limit].i;
}

// Whether the rows are runs in memory that are evenly spaced. Then gives them.
static bool find_rows(const tile_machine *m, const tile_step *step, int64_t rows, int64_t columns,
                      lanes *found) {
  const tile_address *a = &step->address;
  if (a->each >= 0) return false;
  row_address first = address_row(m, a, 0);
  int64_t pitch = advance(address_row(m, a, rows > 1).start, -1, first.start);
  for (int64_t r = 2; a->rows >= 0 && r < rows; r++)
    if (address_row(m, a, r).start != advance(first.start, r, pitch)) return false;
  if (!is_run(first, columns, limit_of(m, a)) ||
      !is_run(address_row(m, a, rows - 1), columns, limit_of(m, a)))
    return false;
  char *data = (char *)m->addresses[step->number] + first.start * (int64_t)dtype_size(step->from);
  *found = (lanes){data, pitch, -1};
  return true;
}

bool tile_find_in_place(const tile_machine *m, const tile_step *step, int64_t rows, int64_t columns,
                        lanes *found) {
  return step->from == step->type && columns % LANES == 0 &&
         find_rows(m, step, rows, columns, found);
}

// A tile of float32 or bfloat16 whose columns are runs in memory.
static bool find_transposed(const tile_machine *m, const tile_step *step, int64_t rows,
                            int64_t columns, lanes *found) {
  const tile_address *a = &step->address;
  if ((step->from != DTYPE_F32 && step->from != DTYPE_BF16) || step->type != DTYPE_F32 ||
      a->row_stride < 0 || m->scalars[a->row_stride].i != 1 || rows < LANES / 2)
    return false;
  row_address first = address_row(m, a, 0);
  if (!is_run((row_address){first.start, 1}, rows, limit_of(m, a)) ||
      !is_run((row_address){address_at(first, columns - 1), 1}, rows, limit_of(m, a)))
    return false;
  char *data = (char *)m->addresses[step->number] + first.start * (int64_t)dtype_size(step->from);
  *found = (lanes){data, first.stride, -1};
  return true;
}

// Short rows would cost more to find and to copy one by one than to compute.
static bool find_whole_vectors(const tile_machine *m, const tile_step *step, int64_t rows,
                               int64_t columns, lanes *found) {
  return step->from == DTYPE_F32 && step->type == DTYPE_F32 && columns >= LANES &&
         find_rows(m, step, rows, columns, found);
}

static matrix as_floats(lanes x) { return (matrix){x.data, x.pitch}; }
static bfloat_matrix as_bfloats(lanes x) { return (bfloat_matrix){x.data, x.pitch}; }

static void load_transposed(const simd *set, dtype stored, lanes out, lanes from, int64_t rows,
                            int64_t columns) {
  float wide[TILE_ELEMENTS];
  if (stored == DTYPE_BF16) {
    set->widen((matrix){wide, rows}, as_bfloats(from), columns, rows);
    from = (lanes){wide, rows};
  }
  set->transpose(as_floats(out), as_floats(from), columns, rows);
}

void tile_load(const tile_machine *m, const tile_step *step, lanes *to, int64_t rows,
               int64_t columns) {
  if (tile_find_in_place(m, step, rows, columns, to)) return;
  lanes out = *to;
  const tile_address *a = &step->address;
  const simd *set = m->program->set;
  char *data = m->addresses[step->number];
  uint64_t limit = limit_of(m, a);
  int64_t width = (int64_t)width_of(step->type);
  bool same = step->from == step->type, widens = step->from == DTYPE_BF16;
  // What lies past a row is computed on, so it must not be a slow subnormal.
  if (columns % LANES) memset(out.data, 0, (size_t)(rows * out.pitch * width));
  lanes found;
  if (widens && find_rows(m, step, rows, columns, &found)) {
    set->widen(as_floats(out), as_bfloats(found), rows, columns);
    return;
  }
  if (find_whole_vectors(m, step, rows, columns, &found)) {
    set->copy(as_floats(out), as_floats(found), rows, columns);
    return;
  }
  if (find_transposed(m, step, rows, columns, &found)) {
    load_transposed(set, step->from, out, found, rows, columns);
    return;
  }
  for (int64_t r = 0; r < rows; r++) {
    row_address from = address_row(m, a, r);
    char *row = row_of(out, step->type, r);
    if (same && is_run(from, columns, limit))
      memcpy(row, data + from.start * width, (size_t)(columns * width));
    else if (widens && is_run(from, columns, limit))
      set->widen((matrix){(float *)row}, (bfloat_matrix){(uint16_t *)data + from.start}, 1,
                 columns);
    else if (step->from == DTYPE_F32 && from.each && from.mask)
      set->gather((float *)row, (const float *)data, from.each, limit, columns);
    else
      gather(step->from, data, from, limit, columns, row);
  }
}

void tile_copy_row(char *to, lanes from, dtype type, int64_t row, int64_t columns) {
  int64_t width = (int64_t)width_of(type), piece = from.mask ? columns : LANES;
  for (int64_t c = 0; c < columns; c += piece)
    memcpy(to + c * width, row_of(from, type, row), (size_t)(min64(piece, columns - c) * width));
}

#define SCATTER(NAME, T, Wide, narrow)                                                    \
  case DTYPE_##NAME:                                                                      \
    for (int64_t c = 0; c < count; c++) {                                                 \
      int64_t at = address_at(a, c);                                                      \
      if (at >= 0) ((T *)data)[at] = narrow(((const Wide *)values)[lane_index(c, mask)]); \
    }                                                                                     \
    return;
#define SCATTER_INT(NAME, number, name, T, widen, narrow) SCATTER(NAME, T, int64_t, narrow)

static void scatter(dtype stored, void *data, row_address a, int64_t count, const void *values,
                    int64_t mask) {
  switch (stored) {
    SCATTER(F32, float, float, )
    SCATTER(F64, double, double, )
    SCATTER(F16, uint16_t, float, half_from_float)
    SCATTER(BF16, uint16_t, float, bfloat_from_float)
    INT_DTYPES(SCATTER_INT)
  default: return;
  }
}

static void combine(const tile_step *step, void *data, row_address a, int64_t count,
                    const void *values, int64_t mask) {
  for (int64_t c = 0; c < count; c++) {
    int64_t at = address_at(a, c);
    if (at < 0) continue;
    scalar both[] = {dtype_load(step->from, data, at),
                     dtype_load(step->type, values, lane_index(c, mask))};
    dtype_store(step->from, data, at, scalar_apply(step->op, step->type, step->type, both));
  }
}

static void store_narrowed(const tile_machine *m, const tile_step *step, lanes values, int64_t rows,
                           int64_t columns) {
  const simd *set = m->program->set;
  lanes found;
  if (values.mask && find_rows(m, step, rows, columns, &found)) {
    set->narrow(as_bfloats(found), as_floats(values), rows, columns);
    return;
  }
  float spare[TILE_ELEMENTS];
  if (values.mask && find_transposed(m, step, rows, columns, &found) && found.pitch >= rows) {
    set->transpose((matrix){spare, rows}, as_floats(values), rows, columns);
    set->narrow(as_bfloats(found), (matrix){spare, rows}, columns, rows);
    return;
  }
  uint16_t *data = m->addresses[step->number], rounded[TILE_ELEMENTS];
  for (int64_t r = 0; r < rows; r++) {
    row_address to = address_row(m, &step->address, r);
    bool is_direct = values.mask && is_run(to, columns, INT64_MAX);
    set->narrow((bfloat_matrix){is_direct ? data + to.start : rounded},
                (matrix){(float *)row_of(values, DTYPE_F32, r)}, 1, values.mask ? columns : LANES);
    for (int64_t c = 0; !is_direct && c < columns; c++)
      if (address_at(to, c) >= 0) data[address_at(to, c)] = rounded[lane_index(c, values.mask)];
  }
}

void tile_store(const tile_machine *m, const tile_step *step, int64_t rows, int64_t columns) {
  if (step->joined && tile_find_in_place(m, step, rows, columns, &(lanes){0})) return;
  lanes values = m->registers[step->args[0]], found;
  char *data = m->addresses[step->number];
  if (step->narrows) {
    store_narrowed(m, step, values, rows, columns);
    return;
  }
  if (!step->op && values.mask && find_whole_vectors(m, step, rows, columns, &found)) {
    m->program->set->copy(as_floats(found), as_floats(values), rows, columns);
    return;
  }
  if (!step->op && step->from == DTYPE_F32 && values.mask &&
      find_transposed(m, step, rows, columns, &found) && found.pitch >= rows) {
    m->program->set->transpose(as_floats(found), as_floats(values), rows, columns);
    return;
  }
  for (int64_t r = 0; r < rows; r++) {
    row_address to = address_row(m, &step->address, r);
    if (step->from == step->type && !step->op && is_run(to, columns, INT64_MAX))
      tile_copy_row(data + to.start * (int64_t)width_of(step->type), values, step->type, r,
                    columns);
    else if (step->op)
      combine(step, data, to, columns, row_of(values, step->type, r), values.mask);
    else
      scatter(step->from, data, to, columns, row_of(values, step->type, r), values.mask);
  }
}

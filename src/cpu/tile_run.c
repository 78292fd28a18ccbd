// Runs the steps of a tile program.
#include "cpu/tile_memory.h"

// A slot is a little over a multiple of 4 KiB, so that slots fall in different cache sets.
enum { SLOT_BYTES = TILE_ELEMENTS * 8 + 320, SPLAT_BYTES = LANES * 8 };

typedef struct {
  tile_machine *machine;
  const int64_t *origin; // of the block, in which the tile starts at `row` and `column`
  int64_t row, column, rows, columns;
  char *block;
  int64_t block_pitch;
} tile;

static size_t aligned_size(size_t count, size_t size) {
  return (size_t)round_up((int64_t)(count * size), 64);
}

size_t tile_workspace(const tile_program *p) {
  return aligned_size((size_t)p->scalars, sizeof(scalar)) +
         aligned_size((size_t)p->registers, sizeof(lanes)) + (size_t)p->splats.count * SPLAT_BYTES +
         (size_t)p->slots * SLOT_BYTES;
}

static lanes splat(void *data, dtype type, scalar value) {
  for (int lane = 0; lane < LANES; lane++) {
    if (type == DTYPE_F32)
      ((float *)data)[lane] = (float)value.f;
    else
      memcpy((int64_t *)data + lane, &value, sizeof value);
  }
  return (lanes){data, 0, 0};
}

tile_machine tile_start(const tile_program *p, void *workspace, const scalar *sizes,
                        void *const *addresses, atomic_int *failed_site) {
  tile_machine m = {p, addresses, failed_site, workspace};
  m.registers = (lanes *)((char *)workspace + aligned_size((size_t)p->scalars, sizeof(scalar)));
  m.splats = (char *)m.registers + aligned_size((size_t)p->registers, sizeof(lanes));
  m.slots = m.splats + (size_t)p->splats.count * SPLAT_BYTES;
  EACH(size, p->sizes) m.scalars[size->scalar] = sizes[size->slot];
  for (int k = 0; k < p->splats.count; k++) {
    const tile_step *step = &p->splats.items[k];
    m.registers[step->target] =
        splat(m.splats + (size_t)k * SPLAT_BYTES, step->type, m.scalars[step->args[0]]);
  }
  return m;
}

static int64_t check(const tile_machine *m, const tile_step *step, int64_t index, int64_t size) {
  index = checked_index(index, size);
  if (index < 0) *m->failed_site = step->number + 1;
  return max64(index, 0);
}

static scalar run_scalar_step(const tile *t, const tile_step *step) {
  const tile_machine *m = t->machine;
  if (step->kind == STEP_POSITION)
    return (scalar){.i = t->origin[step->number] +
                         (step->number == m->program->row_axis ? t->row : 0) +
                         (step->number == m->program->column_axis ? t->column : 0)};
  scalar a = m->scalars[step->args[0]], b = m->scalars[step->args[1]];
  switch (step->kind) {
  case STEP_ADD: return (scalar){.i = (int64_t)((uint64_t)a.i + (uint64_t)b.i)};
  case STEP_MULTIPLY: return (scalar){.i = (int64_t)((uint64_t)a.i * (uint64_t)b.i)};
  case STEP_SCALAR_CHECK: return (scalar){.i = check(m, step, a.i, b.i)};
  case STEP_SCALAR_LOAD:
    if (step->count > 1 && (uint64_t)a.i >= (uint64_t)b.i) return (scalar){0};
    return dtype_load(step->from, m->addresses[step->number], a.i);
  default:
    return scalar_apply(step->op, step->from, step->type,
                        (scalar[]){a, b, m->scalars[step->args[2]]});
  }
}

static lanes block_of(const tile *t, dtype type) {
  int64_t offset = t->row * t->block_pitch + t->column;
  return (lanes){t->block + offset * (int64_t)width_of(type), t->block_pitch, -1};
}

static lanes spread(const tile_step *step, const void *by_row, void *data, int64_t rows) {
  for (int64_t r = 0; r < rows; r++)
    for (int lane = 0; lane < LANES; lane++) {
      if (step->type == DTYPE_F32)
        ((float *)data)[r * LANES + lane] = ((const float *)by_row)[r];
      else
        memcpy((int64_t *)data + r * LANES + lane, (const int64_t *)by_row + r, 8);
    }
  return (lanes){data, LANES, 0};
}

static void run_indices(const tile_machine *m, const tile_step *step, lanes out, int64_t rows,
                        int64_t columns) {
  for (int64_t r = 0; r < rows; r++) {
    int64_t *row = (int64_t *)row_of(out, DTYPE_I64, r);
    if (step->kind == STEP_RAMP) {
      row_address a = address_row(m, &step->address, r);
      for (int64_t c = 0, value = a.start; c < out.pitch; c++, value = advance(value, 1, a.stride))
        row[c] = value;
      continue;
    }
    lanes index = m->registers[step->args[0]];
    const int64_t *given = (const int64_t *)row_of(index, DTYPE_I64, r),
                  *size = m->registers[step->args[1]].data;
    for (int64_t c = 0; c < out.pitch; c++)
      row[c] = c < columns ? check(m, step, given[lane_index(c, index.mask)], *size) : 0;
  }
}

// A guard on the rows is nearly always true for a whole tile.
static bool selects_all(const tile *t, const tile_step *step) {
  lanes condition = t->machine->registers[step->args[0]];
  if (step->op != OP_SELECT || step->joined || step->form != VARIES_BY_BOTH || condition.mask)
    return false;
  for (int64_t r = 0; r < t->rows; r++)
    if (!((const int64_t *)condition.data)[r * condition.pitch]) return false;
  return true;
}

static void run_vector_step(const tile *t, const tile_step *step) {
  const tile_machine *m = t->machine;
  int64_t rows = step->form == VARIES_BY_BOTH ? t->rows : 1,
          columns = step->form == VARIES_BY_ROW ? t->rows : t->columns;
  lanes *registers = m->registers, *out = &registers[step->target];
  *out = (lanes){m->slots + (size_t)step->slot * SLOT_BYTES, round_up(columns, LANES), -1};
  switch (step->kind) {
  case STEP_SPLAT: *out = splat(out->data, step->type, m->scalars[step->args[0]]); return;
  case STEP_SPREAD: *out = spread(step, registers[step->args[0]].data, out->data, t->rows); return;
  case STEP_RESULT:
    *out = block_of(t, step->type);
    out->data = row_of(*out, step->type, step->number);
    return;
  case STEP_LOAD: tile_load(m, step, out, rows, columns); break;
  case STEP_APPLY:
    if (selects_all(t, step)) {
      *out = registers[step->args[1]];
      return;
    }
    if (step->emits)
      *out = block_of(t, step->type);
    else if (step->joined)
      tile_find_in_place(m, step + 1, rows, columns, out);
    step->function(out,
                   (const lanes *[]){&registers[step->args[0]], &registers[step->args[1]],
                                     &registers[step->args[2]]},
                   rows, columns);
    break;
  default: run_indices(m, step, *out, rows, columns);
  }
  if (rows == 1) out->pitch = 0;
}

// Whether the step loads or stores a whole tile, whose rows are runs that are evenly spaced.
static bool moves_rows(const tile_machine *m, const tile_step *step) {
  const tile_address *a = &step->address;
  return (step->kind == STEP_LOAD || step->kind == STEP_STORE) && step->form == VARIES_BY_BOTH &&
         a->row_stride >= 0 && m->scalars[a->column_stride].i == 1;
}

static const char *first_byte(const tile_machine *m, const tile_step *step, int64_t later) {
  int64_t place = advance(m->scalars[step->address.base].i, 1, later);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie outside the tensor
  return (const char *)advance((intptr_t)m->addresses[step->number], place,
                               (int64_t)dtype_size(step->from));
}

// The hardware fetches ahead only while a tile is being loaded or stored, and then the arithmetic
// waits. So each pass fetches its share of the tile after the next. Gives the count of streams.
static int look_ahead(const tile *t, const tile_step *step, int streams) {
  tile_machine *m = t->machine;
  if (tile_is_pass(step))
    for (tile_stream *s = m->streams; s < m->streams + MOST_STREAMS; s++) {
      int64_t end = min64(s->done + s->share, s->size), at = s->done;
      for (; at < end; at += 64) __builtin_prefetch(s->start + at);
      s->done = at;
    }
  if (streams == MOST_STREAMS || !moves_rows(m, step) ||
      (t->rows > 1 && m->scalars[step->address.row_stride].i != t->columns))
    return streams;
  int64_t count = t->rows * t->columns, size = count * (int64_t)dtype_size(step->from);
  m->streams[streams] =
      (tile_stream){first_byte(m, step, 2 * count), size, ceil_div(size, m->program->passes)};
  return streams + 1;
}

static void run_tile(const tile *t) {
  tile_machine *m = t->machine;
  int streams = 0;
  EACH(step, m->program->steps) {
    if (step->stays && t->row) continue;
    if (m->looks_ahead && step->kind >= STEP_APPLY) streams = look_ahead(t, step, streams);
    if (step->kind < STEP_SPLAT)
      m->scalars[step->target] = run_scalar_step(t, step);
    else if (step->kind < STEP_STORE)
      run_vector_step(t, step);
    else if (step->kind == STEP_STORE)
      tile_store(m, step, t->rows, t->columns);
    else
      for (int64_t r = 0; r < t->rows; r++)
        tile_copy_row(row_of(block_of(t, step->type), step->type, r), m->registers[step->args[0]],
                      step->type, r, t->columns);
  }
}

void tile_run(tile_machine *m, const int64_t *position, int64_t rows, int64_t columns, void *block,
              int64_t pitch) {
  if (!rows || !columns || !m->program->steps.count) return;
  tile t = {m, position, .block = block, .block_pitch = pitch};
  int64_t widest = m->program->transposes && rows > 1 ? TILE_ELEMENTS / LANES : TILE_ELEMENTS;
  int64_t width = round_up(ceil_div(columns, ceil_div(columns, widest)), LANES),
          height = TILE_ELEMENTS / width;
  for (t.column = 0; t.column < columns; t.column += width)
    for (t.row = 0; t.row < rows; t.row += height) {
      t.rows = min64(height, rows - t.row);
      t.columns = min64(width, columns - t.column);
      run_tile(&t);
    }
}

lanes tile_values(tile_machine *m, const int64_t *position, int64_t rows, int64_t columns,
                  void *block, int64_t pitch) {
  tile t = {m, position};
  const tile_step *step = m->program->steps.items, *last = step + m->program->steps.count - 1;
  for (; step < last && step->kind < STEP_SPLAT; step++)
    m->scalars[step->target] = run_scalar_step(&t, step);
  lanes found = {block, pitch, -1};
  if (step + 1 != last || !moves_rows(m, step) || last->kind != STEP_EMIT ||
      !tile_find_in_place(m, step, rows, columns, &found))
    tile_run(m, position, rows, columns, block, pitch);
  return found;
}

int64_t tile_list_lines(tile_machine *m, const int64_t *position, int64_t rows, int64_t columns,
                        const void **lines, int64_t room) {
  tile t = {m, position};
  int64_t count = 0;
  EACH(step, m->program->steps) {
    if (step->kind < STEP_SPLAT) m->scalars[step->target] = run_scalar_step(&t, step);
    const tile_address *a = &step->address;
    if (!moves_rows(m, step) || a->limit >= 0) continue;
    int64_t width = (int64_t)dtype_size(step->from), pitch = m->scalars[a->row_stride].i * width;
    const char *first = first_byte(m, step, 0);
    for (int64_t at = 0; at < columns * width && count + rows <= room; at += 64, count += rows)
      for (int64_t r = 0; r < rows; r++) lines[count + r] = first + r * pitch + at;
  }
  return count;
}

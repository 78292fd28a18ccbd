#include "cpu/epilogue.h"

#include <math.h>

static const plain_tensor NONE = {-1};

static bool is_plain(const loop_kernel *k, const loop_buffer *b, sym address) {
  int column = k->shape.count - 1;
  for (int axis = k->batch_axes; axis <= column; axis++)
    if (!loop_stride(address, axis) || !sym_is_uniform(loop_stride(address, axis))) return false;
  return b->type == DTYPE_F32 && !(address->flags & (SYM_HAS_DATA | SYM_HAS_CHECK)) &&
         sym_cost(address) < LONGEST_FORMULA / 8 &&
         (sym_is_int(loop_stride(address, column), 1) || sym_is_int(k->shape.at[column], 1));
}

static bool is_plain_load(const loop_kernel *k, sym e) {
  return e->kind == SYM_LOAD && e->count == 1 && is_plain(k, loop_source(e), e->args[0]);
}

static plain_tensor compile_load(const cpu_kernel *k, sym load) {
  return (plain_tensor){loop_source(load)->id, walk_compile_form(k, load->args[0])};
}

// If e is the result plus a plain load, that load.
static sym addend(const loop_kernel *k, sym e) {
  for (int side = 0; sym_is_op(e, OP_ADD) && side < 2; side++)
    if (e->args[side]->kind == SYM_RESULT && is_plain_load(k, e->args[!side]))
      return e->args[!side];
  return NULL;
}

// The bias that every use of the result begins with, which is then taken out of `stores`.
static sym take_bias(const loop_kernel *k, loop_store *stores) {
  uint32_t rows = (1U << (k->shape.count - 1)) - (1U << k->batch_axes);
  sym_list operations = {0};
  sym biased = NULL;
  sym_collect(stores->value, SYM_APPLY, &operations);
  EACH(e, operations)
    if (addend(k, *e) && !(addend(k, *e)->axes & rows)) biased = *e;
  if (!biased) return NULL;
  sym result = sym_result(biased->pool, DTYPE_F32, 0),
      other = sym_result(biased->pool, DTYPE_F32, 1);
  for (int at = 0; at < k->stores.count; at++) {
    sym marked = sym_replace(stores[at].value, biased, other);
    if (sym_replace(marked, result, other) != marked || stores[at].address->flags & SYM_HAS_RESULT)
      return NULL;
  }
  for (int at = 0; at < k->stores.count; at++)
    stores[at].value = sym_replace(stores[at].value, biased, result);
  return addend(k, biased);
}

static sym take_limit(sym e, scalar_op op, float *limit) {
  if (!sym_is_op(e, op) || !sym_is_const(e->args[1]) || isnan(e->args[1]->value.f)) return e;
  *limit = (float)e->args[1]->value.f;
  return e->args[0];
}

static void try_direct_store(const cpu_kernel *k, const loop_store *store, epilogue *e) {
  e->least = -INFINITY, e->most = INFINITY;
  sym value = take_limit(take_limit(store->value, OP_MIN, &e->most), OP_MAX, &e->least);
  sym residual = addend(k->source, value);
  if (!is_plain(k->source, store->buffer, store->address) ||
      (!residual && value->kind != SYM_RESULT))
    return;
  e->clamps = value != store->value;
  e->output = (plain_tensor){store->buffer->id, walk_compile_form(k, store->address)};
  if (residual) e->residual = compile_load(k, residual);
}

// If the stores depend on the innermost row and the column only through their place in memory,
// makes their columns run on through the rows.
static bool try_flatten(const loop_kernel *k, loop_store *stores) {
  int column = k->shape.count - 1;
  sym rows = k->shape.at[column - 1], columns = k->shape.at[column];
  sym row_start = sym_mul(sym_index(column - 1, rows), columns);
  ir_axes merge = {0}, split = {0}, onward = {0};
  merge.at[column - 1] = sym_int(rows->pool, 0);
  merge.at[column] = sym_index(column, sym_mul(rows, columns));
  split.at[column] = sym_add(row_start, sym_index(column, columns));
  onward.at[column] = sym_add(row_start, merge.at[column]);
  for (int changes = 0; changes < 2; changes++)
    for (int at = 0; at < 2 * k->stores.count; at++) {
      sym *place = at % 2 ? &stores[at / 2].value : &stores[at / 2].address;
      sym merged = sym_substitute(*place, merge.at);
      if (changes)
        *place = sym_substitute(merged, onward.at);
      else if (sym_substitute(merged, split.at) != *place)
        return false;
    }
  return true;
}

epilogue epilogue_compile(cpu_kernel *k, const matrix_kernel *kernel) {
  const loop_kernel *source = k->source;
  int column = source->shape.count - 1, count = source->stores.count;
  loop_store *stores =
      arena_copy(k->sizes->slots.arena, source->stores.items, (size_t)count, sizeof *stores);
  sym bias = take_bias(source, stores);
  epilogue e = {bias ? compile_load(k, bias) : NONE, NONE, NONE};
  if (count == 1 && (!kernel || kernel->terms == 1)) try_direct_store(k, stores, &e);
  e.is_flat =
      kernel && sym_is_int(source->shape.at[column], kernel->width) && try_flatten(source, stores);
  k->programs[PROGRAM_STORES] =
      tile_compile(k->set, k->sizes, column - 1, column, stores, count, OP_NONE, NULL);
  return e;
}

static float *address_of(const cpu_launch *launch, const plain_tensor *t, const int64_t *position) {
  return (float *)launch->addresses[t->buffer] + walk_value(launch, &t->address, position);
}

matrix epilogue_bias(const epilogue *e, const cpu_launch *launch, const int64_t *position,
                     int64_t width, float *spare) {
  if (e->bias.buffer < 0) return (matrix){0};
  int column = launch->kernel->source->shape.count - 1;
  int64_t columns = launch->extents[column] - position[column];
  float *bias = address_of(launch, &e->bias, position);
  if (columns >= width) return (matrix){bias};
  memset(spare, 0, (size_t)width * sizeof *spare);
  return (matrix){memcpy(spare, bias, (size_t)columns * sizeof *spare)};
}

// The tensor's rows from `position` on, or no data unless they are evenly spaced.
static matrix rows_of(const cpu_launch *launch, const plain_tensor *t, const int64_t *position,
                      bool is_one_run) {
  const loop_kernel *k = launch->kernel->source;
  int along = k->shape.count - 2;
  for (int axis = along; !is_one_run && axis > k->batch_axes; axis--)
    if (walk_stride(launch, &t->address, axis - 1) !=
        walk_stride(launch, &t->address, axis) * launch->extents[axis])
      return (matrix){0};
  return (matrix){address_of(launch, t, position), walk_stride(launch, &t->address, along)};
}

bool epilogue_take_over(const epilogue *e, const cpu_launch *launch, int64_t *position,
                        int64_t start, int64_t end, destination *to) {
  if (e->output.buffer < 0) return false;
  bool is_one_run = walk_seek(launch, start, end, position) == end - start,
       adds = e->residual.buffer >= 0;
  matrix output = rows_of(launch, &e->output, position, is_one_run);
  matrix residual = adds ? rows_of(launch, &e->residual, position, is_one_run) : (matrix){0};
  if (!output.data || (adds && !residual.data)) return false;
  to->c = output, to->second = residual, to->is_far = true;
  to->clamps = e->clamps, to->least = e->least, to->most = e->most;
  return true;
}

line_list epilogue_lines(const cpu_launch *launch, cpu_worker *w, int64_t *position, int64_t start,
                         int64_t end, int64_t columns, const void **lines, int64_t room) {
  int64_t listed = 0;
  for (int64_t row = start, count; row < end; row += count) {
    count = walk_seek(launch, row, end, position);
    listed += tile_list_lines(&w->machines[PROGRAM_STORES], position, count, columns,
                              lines + listed, room - listed);
  }
  return (line_list){lines, lines + listed};
}

void epilogue_run(const cpu_launch *launch, cpu_worker *w, bool is_flat, int64_t *position,
                  int64_t start, int64_t end, int64_t columns, matrix sums) {
  for (int64_t row = start, count; row < end; row += count, sums.data += count * sums.pitch) {
    count = walk_seek(launch, row, end, position);
    tile_run(&w->machines[PROGRAM_STORES], position, is_flat ? 1 : count,
             is_flat ? count * columns : columns, sums.data, sums.pitch);
  }
}

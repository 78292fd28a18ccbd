// Sums with their spreads. Blocks of single items are taken in vectors, and what they give is
// merged in float64, as are all other terms.
#include "cpu/reduce.h"

typedef struct {
  double items, sum, spread;
} moments;

static inline void merge(moments *m, double items, double sum, double spread) {
  if (items <= 0) return;
  // The distance between the two means, times both counts.
  double apart = sum * m->items - m->sum * items;
  if (m->items > 0) spread += apart / (m->items * items * (m->items + items)) * apart;
  *m = (moments){m->items + items, m->sum + sum, m->spread + spread};
}

// Some terms of some results.
typedef struct {
  const reduce_job *job;
  int64_t terms, results, pitch;
  char *values, *spreads;
  int64_t *items;
} block;

static void evaluate(const block *b, tile_machine *m, const int64_t *position, int64_t terms,
                     void *to) {
  bool across = b->job->launch->kernel->source->reduces_inner;
  tile_run(m, position, across ? b->results : terms, across ? terms : b->results, to, b->pitch);
}

// Whether each term is one item or none, and alike for all the results of a run. Then the program
// for the items gives a row of terms.
static bool has_single_items(const loop_kernel *k) {
  return k->value->type == DTYPE_F32 && k->items->hi <= 1 && sym_is_const(k->spread) &&
         k->spread->value.f == 0 && !sym_uses_axis(k->items, k->shape.count - 1);
}

static void merge_columns(const block *b, const float *values, int64_t rows, int64_t columns,
                          int64_t pitch, moments *totals, int64_t step) {
  float sums[REDUCE_RESULTS], spreads[REDUCE_RESULTS];
  if (!rows) return;
  b->job->launch->kernel->set->moments((matrix){(float *)values, pitch}, rows, columns, sums,
                                       spreads);
  for (int64_t c = 0; c < columns; c++) merge(totals + c * step, (double)rows, sums[c], spreads[c]);
}

static void add_single_items(const block *b, tile_machine *m, const int64_t *position,
                             int64_t terms, moments *totals) {
  bool across = b->job->launch->kernel->source->reduces_inner;
  lanes found = tile_values(m, position, across ? b->results : terms, across ? terms : b->results,
                            b->values, b->pitch);
  const float *values = found.data;
  if (!across) {
    merge_columns(b, values, terms, b->results, found.pitch, totals, 1);
    return;
  }
  for (int64_t r = 0; r < b->results; r++, values += found.pitch) {
    merge_columns(b, values, terms / LANES, LANES, LANES, totals + r, 0);
    for (int64_t t = terms / LANES * LANES; t < terms; t++) merge(totals + r, 1, values[t], 0);
  }
}

// Takes each run of terms that exist.
static void add_single_block(const block *b, cpu_worker *w, int64_t *position, int axis,
                             moments *totals) {
  tile_run(&w->machines[PROGRAM_ITEMS], position, 1, b->terms, b->items, 0);
  int64_t origin = position[axis];
  for (int64_t first = 0, end = 0; first < b->terms; first = ++end) {
    while (end < b->terms && b->items[end]) end++;
    if (end == first) continue;
    position[axis] = origin + first;
    add_single_items(b, &w->machines[PROGRAM_VALUE], position, end - first, totals);
  }
  position[axis] = origin;
}

static void add_block(const block *b, cpu_worker *w, const int64_t *position, moments *totals) {
  evaluate(b, &w->machines[PROGRAM_VALUE], position, b->terms, b->values);
  evaluate(b, &w->machines[PROGRAM_ITEMS], position, b->terms, b->items);
  evaluate(b, &w->machines[PROGRAM_SPREAD], position, b->terms, b->spreads);
  bool across = b->job->launch->kernel->source->reduces_inner;
  for (int64_t t = 0; t < b->terms; t++)
    for (int64_t r = 0; r < b->results; r++) {
      int64_t at = across ? r * b->pitch + t : t * b->pitch + r;
      merge(totals + r, (double)b->items[at], dtype_load(b->job->type, b->values, at).f,
            dtype_load(b->job->type, b->spreads, at).f);
    }
}

bool reduce_with_spreads(const reduce_job *job, cpu_worker *w, int64_t *position, int64_t count) {
  const cpu_launch *launch = job->launch;
  const loop_kernel *k = launch->kernel->source;
  int axis = k->shape.count + k->reduced.count - 1;
  int64_t length = launch->extents[axis], step = reduce_step(k, count);
  moments totals[REDUCE_RESULTS];
  memset(totals, 0, (size_t)count * sizeof *totals);
  block b = {job, .results = count, .values = w->scratch, .spreads = w->scratch + REDUCE_TERMS * 8L,
             .items = (int64_t *)w->scratch + 2L * REDUCE_TERMS};
  for (int64_t point = 0; point < job->points; point++) {
    cpu_seek(launch, k->shape.count, k->reduced.count - 1, point, position);
    for (position[axis] = 0; position[axis] < length; position[axis] += step) {
      if (cpu_must_stop(launch, w)) return false;
      b.terms = min64(step, length - position[axis]);
      b.pitch = round_up(k->reduces_inner ? b.terms : count, LANES);
      if (has_single_items(k))
        add_single_block(&b, w, position, axis, totals);
      else
        add_block(&b, w, position, totals);
    }
  }
  for (int64_t r = 0; r < count; r++) {
    dtype_store(job->type, w->scratch, r, (scalar){.f = totals[r].sum});
    dtype_store(job->type, w->scratch, REDUCE_RESULTS + r, (scalar){.f = totals[r].spread});
  }
  return true;
}

void reduce_compile_spreads(cpu_kernel *k, int row_axis, int column_axis) {
  const loop_kernel *source = k->source;
  // A term that has no items is never used, so it needs no guard.
  bool is_guarded = sym_is_op(source->value, OP_SELECT) && source->value->args[0] == source->items;
  cpu_compile_values(k, PROGRAM_VALUE, is_guarded ? source->value->args[1] : source->value,
                     row_axis, column_axis);
  if (has_single_items(source)) {
    int result = source->shape.count - 1;
    cpu_compile_values(k, PROGRAM_ITEMS, source->items, result, result + source->reduced.count);
    return;
  }
  cpu_compile_values(k, PROGRAM_ITEMS, source->items, row_axis, column_axis);
  cpu_compile_values(k, PROGRAM_SPREAD, source->spread, row_axis, column_axis);
}

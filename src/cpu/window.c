// Pools and depthwise convolutions: reductions over a few whole rows of channels.
#include "cpu/epilogue.h"

enum { MOST_TAPS = 128, BLOCK_ROWS = 112, PIECE = 256 };

typedef struct {
  row_source source;
  epilogue epilogue;
  int span, stride; // as in window_block
  bool in_bfloat;
  float fill;     // or a pair of them
  float *weights; // a row of channels for each tap, or NULL
} window;

typedef struct {
  const cpu_launch *launch;
  row_walk walk;
  int64_t rows, block_rows;
} window_job;

// The rows from `start` to `end`, whose inputs are listed.
static void run_rows(const window_job *job, cpu_worker *w, int64_t start, int64_t end,
                     const float *const *pointers, int64_t tap_pitch) {
  const cpu_launch *launch = job->launch;
  const loop_kernel *k = launch->kernel->source;
  const window *details = launch->kernel->details;
  int64_t columns = job->walk.length, position[MAX_AXES] = {0},
          piece = round_up(ceil_div(columns, ceil_div(columns, PIECE)), LANES);
  matrix sums = {(float *)w->scratch, piece};
  for (int64_t column = 0; column < columns; column += piece) {
    // A last piece that is too short for a vector overlaps the one before it.
    int64_t first = position[k->shape.count - 1] = min64(column, columns - LANES),
            count = min64(piece, columns - first);
    matrix weights = {details->weights ? details->weights + first : NULL, columns};
    window_block block = {k->node->op,
                          details->span,
                          details->stride,
                          pointers,
                          tap_pitch,
                          job->walk.taps,
                          first,
                          weights,
                          {sums, epilogue_bias(&details->epilogue, launch, position, count, NULL)},
                          details->in_bfloat};
    bool stores = epilogue_take_over(&details->epilogue, launch, position, start, end, &block.to);
    launch->kernel->set->window(&block, end - start, count);
    if (!stores) epilogue_run(launch, w, false, position, start, end, count, sums);
  }
}

static void run_block(void *argument, int64_t task, int thread) {
  const window_job *job = argument;
  const window *details = job->launch->kernel->details;
  cpu_worker *w = cpu_worker_of(job->launch, thread);
  int64_t start = task * job->block_rows, end = min64(start + job->block_rows, job->rows),
          position[MAX_AXES] = {0};
  const float **pointers = (const float **)((float *)w->scratch + (ptrdiff_t)BLOCK_ROWS * PIECE);
  if (details->span == 1) {
    walk_list(&job->walk, position, start, end, pointers, NULL);
    run_rows(job, w, start, end, pointers, end - start);
    return;
  }
  for (int64_t row = start, count; row < end; row += count) {
    count = walk_seek(job->launch, row, end, position);
    int64_t reach = (count - 1) * details->stride + details->span;
    walk_list_lines(&job->walk, position, reach, pointers);
    run_rows(job, w, row, row + count, pointers, reach);
  }
}

static status *run(cpu_launch *launch) {
  const window *details = launch->kernel->details;
  int column = launch->kernel->source->shape.count - 1;
  window_job job = {launch, walk_plan(launch, &details->source, launch->extents[column]),
                    cpu_points(launch, 0, column)};
  job.block_rows =
      min64(round_up(ceil_div(job.rows, 2L * pool_threads(launch->queue->pool)), 7), BLOCK_ROWS);
  TRY(cpu_reserve(launch, walk_bytes(&job.walk),
                  BLOCK_ROWS * (PIECE * 4L + job.walk.taps * details->span * 8)));
  walk_start(&job.walk, launch->shared, details->fill);
  cpu_run_tasks(launch, ceil_div(job.rows, job.block_rows), run_block, &job);
  return NULL;
}

// Whether e is affine, and moves by `step` from column to column.
static bool is_regular(const loop_kernel *k, sym e, int64_t step) {
  for (int axis = 0; axis < k->shape.count + k->reduced.count; axis++)
    if (!loop_stride(e, axis) || !sym_is_uniform(loop_stride(e, axis))) return false;
  return sym_is_uniform(loop_origin(e, ~0U)) &&
         sym_is_int(loop_stride(e, k->shape.count - 1), step);
}

// NULL unless the weights are constants that depend only on the tap and the column.
static float *pack_weights(const loop_kernel *k, sym load) {
  int column = k->shape.count - 1;
  const loop_buffer *b = loop_source(load);
  sym address = load->args[0], stride = loop_stride(address, column);
  if (b->role != BUFFER_CONSTANT || load->count > 1 ||
      address->flags & (SYM_HAS_VAR | SYM_HAS_DATA) || address->axes & ((1U << column) - 1) ||
      !stride || !sym_is_const(stride) || !sym_is_const(k->shape.at[column]))
    return NULL;
  int64_t taps = ir_static_size(&k->reduced), columns = k->shape.at[column]->value.i;
  if (!loop_may_pack(b, (double)taps * (double)columns)) return NULL;
  float *packed = NEW(load->pool->arena, float, taps *columns);
  int64_t start;
  loop_weights row = {b->node->data,
                      b->type,
                      .column_stride = stride->value.i,
                      .batch_offsets = &(int64_t){0},
                      .tap_offsets = &start,
                      .length = b->length->value.i};
  for (int64_t tap = 0; tap < taps; tap++) {
    ir_axes point = ir_unflatten_index(&k->reduced, sym_int(load->pool, tap)), index = {0};
    for (int d = 0; d < point.count; d++) index.at[column + 1 + d] = point.at[d];
    start = loop_origin(sym_substitute(address, index.at), ~0U)->value.i;
    for (int64_t at = 0; at < columns; at++)
      packed[tap * columns + at] = loop_weight(&row, 0, 0, 0, at);
  }
  return packed;
}

// Whether a step along the innermost row axis is as `stride` steps along the last of the window.
static bool steps_alike(const loop_kernel *k, sym e, int stride) {
  return loop_stride(e, k->shape.count - 2) ==
         sym_scale(loop_stride(e, k->shape.count + k->reduced.count - 1), stride);
}

static bool slides(const loop_kernel *k, sym address, const loop_bound *bounds, int count, int span,
                   int stride) {
  bool all =
      sym_is_int(k->reduced.at[k->reduced.count - 1], span) && steps_alike(k, address, stride);
  for (int at = 0; at < count; at++) all &= steps_alike(k, bounds[at].position, stride);
  return all;
}

static bool try_rows(cpu_kernel *k, const ir_window *found) {
  const loop_kernel *source = k->source;
  loop_operand operand = {loop_source(found->load), found->load->args[0]};
  uint32_t fill = float_bits(found->fill);
  bool in_bfloat = operand.buffer->type == DTYPE_BF16 && !(fill & 0xFFFF);
  if ((operand.buffer->type != DTYPE_F32 && !in_bfloat) ||
      source->shape.at[source->shape.count - 1]->lo < LANES ||
      !is_regular(source, operand.address, 1))
    return false;
  operand = cpu_in_floats(operand, source->shape.count - 1);
  if (!operand.address) return false;
  loop_bound bounds[MAX_RANK];
  for (int at = 0; at < found->margins.count; at++) {
    bounds[at] = loop_margin_bound(found->margins.at[at]);
    if (!is_regular(source, bounds[at].position, 0)) return false;
  }
  window w = {.span = 1,
              .stride = 1,
              .in_bfloat = in_bfloat,
              .fill = float_from_bits(in_bfloat ? fill | fill >> 16 : fill),
              .weights = found->weight ? pack_weights(source, found->weight) : NULL};
  if (found->weight && !w.weights) return false;
#define TRY_SLIDE(SPAN, STRIDE)                                                                 \
  if (w.weights && slides(source, operand.address, bounds, found->margins.count, SPAN, STRIDE)) \
    w.span = (SPAN), w.stride = (STRIDE);
  WINDOW_SLIDES(TRY_SLIDE)
  w.source =
      walk_compile(k, operand, bounds, found->margins.count, source->reduced.count - (w.span > 1));
  w.epilogue = epilogue_compile(k, NULL);
  k->details = arena_copy(k->sizes->slots.arena, &w, 1, sizeof w);
  k->run = run;
  return true;
}

// Where the channels are not last in memory, each tap is a step of a map.
static void compile_unrolled(cpu_kernel *k) {
  arena *a = k->sizes->slots.arena;
  loop_kernel *as_map = arena_copy(a, k->source, 1, sizeof *as_map);
  sym result = sym_result(as_map->value->pool, DTYPE_F32, 0);
  sym sum = ir_unroll(as_map->node->op, &as_map->reduced, as_map->shape.count, as_map->value);
  as_map->kind = IR_MAP;
  as_map->stores.items =
      arena_copy(a, as_map->stores.items, (size_t)as_map->stores.count, sizeof(loop_store));
  EACH(store, as_map->stores) store->value = sym_replace(store->value, result, sum);
  k->source = as_map;
  cpu_compile_map(k);
}

bool cpu_compile_window(cpu_kernel *k) {
  enum { MOST_UNROLLED = 25 };
  const loop_kernel *source = k->source;
  int64_t taps = ir_static_size(&source->reduced);
  ir_window found;
  if (taps < 1 || taps > MOST_TAPS || !ir_match_window(source->node->op, source->value, &found))
    return false;
  // A load that may leave its buffer is safe only under its margins.
  if ((found.load->count == 1 || found.margins.count) && try_rows(k, &found)) return true;
  if (taps <= MOST_UNROLLED) compile_unrolled(k);
  return taps <= MOST_UNROLLED;
}

// Attention. A task takes some queries through the keys, a block at a time, with a running softmax,
// so scores never leave the cache. Queries lie along the vectors: a block of scores is then the
// panel for the second product just as it is, and no sum crosses lanes.
#include <math.h>

#include "cpu/mask.h"

enum { MOST_QUERIES = 4 * LANES, MOST_KEYS = 96, AMX_KEYS = 192 };

typedef struct {
  cpu_formula origin;
  int stride_slot;
  int buffer, unit; // the bytes that addresses count
} rows_operand;

typedef struct {
  rows_operand q, k, v;
  // If the score is the product times a constant, plus what is the same for all queries, then the
  // value's program gives only that addend, for a row of keys.
  bool is_affine;
  // If the addend differs between queries, it is a mask, and depends on these axes.
  uint32_t mask_axes;
  float scale;
} attention;

typedef struct {
  const cpu_launch *launch;
  int query_axis;
  int64_t queries, keys, inner, columns; // in bfloat16, `inner` counts pairs
  int64_t block, blocks, key_block;
  // Rows that lie far apart crowd a few sets of the cache, and the kernels only step forwards.
  bool copies_head;
  matrix_math math;
  mask_survey mask; // with no axes if there is none
} attention_job;

typedef struct {
  const attention_job *job;
  cpu_worker *worker;
  const matrix_kernel *kernel;
  int64_t position[MAX_AXES], count; // of queries
  matrix keys, values;               // in bfloat16, `values` has a row for each channel
  amx_state amx;
  float *queries, *scores, *head, *addends;
  const float **pointers;
  const void **lines;
  line_list wanted;
  running_softmax softmax;
} attender;

static matrix rows_of(const cpu_launch *launch, const rows_operand *x, const int64_t *position) {
  return (matrix){(float *)launch->addresses[x->buffer] +
                      cpu_evaluate(&x->origin, launch->sizes, position),
                  launch->sizes[x->stride_slot].i};
}

// V has no pairs along its rows, so its addresses count single numbers.
static bfloat_matrix narrow_values(const cpu_launch *launch, const int64_t *position) {
  const rows_operand *x = &((const attention *)launch->kernel->details)->v;
  return (bfloat_matrix){(uint16_t *)launch->addresses[x->buffer] +
                             cpu_evaluate(&x->origin, launch->sizes, position),
                         launch->sizes[x->stride_slot].i};
}

static matrix compact(float *to, matrix from, int64_t rows, int64_t columns, bool is_there) {
  for (int64_t r = 0; !is_there && r < rows; r++)
    memcpy(to + r * columns, from.data + r * from.pitch, (size_t)columns * sizeof *to);
  return (matrix){to, columns};
}

// Of so many keys. AMX takes them in whole steps.
static int64_t pairs_of(const attention_job *job, int64_t keys) {
  return round_up(ceil_div(keys, 2), job->math == MATRIX_AMX ? AMX_TERMS : 1);
}

static matrix pair_values(const attender *t, float *to, bool is_there) {
  const attention_job *job = t->job;
  const simd *set = job->launch->kernel->set;
  int64_t pairs = pairs_of(job, job->keys), made = ceil_div(job->keys, 2);
  matrix turned = {to, pairs}, spare = {to + pairs * job->columns, job->columns};
  if (is_there) return turned;
  set->pair_rows(spare.data, narrow_values(job->launch, t->position), job->keys, job->columns);
  memset(spare.data + made * spare.pitch, 0, (size_t)((pairs - made) * spare.pitch) * sizeof *to);
  set->transpose(turned, spare, pairs, job->columns);
  return turned;
}

static void take_head(attender *t, bool is_there) {
  const attention_job *job = t->job;
  const attention *a = job->launch->kernel->details;
  float *after_keys = t->head + round_up(job->keys * job->inner, LANES);
  if (!is_there && a->is_affine)
    tile_run(&t->worker->machines[PROGRAM_VALUE], t->position, 1, job->keys, t->addends, 0);
  t->keys = rows_of(job->launch, &a->k, t->position);
  if (job->copies_head) t->keys = compact(t->head, t->keys, job->keys, job->inner, is_there);
  if (job->math) {
    t->values = pair_values(t, after_keys, is_there);
    return;
  }
  t->values = rows_of(job->launch, &a->v, t->position);
  if (job->copies_head)
    t->values = compact(after_keys, t->values, job->keys, job->columns, is_there);
}

// c (+)= a * b, where element k of a's row r is a.data[r * a.pitch + k * step].
static void multiply(attender *t, matrix a, int64_t step, int64_t rows, int64_t inner,
                     const float *b, float *c, bool adds, line_list *wanted) {
  int64_t width = t->softmax.width;
  for (int64_t r = 0; r < rows; r++) t->pointers[r] = a.data + r * a.pitch;
  matrix_block block = {t->pointers,
                        0,
                        1,
                        inner,
                        step,
                        0,
                        b,
                        {{c, width}, {adds ? c : NULL, width}},
                        .lines = *wanted,
                        .panels = 1,
                        .amx = &t->amx};
  cpu_multiply(t->kernel, &block, rows, NULL);
  *wanted = block.lines;
}

// Whether all these keys' weights would be exactly 0, whatever their products, and add nothing.
static bool are_hidden(const attender *t, matrix keys, matrix values, int64_t first,
                       int64_t count) {
  const float enough = 100; // below the peak
  const attention_job *job = t->job;
  const simd *set = job->launch->kernel->set;
  const float *peaks = t->softmax.peaks;
  float addend = t->addends[first], peak = *peaks;
  if (!(addend - peak < -enough)) return false;
  for (int64_t q = 1; q < t->count; q++) peak = peaks[q] < peak ? peaks[q] : peak;
  for (int64_t key = first; key < first + count; key++) {
    if (!(t->addends[key] - peak < -enough)) return false;
    addend = t->addends[key] > addend ? t->addends[key] : addend;
  }
  bool pairs = job->math;
  // Twice the most that a product can be, which leaves room for rounding.
  float bound = set->largest((matrix){t->queries}, 1, job->inner * t->softmax.width, pairs) *
                set->largest(keys, count, job->inner, pairs) *
                (float)(job->inner * (pairs ? 4 : 2));
  return bound * fabsf(t->softmax.scale) + addend - peak < -enough &&
         isfinite(pairs ? set->largest(values, job->columns, ceil_div(count, 2), true)
                        : set->largest(values, count, job->columns, false));
}

// Sets the scale and the addends, and returns whether they make the whole score.
static bool take_addends(attender *t, int64_t first, int64_t count) {
  const attention *a = t->job->launch->kernel->details;
  float level = t->job->mask.axes ? mask_level(&t->job->mask, t->position) : NAN;
  bool is_affine = a->is_affine || !isnan(level);
  t->softmax.scale = is_affine ? a->scale : 1;
  for (int64_t key = first; !a->is_affine && key < first + count; key++)
    t->addends[key] = is_affine ? level : 0;
  return is_affine;
}

static void attend_keys(attender *t, int64_t first, int64_t count) {
  const attention_job *job = t->job;
  matrix keys = {t->keys.data + first * t->keys.pitch, t->keys.pitch},
         values = {t->values.data + (job->math ? first / 2 : first * t->values.pitch),
                   t->values.pitch};
  tile_machine *score = &t->worker->machines[PROGRAM_VALUE];
  t->position[job->query_axis + 2] = first;
  bool is_affine = take_addends(t, first, count);
  if (is_affine && are_hidden(t, keys, values, first, count)) return;
  const void **masks = t->lines + MOST_LINES;
  line_list of_masks = {masks, masks};
  if (!is_affine)
    of_masks.end += tile_list_lines(score, t->position, count, t->count, masks, MOST_LINES);
  multiply(t, keys, 1, count, job->inner, t->queries, t->scores, false,
           of_masks.end > masks ? &of_masks : &t->wanted);
  if (!is_affine) tile_run(score, t->position, count, t->count, t->scores, t->softmax.width);
  job->launch->kernel->set->weigh(&t->softmax, t->scores, t->addends + first, count);
  if (job->math) {
    int64_t width = t->softmax.width, pairs = pairs_of(job, count);
    memset(t->scores + count * width, 0, (size_t)((2 * pairs - count) * width) * sizeof(float));
    job->launch->kernel->set->pair_weights(t->scores, 2 * pairs, width);
    count = pairs;
  }
  multiply(t, (matrix){values.data, job->math ? values.pitch : 1}, job->math ? 1 : values.pitch,
           job->columns, count, t->scores, t->softmax.sums, true, &t->wanted);
}

// Sums again with weights of 0, which leaves 0 unless V holds an infinity or a NaN.
static void clear_weights(const attender *t, float *row) {
  memset(row, 0, (size_t)t->job->columns * sizeof *row);
  bfloat_matrix narrow = narrow_values(t->job->launch, t->position);
  for (int64_t key = 0; key < t->job->keys; key++)
    for (int64_t c = 0; c < t->job->columns; c++)
      row[c] += 0 * (t->job->math ? bfloat_to_float(narrow.data[key * narrow.pitch + c])
                                  : t->values.data[key * t->values.pitch + c]);
}

static void store(attender *t) {
  const attention_job *job = t->job;
  const running_softmax *s = &t->softmax;
  const cpu_kernel *k = job->launch->kernel;
  float scales[MOST_QUERIES];
  for (int64_t q = 0; q < s->width; q++) scales[q] = job->keys ? 1 / s->totals[q] : 0;
  for (float *row = s->sums; row < s->sums + job->columns * s->width; row += s->width)
    for (int64_t q = 0; q < s->width; q++) row[q] *= scales[q];
  matrix results = {t->queries, round_up(job->columns, LANES)};
  k->set->transpose(results, (matrix){s->sums, s->width}, job->columns, s->width);
  for (int64_t q = 0; k->source->node->clears_nan && q < t->count; q++)
    if (!(s->totals[q] > 0)) clear_weights(t, results.data + q * results.pitch);
  tile_run(&t->worker->machines[PROGRAM_STORES], t->position, t->count, job->columns, results.data,
           results.pitch);
}

static void want_rows(attender *t, const rows_operand *x, const int64_t *position, int64_t first,
                      int64_t end, int64_t columns) {
  const cpu_launch *launch = t->job->launch;
  const char *data = launch->addresses[x->buffer];
  int64_t count = t->wanted.end - t->lines, pitch = launch->sizes[x->stride_slot].i,
          origin = cpu_evaluate(&x->origin, launch->sizes, position);
  for (int64_t r = first; r < end; r++)
    for (int64_t at = 0; at < columns * x->unit && count < MOST_LINES; at += 64)
      t->lines[count++] = data + (origin + r * pitch) * x->unit + at;
  t->wanted.end = t->lines + count;
}

// This task's results, the next one's queries, and a share of the next head.
static void list_wanted(attender *t, int64_t task) {
  const attention_job *job = t->job;
  const cpu_launch *launch = job->launch;
  const attention *a = launch->kernel->details;
  t->wanted = (line_list){t->lines, t->lines + tile_list_lines(&t->worker->machines[PROGRAM_STORES],
                                                               t->position, t->count, job->columns,
                                                               t->lines, MOST_LINES)};
  int64_t position[MAX_AXES] = {0}, heads = cpu_points(launch, 0, job->query_axis),
          block = task % job->blocks;
  int64_t first = (task + 1) % job->blocks * job->block;
  cpu_seek(launch, 0, job->query_axis, (task + 1) / job->blocks % heads, position);
  want_rows(t, &a->q, position, first, min64(first + job->block, job->queries), job->inner);
  cpu_seek(launch, 0, job->query_axis, (task / job->blocks + 1) % heads, position);
  int64_t start = job->keys * block / job->blocks, end = job->keys * (block + 1) / job->blocks;
  want_rows(t, &a->k, position, start, end, job->inner);
  want_rows(t, &a->v, position, start, end, job->columns);
}

static void lay_out(attender *t, cpu_layout *layout) {
  const attention_job *job = t->job;
  t->queries = cpu_take(layout, MOST_QUERIES * round_up(max64(job->inner, job->columns), LANES),
                        sizeof(float));
  t->scores = cpu_take(layout, MOST_QUERIES * job->key_block + LANES, sizeof(float));
  t->addends = cpu_take(layout, job->keys, sizeof(float));
  t->softmax.peaks = cpu_take(layout, MOST_QUERIES, sizeof(float));
  t->softmax.totals = cpu_take(layout, MOST_QUERIES, sizeof(float));
  t->softmax.sums =
      cpu_take(layout, MOST_QUERIES * round_up(job->columns, AMX_ROWS), sizeof(float));
  t->pointers =
      (const float **)cpu_take(layout, max64(job->key_block, job->columns), sizeof(float *));
  t->lines = (const void **)cpu_take(layout, 2L * MOST_LINES, sizeof(void *));
  int64_t keys = job->math || job->copies_head ? round_up(job->keys, 2L * AMX_TERMS) : 0;
  t->head = cpu_take(layout, keys * (job->inner + job->columns), sizeof(float));
  if (job->math == MATRIX_AMX)
    t->amx.scratch = cpu_take(layout, amx_scratch_bytes(1, max64(job->inner, job->key_block)), 1);
}

static void attend(void *argument, int64_t task, int thread) {
  const attention_job *job = argument;
  const cpu_launch *launch = job->launch;
  const attention *a = launch->kernel->details;
  attender t = {job, cpu_worker_of(launch, thread)};
  lay_out(&t, &(cpu_layout){t.worker->scratch});
  int64_t head = task / job->blocks, first = task % job->blocks * job->block;
  cpu_seek(launch, 0, job->query_axis, head, t.position);
  take_head(&t, t.worker->holding == head);
  t.worker->holding = head;
  matrix queries = rows_of(launch, &a->q, t.position);
  t.position[job->query_axis] = first;
  t.count = min64(job->block, job->queries - first);
  t.kernel = launch->kernel->set->matrix(job->math, round_up(t.count, LANES), 1);
  list_wanted(&t, task);
  running_softmax *s = &t.softmax;
  s->width = t.kernel->width, s->channels = job->columns;
  queries.data += first * queries.pitch;
  cpu_pack(launch->kernel->set, t.queries, t.kernel->width, queries.data, job->inner, 1, t.count,
           queries.pitch);
  for (int64_t q = 0; q < s->width; q++) s->peaks[q] = -INFINITY, s->totals[q] = 0;
  memset(s->sums, 0, (size_t)(s->width * s->channels) * sizeof(float));
  for (int64_t key = 0; key < job->keys; key += job->key_block)
    attend_keys(&t, key, min64(job->key_block, job->keys - key));
  if (job->math == MATRIX_AMX) launch->kernel->set->end_amx();
  store(&t);
}

static status *run(cpu_launch *launch) {
  int query = launch->kernel->source->shape.count - 2;
  const int64_t *extents = launch->extents + query;
  attention_job job = {launch, query, extents[0], extents[2], extents[3], extents[1]};
  if (launch->kernel->source->a.buffer->type == DTYPE_BF16) {
    job.math = launch->kernel->narrow_math;
    job.inner /= 2;
  }
  bool on_amx = job.math == MATRIX_AMX;
  job.block = launch->kernel->set->matrix(job.math, MOST_QUERIES, 1)->width;
  job.blocks = ceil_div(job.queries, job.block);
  int64_t key_blocks = max64(ceil_div(job.keys, on_amx ? AMX_KEYS : MOST_KEYS), 1);
  job.key_block = round_up(ceil_div(job.keys, key_blocks), on_amx ? 2 * AMX_TERMS : 6);
  const attention *a = launch->kernel->details;
  job.copies_head = job.blocks > 1 || launch->sizes[a->v.stride_slot].i <= 0;
  cpu_layout layout = {0};
  lay_out(&(attender){&job}, &layout);
  bool surveys = a->mask_axes && job.blocks > 1 && job.keys;
  if (surveys) job.mask = (mask_survey){launch, a->mask_axes, job.block, job.key_block};
  TRY(cpu_reserve(launch, surveys ? mask_survey_bytes(&job.mask) : 0, layout.size));
  if (surveys) mask_survey_run(&job.mask);
  cpu_run_tasks(launch, cpu_points(launch, 0, query) * job.blocks, attend, &job);
  return NULL;
}

static rows_operand compile_operand(const cpu_kernel *k, loop_operand x, int row_axis, int unit) {
  return (rows_operand){
      cpu_compile_formula(k->sizes, loop_origin(x.address, ~0U << k->source->batch_axes)),
      size_table_slot(k->sizes, loop_stride(x.address, row_axis)), x.buffer->id, unit};
}

// Finds the factor of the product in e, and what is added to that. False unless e is so made.
static bool split_score(sym e, double *scale, sym *addend) {
  if (e->kind == SYM_RESULT) {
    *scale = 1, *addend = NULL;
    return true;
  }
  if (e->kind != SYM_APPLY || e->count != 2) return false;
  int side = sym_is_op(e, OP_ADD) && e->args[1]->flags & SYM_HAS_RESULT;
  sym other = e->args[!side];
  if (other->flags & SYM_HAS_RESULT || !split_score(e->args[side], scale, addend) || *addend)
    return false;
  if (e->op == OP_ADD) *addend = other;
  if (e->op == OP_ADD || !sym_is_const(other)) return e->op == OP_ADD;
  *scale = e->op == OP_MUL ? *scale * other->value.f : *scale / other->value.f;
  return (e->op == OP_MUL || e->op == OP_DIV) && isnormal((float)*scale);
}

void cpu_compile_attention(cpu_kernel *k) {
  const loop_kernel *source = k->source;
  int query = source->shape.count - 2, key = source->shape.count;
  attention a = {compile_operand(k, cpu_in_floats(source->a, key + 1), query, sizeof(float)),
                 compile_operand(k, cpu_in_floats(source->b, key + 1), key, sizeof(float)),
                 compile_operand(k, source->v, key, (int)dtype_size(source->v.buffer->type))};
  double scale = 1;
  sym addend;
  bool splits = split_score(source->value, &scale, &addend);
  a.mask_axes = splits && addend && sym_uses_axis(addend, query) ? addend->axes : 0;
  a.is_affine = splits && !a.mask_axes;
  a.scale = (float)scale;
  if (a.is_affine) {
    cpu_compile_values(k, PROGRAM_VALUE, addend ? addend : sym_like(source->value, 0), query, key);
  } else if (a.mask_axes) {
    // Equal products must give equal scores, whether or not their block's mask is level.
    sym scaled = sym_mul(sym_result(addend->pool, DTYPE_F32, 0), sym_like(addend, a.scale));
    cpu_compile_values(k, PROGRAM_VALUE, sym_add(scaled, addend), key, query);
    cpu_compile_values(k, PROGRAM_ITEMS, addend, key, query);
  } else {
    cpu_compile_values(k, PROGRAM_VALUE, source->value, key, query);
  }
  cpu_compile_stores(k);
  k->details = arena_copy(k->sizes->slots.arena, &a, 1, sizeof a);
  k->run = run;
}

// Attention. A task takes some queries through the keys, a block at a time, with a running softmax,
// so scores never leave the cache. Queries lie along the vectors: a block of scores is then the
// panel for the second product just as it is, and no sum crosses lanes.
#include <math.h>

#include "cpu/kernel.h"

enum { MOST_QUERIES = 4 * LANES, MOST_KEYS = 96, AMX_KEYS = 192 };

typedef struct {
  cpu_formula origin;
  int stride_slot;
  int buffer;
} rows_operand;

typedef struct {
  rows_operand q, k, v;
} attention;

typedef struct {
  const cpu_launch *launch;
  int query_axis;
  int64_t queries, keys, inner, columns;
  int64_t block, blocks, key_block;
  bool copies_head; // since rows that lie far apart crowd a few sets of the cache
  matrix_math math;
} attention_job;

typedef struct {
  const attention_job *job;
  cpu_worker *worker;
  const matrix_kernel *kernel;
  int64_t position[MAX_AXES], count; // of queries
  matrix keys, values;
  matrix paired_values; // for AMX: a row for each channel. Then `keys` holds pairs too
  float *queries, *scores, *head;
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

static matrix compact(float *to, matrix from, int64_t rows, int64_t columns, bool is_there) {
  for (int64_t r = 0; !is_there && r < rows; r++)
    memcpy(to + r * columns, from.data + r * from.pitch, (size_t)columns * sizeof *to);
  return (matrix){to, columns};
}

static void pair_head(attender *t, bool is_there) {
  const attention_job *job = t->job;
  const simd *set = job->launch->kernel->set;
  int64_t pairs = round_up(ceil_div(job->keys, 2), AMX_TERMS);
  matrix keys = {t->head, job->inner / 2}, spare = {keys.data + pairs * job->inner, job->columns};
  t->paired_values = (matrix){spare.data + pairs * job->columns, pairs};
  for (int64_t r = 0; !is_there && r < job->keys; r++)
    set->to_bfloat((uint16_t *)(keys.data + r * keys.pitch), t->keys.data + r * t->keys.pitch,
                   job->inner);
  t->keys = keys;
  if (is_there) return;
  set->pair_rows(spare, t->values, job->keys, job->columns);
  set->transpose(t->paired_values, spare, pairs, job->columns);
}

// The pairs pass through the memory of the scores.
static matrix pair_queries(const attender *t, matrix queries) {
  matrix pairs = {t->scores, t->job->inner / 2};
  for (int64_t r = 0; r < t->count; r++)
    t->job->launch->kernel->set->to_bfloat((uint16_t *)(pairs.data + r * pairs.pitch),
                                           queries.data + r * queries.pitch, t->job->inner);
  return pairs;
}

static int64_t inner_terms(const attention_job *job) { return job->inner / (job->math ? 2 : 1); }

// c (+)= a * b, where element k of a's row r is a.data[r * a.pitch + k * step].
static void multiply(const attender *t, matrix a, int64_t step, int64_t rows, int64_t inner,
                     const float *b, float *c, bool adds, line_list *wanted) {
  int64_t width = t->softmax.width;
  for (int64_t r = 0; r < rows; r++) t->pointers[r] = a.data + r * a.pitch;
  matrix_block block = {
      t->pointers,     0, 1, inner, step, 0, b, {{c, width}, {adds ? c : NULL, width}},
      .lines = *wanted};
  cpu_multiply(t->kernel, &block, rows, NULL);
  *wanted = block.lines;
}

static void attend_keys(attender *t, int64_t first, int64_t count) {
  const attention_job *job = t->job;
  matrix keys = {t->keys.data + first * t->keys.pitch, t->keys.pitch},
         values = {t->values.data + first * t->values.pitch, 1};
  t->position[job->query_axis + 2] = first;
  const void **masks = t->lines + MOST_LINES;
  line_list of_masks = {masks, masks + tile_list_lines(&t->worker->value, t->position, count,
                                                       t->count, masks, MOST_LINES)};
  multiply(t, keys, 1, count, inner_terms(job), t->queries, t->scores, false,
           of_masks.end > masks ? &of_masks : &t->wanted);
  tile_run(&t->worker->value, t->position, count, t->count, t->scores, t->softmax.width);
  job->launch->kernel->set->weigh(&t->softmax, t->scores, count);
  int64_t step = t->values.pitch;
  if (job->math) {
    matrix weights = {t->scores, t->softmax.width};
    job->launch->kernel->set->pair_rows(weights, weights, count, weights.pitch);
    values = (matrix){t->paired_values.data + first / 2, t->paired_values.pitch};
    count = round_up(ceil_div(count, 2), AMX_TERMS), step = 1;
  }
  multiply(t, values, step, job->columns, count, t->scores, t->softmax.sums, true, &t->wanted);
}

// Sums again with weights of 0, which leaves 0 unless V holds an infinity or a NaN.
static void clear_weights(const attender *t, float *row) {
  memset(row, 0, (size_t)t->job->columns * sizeof *row);
  for (int64_t key = 0; key < t->job->keys; key++)
    for (int64_t c = 0; c < t->job->columns; c++)
      row[c] += 0 * t->values.data[key * t->values.pitch + c];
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
  tile_run(&t->worker->stores, t->position, t->count, job->columns, results.data, results.pitch);
}

static void want_rows(attender *t, matrix m, int64_t first, int64_t end, int64_t columns) {
  int64_t count = t->wanted.end - t->lines;
  for (int64_t r = first; r < end; r++)
    for (int64_t c = 0; c < columns && count < MOST_LINES; c += LANES)
      t->lines[count++] = m.data + r * m.pitch + c;
  t->wanted.end = t->lines + count;
}

// This task's results, the next one's queries, and a share of the next head.
static void list_wanted(attender *t, int64_t task) {
  const attention_job *job = t->job;
  const cpu_launch *launch = job->launch;
  const attention *a = launch->kernel->details;
  t->wanted =
      (line_list){t->lines, t->lines + tile_list_lines(&t->worker->stores, t->position, t->count,
                                                       job->columns, t->lines, MOST_LINES)};
  int64_t position[MAX_AXES] = {0}, heads = cpu_points(launch, 0, job->query_axis),
          block = task % job->blocks;
  int64_t first = (task + 1) % job->blocks * job->block;
  cpu_seek(launch, 0, job->query_axis, (task + 1) / job->blocks % heads, position);
  want_rows(t, rows_of(launch, &a->q, position), first, min64(first + job->block, job->queries),
            job->inner);
  cpu_seek(launch, 0, job->query_axis, (task / job->blocks + 1) % heads, position);
  int64_t start = job->keys * block / job->blocks, end = job->keys * (block + 1) / job->blocks;
  want_rows(t, rows_of(launch, &a->k, position), start, end, job->inner);
  want_rows(t, rows_of(launch, &a->v, position), start, end, job->columns);
}

static void lay_out(attender *t, cpu_layout *layout) {
  const attention_job *job = t->job;
  t->queries = cpu_take(layout, MOST_QUERIES * round_up(max64(job->inner, job->columns), LANES),
                        sizeof(float));
  t->scores = cpu_take(layout, MOST_QUERIES * job->key_block + LANES, sizeof(float));
  t->softmax.peaks = cpu_take(layout, MOST_QUERIES, sizeof(float));
  t->softmax.totals = cpu_take(layout, MOST_QUERIES, sizeof(float));
  t->softmax.sums = cpu_take(layout, MOST_QUERIES * job->columns, sizeof(float));
  t->pointers =
      (const float **)cpu_take(layout, max64(job->key_block, job->columns), sizeof(float *));
  t->lines = (const void **)cpu_take(layout, 2L * MOST_LINES, sizeof(void *));
  int64_t keys = job->math || job->copies_head ? round_up(job->keys, 2L * AMX_TERMS) : 0;
  t->head = cpu_take(layout, keys * (job->inner + job->columns), sizeof(float));
}

static void attend(void *argument, int64_t task, int thread) {
  const attention_job *job = argument;
  const cpu_launch *launch = job->launch;
  const attention *a = launch->kernel->details;
  attender t = {job, cpu_worker_of(launch, thread)};
  lay_out(&t, &(cpu_layout){t.worker->scratch});
  int64_t head = task / job->blocks, first = task % job->blocks * job->block;
  cpu_seek(launch, 0, job->query_axis, head, t.position);
  t.keys = rows_of(launch, &a->k, t.position);
  t.values = rows_of(launch, &a->v, t.position);
  if (job->math) {
    pair_head(&t, t.worker->holding == head);
  } else if (job->copies_head) {
    t.keys = compact(t.head, t.keys, job->keys, job->inner, t.worker->holding == head);
    t.values = compact(t.head + job->keys * job->inner, t.values, job->keys, job->columns,
                       t.worker->holding == head);
  }
  t.worker->holding = head;
  matrix queries = rows_of(launch, &a->q, t.position);
  t.position[job->query_axis] = first;
  t.count = min64(job->block, job->queries - first);
  t.kernel = launch->kernel->set->matrix(job->math, round_up(t.count, LANES), 1);
  list_wanted(&t, task);
  running_softmax *s = &t.softmax;
  s->width = t.kernel->width, s->channels = job->columns;
  queries.data += first * queries.pitch;
  if (job->math) queries = pair_queries(&t, queries);
  cpu_pack(launch->kernel->set, t.queries, t.kernel->width, queries.data, inner_terms(job), 1,
           t.count, queries.pitch);
  for (int64_t q = 0; q < s->width; q++) s->peaks[q] = -INFINITY, s->totals[q] = 0;
  memset(s->sums, 0, (size_t)(s->width * s->channels) * sizeof(float));
  for (int64_t key = 0; key < job->keys; key += job->key_block)
    attend_keys(&t, key, min64(job->key_block, job->keys - key));
  store(&t);
}

// With few queries, rounding the keys would take longer than multiplying them.
static matrix_math choose_math(const attention_job *job) {
  const cpu_kernel *k = job->launch->kernel;
  bool fits = job->inner && job->inner <= 256 && job->inner % (2L * AMX_TERMS) == 0,
       gains = job->queries >= 32 && job->keys >= 64;
  return k->narrow_math == MATRIX_AMX && k->source->node->narrow && fits && gains ? MATRIX_AMX
                                                                                  : MATRIX_FLOAT;
}

static status *run(cpu_launch *launch) {
  int query = launch->kernel->source->shape.count - 2;
  const int64_t *extents = launch->extents + query;
  attention_job job = {launch, query, extents[0], extents[2], extents[3], extents[1]};
  job.math = choose_math(&job);
  job.block = launch->kernel->set->matrix(job.math, MOST_QUERIES, 1)->width;
  job.blocks = ceil_div(job.queries, job.block);
  int64_t key_blocks = max64(ceil_div(job.keys, job.math ? AMX_KEYS : MOST_KEYS), 1);
  job.key_block = round_up(ceil_div(job.keys, key_blocks), job.math ? 2 * AMX_TERMS : 6);
  job.copies_head = job.blocks > 1;
  cpu_layout layout = {0};
  lay_out(&(attender){&job}, &layout);
  TRY(cpu_reserve(launch, 0, layout.size));
  cpu_run_tasks(launch, cpu_points(launch, 0, query) * job.blocks, attend, &job);
  return NULL;
}

static rows_operand compile_operand(const cpu_kernel *k, loop_operand x, int row_axis) {
  return (rows_operand){
      cpu_compile_formula(k->sizes, loop_origin(x.address, ~0U << k->source->batch_axes)),
      size_table_slot(k->sizes, loop_stride(x.address, row_axis)), x.buffer->id};
}

void cpu_compile_attention(cpu_kernel *k) {
  const loop_kernel *source = k->source;
  int query = source->shape.count - 2, key = source->shape.count;
  attention a = {compile_operand(k, source->a, query), compile_operand(k, source->b, key),
                 compile_operand(k, source->v, key)};
  cpu_compile_value(k, key, query);
  cpu_compile_stores(k);
  k->details = arena_copy(k->sizes->slots.arena, &a, 1, sizeof a);
  k->run = run;
}

// Attention. A thread packs one head's keys and values, and then takes a few queries at a time
// through both products, so their scores never leave the cache.
#include "cpu/kernel.h"

enum { STRIP = 24, QUERIES = 8 * STRIP };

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
  const matrix_kernel *by_keys, *by_values;
  int query_axis;
  int64_t queries, keys, inner, columns;
  int64_t key_pitch, column_pitch; // rounded up to whole panels
  int64_t block, blocks;
} attention_job;

static const float *origin_of(const cpu_launch *launch, const rows_operand *x,
                              const int64_t *position) {
  return (const float *)launch->addresses[x->buffer] +
         cpu_evaluate(&x->origin, launch->sizes, position);
}

static void pack_head(const attention_job *job, const int64_t *position, float *keys,
                      float *values) {
  const cpu_launch *launch = job->launch;
  const attention *a = launch->kernel->details;
  const float *k = origin_of(launch, &a->k, position), *v = origin_of(launch, &a->v, position);
  int64_t key_stride = launch->sizes[a->k.stride_slot].i;
  for (int64_t at = 0, width = job->by_keys->width; at < job->keys; at += width)
    cpu_pack(keys + at * job->inner, (int)width, k + at * key_stride, job->inner, 1,
             min64(width, job->keys - at), key_stride);
  for (int64_t at = 0, width = job->by_values->width; at < job->columns; at += width)
    cpu_pack(values + at * job->keys, (int)width, v + at, job->keys,
             launch->sizes[a->v.stride_slot].i, min64(width, job->columns - at), 1);
}

static void multiply(const matrix_kernel *kernel, const float *a, int64_t a_pitch, int64_t rows,
                     int64_t inner, const float *panels, float *c, int64_t columns) {
  const float *pointers[STRIP];
  for (int64_t r = 0; r < rows; r++) pointers[r] = a + r * a_pitch;
  for (int64_t at = 0; at < columns; at += kernel->width)
    cpu_multiply(kernel,
                 (matrix_block){pointers, 0, 1, inner, .panel = panels + at * inner, .c = c + at,
                                .c_pitch = columns},
                 rows, (line_list){0});
}

static void attend(void *argument, int64_t task, int thread) {
  const attention_job *job = argument;
  const cpu_launch *launch = job->launch;
  const attention *a = launch->kernel->details;
  cpu_worker *w = cpu_worker_of(launch, thread);
  float *keys = (float *)w->scratch, *values = keys + job->key_pitch * job->inner;
  float *scores = values + job->keys * job->column_pitch, *sums = scores + STRIP * job->key_pitch;
  int64_t head = task / job->blocks, position[MAX_AXES] = {0},
          query_stride = launch->sizes[a->q.stride_slot].i;
  cpu_seek(launch, 0, job->query_axis, head, position);
  if (w->holding != head) pack_head(job, position, keys, values);
  w->holding = head;

  const float *queries = origin_of(launch, &a->q, position);
  int64_t start = task % job->blocks * job->block, end = min64(start + job->block, job->queries);
  for (int64_t at = start; at < end; at += STRIP) {
    int64_t rows = min64(STRIP, end - at);
    position[job->query_axis] = at;
    multiply(job->by_keys, queries + at * query_stride, query_stride, rows, job->inner, keys,
             scores, job->key_pitch);
    tile_run(&w->value, position, rows, job->keys, scores, job->key_pitch);
    for (float *row = scores; row < scores + rows * job->key_pitch; row += job->key_pitch) {
      launch->kernel->set->normalize(NORM_SOFTMAX, 0, row, job->keys);
      // One weight is NaN only if all are.
      if (launch->kernel->source->node->clears_nan && row[0] != row[0])
        memset(row, 0, (size_t)job->keys * sizeof *row);
    }
    multiply(job->by_values, scores, job->key_pitch, rows, job->keys, values, sums,
             job->column_pitch);
    tile_run(&w->stores, position, rows, job->columns, sums, job->column_pitch);
  }
}

static status *run(cpu_launch *launch) {
  int query = launch->kernel->source->shape.count - 2;
  const int64_t *extents = launch->extents + query;
  const simd *set = launch->kernel->set;
  attention_job job = {launch,
                       set->matrix(extents[2]),
                       set->matrix(extents[1]),
                       query,
                       extents[0],
                       extents[2],
                       extents[3],
                       extents[1]};
  job.key_pitch = round_up(job.keys, job.by_keys->width);
  job.column_pitch = round_up(job.columns, job.by_values->width);
  job.block = round_up(ceil_div(job.queries, ceil_div(job.queries, QUERIES)), STRIP);
  job.blocks = ceil_div(job.queries, job.block);
  TRY(cpu_reserve(
      launch, 0,
      4 * (job.key_pitch * (job.inner + STRIP) + job.column_pitch * (job.keys + STRIP))));
  pool_run(launch->queue->pool, cpu_points(launch, 0, query) * job.blocks, attend, &job);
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
  cpu_compile_value(k, query, key);
  cpu_compile_stores(k);
  k->details = arena_copy(k->sizes->slots.arena, &a, 1, sizeof a);
  k->run = run;
}

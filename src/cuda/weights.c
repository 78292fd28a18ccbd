#include "cuda/weights.h"

#include <math.h>

enum { CHUNK = 16 };

typedef struct {
  loop_weights source;
  weight_layout layout;
  dtype type;
  int64_t tap_pitch, length; // of a column, in elements
  float *columns;            // one for each thread
  char *packed;
} pack_job;

text weights_key(arena *a, const loop_kernel *k, const weight_layout *layout) {
  loop_weights w = loop_describe_weights(k);
  text key = loop_weights_key(a, &w);
  text_append(&key, &k->a.buffer->type, sizeof(dtype));
  text_append(&key, layout, sizeof *layout);
  return key;
}

static float rounded(dtype type, float x) {
  if (type == DTYPE_F16) return half_to_float(half_from_float(saturate(x, HALF_LARGEST)));
  return type == DTYPE_BF16 ? bfloat_to_float(bfloat_from_float(saturate(x, BFLOAT_LARGEST))) : x;
}

static void read_column(const pack_job *job, int64_t batch, int64_t column, float *out) {
  loop_weights w = job->source;
  for (int64_t tap = 0; tap < w.taps; tap++, out += job->tap_pitch)
    for (int64_t inner = 0; inner < w.inner; inner++)
      out[inner] = loop_weight(&w, batch, tap, inner, column);
  // A tap that pads the count reads the last one's input. It shares the weight, since a zero would
  // turn an infinity into a NaN.
  float *last = out - job->tap_pitch;
  for (int64_t inner = 0; job->layout.taps > w.taps && inner < w.inner; inner++) {
    float whole = rounded(job->type, last[inner]);
    last[inner] = rounded(job->type, whole / 2);
    out[inner] = isinf(whole) ? whole : whole - last[inner];
  }
}

static void write_chunk(dtype type, const float *from, void *to) {
  uint16_t *narrow = to;
  if (type == DTYPE_F32) memcpy(to, from, CHUNK);
  for (int k = 0; type == DTYPE_F16 && k < CHUNK / 2; k++)
    narrow[k] = half_from_float(saturate(from[k], HALF_LARGEST));
  for (int k = 0; type == DTYPE_BF16 && k < CHUNK / 2; k++)
    narrow[k] = bfloat_from_float(saturate(from[k], BFLOAT_LARGEST));
}

// `row` is the column's place in each unit of the batch.
static void pack_column(const pack_job *job, const float *column, int64_t batch, int64_t row) {
  const weight_layout *l = &job->layout;
  int64_t size = (int64_t)dtype_size(job->type), swizzle = row * l->pitch >> 3 & (l->pitch - CHUNK);
  for (int64_t unit = 0; unit < l->units; unit++) {
    char *to = job->packed + ((batch * l->units + unit) * l->columns + row) * l->pitch;
    const float *from =
        column + (l->taps ? unit % l->taps * job->tap_pitch + unit / l->taps * l->pitch / size
                          : unit * l->pitch / size);
    for (int64_t byte = 0; byte < l->pitch; byte += CHUNK, from += CHUNK / size)
      write_chunk(job->type, from, to + (byte ^ swizzle));
  }
}

// Takes one group of the columns whose order column_of_row in kernels/tile.cuh gives.
static void pack_group(void *argument, int64_t task, int thread) {
  const pack_job *job = argument;
  int64_t lanes = job->layout.lanes, groups = job->layout.columns / (4 * lanes);
  int64_t batch = task / groups, first = task % groups * 4 * lanes;
  float *column = job->columns + thread * job->length;
  for (int64_t k = 0; k < 4 * lanes; k++) {
    if (first + k < job->source.columns)
      read_column(job, batch, first + k, column);
    else
      memset(column, 0, (size_t)job->length * sizeof *column);
    pack_column(job, column, batch, first + k % lanes / 2 * 8 + k / lanes * 2 + k % 2);
  }
}

void weights_pack(arena *a, pool *threads, const loop_kernel *k, const weight_layout *layout,
                  void *packed) {
  pack_job job = {loop_describe_weights(k), *layout, k->a.buffer->type, .packed = packed};
  job.length = layout->units * layout->pitch / (int64_t)dtype_size(job.type);
  job.tap_pitch =
      layout->taps ? job.length / layout->taps : k->reduced.at[k->reduced.count - 1]->value.i;
  job.columns = NEW(a, float, job.length *pool_threads(threads));
  pool_run(threads, layout->batches * layout->columns / (4 * layout->lanes), pack_group, &job);
}

#include "cpu/mask.h"

#include <math.h>

static int query_axis(const mask_survey *s) { return s->launch->kernel->source->shape.count - 2; }
static int key_axis(const mask_survey *s) { return s->launch->kernel->source->shape.count; }

static int64_t query_blocks(const mask_survey *s) {
  return ceil_div(s->launch->extents[query_axis(s)], s->query_block);
}

static int64_t key_blocks(const mask_survey *s) {
  return ceil_div(s->launch->extents[key_axis(s)], s->key_block);
}

static int64_t extent_of(const mask_survey *s, int batch_axis) {
  return s->axes >> batch_axis & 1 ? s->launch->extents[batch_axis] : 1;
}

// A band is a block of keys of one mask, for all the queries.
static int64_t bands(const mask_survey *s) {
  int64_t count = key_blocks(s);
  for (int axis = 0; axis < query_axis(s); axis++) count *= extent_of(s, axis);
  return count;
}

int64_t mask_survey_bytes(const mask_survey *s) {
  return bands(s) * query_blocks(s) * (int64_t)sizeof(float);
}

static float level_of(cpu_worker *w, int64_t *position, int64_t keys, int64_t queries) {
  float *values = (float *)w->scratch;
  int64_t pitch = round_up(queries, LANES);
  tile_run(&w->machines[PROGRAM_ITEMS], position, keys, queries, values, pitch);
  int differs = 0;
  for (const float *row = values; !differs && row < values + keys * pitch; row += pitch)
    for (int64_t q = 0; q < queries; q++) differs |= row[q] != *values;
  return differs ? NAN : *values;
}

static void survey_band(void *argument, int64_t band, int thread) {
  const mask_survey *s = argument;
  cpu_worker *w = cpu_worker_of(s->launch, thread);
  const int64_t *extents = s->launch->extents;
  int query = query_axis(s), key = key_axis(s);
  int64_t position[MAX_AXES] = {0}, mask = band / key_blocks(s);
  for (int axis = query - 1; axis >= 0; mask /= extent_of(s, axis--))
    position[axis] = mask % extent_of(s, axis);
  position[key] = band % key_blocks(s) * s->key_block;
  int64_t keys = min64(s->key_block, extents[key] - position[key]);
  float *level = (float *)s->launch->shared + band * query_blocks(s);
  for (; position[query] < extents[query]; position[query] += s->query_block, level++) {
    int64_t queries = min64(s->query_block, extents[query] - position[query]);
    // A bias that varies everywhere shows that in its first row.
    *level = level_of(w, position, 1, queries);
    if (!isnan(*level)) *level = level_of(w, position, keys, queries);
  }
}

void mask_survey_run(const mask_survey *s) {
  cpu_run_tasks(s->launch, bands(s), survey_band, (void *)s);
}

float mask_level(const mask_survey *s, const int64_t *position) {
  int64_t mask = 0;
  for (int axis = 0; axis < query_axis(s); axis++)
    mask = mask * extent_of(s, axis) + position[axis] % extent_of(s, axis);
  int64_t band = mask * key_blocks(s) + position[key_axis(s)] / s->key_block;
  return ((const float *)
              s->launch->shared)[band * query_blocks(s) + position[query_axis(s)] / s->query_block];
}

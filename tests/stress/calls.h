// What the stress programs share: calls whose dynamic axes all have one size, and their results.
#ifndef PLIANT_TESTS_STRESS_CALLS_H
#define PLIANT_TESTS_STRESS_CALLS_H

#include <stdio.h>
#include <stdlib.h>

#include "pliant.h"

enum { MOST_INPUTS = 4, MOST_ELEMENTS = 4096 };

#define EXPECT(condition, ...)              \
  do {                                      \
    if (condition) break;                   \
    fprintf(stderr, "line %d: ", __LINE__); \
    fprintf(stderr, __VA_ARGS__);           \
    _Exit(1);                               \
  } while (0)

typedef struct {
  pliant_tensor tensors[MOST_INPUTS];
  int64_t data[MOST_INPUTS][MOST_ELEMENTS];
} call;

static inline void make_call(const pliant_engine_info *info, int64_t size, call *c) {
  for (int k = 0; k < info->input_count; k++) {
    pliant_tensor *t = &c->tensors[k];
    *t = info->inputs[k];
    t->data = c->data[k];
    int64_t count = 1;
    for (int d = 0; d < t->rank; d++) count *= t->shape[d] = t->shape[d] < 0 ? size : t->shape[d];
    EXPECT(count <= MOST_ELEMENTS, "%s is too large\n", t->name);
    for (int64_t at = 0; at < count; at++)
      pliant_element_set(t->type, t->data, at, (double)((at * 7 + size) % 5));
  }
}

static inline uint64_t mix(uint64_t digest, uint64_t x) { return (digest ^ x) * 0x100000001B3 + 1; }

// Sets `*digest` to a hash of all the outputs' bytes.
static inline pliant_status *run_at(pliant_engine *engine, pliant_context *context, int64_t size,
                                    pliant_run_options options, uint64_t *digest) {
  const pliant_engine_info *info = pliant_engine_get_info(engine);
  call c;
  make_call(info, size, &c);
  options.seeded = true;
  const pliant_tensor *outputs;
  pliant_status *status = pliant_run(context, c.tensors, info->input_count, &options, &outputs);
  *digest = 0;
  for (int k = 0; !status && k < info->output_count; k++) {
    size_t bytes = pliant_type_size(outputs[k].type);
    for (int d = 0; d < outputs[k].rank; d++) bytes *= (size_t)outputs[k].shape[d];
    for (size_t at = 0; at < bytes; at++) *digest = mix(*digest, ((uint8_t *)outputs[k].data)[at]);
  }
  return status;
}

#endif

// What the public functions share. For src/api only.
#ifndef PLIANT_API_ENGINE_H
#define PLIANT_API_ENGINE_H

#include "exec/context.h"
#include "pliant.h"
#include "store/source.h"

struct pliant_engine {
  source source;
  device *device;
  status *fallback;
  executable executable;
  pliant_engine_info info;
};

// The number of the input of this name, which is likely to be `guess`. Runs under arena_try.
int api_find_input(arena *a, const onnx_model *model, const char *name, int guess);

// Checks the caller's inputs against the model's, and puts them in its order.
// Without `with_data`, only their names and shapes count.
status *api_order_inputs(const pliant_engine *engine, const pliant_tensor *given, int count,
                         bool with_data, exec_tensor *ordered);

// The report for people, or with a context, the graph as JSON. The caller frees it.
status *api_describe(const pliant_engine *engine, const context *c, char **result);

#define REQUIRE(argument)                                                                 \
  do {                                                                                    \
    if (!(argument))                                                                      \
      return status_new(STATUS_ARGUMENT, "%s: %s must not be NULL", __func__, #argument); \
  } while (0)

#endif

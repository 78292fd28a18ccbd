// Custom operators, as the public interface describes them.
#include <stdlib.h>

#include "api/engine.h"
#include "onnx/custom.h"

typedef struct {
  custom_op base;
  pliant_operator definition;
  char strings[];
} registered;

static status *run(const custom_call *call, const custom_tensor *given, bool on_gpu, void *stream) {
  const pliant_operator *definition = &((const registered *)call->op)->definition;
  const onnx_node *node = call->node;
  int inputs = node->inputs.count, count = inputs + node->outputs.count;
  pliant_tensor *tensors = calloc((size_t)count, sizeof *tensors);
  pliant_attribute *attributes = calloc((size_t)node->attributes.count + 1, sizeof *attributes);
  status *failure = NULL;
  if (tensors && attributes) {
    for (int k = 0; k < count; k++) {
      tensors[k] = (pliant_tensor){
          k < inputs ? node->inputs.items[k] : node->outputs.items[k - inputs],
          (pliant_type)given[k].type, given[k].rank, .data = given[k].data, .on_gpu = on_gpu};
      for (int d = 0; d < given[k].rank; d++) tensors[k].shape[d] = given[k].shape[d];
    }
    for (int k = 0; k < node->attributes.count; k++) {
      const onnx_attribute *a = &node->attributes.items[k];
      attributes[k] = (pliant_attribute){a->name,       a->string && *a->string ? a->string : NULL,
                                         a->ints.items, a->floats.items,
                                         a->ints.count, a->floats.count};
    }
    const char *problem = definition->run(
        definition->user, &(pliant_operator_call){tensors, tensors + inputs, attributes, inputs,
                                                  count - inputs, node->attributes.count, stream});
    if (problem) failure = status_new(STATUS_INPUT, "%s (%s): %s", node->name, node->op, problem);
  } else {
    failure = status_out_of_memory();
  }
  free(tensors);
  free(attributes);
  return failure;
}

pliant_status *pliant_register_operator(const pliant_operator *definition) {
  REQUIRE(definition);
  REQUIRE(definition->name);
  REQUIRE(definition->shapes);
  REQUIRE(definition->run);
  const char *given =
      definition->domain && strcmp(definition->domain, "ai.onnx") != 0 ? definition->domain : "";
  registered *r =
      malloc(sizeof *r + strlen(given) + strlen(definition->name) + strlen(definition->shapes) + 3);
  if (!r) return status_out_of_memory();
  char *name = stpcpy(r->strings, given) + 1, *shapes = stpcpy(name, definition->name) + 1;
  stpcpy(shapes, definition->shapes);
  r->base = (custom_op){r->strings, name, shapes, run, definition->takes_gpu_tensors};
  r->definition = *definition;
  status *failure = custom_register(&r->base);
  if (failure) free(r);
  return failure;
}

// Traces a tensor back to the model's inputs, so that an error can name them.
#include <string.h>

#include "onnx/model.h"

static void mark(map *needed, const char *name) {
  if (*name) map_put_string(needed, name, name);
}

// Walks backwards. With `all`, every node of the graph counts. Returns whether any did.
static bool trace(const onnx_graph *graph, const char *name, map *needed, bool all) {
  bool any = false;
  for (int k = graph->nodes.count - 1; k >= 0; k--) {
    const onnx_node *node = &graph->nodes.items[k];
    bool counts = all || !strcmp(node->name, name);
    EACH(output, node->outputs) counts = counts || map_get_string(needed, *output);
    bool whole = counts;
    EACH(attribute, node->attributes)
      if (attribute->graph) counts |= trace(attribute->graph, name, needed, whole);
    if (counts)
      EACH(input, node->inputs) mark(needed, *input);
    any |= counts;
  }
  return any;
}

static map names_behind(arena *a, const onnx_model *model, const char *name) {
  map needed = {.arena = a};
  mark(&needed, name);
  trace(&model->graph, name, &needed, false);
  return needed;
}

bool *onnx_inputs_behind(arena *a, const onnx_model *model, const char *name) {
  map needed = names_behind(a, model, name);
  bool *behind = NEW(a, bool, model->graph.inputs.count);
  for (int k = 0; k < model->graph.inputs.count; k++)
    behind[k] = map_get_string(&needed, model->graph.inputs.items[k].name);
  return behind;
}

const onnx_node *onnx_node_behind(arena *a, const onnx_model *model, const char *name,
                                  const char *op) {
  map needed = names_behind(a, model, name);
  const onnx_node *found = NULL;
  EACH(node, model->graph.nodes)
    if (!strncmp(node->op, op, strlen(op)) && node->outputs.count &&
        map_get_string(&needed, node->outputs.items[0]))
      found = node;
  return found;
}

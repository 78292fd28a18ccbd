// The names and remarks in a model.
#include "api/engine.h"

pliant_metadata pliant_engine_get_metadata(const pliant_engine *engine) {
  const onnx_metadata *m = &engine->source.model->metadata;
  return (pliant_metadata){m->producer, m->graph_name, m->domain,       m->description,
                           m->version,  m->keys.items, m->values.items, m->keys.count};
}

const char *pliant_engine_get_axis_name(const pliant_engine *engine, int tensor, int axis) {
  const pliant_engine_info *info = &engine->info;
  const onnx_graph *graph = &engine->source.model->graph;
  int output = tensor - info->input_count;
  if (tensor < 0 || output >= info->output_count) return "";
  const onnx_value *v = output < 0 ? &graph->inputs.items[tensor] : &graph->outputs.items[output];
  int rank = output < 0 ? info->inputs[tensor].rank : info->outputs[output].rank;
  return v->dims.count == rank && axis >= 0 && axis < rank ? v->dims.items[axis].name : "";
}

// Changes a model's interface. A cast gives its result the name of its operand: the importer takes
// the latest tensor of a name, so no other node has to change.
#include <string.h>

#include "onnx/model.h"

enum { CAST_OPSET = 19 };

static onnx_node cast(arena *a, onnx_model *model, const char *name, dtype to) {
  onnx_node node = {name, "Cast", "", "", CAST_OPSET, .ordinal = model->node_count++};
  onnx_attribute attribute = {"to", ""};
  PUSH(a, attribute.ints, to);
  PUSH(a, node.attributes, attribute);
  PUSH(a, node.inputs, name);
  PUSH(a, node.outputs, name);
  return node;
}

static void retype(arena *a, onnx_model *model, onnx_edit edit) {
  onnx_graph *graph = &model->graph, cast_graph = {0};
  bool found = false;
  EACH(input, graph->inputs) {
    if (strcmp(input->name, edit.name) != 0) continue;
    PUSH(a, cast_graph.nodes, cast(a, model, edit.name, input->coded ? input->coded : input->type));
    input->type = edit.type;
    input->coded = 0;
    found = true;
  }
  EACH(node, graph->nodes) PUSH(a, cast_graph.nodes, *node);
  EACH(output, graph->outputs) {
    if (strcmp(output->name, edit.name) != 0) continue;
    PUSH(a, cast_graph.nodes, cast(a, model, edit.name, edit.type));
    output->type = edit.type;
    output->coded = 0;
    found = true;
  }
  if (!found) fail(STATUS_INPUT, "the model has no input or output named %s", edit.name);
  graph->nodes = cast_graph.nodes;
}

static void add_output(arena *a, onnx_graph *graph, const char *name) {
  EACH(output, graph->outputs)
    if (!strcmp(output->name, name)) return;
  PUSH(a, graph->outputs, (onnx_value){name});
}

const onnx_model *onnx_apply_edit(arena *a, const onnx_model *model, onnx_edit edit) {
  onnx_model *edited = arena_copy(a, model, 1, sizeof *model);
  onnx_graph *graph = &edited->graph;
  *graph = (onnx_graph){model->graph.nodes, model->graph.initializers,
                        .value_infos = model->graph.value_infos};
  EACH(input, model->graph.inputs) PUSH(a, graph->inputs, *input);
  EACH(output, model->graph.outputs) PUSH(a, graph->outputs, *output);
  if (edit.type && !dtype_size(edit.type))
    fail(STATUS_ARGUMENT, "%s can't be given the type numbered %d", edit.name, (int)edit.type);
  if (edit.type)
    retype(a, edited, edit);
  else if (*edit.name)
    add_output(a, graph, edit.name);
  else
    graph->outputs.count = 0;
  return edited;
}

// Changes a model's interface. A cast gives its result the name of its operand: the importer takes
// the latest tensor of a name, so no other node has to change.
#include "onnx/model.h"

enum { CAST_OPSET = 19 };

typedef struct {
  arena *arena;
  onnx_model *model;
  map inputs, outputs; // each onnx_value by its name
  LIST(onnx_value *) output_order;
  LIST(onnx_node) before, after; // the casts
} editor;

static onnx_node cast(editor *e, const char *name, dtype to) {
  onnx_node node = {name, "Cast", "", "", CAST_OPSET, .ordinal = e->model->node_count++};
  onnx_attribute attribute = {"to", ""};
  PUSH(e->arena, attribute.ints, to);
  PUSH(e->arena, node.attributes, attribute);
  PUSH(e->arena, node.inputs, name);
  PUSH(e->arena, node.outputs, name);
  return node;
}

static void retype(editor *e, onnx_edit edit) {
  if (!dtype_size(edit.type))
    fail(STATUS_ARGUMENT, "%s can't be given the type numbered %d", edit.name, (int)edit.type);
  onnx_value *input = map_get_string(&e->inputs, edit.name),
             *output = map_get_string(&e->outputs, edit.name);
  if (!input && !output) fail(STATUS_INPUT, "the model has no input or output named %s", edit.name);
  if (input) {
    PUSH(e->arena, e->before, cast(e, edit.name, input->coded ? input->coded : input->type));
    onnx_set_type(input, edit.type);
  }
  if (output) {
    PUSH(e->arena, e->after, cast(e, edit.name, edit.type));
    onnx_set_type(output, edit.type);
  }
}

static void add_output(editor *e, onnx_value value) {
  onnx_value *known = map_get_string(&e->outputs, value.name);
  if (!known) known = arena_copy(e->arena, &value, 1, sizeof value);
  map_put_string(&e->outputs, value.name, known);
  PUSH(e->arena, e->output_order, known);
}

static void apply(editor *e, onnx_edit edit) {
  if (edit.type) {
    retype(e, edit);
  } else if (!*edit.name) {
    e->output_order.count = 0;
    e->outputs = (map){.arena = e->arena};
  } else if (!map_get_string(&e->outputs, edit.name)) {
    add_output(e, (onnx_value){edit.name});
  }
}

const onnx_model *onnx_apply_edits(arena *a, const onnx_model *model, onnx_edits edits) {
  if (!edits.count) return model;
  if (edits.count > MAX_NODES)
    fail(STATUS_UNSUPPORTED, "it changes more than %d inputs and outputs", MAX_NODES);
  editor e = {a, arena_copy(a, model, 1, sizeof *model), {a}, {a}};
  onnx_graph *graph = &e.model->graph;
  *graph = (onnx_graph){.initializers = graph->initializers, .value_infos = graph->value_infos};
  EACH(input, model->graph.inputs) PUSH(a, graph->inputs, *input);
  EACH(input, graph->inputs) map_put_string(&e.inputs, input->name, input);
  EACH(output, model->graph.outputs) add_output(&e, *output);
  EACH(edit, edits) apply(&e, *edit);
  while (e.before.count) PUSH(a, graph->nodes, e.before.items[--e.before.count]);
  EACH(node, model->graph.nodes) PUSH(a, graph->nodes, *node);
  EACH(node, e.after) PUSH(a, graph->nodes, *node);
  EACH(output, e.output_order) PUSH(a, graph->outputs, **output);
  return e.model;
}

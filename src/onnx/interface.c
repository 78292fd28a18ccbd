// Makes every input and output of a model a tensor of a plain type, as the public interface needs.
// A coded type becomes uint8. A sequence or an optional becomes the tensors that bundle.h names.
#include "onnx/model.h"

static onnx_value part_of(arena *a, const onnx_value *whole, const char *name, dtype type,
                          int rank) {
  onnx_value part = {arena_printf(a, "%s.%s", whole->name, name), .type = type, .has_shape = true};
  for (int k = 0; k < rank; k++) PUSH(a, part.dims, (onnx_dim){k ? MAX_RANK : -1, ""});
  return part;
}

// Adds the parts of `value` to the graph, and gives the node that joins or splits them.
static onnx_node split(arena *a, onnx_model *model, onnx_value *value, onnx_graph *to, bool input) {
  onnx_value parts[3];
  int count = 0;
  if (value->is_optional) parts[count++] = part_of(a, value, "present", DTYPE_BOOL, 0);
  parts[count++] = part_of(a, value, "values", value->type, value->is_sequence);
  if (value->is_sequence) {
    parts[count++] = part_of(a, value, "shapes", DTYPE_I64, 2);
  } else {
    parts[count - 1].dims = value->dims;
    parts[count - 1].has_shape = value->has_shape;
  }
  onnx_node node = {value->name, input ? "Join" : "Split", "pliant", "",
                    .ordinal = model->node_count++};
  PUSH(a, node.attributes, (onnx_attribute){"type", "", .declared = value});
  PUSH(a, *(input ? &node.outputs : &node.inputs), value->name);
  for (int k = 0; k < count; k++) {
    PUSH(a, *(input ? &node.inputs : &node.outputs), parts[k].name);
    if (input)
      PUSH(a, to->inputs, parts[k]);
    else
      PUSH(a, to->outputs, parts[k]);
  }
  return node;
}

static bool is_bundle(const onnx_value *value) {
  return !value->kind && (value->is_sequence || value->is_optional);
}

void onnx_set_type(onnx_value *value, dtype type) {
  value->coded = dtype_coded_bits(type) ? type : DTYPE_NONE;
  value->type = value->coded ? DTYPE_U8 : type;
}

void onnx_flatten_interface(arena *a, onnx_model *model) {
  onnx_graph *graph = &model->graph;
  onnx_graph flat = {.initializers = graph->initializers, .value_infos = graph->value_infos};
  EACH(value, graph->inputs) {
    if (is_bundle(value))
      PUSH(a, flat.nodes, split(a, model, value, &flat, true));
    else
      PUSH(a, flat.inputs, *value);
  }
  EACH(node, graph->nodes) PUSH(a, flat.nodes, *node);
  EACH(value, graph->outputs) {
    if (is_bundle(value))
      PUSH(a, flat.nodes, split(a, model, value, &flat, false));
    else
      PUSH(a, flat.outputs, *value);
  }
  EACH(value, flat.value_infos) value->has_shape &= !value->is_sequence && !value->is_optional;
  EACH(value, flat.inputs) onnx_set_type(value, value->type);
  EACH(value, flat.outputs) onnx_set_type(value, value->type);
  *graph = flat;
}

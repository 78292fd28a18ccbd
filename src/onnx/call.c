// Lets one operator's lowering be written in terms of others.
#include <stdlib.h>
#include <string.h>

#include "onnx/op.h"

static void read_attributes(arena *a, const char *spelled, onnx_node *node) {
  char *rest = arena_printf(a, "%s", spelled);
  for (char *word; (word = strsep(&rest, " ")) && *word;) {
    onnx_attribute attribute = {strsep(&word, "=")};
    attribute.string = word;
    for (char *end; *word; word = end + (*end == ',')) {
      int64_t value = strtoll(word, &end, 10);
      if (end == word) break;
      PUSH(a, attribute.ints, value);
    }
    PUSH(a, node->attributes, attribute);
  }
}

// What an error should call x.
static const char *name_of(const op_context *c, const ir_node *x) {
  for (int k = 0; x && k < c->node->inputs.count; k++)
    if (c->inputs[k] == x) return c->node->inputs.items[k];
  return x ? x->origin : "";
}

ir_node **op_call(op_context *c, const char *op, const char *attributes, int count,
                  ir_node *const *inputs) {
  onnx_node node = {c->node->name, op, "", "", .ordinal = c->node->ordinal};
  if (attributes)
    read_attributes(c->arena, attributes, &node);
  else
    node.attributes = c->node->attributes;
  for (int k = 0; k < count; k++) PUSH(c->arena, node.inputs, name_of(c, inputs[k]));
  PUSH(c->arena, node.outputs, c->node->name);
  const op_row *row = op_find(&node);
  op_context inner = *c;
  inner.node = &node;
  inner.opset = NEWEST_OPSET;
  inner.variant = row->variant;
  inner.inputs = arena_copy(c->arena, inputs, (size_t)count, sizeof(ir_node *));
  inner.outputs = NEW(c->arena, ir_node *, 1 + SPARE_OUTPUTS);
  inner.outputs[0] = row->lower(&inner);
  return inner.outputs;
}

// Copies a model field by field, moving its weights out.
#include <string.h>

#include "onnx/model.h"

enum { ALIGNMENT = 64, SMALLEST_MOVED = 256 };

typedef enum { MODEL, GRAPH, NODE, ATTRIBUTE, TENSOR, OTHER } message_kind;

typedef struct {
  arena *arena;
  const onnx_model *model;
  piece_list *weights;
  size_t size;
} extractor;

static message_kind child_kind(message_kind parent, uint32_t number) {
  if (parent == MODEL && number == MODEL_GRAPH) return GRAPH;
  if (parent == GRAPH && number == GRAPH_NODE) return NODE;
  if (parent == GRAPH && number == GRAPH_INITIALIZER) return TENSOR;
  if (parent == NODE && number == NODE_ATTRIBUTE) return ATTRIBUTE;
  if (parent == ATTRIBUTE && number == ATTRIBUTE_TENSOR) return TENSOR;
  return parent == ATTRIBUTE && number == ATTRIBUTE_GRAPH ? GRAPH : OTHER;
}

static void put_entry(text *out, const char *key, const char *value) {
  text entry = {.arena = out->arena};
  wire_put_bytes(&entry, 1, key, strlen(key));
  wire_put_bytes(&entry, 2, value, strlen(value));
  wire_put_bytes(out, TENSOR_EXTERNAL_DATA, entry.data, entry.size);
}

static text write_tensor(extractor *x, const onnx_tensor *t) {
  static const uint8_t padding[ALIGNMENT];
  text out = {.arena = x->arena};
  EACH(dim, t->dims) wire_put_varint(&out, TENSOR_DIMS, (uint64_t)*dim);
  wire_put_varint(&out, TENSOR_TYPE, t->type);
  wire_put_bytes(&out, TENSOR_NAME, t->name, strlen(t->name));
  if (t->data.size < SMALLEST_MOVED) {
    wire_put_bytes(&out, TENSOR_RAW_DATA, t->data.data, t->data.size);
    return out;
  }
  put_entry(&out, "location", "weights");
  put_entry(&out, "offset", arena_printf(x->arena, "%zu", x->size));
  wire_put_varint(&out, TENSOR_DATA_LOCATION, 1);
  bytes gap = {padding, -t->data.size % ALIGNMENT};
  PUSH(x->arena, *x->weights, t->data);
  PUSH(x->arena, *x->weights, gap);
  x->size += t->data.size + gap.size;
  return out;
}

static text copy_message(extractor *x, message_kind kind, bytes message) {
  text out = {.arena = x->arena};
  for (wire_field f; wire_next(&message, &f);) {
    message_kind child = child_kind(kind, f.number);
    const onnx_tensor *t = child == TENSOR ? map_get(&x->model->tensors, f.whole.data) : NULL;
    if (child == OTHER || (t && !dtype_size(t->type))) {
      text_append(&out, f.whole.data, f.whole.size);
      continue;
    }
    text copy = t ? write_tensor(x, t) : copy_message(x, child, f.payload);
    wire_put_bytes(&out, f.number, copy.data, copy.size);
  }
  return out;
}

text onnx_extract_weights(arena *a, const onnx_model *model, piece_list *weights) {
  return copy_message(&(extractor){a, model, weights}, MODEL, model->source);
}

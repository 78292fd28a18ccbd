// Copies a model field by field, with its weights moved out or in, or with other declarations.
#include <string.h>

#include "onnx/model.h"

enum { ALIGNMENT = 64, SMALLEST_MOVED = 256 };

typedef enum { MODEL, FUNCTION, GRAPH, NODE, ATTRIBUTE, TENSOR, VALUE, OTHER } message_kind;

typedef struct {
  arena *arena;
  const onnx_model *model;
  piece_list *weights; // or NULL, to keep them inside
  const map *replacements;
  size_t size;
} writer;

static message_kind child_kind(message_kind parent, uint32_t number) {
  if (parent == MODEL && number == MODEL_GRAPH) return GRAPH;
  if (parent == MODEL && number == MODEL_FUNCTION) return FUNCTION;
  if (parent == FUNCTION && number == FUNCTION_NODE) return NODE;
  if (parent == FUNCTION && number == FUNCTION_DEFAULT) return ATTRIBUTE;
  if (parent == GRAPH && number == GRAPH_NODE) return NODE;
  if (parent == GRAPH && number == GRAPH_INITIALIZER) return TENSOR;
  if (parent == GRAPH && number >= GRAPH_INPUT && number <= GRAPH_VALUE_INFO) return VALUE;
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

static text write_tensor(writer *x, const onnx_tensor *t) {
  static const uint8_t padding[ALIGNMENT];
  text out = {.arena = x->arena};
  EACH(dim, t->dims) wire_put_varint(&out, TENSOR_DIMS, (uint64_t)*dim);
  wire_put_varint(&out, TENSOR_TYPE, t->type);
  wire_put_bytes(&out, TENSOR_NAME, t->name, strlen(t->name));
  if (!x->weights || t->data.size < SMALLEST_MOVED) {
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

static text nested(uint32_t number, text inner) {
  text out = {.arena = inner.arena};
  wire_put_bytes(&out, number, inner.data, inner.size);
  return out;
}

static text write_value(arena *a, const onnx_value *value) {
  text shape = {.arena = a}, tensor = shape, out = shape;
  EACH(dim, value->dims) {
    text size = {.arena = a};
    if (dim->size >= 0)
      wire_put_varint(&size, 1, (uint64_t)dim->size);
    else
      wire_put_bytes(&size, 2, dim->name, strlen(dim->name));
    wire_put_bytes(&shape, 1, size.data, size.size);
  }
  wire_put_varint(&tensor, 1, value->coded ? value->coded : value->type);
  wire_put_bytes(&tensor, 2, shape.data, shape.size);
  text type = nested(1, tensor);
  wire_put_bytes(&out, 1, value->name, strlen(value->name));
  wire_put_bytes(&out, 2, type.data, type.size);
  return out;
}

static text copy_message(writer *x, message_kind kind, bytes message) {
  text out = {.arena = x->arena};
  for (wire_field f; wire_next(&message, &f);) {
    message_kind child = child_kind(kind, f.number);
    const onnx_tensor *t = child == TENSOR ? map_get(&x->model->tensors, f.whole.data) : NULL;
    const onnx_value *value = child == VALUE ? map_get(x->replacements, f.payload.data) : NULL;
    if (child == OTHER || (child == VALUE && !value) || (t && !dtype_size(t->type))) {
      text_append(&out, f.whole.data, f.whole.size);
      continue;
    }
    text copy = value ? write_value(x->arena, value)
                : t   ? write_tensor(x, t)
                      : copy_message(x, child, f.payload);
    wire_put_bytes(&out, f.number, copy.data, copy.size);
  }
  return out;
}

text onnx_extract_weights(arena *a, const onnx_model *model, piece_list *weights) {
  return copy_message(&(writer){a, model, weights, &(map){0}}, MODEL, model->source);
}

text onnx_redeclare(arena *a, const onnx_model *model, const map *replacements) {
  return copy_message(&(writer){a, model, NULL, replacements}, MODEL, model->source);
}

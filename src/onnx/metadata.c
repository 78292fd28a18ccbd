// What a model says about itself. None of it bears on results.
#include "onnx/model.h"

static void parse_entry(arena *a, bytes message, onnx_metadata *m) {
  const char *key = "", *value = "";
  for (wire_field f; wire_next(&message, &f);) {
    if (f.number == 1) key = wire_string(a, &f);
    if (f.number == 2) value = wire_string(a, &f);
  }
  PUSH(a, m->keys, key);
  PUSH(a, m->values, value);
}

onnx_metadata onnx_parse_metadata(arena *a, bytes source) {
  enum { PRODUCER = 2, DOMAIN = 4, VERSION = 5, DESCRIPTION = 6, ENTRY = 14, GRAPH_NAME = 2 };
  onnx_metadata m = {"", "", "", ""};
  for (wire_field f, inner; wire_next(&source, &f);) {
    if (f.number == VERSION) m.version = (int64_t)f.value;
    if (f.type != WIRE_BYTES) continue;
    if (f.number == PRODUCER) m.producer = wire_string(a, &f);
    if (f.number == DOMAIN) m.domain = wire_string(a, &f);
    if (f.number == DESCRIPTION) m.description = wire_string(a, &f);
    if (f.number == ENTRY) parse_entry(a, f.payload, &m);
    while (f.number == MODEL_GRAPH && wire_next(&f.payload, &inner))
      if (inner.number == GRAPH_NAME) m.graph_name = wire_string(a, &inner);
  }
  return m;
}

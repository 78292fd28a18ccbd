// Reads a ModelProto.
#include "onnx/model.h"

#include <string.h>

#include "base/half.h"

enum { MAX_NESTING = 32, MAX_ATTRIBUTES = 1024 };

typedef struct {
  arena *arena;
  onnx_model *model;
  onnx_files files;
  int depth;
} parser;

static void parse_graph(parser *p, bytes message, onnx_graph *graph);

static const onnx_tensor *parse_tensor(parser *p, const wire_field *f) {
  const onnx_tensor *t = onnx_parse_weights(p->arena, wire_bytes(f), p->files);
  map_put(&p->model->tensors, f->whole.data, t);
  return t;
}

static onnx_dim parse_dim(parser *p, bytes message) {
  onnx_dim dim = {-1, ""};
  for (wire_field f; wire_next(&message, &f);) {
    if (f.number == 1) dim.size = max64((int64_t)f.value, -1);
    if (f.number == 2) dim.name = wire_name(p->arena, &f);
  }
  return dim;
}

static void parse_tensor_type(parser *p, bytes message, onnx_value *value) {
  for (wire_field f, dim; wire_next(&message, &f);) {
    if (f.number == 1) value->type = dtype_from_number(f.value);
    if (f.number != 2) continue;
    value->has_shape = true;
    for (bytes shape = wire_bytes(&f); wire_next(&shape, &dim);)
      if (dim.number == 1) PUSH(p->arena, value->dims, parse_dim(p, wire_bytes(&dim)));
  }
}

static void parse_type(parser *p, bytes message, onnx_value *value) {
  enum { TENSOR = 1, SEQUENCE = 4, MAP = 5, SPARSE = 8, OPTIONAL = 9 };
  for (wire_field f, inner; wire_next(&message, &f);) {
    if (f.number == TENSOR) parse_tensor_type(p, wire_bytes(&f), value);
    if (f.number == MAP || f.number == SPARSE)
      value->kind = f.number == MAP ? "map" : "sparse tensor";
    if (f.number != SEQUENCE && f.number != OPTIONAL) continue;
    bool *flag = f.number == SEQUENCE ? &value->is_sequence : &value->is_optional;
    if (*flag || value->is_sequence) {
      value->kind = "nested sequence or optional";
      return;
    }
    *flag = true;
    for (bytes holder = wire_bytes(&f); wire_next(&holder, &inner);)
      if (inner.number == 1) parse_type(p, wire_bytes(&inner), value);
  }
}

static onnx_value parse_value(parser *p, bytes message) {
  onnx_value value = {.name = "", .source = message.data};
  for (wire_field f; wire_next(&message, &f);) {
    if (f.number == 1) value.name = wire_name(p->arena, &f);
    if (f.number == 2) parse_type(p, wire_bytes(&f), &value);
  }
  return value;
}

static onnx_attribute parse_attribute(parser *p, bytes message) {
  enum { NAME = 1, FLOAT = 2, INT = 3, STRING = 4, FLOATS = 7, INTS = 8, STRINGS = 9 };
  enum { TYPE = 14, REFERENCE = 21 };
  onnx_attribute attribute = {.name = "", .string = ""};
  for (wire_field f; wire_next(&message, &f);) {
    if (f.number == NAME) attribute.name = wire_name(p->arena, &f);
    if (f.number == STRING) attribute.string = wire_string(p->arena, &f);
    if (f.number == REFERENCE && f.payload.size) attribute.reference = wire_name(p->arena, &f);
    if (f.number == TYPE) {
      attribute.declared = NEW(p->arena, onnx_value, 1);
      parse_type(p, wire_bytes(&f), attribute.declared);
    }
    if (f.number == STRINGS) PUSH(p->arena, attribute.strings, wire_string(p->arena, &f));
    if (f.number == ATTRIBUTE_TENSOR) attribute.tensor = parse_tensor(p, &f);
    while ((f.number == INT || f.number == INTS) && f.payload.size)
      PUSH(p->arena, attribute.ints, (int64_t)wire_varint(&f.payload));
    for (size_t k = 0; (f.number == FLOAT || f.number == FLOATS) && k < f.payload.size / 4; k++)
      PUSH(p->arena, attribute.floats, (float)dtype_load(DTYPE_F32, f.payload.data, (int64_t)k).f);
    if (f.number != ATTRIBUTE_GRAPH) continue;
    onnx_graph *graph = NEW(p->arena, onnx_graph, 1);
    parse_graph(p, wire_bytes(&f), graph);
    onnx_order_nodes(graph);
    attribute.graph = graph;
  }
  return attribute;
}

static void add_attribute(parser *p, onnx_node *node, const wire_field *f) {
  if (node->attributes.count == MAX_ATTRIBUTES)
    fail(STATUS_UNSUPPORTED, "one of its nodes has more than %d attributes", MAX_ATTRIBUTES);
  PUSH(p->arena, node->attributes, parse_attribute(p, wire_bytes(f)));
}

static onnx_node parse_node(parser *p, bytes message) {
  enum { INPUT = 1, OUTPUT = 2, NAME = 3, OP = 4, DOMAIN = 7, OVERLOAD = 8 };
  if (p->model->node_count == MAX_NODES)
    fail(STATUS_UNSUPPORTED, "it has more than %d nodes", MAX_NODES);
  onnx_node node = {
      .name = "", .op = "", .domain = "", .overload = "", .ordinal = p->model->node_count++};
  for (wire_field f; wire_next(&message, &f);) {
    if (f.number == INPUT) PUSH(p->arena, node.inputs, wire_name(p->arena, &f));
    if (f.number == OUTPUT) PUSH(p->arena, node.outputs, wire_name(p->arena, &f));
    if (f.number == NAME) node.name = wire_string(p->arena, &f);
    if (f.number == OP) node.op = wire_name(p->arena, &f);
    if (f.number == DOMAIN) node.domain = wire_name(p->arena, &f);
    if (f.number == OVERLOAD) node.overload = wire_name(p->arena, &f);
    if (f.number == NODE_ATTRIBUTE) add_attribute(p, &node, &f);
  }
  if (!strcmp(node.domain, "ai.onnx")) node.domain = "";
  if (!*node.name)
    node.name = arena_printf(p->arena, "the %s that makes %s", node.op,
                             node.outputs.count ? node.outputs.items[0] : "nothing");
  return node;
}

static void parse_graph(parser *p, bytes message, onnx_graph *graph) {
  enum { SPARSE_INITIALIZER = 15 };
  if (p->depth++ > MAX_NESTING)
    fail(STATUS_UNSUPPORTED, "its graphs are nested more than %d deep", MAX_NESTING);
  for (wire_field f; wire_next(&message, &f);) {
    if (f.number == GRAPH_NODE) PUSH(p->arena, graph->nodes, parse_node(p, wire_bytes(&f)));
    if (f.number == GRAPH_INITIALIZER) PUSH(p->arena, graph->initializers, parse_tensor(p, &f));
    if (f.number == GRAPH_INPUT) PUSH(p->arena, graph->inputs, parse_value(p, wire_bytes(&f)));
    if (f.number == GRAPH_OUTPUT) PUSH(p->arena, graph->outputs, parse_value(p, wire_bytes(&f)));
    if (f.number == GRAPH_VALUE_INFO)
      PUSH(p->arena, graph->value_infos, parse_value(p, wire_bytes(&f)));
    if (f.number == SPARSE_INITIALIZER)
      fail(STATUS_UNSUPPORTED, "it has sparse weights, which pliant lacks");
  }
  p->depth--;
}

static void parse_opset(parser *p, bytes message, int64_t *opset) {
  const char *domain = "";
  int64_t version = 0;
  for (wire_field f; wire_next(&message, &f);) {
    if (f.number == 1) domain = wire_name(p->arena, &f);
    if (f.number == 2) version = (int64_t)f.value;
  }
  if (!*domain || !strcmp(domain, "ai.onnx")) *opset = version;
}

static onnx_function parse_function(parser *p, bytes message) {
  enum { NAME = 1, INPUT = 4, OUTPUT = 5, OPSET = 9, DOMAIN = 10, OVERLOAD = 13 };
  onnx_function function = {{.op = "", .domain = "", .overload = ""}};
  onnx_node *s = &function.signature;
  for (wire_field f; wire_next(&message, &f);) {
    if (f.number == NAME) s->op = wire_name(p->arena, &f);
    if (f.number == DOMAIN) s->domain = wire_name(p->arena, &f);
    if (f.number == OVERLOAD) s->overload = wire_name(p->arena, &f);
    if (f.number == INPUT) PUSH(p->arena, s->inputs, wire_name(p->arena, &f));
    if (f.number == OUTPUT) PUSH(p->arena, s->outputs, wire_name(p->arena, &f));
    if (f.number == OPSET) parse_opset(p, wire_bytes(&f), &s->opset);
    if (f.number == FUNCTION_DEFAULT) add_attribute(p, s, &f);
    if (f.number == FUNCTION_NODE)
      PUSH(p->arena, function.body.nodes, parse_node(p, wire_bytes(&f)));
  }
  if (!strcmp(s->domain, "ai.onnx")) s->domain = "";
  onnx_order_nodes(&function.body);
  return function;
}

// Old exporters list every weight as an input.
static void drop_initialized_inputs(arena *a, onnx_graph *graph) {
  map initialized = {.arena = a};
  EACH(t, graph->initializers) map_put_string(&initialized, (*t)->name, *t);
  int kept = 0;
  EACH(input, graph->inputs)
    if (!map_get_string(&initialized, input->name)) graph->inputs.items[kept++] = *input;
  graph->inputs.count = kept;
}

static void refuse_other_formats(bytes source) {
  if (!source.size) fail(STATUS_MODEL, "it is empty, not an ONNX model");
  const char *other = onnx_other_format(source);
  if (other) fail(STATUS_MODEL, "it is not an ONNX model, but %s", other);
  // Every writer starts with a low field of ModelProto, nearly always ir_version.
  if (!*source.data || !strchr("\x08\x12\x1a\x22\x28\x32\x3a\x42", *source.data))
    fail(STATUS_MODEL, "it is not an ONNX model");
}

const onnx_model *onnx_parse_model(arena *a, bytes source, onnx_files files) {
  enum { OPSET = 8 };
  refuse_other_formats(source);
  onnx_model *model = NEW(a, onnx_model, 1);
  model->source = source;
  model->files = files.mapped;
  model->tensors.arena = a;
  parser p = {a, model, files};
  bool has_opsets = false;
  for (wire_field f; wire_next(&source, &f);) {
    if (f.number == MODEL_GRAPH) parse_graph(&p, wire_bytes(&f), &model->graph);
    if (f.number == OPSET) parse_opset(&p, wire_bytes(&f), &model->opset);
    if (f.number == MODEL_FUNCTION) PUSH(a, model->functions, parse_function(&p, wire_bytes(&f)));
    has_opsets |= f.number == OPSET;
  }
  if (!model->graph.outputs.count || !has_opsets)
    fail(STATUS_MODEL, "it is cut short or is not an ONNX model: it has no %s",
         model->graph.outputs.count ? "opset" : "graph with outputs");
  model->metadata = onnx_parse_metadata(a, model->source);
  onnx_order_nodes(&model->graph);
  drop_initialized_inputs(a, &model->graph);
  onnx_inline_functions(a, model);
  onnx_flatten_interface(a, model);
  return model;
}

void onnx_format_shape(text *out, const onnx_value *value) {
  text_printf(out, "[");
  EACH(dim, value->dims) {
    text_printf(out, "%s", dim == value->dims.items ? "" : ", ");
    if (dim->size >= 0)
      text_printf(out, "%lld", (long long)dim->size);
    else
      text_printf(out, "%s", *dim->name ? dim->name : "?");
  }
  text_printf(out, "]");
}

const onnx_attribute *onnx_find_attribute(const onnx_node *node, const char *name) {
  EACH(attribute, node->attributes)
    if (!strcmp(attribute->name, name)) return attribute;
  return NULL;
}

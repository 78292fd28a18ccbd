// Replaces each call of a model's own function by that function's nodes.
#include <string.h>

#include "onnx/model.h"

// Each name, attribute or the like that is copied counts as ITEM_BYTES, beside its text.
enum { DEEPEST = 64, MOST_BYTES = 1 << 28, ITEM_BYTES = 64 };

typedef struct {
  arena *arena;
  onnx_model *model;
  map functions;
  int depth, nodes;
  size_t bytes;
} inliner;

// One call. What the function's body names is renamed, to be unique in the model.
typedef struct {
  const onnx_node *node, *signature;
  const char *prefix;
  map names;
} call;

static const char *counted(inliner *in, const char *copied) {
  in->bytes += ITEM_BYTES + strlen(copied);
  if (in->bytes > MOST_BYTES)
    fail(STATUS_UNSUPPORTED, "its functions expand to more than %d MiB of names and attributes",
         MOST_BYTES >> 20);
  return copied;
}

static void count_node(inliner *in) {
  if (++in->nodes > MAX_NODES)
    fail(STATUS_UNSUPPORTED, "its functions expand to more than %d nodes", MAX_NODES);
}

static const char *key_of(inliner *in, const onnx_node *node) {
  return counted(in, arena_printf(in->arena, "%s\n%s\n%s", node->domain, node->op, node->overload));
}

static const char *renamed(inliner *in, const call *c, const char *name) {
  counted(in, name);
  if (!c || !*name) return name;
  const char *given = map_get_string(&c->names, name);
  return given ? given : arena_printf(in->arena, "%s/%s", c->prefix, name);
}

static string_list all_renamed(inliner *in, const call *c, string_list names) {
  string_list result = {0};
  EACH(name, names) PUSH(in->arena, result, renamed(in, c, *name));
  return result;
}

static void copy_nodes(inliner *in, const call *c, const onnx_graph *from, onnx_graph *to);

static const onnx_graph *copy_graph(inliner *in, const call *c, const onnx_graph *from) {
  onnx_graph *to = NEW(in->arena, onnx_graph, 1);
  EACH(t, from->initializers) {
    onnx_tensor *copy = arena_copy(in->arena, *t, 1, sizeof **t);
    copy->name = renamed(in, c, copy->name);
    PUSH(in->arena, to->initializers, copy);
  }
  EACH(value, from->inputs) PUSH(in->arena, to->inputs, *value);
  EACH(value, from->outputs) PUSH(in->arena, to->outputs, *value);
  EACH(value, to->inputs) value->name = renamed(in, c, value->name);
  EACH(value, to->outputs) value->name = renamed(in, c, value->name);
  copy_nodes(in, c, from, to);
  return to;
}

static onnx_node copy_node(inliner *in, const call *c, const onnx_node *from) {
  onnx_node node = *from;
  node.attributes.items = NULL;
  node.attributes.count = node.attributes.capacity = 0;
  EACH(attribute, from->attributes) {
    counted(in, attribute->name);
    const onnx_attribute *value = attribute;
    if (c && attribute->reference) value = onnx_find_attribute(c->node, attribute->reference);
    bool is_callers = value && value != attribute;
    if (!value) value = onnx_find_attribute(c->signature, attribute->reference);
    if (!value) continue;
    onnx_attribute copy = *value;
    copy.name = attribute->name;
    // The caller's graph keeps its names. It is copied all the same, so that the limits count it.
    if (copy.graph) copy.graph = copy_graph(in, is_callers ? NULL : c, copy.graph);
    PUSH(in->arena, node.attributes, copy);
  }
  count_node(in);
  node.inputs = all_renamed(in, c, from->inputs);
  node.outputs = all_renamed(in, c, from->outputs);
  if (!c) return node;
  node.ordinal = in->model->node_count++;
  node.opset = c->signature->opset ? c->signature->opset : c->node->opset;
  node.name = arena_printf(in->arena, "%.200s in %.200s", from->name, c->node->name);
  return node;
}

static void expand(inliner *in, const onnx_node *node, const onnx_function *f, onnx_graph *to) {
  const onnx_node *s = &f->signature;
  if (node->inputs.count > s->inputs.count || node->outputs.count > s->outputs.count)
    fail(STATUS_MODEL, "%s has more inputs or outputs than its function %s", node->name, s->op);
  call c = {node,
            s,
            arena_printf(in->arena, "%.100s#%lld", s->op, (long long)node->ordinal),
            {in->arena}};
  for (int k = 0; k < s->inputs.count; k++)
    map_put_string(&c.names, counted(in, s->inputs.items[k]),
                   k < node->inputs.count ? node->inputs.items[k] : "");
  copy_nodes(in, &c, &f->body, to);
  for (int k = 0; k < node->outputs.count; k++) {
    if (!*node->outputs.items[k]) continue;
    count_node(in);
    onnx_node result = {node->name,
                        "Identity",
                        "",
                        "",
                        s->opset ? s->opset : node->opset,
                        .ordinal = in->model->node_count++};
    if (!result.opset && !in->model->opset) result.opset = 1;
    PUSH(in->arena, result.inputs, renamed(in, &c, s->outputs.items[k]));
    PUSH(in->arena, result.outputs, node->outputs.items[k]);
    PUSH(in->arena, to->nodes, result);
  }
}

static void copy_nodes(inliner *in, const call *c, const onnx_graph *from, onnx_graph *to) {
  if (++in->depth > DEEPEST)
    fail(STATUS_MODEL, "its functions call themselves, or are nested more than %d deep", DEEPEST);
  EACH(original, from->nodes) {
    onnx_node node = copy_node(in, c, original);
    const onnx_function *f = map_get_string(&in->functions, key_of(in, &node));
    if (f)
      expand(in, &node, f, to);
    else
      PUSH(in->arena, to->nodes, node);
  }
  in->depth--;
}

void onnx_inline_functions(arena *a, onnx_model *model) {
  if (!model->functions.count) return;
  inliner in = {a, model, {a}};
  EACH(f, model->functions) map_put_string(&in.functions, key_of(&in, &f->signature), f);
  onnx_graph result = {0};
  copy_nodes(&in, NULL, &model->graph, &result);
  model->graph.nodes = result.nodes;
}

// Finds the lowering of an operator.
#include <string.h>

#include "onnx/custom.h"
#include "onnx/op.h"

// clang-format off
#define FAMILIES(X) \
  X(activation) X(arithmetic) X(attention) X(boxes) X(cache) X(cast) X(control) X(conv) \
  X(determinant) X(einsum) X(features) X(fourier) X(gather) X(generate) X(integer) X(loss) \
  X(matmul) X(microsoft) X(microsoft_attention) X(norm) X(optimizer) X(optional) X(patches) \
  X(pool) X(quantize) X(recurrent) X(reduce) X(resize) X(sample) X(scan) X(sequence) X(shape) \
  X(slice) X(sort)
// clang-format on

#define X(family) extern const op_row family##_ops[];
FAMILIES(X)
#undef X

const op_row *op_find(const onnx_node *node) {
#define X(family) family##_ops,
  static const op_row *const families[] = {FAMILIES(X)};
#undef X
  size_t prefix = strlen(node->domain);
  static const op_row custom = {"", op_custom};
  if (custom_find(node)) return &custom;
  if (strchr(node->op, '.')) return NULL;
  for (int k = 0; k < COUNT_OF(families); k++)
    for (const op_row *row = families[k]; row->name; row++) {
      if (prefix && (strncmp(row->name, node->domain, prefix) != 0 || row->name[prefix] != '.'))
        continue;
      const char *name = row->name + (prefix ? prefix + 1 : 0);
      if (*name == *node->op && !strcmp(name, node->op)) return row;
    }
  return NULL;
}

void op_check_opset(const op_context *c) {
  static const char *const unchanged[] = {
      "Abs",           "Ceil",     "Constant", "Exp",
      "Flatten",       "Floor",    "Gather",   "GlobalAveragePool",
      "GlobalMaxPool", "Identity", "Log",      "MatMul",
      "Neg",           "Not",      "Relu",     "Shape",
      "Sigmoid",       "Size",     "Sqrt",     "Tanh",
      "Transpose"};
  for (int k = 0; c->opset >= 1 && c->opset < OLDEST_OPSET && k < COUNT_OF(unchanged); k++)
    if (!strcmp(unchanged[k], c->node->op)) return;
  op_unsupported("it uses opset %lld, and pliant reads opsets %d to %d", (long long)c->opset,
                 OLDEST_OPSET, NEWEST_OPSET);
}

typedef struct {
  const char *name, *first_node;
  int count;
} unknown_op;

typedef struct {
  map by_name;
  LIST(unknown_op *) in_order;
} unknown_ops;

static void find_unknown(arena *a, const onnx_graph *graph, unknown_ops *unknown) {
  EACH(node, graph->nodes) {
    EACH(attribute, node->attributes)
      if (attribute->graph) find_unknown(a, attribute->graph, unknown);
    if (op_find(node)) continue;
    const char *name = arena_printf(a, "%s%s%s", node->domain, *node->domain ? "." : "", node->op);
    unknown_op *op = map_get_string(&unknown->by_name, name);
    if (!op) {
      op = arena_copy(a, &(unknown_op){name, node->name}, 1, sizeof *op);
      map_put_string(&unknown->by_name, name, op);
      PUSH(a, unknown->in_order, op);
    }
    op->count++;
  }
}

void op_check_all_known(arena *a, const onnx_model *model) {
  unknown_ops unknown = {.by_name.arena = a};
  find_unknown(a, &model->graph, &unknown);
  if (!unknown.in_order.count) return;
  text list = {.arena = a};
  EACH(op, unknown.in_order) {
    text_printf(&list, "\n  %s, at %s", (*op)->name, (*op)->first_node);
    if ((*op)->count > 1) text_printf(&list, " and %d more", (*op)->count - 1);
  }
  op_unsupported("it uses %d operator%s that pliant does not support:%s", unknown.in_order.count,
                 unknown.in_order.count > 1 ? "s" : "", text_string(&list));
}

// Finds the lowering of an operator.
#include <string.h>

#include "onnx/op.h"

// clang-format off
#define FAMILIES(X) \
  X(activation) X(arithmetic) X(control) X(conv) X(fourier) X(gather) X(generate) X(matmul) \
  X(norm) X(pool) X(recurrent) X(reduce) X(resize) X(shape) X(slice)
// clang-format on

#define X(family) extern const op_row family##_ops[];
FAMILIES(X)
#undef X

const op_row *op_find(const onnx_node *node) {
#define X(family) family##_ops,
  static const op_row *const families[] = {FAMILIES(X)};
#undef X
  for (int k = 0; !*node->domain && k < COUNT_OF(families); k++)
    for (const op_row *row = families[k]; row->name; row++)
      if (*row->name == *node->op && !strcmp(row->name, node->op)) return row;
  return NULL;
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

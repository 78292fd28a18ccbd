// Puts each node of a graph after those that it uses. The standard asks for that, but graph editors
// often append what they insert, and ONNX Runtime accepts it.
#include "onnx/model.h"

// Adds the names that a node reads, with those that its graphs take from outside.
static void list_uses(arena *a, const onnx_node *node, string_list *names) {
  EACH(name, node->inputs) PUSH(a, *names, *name);
  EACH(attribute, node->attributes) {
    const onnx_graph *graph = attribute->graph;
    if (!graph) continue;
    map own = {.arena = a};
    string_list inner = {0};
    EACH(t, graph->initializers) map_put_string(&own, (*t)->name, *t);
    EACH(input, graph->inputs) map_put_string(&own, input->name, input);
    EACH(output, graph->outputs) PUSH(a, inner, output->name);
    EACH(n, graph->nodes) {
      list_uses(a, n, &inner);
      EACH(name, n->outputs) map_put_string(&own, *name, n);
    }
    EACH(name, inner)
      if (!map_get_string(&own, *name)) PUSH(a, *names, *name);
  }
}

typedef struct {
  const onnx_node *node;
  string_list uses;
  int next;
} visit;

static visit start_visit(arena *a, const onnx_node *node, map *seen) {
  visit v = {node};
  map_put(seen, node, node);
  list_uses(a, node, &v.uses);
  return v;
}

typedef struct {
  onnx_graph *graph;
  arena scratch;
} order_job;

static void order(void *argument) {
  onnx_graph *graph = ((order_job *)argument)->graph;
  arena *a = &((order_job *)argument)->scratch;
  map makers = {.arena = a}, seen = makers;
  EACH(node, graph->nodes)
    EACH(name, node->outputs)
      if (**name && !map_get_string(&makers, *name)) map_put_string(&makers, *name, node);
  onnx_graph ordered = {0};
  LIST(visit) stack = {0};
  EACH(node, graph->nodes) {
    if (!map_get(&seen, node)) PUSH(a, stack, start_visit(a, node, &seen));
    while (stack.count) {
      visit *top = &stack.items[stack.count - 1];
      if (top->next == top->uses.count) {
        PUSH(a, ordered.nodes, *top->node);
        stack.count--;
        continue;
      }
      const onnx_node *maker = map_get_string(&makers, top->uses.items[top->next++]);
      if (maker && !map_get(&seen, maker)) PUSH(a, stack, start_visit(a, maker, &seen));
    }
  }
  for (int k = 0; k < ordered.nodes.count; k++) graph->nodes.items[k] = ordered.nodes.items[k];
}

// A graph that is in order stays as it is. A cycle is left for the importer to report.
void onnx_order_nodes(onnx_graph *graph) {
  order_job job = {graph};
  status *failure = arena_try(order, &job);
  arena_free(&job.scratch);
  fail_on(failure);
}

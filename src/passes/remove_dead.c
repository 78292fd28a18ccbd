// Drops the nodes that no output, size or region needs.
#include "passes/passes.h"

void pass_remove_dead(ir_graph *g) {
  map live = {.arena = g->module->arena};
  EACH(output, g->outputs) map_put(&live, *output, *output);
  for (int k = g->nodes.count - 1; k >= 0; k--) {
    ir_node *x = g->nodes.items[k];
    if (x->kind == IR_INPUT || x->kind >= IR_READ) map_put(&live, x, x);
    if (!map_get(&live, x)) continue;
    ir_nodes sources = {0};
    ir_collect_sources(x, &sources);
    EACH(source, sources) map_put(&live, *source, *source);
  }
  int kept = 0;
  EACH(x, g->nodes)
    if (map_get(&live, *x)) g->nodes.items[kept++] = *x;
  g->nodes.count = kept;
}

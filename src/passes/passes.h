// Rewrites of the graph. Each keeps its meaning, and lives in the file of its name.
#ifndef PLIANT_PASSES_PASSES_H
#define PLIANT_PASSES_PASSES_H

#include "ir/ir.h"

// What the device's kernels can take.
typedef struct {
  int head_multiple; // attention is fused if its channels are a multiple of this
  int largest_head;  // and no more than this
  // Whether it is a GPU. There a kernel costs much and arithmetic little, and many threads need
  // work.
  bool is_wide;
  bool is_coarse; // whether what is narrow is bfloat16
  // Evaluates a large map or reduction of constants faster than src/ref does.
  status *(*fold)(ir_node *x, void *output);
} pass_options;

// Runs every pass on every graph of the module, under arena_try.
void passes_run(ir_module *module, const pass_options *options);

void pass_remove_dead(ir_graph *g);
void pass_interpolate_last(ir_graph *g, const pass_options *options);
void pass_inline_views(ir_graph *g);
void pass_fold_repeats(ir_graph *g);
void pass_scatter_to_select(ir_graph *g);
void pass_select_in_place(ir_graph *g);
void pass_order_scatters(ir_graph *g);
void pass_roll_concat(ir_graph *g);
void pass_fold_constants(ir_graph *g, const pass_options *options);
void pass_find_norms(ir_graph *g);
void pass_decompose_contractions(ir_graph *g);
void pass_unroll_reductions(ir_graph *g, const pass_options *options);
void pass_merge_products(ir_graph *g);
void pass_find_spreads(ir_graph *g);
void pass_split_reductions(ir_graph *g, const pass_options *options);
void pass_inline_maps(ir_graph *g, const pass_options *options);
void pass_find_attention(ir_graph *g, const pass_options *options);
void pass_mark_narrow(ir_module *module, const pass_options *options);

// Calls `visit` on each node in order. It may change the node, and build others for it to use.
void pass_visit(ir_graph *g, void (*visit)(ir_node *x, void *argument), void *argument);
// Turns x into a map with this value.
void pass_become_map(ir_node *x, sym value);

// If x is a view times or over a constant, that view's load, and the factor in `scale`. Else NULL.
sym pass_scaled_load(const ir_node *x, sym *scale);

// How many distinct loads read each node. Any other use counts as many.
map pass_count_uses(const ir_graph *g);
enum { MANY_USES = 1 << 20 };

// Replaces each load of a map for which `wanted` holds by the map's value, at any depth.
sym pass_inline(sym e, bool (*wanted)(sym load, void *argument), void *argument);

#endif

// What the steps of lowering share. For src/loop only.
#ifndef PLIANT_LOOP_LOWERING_H
#define PLIANT_LOOP_LOWERING_H

#include "loop/loop.h"

typedef struct {
  const loop_options *options;
  int *buffer_count;
  arena *arena;
  sym_pool *pool;
  loop_program *program;
  LIST(loop_kernel *) kernels;
  map buffers;    // by node
  map stages;     // by node, and by late variable
  map whole;      // nodes that must be row-major in their own type
  map inner_axes; // by node: the axis that a product would like contiguous
  map readers;    // by node: the one that reads it, or itself if several do
  map copies;     // of operands, by what they hold
  map was_read;   // kernels whose results a later one uses
  int next_order;
} lowering;

// stages.c: when each node and rule can first run.
void lower_find_stages(lowering *l);

// layout.c: buffers, and addresses in them.
loop_buffer *lower_new_buffer(lowering *l, const ir_node *x, buffer_role role, dtype type,
                              const ir_axes *shape);
sym lower_address(const loop_buffer *b, const ir_axes *index);
// `address` with quotients and remainders of one number joined again, where that is shorter.
sym lower_tidy(sym address);
sym lower_tidy_loads(sym e);
// The expression with loads of buffers for its loads of nodes.
sym lower_expression(lowering *l, sym e);
// The load that moves the most of `e`'s data along these axes, or NULL.
sym lower_main_load(sym e, uint32_t axes);
// How far `address` moves with a step on `axis`, at typical sizes.
double lower_step(sym address, int axis, sym extent);
// Sorts `count` axes from `first` so that `address` moves least with the last.
void lower_sort_axes(sym address, const sym *extents, int first, int count, int *order);

// lower.c: a kernel for each node.
loop_buffer *lower_buffer_of(lowering *l, const ir_node *x);
// Fills a buffer with `value`, over its own axes.
void lower_fill(lowering *l, loop_buffer *b, sym value);

// products.c
void lower_note_operands(lowering *l, const ir_node *x);
void lower_operands(lowering *l, loop_kernel *k);

// order.c
void lower_order_kernels(arena *a, loop_stage *stage);

// nest.c: puts a finished kernel's axes in the form that loop.h describes.
void lower_arrange_axes(loop_kernel *k);

typedef LIST(sym *) sym_places;
// Every expression of a kernel that depends on its axes.
sym_places loop_expressions(loop_kernel *k);

#endif

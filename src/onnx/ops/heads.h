// The steps that the attention operators share. Tensors are (batch, head, position, channel).
#ifndef PLIANT_ONNX_OPS_HEADS_H
#define PLIANT_ONNX_OPS_HEADS_H

#include "onnx/ops/formula.h"

// From (batch, position, head * channel), and back.
ir_node *heads_split(const op_context *c, ir_node *x, int64_t heads);
ir_node *heads_merge(const op_context *c, ir_node *x);
// x after the positions of `past`, which may be NULL.
ir_node *heads_append(op_context *c, ir_node *past, ir_node *x);

// The two products, in float32 at least, and in the form that passes/find_attention.c fuses.
// Neighbouring heads of the queries share a head of the keys and values, if those have fewer.
ir_node *heads_scores(const op_context *c, ir_node *q, ir_node *k);
ir_node *heads_weigh(const op_context *c, ir_node *weights, ir_node *v);
// One of the scores, after the node's `scale`, and then after its `softcap`.
sym heads_scaled(const op_context *c, ir_node *scores, sym channels);
sym heads_capped(const op_context *c, sym score);
// x with 0 for each query whose `bias` is -infinity for all keys. `bias` is an expression over
// `shape`, that of the scores. It alone decides, so a NaN in the data stays one.
ir_node *heads_clear_rows(const op_context *c, ir_node *x, ir_axes shape, sym bias);

// Turns the first `width` channels of x in pairs. The cosine and sine of pair `pair` are at `row`
// of the two tables. `row` is an index over x's own positions.
ir_node *heads_rotate(const op_context *c, ir_node *x, sym width, bool interleaved,
                      ir_node *cosines, ir_node *sines, const ir_axes *row);

#endif

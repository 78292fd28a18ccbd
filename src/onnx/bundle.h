// Sequences and optionals. They live only in the importer, which passes one around as a node that
// is in no graph and has no type. The IR sees only the tensors that it is made of, its parts.
#ifndef PLIANT_ONNX_BUNDLE_H
#define PLIANT_ONNX_BUNDLE_H

#include "onnx/op.h"

// A sequence's rank while it has never held a tensor, and when its tensors may differ in rank.
enum { RANK_OPEN = -1, RANK_MIXED = -2 };

typedef struct {
  ir_node node; // first, so that each can be found from the other
  bool is_optional;
  ir_node *present; // of an optional: a bool
  ir_node *content; // of an optional: a tensor or a sequence, unspecified unless present

  // A sequence whose length is a constant may be just a list, which costs nothing at run time.
  ir_nodes items;
  ir_node *values; // or else the elements of all its tensors, one after another
  ir_node *shapes; // and a row of MAX_RANK sizes for each, filled up with -1
  dtype type;
  int rank;
  ir_axes common; // the sizes that all its tensors share, and NULL for the others
} bundle;

// NULL for a tensor.
static inline const bundle *bundle_of(const ir_node *x) {
  return x->type == DTYPE_NONE ? (const bundle *)x : NULL;
}

ir_node *bundle_new(ir_graph *g, bundle b);
ir_node *bundle_list(ir_graph *g, dtype type, ir_nodes items);
// The same sequence, as `values` and `shapes`.
const bundle *bundle_packed(op_context *c, const bundle *b);
ir_node *bundle_capture(scope *s, ir_node *outer);

// Appends the parts of x: `present`, and then `values` and `shapes` or the tensor itself.
void bundle_split(op_context *c, ir_node *x, ir_nodes *parts);
// A value of the same form as `like`, from the next parts. Moves `parts` past them.
ir_node *bundle_join(ir_node *like, ir_node *const **parts);
// A form that covers both a and b, to give to bundle_join. It is `a` itself if that does.
ir_node *bundle_cover(ir_node *a, ir_node *b);
// x as an optional, if `like` is one.
ir_node *bundle_match(op_context *c, ir_node *x, const ir_node *like);

#endif

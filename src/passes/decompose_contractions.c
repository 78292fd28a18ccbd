// A contraction -> a sum of products, where matrix kernels would be wrong or wasteful: on integers
// and float64, and where each output reads a channel or two, as in a depthwise convolution.
#include "passes/passes.h"

static bool suits_matrix_kernels(const ir_node *x) {
  if (dtype_widened(x->type) != DTYPE_F32 || ir_static_size(&x->reduced) == 0) return false;
  sym columns = x->shape.at[x->shape.count - 1], inner = x->reduced.at[x->reduced.count - 1];
  return !sym_is_const(inner) || !sym_is_const(columns) || inner->value.i > 2 ||
         columns->value.i > 4;
}

static void visit(ir_node *x, void *unused) {
  (void)unused;
  if (x->kind != IR_CONTRACT || suits_matrix_kernels(x)) return;
  sym a = x->exprs.items[0], b = x->exprs.items[1];
  ir_axes index = ir_load_index(a);
  if (x->padded) a = ir_at_padded(ir_source(a), &index, sym_like(a, 0));
  ir_node *sum = ir_reduce(x->graph, a->type, a->type == DTYPE_I64 ? OP_IADD : OP_ADD, &x->shape,
                           &x->reduced, sym_mul(a, b));
  ir_axes own = ir_positions(&x->shape, 0);
  ir_node *narrowed = ir_map(x->graph, x->type, &x->shape, ir_at(sum, &own));
  pass_become_map(x, ir_at(narrowed, &own));
}

void pass_decompose_contractions(ir_graph *g) { pass_visit(g, visit, NULL); }

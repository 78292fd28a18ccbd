// Det, by Gaussian elimination in float64, one column on each trip of a loop.
#include "onnx/ops/formula.h"
#include "onnx/ops/region.h"

static ir_node *determinant(op_context *c) {
  ir_node *x = op_float_input(c, 0, 2);
  int rank = x->shape.count;
  sym n = op_same(c, x->shape.at[rank - 2], x->shape.at[rank - 1],
                  "needs square matrices, and is given {} by {}");
  ir_axes outer = op_slice_axes(&x->shape, 0, rank - 2),
          shape = {3, {ir_size(c->pool, &outer), n, n}};
  ir_node *ones = ir_map(c->graph, DTYPE_F64, AXES(shape.at[0]), as_double(op_number(c, 1)));
  region_loop loop =
      loop_open(c, n, 2, (ir_node *[]){op_cast(ir_reshape(x, &shape), DTYPE_F64), ones});
  ir_node *a = loop.state[0], *product = loop.state[1];
  ir_axes at = ir_positions(&shape, 0);
  sym b = at.at[0], i = at.at[1], j = at.at[2], k = loop.trip;
  ir_node *sizes = ir_map(a->graph, DTYPE_F64, AXES(shape.at[0], n),
                          or_else(sym_le(k, i), call(OP_ABS, AT(a, b, i, k)), -1));
  sym row = AT(OP(&loop.body, "ArgMax", "axis=1 keepdims=0", sizes), b), pivot = AT(a, b, row, k);
  sym from = sym_select(sym_eq(i, row), k, i);
  sym factor = or_else(sym_not(is_exactly(pivot, 0)), over(AT(a, b, from, k), pivot), 0);
  ir_node *next[] = {
      op_like(a, sym_sub(AT(a, b, from, j), sym_mul(factor, AT(a, b, row, j)))),
      op_like(product,
              sym_mul(op_element(product), sym_select(sym_eq(row, k), pivot, call(OP_NEG, pivot)))),
  };
  return ir_reshape(op_cast(loop_close(c, &loop, 2, next, NULL)[1], x->type), &outer);
}

const op_row determinant_ops[] = {{"Det", determinant}, {NULL}};

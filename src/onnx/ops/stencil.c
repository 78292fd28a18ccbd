#include "onnx/ops/stencil.h"

stencil stencil_linear(sym x) {
  sym below = whole(OP_FLOOR, x), fraction = sym_sub(x, call(OP_FLOOR, x));
  return (stencil){2, {below, sym_offset(below, 1)}, {sym_sub(sym_like(x, 1), fraction), fraction}};
}

sym stencil_cubic_weight(sym d, double a, bool near) {
  return near ? plus(sym_mul(sym_mul(plus(times(d, a + 2), -(a + 3)), d), d), 1)
              : plus(sym_mul(plus(sym_mul(plus(times(d, a), -5 * a), d), 8 * a), d), -4 * a);
}

stencil stencil_cubic(sym x, double a) {
  sym below = whole(OP_FLOOR, x), fraction = sym_sub(x, call(OP_FLOOR, x));
  stencil s = {4};
  for (int k = 0; k < 4; k++) {
    s.positions[k] = sym_offset(below, k - 1);
    s.weights[k] = stencil_cubic_weight(call(OP_ABS, plus(fraction, 1 - k)), a, k == 1 || k == 2);
  }
  return s;
}

stencil stencil_clamp(stencil s, sym size, bool zeros) {
  for (int k = 0; k < s.count; k++) {
    sym i = s.positions[k];
    s.positions[k] = clamped(i, size);
    if (zeros) s.inside[k] = sym_eq(s.positions[k], i);
  }
  return s;
}

static sym read_from(ir_node *x, const stencil *stencils, ir_axes index) {
  if (index.count == x->shape.count) return ir_at(x, &index);
  const stencil *s = &stencils[index.count++];
  sym sum = NULL;
  for (int k = 0; k < s->count; k++) {
    index.at[index.count - 1] = s->positions[k];
    sym term = read_from(x, stencils, index);
    if (s->count > 1) term = sym_mul(term, sym_cast(s->weights[k], term->type));
    if (s->inside[k]) term = or_else(s->inside[k], term, 0);
    sum = sum ? sym_add(sum, term) : term;
  }
  return sum;
}

sym stencil_read(ir_node *x, const stencil *stencils) {
  int terms = 1;
  for (int k = 0; k < x->shape.count; k++) terms *= stencils[k].count;
  if (terms > 256) op_unsupported("it interpolates along too many axes");
  return read_from(x, stencils, (ir_axes){0});
}

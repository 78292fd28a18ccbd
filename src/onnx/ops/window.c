#include "onnx/ops/window.h"

int64_t window_attribute(const op_context *c, const window *w, const char *name, int per_axis,
                         int k, int64_t least) {
  const onnx_attribute *attribute = op_attribute(c, name);
  if (!attribute || !attribute->ints.count) return least;
  if (attribute->ints.count != per_axis * w->rank)
    op_fail("its %s has %d numbers for %d axes", name, attribute->ints.count, w->rank);
  int64_t value = attribute->ints.items[k];
  if (value < least || value > 1 << 24)
    op_fail("its %s has %lld, which is out of range", name, (long long)value);
  return value;
}

window window_read(const op_context *c, const ir_axes *input, const ir_axes *weights) {
  static const char *const paddings[] = {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", NULL};
  window w = {input->count - 2, (auto_pad)op_choice(c, "auto_pad", paddings)};
  if (w.rank > MAX_SPATIAL)
    op_unsupported("it has %d spatial axes; the limit is %d", w.rank, MAX_SPATIAL);
  if (weights && weights->count != input->count)
    op_fail("its input has rank %d and its weights %d", input->count, weights->count);
  if (!weights && !op_attribute(c, "kernel_shape")) op_fail("it has no kernel_shape");
  for (int k = 0; k < w.rank; k++) {
    w.kernel[k] =
        weights ? op_fix(c, weights->at[2 + k]) : window_attribute(c, &w, "kernel_shape", 1, k, 1);
    if (w.kernel[k] < 1 || w.kernel[k] > 1 << 24)
      op_fail("its kernel has size %lld", (long long)w.kernel[k]);
    w.stride[k] = window_attribute(c, &w, "strides", 1, k, 1);
    w.dilation[k] = window_attribute(c, &w, "dilations", 1, k, 1);
    bool given = w.padding == PAD_EXPLICIT;
    w.before[k] = op_number(c, given ? window_attribute(c, &w, "pads", 2, k, 0) : 0);
    w.after[k] = op_number(c, given ? window_attribute(c, &w, "pads", 2, w.rank + k, 0) : 0);
  }
  return w;
}

void window_share_padding(window *w, int axis, sym total) {
  sym half = sym_div(total, sym_like(total, 2));
  w->before[axis] = w->padding == PAD_SAME_UPPER ? half : sym_sub(total, half);
  w->after[axis] = sym_sub(total, w->before[axis]);
}

void window_slide(const op_context *c, window *w, const ir_axes *input) {
  for (int k = 0; k < w->rank; k++) {
    sym size = input->at[2 + k], stride = op_number(c, w->stride[k]),
        span = op_number(c, window_span(w, k));
    if (w->padding == PAD_SAME_UPPER || w->padding == PAD_SAME_LOWER) {
      w->output[k] = sym_ceil_div(size, stride);
      sym needed = sym_add(sym_mul(sym_offset(w->output[k], -1), stride), span);
      window_share_padding(w, k, sym_max(sym_sub(needed, size), op_number(c, 0)));
      continue;
    }
    sym padded = sym_add(size, sym_add(w->before[k], w->after[k])), room = sym_sub(padded, span);
    bool round_up = op_int(c, "ceil_mode", 0) && w->padding == PAD_EXPLICIT;
    if (round_up) room = sym_offset(room, w->stride[k] - 1);
    op_require(c, sym_le(op_number(c, 0), room),
               "slides a window of {} over {} elements, counting padding", span, padded);
    w->output[k] = sym_offset(sym_div(room, stride), 1);
    // A last window that would start in the padding after the data is dropped.
    if (round_up)
      w->output[k] = sym_min(w->output[k], sym_ceil_div(sym_add(size, w->before[k]), stride));
  }
}

sym window_position(const window *w, int axis, sym output, sym tap) {
  return sym_sub(sym_add(sym_scale(output, w->stride[axis]), sym_scale(tap, w->dilation[axis])),
                 w->before[axis]);
}

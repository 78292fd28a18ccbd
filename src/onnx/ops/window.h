// The sliding window that convolutions and pools share.
#ifndef PLIANT_ONNX_OPS_WINDOW_H
#define PLIANT_ONNX_OPS_WINDOW_H

#include "onnx/op.h"

typedef enum { PAD_EXPLICIT, PAD_SAME_UPPER, PAD_SAME_LOWER, PAD_VALID } auto_pad;

// The most spatial axes.
enum { MAX_SPATIAL = 4 };

typedef struct {
  int rank;
  auto_pad padding;
  int64_t kernel[MAX_SPATIAL], stride[MAX_SPATIAL], dilation[MAX_SPATIAL];
  sym before[MAX_SPATIAL], after[MAX_SPATIAL], output[MAX_SPATIAL];
} window;

// Reads the attributes for an input of shape (N, C, spatial...). A pool has no `weights`.
window window_read(const op_context *c, const ir_axes *input, const ir_axes *weights);
// Sets the output sizes, and the pads that auto_pad asks for.
void window_slide(const op_context *c, window *w, const ir_axes *input);
// Splits `total` padding between the two ends of an axis.
void window_share_padding(window *w, int axis, sym total);
// An integer per spatial axis, `per_axis` times over. Each must be `least` or more.
int64_t window_attribute(const op_context *c, const window *w, const char *name, int per_axis,
                         int k, int64_t least);
// The input position that an output position reads with one tap.
sym window_position(const window *w, int axis, sym output, sym tap);

static inline int64_t window_span(const window *w, int axis) {
  return (w->kernel[axis] - 1) * w->dilation[axis] + 1;
}

#endif

#include "cuda/window.h"

#include <stdlib.h>

enum { LONGEST_SPAN = 512, MOST_TAPS = 1024 };

sliding_window find_window(const loop_kernel *k) {
  int column = k->shape.count - 1, tap_axes = k->reduced.count - 1, first = column;
  sliding_window w = {.taps = 1, .ascends = true}, none = {0};
  if (!k->weights) return none;
  for (int t = 0; t < tap_axes; t++) {
    // With static sizes a step along one axis is also many along another, so the shortest is taken.
    for (int row = (int)max64(k->batch_axes, column - MOST_WINDOW_AXES); row < column; row++) {
      int64_t far = loop_tap_shift(k, column + 1 + t, row);
      int shift = far < -LONGEST_SPAN || far > LONGEST_SPAN ? 0 : (int)far;
      if (!shift || (w.shift_of[t] && abs(shift) >= abs(w.shift_of[t]))) continue;
      w.axis_of[t] = row;
      w.shift_of[t] = shift;
    }
    if (!w.shift_of[t] || k->reduced.at[t]->value.i > MOST_TAPS / w.taps) return none;
    w.taps *= (int)k->reduced.at[t]->value.i;
    w.ascends &= w.shift_of[t] > 0 && (!t || w.axis_of[t] > w.axis_of[t - 1]);
    first = (int)min64(first, w.axis_of[t]);
  }
  w.axes = column - first;
  for (int t = 0; t < tap_axes; t++) {
    int reach = w.shift_of[t] * (int)(k->reduced.at[t]->value.i - 1), d = w.axis_of[t] -= first;
    w.lowest[d] += (int)min64(reach, 0);
    w.span[d] += abs(reach);
    if (w.span[d] > LONGEST_SPAN) return none;
  }
  if (tap_axes == 1 && w.axes == 1 && w.ascends) w.dilation = w.shift_of[0];
  return w;
}

// Finds convolutions whose taps only shift the rows. A kernel can then load a patch of the input
// once, and let every tap multiply it.
#ifndef PLIANT_CUDA_WINDOW_H
#define PLIANT_CUDA_WINDOW_H

#include "loop/loop.h"

enum { MOST_WINDOW_AXES = 3 };

typedef struct {
  int axes; // the last row axes, along which it slides; 0 if there is no window
  int taps;
  int lowest[MOST_WINDOW_AXES], span[MOST_WINDOW_AXES]; // of the shifts
  int dilation;                              // if the taps ascend along just one axis, or else 0
  bool ascends;                              // each tap lies after the one before
  int axis_of[MAX_AXES], shift_of[MAX_AXES]; // per tap axis
} sliding_window;

sliding_window find_window(const loop_kernel *k);

#endif

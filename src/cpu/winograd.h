// Convolutions by Winograd's method along the innermost axis, which halves the multiplications.
// A tile is 4 or 6 outputs, a dilation apart. Its inputs and each group of taps are taken as
// polynomials, and multiplied at a few points: one matrix product for each point, over the channels
// and all other taps. With groups of 4 taps, the next group's inputs are those of the next tile.
#ifndef PLIANT_CPU_WINOGRAD_H
#define PLIANT_CPU_WINOGRAD_H

#include "cpu/contract.h"

enum { SHORT_TILE = 4, LONG_TILE = 6, MOST_POINTS = 8 };

typedef struct winograd {
  int tile, group, groups, points; // a tile has `tile` outputs, and a group `group` taps
  int64_t dilation, span, outer_taps, channels, chunk;
  row_source lines; // of the input, along the innermost axis
  float of_inputs[MOST_POINTS * MOST_POINTS],
      of_sums[LONG_TILE * (MOST_POINTS + 1)]; // the last is the bias
  double of_taps[MOST_POINTS][MOST_POINTS];
  mixer *mix_inputs, *mix_sums;
  const float
      *packed; // by batch, panel, chunk of channels, point, outer tap, group, channel, column
} winograd;

static inline int64_t tiles_for(const winograd *w, int64_t outputs) {
  return outputs / (w->tile * w->dilation) * w->dilation +
         min64(outputs % (w->tile * w->dilation), w->dilation);
}

#endif

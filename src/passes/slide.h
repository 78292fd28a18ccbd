// For passes that change how a convolution moves along one axis of its input.
#ifndef PLIANT_PASSES_SLIDE_H
#define PLIANT_PASSES_SLIDE_H

#include "passes/passes.h"

// The convolution reads axis `axis` of A at `row` + `tap` + `offset`.
typedef struct {
  ir_node *conv;
  int axis;
  int row, tap; // loop axes; `tap` is -1 if there is only one
  int64_t taps, offset;
  ir_node *made; // by slide_contract
} slide;

// The loops of a convolution that has `rows` and then `extra` in place of its row axis, and `taps`
// in place of its taps along the slide.
typedef struct {
  ir_axes shape, reduced;
  sym row, extra, tap; // the positions on those
  ir_axes moved;       // per loop axis of the old convolution, the new position
} slide_loops;

slide_loops slide_split_rows(const slide *s, sym rows, int64_t extra, int64_t taps);
// Makes the convolution over those loops that reads `input` at `position` along the slide.
void slide_contract(slide *s, const slide_loops *loops, ir_node *input, sym position, sym b);
// Its result at the old convolution's own position, but for these two.
sym slide_result(const slide *s, sym row, sym extra);

// Offers `rewrite` each slide of each convolution with 8 channels or more whose input is a map,
// from the last axis. It returns NULL, or the convolution's value in terms of a new one, whose
// other slides are then offered.
typedef sym slide_rule(slide *s, const pass_options *options);
void slide_rewrite(ir_graph *g, slide_rule *rewrite, const pass_options *options);

#endif

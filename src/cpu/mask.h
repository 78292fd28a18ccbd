// Finds the blocks of scores over which attention's mask is one number. All heads that share the
// mask then need not read it there.
#ifndef PLIANT_CPU_MASK_H
#define PLIANT_CPU_MASK_H

#include "cpu/kernel.h"

// The kernel's PROGRAM_ITEMS gives the mask, with a row for each key.
typedef struct {
  const cpu_launch *launch;
  uint32_t axes; // that it depends on
  int64_t query_block, key_block;
} mask_survey;

// The survey takes this much of launch->shared, and a block of floats of each worker's scratch.
int64_t mask_survey_bytes(const mask_survey *s);
void mask_survey_run(const mask_survey *s);
// The mask's one value in the block that starts at `position`, or NaN.
float mask_level(const mask_survey *s, const int64_t *position);

#endif

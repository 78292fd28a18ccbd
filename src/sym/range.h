// Which sizes meet a condition, found by trying them, and that in words.
#ifndef PLIANT_SYM_RANGE_H
#define PLIANT_SYM_RANGE_H

#include "sym/table.h"

typedef struct {
  int_list allowed; // in order, from 1
  int64_t limit;    // the largest that was tried
} size_range;

// Varies one variable, the others being as in `variables`, which it leaves as they were.
size_range range_scan(arena *a, sym condition, scalar *variables, int variable, int64_t limit);

// The allowed size nearest to `size`. There must be one.
int64_t range_nearest(const size_range *range, int64_t size);

// Completes "must be ...": "199 or 200", "at least 17", "a multiple of 8". Examples are near
// `size`.
void range_format(text *out, const size_range *range, int64_t size);

#endif

// What the C tests share.
#ifndef PLIANT_TESTS_SUPPORT_H
#define PLIANT_TESTS_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include "base/hash.h"

// After pliant's headers, whose `fail` would clash with its macro.
#include <cmocka.h>

// A seeded number from `least` to `most`.
static inline int64_t between(int64_t least, int64_t most) {
  static uint64_t counter;
  return least + (int64_t)(hash_mix(hash_mix(1, ++counter), 2) % (uint64_t)(most - least + 1));
}

#endif

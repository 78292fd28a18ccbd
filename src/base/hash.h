// Hashes that find accidents, not attacks. Engine files store hash_pieces, so it must not change.
#ifndef PLIANT_BASE_HASH_H
#define PLIANT_BASE_HASH_H

#include "base/arena.h"

// A bijection in each argument: one changed word always changes the result.
static inline uint64_t hash_mix(uint64_t state, uint64_t word) {
  uint64_t x = (state ^ word) * 0x9E3779B97F4A7C15U;
  return x ^ (x >> 29);
}

// The hash of the pieces joined, however they are cut.
uint64_t hash_pieces(const bytes *pieces, int count);

static inline uint64_t hash_bytes(const void *data, size_t size) {
  return hash_pieces(&(bytes){data, size}, 1);
}

#endif

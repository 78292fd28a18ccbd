#include "base/hash.h"

#include <string.h>

// Four independent lanes hide the latency of the multiplication.
enum { LANES = 4, BLOCK = 8 * LANES };

static void absorb(uint64_t *lanes, const uint8_t *block) {
  uint64_t words[LANES];
  memcpy(words, block, BLOCK);
  for (int i = 0; i < LANES; i++) lanes[i] = hash_mix(lanes[i], words[i]);
}

uint64_t hash_pieces(const bytes *pieces, int count) {
  uint64_t lanes[LANES] = {1, 2, 3, 4}, total = 0;
  uint8_t pending[BLOCK];
  for (int k = 0; k < count; k++)
    for (size_t at = 0, step; at < pieces[k].size; at += step, total += step) {
      size_t held = total % BLOCK, left = pieces[k].size - at;
      step = left < BLOCK - held ? left : BLOCK - held;
      if (step < BLOCK) memcpy(pending + held, pieces[k].data + at, step);
      if (held + step == BLOCK) absorb(lanes, step < BLOCK ? pending : pieces[k].data + at);
    }
  memset(pending + total % BLOCK, 0, BLOCK - total % BLOCK);
  absorb(lanes, pending);
  for (int i = 0; i < LANES; i++) total = hash_mix(total, lanes[i]);
  return total;
}

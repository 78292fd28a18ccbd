// Places buffers for one set of sizes: the largest first, each in the lowest gap that it fits.
#include "plan/plan.h"

static int64_t size_of(const int64_t *sizes, int k) {
  return round_up(sizes[k], PLAN_ALIGNMENT);
}

// Shell sort: nearly as fast as any for a few hundred, and it needs no memory.
static void sort_by_size(const plan_buffers *buffers, const int64_t *sizes, int *order) {
  for (int k = 0; k < buffers->count; k++) order[k] = k;
  for (int gap = buffers->count / 3 + 1, done = false; !done; done = gap == 1, gap = gap / 3 + 1)
    for (int k = gap; k < buffers->count; k++) {
      int moving = order[k], at = k;
      int64_t size = size_of(sizes, moving);
      for (; at >= gap && size_of(sizes, order[at - gap]) < size; at -= gap)
        order[at] = order[at - gap];
      order[at] = moving;
    }
}

int64_t plan_place_scratch(const plan_buffers *buffers, const int64_t *sizes, bool in_order, int64_t *offsets,
                           int *work) {
  int *order = work, *placed = work + buffers->count;
  sort_by_size(buffers, sizes, order);
  for (int k = 0; k < buffers->count; k++) offsets[k] = -1;
  int64_t total = 0;
  for (int k = 0; k < buffers->count; k++) {
    int count = 0;
    const plan_buffer *b = &buffers->items[order[k]];
    const int *other = b->conflicts.items;
    for (int left = in_order ? b->conflicts_in_order : b->conflicts.count; left--; other++) {
      if (offsets[*other] < 0) continue;
      int at = count++;
      for (; at > 0 && offsets[placed[at - 1]] > offsets[*other]; at--) placed[at] = placed[at - 1];
      placed[at] = *other;
    }
    int64_t offset = 0, size = size_of(sizes, order[k]);
    for (int at = 0; at < count && offsets[placed[at]] < offset + size; at++)
      offset = max64(offset, offsets[placed[at]] + size_of(sizes, placed[at]));
    offsets[order[k]] = offset;
    total = max64(total, offset + size);
  }
  return total;
}

#include "sym/range.h"

#include <inttypes.h>

enum { MOST_LISTED = 4, LONG_RUN = 64 };

size_range range_scan(arena *a, sym condition, scalar *variables, int variable, int64_t limit) {
  size_table table = {.slots.arena = a};
  int root = size_table_slot(&table, condition);
  scalar *values = NEW(a, scalar, table.steps.count), given = variables[variable];
  size_range range = {.limit = limit};
  for (int64_t size = 1; size <= limit; size++) {
    variables[variable].i = size;
    if (size_table_evaluate(&table, variables, values) > root && values[root].i)
      PUSH(a, range.allowed, size);
  }
  variables[variable] = given;
  return range;
}

static int first_above(const int_list *allowed, int64_t size) {
  int at = 0;
  while (at < allowed->count && allowed->items[at] <= size) at++;
  return at;
}

int64_t range_nearest(const size_range *range, int64_t size) {
  const int64_t *sizes = range->allowed.items;
  int above = first_above(&range->allowed, size);
  if (above == 0 || above == range->allowed.count) return sizes[above - (above > 0)];
  // A size of 1 often fits by broadcasting, but is seldom what was meant.
  bool up = (sizes[above - 1] == 1 && size > 1) || sizes[above] - size <= size - sizes[above - 1];
  return sizes[above - !up];
}

static void format_steps(text *out, int64_t first, int64_t last, int64_t step, bool endless) {
  if (step > 1 && first % step) text_printf(out, "%" PRId64 " more than ", first % step);
  if (step > 1) text_printf(out, "a multiple of %" PRId64, step);
  const char *and = step > 1 ? ", and " : "";
  if (endless && (first > step || step == 1))
    text_printf(out, "%sat least %" PRId64, and, first);
  else if (!endless && first <= step)
    text_printf(out, "%sat most %" PRId64, and, last);
  else if (!endless)
    text_printf(out, "%sfrom %" PRId64 " to %" PRId64, and, first, last);
}

void range_format(text *out, const size_range *range, int64_t size) {
  const int64_t *sizes = range->allowed.items;
  int count = range->allowed.count, run = (int)min64(count, 2);
  int64_t step = count > 1 ? sizes[1] - sizes[0] : 1;
  while (run < count && sizes[run] - sizes[run - 1] == step) run++;
  bool endless = run == count && count > 2 && sizes[count - 1] + step > range->limit;
  if (count <= MOST_LISTED && !endless) {
    for (int k = 0; k < count; k++)
      text_printf(out, "%s%" PRId64, !k ? "" : k < count - 1 ? ", " : " or ", sizes[k]);
  } else if (run == count || (run >= LONG_RUN && size < sizes[run - 1])) {
    format_steps(out, sizes[0], sizes[run - 1], step, endless);
    if (run < count) text_printf(out, ", or one of some larger sizes");
  } else {
    int above = (int)min64(max64(first_above(&range->allowed, size), 1), count - 1);
    text_printf(out, "a size such as %" PRId64 " or %" PRId64, sizes[above - 1], sizes[above]);
  }
}

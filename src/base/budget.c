#include "base/budget.h"

#include <sys/sysinfo.h>

#include "base/arena.h"
#include "base/cgroup.h"

status *budget_take(memory_budget *b, int64_t size) {
  long long used = b->used;
  do {
    if (b->limit && size > b->limit - used)
      return status_new(STATUS_MEMORY,
                        "out of memory: at least %lld bytes are needed, and %s is %lld bytes",
                        used + size, b->name, (long long)b->limit);
  } while (!atomic_compare_exchange_weak(&b->used, &used, used + size));
  return NULL;
}

int64_t budget_host_bytes(void) {
  struct sysinfo machine = {0};
  sysinfo(&machine);
  return min64((int64_t)((machine.totalram + machine.totalswap) * machine.mem_unit),
               cgroup_read("").bytes);
}

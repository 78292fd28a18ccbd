#include "base/budget.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/sysinfo.h>

#include "base/arena.h"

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
  int64_t total = (int64_t)((machine.totalram + machine.totalswap) * machine.mem_unit);
  FILE *limit = fopen("/sys/fs/cgroup/memory.max", "re");
  char line[32];
  int64_t allowed = limit && fgets(line, sizeof line, limit) ? strtoll(line, NULL, 10) : 0;
  if (limit) fclose(limit);
  return allowed > 0 ? min64(total, allowed) : total;
}

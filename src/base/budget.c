#include "base/budget.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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

static int64_t read_limit(const char *path) {
  FILE *file = fopen(path, "re");
  char line[32];
  int64_t limit = file && fgets(line, sizeof line, file) ? strtoll(line, NULL, 10) : 0;
  if (file) fclose(file);
  return limit > 0 ? limit : INT64_MAX;
}

// A group is bound by those above it too. A container may see only the top one, which is its own.
int64_t budget_cgroup_bytes(const char *list, const char *mount) {
  int64_t least = INT64_MAX;
  FILE *groups = fopen(list, "re");
  for (char line[PATH_MAX / 2], path[PATH_MAX]; groups && fgets(line, sizeof line, groups);) {
    line[strcspn(line, "\n")] = 0;
    char *of_version_1 = strstr(line, ":memory:/"), *group = strchr(line, '/');
    if (!of_version_1 && strncmp(line, "0::/", 4) != 0) continue;
    for (char *end = strchr(group, 0); end; end = strrchr(group, '/')) {
      *end = 0;
      snprintf(path, sizeof path, "%s%s%s/memory.%s", mount, of_version_1 ? "/memory" : "", group,
               of_version_1 ? "limit_in_bytes" : "max");
      least = min64(least, read_limit(path));
    }
  }
  if (groups) fclose(groups);
  return least;
}

int64_t budget_host_bytes(void) {
  struct sysinfo machine = {0};
  sysinfo(&machine);
  return min64((int64_t)((machine.totalram + machine.totalswap) * machine.mem_unit),
               budget_cgroup_bytes("/proc/self/cgroup", "/sys/fs/cgroup"));
}

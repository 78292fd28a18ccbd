#include "base/cgroup.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"

// Number `which` on the file's first line. "max", -1 and a missing file all give INT64_MAX.
static int64_t read_number(const char *folder, const char *name, int which) {
  char text[PATH_MAX + 32], *rest = text;
  snprintf(text, sizeof text, "%s/%s", folder, name);
  FILE *file = fopen(text, "re");
  if (!file) return INT64_MAX;
  if (!fgets(text, sizeof text, file)) *text = 0;
  fclose(file);
  int64_t number = 0;
  for (int k = 0; k <= which; k++) number = strtoll(rest, &rest, 10);
  return number > 0 ? number : INT64_MAX;
}

static void read_group(const char *folder, bool is_version_2, cgroup_limits *least) {
  int64_t size = read_number(folder, is_version_2 ? "memory.max" : "memory.limit_in_bytes", 0),
          quota = read_number(folder, is_version_2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
  least->bytes = min64(least->bytes, size);
  if (quota == INT64_MAX) return;
  int64_t period = is_version_2 ? read_number(folder, "cpu.max", 1)
                                : read_number(folder, "cpu.cfs_period_us", 0);
  least->cpus = min64(least->cpus, (quota - 1) / period + 1);
}

// A group is bound by those above it too. A container may see only the top one, which is its own.
cgroup_limits cgroup_read(const char *root) {
  cgroup_limits least = {INT64_MAX, INT64_MAX};
  char line[PATH_MAX / 4], path[PATH_MAX];
  snprintf(path, sizeof path, "%s/proc/self/cgroup", root);
  FILE *groups = fopen(path, "re");
  if (!groups) return least;
  while (fgets(line, sizeof line, groups)) { // NUMBER:CONTROLLERS:GROUP
    line[strcspn(line, "\n")] = 0;
    char *group = line;
    strsep(&group, ":");
    const char *controllers = strsep(&group, ":");
    for (char *end = group ? strchr(group, 0) : NULL; end; end = strrchr(group, '/')) {
      *end = 0;
      snprintf(path, sizeof path, "%s/sys/fs/cgroup/%s%s", root, controllers, group);
      read_group(path, !*controllers, &least);
    }
  }
  fclose(groups);
  return least;
}

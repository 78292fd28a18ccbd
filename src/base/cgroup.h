// The limits that Linux's control groups, of version 1 or 2, put on a process.
#ifndef PLIANT_BASE_CGROUP_H
#define PLIANT_BASE_CGROUP_H

#include <stdint.h>

// Each is INT64_MAX if nothing limits it.
typedef struct {
  int64_t bytes, cpus;
} cgroup_limits;

// `root` is "" but in tests.
cgroup_limits cgroup_read(const char *root);

#endif

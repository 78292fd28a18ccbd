// pip puts NVRTC on no search path. A library that is loaded answers to its name, so the command of
// a wheel loads each one in its own environment, and pliant then picks the one that suits the GPU.
#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"

// Any other build may lie anywhere, below a folder that others can write to.
#ifndef IN_WHEEL
#define IN_WHEEL 0
#endif

void preload_nvrtc(void) {
  char command[PATH_MAX];
  if (!IN_WHEEL || !realpath("/proc/self/exe", command)) return;
  *strrchr(command, '/') = 0;
  const char *folder = "";
  for (const char *c = command; *c; c++)
    folder = format_string("%s%s%c", folder, strchr("\\*?[]{},", *c) ? "\\" : "", *c);
  glob_t found;
  // The second place is that of `pip install --target`.
  if (glob(format_string(
               "%s/../{lib*/python3*/*-packages,.}/nvidia/*/lib/libnvrtc{-builtins,}.so.*", folder),
           GLOB_BRACE, NULL, &found))
    return;
  for (size_t k = 0; k < found.gl_pathc; k++) dlopen(found.gl_pathv[k], RTLD_LAZY);
  globfree(&found);
}

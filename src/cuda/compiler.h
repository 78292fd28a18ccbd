// Compiles kernel source to machine code with NVRTC, through a cache on disk.
#ifndef PLIANT_CUDA_COMPILER_H
#define PLIANT_CUDA_COMPILER_H

#include "base/arena.h"

typedef struct {
  int (*CreateProgram)(void **, const char *, const char *, int, const char *const *,
                       const char *const *);
  int (*CompileProgram)(void *, int, const char *const *);
  int (*GetProgramLogSize)(void *, size_t *);
  int (*GetProgramLog)(void *, char *);
  int (*GetCUBINSize)(void *, size_t *);
  int (*GetCUBIN)(void *, char *);
  int (*DestroyProgram)(void **);
  int (*Version)(int *, int *);
  int (*GetNumSupportedArchs)(int *);
  int (*GetSupportedArchs)(int *);
  int architecture; // such as 90
  bool has_warpgroups;
  uint64_t identity; // of all that decides the output, but for the source
} compiler;

// Takes the newest NVRTC whose output this driver and this GPU can run.
status *compiler_load(compiler *c, int driver_version, int capability);

// Sets `binary` to memory that the caller frees. Safe to call from many threads.
status *compiler_run(const compiler *c, const char *source, void **binary);

// The headers that kernels include. The build generates these.
extern const int kernel_header_count;
extern const char *const kernel_header_names[], *const kernel_header_texts[];

// cache.c. Both are silent about failure: the cache only saves time.
void *cache_get(uint64_t identity, const char *source);
void cache_put(uint64_t identity, const char *source, bytes binary);

#endif

#include "cuda/compiler.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"

// Products are fused only where a kernel says so. Otherwise a coordinate could round differently
// here than on the CPU.
static const char *const OPTIONS[] = {"--std=c++17", "--device-as-default-execution-space",
                                      "--fmad=false"};

static bool find_functions(compiler *c, void *library) {
#define FIND(name) (*(void **)&c->name = dlsym(library, "nvrtc" #name))
  return FIND(CreateProgram) && FIND(CompileProgram) && FIND(GetProgramLogSize) &&
         FIND(GetProgramLog) && FIND(GetCUBINSize) && FIND(GetCUBIN) && FIND(DestroyProgram) &&
         FIND(Version) && FIND(GetNumSupportedArchs) && FIND(GetSupportedArchs);
}

// Machine code runs on later GPUs of the same major version.
static int best_architecture(const compiler *c, int capability) {
  int count = 0, supported[64], best = 0;
  if (c->GetNumSupportedArchs(&count) || count > COUNT_OF(supported) ||
      c->GetSupportedArchs(supported))
    return 0;
  for (int k = 0; k < count; k++)
    if (supported[k] / 10 == capability / 10 && supported[k] <= capability)
      best = (int)max64(best, supported[k]);
  return best;
}

static int version_of(const compiler *c) {
  int major = 0, minor = 0;
  c->Version(&major, &minor);
  return 1000 * major + 10 * minor;
}

static uint64_t identify(const compiler *c) {
  uint64_t identity = hash_mix((uint64_t)version_of(c), (uint64_t)c->architecture << 16);
  for (int k = 0; k < kernel_header_count; k++)
    identity =
        hash_mix(identity, hash_bytes(kernel_header_texts[k], strlen(kernel_header_texts[k])));
  for (int k = 0; k < COUNT_OF(OPTIONS); k++)
    identity = hash_mix(identity, hash_bytes(OPTIONS[k], strlen(OPTIONS[k])));
  return identity;
}

status *compiler_load(compiler *c, int driver_version, int capability) {
  static const char *const folders[] = {"", "/usr/local/cuda/lib64/"};
  int newest = (int)min64(driver_version / 1000, 13);
  for (int major = newest; major >= 11; major--)
    for (int k = 0; k < COUNT_OF(folders); k++) {
      char name[64];
      snprintf(name, sizeof name, "%slibnvrtc.so.%d%s", folders[k], major, major == 11 ? ".2" : "");
      void *library = dlopen(name, RTLD_NOW | RTLD_NODELETE);
      if (!library) continue;
      c->architecture = find_functions(c, library) ? best_architecture(c, capability) : 0;
      dlclose(library);
      if (!c->architecture) continue;
      c->has_warpgroups = major >= 12;
      c->identity = identify(c);
      return NULL;
    }
  return status_new(
      STATUS_DEVICE,
      "no NVRTC was found for this GPU (sm_%d) and driver (CUDA %d); install the CUDA toolkit, "
      "or the package nvidia-cuda-nvrtc-cu%d: beside a pliant that pip installed, or with its lib "
      "folder on LD_LIBRARY_PATH",
      capability, driver_version / 1000, (int)min64(newest, 12));
}

static status *compile_error(const compiler *c, void *program) {
  size_t size = 0;
  char *log = c->GetProgramLogSize(program, &size) ? NULL : calloc(size + 1, 1);
  if (log) c->GetProgramLog(program, log);
  status *failure =
      status_new(STATUS_DEVICE, "NVRTC could not compile a kernel:\n%.2000s", log ? log : "");
  free(log);
  return failure;
}

static status *compile(const compiler *c, void *program, const char *source, void **binary) {
  char architecture[32];
  snprintf(architecture, sizeof architecture, "--gpu-architecture=sm_%d%s", c->architecture,
           c->architecture == 90 && c->has_warpgroups ? "a" : "");
  const char *options[COUNT_OF(OPTIONS) + 2] = {architecture};
  memcpy(options + 1, OPTIONS, sizeof OPTIONS);
  int count = COUNT_OF(OPTIONS) + 1;
  // NVRTC parses for one thread at a time, which bounds a build on many cores. This makes it parse
  // less, for the same code.
  if (version_of(c) >= 12040) options[count++] = "--minimal";
  size_t size;
  if (c->CompileProgram(program, count, options) || c->GetCUBINSize(program, &size))
    return compile_error(c, program);
  *binary = malloc(size);
  if (!*binary) return status_out_of_memory();
  if (c->GetCUBIN(program, *binary)) return compile_error(c, program);
  cache_put(c->identity, source, (bytes){*binary, size});
  return NULL;
}

status *compiler_run(const compiler *c, const char *source, void **binary) {
  *binary = cache_get(c->identity, source);
  if (*binary) return NULL;
  void *program;
  if (c->CreateProgram(&program, source, "kernel.cu", kernel_header_count, kernel_header_texts,
                       kernel_header_names))
    return status_new(STATUS_DEVICE, "NVRTC could not start to compile a kernel");
  status *failure = compile(c, program, source, binary);
  c->DestroyProgram(&program);
  return failure;
}

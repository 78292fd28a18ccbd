#include "cuda/driver.h"

#include <dlfcn.h>

status *driver_check(const driver *cu, int result, const char *function) {
  if (!result) return NULL;
  const char *reason = NULL;
  cu->GetErrorString(result, &reason);
  return status_new(result == CU_OUT_OF_MEMORY ? STATUS_MEMORY : STATUS_DEVICE,
                    "%s failed: %s (CUDA error %d)", function, reason ? reason : "unknown error",
                    result);
}

status *driver_load(driver *cu) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NODELETE);
  if (!library) return status_new(STATUS_DEVICE, "no NVIDIA driver was found (libcuda.so.1)");
  const char *missing = NULL;
#define FIND(name, suffix, parameters) *(void **)&cu->name = dlsym(library, "cu" #name suffix);
#define NEED(name, suffix, parameters) missing = cu->name ? missing : "cu" #name;
  DRIVER_FUNCTIONS(FIND)
  OPTIONAL_DRIVER_FUNCTIONS(FIND)
  DRIVER_FUNCTIONS(NEED)
  dlclose(library);
  if (missing)
    return status_new(STATUS_DEVICE,
                      "the NVIDIA driver is too old: it lacks %s; version 450 or later is needed",
                      missing);
  TRY(CU(cu, Init, 0));
  return CU(cu, DriverGetVersion, &cu->version);
}

// Fuzzes an input file: .npy, .npz or .pb.
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  run_caged(5, (char *[]){"pliant", "run", "model", "-i", "x=file", NULL}, (bytes){data, size});
  if (size && *data == 'P')
    run_caged(5, (char *[]){"pliant", "run", "model", "-i", "file.npz", NULL}, (bytes){data, size});
  return 0;
}

// Fuzzes an ONNX model, from the reader through to a run, and through `pliant check`.
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/hash.h"
#include "fuzz.h"

static void check(bytes model, bool json) {
  int fd = memfd_create("model", 0);
  if (fd < 0 || write(fd, model.data, model.size) < 0) abort();
  char path[32];
  snprintf(path, sizeof path, "/dev/fd/%d", fd);
  pliant_check_result result;
  if (succeeded(pliant_check(path, &(pliant_check_options){.json = json}, &result)))
    free(result.report);
  close(fd);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  bytes model = {data, size};
  uint64_t choice = hash_bytes(data, size);
  if (exercise(model, choice) && choice % 64 < 2) check(model, choice % 2);
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  return seed % 16 ? mutate_message(data, size, room, seed) : LLVMFuzzerMutate(data, size, room);
}

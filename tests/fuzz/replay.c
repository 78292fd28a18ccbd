// Runs a fuzz target once on each file, with no libFuzzer.
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "fuzz.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room) {
  (void)data;
  (void)room;
  return size;
}

int main(int argc, char **argv) {
  for (int k = 1; k < argc; k++) {
    fprintf(stderr, "%s\n", argv[k]);
    bytes file;
    if (file_map(argv[k], &file, NULL)) abort();
    // On the heap, a read past its end is seen.
    uint8_t *copy = malloc(file.size + !file.size);
    if (!copy) abort();
    if (file.size) memcpy(copy, file.data, file.size);
    LLVMFuzzerTestOneInput(copy, file.size);
    free(copy);
    file_unmap(file);
  }
  return 0;
}

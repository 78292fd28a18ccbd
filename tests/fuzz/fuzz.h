// What the fuzz targets share. A target aborts if anything that it checks is wrong.
#ifndef PLIANT_TESTS_FUZZ_H
#define PLIANT_TESTS_FUZZ_H

#include <stdlib.h>

#include "base/arena.h"
#include "pliant.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

// exercise.c: loads a model or an engine file, describes it, and runs it on inputs that fit.
// `choice` picks the device, the precision, the sizes and the data. False if it is refused.
bool exercise(bytes file, uint64_t choice);
// Aborts if an error has no message, or has a code that must not leave the library. Frees it.
bool succeeded(pliant_status *s);

// idle_gpu.c: the compute capability of the next engine's GPU, such as 90.
extern int idle_gpu_capability;

// mutate.c: changes one field of a protobuf message, at any depth, and keeps the rest well formed.
size_t mutate_message(uint8_t *data, size_t size, size_t room, unsigned seed);

// cage.c: runs the command, in which every file holds `file` and every model is one small one.
void run_caged(int argc, char **argv, bytes file);

#endif

// The CUDA device. The driver and NVRTC are loaded at run time, so pliant builds without them.
#ifndef PLIANT_CUDA_CUDA_H
#define PLIANT_CUDA_CUDA_H

#include "plan/device.h"

// As an ordinal: the GPU of the calling thread.
enum { CUDA_CURRENT = -1 };

// Fails with STATUS_DEVICE, saying what is missing, if that GPU can't be used.
status *cuda_open(int ordinal, precision p, device **result);

#endif

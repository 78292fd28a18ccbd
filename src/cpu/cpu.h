// The CPU devices.
#ifndef PLIANT_CPU_CPU_H
#define PLIANT_CPU_CPU_H

#include "plan/device.h"

// With `threads` 0, takes as many as the process may use. docs/devices.md explains PLIANT_CPU.
status *cpu_open(int threads, precision p, device **result);

// Runs each node of the unoptimised graph through src/ref.
status *cpu_open_reference(device **result);

#endif

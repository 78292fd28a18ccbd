// A contraction compiled for the CPU. contract.c multiplies directly, contract_amx.c on AMX, and
// winograd.c with fewer multiplications where it can.
#ifndef PLIANT_CPU_CONTRACT_H
#define PLIANT_CPU_CONTRACT_H

#include "cpu/epilogue.h"

typedef struct {
  const matrix_kernel *kernel;
  row_source a;
  affine_form b;        // if it is not constant
  loop_weights weights; // if it is
  const float *packed;  // NULL if B is packed for each launch
  epilogue epilogue;
  const struct winograd *winograd;
} contraction;

row_walk contract_plan_walk(const cpu_launch *launch);
status *contract_directly(cpu_launch *launch);
status *contract_on_amx(cpu_launch *launch);

// NULL unless the method suits the kernel.
const struct winograd *winograd_compile(const cpu_kernel *k, const contraction *c);
status *winograd_run(cpu_launch *launch);

// Packs one panel of the weights as contract_directly takes them, from Winograd's form.
void winograd_unpack(const contraction *c, int64_t batch, int64_t first_column, float *panel);

// weights.c
const float *contract_pack_weights(const cpu_kernel *k, const contraction *c);
// Sets the zeroed memory for `count` floats of weights in the layout that `form` stands for.
// Returns true if it is new, and false if it already holds them.
bool contract_weight_memory(const cpu_kernel *k, const contraction *c, int form, int64_t count,
                            float **memory);

#endif

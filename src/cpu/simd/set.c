// The table of this instruction set's loops.
#include "cpu/simd/set.h"

#define QUOTE_EXPANDED(x) #x
#define QUOTE(x) QUOTE_EXPANDED(x)

const simd FOR_SET(simd) = {QUOTE(SIMD_SET),
                            FOR_SET(simd_operation),
                            FOR_SET(simd_rough_operation),
                            FOR_SET(simd_one_plus_erf),
                            FOR_SET(simd_pair),
                            FOR_SET(simd_normalize),
                            FOR_SET(simd_moments),
                            FOR_SET(simd_weigh),
                            FOR_SET(simd_largest),
                            FOR_SET(simd_matrix),
                            FOR_SET(simd_end_amx),
                            FOR_SET(simd_widen),
                            FOR_SET(simd_narrow),
                            FOR_SET(simd_pair_weights),
                            FOR_SET(simd_pair_rows),
                            FOR_SET(simd_mixer),
                            FOR_SET(simd_window),
                            FOR_SET(simd_copy),
                            FOR_SET(simd_gather),
                            FOR_SET(simd_transpose)};

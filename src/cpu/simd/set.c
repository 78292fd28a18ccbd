// The table of this instruction set's loops.
#include "cpu/simd/set.h"

#define QUOTE_EXPANDED(x) #x
#define QUOTE(x) QUOTE_EXPANDED(x)

const simd FOR_SET(simd) = {QUOTE(SIMD_SET),         FOR_SET(simd_operation), FOR_SET(simd_pair),
                            FOR_SET(simd_normalize), FOR_SET(simd_weigh),     FOR_SET(simd_matrix),
                            FOR_SET(simd_to_bfloat), FOR_SET(simd_pair_rows), FOR_SET(simd_mixer),
                            FOR_SET(simd_window),    FOR_SET(simd_transpose)};

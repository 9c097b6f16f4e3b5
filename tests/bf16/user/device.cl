#include "kernel.h"

__kernel void apply_all(__global isobit_bf16 *results) {
    const unsigned thread = (unsigned)get_global_id(0);
    APPLY_ALL(isobit_bf16_inline_, thread, results)
}

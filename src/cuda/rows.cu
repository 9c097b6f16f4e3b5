// The kernels of gpu/kernels that hold rows, compiled for CUDA.
#include "cuda/team.cuh"

#include "gpu/kernels/rows.h"

template <isobit_type type, bool packed>
static __global__ void __launch_bounds__(FORWARD_ROW_THREADS, packed ? 2 : 1)
    forward_kernel(const __grid_constant__ held_job held) {
    team t = join_team(&held);
    forward_rows(&held, variant{type, packed}, &t);
}

template <isobit_type type, bool packed>
static __global__ void __launch_bounds__(BACKWARD_ROW_THREADS, 1)
    backward_kernel(const __grid_constant__ held_job held) {
    __shared__ lane_sums table;
    team t = join_team(&held);
    backward_rows(&held, variant{type, packed}, &t, &table);
}

const void *isobit_cuda_rows_kernel(bool backward, variant v) {
    return backward ? FOR_VARIANT(v, backward_kernel) : FOR_VARIANT(v, forward_kernel);
}

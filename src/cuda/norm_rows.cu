// The single-pass kernels for layer and RMS norm, compiled for CUDA.
#include "cuda/thread_group.cuh"

#include "cuda/unaligned_rows.cuh"
#include "gpu/kernels/norm/rows_backward.h"
#include "gpu/kernels/norm/rows_forward.h"

template <isobit_type type, bool vectorised, bool converts>
static __global__ void __launch_bounds__(FORWARD_ROW_THREADS, vectorised ? 2 : 1)
    forward_kernel(const __grid_constant__ on_chip_job on_chip) {
    thread_group t = join_thread_group(on_chip.cluster_bits);
    const rows_form form = !converts ? ROWS_FORWARD : on_chip.norm.row_scales.data ? ROWS_FITTED : ROWS_CONVERTED;
    forward_rows(&on_chip, variant{type, vectorised}, form, &t, (sum_pair *)shared_chunks);
}

template <isobit_type type>
static __global__ void __launch_bounds__(FORWARD_ROW_THREADS, 2)
    unaligned_kernel(const __grid_constant__ on_chip_job on_chip) {
    thread_group t = join_thread_group(on_chip.cluster_bits);
    forward_unaligned_rows<type>(&on_chip, &t, (sum_pair *)shared_chunks);
}

template <isobit_type type, bool vectorised>
static __global__ void __launch_bounds__(BACKWARD_ROW_THREADS, 1)
    backward_kernel(const __grid_constant__ on_chip_job on_chip) {
    __shared__ element_sums table;
    thread_group t = join_thread_group(on_chip.cluster_bits);
    backward_rows(&on_chip, variant{type, vectorised}, &t, &table);
}

const void *isobit_cuda_rows_kernel(rows_form form, variant v) {
    if (form == ROWS_UNALIGNED) return FOR_TYPE(v.type, unaligned_kernel);
    if (form == ROWS_BACKWARD) return FOR_VARIANT(v, backward_kernel);
    return form == ROWS_FORWARD ? FOR_VARIANT(v, forward_kernel, false) : FOR_VARIANT(v, forward_kernel, true);
}

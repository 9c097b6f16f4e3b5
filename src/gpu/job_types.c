#include "gpu/job_types.h"

#define DEFINE_SHARED_TYPE(job, list) DEFINE_JOB_TYPE_WITHIN(MAX_SHARED_JOB_BYTES, isobit_gpu_##job##_type, job, list);

EACH_JOB(DEFINE_SHARED_TYPE)

const job_type *isobit_gpu_job_type_of(gpu_kernel kernel) {
    switch (kernel) {
    case MEASURE: return isobit_gpu_measure_job_type();
    case GIVEN_STATISTICS:
    case PASS_APPLY:
    case PASS_GRADIENT_SUMS:
    case PASS_WEIGHT_SUMS:
    case PASS_GRADIENT_APPLY:
    case REDUCE_SUMS: return isobit_gpu_norm_job_type();
    case ON_CHIP_ROWS: return isobit_gpu_on_chip_job_type();
    case MAP_CONVERT:
    case MAP_BF16: return isobit_gpu_map_job_type();
    case TRANSPOSE: return isobit_gpu_transpose_job_type();
    case FIT_ROWS: return isobit_gpu_fit_job_type();
    case LRN_SEGMENTS: return isobit_gpu_lrn_segments_job_type();
    case LRN_PASS: return isobit_gpu_lrn_pass_job_type();
    case CHECK_WEIGHTS: return isobit_gpu_check_job_type();
    case BALANCE_WEIGHTS: return isobit_gpu_balance_job_type();
    case QUANTISE_WEIGHTS: return isobit_gpu_quantise_job_type();
    case RECURRENT_LENGTHS: return isobit_gpu_lengths_job_type();
    case RECURRENT_OFFSETS: return isobit_gpu_offsets_job_type();
    case MOVE_ROWS: return isobit_gpu_move_job_type();
    case TILED_GEMM: return isobit_gpu_gemm_job_type();
    case RECURRENT_STEPS:
    case RECURRENT_SEQUENCE: return isobit_gpu_steps_job_type();
    case UNPACKED_GEMMS: return isobit_gpu_unpacked_gemm_job_type();
    case UNPACKED_CELLS: return isobit_gpu_unpacked_cell_job_type();
    }
    return NULL;
}

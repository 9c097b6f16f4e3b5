#include "opencl/kernels.h"
#include "gpu/job_types.h"

#include <stdio.h>

// Returns the description of kernels/<file>.cl, whose text the build embeds.
#define SOURCE(file)                                                              \
    {                                                                             \
        extern const char isobit_opencl_##file##_text[];                          \
        static const kernel_source source = {#file, isobit_opencl_##file##_text}; \
        return &source;                                                           \
    }

const kernel_source *isobit_opencl_source(gpu_kernel kernel) {
    switch (kernel) {
    case MEASURE: SOURCE(measure)
    case GIVEN_STATISTICS: SOURCE(given_statistics)
    case PASS_APPLY:
    case PASS_GRADIENT_SUMS:
    case PASS_WEIGHT_SUMS:
    case PASS_GRADIENT_APPLY: SOURCE(norm_pass)
    case REDUCE_SUMS: SOURCE(final_reduction)
    case ON_CHIP_ROWS: SOURCE(norm_rows)
    case MAP_CONVERT: SOURCE(convert)
    case MAP_BF16: SOURCE(bf16)
    case TRANSPOSE: SOURCE(transpose)
    case FIT_ROWS: SOURCE(fit_rows)
    case LRN_SEGMENTS: SOURCE(lrn_segments)
    case LRN_PASS: SOURCE(lrn_pass)
    case CHECK_WEIGHTS: SOURCE(check)
    case BALANCE_WEIGHTS: SOURCE(balance)
    case QUANTISE_WEIGHTS: SOURCE(quantise)
    case RECURRENT_LENGTHS: SOURCE(lengths)
    case RECURRENT_OFFSETS: SOURCE(offsets)
    case MOVE_ROWS: SOURCE(move)
    case TILED_GEMM: SOURCE(gemm)
    case RECURRENT_STEPS: SOURCE(steps)
    case RECURRENT_SEQUENCE: SOURCE(sequence)
    case UNPACKED_GEMMS: SOURCE(unpacked_gemms)
    case UNPACKED_CELLS: SOURCE(unpacked_cells)
    }
    return NULL;
}

// Without warnings, a failure's log starts at its cause.
build_options isobit_opencl_options(const opencl_device *device, gpu_kernel kernel, variant v) {
    build_options options;
    (void)snprintf(options.text, sizeof options.text,
                   "-cl-std=CL1.2 -w -DON_CPU=%d -DTHREADS=%d -DJOB_BYTES=%d -DWHICH=%d -DTYPE=%d -DVECTORISED=%d "
                   "-DCOLUMNS=%d -DPLAIN=%d -DACTIVATION=%d -DFORM=%d%s",
                   device->is_cpu, device->gpu.threads, isobit_gpu_job_type_of(kernel)->bytes, (int)kernel, (int)v.type,
                   v.vectorised, v.columns, v.plain, (int)v.activation, v.form,
                   device->exact_division ? " -cl-fp32-correctly-rounded-divide-sqrt" : "");
    return options;
}

#include "opencl/kernels.h"
#include "gpu/job_types.h"

#include <stdio.h>

// Returns the description of kernels/<file>.cl, whose text the build embeds.
#define SOURCE(file, exact_division)                                                              \
    {                                                                                             \
        extern const char isobit_opencl_##file##_text[];                                          \
        static const kernel_source source = {#file, isobit_opencl_##file##_text, exact_division}; \
        return &source;                                                                           \
    }

const kernel_source *isobit_opencl_source(gpu_kernel kernel) {
    switch (kernel) {
    case PASS_MOMENTS:
    case PASS_APPLY:
    case PASS_GRADIENT_SUMS:
    case PASS_WEIGHT_SUMS:
    case PASS_GRADIENT_APPLY: SOURCE(norm_pass, false)
    case REDUCE_MOMENTS:
    case REDUCE_SUMS: SOURCE(final_reduction, false)
    case ON_CHIP_ROWS: SOURCE(norm_rows, false)
    case MAP_CONVERT: SOURCE(convert, false)
    case MAP_BF16: SOURCE(bf16, false)
    case TRANSPOSE: SOURCE(transpose, false)
    case FIT_ROWS: SOURCE(fit_rows, true)
    case LRN_SEGMENTS: SOURCE(lrn_segments, false)
    case LRN_PASS: SOURCE(lrn_pass, false)
    case RECURRENT_CHECK: SOURCE(check, false)
    case RECURRENT_BALANCE: SOURCE(balance, true)
    case RECURRENT_QUANTISE: SOURCE(quantise, true)
    case RECURRENT_LENGTHS: SOURCE(lengths, false)
    case RECURRENT_OFFSETS: SOURCE(offsets, false)
    case RECURRENT_MOVE: SOURCE(move, true)
    case RECURRENT_GEMM: SOURCE(gemm, true)
    case RECURRENT_STEPS: SOURCE(steps, true)
    case RECURRENT_SEQUENCE: SOURCE(sequence, false)
    case UNPACKED_GEMMS: SOURCE(unpacked_gemms, false)
    case UNPACKED_CELLS: SOURCE(unpacked_cells, true)
    }
    return NULL;
}

// Without warnings, a failure's log starts at its cause.
build_options isobit_opencl_options(const opencl_device *device, gpu_kernel kernel, variant v) {
    const kernel_source *source = isobit_opencl_source(kernel);
    build_options options;
    (void)snprintf(options.text, sizeof options.text,
                   "-cl-std=CL1.2 -w -DON_CPU=%d -DTHREADS=%d -DJOB_BYTES=%d -DWHICH=%d -DTYPE=%d -DPACKED=%d "
                   "-DCOLUMNS=%d -DPLAIN=%d -DACTIVATION=%d -DFORM=%d%s",
                   device->is_cpu, device->gpu.threads, isobit_gpu_job_type_of(kernel)->bytes, (int)kernel, (int)v.type,
                   v.packed, v.columns, v.plain, (int)v.activation, v.form,
                   source->exact_division && device->exact_division ? " -cl-fp32-correctly-rounded-divide-sqrt" : "");
    return options;
}

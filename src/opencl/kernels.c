#include "opencl/kernels.h"
#include "gpu/recurrent/jobs.h"

#include <stdio.h>

#define PLACE(name, member) offsetof(this_job, member),

// Returns the description of kernels/<file>.cl, whose text the build embeds.
#define SOURCE(file, job_type, list, exact_division)                                                         \
    {                                                                                                        \
        extern const char isobit_opencl_##file##_text[];                                                     \
        typedef job_type this_job;                                                                           \
        static const size_t places[] = {list(PLACE)};                                                        \
        _Static_assert(sizeof(job_type) + sizeof places <= ARGUMENT_BYTES, "the job is too large to pass");  \
        static const kernel_source source = {                                                                \
            #file, isobit_opencl_##file##_text, sizeof(job_type), COUNT_OF(places), places, exact_division}; \
        return &source;                                                                                      \
    }

const kernel_source *isobit_opencl_source(gpu_kernel kernel) {
    switch (kernel) {
    case PASS_MOMENTS:
    case PASS_APPLY:
    case PASS_GRADIENT_SUMS:
    case PASS_WEIGHT_SUMS:
    case PASS_GRADIENT_APPLY: SOURCE(norm_pass, norm_job, NORM_POINTERS, false)
    case REDUCE_MOMENTS:
    case REDUCE_SUMS: SOURCE(final_reduction, norm_job, NORM_POINTERS, false)
    case ON_CHIP_ROWS: SOURCE(norm_rows, on_chip_job, ON_CHIP_POINTERS, false)
    case MAP_CONVERT: SOURCE(convert, map_job, MAP_POINTERS, false)
    case MAP_BF16: SOURCE(bf16, map_job, MAP_POINTERS, false)
    case TRANSPOSE: SOURCE(transpose, transpose_job, TRANSPOSE_POINTERS, false)
    case LRN_SEGMENTS: SOURCE(lrn_segments, lrn_segments_job, LRN_SEGMENTS_POINTERS, false)
    case LRN_PASS: SOURCE(lrn_pass, lrn_pass_job, LRN_PASS_POINTERS, false)
    case RECURRENT_CHECK: SOURCE(check, check_job, CHECK_POINTERS, false)
    case RECURRENT_BALANCE: SOURCE(balance, balance_job, BALANCE_POINTERS, true)
    case RECURRENT_QUANTISE: SOURCE(quantise, quantise_job, QUANTISE_POINTERS, true)
    case RECURRENT_LENGTHS: SOURCE(lengths, lengths_job, LENGTHS_POINTERS, false)
    case RECURRENT_OFFSETS: SOURCE(offsets, offsets_job, OFFSETS_POINTERS, false)
    case RECURRENT_MOVE: SOURCE(move, move_job, MOVE_POINTERS, true)
    case RECURRENT_GEMM: SOURCE(gemm, gemm_job, GEMM_POINTERS, true)
    case RECURRENT_STEPS: SOURCE(steps, steps_job, STEPS_POINTERS, true)
    case RECURRENT_SEQUENCE: SOURCE(sequence, steps_job, STEPS_POINTERS, false)
    }
    return NULL;
}

// Without warnings, a failure's log starts at its cause.
build_options isobit_opencl_options(const opencl_device *device, gpu_kernel kernel, variant v) {
    const kernel_source *source = isobit_opencl_source(kernel);
    build_options options;
    (void)snprintf(
        options.text, sizeof options.text,
        "-cl-std=CL1.2 -w -DON_CPU=%d -DTHREADS=%d -DSHARED_BYTES=%d -DJOB_BYTES=%d -DWHICH=%d -DTYPE=%d -DPACKED=%d "
        "-DCOLUMNS=%d -DPLAIN=%d -DACTIVATION=%d -DFORM=%d%s",
        device->is_cpu, device->threads, device->shared_bytes, source->job_bytes, (int)kernel, (int)v.type, v.packed,
        v.columns, v.plain, (int)v.activation, v.form,
        source->exact_division && device->exact_division ? " -cl-fp32-correctly-rounded-divide-sqrt" : "");
    return options;
}

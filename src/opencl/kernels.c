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
    case SWEEP_MOMENTS:
    case SWEEP_APPLY:
    case SWEEP_GRADIENT_SUMS:
    case SWEEP_WEIGHT_SUMS:
    case SWEEP_GRADIENT_APPLY: SOURCE(sweep, norm_job, NORM_POINTERS, false)
    case GATHER_MOMENTS:
    case GATHER_SUMS: SOURCE(gather, norm_job, NORM_POINTERS, false)
    case HELD_ROWS: SOURCE(rows, held_job, HELD_POINTERS, false)
    case MAP_CONVERT: SOURCE(convert, map_job, MAP_POINTERS, false)
    case MAP_BF16: SOURCE(bf16, map_job, MAP_POINTERS, false)
    case TRANSPOSE: SOURCE(transpose, transpose_job, TRANSPOSE_POINTERS, false)
    case LRN_STRIPS: SOURCE(lrn_strips, lrn_strips_job, LRN_STRIPS_POINTERS, false)
    case LRN_PASS: SOURCE(lrn_pass, lrn_pass_job, LRN_PASS_POINTERS, false)
    case RECURRENT_CHECK: SOURCE(check, check_job, CHECK_POINTERS, false)
    case RECURRENT_BALANCE: SOURCE(balance, balance_job, BALANCE_POINTERS, true)
    case RECURRENT_QUANTISE: SOURCE(quantise, quantise_job, QUANTISE_POINTERS, true)
    case RECURRENT_LENGTHS: SOURCE(lengths, lengths_job, LENGTHS_POINTERS, false)
    case RECURRENT_TIMETABLE: SOURCE(timetable, timetable_job, TIMETABLE_POINTERS, false)
    case RECURRENT_MOVE: SOURCE(move, move_job, MOVE_POINTERS, true)
    case RECURRENT_PRODUCT: SOURCE(product, product_job, PRODUCT_POINTERS, true)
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

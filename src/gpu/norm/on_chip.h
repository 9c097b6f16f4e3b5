// What the back ends share in planning single-pass norms.
#pragma once

#include "gpu/norm/layout.h"

static inline bool can_take_rows(const norm_job *job, on_chip_mode mode, int64_t most_threads) {
    return job->split.steps <= most_threads * ROW_CHUNKS &&
           (mode == ON_CHIP_FORWARD || job->activation.kind == ISOBIT_IDENTITY);
}

// In backward each block leaves its own sums for the weights, so there are as few as will fill the chip. But a thread
// group takes only so many rows, which keeps its f32 sums accurate.
static inline int64_t backward_waves(int64_t blocks, int64_t wave) { return div_up(blocks, wave * 256); }

// For a kernel that finishes the weights' gradients itself if their sums come in one part. Returns the outcome's parts.
static inline int64_t take_weight_parts(gpu_plan *plan, norm_job *job, int64_t parts, int64_t weights) {
    if (parts <= 1 || (!job->dweight.data && !job->dbias.data)) return 0;
    job->weight_sums = TAKE(&plan->scratch, sum_pair, parts * weights);
    return parts;
}

// The threads that hold a row in forward: whole spans, or for a short row half of one.
static inline int64_t threads_for_sum_blocks(int64_t threads, isobit_type type) {
    const int block = threads_per_sum_block(type);
    return threads > block ? round_up(threads, block)
                           : power_of_two_from(imax(threads, threads_per_span(type) / 2), block);
}

static inline rows_form form_of_rows(const norm_job *job, on_chip_mode mode) {
    if (mode != ON_CHIP_FORWARD) return ROWS_BACKWARD;
    return job->row_scales.data ? ROWS_FITTED : job->conversion.type ? ROWS_CONVERTED : ROWS_FORWARD;
}

static inline bool is_narrow(const norm_job *job, const table *parameter) {
    return !parameter->data || parameter->type == job->type;
}

static inline bool has_narrow_parameters(const norm_job *job) {
    return is_narrow(job, &job->weight) && is_narrow(job, &job->bias);
}

static inline bool has_one_parameter_type(const norm_job *job) {
    return !job->weight.data || !job->bias.data || job->weight.type == job->bias.type;
}

static inline bool has_dense_parameters(const norm_job *job) {
    return is_dense(&job->weight) && is_dense(&job->bias) && has_one_parameter_type(job);
}

static inline on_chip_job job_for_rows(const norm_job *job, on_chip_mode mode) {
    const bool extras = mode != ON_CHIP_FORWARD && (job->has_addend || job->second_result.data);
    return (on_chip_job){*job, .plain = job->result.data && job->activation.kind == ISOBIT_IDENTITY && !extras,
                         .narrow_parameters = has_narrow_parameters(job)};
}

// What the back ends share in planning a kernel that holds rows.
#pragma once

#include "gpu/queue.h"

static inline bool can_take_rows(const norm_job *job, held_pass pass, int64_t most_threads) {
    return job->cut.steps <= most_threads * ROW_CHUNKS &&
           (pass == HOLD_FORWARD || job->activation.kind == ISOBIT_IDENTITY);
}

// In backward each block leaves its own sums for the weights, so there are as few as will fill the chip. But a team
// takes only so many rows, which keeps its f32 sums accurate.
static inline int64_t backward_waves(int64_t blocks, int64_t wave) { return div_up(blocks, wave * 256); }

static inline bool is_narrow(const norm_job *job, const table *parameter) {
    return !parameter->data || parameter->type == job->type;
}

static inline held_job job_for_rows(const norm_job *job, held_pass pass) {
    const bool extras = pass != HOLD_FORWARD && (job->has_addend || job->second_result.data);
    return (held_job){*job, .plain = job->result.data && job->activation.kind == ISOBIT_IDENTITY && !extras,
                      .narrow_parameters = is_narrow(job, &job->weight) && is_narrow(job, &job->bias)};
}

// A batch norm's statistics when they do not come from x. A thread takes one channel.
#pragma once

#include "gpu/kernels/norm/access.h"

// x stands for the exchanged moments, with a sample for each part and an element for each row.
INLINE float moment_of(const norm_job *job, int64_t part, int row, int64_t channel) {
    const operand all = job->x;
    return load_element(all.data + part * all.sample_pitch + row * all.element_pitch + channel * all.line_pitch,
                        ISOBIT_F32);
}

INLINE void merge_moments(const norm_job *job, int64_t channel) {
    float count = 0.0f;
    for (int64_t part = 0; part < job->samples; part++) count += moment_of(job, part, MOMENTS_COUNT, channel);
    measurement m = start_measurement(first_frame(false, 0.0f));
    do {
        m.means = zero_sums();
        for (int64_t part = 0; part < job->samples; part++) {
            const float own = moment_of(job, part, MOMENTS_COUNT, channel);
            if (own > 0.0f)
                m.means = add_moments(m.means, m.frame, moment_of(job, part, ISOBIT_SAVED_MEAN, channel),
                                      moment_of(job, part, ISOBIT_SAVED_REMAINDER, channel),
                                      moment_of(job, part, MOMENTS_DEVIATION, channel), own / count);
        }
    } while (improve_frame(&m, job->eps));
    record_measurement(job, channel, m, count);
}

INLINE void find_given_statistics(const norm_job *job) {
    const int64_t channel = grid_index();
    await_earlier_work();
    if (channel >= job->lines) return;
    if (job->running) save_statistics(job, channel, running_statistics(job, channel));
    if (!job->running) merge_moments(job, channel);
}

// The sums follow the order of arithmetic.
#include "cuda/channel_rows.cuh"

// The samples come from global memory, since other threads hold them.
INLINE frame guess_frame(const channel_rows_job *rows, variant v, const thread_group *t) {
    const uint32_t elements = chunk_elements(v.type);
    return guessed_frame(rows->line_steps * elements, [&](uint32_t j, uint32_t position) {
        const uint32_t line = j % (uint32_t)rows->norm.group_lines;
        const operand x = runs_of(&rows->norm.x, line_of_group(rows, (uint32_t)t->number, line));
        const char *chunk = address_of(&x, v, chunk_at_step(rows, v, position / elements));
        return load_element(chunk + position % elements * size_of(v.type), v.type);
    });
}

// As for a row, the first measurement usually needs no frame.
INLINE measurement measure_group(const norm_job *job, variant v, const channel_rows_job *rows, thread_group *t,
                                 line_share *own) {
    const auto means_in = [&](const frame *f) {
        const sum_pair lane = sum_row_lanes(job, v, &own->part, own->fragment, own->x, f, (sum_pair *)shared_chunks);
        return means_of(sum_of_parts(t, own, fold_in_warp(lane, own->part.threads)), job->count, job->centred);
    };
    measurement m = start_measurement(job->sampled ? guess_frame(rows, v, t) : first_frame(false, 0.0f));
    bool measured = !job->sampled;
    if (measured) {
        m.means = means_in(NULL);
        if (none_is_doubtful(t, is_doubtful(m.means, job->eps))) return m;
    }
    for (; !measured || any_in_neighbourhood(t, improve_frame(&m, job->eps)); measured = true)
        m.means = means_in(&m.frame);
    return m;
}

INLINE void write_outputs(const norm_job *job, variant v, const channel_rows_job *rows, const line_share *own) {
    const operand y = runs_of(&job->result, own->at);
    EACH_CHUNK (i) {
        if (!has_chunk(own->fragment, i)) return;
        const chunk z = scaled_and_shifted(standard_of(v, own, i), own->channel);
        store(&y, v, own_chunk(rows, v, own, i), activated(activation_of(job, v), z));
    }
}

template <isobit_type type>
static __global__ void __launch_bounds__(MAX_BLOCK_THREADS, 4)
    forward_channel_rows(const __grid_constant__ channel_rows_job rows) {
    const norm_job *job = &rows.norm;
    const variant v = {type, true};
    thread_group t = join_thread_group(rows.cluster_bits);
    line_share own;
    load_share(&rows, v, false, &t, &own);
    const measurement m = measure_group(job, v, &rows, &t, &own);
    own.found = statistics_from(m, job->eps);
    if (leads(&t, &own)) record_statistics(job, t.number, m, own.found, job->count);
    if (job->result.data) WITH_OPTIONS_FIXED(write_outputs, job, v, &rows, &own);
}

const void *isobit_cuda_forward_channel_rows_kernel(isobit_type type) { return FOR_TYPE(type, forward_channel_rows); }

// x and dy stay in registers in their own type, so the activation's slope is found twice. Keeping the gradients in f32
// instead would take so many registers that too few threads could share an SM.
#include "cuda/channel_rows.cuh"
#include "cuda/weight_parts.cuh"

// The gradient of the activation's input.
INLINE chunk gradient_of(const norm_job *job, variant v, const line_share *own, int i, chunk standard) {
    return before_activation(activation_of(job, v), scaled_and_shifted(standard, own->channel),
                             unpack_again(v, own->dy[i]));
}

// Without the weight.
INLINE sum_pair sum_gradients(const norm_job *job, variant v, const channel_rows_job *rows, const line_share *own) {
    sum_pair sums[ROW_CHUNKS] = {};
    EACH_CHUNK (i) {
        if (!has_chunk(own->fragment, i)) break;
        const chunk standard = standard_of(v, own, i);
        add_terms(&sums[i], v, own_chunk(rows, v, own, i), gradient_of(job, v, own, i, standard), standard);
    }
    return add_pairwise(sums, ROW_CHUNKS);
}

// A group's only line needs its weight just once, at the end, and its sums are then one part for each sample.
INLINE sum_pair find_means(const channel_rows_job *rows, thread_group *t, const line_share *own, sum_pair sums) {
    const norm_job *job = &rows->norm;
    const float weight = own->channel.weight;
    if (job->group_lines == 1) {
        sums = thread_group_sum(t, sums);
        if (leads(t, own)) write_weight_part(job, own->at.sample, job->lines, own->at.channel, sums);
        return gradient_means(sums, job->inverse_count * weight, true);
    }
    sums = sum_in_warp(sums, own->part.threads);
    const uint32_t part = (own->at.sample << (rows->line_bits - rows->part_bits)) + own->part.block;
    if (own->part.rank == 0 && own->fragment.steps) write_weight_part(job, part, job->lines, own->at.channel, sums);
    const sum_pair weighted = own->fragment.steps ? sum_pair{sums.x * weight, sums.xy * weight} : zero_sums();
    return gradient_means(sum_of_parts(t, own, weighted), job->inverse_count, true);
}

INLINE void write_gradients(const norm_job *job, variant v, const channel_rows_job *rows, const line_share *own,
                            sum_pair means) {
    const operand dx = runs_of(&job->result, own->at);
    EACH_CHUNK (i) {
        if (!has_chunk(own->fragment, i)) return;
        const chunk standard = standard_of(v, own, i);
        const chunk gradient = multiplied(gradient_of(job, v, own, i, standard), splat(own->channel.weight));
        store(&dx, v, own_chunk(rows, v, own, i), input_gradient(gradient, standard, own->found, means));
    }
}

template <isobit_type type, bool vectorised>
static __global__ void __launch_bounds__(MAX_BLOCK_THREADS, vectorised ? 3 : 2)
    backward_channel_rows(const __grid_constant__ channel_rows_job rows) {
    const norm_job *job = &rows.norm;
    const variant v = {type, vectorised};
    thread_group t = join_thread_group(rows.cluster_bits);
    line_share own;
    load_share(&rows, v, true, &t, &own);
    const sum_pair means = find_means(&rows, &t, &own, WITH_OPTIONS_FIXED(sum_gradients, job, v, &rows, &own));
    if (job->result.data) WITH_OPTIONS_FIXED(write_gradients, job, v, &rows, &own, means);
}

const void *isobit_cuda_backward_channel_rows_kernel(variant v) { return FOR_VARIANT(v, backward_channel_rows); }

// Single-pass backward of group, instance and batch norm.
#include "cuda/norm_groups.cuh"

// Each run has its own weight, so the chunks' sums are also added up by run. A run has a lane for every few chunks, up
// to a warp.
INLINE void write_run_sums(const norm_groups_job *groups, const thread_group *t, const portion *p) {
    const norm_job *job = &groups->norm;
    const uint32_t steps = groups->run_steps.value, runs = (uint32_t)job->group_lines;
    const int lane_bits = floor_log2(min(max(steps / QUAD, 1U), min(t->threads, (uint32_t)WARP)));
    const uint32_t lanes = 1U << lane_bits, lane = t->rank & (lanes - 1);
    block_barrier();
    for (uint32_t first_run = 0; first_run < runs; first_run += t->threads >> lane_bits) {
        const uint32_t run = first_run + (t->rank >> lane_bits);
        sum_pair sums = {0.0f, 0.0f};
        NO_UNROLL
        for (uint32_t i = max(run * steps, p->first) + lane; i < min((run + 1) * steps, p->first + p->steps);
             i += lanes)
            sums = add_pairs(sums, p->sums[i - p->first]);
        sums = sum_in_warp(sums, lanes);
        if (lane == 0 && run < runs && p->origin.sample < job->samples)
            job->weight_sums[(p->origin.sample * t->blocks + t->block) * job->lines + p->origin.line + run] = sums;
    }
}

INLINE chunk gradient_at(const norm_groups_job *groups, variant v, const portion *p, cursor at, chunk standard) {
    return before_activation(activation_of(&groups->norm, v), linear_part(groups, v, p, at, standard),
                             values_of(groups, v, p, 1, at));
}

// A group of batch norm has a single weight, which is applied later. The sums without it are that weight's gradients.
INLINE void sum_gradients(const norm_job *job, variant v, const norm_groups_job *groups, const portion *p,
                          statistics saved, sum_pair *sums) {
    NO_UNROLL
    EACH_OWN (at, groups, p) {
        const chunk standard = all_standardised(values_of(groups, v, p, 0, at), saved);
        const float weight = groups->batch ? 1.0f : affine_of(groups, p, at).weight;
        sum_pair own = {0.0f, 0.0f};
        const chunk gradient = gradient_at(groups, v, p, at, standard);
        const uint32_t present = elements_present(groups, v, p, at);
        EACH_ELEMENT (e)
            if (present >> e & 1) own = add_term(own, gradient.value[e], standard.value[e]);
        if (job->weight_sums) p->sums[at.index] = own;
        *sums = sum_pair{vec_fma(own.x, weight, sums->x), vec_fma(own.xy, weight, sums->xy)};
    }
}

INLINE void write_gradients(const norm_job *job, variant v, const norm_groups_job *groups, const portion *p,
                            statistics saved, sum_pair means) {
    const group_operand dx = group_of(groups, v, &job->result, p->origin),
                        dresidual = group_of(groups, v, &job->second_result, p->origin);
    NO_UNROLL
    EACH_OWN (at, groups, p) {
        const chunk standard = all_standardised(values_of(groups, v, p, 0, at), saved);
        const chunk gradient = gradient_at(groups, v, p, at, standard), weight = splat(affine_of(groups, p, at).weight);
        if (v.plain || job->result.data)
            store(groups, v, p, &dx, at, input_gradient(multiplied(gradient, weight), standard, saved, means));
        if (!v.plain && job->second_result.data) store(groups, v, p, &dresidual, at, gradient);
    }
}

template <isobit_type type, bool whole_chunks>
static __global__ void __launch_bounds__(MAX_GROUP_THREADS, 1)
    backward_groups(const __grid_constant__ norm_groups_job groups) {
    const norm_job *job = &groups.norm;
    const variant v = variant_of(type, whole_chunks);
    thread_group t = join_thread_group(groups.cluster_bits);
    const portion p = find_portion(&groups, v, true, &t);
    start_loads(&groups, v, true, &t, &p);
    load_affines(&groups, &t, &p);
    const statistics saved = saved_statistics(job, p.steps ? t.number : 0);
    await_chunks();

    sum_pair sums = {0.0f, 0.0f};
    WITH_OPTIONS_FIXED(sum_gradients, job, v, &groups, &p, saved, &sums);
    if (job->weight_sums) write_run_sums(&groups, &t, &p);
    sums = thread_group_sum(&t, sums);
    if (groups.batch && leads(&t, &p)) record_weight_gradients(job, t.number, sums);
    const float weight = groups.batch && p.steps ? p.affines[0].weight : 1.0f;
    const sum_pair means = gradient_means(sums, job->inverse_count * weight, true);
    if (job->result.data || job->second_result.data)
        WITH_OPTIONS_FIXED(write_gradients, job, v, &groups, &p, saved, means);
}

const void *isobit_cuda_backward_groups_kernel(variant v) { return FOR_VARIANT(v, backward_groups); }

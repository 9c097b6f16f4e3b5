// Group, instance and batch norm of groups that fit in a team's shared memory, and so are read once.
//
// A group is some runs, whose chunks are counted through as one. Each block of the team takes a stretch of that count,
// and its threads take the chunks in turn.
#include "cuda/team.cuh"

#include "gpu/kernels/norm_math.h"

typedef struct affine_terms {
    float weight, bias;
} affine_terms;

// Where a chunk is: in its block's stretch, and in its group.
typedef struct cursor {
    uint32_t index, run, step;
} cursor;

// A team's share of its group, in this block.
typedef struct portion {
    place origin;
    uint32_t first, steps; // The stretch, which is empty if the team has no group.
    cursor start;          // This thread's first chunk.
    raw_chunk *chunks;     // In shared memory: each tensor's stretch,
    affine_terms *terms;   // the group's weights,
    pair *chunk_sums;      // and room for the sums of each chunk.
} portion;

INLINE cursor advanced(const held_job *held, cursor at) {
    const uint32_t step = at.step + held->step_stride, steps = (uint32_t)held->norm.cut.steps;
    return cursor{at.index + blockDim.x, at.run + held->run_stride + (step >= steps), min(step, step - steps)};
}

#define EACH_OWN(at, held, p) for (cursor at = (p)->start; at.index < (p)->steps; at = advanced(held, at))

INLINE spot spot_of(const held_job *held, variant v, const portion *p, cursor at) {
    return spot_along(&held->norm, v, p->origin, at.run, at.step);
}

INLINE uint32_t weight_count(const held_job *held) { return held->batch ? 1 : (uint32_t)held->norm.group_lines; }

INLINE place origin_of_group(const norm_job *job, uint32_t group) {
    const uint32_t sample_groups = (uint32_t)job->sample_groups;
    return place{group / sample_groups, group % sample_groups * job->group_lines, 0};
}

INLINE portion find_portion(const held_job *held, const team *t) {
    const norm_job *job = &held->norm;
    const uint32_t steps = (uint32_t)job->cut.steps, runs = (uint32_t)job->group_lines;
    portion p;
    p.origin = origin_of_group(job, (uint32_t)t->number);
    p.first = min(t->block * held->block_steps, runs * steps);
    p.steps = p.origin.sample < job->samples ? min(held->block_steps, runs * steps - p.first) : 0;
    p.start = cursor{t->member, (p.first + t->member) / steps, (p.first + t->member) % steps};
    const uint32_t team_chunks = held->tensors * held->block_steps;
    affine_terms *all_terms = (affine_terms *)(shared_chunks + t->per_block * team_chunks);
    p.chunks = shared_chunks + t->index * team_chunks;
    p.terms = all_terms + t->index * weight_count(held);
    p.chunk_sums = (pair *)(all_terms + t->per_block * weight_count(held)) + t->index * held->block_steps;
    return p;
}

INLINE raw_chunk *held_chunk(const held_job *held, const portion *p, int tensor, cursor at) {
    return p->chunks + tensor * held->block_steps + at.index;
}

// Packed chunks go to shared memory in the background. A thread reads only its own, so it need not wait for others.
INLINE void fetch(const held_job *held, variant v, const portion *p, int tensor, const operand *whole) {
    const operand from = from_origin(whole, v, spot_of(held, v, p, p->start)), *o = &from;
    if (v.packed) {
        NO_UNROLL
        EACH_OWN (at, held, p)
            asm volatile(
                "cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(held_chunk(held, p, tensor, at))),
                "l"(address_of(o, v, spot_of(held, v, p, at)))
                : "memory");
        return;
    }
    for (cursor at = p->start; at.index < p->steps;) {
        const cursor next = advanced(held, at);
        const raw_chunk one = load(o, v, spot_of(held, v, p, at), true);
        const raw_chunk other = load(o, v, spot_of(held, v, p, next), next.index < p->steps);
        *held_chunk(held, p, tensor, at) = one;
        if (next.index < p->steps) *held_chunk(held, p, tensor, next) = other;
        at = advanced(held, next);
    }
}

// Asks the second-level cache for the block's stretch of some group.
INLINE void prefetch_group(const held_job *held, variant v, bool backward, const team *t, const portion *p,
                           int64_t group) {
    const norm_job *job = &held->norm;
    const place origin = origin_of_group(job, (uint32_t)group);
    if (!v.packed || origin.sample >= job->samples) return;
    const operands all = all_from_origin(job, v, spot_along(job, v, origin, 0, 0));
    const uint32_t steps = (uint32_t)job->cut.steps;
    NO_UNROLL
    for (uint32_t i = p->first + t->member * PREFETCHED_CHUNKS; i < p->first + p->steps;
         i += t->threads * PREFETCHED_CHUNKS) {
        const spot s = spot_along(job, v, origin, i / steps, i % steps);
        prefetch_line(address_of(&all.x, v, s));
        if (backward) prefetch_line(address_of(&all.dy, v, s));
    }
}

// Starts to bring the tensors and the weights into shared memory.
INLINE void take_hold(const held_job *held, variant v, bool backward, const team *t, const portion *p) {
    const norm_job *job = &held->norm;
    if (t->number < held->ahead) prefetch_group(held, v, backward, t, p, t->number);
    await_earlier_work();
    fetch(held, v, p, 0, &job->x);
    if (backward) fetch(held, v, p, 1, &job->dy);
    if (job->has_addend) fetch(held, v, p, 1 + backward, &job->addend);
    prefetch_group(held, v, backward, t, p, t->number + held->ahead);
    const int64_t first_weight = held->batch ? p->origin.sample : p->origin.line;
    NO_UNROLL
    for (uint32_t i = t->member; i < weight_count(held) && p->origin.sample < job->samples; i += t->threads)
        p->terms[i] = affine_terms{parameter(&job->weight, first_weight + i, NEUTRAL_WEIGHT),
                                   parameter(&job->bias, first_weight + i, NEUTRAL_BIAS)};
}

INLINE void await_chunks(void) {
    block_barrier();
    asm volatile("cp.async.wait_all;" ::: "memory");
}

INLINE chunk values_of(const held_job *held, variant v, const portion *p, int tensor, cursor at) {
    return unpack(v.type, *held_chunk(held, p, tensor, at));
}

INLINE affine_terms terms_of(const held_job *held, const portion *p, cursor at) {
    return p->terms[held->batch ? 0 : at.run];
}

// What the activation takes.
INLINE chunk linear_part(const held_job *held, variant v, const portion *p, cursor at, chunk standard) {
    const affine_terms terms = terms_of(held, p, at);
    const chunk z = weighted(standard, splat(terms.weight), splat(terms.bias));
    return has_addend(&held->norm, v) ? added(z, values_of(held, v, p, held->tensors - 1, at)) : z;
}

// NULL is the first frame, which changes nothing.
INLINE pair sum_deviations(const held_job *held, variant v, const portion *p, const measurement *m) {
    pair sums = {0.0f, 0.0f};
    NO_UNROLL
    EACH_OWN (at, held, p) {
        const chunk x = values_of(held, v, p, 0, at);
        pair own = {0.0f, 0.0f};
        if (m) {
            add_deviations(&own, v, spot_of(held, v, p, at), x, *m);
        } else {
            add_terms(&own, v, spot_of(held, v, p, at), x, x);
        }
        sums = add_pairs(sums, own);
    }
    return sums;
}

INLINE void write_results(const norm_job *job, variant v, const held_job *held, const portion *p, statistics found) {
    const operand result = from_origin(&job->result, v, spot_of(held, v, p, p->start));
    NO_UNROLL
    EACH_OWN (at, held, p) {
        const chunk z = linear_part(held, v, p, at, all_standardised(values_of(held, v, p, 0, at), found));
        store(&result, v, spot_of(held, v, p, at), activated(activation_of(job, v), z));
    }
}

INLINE bool leads(const team *t, const portion *p) { return t->block == 0 && t->member == 0 && p->steps; }

template <isobit_type type, bool packed>
static __global__ void __launch_bounds__(MAX_GROUP_THREADS, 1) forward_groups(const __grid_constant__ held_job held) {
    const norm_job *job = &held.norm;
    const variant v = {type, packed};
    team t = join_team(&held);
    const portion p = find_portion(&held, &t);
    take_hold(&held, v, false, &t, &p);
    await_chunks();

    measurement m = first_measurement(team_means(job, &t, sum_deviations(&held, v, &p, NULL)));
    while (any_neighbour(&t, improve_frame(&m, job->eps)))
        m.means = team_means(job, &t, sum_deviations(&held, v, &p, &m));
    const statistics found = statistics_from(m, job->eps);
    if (leads(&t, &p)) record_measurement(job, t.number, m, job->count);
    if (job->result.data) WITH_OPTIONS_FIXED(write_results, job, v, &held, &p, found);
}

// Each run has a weight of its own, so the sums of the block's chunks are added up again by run, a warp to each.
INLINE void write_run_sums(const norm_job *job, const team *t, const portion *p) {
    const uint32_t crew = min(t->threads, (uint32_t)WARP), mate = t->member % WARP, steps = (uint32_t)job->cut.steps;
    block_barrier();
    for (uint32_t run = t->member / WARP; run < job->group_lines; run += max(t->threads / WARP, 1U)) {
        pair sums = {0.0f, 0.0f};
        NO_UNROLL
        for (uint32_t i = max(run * steps, p->first) + mate; i < min((run + 1) * steps, p->first + p->steps); i += crew)
            sums = add_pairs(sums, p->chunk_sums[i - p->first]);
        sums = sum_in_warp(sums, crew);
        if (mate == 0 && p->origin.sample < job->samples)
            job->weight_sums[(p->origin.sample * t->blocks + t->block) * job->lines + p->origin.line + run] = sums;
    }
}

INLINE chunk gradient_at(const held_job *held, variant v, const portion *p, cursor at, chunk standard) {
    return before_activation(activation_of(&held->norm, v), linear_part(held, v, p, at, standard),
                             values_of(held, v, p, 1, at));
}

// Batch norm has one weight, which can wait. Its sums without it are that weight's gradients.
INLINE void sum_gradients(const norm_job *job, variant v, const held_job *held, const portion *p, statistics saved,
                          pair *sums) {
    NO_UNROLL
    EACH_OWN (at, held, p) {
        const chunk standard = all_standardised(values_of(held, v, p, 0, at), saved);
        const float weight = held->batch ? 1.0f : terms_of(held, p, at).weight;
        pair own = {0.0f, 0.0f};
        add_terms(&own, v, spot_of(held, v, p, at), gradient_at(held, v, p, at, standard), standard);
        if (job->weight_sums) p->chunk_sums[at.index] = own;
        *sums = pair{vec_fma(own.plain, weight, sums->plain), vec_fma(own.product, weight, sums->product)};
    }
}

INLINE void write_gradients(const norm_job *job, variant v, const held_job *held, const portion *p, statistics saved,
                            pair means) {
    const operands all = all_from_origin(job, v, spot_of(held, v, p, p->start));
    NO_UNROLL
    EACH_OWN (at, held, p) {
        const chunk standard = all_standardised(values_of(held, v, p, 0, at), saved);
        const chunk gradient = gradient_at(held, v, p, at, standard), weight = splat(terms_of(held, p, at).weight);
        const spot s = spot_of(held, v, p, at);
        if (v.plain || job->result.data)
            store(&all.result, v, s, input_gradient(multiplied(gradient, weight), standard, saved, means));
        if (!v.plain && job->second_result.data) store(&all.second_result, v, s, gradient);
    }
}

template <isobit_type type, bool packed>
static __global__ void __launch_bounds__(MAX_GROUP_THREADS, 1) backward_groups(const __grid_constant__ held_job held) {
    const norm_job *job = &held.norm;
    const variant v = {type, packed};
    team t = join_team(&held);
    const portion p = find_portion(&held, &t);
    take_hold(&held, v, true, &t, &p);
    const statistics saved = saved_statistics(job, p.steps ? t.number : 0);
    await_chunks();

    pair sums = {0.0f, 0.0f};
    WITH_OPTIONS_FIXED(sum_gradients, job, v, &held, &p, saved, &sums);
    if (job->weight_sums) write_run_sums(job, &t, &p);
    sums = sum_in_team(&t, sums);
    if (held.batch && leads(&t, &p)) record_weight_gradients(job, t.number, sums);
    const pair means = means_of(sums, job->share * (held.batch && p.steps ? p.terms[0].weight : 1.0f), true);
    if (job->result.data || job->second_result.data)
        WITH_OPTIONS_FIXED(write_gradients, job, v, &held, &p, saved, means);
}

const void *isobit_cuda_groups_kernel(bool backward, variant v) {
    return backward ? FOR_VARIANT(v, backward_groups) : FOR_VARIANT(v, forward_groups);
}

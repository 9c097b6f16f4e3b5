// Single-pass group, instance and batch norm, for groups that fit in the shared memory of a block or a cluster.
//
// A group of the norm is some dense runs of elements, one for each channel or sample. Its chunks are numbered through
// all the runs. Each block takes a contiguous *portion* of them, and its threads take the portion's chunks in turn.
// In forward, the chunks are packed and a portion is whole sum blocks.
#include "cuda/thread_group.cuh"

#include "gpu/kernels/norm/arithmetic.h"

typedef struct affine_terms {
    float weight, bias;
} affine_terms;

// Where a chunk is: its index in the block's portion, and its run and step in the group.
typedef struct cursor {
    uint32_t index, run, step;
} cursor;

// The part of a group that this block holds.
typedef struct portion {
    norm_index origin;
    uint32_t first, steps; // In chunks. There are none if the thread group is beyond the last group.
    cursor start;          // This thread's first chunk.
    raw_chunk *chunks;     // In shared memory: each tensor's portion,
    affine_terms *terms;   // the group's weights,
    sum_pair *sums;        // and room for the sums of each chunk, or in forward for two rounds of all the sum blocks.
} portion;

INLINE cursor advanced(const on_chip_job *on_chip, cursor at) {
    const uint32_t step = at.step + on_chip->step_stride, steps = (uint32_t)on_chip->norm.split.steps;
    return cursor{at.index + blockDim.x, at.run + on_chip->run_stride + (step >= steps), min(step, step - steps)};
}

#define EACH_OWN(at, on_chip, p) for (cursor at = (p)->start; at.index < (p)->steps; at = advanced(on_chip, at))

INLINE chunk_index chunk_of(const on_chip_job *on_chip, variant v, const portion *p, cursor at) {
    return chunk_along(&on_chip->norm, v, p->origin, at.run, at.step);
}

INLINE uint32_t weight_count(const on_chip_job *on_chip) {
    return on_chip->batch ? 1 : (uint32_t)on_chip->norm.group_lines;
}

INLINE norm_index origin_of_group(const norm_job *job, uint32_t group) {
    const uint32_t sample_groups = (uint32_t)job->sample_groups;
    return norm_index{group / sample_groups, group % sample_groups * job->group_lines, 0};
}

INLINE portion find_portion(const on_chip_job *on_chip, variant v, bool backward, const thread_group *t) {
    const norm_job *job = &on_chip->norm;
    const uint32_t steps = (uint32_t)job->split.steps, runs = (uint32_t)job->group_lines;
    portion p;
    p.origin = origin_of_group(job, (uint32_t)t->number);
    const auto start_of = [&](uint32_t block) {
        return backward ? min(block * on_chip->block_steps, runs * steps)
                        : (uint32_t)elements_of_sum_block(on_chip, block * on_chip->sum_blocks).first /
                              chunk_elements(v.type);
    };
    p.first = start_of(t->block);
    p.steps = p.origin.sample < job->samples ? start_of(t->block + 1) - p.first : 0;
    p.start = cursor{t->rank, (p.first + t->rank) / steps, (p.first + t->rank) % steps};
    const uint32_t group_chunks = on_chip->tensors * on_chip->block_steps;
    affine_terms *all_terms = (affine_terms *)(shared_chunks + t->per_block * group_chunks);
    p.chunks = shared_chunks + t->index * group_chunks;
    p.terms = all_terms + t->index * weight_count(on_chip);
    const uint32_t group_sums = backward ? on_chip->block_steps : 2 * on_chip->tree.lines * on_chip->tree.line_blocks;
    p.sums = (sum_pair *)(all_terms + t->per_block * weight_count(on_chip)) + t->index * group_sums;
    return p;
}

INLINE raw_chunk *shared_chunk(const on_chip_job *on_chip, const portion *p, int tensor, cursor at) {
    return p->chunks + tensor * on_chip->block_steps + at.index;
}

// Packed chunks go to shared memory in the background.
INLINE void fetch(const on_chip_job *on_chip, variant v, const portion *p, int tensor, const operand *whole) {
    const operand from = from_origin(whole, v, chunk_of(on_chip, v, p, p->start)), *o = &from;
    if (v.packed) {
        NO_UNROLL
        EACH_OWN (at, on_chip, p)
            asm volatile(
                "cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared_chunk(on_chip, p, tensor, at))),
                "l"(address_of(o, v, chunk_of(on_chip, v, p, at)))
                : "memory");
        return;
    }
    for (cursor at = p->start; at.index < p->steps;) {
        const cursor next = advanced(on_chip, at);
        const raw_chunk one = load(o, v, chunk_of(on_chip, v, p, at), true);
        const raw_chunk other = load(o, v, chunk_of(on_chip, v, p, next), next.index < p->steps);
        *shared_chunk(on_chip, p, tensor, at) = one;
        if (next.index < p->steps) *shared_chunk(on_chip, p, tensor, next) = other;
        at = advanced(on_chip, next);
    }
}

// Prefetches the block's portion of some group into the L2 cache.
INLINE void prefetch_group(const on_chip_job *on_chip, variant v, bool backward, const thread_group *t,
                           const portion *p, int64_t group) {
    const norm_job *job = &on_chip->norm;
    const norm_index origin = origin_of_group(job, (uint32_t)group);
    if (!v.packed || origin.sample >= job->samples) return;
    const operands all = all_from_origin(job, v, chunk_along(job, v, origin, 0, 0));
    const uint32_t steps = (uint32_t)job->split.steps;
    NO_UNROLL
    for (uint32_t i = p->first + t->rank * PREFETCHED_CHUNKS; i < p->first + p->steps;
         i += t->threads * PREFETCHED_CHUNKS) {
        const chunk_index s = chunk_along(job, v, origin, i / steps, i % steps);
        prefetch_line(address_of(&all.x, v, s));
        if (backward) prefetch_line(address_of(&all.dy, v, s));
    }
}

// Starts to bring the tensors and the weights into shared memory.
INLINE void start_loads(const on_chip_job *on_chip, variant v, bool backward, const thread_group *t, const portion *p) {
    const norm_job *job = &on_chip->norm;
    if (t->number < on_chip->ahead) prefetch_group(on_chip, v, backward, t, p, t->number);
    await_earlier_work();
    fetch(on_chip, v, p, 0, &job->x);
    if (backward) fetch(on_chip, v, p, 1, &job->dy);
    if (job->has_addend) fetch(on_chip, v, p, 1 + backward, &job->addend);
    prefetch_group(on_chip, v, backward, t, p, t->number + on_chip->ahead);
    const int64_t first_weight = on_chip->batch ? p->origin.sample : p->origin.line;
    NO_UNROLL
    for (uint32_t i = t->rank; i < weight_count(on_chip) && p->origin.sample < job->samples; i += t->threads)
        p->terms[i] = affine_terms{parameter(&job->weight, first_weight + i, NEUTRAL_WEIGHT),
                                   parameter(&job->bias, first_weight + i, NEUTRAL_BIAS)};
}

INLINE void await_chunks(void) {
    asm volatile("cp.async.wait_all;" ::: "memory");
    block_barrier();
}

INLINE chunk values_of(const on_chip_job *on_chip, variant v, const portion *p, int tensor, cursor at) {
    return unpack(v.type, *shared_chunk(on_chip, p, tensor, at));
}

INLINE affine_terms terms_of(const on_chip_job *on_chip, const portion *p, cursor at) {
    return p->terms[on_chip->batch ? 0 : at.run];
}

// The input of the activation.
INLINE chunk linear_part(const on_chip_job *on_chip, variant v, const portion *p, cursor at, chunk standard) {
    const affine_terms terms = terms_of(on_chip, p, at);
    const chunk z = weighted(standard, splat(terms.weight), splat(terms.bias));
    return has_addend(&on_chip->norm, v) ? added(z, values_of(on_chip, v, p, on_chip->tensors - 1, at)) : z;
}

// Sample j of the group, from global memory, since it may lie in another block's portion.
INLINE float sample_of_group(const on_chip_job *on_chip, variant v, const portion *p, uint32_t j) {
    const norm_job *job = &on_chip->norm;
    const uint32_t length = (uint32_t)job->length, line_length = on_chip->line_length;
    const uint32_t index = j % on_chip->tree.lines * line_length + (uint32_t)sample_position(j, line_length);
    const chunk_index run = chunk_along(job, v, p->origin, index / length, 0);
    const operand x = from_origin(&job->x, v, run);
    return p->origin.sample < job->samples
               ? load_element(address_of(&x, v, run) + index % length * size_of(v.type), v.type)
               : 0.0f;
}

INLINE sum_pair sum_lane(isobit_type type, const char *first, int left, frame f) {
    sum_pair lane = zero_sums();
    NO_UNROLL
    for (; left > 0; left -= SUM_SPAN, first += SUM_SPAN * size_of(type)) {
        raw_chunk terms[LANE_TERMS] = {};
        const auto add = [&](int depth, int present) {
            EACH_FROM (j, 0, depth * LANE_LEAVES)
                if (j * SUM_LANES < present)
                    terms[j].word[0] = load_bits(first + j * SUM_LANES * size_of(type), size_of(type));
            add_span(type, 1, depth, terms, present, &f, &lane);
        };
        left > SUM_SPAN - SUM_LANES ? add(LEAF_TERMS, SUM_SPAN)
        : left > LEAF_STRIDE        ? add(LEAF_TERMS, left)
                                    : add(1, left);
    }
    return lane;
}

// Each half of a warp takes a sum block at a time, and every warp then adds up the group's tree.
INLINE sum_pair sum_group(const on_chip_job *on_chip, variant v, thread_group *t, const portion *p, frame f) {
    const group_tree tree = on_chip->tree;
    const uint32_t all = tree.lines * tree.line_blocks, lane = t->rank % SUM_LANES;
    const uint32_t first = t->block * on_chip->sum_blocks, end = min(first + on_chip->sum_blocks, all);
    sum_pair *table = p->sums + t->rounds % 2 * all;
    open_round(t, all);
    NO_UNROLL
    for (uint32_t block = first + t->rank / SUM_LANES; block - t->rank % WARP / SUM_LANES < end;
         block += t->threads / SUM_LANES) {
        const range own = elements_of_sum_block(on_chip, block);
        const int left = block < end && p->steps ? (int)own.count - lane : 0;
        const char *terms = (const char *)(p->chunks - p->first) + ((uint32_t)own.first + lane) * size_of(v.type);
        const sum_pair total = fold_in_warp(sum_lane(v.type, terms, left, f), SUM_LANES);
        if (block < end) share(t, &table[block], lane, total);
    }
    close_round(t);
    return pairwise_in_warp(tree.lines << tree.line_bits, min(t->threads, (uint32_t)WARP), false, [&](uint32_t term) {
        const int block = block_of_term(tree, term);
        return block < 0 ? zero_sums() : table[block];
    });
}

INLINE void write_results(const norm_job *job, variant v, const on_chip_job *on_chip, const portion *p,
                          statistics found) {
    const operand result = from_origin(&job->result, v, chunk_of(on_chip, v, p, p->start));
    NO_UNROLL
    EACH_OWN (at, on_chip, p) {
        const chunk z = linear_part(on_chip, v, p, at, all_standardised(values_of(on_chip, v, p, 0, at), found));
        store(&result, v, chunk_of(on_chip, v, p, at), activated(activation_of(job, v), z));
    }
}

INLINE bool leads(const thread_group *t, const portion *p) { return t->block == 0 && t->rank == 0 && p->steps; }

template <isobit_type type>
static __global__ void __launch_bounds__(MAX_GROUP_THREADS, 1)
    forward_groups(const __grid_constant__ on_chip_job on_chip) {
    const norm_job *job = &on_chip.norm;
    const variant v = {type, true};
    thread_group t = join_thread_group(&on_chip);
    const portion p = find_portion(&on_chip, v, false, &t);
    start_loads(&on_chip, v, false, &t, &p);
    const float samples = job->sampled ? add_samples(sample_of_group(&on_chip, v, &p, t.rank % GUESS_SAMPLES)) : 0.0f;
    await_chunks();

    measurement m = start_measurement(first_frame(job->sampled, samples));
    do m.means = means_of(sum_group(&on_chip, v, &t, &p, m.frame), job->count, true);
    while (any_in_neighbourhood(&t, improve_frame(&m, job->eps)));
    const statistics found = statistics_from(m, job->eps);
    if (leads(&t, &p)) record_measurement(job, t.number, m, job->count);
    if (job->result.data) WITH_OPTIONS_FIXED(write_results, job, v, &on_chip, &p, found);
}

// Each run has its own weight, so the chunks' sums are also added up by run, with one warp for each run.
INLINE void write_run_sums(const norm_job *job, const thread_group *t, const portion *p) {
    const uint32_t lanes = min(t->threads, (uint32_t)WARP), lane = t->rank % WARP, steps = (uint32_t)job->split.steps;
    block_barrier();
    for (uint32_t run = t->rank / WARP; run < job->group_lines; run += max(t->threads / WARP, 1U)) {
        sum_pair sums = {0.0f, 0.0f};
        NO_UNROLL
        for (uint32_t i = max(run * steps, p->first) + lane; i < min((run + 1) * steps, p->first + p->steps);
             i += lanes)
            sums = add_pairs(sums, p->sums[i - p->first]);
        sums = sum_in_warp(sums, lanes);
        if (lane == 0 && p->origin.sample < job->samples)
            job->weight_sums[(p->origin.sample * t->blocks + t->block) * job->lines + p->origin.line + run] = sums;
    }
}

INLINE chunk gradient_at(const on_chip_job *on_chip, variant v, const portion *p, cursor at, chunk standard) {
    return before_activation(activation_of(&on_chip->norm, v), linear_part(on_chip, v, p, at, standard),
                             values_of(on_chip, v, p, 1, at));
}

// A group of batch norm has a single weight, which is applied later. The sums without it are that weight's gradients.
INLINE void sum_gradients(const norm_job *job, variant v, const on_chip_job *on_chip, const portion *p,
                          statistics saved, sum_pair *sums) {
    NO_UNROLL
    EACH_OWN (at, on_chip, p) {
        const chunk standard = all_standardised(values_of(on_chip, v, p, 0, at), saved);
        const float weight = on_chip->batch ? 1.0f : terms_of(on_chip, p, at).weight;
        sum_pair own = {0.0f, 0.0f};
        add_terms(&own, v, chunk_of(on_chip, v, p, at), gradient_at(on_chip, v, p, at, standard), standard);
        if (job->weight_sums) p->sums[at.index] = own;
        *sums = sum_pair{vec_fma(own.x, weight, sums->x), vec_fma(own.xy, weight, sums->xy)};
    }
}

INLINE void write_gradients(const norm_job *job, variant v, const on_chip_job *on_chip, const portion *p,
                            statistics saved, sum_pair means) {
    const operands all = all_from_origin(job, v, chunk_of(on_chip, v, p, p->start));
    NO_UNROLL
    EACH_OWN (at, on_chip, p) {
        const chunk standard = all_standardised(values_of(on_chip, v, p, 0, at), saved);
        const chunk gradient = gradient_at(on_chip, v, p, at, standard),
                    weight = splat(terms_of(on_chip, p, at).weight);
        const chunk_index s = chunk_of(on_chip, v, p, at);
        if (v.plain || job->result.data)
            store(&all.result, v, s, input_gradient(multiplied(gradient, weight), standard, saved, means));
        if (!v.plain && job->second_result.data) store(&all.second_result, v, s, gradient);
    }
}

template <isobit_type type, bool packed>
static __global__ void __launch_bounds__(MAX_GROUP_THREADS, 1)
    backward_groups(const __grid_constant__ on_chip_job on_chip) {
    const norm_job *job = &on_chip.norm;
    const variant v = {type, packed};
    thread_group t = join_thread_group(&on_chip);
    const portion p = find_portion(&on_chip, v, true, &t);
    start_loads(&on_chip, v, true, &t, &p);
    const statistics saved = saved_statistics(job, p.steps ? t.number : 0);
    await_chunks();

    sum_pair sums = {0.0f, 0.0f};
    WITH_OPTIONS_FIXED(sum_gradients, job, v, &on_chip, &p, saved, &sums);
    if (job->weight_sums) write_run_sums(job, &t, &p);
    sums = thread_group_sum(&t, sums);
    if (on_chip.batch && leads(&t, &p)) record_weight_gradients(job, t.number, sums);
    const float weight = on_chip.batch && p.steps ? p.terms[0].weight : 1.0f;
    const sum_pair means = gradient_means(sums, job->inverse_count * weight, true);
    if (job->result.data || job->second_result.data)
        WITH_OPTIONS_FIXED(write_gradients, job, v, &on_chip, &p, saved, means);
}

const void *isobit_cuda_groups_kernel(bool backward, variant v) {
    return backward ? FOR_VARIANT(v, backward_groups) : FOR_TYPE(v.type, forward_groups);
}

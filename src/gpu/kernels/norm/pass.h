// The multi-pass norm kernels, which stream tensors through the chip whatever their size and layout.
//
// A block takes a tile of lines, over one segment of their length. Each thread keeps to one line (or, in the column
// layout, to one chunk of lines) and steps along it, so everything that belongs to a line stays in its registers.
#pragma once

#include "gpu/kernels/norm/arithmetic.h"

typedef struct line_terms {
    statistics statistics;
    float weight, bias; // Neutral if they vary along the line.
    float mean_gradient, mean_dy_xhat;
} line_terms;

// Each line of the tile has a slot in shared memory. The thread with the slot's index owns it.
typedef struct thread_state {
    int64_t sample, first_line, first_step; // Of the block.
    int lines, steps, slots;
    int64_t first_partial;
    int across, along;          // The block's threads, across the lines and along them.
    int first_slot, own_step;   // This thread's position. In columns, its lines' slots are `across` apart.
    int line, count, slot_line; // Its first line, how many it has, and the line of the slot that it owns.
    int head;                   // Of its line.
} thread_state;

INLINE bool has_ends(const norm_job *job, variant v) { return !v.columns && job->split.has_ends; }

INLINE int64_t steps_of_line(const norm_job *job, variant v, int head) {
    return has_ends(job, v) ? (uint64_t)(job->length - head) / chunk_elements(v.type) : job->split.steps;
}

INLINE thread_state own_state(const norm_job *job, variant v, uint32_t block) {
    const pass_shape shape = job->pass;
    const uint32_t part = block / shape.tiles, rank = thread_index();
    const int elements = v.columns ? chunk_elements(v.type) : 1;
    thread_state thread;
    thread.across = 1 << shape.across_bits;
    thread.along = THREADS >> shape.across_bits;
    thread.slots = thread.across * elements;
    thread.sample = part / shape.segments;
    thread.first_line = (int64_t)(block % shape.tiles) * thread.slots;
    thread.first_step = (int64_t)(part % shape.segments) * shape.segment_steps;
    thread.lines = (int)min(job->lines - thread.first_line, (int64_t)thread.slots);
    thread.first_partial = part * job->lines + thread.first_line;

    // Neighbouring threads take neighbours in memory.
    thread.first_slot = v.columns ? rank & (thread.across - 1) : rank * thread.across / THREADS;
    thread.own_step = v.columns ? rank >> shape.across_bits : rank & (thread.along - 1);
    const bool adjacent = v.columns && v.vectorised; // A thread's lines are neighbours.
    thread.line = adjacent ? thread.first_slot * elements : thread.first_slot;
    thread.count = v.vectorised ? elements : (thread.lines - thread.line + thread.across - 1) >> shape.across_bits;
    thread.slot_line = adjacent && (int)rank < thread.slots ? thread.first_slot * elements + thread.own_step : rank;

    const uint32_t offset = thread.sample * job->x.sample_pitch + (thread.first_line + thread.line) * job->x.line_pitch;
    thread.head = has_ends(job, v) ? -offset % CHUNK_BYTES / size_of(v.type) : 0;
    thread.steps = (int)min(steps_of_line(job, v, thread.head) - thread.first_step, (int64_t)shape.segment_steps);
    return thread;
}

INLINE int slot_of(variant v, const thread_state *thread, int e) {
    return thread->first_slot + (v.columns ? e % chunk_elements(v.type) * thread->across : 0);
}

INLINE chunk_index chunk_of(const norm_job *job, variant v, const thread_state *thread, int step) {
    const norm_index origin = {thread->sample, thread->first_line + thread->line, thread->first_step, thread->head};
    const chunk_index in_columns = {origin, 0, (uint32_t)step, 1, thread->across, thread->count};
    return v.columns ? in_columns : chunk_along(job, v, origin, 0, step);
}

// In columns each of a chunk's elements has its own sums. Along a line, two chains are enough to keep the adder busy.
INLINE void accumulate(sum_pair *sums, variant v, chunk_index s, chunk values, chunk others) {
    EACH_ELEMENT (e) {
        sum_pair *chain = &sums[v.columns ? e : e % 2];
        if (has_element_at(v, s, e)) *chain = add_term(*chain, values.value[e], others.value[e]);
    }
}

INLINE chunk standardise_step(const norm_job *job, gpu_kernel which, variant v, chunk_index s, const line_terms *terms,
                              chunk x) {
    if (which != PASS_WEIGHT_SUMS) {
        EACH_ELEMENT (e) x.value[e] = standardised(x.value[e], terms[e].statistics);
        return x;
    }
    // The job is transposed, so here the statistics vary along a line.
    chunk rows[ISOBIT_STATISTICS_ROWS];
    EACH_FROM (row, 0, ISOBIT_STATISTICS_ROWS) {
        GLOBAL float *first = cell(&job->statistics, row, s.origin.sample * job->sample_groups);
        rows[row] = entries((GLOBAL char *)first, job->statistics.pitch, ISOBIT_F32, v, s);
    }
    EACH_ELEMENT (e) {
        const statistics here = {rows[ISOBIT_SAVED_MEAN].value[e], rows[ISOBIT_SAVED_REMAINDER].value[e],
                                 rows[ISOBIT_SAVED_INVERSE_DEVIATION].value[e]};
        x.value[e] = standardised(x.value[e], here);
    }
    return x;
}

// The input of the activation.
INLINE chunk linear_part(const norm_job *job, variant v, chunk_index s, const line_terms *terms, chunk z,
                         raw_chunk addend) {
    if (is_elementwise(job, v))
        return weighted(z, parameters(&job->weight, v, s, NEUTRAL_WEIGHT), parameters(&job->bias, v, s, NEUTRAL_BIAS));
    EACH_ELEMENT (e) z.value[e] = vec_fma(z.value[e], terms[e].weight, terms[e].bias);
    return has_addend(job, v) ? added(z, unpack(v.type, addend)) : z;
}

INLINE void store_gradients(const norm_job *job, variant v, const operands *all, chunk_index s, const line_terms *terms,
                            chunk standard, chunk gradient, raw_chunk addend) {
    if (!v.plain && job->fixed_statistics) standard = splat(0.0f); // Not even a NaN in x reaches dx this way.
    chunk dx;
    EACH_ELEMENT (e) {
        const line_terms t = terms[e];
        dx.value[e] = standardise_gradient(gradient.value[e] * t.weight, standard.value[e], t.statistics.rstd,
                                           t.mean_gradient, t.mean_dy_xhat);
    }
    if (is_elementwise(job, v) && job->has_addend) dx = added(dx, unpack(v.type, addend));
    if (v.plain || job->result.data) store(&all->result, v, s, dx);
    if (!v.plain && job->second_result.data) store(&all->second_result, v, s, job->elementwise ? dx : gradient);
}

typedef struct inputs {
    raw_chunk x, dy, addend;
} inputs;

INLINE void take_step(const norm_job *job, gpu_kernel which, variant v, const operands *all, chunk_index s,
                      const inputs *in, const line_terms *terms, sum_pair *sums) {
    const chunk x = standardise_step(job, which, v, s, terms, unpack(v.type, in->x));
    const isobit_activation activation = activation_of(job, v);
    if (which == PASS_APPLY) {
        const chunk y = activated(activation, linear_part(job, v, s, terms, x, in->addend));
        if (v.plain || !job->conversion.type) {
            store(&all->result, v, s, y);
        } else {
            store_converted(job, v, s, y, job->conversion.inverse_scale);
        }
        return;
    }

    chunk gradient = unpack(v.type, in->dy);
    if (activation.kind != ISOBIT_IDENTITY)
        gradient = before_activation(activation, linear_part(job, v, s, terms, x, in->addend), gradient);
    if (is_elementwise(job, v)) gradient = multiplied(gradient, parameters(&job->weight, v, s, NEUTRAL_WEIGHT));
    if (which == PASS_GRADIENT_APPLY) {
        store_gradients(job, v, all, s, terms, x, gradient, in->addend);
    } else {
        accumulate(sums, v, s, gradient, x);
    }
}

enum { MAX_IN_FLIGHT = 4 };

// How many steps are loaded before any is used. Memory is only kept busy by many loads, but each costs registers.
INLINE int steps_in_flight(gpu_kernel which, variant v) {
    return !v.vectorised ? 1 : v.plain || which == PASS_APPLY ? MAX_IN_FLIGHT : 2;
}

#define EACH_IN_FLIGHT(i, which, v) EACH_FROM (i, 0, steps_in_flight(which, v))

INLINE void load_step(const norm_job *job, gpu_kernel which, variant v, const operands *all, chunk_index s, bool wanted,
                      inputs *in) {
    in->x = load(&all->x, v, s, wanted);
    if (which > PASS_APPLY) in->dy = load(&all->dy, v, s, wanted);
    if (!v.plain) in->addend = load(&all->addend, v, s, wanted && job->has_addend);
}

INLINE void load_steps(const norm_job *job, gpu_kernel which, variant v, const operands *all,
                       const thread_state *thread, int first, inputs *in) {
    const int steps = thread->line < thread->lines ? thread->steps : 0;
    EACH_IN_FLIGHT (i, which, v) {
        const int step = first + i * thread->along;
        load_step(job, which, v, all, chunk_of(job, v, thread, step), step < steps, &in[i]);
    }
}

INLINE void prefetch_steps(const norm_job *job, gpu_kernel which, variant v, const operands *all,
                           const thread_state *thread, int first) {
    EACH_IN_FLIGHT (i, which, v) {
        const int step = first + i * thread->along;
        if (step >= thread->steps || thread->line >= thread->lines) continue;
        prefetch_line(address_of(&all->x, v, chunk_of(job, v, thread, step)));
        if (which > PASS_APPLY) prefetch_line(address_of(&all->dy, v, chunk_of(job, v, thread, step)));
    }
}

// `own` has the terms of the slot that this thread owns. The first steps are loaded before those terms are needed, so
// that the two latencies overlap.
INLINE void stream_segment(const norm_job *job, variant v, gpu_kernel which, const thread_state *thread, line_terms own,
                           LOCAL line_terms *slots, sum_pair *sums) {
    const operands all = all_from_origin(job, v, chunk_of(job, v, thread, 0));
    inputs in[MAX_IN_FLIGHT];
    load_steps(job, which, v, &all, thread, thread->own_step, in);
    line_terms terms[MAX_CHUNK_ELEMENTS];
    if (thread_index() < thread->slots) slots[thread_index()] = own;
    block_barrier();
    EACH_ELEMENT (e) terms[e] = slots[slot_of(v, thread, e)];
    EACH_ELEMENT (e) sums[e].x = sums[e].xy = 0.0f;
    if (thread->line >= thread->lines) return;

    for (int first = thread->own_step;;) {
        if (which == PASS_APPLY && v.vectorised)
            prefetch_steps(job, which, v, &all, thread, first + steps_in_flight(which, v) * thread->along);
        EACH_IN_FLIGHT (i, which, v) {
            const int step = first + i * thread->along;
            if (step < thread->steps)
                take_step(job, which, v, &all, chunk_of(job, v, thread, step), &in[i], terms, sums);
        }
        first += steps_in_flight(which, v) * thread->along;
        if (first >= thread->steps) return;
        load_steps(job, which, v, &all, thread, first, in);
    }
}

// In a line's first segment, each of its first threads takes an element of the head and one of the tail.
INLINE void take_ends(const norm_job *job, gpu_kernel which, variant v, const thread_state *thread, line_terms own,
                      sum_pair *sums) {
    const int64_t tail = thread->head + steps_of_line(job, v, thread->head) * chunk_elements(v.type);
    const bool in_head = thread->own_step < thread->head, in_tail = tail + thread->own_step < job->length;
    if (thread->first_step || thread->line >= thread->lines || (!in_head && !in_tail)) return;
    v.vectorised = false;
    const norm_index origin = {thread->sample, thread->first_line + thread->line, 0,
                               thread->own_step + (in_head ? 0 : tail)};
    const chunk_index s = {origin, 0, 0, 1, tail, in_head && in_tail ? 2 : 1};
    const operands all = all_from_origin(job, v, s);
    inputs in;
    load_step(job, which, v, &all, s, true, &in);
    line_terms terms[MAX_CHUNK_ELEMENTS];
    EACH_ELEMENT (e) terms[e] = own;
    take_step(job, which, v, &all, s, &in, terms, sums);
}

// Gives each thread the sums of the slot that it owns.
INLINE sum_pair sum_slots(variant v, const thread_state *thread, sum_pair *sums, LOCAL sum_pair *shared_sums) {
    if (!v.columns) sums[0] = add_pairs(sums[0], sums[1]);
    EACH_ELEMENT (e)
        if (e < (v.columns ? chunk_elements(v.type) : 1))
            shared_sums[thread->own_step * thread->slots + slot_of(v, thread, e)] = sums[e];
    tree_sum(shared_sums, thread->slots, thread->along);
    return shared_sums[thread_index()];
}

INLINE line_terms terms_of_line(const norm_job *job, gpu_kernel which, int64_t sample, int64_t line) {
    if (job->period) line = (uint32_t)line % job->period;
    const int64_t group = sample * job->sample_groups + line / job->group_lines;
    const int64_t weight = job->sample_groups ? line : group;
    line_terms t = {{0.0f, 0.0f, 1.0f}};
    if (which != PASS_WEIGHT_SUMS && job->statistics.data) t.statistics = saved_statistics(job, group);
    if (job->running) t.statistics = running_statistics(job, group);
    t.weight = job->elementwise ? NEUTRAL_WEIGHT : parameter(&job->weight, weight, NEUTRAL_WEIGHT);
    t.bias = job->elementwise ? NEUTRAL_BIAS : parameter(&job->bias, weight, NEUTRAL_BIAS);
    if (which != PASS_GRADIENT_APPLY || job->fixed_statistics) return t;

    const sum_pair sums = {*cell(&job->sums, SUMS_GRADIENT, group), *cell(&job->sums, SUMS_DY_XHAT, group)};
    const sum_pair means = means_of(sums, *cell(&job->sums, SUMS_COUNT, group), job->centred);
    const float lacking = job->sample_groups ? 1.0f : t.weight; // Batch norm's sums come without the weight.
    t.mean_gradient = means.x * lacking;
    t.mean_dy_xhat = means.xy * lacking;
    return t;
}

// `slots` has room for THREADS, and `shared_sums` for each element of each thread.
INLINE void run_pass(const norm_job *job, gpu_kernel which, variant v, LOCAL line_terms *slots,
                     LOCAL sum_pair *shared_sums) {
    // A second pass starts where the first one ended, which is still in cache.
    const thread_state thread = own_state(job, v, applies(which) ? block_count() - 1 - block_index() : block_index());
    const operands all = all_from_origin(job, v, chunk_of(job, v, &thread, 0));
    // The first wave of blocks is launched early, and prefetches while it waits.
    if (block_index() < job->pass.early_blocks)
        prefetch_steps(job, which, made_plain(v, ISOBIT_IDENTITY), &all, &thread, thread.own_step);
    await_earlier_work();

    const bool owner = thread.slot_line < thread.lines;
    line_terms own = {{0.0f, 0.0f}};
    if (owner) own = terms_of_line(job, which, thread.sample, thread.first_line + thread.slot_line);
    sum_pair sums[MAX_CHUNK_ELEMENTS];
    if (which == PASS_WEIGHT_SUMS) {
        stream_segment(job, v, which, &thread, own, slots, sums);
    } else {
        WITH_OPTIONS_FIXED(stream_segment, job, v, which, &thread, own, slots, sums);
        if (has_ends(job, v)) take_ends(job, which, v, &thread, slots[thread.first_slot], sums);
    }
    if (applies(which)) return;

    const sum_pair total = sum_slots(v, &thread, sums, shared_sums);
    if (!owner) return;
    const float weight = slots[thread_index()].weight;
    const sum_pair weighted_total = {total.x * weight, total.xy * weight};
    if (job->weight_sums) job->weight_sums[thread.first_partial + thread.slot_line] = total;
    if (job->group_sums) job->group_sums[thread.first_partial + thread.slot_line] = weighted_total;
}

// Single-pass layer and RMS norm, for rows that fit in a thread group's registers. The back end's header comes first,
// and defines `thread_group` and its all-reduce.
#pragma once

#include "gpu/kernels/norm/arithmetic.h"

#define EACH_CHUNK(i) EACH_FROM (i, 0, ROW_CHUNKS)

// A row as one thread sees it. The thread's chunks are `stride` steps apart.
typedef struct row_fragment {
    int64_t row;
    uint32_t first_step, stride;
    uint32_t steps; // None if the row is past the last.
} row_fragment;

INLINE row_fragment fragment_of(const norm_job *job, const thread_group *t, int64_t row) {
    const row_fragment h = {row, t->block * t->threads + t->rank, t->blocks * t->threads,
                            row < job->lines ? (uint32_t)job->split.steps : 0};
    return h;
}

INLINE bool has_chunk(row_fragment h, int i) { return h.first_step + i * h.stride < h.steps; }

INLINE chunk_index chunk_in_row(const norm_job *job, variant v, int64_t row, uint32_t step) {
    const norm_index start = {0, row, 0};
    return chunk_along(job, v, start, 0, step);
}

INLINE chunk_index chunk_of(const norm_job *job, variant v, row_fragment h, int i) {
    return chunk_in_row(job, v, h.row, h.first_step + i * h.stride);
}

INLINE operand row_of(const norm_job *job, variant v, row_fragment h, const operand *o) {
    return from_origin(o, v, chunk_of(job, v, h, 0));
}

// Chunks that the thread lacks are zero.
INLINE void load_row(const norm_job *job, variant v, row_fragment h, const operand *o, raw_chunk *into) {
    const operand row = row_of(job, v, h, o);
    EACH_CHUNK (i) into[i] = load(&row, v, chunk_of(job, v, h, i), has_chunk(h, i));
}

// Prefetches a later row into the L2 cache, to keep memory busy while this thread group computes.
INLINE void prefetch_row(const norm_job *job, variant v, row_fragment h, int64_t row, const operand *o) {
    const uint32_t step = h.first_step * PREFETCHED_CHUNKS;
    const GLOBAL char *address = o->data + row * o->line_pitch + (int64_t)step * CHUNK_BYTES;
    const bool dense = v.packed || o->element_pitch == size_of(v.type);
    if (dense && step < h.steps && row < job->lines) prefetch_line(address);
}

// Forward. Each thread group takes one row: short blocks that start in order keep memory busier than a loop does.

// What is normalised is the rounded sum.
INLINE void add_residual(const norm_job *job, variant v, row_fragment h, raw_chunk *x) {
    raw_chunk residual[ROW_CHUNKS];
    load_row(job, v, h, &job->addend, residual);
    const operand sums = row_of(job, v, h, &job->second_result);
    EACH_CHUNK (i) {
        const chunk sum = added(unpack(v.type, x[i]), unpack(v.type, residual[i]));
        if (job->second_result.data && has_chunk(h, i)) store(&sums, v, chunk_of(job, v, h, i), sum);
        x[i] = pack(v.type, sum);
    }
}

// Unpacks afresh each time. The compiler would otherwise keep the f32 values, and spill.
INLINE chunk unpack_again(variant v, raw_chunk raw) {
    forget_origin(raw.word);
    return unpack(v.type, raw);
}

INLINE statistics measure_row(const norm_job *job, variant v, thread_group *t, row_fragment h, const raw_chunk *x) {
    sum_pair sums = {0.0f, 0.0f};
    EACH_CHUNK (i) add_terms(&sums, v, chunk_of(job, v, h, i), unpack(v.type, x[i]), unpack(v.type, x[i]));
    measurement m = first_measurement(thread_group_means(job, t, sums));
    if (none_is_doubtful(t, is_doubtful(m.means, job->eps))) return statistics_from(m, job->eps);

    while (any_in_neighbourhood(t, improve_frame(&m, job->eps))) {
        sums.x = sums.xy = 0.0f;
        EACH_CHUNK (i)
            if (has_chunk(h, i)) add_deviations(&sums, v, chunk_of(job, v, h, i), unpack_again(v, x[i]), m);
        m.means = thread_group_means(job, t, sums);
    }
    return statistics_from(m, job->eps);
}

INLINE chunk linear_part(variant v, raw_chunk x, statistics found, chunk weight, chunk bias) {
    return weighted(all_standardised(unpack_again(v, x), found), weight, bias);
}

INLINE chunk output_of(const norm_job *job, variant v, chunk_index s, raw_chunk x, statistics found) {
    const chunk z = linear_part(v, x, found, parameters(&job->weight, v, s, NEUTRAL_WEIGHT),
                                parameters(&job->bias, v, s, NEUTRAL_BIAS));
    return activated(activation_of(job, v), z);
}

INLINE void write_row(const norm_job *job, variant v, row_fragment h, const raw_chunk *x, statistics found) {
    const operand result = row_of(job, v, h, &job->result);
    EACH_CHUNK (i) {
        if (!has_chunk(h, i)) return;
        store(&result, v, chunk_of(job, v, h, i), output_of(job, v, chunk_of(job, v, h, i), x[i], found));
    }
}

INLINE void write_converted(const norm_job *job, variant v, bool fitted, thread_group *t, row_fragment h,
                            const raw_chunk *x, statistics found) {
    chunk y[ROW_CHUNKS];
    float largest = 0.0f, inverse_scale = job->conversion.inverse_scale;
    EACH_CHUNK (i) {
        const chunk_index s = chunk_of(job, v, h, i);
        y[i] = has_chunk(h, i) ? output_of(job, v, s, x[i], found) : splat(0.0f);
        EACH_ELEMENT (e)
            if (has_element_at(v, s, e)) largest = larger_size(largest, fabsf(y[i].value[e]));
    }
    if (fitted) {
        largest = thread_group_largest(t, largest);
        inverse_scale = int8_inverse_scale(largest);
        if (h.first_step == 0 && h.steps) set_parameter(&job->row_scales, h.row, int8_scale(largest));
    }
    EACH_CHUNK (i)
        if (has_chunk(h, i)) store_converted(job, v, chunk_of(job, v, h, i), y[i], inverse_scale);
}

INLINE void load_narrow(const norm_job *job, variant v, row_fragment h, const table *t, float if_absent,
                        raw_chunk *into) {
    EACH_CHUNK (i) {
        into[i] = pack(v.type, splat(if_absent));
        if (t->data && has_chunk(h, i))
            into[i] = load_packed(t->data + chunk_of(job, v, h, i).step * (int64_t)CHUNK_BYTES);
    }
}

// Parameters of x's own type take few enough registers to be loaded all at once.
INLINE void write_with_narrow_parameters(const norm_job *job, variant v, row_fragment h, const raw_chunk *x,
                                         statistics found) {
    const operand result = row_of(job, v, h, &job->result);
    raw_chunk weight[ROW_CHUNKS], bias[ROW_CHUNKS];
    load_narrow(job, v, h, &job->weight, NEUTRAL_WEIGHT, weight);
    load_narrow(job, v, h, &job->bias, NEUTRAL_BIAS, bias);
    EACH_CHUNK (i) {
        if (!has_chunk(h, i)) return;
        store(&result, v, chunk_of(job, v, h, i),
              linear_part(v, x[i], found, unpack(v.type, weight[i]), unpack(v.type, bias[i])));
    }
}

INLINE void forward_rows(const on_chip_job *on_chip, variant v, rows_form form, thread_group *t) {
    const norm_job *job = &on_chip->norm;
    const row_fragment h = fragment_of(job, t, t->number);
    if (h.row < on_chip->ahead) prefetch_row(job, v, h, h.row, &job->x);
    await_earlier_work();

    raw_chunk x[ROW_CHUNKS];
    load_row(job, v, h, &job->x, x);
    prefetch_row(job, v, h, h.row + on_chip->ahead, &job->x);
    if (job->has_addend) add_residual(job, v, h, x);
    const statistics found = measure_row(job, v, t, h, x);
    if (h.first_step == 0 && h.steps) save_statistics(job, h.row, found);
    if (form != ROWS_FORWARD) {
        write_converted(job, v, form == ROWS_FITTED, t, h, x, found);
    } else if (v.packed && on_chip->plain && on_chip->narrow_parameters) {
        write_with_narrow_parameters(job, v, h, x, found);
    } else if (v.packed && on_chip->plain) {
        write_row(job, made_plain(v, ISOBIT_IDENTITY), h, x, found);
    } else if (job->result.data) {
        write_row(job, v, h, x, found);
    }
}

// Backward. Each thread group takes one row after another, so that the weights and the sums for their gradients can
// stay in registers. That leaves too few threads to hide memory's latency, so they load one row ahead.

typedef struct row_inputs {
    raw_chunk x[ROW_CHUNKS], dy[ROW_CHUNKS];
    statistics saved;
} row_inputs;

typedef struct weight_state {
    chunk weight[ROW_CHUNKS];
    sum_pair sums[ROW_CHUNKS][MAX_CHUNK_ELEMENTS];
} weight_state;

INLINE void load_inputs(const norm_job *job, variant v, row_fragment h, row_inputs *in) {
    load_row(job, v, h, &job->x, in->x);
    load_row(job, v, h, &job->dy, in->dy);
    if (h.steps) in->saved = saved_statistics(job, h.row);
}

INLINE void prefetch_inputs(const norm_job *job, variant v, row_fragment h, int64_t row) {
    prefetch_row(job, v, h, row, &job->x);
    prefetch_row(job, v, h, row, &job->dy);
}

INLINE void take_rows(const norm_job *job, variant v, thread_group *t, row_inputs *in, weight_state *w) {
    const int64_t stride = thread_group_count(t);
    // A block's thread groups loop while any has a row, since they share its barrier.
    for (int64_t row = t->number; row - t->index < job->lines; row += stride) {
        const row_fragment h = fragment_of(job, t, row);
        const statistics saved = in->saved;
        chunk standard[ROW_CHUNKS], gradient[ROW_CHUNKS];
        EACH_CHUNK (i) standard[i] = unpack(v.type, in->x[i]), gradient[i] = unpack(v.type, in->dy[i]);
        load_inputs(job, v, fragment_of(job, t, row + stride), in);
        prefetch_inputs(job, v, h, row + 2 * stride);
        raw_chunk dsum[ROW_CHUNKS];
        if (has_addend(job, v)) load_row(job, v, h, &job->addend, dsum);

        sum_pair sums[2] = {{0.0f, 0.0f}, {0.0f, 0.0f}};
        EACH_CHUNK (i) {
            if (!has_chunk(h, i)) break;
            standard[i] = all_standardised(standard[i], saved);
            EACH_ELEMENT (e) w->sums[i][e] = add_term(w->sums[i][e], gradient[i].value[e], standard[i].value[e]);
            gradient[i] = multiplied(gradient[i], w->weight[i]);
            add_terms(&sums[i % 2], v, chunk_of(job, v, h, i), gradient[i], standard[i]);
        }
        const sum_pair means = thread_group_means(job, t, add_pairs(sums[0], sums[1]));
        const operands all = all_from_origin(job, v, chunk_of(job, v, h, 0));
        EACH_CHUNK (i) {
            if (!has_chunk(h, i)) break;
            chunk dx = input_gradient(gradient[i], standard[i], saved, means);
            if (has_addend(job, v)) dx = added(dx, unpack(v.type, dsum[i]));
            if (v.plain || job->result.data) store(&all.result, v, chunk_of(job, v, h, i), dx);
            if (!v.plain && job->second_result.data) store(&all.second_result, v, chunk_of(job, v, h, i), dx);
        }
    }
}

// A padded row for each element of a chunk.
typedef struct element_sums {
    sum_pair of[MAX_CHUNK_ELEMENTS][THREADS + 1];
} element_sums;

// Adds up the sums of the block's thread groups, a chunk at a time, and writes them as its part.
INLINE void write_weight_sums(const norm_job *job, variant v, const thread_group *t, const weight_state *w,
                              LOCAL element_sums *table) {
    const uint32_t elements = chunk_elements(v.type), threads = t->per_block * t->threads;
    const uint32_t thread = t->index * t->threads + t->rank;
    EACH_CHUNK (i) {
        block_barrier();
        EACH_ELEMENT (e)
            if (e < elements) table->of[e][thread] = w->sums[i][e];
        block_barrier();
        NO_UNROLL
        for (uint32_t entry = thread; entry < t->threads * elements; entry += threads) {
            const uint32_t e = entry % elements, rank = entry / elements;
            const chunk_index s = chunk_in_row(job, v, 0, (i * t->blocks + t->block) * t->threads + rank);
            sum_pair total = {0.0f, 0.0f};
            for (uint32_t other = rank; other < threads; other += t->threads)
                total = add_pairs(total, table->of[e][other]);
            if (job->weight_sums && s.step < job->split.steps && e < s.count)
                job->weight_sums[t->cluster_index * job->length + position_of(s, e)] = total;
        }
    }
}

INLINE void backward_rows(const on_chip_job *on_chip, variant v, thread_group *t, LOCAL element_sums *table) {
    const norm_job *job = &on_chip->norm;
    for (int turn = 0; turn < 2; turn++)
        prefetch_inputs(job, v, fragment_of(job, t, 0), t->number + turn * thread_group_count(t));
    await_earlier_work();

    row_inputs in;
    load_inputs(job, v, fragment_of(job, t, t->number), &in);
    weight_state w = {{{{0}}}};
    const row_fragment first = fragment_of(job, t, 0);
    EACH_CHUNK (i) { // A thread that lacks the chunk takes the row's first, so that no load waits behind a branch.
        const chunk_index s = chunk_in_row(job, v, 0, has_chunk(first, i) ? chunk_of(job, v, first, i).step : 0);
        w.weight[i] = parameters(&job->weight, v, s, NEUTRAL_WEIGHT);
    }
    if (v.packed && on_chip->plain) {
        take_rows(job, made_plain(v, ISOBIT_IDENTITY), t, &in, &w);
    } else {
        take_rows(job, v, t, &in, &w);
    }
    write_weight_sums(job, v, t, &w, table);
}

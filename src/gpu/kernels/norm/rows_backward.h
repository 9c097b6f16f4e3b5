// Single-pass backward of layer and RMS norm. Each thread group takes one row after another, so that the weights and
// the sums for their gradients can stay in registers. That leaves too few threads to hide memory's latency, so they
// load one row ahead.
#pragma once

#include "gpu/kernels/norm/rows.h"

typedef struct row_inputs {
    raw_chunk x[ROW_CHUNKS], dy[ROW_CHUNKS];
    statistics saved;
} row_inputs;

typedef struct weight_state {
    chunk weight[ROW_CHUNKS];
    sum_pair sums[ROW_CHUNKS][MAX_CHUNK_ELEMENTS];
} weight_state;

INLINE void load_inputs(const norm_job *job, variant v, row_fragment fragment, row_inputs *in) {
    load_row(job, v, fragment, &job->x, in->x);
    load_row(job, v, fragment, &job->dy, in->dy);
    if (fragment.steps) in->saved = saved_statistics(job, fragment.row);
}

INLINE void prefetch_inputs(const norm_job *job, variant v, row_fragment fragment, int64_t row) {
    prefetch_row(job, v, fragment, row, &job->x);
    prefetch_row(job, v, fragment, row, &job->dy);
}

INLINE void store_row_gradient(const norm_job *job, variant v, const operands *all, chunk_index s, chunk dx,
                               raw_chunk dsum) {
    if (has_addend(job, v)) dx = added(dx, unpack(v.type, dsum));
    if (v.plain || job->result.data) store(&all->result, v, s, dx);
    if (!v.plain && job->second_result.data) store(&all->second_result, v, s, dx);
}

INLINE void take_rows(const norm_job *job, variant v, thread_group *t, row_inputs *in, weight_state *w) {
    const int64_t stride = thread_group_count(t);
    // A block's thread groups loop while any has a row, since they share its barrier.
    for (int64_t row = t->number; row - t->index < job->lines; row += stride) {
        const row_fragment fragment = fragment_of(job, t, row);
        const statistics saved = in->saved;
        chunk standard[ROW_CHUNKS], gradient[ROW_CHUNKS];
        EACH_CHUNK (i) standard[i] = unpack(v.type, in->x[i]), gradient[i] = unpack(v.type, in->dy[i]);
        load_inputs(job, v, fragment_of(job, t, row + stride), in);
        prefetch_inputs(job, v, fragment, row + 2 * stride);
        raw_chunk dsum[ROW_CHUNKS];
        if (has_addend(job, v)) load_row(job, v, fragment, &job->addend, dsum);

        sum_pair sums[ROW_CHUNKS] = {{0.0f, 0.0f}};
        EACH_CHUNK (i) {
            if (!has_chunk(fragment, i)) break;
            standard[i] = all_standardised(standard[i], saved);
            EACH_ELEMENT (e) w->sums[i][e] = add_term(w->sums[i][e], gradient[i].value[e], standard[i].value[e]);
            gradient[i] = multiplied(gradient[i], w->weight[i]);
            add_terms(&sums[i], v, chunk_of(job, v, fragment, i), gradient[i], standard[i]);
        }
        const sum_pair means =
            gradient_means(thread_group_sum(t, add_pairwise(sums, ROW_CHUNKS)), job->inverse_count, job->centred);
        const operands all = all_from_origin(job, v, chunk_of(job, v, fragment, 0));
        EACH_CHUNK (i) {
            if (!has_chunk(fragment, i)) break;
            store_row_gradient(job, v, &all, chunk_of(job, v, fragment, i),
                               input_gradient(gradient[i], standard[i], saved, means), dsum[i]);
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
    if (!job->weight_sums) return;
    GLOBAL sum_pair *part = job->weight_sums + t->cluster_index * job->length;
    EACH_CHUNK (i) {
        const uint32_t first_step = (i * t->blocks + t->block) * t->threads;
        if (t->per_block == 1 && !v.vectorised) { // Neighbouring threads already have neighbouring elements.
            const chunk_index s = chunk_in_row(job, v, 0, first_step + t->rank);
            EACH_ELEMENT (e)
                if (s.step < job->split.steps && has_element_at(v, s, e)) part[position_of(s, e)] = w->sums[i][e];
            continue;
        }
        block_barrier();
        EACH_ELEMENT (e)
            if (e < elements) table->of[e][thread] = w->sums[i][e];
        block_barrier();
        uint32_t groups = t->per_block;
        for (; groups > TREE_RADIX; groups /= TREE_RADIX) {
            const uint32_t kept = groups / TREE_RADIX * t->threads, e = thread % TREE_RADIX, slot = thread / TREE_RADIX;
            if (e < elements && slot < kept) table->of[e][slot] = sum_of_node(&table->of[e][slot], TREE_RADIX, kept);
            block_barrier();
        }
        NO_UNROLL
        for (uint32_t entry = thread; entry < t->threads * elements; entry += threads) {
            const uint32_t e = entry % elements, rank = entry / elements;
            const chunk_index s = chunk_in_row(job, v, 0, first_step + rank);
            if (s.step < job->split.steps && e < s.count)
                part[position_of(s, e)] = sum_of_node(&table->of[e][rank], groups, t->threads);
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
    if (v.vectorised && on_chip->plain) {
        take_rows(job, made_plain(v, ISOBIT_IDENTITY), t, &in, &w);
    } else {
        take_rows(job, v, t, &in, &w);
    }
    write_weight_sums(job, v, t, &w, table);
}

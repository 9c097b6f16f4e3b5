// Layer and RMS norm of rows that fit in a team's registers, and so are read once. The back end's own
// header comes first, and defines `team` and how one adds up its sums.
#pragma once

#include "gpu/kernels/norm_math.h"

#define EACH_CHUNK(i) EACH_FROM (i, 0, ROW_CHUNKS)

// A row as one thread sees it. The thread's chunks are `stride` steps apart.
typedef struct holding {
    int64_t row;
    uint32_t first_step, stride;
    uint32_t steps; // None if the row is past the last.
} holding;

INLINE holding hold(const norm_job *job, const team *t, int64_t row) {
    const holding h = {row, t->block * t->threads + t->member, t->blocks * t->threads,
                       row < job->lines ? (uint32_t)job->cut.steps : 0};
    return h;
}

INLINE bool has_chunk(holding h, int i) { return h.first_step + i * h.stride < h.steps; }

INLINE spot spot_in_row(const norm_job *job, variant v, int64_t row, uint32_t step) {
    const place start = {0, row, 0};
    return spot_along(job, v, start, 0, step);
}

INLINE spot spot_of(const norm_job *job, variant v, holding h, int i) {
    return spot_in_row(job, v, h.row, h.first_step + i * h.stride);
}

INLINE operand row_of(const norm_job *job, variant v, holding h, const operand *o) {
    return from_origin(o, v, spot_of(job, v, h, 0));
}

// Chunks that the thread lacks are zero.
INLINE void load_row(const norm_job *job, variant v, holding h, const operand *o, raw_chunk *into) {
    const operand row = row_of(job, v, h, o);
    EACH_CHUNK (i) into[i] = load(&row, v, spot_of(job, v, h, i), has_chunk(h, i));
}

// Asks the second-level cache for a row that will soon be wanted, to keep memory busy while this team computes.
INLINE void prefetch_row(const norm_job *job, variant v, holding h, int64_t row, const operand *o) {
    const uint32_t step = h.first_step * PREFETCHED_CHUNKS;
    const GLOBAL char *address = o->data + row * o->line_pitch + (int64_t)step * CHUNK_BYTES;
    const bool dense = v.packed || o->depth_pitch == size_of(v.type);
    if (dense && step < h.steps && row < job->lines) prefetch_line(address);
}

// Forward. Each team takes one row: blocks that start in order and soon end keep memory busier than any loop does.

// What is normalised is the rounded sum.
INLINE void add_residual(const norm_job *job, variant v, holding h, raw_chunk *x) {
    raw_chunk residual[ROW_CHUNKS];
    load_row(job, v, h, &job->addend, residual);
    const operand sums = row_of(job, v, h, &job->second_result);
    EACH_CHUNK (i) {
        const chunk sum = added(unpack(v.type, x[i]), unpack(v.type, residual[i]));
        if (job->second_result.data && has_chunk(h, i)) store(&sums, v, spot_of(job, v, h, i), sum);
        x[i] = pack(v.type, sum);
    }
}

// Unpacks afresh each time. The compiler would rather keep the f32 values, and has not the registers for them.
INLINE chunk unpack_again(variant v, raw_chunk raw) {
    forget_origin(raw.word);
    return unpack(v.type, raw);
}

INLINE statistics measure_row(const norm_job *job, variant v, team *t, holding h, const raw_chunk *x) {
    pair sums = {0.0f, 0.0f};
    EACH_CHUNK (i) add_terms(&sums, v, spot_of(job, v, h, i), unpack(v.type, x[i]), unpack(v.type, x[i]));
    measurement m = first_measurement(team_means(job, t, sums));
    if (none_doubts(t, is_doubtful(m.means))) return statistics_from(m, job->eps);

    while (any_neighbour(t, improve_frame(&m, job->eps))) {
        sums.plain = sums.product = 0.0f;
        EACH_CHUNK (i)
            if (has_chunk(h, i)) add_deviations(&sums, v, spot_of(job, v, h, i), unpack_again(v, x[i]), m);
        m.means = team_means(job, t, sums);
    }
    return statistics_from(m, job->eps);
}

INLINE chunk linear_part(variant v, raw_chunk x, statistics found, chunk weight, chunk bias) {
    return weighted(all_standardised(unpack_again(v, x), found), weight, bias);
}

INLINE void write_row(const norm_job *job, variant v, holding h, const raw_chunk *x, statistics found) {
    const operand result = row_of(job, v, h, &job->result);
    EACH_CHUNK (i) {
        if (!has_chunk(h, i)) return;
        const spot s = spot_of(job, v, h, i);
        const chunk z = linear_part(v, x[i], found, parameters(&job->weight, v, s, NEUTRAL_WEIGHT),
                                    parameters(&job->bias, v, s, NEUTRAL_BIAS));
        store(&result, v, s, activated(activation_of(job, v), z));
    }
}

INLINE void load_narrow(const norm_job *job, variant v, holding h, const table *t, float if_absent, raw_chunk *into) {
    EACH_CHUNK (i) {
        into[i] = pack(v.type, splat(if_absent));
        if (t->data && has_chunk(h, i))
            into[i] = load_packed(t->data + spot_of(job, v, h, i).step * (int64_t)CHUNK_BYTES);
    }
}

// Parameters of x's own type take few enough registers to be asked for all at once.
INLINE void write_with_narrow_parameters(const norm_job *job, variant v, holding h, const raw_chunk *x,
                                         statistics found) {
    const operand result = row_of(job, v, h, &job->result);
    raw_chunk weight[ROW_CHUNKS], bias[ROW_CHUNKS];
    load_narrow(job, v, h, &job->weight, NEUTRAL_WEIGHT, weight);
    load_narrow(job, v, h, &job->bias, NEUTRAL_BIAS, bias);
    EACH_CHUNK (i) {
        if (!has_chunk(h, i)) return;
        store(&result, v, spot_of(job, v, h, i),
              linear_part(v, x[i], found, unpack(v.type, weight[i]), unpack(v.type, bias[i])));
    }
}

INLINE void forward_rows(const held_job *held, variant v, team *t) {
    const norm_job *job = &held->norm;
    const holding h = hold(job, t, t->number);
    if (h.row < held->ahead) prefetch_row(job, v, h, h.row, &job->x);
    await_earlier_work();

    raw_chunk x[ROW_CHUNKS];
    load_row(job, v, h, &job->x, x);
    prefetch_row(job, v, h, h.row + held->ahead, &job->x);
    if (job->has_addend) add_residual(job, v, h, x);
    const statistics found = measure_row(job, v, t, h, x);
    if (h.first_step == 0 && h.steps) save_statistics(job, h.row, found);
    if (v.packed && held->plain && held->narrow_parameters) {
        write_with_narrow_parameters(job, v, h, x, found);
    } else if (v.packed && held->plain) {
        write_row(job, made_plain(v, ISOBIT_IDENTITY), h, x, found);
    } else if (job->result.data) {
        write_row(job, v, h, x, found);
    }
}

// Backward. Each team takes one row after another, so that the weights and the sums for their gradients can stay in
// registers. That leaves room for too few threads to cover the wait for memory, so they load a row ahead.

typedef struct row_inputs {
    raw_chunk x[ROW_CHUNKS], dy[ROW_CHUNKS];
    statistics saved;
} row_inputs;

typedef struct weight_state {
    chunk weight[ROW_CHUNKS];
    pair sums[ROW_CHUNKS][MAX_LANES];
} weight_state;

INLINE void load_inputs(const norm_job *job, variant v, holding h, row_inputs *in) {
    load_row(job, v, h, &job->x, in->x);
    load_row(job, v, h, &job->dy, in->dy);
    if (h.steps) in->saved = saved_statistics(job, h.row);
}

INLINE void prefetch_inputs(const norm_job *job, variant v, holding h, int64_t row) {
    prefetch_row(job, v, h, row, &job->x);
    prefetch_row(job, v, h, row, &job->dy);
}

INLINE void take_rows(const norm_job *job, variant v, team *t, row_inputs *in, weight_state *w) {
    const int64_t stride = team_count(t);
    // Teams stay together while any has a row, since they share the block's barrier.
    for (int64_t row = t->number; row - t->index < job->lines; row += stride) {
        const holding h = hold(job, t, row);
        const statistics saved = in->saved;
        chunk standard[ROW_CHUNKS], gradient[ROW_CHUNKS];
        EACH_CHUNK (i) standard[i] = unpack(v.type, in->x[i]), gradient[i] = unpack(v.type, in->dy[i]);
        load_inputs(job, v, hold(job, t, row + stride), in);
        prefetch_inputs(job, v, h, row + 2 * stride);
        raw_chunk dsum[ROW_CHUNKS];
        if (has_addend(job, v)) load_row(job, v, h, &job->addend, dsum);

        pair sums[2] = {{0.0f, 0.0f}, {0.0f, 0.0f}};
        EACH_CHUNK (i) {
            if (!has_chunk(h, i)) break;
            standard[i] = all_standardised(standard[i], saved);
            EACH_LANE (lane) add_term(&w->sums[i][lane], gradient[i].lane[lane], standard[i].lane[lane]);
            gradient[i] = multiplied(gradient[i], w->weight[i]);
            add_terms(&sums[i % 2], v, spot_of(job, v, h, i), gradient[i], standard[i]);
        }
        const pair means = team_means(job, t, add_pairs(sums[0], sums[1]));
        const operands all = all_from_origin(job, v, spot_of(job, v, h, 0));
        EACH_CHUNK (i) {
            if (!has_chunk(h, i)) break;
            chunk dx = input_gradient(gradient[i], standard[i], saved, means);
            if (has_addend(job, v)) dx = added(dx, unpack(v.type, dsum[i]));
            if (v.plain || job->result.data) store(&all.result, v, spot_of(job, v, h, i), dx);
            if (!v.plain && job->second_result.data) store(&all.second_result, v, spot_of(job, v, h, i), dx);
        }
    }
}

// A padded row for each lane of a chunk.
typedef struct lane_sums {
    pair of[MAX_LANES][THREADS + 1];
} lane_sums;

// Adds up the sums of the block's teams, a chunk at a time, and writes them as its part.
INLINE void write_weight_sums(const norm_job *job, variant v, const team *t, const weight_state *w,
                              LOCAL lane_sums *table) {
    const uint32_t lanes = lanes_of(v.type), threads = t->per_block * t->threads;
    const uint32_t thread = t->index * t->threads + t->member;
    EACH_CHUNK (i) {
        block_barrier();
        EACH_LANE (lane)
            if (lane < lanes) table->of[lane][thread] = w->sums[i][lane];
        block_barrier();
        NO_UNROLL
        for (uint32_t entry = thread; entry < t->threads * lanes; entry += threads) {
            const uint32_t lane = entry % lanes, member = entry / lanes;
            const spot s = spot_in_row(job, v, 0, (i * t->blocks + t->block) * t->threads + member);
            pair total = {0.0f, 0.0f};
            for (uint32_t other = member; other < threads; other += t->threads)
                total = add_pairs(total, table->of[lane][other]);
            if (job->weight_sums && s.step < job->cut.steps && lane < s.count)
                job->weight_sums[t->cluster_index * job->depth + depth_of(s, lane)] = total;
        }
    }
}

INLINE void backward_rows(const held_job *held, variant v, team *t, LOCAL lane_sums *table) {
    const norm_job *job = &held->norm;
    for (int turn = 0; turn < 2; turn++) prefetch_inputs(job, v, hold(job, t, 0), t->number + turn * team_count(t));
    await_earlier_work();

    row_inputs in;
    load_inputs(job, v, hold(job, t, t->number), &in);
    weight_state w = {{{{0}}}};
    const holding first = hold(job, t, 0);
    EACH_CHUNK (i) { // A thread that lacks the chunk takes the row's first, so that no load waits behind a branch.
        const spot s = spot_in_row(job, v, 0, has_chunk(first, i) ? spot_of(job, v, first, i).step : 0);
        w.weight[i] = parameters(&job->weight, v, s, NEUTRAL_WEIGHT);
    }
    if (v.packed && held->plain) {
        take_rows(job, made_plain(v, ISOBIT_IDENTITY), t, &in, &w);
    } else {
        take_rows(job, v, t, &in, &w);
    }
    write_weight_sums(job, v, t, &w, table);
}

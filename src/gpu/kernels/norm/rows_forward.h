// Single-pass layer and RMS norm. Each thread group takes one row: short blocks that start in order keep memory busier
// than a loop does.
#pragma once

#include "gpu/kernels/norm/row_sums.h"

// What is normalised is the rounded sum.
INLINE void add_residual(const norm_job *job, variant v, row_fragment fragment, raw_chunk *x) {
    raw_chunk residual[ROW_CHUNKS];
    load_row(job, v, fragment, &job->addend, residual);
    EACH_CHUNK (i) x[i] = pack(v.type, added(unpack(v.type, x[i]), unpack(v.type, residual[i])));
}

INLINE void write_sum(const norm_job *job, variant v, row_fragment fragment, const raw_chunk *x) {
    const operand sums = row_of(job, v, fragment, &job->second_result);
    EACH_CHUNK (i)
        if (has_chunk(fragment, i)) store_raw(&sums, v, chunk_of(job, v, fragment, i), x[i]);
}

#ifdef HOLDS_SAMPLED_ROWS
INLINE float sample_of_row(const norm_job *job, variant v, int64_t row, int j) {
    const int64_t position = sample_position(j, job->length);
    const operand x = job->x, residual = job->addend;
    const float value = load_element(x.data + row * x.line_pitch + position * x.element_pitch, v.type);
    if (!job->has_addend) return value;
    const GLOBAL char *at = residual.data + row * residual.line_pitch + position * residual.element_pitch;
    return widen(v.type, narrow(v.type, value + load_element(at, v.type)));
}

INLINE bool guess_frame(const norm_job *job, variant v, const thread_group *t, frame *f) {
    if (job->sampled) *f = first_frame(true, add_samples(sample_of_row(job, v, t->number, t->rank % GUESS_SAMPLES)));
    return job->sampled;
}
#else
INLINE bool guess_frame(const norm_job *job, variant v, const thread_group *t, frame *f) { return false; }
#endif

INLINE statistics measure_row(const norm_job *job, variant v, thread_group *t, row_fragment fragment,
                              const raw_chunk *x, LOCAL sum_pair *tiles) {
    measurement m = start_measurement(first_frame(false, 0.0f));
    bool measured = !guess_frame(job, v, t, &m.frame);
    if (measured) {
        m.means = means_of(sum_row(job, v, t, fragment, x, NULL, tiles), job->count, job->centred);
        if (none_is_doubtful(t, is_doubtful(m.means, job->eps))) return statistics_from(m, job->eps);
    }
    for (; !measured || any_in_neighbourhood(t, improve_frame(&m, job->eps)); measured = true)
        m.means = means_of(sum_row(job, v, t, fragment, x, &m.frame, tiles), job->count, job->centred);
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

INLINE void write_row(const norm_job *job, variant v, row_fragment fragment, const raw_chunk *x, statistics found) {
    const operand result = row_of(job, v, fragment, &job->result);
    EACH_CHUNK (i) {
        if (!has_chunk(fragment, i)) return;
        store(&result, v, chunk_of(job, v, fragment, i), output_of(job, v, chunk_of(job, v, fragment, i), x[i], found));
    }
}

INLINE void write_converted(const norm_job *job, variant v, bool fitted, thread_group *t, row_fragment fragment,
                            const raw_chunk *x, statistics found) {
    chunk y[ROW_CHUNKS];
    float largest = 0.0f, inverse_scale = job->conversion.inverse_scale;
    EACH_CHUNK (i) {
        const chunk_index s = chunk_of(job, v, fragment, i);
        y[i] = has_chunk(fragment, i) ? output_of(job, v, s, x[i], found) : splat(0.0f);
        EACH_ELEMENT (e)
            if (has_element_at(v, s, e)) largest = larger_size(largest, fabsf(y[i].value[e]));
    }
    if (fitted) {
        largest = thread_group_largest(t, largest);
        inverse_scale = int8_inverse_scale(largest);
        if (fragment.rank == 0 && fragment.steps) set_parameter(&job->row_scales, fragment.row, int8_scale(largest));
    }
    EACH_CHUNK (i)
        if (has_chunk(fragment, i)) store_converted(job, v, chunk_of(job, v, fragment, i), y[i], inverse_scale);
}

INLINE void load_narrow(const norm_job *job, variant v, row_fragment fragment, const table *t, float if_absent,
                        raw_chunk *into) {
    EACH_CHUNK (i) {
        into[i] = pack(v.type, splat(if_absent));
        if (t->data && has_chunk(fragment, i))
            into[i] = load_vector(t->data + chunk_of(job, v, fragment, i).step * (int64_t)CHUNK_BYTES);
    }
}

// Parameters of x's own type take few enough registers to be loaded all at once.
INLINE void write_with_narrow_parameters(const norm_job *job, variant v, row_fragment fragment, const raw_chunk *x,
                                         statistics found) {
    const operand result = row_of(job, v, fragment, &job->result);
    raw_chunk weight[ROW_CHUNKS], bias[ROW_CHUNKS];
    load_narrow(job, v, fragment, &job->weight, NEUTRAL_WEIGHT, weight);
    load_narrow(job, v, fragment, &job->bias, NEUTRAL_BIAS, bias);
    EACH_CHUNK (i) {
        if (!has_chunk(fragment, i)) return;
        store(&result, v, chunk_of(job, v, fragment, i),
              linear_part(v, x[i], found, unpack(v.type, weight[i]), unpack(v.type, bias[i])));
    }
}

INLINE void forward_rows(const on_chip_job *on_chip, variant v, rows_form form, thread_group *t,
                         LOCAL sum_pair *tiles) {
    const norm_job *job = &on_chip->norm;
    const row_fragment fragment = leaves_of_row(job, v, t);
    if (fragment.row < on_chip->ahead) prefetch_row(job, v, fragment, fragment.row, &job->x);
    await_earlier_work();

    raw_chunk x[ROW_CHUNKS];
    load_row(job, v, fragment, &job->x, x);
    prefetch_row(job, v, fragment, fragment.row + on_chip->ahead, &job->x);
    if (job->has_addend) add_residual(job, v, fragment, x);
    const statistics found = measure_row(job, v, t, fragment, x, tiles);
    // The sum may replace x, so it waits until every thread has its samples.
    if (job->has_addend && job->second_result.data) write_sum(job, v, fragment, x);
    if (fragment.rank == 0 && fragment.steps) save_statistics(job, fragment.row, found);
    if (form != ROWS_FORWARD) {
        write_converted(job, v, form == ROWS_FITTED, t, fragment, x, found);
    } else if (v.vectorised && on_chip->plain && on_chip->narrow_parameters) {
        write_with_narrow_parameters(job, v, fragment, x, found);
    } else if (v.vectorised && on_chip->plain) {
        write_row(job, made_plain(v, ISOBIT_IDENTITY), fragment, x, found);
    } else if (job->result.data) {
        write_row(job, v, fragment, x, found);
    }
}

// Local response normalisation. Each window is summed afresh: a running sum would cancel when a large value left it.
#pragma once

#include "formulas/lrn.h"
#include "gpu/kernels/elements.h"

INLINE lrn_constants constants_of(const lrn_window *window) {
    const lrn_constants constants = {window->scale, window->beta, window->k};
    return constants;
}

// Strips. A thread's arrays have its strip in the middle, and on either side a margin that other threads read too.

// A gradient depends on the window of each element whose window holds it.
enum { LRN_MARGIN = 2 * LRN_LONG_REACH, LRN_SPAN = LRN_STRIP + 2 * LRN_MARGIN };

#define EACH_WITHIN(i, margin) EACH_FROM (i, LRN_MARGIN - (margin), LRN_MARGIN + LRN_STRIP + (margin))

typedef struct strip {
    int64_t position, place; // Where index 0 of the arrays lies.
    int first, end;          // The indices that lie within the tensor.
} strip;

// Neighbouring threads take neighbours in memory.
INLINE strip find_strip(const lrn_strips_job *job) {
    const uint64_t across = job->window_innermost ? (uint64_t)block_index() * THREADS + thread_index() : block_index();
    strip s;
    s.position = job->window_innermost ? across / job->strips : across / job->strips * THREADS + thread_index();
    s.place = (int64_t)(across % job->strips) * LRN_STRIP - LRN_MARGIN;
    s.first = s.place < 0 ? LRN_MARGIN : 0;
    s.end = (int)min(job->window.extent - s.place, (int64_t)LRN_SPAN);
    return s;
}

INLINE bool is_present(strip s, int i) { return (i >= LRN_MARGIN || i >= s.first) && i < s.end; }

INLINE GLOBAL char *start_of(const lrn_strips_job *job, const lrn_operand *o, strip s) {
    const int64_t outer = s.position / job->inner_positions, inner = s.position - outer * job->inner_positions;
    return o->data + outer * o->outer_pitch + inner * o->inner_pitch + s.place * o->pitch;
}

// What lies outside the tensor loads as zero.
INLINE void load_strip(const GLOBAL char *start, int32_t pitch, variant v, strip s, int margin, float *values) {
    const int lanes = v.packed ? lanes_of(v.type) : 1;
    EACH_WITHIN (i, (margin + lanes - 1) / lanes * lanes) {
        if (!v.packed)
            values[i] = widen(v.type, is_present(s, i) ? load_bits(start + product(i, pitch), size_of(v.type)) : 0);
        if (!v.packed || i % lanes) continue;
        raw_chunk raw = {{0, 0, 0, 0}};
        if (is_present(s, i)) raw = load_packed(start + i * size_of(v.type));
        EACH_LANE (lane)
            if (lane < lanes) values[i + lane] = widen(v.type, bits_in_lane(v.type, raw, lane));
    }
}

INLINE void store_strip(GLOBAL char *start, int32_t pitch, variant v, strip s, const float *values) {
    EACH_WITHIN (i, 0) {
        if (!v.packed && is_present(s, i)) store_element(start + product(i, pitch), v.type, values[i]);
        if (!v.packed || i % lanes_of(v.type)) continue;
        chunk part;
        EACH_LANE (lane) part.lane[lane] = values[i + lane % lanes_of(v.type)];
        if (is_present(s, i)) store_packed(start + i * size_of(v.type), pack(v.type, part));
    }
}

INLINE float window_sum(const float *terms, int i, int reach, int before, int after) {
    float sum = terms[i];
    UNROLL
    for (int distance = 1; distance <= reach; distance++) {
        if (distance <= before) sum += terms[i - distance];
        if (distance <= after) sum += terms[i + distance];
    }
    return sum;
}

INLINE void damp_strip(const float *base, float beta, int margin, float *values) {
    EACH_WITHIN (i, margin) values[i] = lrn_damp(values[i], base[i], beta);
}

// `reach` and `backward` are constants.
INLINE void lrn_strips(const lrn_strips_job *job, variant v, int reach, bool backward) {
    const strip s = find_strip(job);
    const lrn_constants constants = constants_of(&job->window);
    const int before = (int)job->window.before, after = (int)job->window.after, margin = backward ? reach : 0;
    await_earlier_work();
    if (s.position >= job->positions) return;

    float x[LRN_SPAN], dy[LRN_SPAN], terms[LRN_SPAN], base[LRN_SPAN];
    const GLOBAL char *x_start = start_of(job, &job->x, s), *dy_start = backward ? start_of(job, &job->dy, s) : x_start;
    load_strip(x_start, job->x.pitch, v, s, margin + reach, x);
    if (backward) load_strip(dy_start, job->dy.pitch, v, s, margin, dy);
    GLOBAL char *result = start_of(job, &job->result, s);

    EACH_WITHIN (i, margin + reach) terms[i] = x[i] * x[i];
    EACH_WITHIN (i, margin) base[i] = lrn_base(constants, window_sum(terms, i, reach, before, after));
    float *damped = backward ? dy : x;
    constants.beta == 0.75f ? damp_strip(base, 0.75f, margin, damped)
                            : damp_strip(base, constants.beta, margin, damped);
    if (backward) {
        EACH_WITHIN (i, margin) terms[i] = is_present(s, i) ? lrn_influence(damped[i], x[i], base[i]) : 0.0f;
        // The windows that hold an element lie the other way round it.
        EACH_WITHIN (i, 0)
            damped[i] = lrn_gradient(constants, damped[i], x[i], window_sum(terms, i, reach, after, before));
    }
    store_strip(result, job->result.pitch, v, s, damped);
}

// Passes, for any other window: one element to each thread.

INLINE float finish_pass(const lrn_pass_job *job, int64_t index, float sum) {
    if (job->step == LRN_SUM) return sum;
    const lrn_constants constants = constants_of(&job->window);
    const float x = read_element(&job->x, index), base = lrn_base(constants, sum);
    if (job->step == LRN_GRADIENT) return lrn_gradient(constants, read_element(&job->damped, index), x, sum);
    if (job->step == LRN_RESPOND) return lrn_damp(x, base, constants.beta);
    const float damped = lrn_damp(read_element(&job->dy, index), base, constants.beta);
    write_bits(&job->damped, index, as_bits(damped));
    return lrn_influence(damped, x, base);
}

INLINE void lrn_pass(const lrn_pass_job *job) {
    const int64_t index = (int64_t)block_index() * THREADS + thread_index();
    if (index >= job->elements) return;
    const int64_t place = index / job->stride % job->window.extent;
    const int64_t last = min(job->window.after, job->window.extent - 1 - place);
    const GLOBAL char *centre = element_at(&job->source, index);
    float earlier = 0.0f, recent = 0.0f;
    for (int64_t tap = -min(job->window.before, place); tap <= last; tap++) {
        const float term =
            widen(job->source.type, load_anywhere(centre + tap * job->source_pitch, size_of(job->source.type)));
        recent = vec_fma(term, job->squared ? term : 1.0f, recent);
        if (tap % LRN_CHAIN == 0) earlier += recent, recent = 0.0f;
    }
    const float sum = earlier + recent;
    write_bits(&job->result, index, narrow(job->result.type, finish_pass(job, index, sum)));
}

// Local response normalisation. Each window is summed afresh: a running sum would cancel when a large value left it.
#pragma once

#include "formulas/lrn.h"
#include "gpu/jobs/lrn.h"
#include "gpu/kernels/elements.h"

INLINE lrn_constants constants_of(const lrn_window *window) {
    const lrn_constants constants = {window->scale, window->beta, window->k};
    return constants;
}

// A thread takes a segment of the window's axis. Its arrays have the segment in the middle, and a halo on either side.

// A gradient depends on the window of each element whose window holds it.
enum { LRN_HALO = 2 * LRN_LONG_REACH, LRN_SPAN = LRN_LONG_SEGMENT + 2 * LRN_HALO };

#define EACH_WITHIN(i, v, halo) EACH_FROM (i, LRN_HALO - (halo), LRN_HALO + lrn_segment((v).form) + (halo))

typedef struct segment {
    int64_t position, place; // Where index 0 of the arrays lies.
    int first, end;          // The indices that lie within the tensor.
} segment;

// Neighbouring threads take neighbours in memory.
INLINE segment find_segment(const lrn_segments_job *job, variant v) {
    const uint64_t across = job->window_innermost ? (uint64_t)grid_index() : block_index();
    segment s;
    s.position = job->window_innermost ? across / job->segments : across / job->segments * THREADS + thread_index();
    s.place = (int64_t)(across % job->segments) * lrn_segment(v.form) - LRN_HALO;
    s.first = (int)max(-s.place, (int64_t)0);
    s.end = (int)min(job->window.extent - s.place, (int64_t)LRN_SPAN);
    return s;
}

INLINE bool is_present(segment s, int i) { return (i >= LRN_HALO || i >= s.first) && i < s.end; }

INLINE GLOBAL char *start_of(const lrn_segments_job *job, const lrn_operand *o, segment s) {
    const int64_t outer = s.position / job->inner_positions, inner = s.position - outer * job->inner_positions;
    return o->data + outer * o->outer_pitch + inner * o->inner_pitch + s.place * o->pitch;
}

INLINE void prefetch_segment(const GLOBAL char *start, int32_t pitch, variant v, segment s) {
    EACH_WITHIN (i, v, 0)
        if (is_present(s, i)) prefetch_line(start + mul_wide(i, pitch));
}

// What lies outside the tensor loads as zero.
INLINE void load_segment(const GLOBAL char *start, int32_t pitch, variant v, segment s, int halo, float *values) {
    const int elements = v.vectorised ? chunk_elements(v.type) : 1;
    EACH_WITHIN (i, v, (halo + elements - 1) / elements * elements) {
        if (!v.vectorised)
            values[i] = widen(v.type, is_present(s, i) ? load_bits(start + mul_wide(i, pitch), size_of(v.type)) : 0);
        if (!v.vectorised || i % elements) continue;
        raw_chunk raw = {{0, 0, 0, 0}};
        if (is_present(s, i)) raw = load_vector(start + i * size_of(v.type));
        EACH_ELEMENT (e)
            if (e < elements) values[i + e] = widen(v.type, element_bits(v.type, raw, e));
    }
}

INLINE void store_segment(GLOBAL char *start, int32_t pitch, variant v, segment s, const float *values) {
    EACH_WITHIN (i, v, 0) {
        if (!v.vectorised && is_present(s, i)) store_element(start + mul_wide(i, pitch), v.type, values[i]);
        if (!v.vectorised || i % chunk_elements(v.type)) continue;
        chunk part;
        EACH_ELEMENT (e) part.value[e] = values[i + e % chunk_elements(v.type)];
        if (is_present(s, i)) store_vector(start + i * size_of(v.type), pack(v.type, part));
    }
}

INLINE float add_tap(float chain, float term, bool squared) {
    return squared ? vec_fma(term, term, chain) : chain + term;
}

INLINE float window_sum(const float *terms, bool squared, int i, int reach, int before, int after) {
    float chain = 0.0f;
    EACH_FROM (tap, -reach, reach + 1)
        if (tap == 0 || (tap < 0 ? -tap <= before : tap <= after)) chain = add_tap(chain, terms[i + tap], squared);
    return chain;
}

// An element whose x and dy are both zero has none, even where its base is zero too.
INLINE float ratio_of(float scaled_dy, float x, float dy, float base) {
    return x == 0.0f && dy == 0.0f ? 0.0f : lrn_ratio(scaled_dy, x, base);
}

INLINE void scale_segment(variant v, const float *base, float beta, int halo, const float *values, float *scaled_dy) {
    EACH_WITHIN (i, v, halo) scaled_dy[i] = lrn_scale(values[i], base[i], beta);
}

INLINE void lrn_segments(const lrn_segments_job *job, variant v) {
    const bool backward = v.form & LRN_BACKWARD;
    const int reach = v.form & LRN_REACHES_FAR ? LRN_LONG_REACH : LRN_SHORT_REACH;
    const segment s = find_segment(job, v);
    const lrn_constants constants = constants_of(&job->window);
    const int before = (int)job->window.before, after = (int)job->window.after, halo = backward ? reach : 0;
    const GLOBAL char *x_start = start_of(job, &job->x, s), *dy_start = backward ? start_of(job, &job->dy, s) : x_start;
    if (v.form & LRN_SHORT && s.position < job->positions) {
        prefetch_segment(x_start, job->x.pitch, v, s);
        if (backward) prefetch_segment(dy_start, job->dy.pitch, v, s);
    }
    await_earlier_work();
    if (s.position >= job->positions) return;

    float x[LRN_SPAN], dy[LRN_SPAN], base[LRN_SPAN], scaled_dy[LRN_SPAN], terms[LRN_SPAN];
    load_segment(x_start, job->x.pitch, v, s, halo + reach, x);
    if (backward) load_segment(dy_start, job->dy.pitch, v, s, halo, dy);
    GLOBAL char *result = start_of(job, &job->result, s);

    EACH_WITHIN (i, v, halo) base[i] = lrn_base(constants, window_sum(x, true, i, reach, before, after));
    constants.beta == 0.75f ? scale_segment(v, base, 0.75f, halo, backward ? dy : x, scaled_dy)
                            : scale_segment(v, base, constants.beta, halo, backward ? dy : x, scaled_dy);
    if (backward) {
        EACH_WITHIN (i, v, halo) terms[i] = ratio_of(scaled_dy[i], x[i], dy[i], base[i]);
        // The windows that contain an element reach the opposite way from it.
        EACH_WITHIN (i, v, 0)
            scaled_dy[i] =
                lrn_gradient(constants, scaled_dy[i], x[i], window_sum(terms, false, i, reach, after, before));
    }
    store_segment(result, job->result.pitch, v, s, scaled_dy);
}

// Passes, for any other window: one element to each thread.

INLINE float finish_pass(const lrn_pass_job *job, int64_t index, float sum) {
    if (job->step == LRN_SUM) return sum;
    const lrn_constants constants = constants_of(&job->window);
    const float x = read_element(&job->x, index), base = lrn_base(constants, sum);
    if (job->step == LRN_GRADIENT) return lrn_gradient(constants, read_element(&job->scaled_dy, index), x, sum);
    if (job->step == LRN_FORWARD) return lrn_scale(x, base, constants.beta);
    const float dy = read_element(&job->dy, index), scaled_dy = lrn_scale(dy, base, constants.beta);
    write_bits(&job->scaled_dy, index, as_bits(scaled_dy));
    return ratio_of(scaled_dy, x, dy, base);
}

INLINE void lrn_pass(const lrn_pass_job *job) {
    const int64_t index = grid_index();
    if (index >= job->elements) return;
    const int64_t place = index / job->stride % job->window.extent;
    const int64_t last = min(job->window.after, job->window.extent - 1 - place);
    const GLOBAL char *centre = element_at(&job->source, index);
    float earlier = 0.0f, recent = 0.0f;
    for (int64_t tap = -min(job->window.before, place); tap <= last; tap++) {
        const float term =
            widen(job->source.type, load_anywhere(centre + tap * job->source_pitch, size_of(job->source.type)));
        recent = add_tap(recent, term, job->squared);
        if ((job->window.before + tap + 1) % LRN_CHAIN == 0) earlier += recent, recent = 0.0f;
    }
    const float sum = earlier + recent;
    write_bits(&job->result, index, narrow(job->result.type, finish_pass(job, index, sum)));
}

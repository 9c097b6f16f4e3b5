// How a norm's kernels reach its tensors and tables.
#pragma once

#include "formulas/norm_tables.h"
#include "formulas/quantisation.h"
#include "gpu/kernels/elements.h"
#include "gpu/kernels/norm/moments.h"

// x·1 + −0 is x for every x, and x·1 + 0 is not.
#define NEUTRAL_WEIGHT 1.0f
#define NEUTRAL_BIAS (-0.0f)

// The part of a chunk's index that is constant through a thread's loop, and needs 64 bits.
typedef struct norm_index {
    int64_t sample, line, step;
    int64_t position; // Of step 0 in the line.
} norm_index;

// Where a chunk lies: so many lines and steps from the origin. It has `count` elements, which are `spacing` apart:
// across lines in the column layout, and otherwise along its line.
typedef struct chunk_index {
    norm_index origin;
    uint32_t line, step;
    int64_t stride, spacing;
    int count;
} chunk_index;

INLINE chunk_index chunk_along(const norm_job *job, variant v, norm_index origin, uint32_t line, uint32_t step) {
    const line_split split = job->split;
    const chunk_index vectorised = {origin, line, step, chunk_elements(v.type), 1, chunk_elements(v.type)};
    const chunk_index strided = {origin,       line,          step,
                                 split.stride, split.spacing, split.elements + (origin.step + step < split.longer)};
    return v.vectorised ? vectorised : strided;
}

INLINE bool has_element_at(variant v, chunk_index s, int e) { return e < chunk_elements(v.type) && e < s.count; }

INLINE int64_t position_of(chunk_index s, int e) { return (s.origin.step + s.step) * s.stride + e * s.spacing; }

INLINE int64_t line_pitch_of(const operand *o, variant v) {
    return v.vectorised && v.columns ? size_of(v.type) : o->line_pitch;
}

INLINE int64_t step_pitch_of(const operand *o, variant v, chunk_index s) {
    return s.stride * (v.vectorised && !v.columns ? size_of(v.type) : o->element_pitch);
}

// Moves a tensor's pointer to the chunk's origin, as loads and stores expect. This is done once, outside of loops.
INLINE operand from_origin(const operand *o, variant v, chunk_index s) {
    operand moved = *o;
    moved.data = opaque_address(o->data + s.origin.sample * o->sample_pitch + s.origin.line * line_pitch_of(o, v) +
                                s.origin.position * o->element_pitch + s.origin.step * step_pitch_of(o, v, s));
    return moved;
}

typedef struct operands {
    operand x, dy, addend, result, second_result;
} operands;

INLINE operands all_from_origin(const norm_job *job, variant v, chunk_index s) {
    const operands all = {from_origin(&job->x, v, s), from_origin(&job->dy, v, s), from_origin(&job->addend, v, s),
                          from_origin(&job->result, v, s), from_origin(&job->second_result, v, s)};
    return all;
}

INLINE GLOBAL char *address_of(const operand *o, variant v, chunk_index s) {
    return o->data + s.line * line_pitch_of(o, v) + s.step * step_pitch_of(o, v, s);
}

INLINE int64_t pitch_in_chunk(const operand *o, variant v, chunk_index s) {
    return s.spacing * (v.columns ? o->line_pitch : o->element_pitch);
}

// Testing `wanted` here, and not around the call, lets the loads of several chunks be in flight together.
INLINE raw_chunk load(const operand *o, variant v, chunk_index s, bool wanted) {
    if (!v.vectorised) return load_strided(address_of(o, v, s), pitch_in_chunk(o, v, s), wanted ? s.count : 0, v.type);
    raw_chunk raw = {{0, 0, 0, 0}};
    if (wanted) raw = load_vector(address_of(o, v, s));
    return raw;
}

INLINE void store_raw(const operand *o, variant v, chunk_index s, raw_chunk x) {
    if (v.vectorised) {
        store_vector(address_of(o, v, s), x);
    } else {
        store_strided(address_of(o, v, s), pitch_in_chunk(o, v, s), s.count, v.type, x);
    }
}

INLINE void store(const operand *o, variant v, chunk_index s, chunk x) { store_raw(o, v, s, pack(v.type, x)); }

INLINE void store_as(isobit_type type, GLOBAL char *at, int64_t pitch, bool vectorised, variant v, chunk_index s,
                     chunk y) {
    EACH_FROM (first, 0, chunk_elements(v.type) / QUAD) {
        chunk quad;
        EACH_ELEMENT (e) quad.value[e] = y.value[first * QUAD + e % QUAD];
        if (vectorised) store_quad(at + first * QUAD * size_of(type), type, quad);
    }
    EACH_ELEMENT (e)
        if (!vectorised && has_element_at(v, s, e)) store_element(at + e * pitch, type, y.value[e]);
}

INLINE void store_bytes(GLOBAL char *at, int64_t pitch, bool vectorised, variant v, chunk_index s,
                        const uint32_t *bytes) {
    EACH_FROM (first, 0, chunk_elements(v.type) / QUAD) {
        const uint32_t *quad = bytes + first * QUAD;
        if (vectorised) ((GLOBAL uint32_t *)at)[first] = quad[0] | quad[1] << 8 | quad[2] << 16 | quad[3] << 24;
    }
    EACH_ELEMENT (e)
        if (!vectorised && has_element_at(v, s, e)) at[e * pitch] = (char)bytes[e];
}

// Stores a chunk of a y that has another type than x, and so has its own pitches even in a vectorised variant.
INLINE void store_converted(const norm_job *job, variant v, chunk_index s, chunk y, float inverse_scale) {
    const isobit_type type = job->conversion.type;
    const bool vectorised = v.vectorised && job->conversion.vectorised;
    variant strided = v;
    strided.vectorised = false;
    if (v.vectorised) s.spacing = 1;
    const operand result = from_origin(&job->result, strided, s);
    GLOBAL char *at = address_of(&result, strided, s);
    const int64_t pitch = pitch_in_chunk(&result, v, s);
    if (type == ISOBIT_F32) store_as(ISOBIT_F32, at, pitch, vectorised, v, s, y);
    if (type == ISOBIT_BF16) store_as(ISOBIT_BF16, at, pitch, vectorised, v, s, y);
    if (type == ISOBIT_F16) store_as(ISOBIT_F16, at, pitch, vectorised, v, s, y);
    if (!is_byte(type)) return;
    uint32_t bytes[MAX_CHUNK_ELEMENTS];
    EACH_ELEMENT (e) bytes[e] = quantise_to_byte(y.value[e], inverse_scale, type == ISOBIT_I8);
    store_bytes(at, pitch, vectorised, v, s, bytes);
}

// Parameters, which may be absent, and are of x's type or f32.

// Each width has a load of its own, under a predicate. A branch on the type would make later loads wait for this one.
// So would widening it, which can be left until the value is needed.
typedef struct parameter_bits {
    uint32_t wide, narrow;
} parameter_bits;

INLINE bool has_narrow_entries(const table *t) { return t->data && t->type != ISOBIT_F32; }

INLINE parameter_bits load_parameter(const table *t, int64_t index, float if_absent) {
    const GLOBAL char *at = opaque_address(t->data + index * t->pitch);
    parameter_bits bits = {as_bits(if_absent), 0};
    if (t->data && !has_narrow_entries(t)) bits.wide = load_bits(at, 4);
    if (has_narrow_entries(t)) bits.narrow = load_bits(at, 2);
    return bits;
}

INLINE float widen_parameter(const table *t, parameter_bits bits) {
    const float as_bf16 = widen(ISOBIT_BF16, bits.narrow), as_f16 = widen(ISOBIT_F16, bits.narrow);
    return !has_narrow_entries(t) ? as_vec(bits.wide) : t->type == ISOBIT_BF16 ? as_bf16 : as_f16;
}

INLINE float parameter(const table *t, int64_t index, float if_absent) {
    return widen_parameter(t, load_parameter(t, index, if_absent));
}

INLINE void set_parameter(const table *t, int64_t index, float x) {
    if (t->data) store_element(t->data + index * t->pitch, t->type, x);
}

// The entries that go with a chunk, from a row that has one for each position along a line.
INLINE chunk entries(GLOBAL char *row, int64_t pitch, isobit_type type, variant v, chunk_index s) {
    GLOBAL char *at = row + position_of(s, 0) * (v.vectorised && !v.columns ? size_of(type) : pitch);
    if (v.columns) return splat(load_element(at, type));
    if (v.vectorised) return type == v.type ? unpack(type, load_vector(at)) : load_wide(at);
    uint32_t bits[MAX_CHUNK_ELEMENTS];
    load_elements(at, s.spacing * pitch, s.count, type, bits);
    chunk all;
    EACH_ELEMENT (e) all.value[e] = widen(type, bits[e]);
    return all;
}

INLINE chunk parameters(const table *t, variant v, chunk_index s, float if_absent) {
    if (!t->data) return splat(if_absent);
    if (v.type == ISOBIT_F32 || t->type == ISOBIT_F32) return entries(t->data, t->pitch, ISOBIT_F32, v, s);
    return entries(t->data, t->pitch, v.type, v, s);
}

// Tables with a few rows of f32 for each group.

INLINE GLOBAL float *cell(const table *t, int row, int64_t group) {
    return (GLOBAL float *)(t->data + row * t->row_pitch + group * t->pitch);
}

INLINE statistics saved_statistics(const norm_job *job, int64_t group) {
    const table *t = &job->statistics;
    const statistics saved = {*cell(t, ISOBIT_SAVED_MEAN, group), *cell(t, ISOBIT_SAVED_REMAINDER, group),
                              *cell(t, ISOBIT_SAVED_INVERSE_DEVIATION, group)};
    return saved;
}

INLINE statistics running_statistics(const norm_job *job, int64_t group) {
    return given_statistics(parameter(&job->mean, group, 0.0f), parameter(&job->variance, group, 0.0f), job->eps);
}

INLINE void save_statistics(const norm_job *job, int64_t group, statistics s) {
    if (!job->statistics.data) return;
    *cell(&job->statistics, ISOBIT_SAVED_MEAN, group) = s.mean;
    *cell(&job->statistics, ISOBIT_SAVED_REMAINDER, group) = s.remainder;
    *cell(&job->statistics, ISOBIT_SAVED_INVERSE_DEVIATION, group) = s.rstd;
}

INLINE void blend(const norm_job *job, const table *running, int64_t group, float batch, float momentum) {
    set_parameter(running, group, update_running(parameter(running, group, 0.0f), job->keep, batch, momentum));
}

// Writes whichever of the saved statistics, the exchanged moments and the running averages the job has.
INLINE void record_statistics(const norm_job *job, int64_t group, measurement found, statistics s, float count) {
    save_statistics(job, group, s);
    if (job->exchanged_moments.data) {
        *cell(&job->exchanged_moments, ISOBIT_SAVED_MEAN, group) = s.mean;
        *cell(&job->exchanged_moments, ISOBIT_SAVED_REMAINDER, group) = s.remainder;
        *cell(&job->exchanged_moments, MOMENTS_DEVIATION, group) = deviation_of(found.frame, found.means);
        *cell(&job->exchanged_moments, MOMENTS_COUNT, group) = count;
    }
    if (count == 0.0f || (!job->mean.data && !job->variance.data)) return;
    blend(job, &job->mean, group, s.mean, job->momentum);
    blend(job, &job->variance, group, variance_of(found.frame, found.means),
          job->momentum * bessel_factor(count, job->unbiased));
}

INLINE void record_measurement(const norm_job *job, int64_t group, measurement found, float count) {
    record_statistics(job, group, found, statistics_from(found, job->eps), count);
}

INLINE void record_weight_gradients(const norm_job *job, int64_t index, sum_pair sums) {
    set_parameter(&job->dbias, index, sums.x);
    set_parameter(&job->dweight, index, sums.xy);
}

// The arithmetic of a GEMM, for each type of weights. int8 quantises its inputs as it loads them.
#pragma once

#include "formulas/quantisation.h"
#include "gpu/jobs/gemm.h"
#include "gpu/kernels/elements.h"

// The bits of an f32, or with int8 weights an integer. The limit on a layer's inputs keeps integer sums from
// overflowing.
typedef uint32_t term;

typedef struct ALIGNED(CHUNK_BYTES) four_terms {
    term of[QUAD];
} four_terms;

#define EACH_OF_FOUR(i) EACH_FROM (i, 0, QUAD)

INLINE four_terms zero_terms(void) {
    const four_terms zeros = {{0, 0, 0, 0}};
    return zeros;
}

INLINE term add_terms(isobit_type type, term a, term b) {
    return type == ISOBIT_I8 ? a + b : as_bits(as_vec(a) + as_vec(b));
}

INLINE four_terms add_products(isobit_type type, four_terms sums, term input, four_terms weights) {
    EACH_OF_FOUR (i)
        sums.of[i] = type == ISOBIT_I8 ? sums.of[i] + input * weights.of[i]
                                       : as_bits(vec_fma(as_vec(input), as_vec(weights.of[i]), as_vec(sums.of[i])));
    return sums;
}

INLINE GLOBAL char *row_of(const matrices *m, int direction, int64_t row) {
    return m->data + direction * m->direction_pitch + row * m->pitch;
}

INLINE GLOBAL float *floats_of(const matrices *m, int direction, int64_t row) {
    return (GLOBAL float *)row_of(m, direction, row);
}

INLINE int term_bytes(isobit_type type) { return type == ISOBIT_I8 ? 1 : size_of(type); }

// Four elements, still packed into as few words as they take in memory.
INLINE four_terms load_stored(isobit_type type, const GLOBAL char *at) {
    four_terms stored = zero_terms();
    if (type == ISOBIT_I8) {
        stored.of[0] = *(const GLOBAL uint32_t *)at;
    } else {
        const raw_chunk raw = load_quad(at, type);
        EACH_OF_FOUR (i) stored.of[i] = raw.word[i];
    }
    return stored;
}

INLINE four_terms as_terms(isobit_type type, four_terms stored) {
    const raw_chunk raw = {{stored.of[0], stored.of[1], stored.of[2], stored.of[3]}};
    four_terms four;
    EACH_OF_FOUR (i)
        four.of[i] = type == ISOBIT_I8 ? (term)((int32_t)(stored.of[0] << (24 - 8 * i)) >> 24)
                                       : as_bits(widen(type, element_bits(type, raw, i)));
    return four;
}

INLINE four_terms load_terms(isobit_type type, const GLOBAL char *row, int64_t column) {
    return as_terms(type, load_stored(type, row + column * term_bytes(type)));
}

// The row of f32 that a row of sums starts from, or NULL for zeros.
INLINE const GLOBAL char *initial_row(const gemm_job *job, int direction, int64_t row) {
    if (job->accumulates) return row_of(&job->sums, direction, row);
    return job->bias ? (const GLOBAL char *)job->bias + direction * job->weights.direction_pitch : NULL;
}

INLINE four_terms initial_sums(const gemm_job *job, int direction, int64_t row, int64_t column) {
    const GLOBAL char *initial = initial_row(job, direction, row);
    return initial ? load_terms(ISOBIT_F32, initial, column) : zero_terms();
}

INLINE float initial_sum(const gemm_job *job, int direction, int64_t row, int64_t column) {
    const GLOBAL char *initial = initial_row(job, direction, row);
    return initial ? ((const GLOBAL float *)initial)[column] : 0.0f;
}

// int8.

INLINE uint32_t quantised(quantisation q, float x) { return quantise_to_u8(x, q.inverse_scale, q.shift); }

// How a row of inputs is quantised, and what one unit of its integers stands for.
typedef struct row_scale {
    quantisation quantiser;
    uint32_t whole_shift;
    float scale;
} row_scale;

INLINE uint32_t larger_bits(uint32_t a, uint32_t b) { return as_bits(larger_size(as_vec(a), as_vec(b))); }

// A row of a GEMM's inputs.
typedef struct input_row {
    const GLOBAL char *values, *balance;
} input_row;

INLINE input_row input_row_of(const gemm_job *job, int direction, int64_t row) {
    const input_row found = {row_of(&job->inputs, direction, row),
                             (const GLOBAL char *)job->balance + direction * job->weights.direction_pitch};
    return found;
}

INLINE four_terms balanced(four_terms inputs, input_row row, int64_t column) {
    const four_terms balance = load_terms(ISOBIT_F32, row.balance, column);
    EACH_OF_FOUR (i) inputs.of[i] = as_bits(as_vec(inputs.of[i]) * as_vec(balance.of[i]));
    return inputs;
}

INLINE four_terms load_balanced(input_row row, int64_t column) {
    return balanced(load_terms(ISOBIT_F32, row.values, column), row, column);
}

// One thread's part of the search for a row's largest balanced magnitude.
INLINE uint32_t largest_in(input_row row, int64_t k_size, int part, int parts) {
    uint32_t largest = 0;
    for (int64_t k = part * QUAD; k < k_size; k += parts * QUAD) {
        const four_terms inputs = load_balanced(row, k);
        EACH_OF_FOUR (i) largest = larger_bits(largest, inputs.of[i] & 0x7FFFFFFF);
    }
    return largest;
}

// A NaN among the inputs comes out in the scale.
INLINE row_scale scale_of_row(isobit_type type, quantisation fixed, const LOCAL uint32_t *found, int parts) {
    uint32_t bits = 0;
    for (int part = 0; type == ISOBIT_I8 && part < parts; part++) bits = larger_bits(bits, found[part]);
    const float largest = as_vec(bits);
    const row_scale own = {{int8_inverse_scale(largest), 128.0f}, 128, int8_scale(largest)};
    if (fixed.inverse_scale == 0.0f) return own;
    const row_scale given = {fixed, (uint32_t)whole_shift_of(fixed.shift),
                             largest != largest ? largest : 1.0f / fixed.inverse_scale};
    return given;
}

INLINE four_terms quantised_inputs(four_terms inputs, row_scale scale) {
    EACH_OF_FOUR (i) inputs.of[i] = quantised(scale.quantiser, as_vec(inputs.of[i])) - scale.whole_shift;
    return inputs;
}

INLINE four_terms load_inputs(isobit_type type, input_row row, int64_t column, row_scale scale) {
    return type == ISOBIT_I8 ? quantised_inputs(load_balanced(row, column), scale)
                             : load_terms(ISOBIT_F32, row.values, column);
}

INLINE float add_integer_sum(float before, term sum, column_scale weights, row_scale scale) {
    return add_dequantised(before, sum, weights.total, (float)scale.whole_shift - scale.quantiser.shift, weights.scale,
                           scale.scale);
}

// `before`, plus what the sum of a column's terms stands for.
INLINE float finish_sum(const gemm_job *job, isobit_type type, int direction, int64_t column, row_scale scale, term sum,
                        float before) {
    if (type != ISOBIT_I8) return before + as_vec(sum);
    const GLOBAL char *scales = (const GLOBAL char *)job->scales + direction * job->weights.direction_pitch;
    return add_integer_sum(before, sum, ((const GLOBAL column_scale *)scales)[column], scale);
}

// The steps of normalisation, each written for one vector.
#pragma once

#include "cpu/kernels/norm.h"
#include "cpu/kernels/statistics_vec.h"
#include "cpu/kernels/typed.h"
#include "formulas/activation.h"
#include "formulas/norm.h"

typedef enum step { REDUCE, NORMALISE, REDUCE_GRADIENT, INPUT_GRADIENT } step;

// What a loop is compiled for. Everything else is a well-predicted branch, taken once a vector.
typedef struct variant {
    step step;
    isobit_type type;
    bool lines_are_rows, elementwise;
    bool usual; // The usual options, and a constant type.
    bool no_activation;
    bool no_mean_or_bias; // As in the usual RMS norm.
    bool joined;          // Lines are rows, and SUM_LANES of them have been taken as one.
    bool blocked;         // Several lines take turns along each row.
    bool unframed;        // A reduction of x as it is.
} variant;

// Runs a statement with `type` and `usual` as constants. Unless the options are usual, one copy serves every type.
#define FOR_TYPE_OF(t, is_usual, ...)                 \
    do {                                              \
        if (!(is_usual) || !is_inlined((t)->type))    \
            WITH_TYPE((t)->type, false, __VA_ARGS__)  \
        else if ((t)->type == ISOBIT_F32)             \
            WITH_TYPE(ISOBIT_F32, true, __VA_ARGS__)  \
        else if ((t)->type == ISOBIT_BF16)            \
            WITH_TYPE(ISOBIT_BF16, true, __VA_ARGS__) \
        else                                          \
            WITH_TYPE(ISOBIT_F16, true, __VA_ARGS__)  \
    } while (0)
#define WITH_TYPE(type_value, usual_value, ...) \
    {                                           \
        const isobit_type type = type_value;    \
        const bool usual = usual_value;         \
        __VA_ARGS__;                            \
    }

// The same with `v`, the tile's variant. A reduction of x has no use for the weights.
#define FOR_VARIANT_OF(t, which, is_usual, statement) FOR_TYPE_OF(t, is_usual, FOR_LAYOUT_OF(t, which, statement))
#define FOR_LAYOUT_OF(t, which, statement)                                                \
    if ((which) != REDUCE && (t)->elementwise) {                                          \
        FOR_ROWS_OR_COLUMNS(t, which, true, usual, statement)                             \
    } else if ((which) == REDUCE || (usual && (t)->activation.kind == ISOBIT_IDENTITY)) { \
        FOR_ROWS_OR_COLUMNS(t, which, false, true, statement)                             \
    } else {                                                                              \
        FOR_ROWS_OR_COLUMNS(t, which, false, false, statement)                            \
    }
#define FOR_ROWS_OR_COLUMNS(t, which, elementwise, is_linear, statement)                          \
    if ((t)->lines_are_rows) {                                                                    \
        const variant v = {which, type, true, elementwise, usual, .no_activation = (is_linear)};  \
        statement;                                                                                \
    } else {                                                                                      \
        const variant v = {which, type, false, elementwise, usual, .no_activation = (is_linear)}; \
        statement;                                                                                \
    }

// Where a vector lies, and how many of its lanes are in the tile.
typedef struct position {
    int64_t row, column;
    int count;
} position;

// What stays the same along a line. The compiler drops the members that a step does not use.
typedef struct line_terms {
    vec scale, shift; // The frame, in a reduction of x.
    vec mean, rstd, offset;
    vec mean_gradient, mean_dy_xhat;
    vec weight, bias; // Unless they are elementwise.
    vec_bits kept;    // Zero in the lanes of blocked channels' padding.
} line_terms;

INLINE bool has_usual_options(const norm_tile *t) {
    const isobit_activation_kind kind = t->activation.kind;
    return !t->operand[NORM_RESIDUAL].data && !t->operand[NORM_DSUM].data && !t->operand[NORM_DRESIDUAL].data &&
           (kind == ISOBIT_IDENTITY || (!t->elementwise && (kind == ISOBIT_RELU || kind == ISOBIT_SILU)));
}

INLINE bool has_extra(const norm_tile *t, variant v, norm_operand which) { return !v.usual && t->operand[which].data; }

INLINE char *address_of(const norm_tile *t, variant v, norm_operand which, position at) {
    return row_at(t->operand[which], at.row) + at.column * size_of(v.type);
}

INLINE vec load(const norm_tile *t, variant v, norm_operand which, position at) {
    return load_typed(v.type, address_of(t, v, which, at), at.count);
}

// Asks for the inputs that lie `lookahead` bytes after a pair. It is only a hint, and may lie outside the tensor.
INLINE void prefetch_inputs(const norm_tile *t, variant v, position at) {
    if (!t->lookahead) return;
    for (int offset = 0; offset < PAIR * size_of(v.type); offset += 64) {
        PREFETCH_TO_L2((uintptr_t)address_of(t, v, NORM_X, at) + offset + t->lookahead);
        if (v.step >= REDUCE_GRADIENT) PREFETCH_TO_L2((uintptr_t)address_of(t, v, NORM_DY, at) + offset + t->lookahead);
    }
}

INLINE vec of_line(const norm_tile *t, const float *array, variant v, position at) {
    if (v.blocked) {
        const float *lines = array + at.row * t->block + (at.column & (t->block - 1));
        if (t->block >= LANES) return vec_load(lines);
        return as_vec(bits_lookup((const uint32_t *)lines, (vec_bits)lane_numbers() & (uint32_t)(t->block - 1)));
    }
    if (!v.joined) return v.lines_are_rows ? vec_splat(array[at.row]) : vec_load(array + at.column);
    const uint32_t *rows = t->row_numbers + at.column;
    return as_vec(bits_lookup((const uint32_t *)array + at.row * SUM_LANES + *rows, as_bits(vec_load(rows)) - *rows));
}

INLINE vec of_length(const char *array, variant v, position at) {
    if (v.lines_are_rows) return load_typed(ISOBIT_F32, array + at.column * sizeof(float), at.count);
    float value;
    memcpy(&value, array + at.row * sizeof value, sizeof value);
    return vec_splat(value);
}

// Only the last block has any.
INLINE vec_bits lanes_before_padding(const norm_tile *t, variant v, position at) {
    const int channels = t->block - (v.lines_are_rows && at.row < t->rows - 1 ? 0 : t->padding);
    const vec_bits channel = ((vec_bits)lane_numbers() + (uint32_t)at.column) & (uint32_t)(t->block - 1);
    return bits_select((vec_mask)channel < channels, bits_splat(~0U), bits_splat(0));
}

INLINE vec zero_padding(const norm_tile *t, variant v, const line_terms *line, vec x) {
    return !v.elementwise && !v.joined && t->padding ? as_vec(as_bits(x) & line->kept) : x;
}

INLINE line_terms terms_at(const norm_tile *t, variant v, position at) {
    if (v.step == REDUCE)
        return (line_terms){.scale = of_line(t, t->lines.scale, v, at), .shift = of_line(t, t->lines.shift, v, at)};
    line_terms line = {.rstd = of_line(t, t->lines.rstd, v, at), .offset = of_line(t, t->lines.offset, v, at)};
    line.mean = v.no_mean_or_bias ? vec_splat(0.0f) : of_line(t, t->lines.mean, v, at);
    line.mean_gradient = v.no_mean_or_bias ? vec_splat(0.0f) : of_line(t, t->mean_gradient, v, at);
    line.mean_dy_xhat = of_line(t, t->mean_dy_xhat, v, at);
    if (v.elementwise) return line;
    line.weight = of_line(t, t->weight, v, at);
    line.bias = of_line(t, t->bias, v, at);
    if (t->padding) line.kept = lanes_before_padding(t, v, at);
    return line;
}

INLINE vec weight_at(const norm_tile *t, variant v, const line_terms *line, position at) {
    return v.elementwise ? of_length(t->weight, v, at) : line->weight;
}

INLINE vec bias_at(const norm_tile *t, variant v, const line_terms *line, position at) {
    return v.no_mean_or_bias ? vec_splat(-0.0f) : v.elementwise ? of_length(t->bias, v, at) : line->bias;
}

INLINE vec standardised(const norm_tile *t, variant v, const line_terms *line, position at) {
    return standardise(load(t, v, NORM_X, at), line->mean, line->rstd, line->offset);
}

INLINE vec before_activation(const norm_tile *t, variant v, const line_terms *line, position at, vec standard) {
    const vec z = vec_fma(standard, weight_at(t, v, line, at), bias_at(t, v, line, at));
    return has_extra(t, v, NORM_RESIDUAL) ? z + load(t, v, NORM_RESIDUAL, at) : z;
}

INLINE vec map_kind(isobit_activation_kind kind, float alpha, bool slope, vec z) {
    const isobit_activation f = {kind, alpha, 0.0f};
    return slope ? activation_slope(f, z, z) : activate(f, z);
}

// SiLU and GELU are long, so all but the usual loops share one copy.
void FOR_TARGET(map_smooth)(isobit_activation_kind kind, bool slope, vec *z);

INLINE bool activates(const norm_tile *t, variant v) {
    return !v.no_activation && t->activation.kind != ISOBIT_IDENTITY;
}

// The activation of z, or its slope there.
INLINE vec map_activation(isobit_activation f, variant v, bool slope, vec z) {
    if (f.kind == ISOBIT_RELU) return map_kind(ISOBIT_RELU, 0, slope, z);
    if (v.usual) return map_kind(ISOBIT_SILU, 0, slope, z);
    if (f.kind == ISOBIT_LEAKY_RELU) return map_kind(ISOBIT_LEAKY_RELU, f.alpha, slope, z);
    vec mapped = z;
    FOR_TARGET(map_smooth)(f.kind, slope, &mapped);
    return mapped;
}

// dy, taken back through the activation.
INLINE vec gradient(const norm_tile *t, variant v, const line_terms *line, position at, vec standard) {
    const vec dy = load(t, v, NORM_DY, at);
    return activates(t, v) ? dy * map_activation(t->activation, v, true, before_activation(t, v, line, at, standard))
                           : dy;
}

// What a vector adds to a pair of sums: `value` to the first, and value·other to the second.
typedef struct factors {
    vec value, other;
} factors;

INLINE factors factors_of(vec value, vec other, position at) {
    return (factors){first_lanes(value, at.count), first_lanes(other, at.count)};
}

INLINE sum_pair add_factors(sum_pair sums, factors f) { return add_term(sums, f.value, f.other); }

// Compilers drop an addition to −0. The lanes that leaves go to start from +0, so the sign of a zero leaf is lost
// anyway.
INLINE sum_pair empty_leaves(void) { return (sum_pair){vec_splat(-0.0f), vec_splat(-0.0f)}; }

// g and x̂, whose sums are the gradients of the bias and the weight.
INLINE factors weight_factors(const norm_tile *t, variant v, const line_terms *line, position at) {
    const vec standard = standardised(t, v, line, at);
    return factors_of(gradient(t, v, line, at, standard), standard, at);
}

// A line with one weight applies it after the sums, and one with many inside them.
INLINE factors weighted(const norm_tile *t, variant v, const line_terms *line, position at, factors f) {
    return (factors){v.elementwise ? f.value * weight_at(t, v, line, at) : f.value, f.other};
}

INLINE bool sums_chains(const norm_tile *t, variant v) {
    return v.step == REDUCE_GRADIENT && v.elementwise && v.lines_are_rows && t->weight_sums.x;
}

// For the sums along a line. It also adds a link to the chains over rows that give elementwise weights' gradients.
INLINE factors line_factors(const norm_tile *t, variant v, const line_terms *line, position at) {
    if (v.step == REDUCE) {
        const vec x = load(t, v, NORM_X, at), d = in_frame(x, (frame){line->scale, line->shift});
        return v.unframed ? (factors){x, x} : factors_of(d, d, at);
    }
    const factors f = weight_factors(t, v, line, at);
    if (sums_chains(t, v)) store_pair(t->weight_sums, at.column, add_factors(load_pair(t->weight_sums, at.column), f));
    return weighted(t, v, line, at, f);
}

// y or dx. The residual's gradient is stored on the way.
INLINE vec result_at(const norm_tile *t, variant v, const line_terms *line, position at) {
    const vec standard = standardised(t, v, line, at);
    if (v.step == NORMALISE) {
        const vec z = before_activation(t, v, line, at, standard);
        return zero_padding(t, v, line, activates(t, v) ? map_activation(t->activation, v, false, z) : z);
    }
    const vec g = gradient(t, v, line, at, standard), scaled = g * weight_at(t, v, line, at);
    vec dx = !v.elementwise && t->fixed_statistics
                 ? scaled * line->rstd
                 : standardise_gradient(scaled, standard, line->rstd, line->mean_gradient, line->mean_dy_xhat);
    if (has_extra(t, v, NORM_DSUM)) dx += load(t, v, NORM_DSUM, at);
    if (has_extra(t, v, NORM_DRESIDUAL))
        store_typed(v.type, address_of(t, v, NORM_DRESIDUAL, at), at.count,
                    v.elementwise ? dx : zero_padding(t, v, line, g));
    return zero_padding(t, v, line, dx);
}

INLINE bool has_result(const norm_tile *t, variant v) { return v.usual || t->operand[NORM_RESULT].data; }

INLINE void write_vector(const norm_tile *t, variant v, const line_terms *line, position at) {
    const vec result = result_at(t, v, line, at);
    if (has_result(t, v)) store_typed(v.type, address_of(t, v, NORM_RESULT, at), at.count, result);
}

INLINE void write_pair(const norm_tile *t, variant v, const line_terms *low, const line_terms *high, position at) {
    const vec first = result_at(t, v, low, at),
              second = result_at(t, v, high, (position){at.row, at.column + LANES, LANES});
    if (has_result(t, v)) store_typed_pair(v.type, address_of(t, v, NORM_RESULT, at), first, second, t->stream);
}

// From a column to the end of a row that is a line.
INLINE void write_rest_of_row(const norm_tile *t, variant v, const line_terms *line, int64_t row, int64_t column) {
    for (; column + PAIR <= t->columns; column += PAIR) {
        OPAQUE(column);
        prefetch_inputs(t, v, (position){row, column, LANES});
        write_pair(t, v, line, line, (position){row, column, LANES});
    }
    for (; column < t->columns; column += LANES) {
        OPAQUE(column);
        write_vector(t, v, line, (position){row, column, lanes_left(column, t->columns)});
    }
}

// The same tile, with each SUM_LANES rows as one. The last may be short, which the caller must see to.
INLINE norm_tile with_joined_rows(const norm_tile *t) {
    norm_tile joined = *t;
    joined.rows = div_up(t->rows, SUM_LANES);
    joined.columns *= SUM_LANES;
    for (int which = 0; which < NORM_OPERANDS; which++) joined.operand[which].pitch *= SUM_LANES;
    return joined;
}

// The steps of normalisation, each written for one strip.
#pragma once

#include "cpu/kernels/norm.h"
#include "cpu/kernels/strip.h"
#include "formulas/norm.h"

typedef enum step { REDUCE, NORMALISE, REDUCE_GRADIENT, INPUT_GRADIENT } step;

// What a loop is compiled for. Everything else is a well-predicted branch, taken once a strip.
typedef struct variant {
    step step;
    isobit_type type;
    bool lines_are_rows, elementwise;
    bool usual; // The usual options, and a constant type. Whole strips then have a loop of their own.
    bool bare;  // No mean and no bias, as in the usual RMS norm.
} variant;

// Runs a statement with `type` and `usual` as constants. Unless the options are usual, one copy serves every type.
#define FOR_TYPE_OF(t, is_usual, ...)                 \
    do {                                              \
        if (!(is_usual))                              \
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
#define FOR_LAYOUT_OF(t, which, statement)              \
    if ((which) != REDUCE && (t)->elementwise) {        \
        FOR_ROWS_OR_COLUMNS(t, which, true, statement)  \
    } else {                                            \
        FOR_ROWS_OR_COLUMNS(t, which, false, statement) \
    }
#define FOR_ROWS_OR_COLUMNS(t, which, elementwise, statement)              \
    if ((t)->lines_are_rows) {                                             \
        const variant v = {which, type, true, elementwise, usual, false};  \
        statement;                                                         \
    } else {                                                               \
        const variant v = {which, type, false, elementwise, usual, false}; \
        statement;                                                         \
    }

// Where a strip lies.
typedef struct position {
    int64_t row, column;
    int count;
} position;

// What stays the same along a line. The compiler drops the members that a step does not use.
typedef struct line_terms {
    strip scale, shift; // The frame, in a reduction of x.
    strip mean, rstd, offset;
    strip mean_gradient, mean_projection;
    strip weight, bias; // Unless they are elementwise.
} line_terms;

typedef struct strip_sums {
    strip x, xy;
} strip_sums;

INLINE bool has_usual_options(const norm_tile *t) {
    const isobit_activation_kind kind = t->activation.kind;
    return !t->operand[NORM_RESIDUAL].data && !t->operand[NORM_DSUM].data && !t->operand[NORM_DRESIDUAL].data &&
           (kind == ISOBIT_IDENTITY || (!t->elementwise && (kind == ISOBIT_RELU || kind == ISOBIT_SILU)));
}

INLINE bool has_extra(const norm_tile *t, variant v, norm_operand which) { return !v.usual && t->operand[which].data; }

INLINE char *row_of(const norm_tile *t, norm_operand which, int64_t row) { return row_at(t->operand[which], row); }

INLINE strip load(const norm_tile *t, variant v, norm_operand which, position at) {
    return strip_load(v.type, row_of(t, which, at.row), at.column, at.count);
}

INLINE void store(const norm_tile *t, variant v, norm_operand which, position at, strip value) {
    const bool stream = which == NORM_RESULT && t->stream;
    strip_write(v.type, row_of(t, which, at.row), at.column, at.count, value, stream);
}

INLINE void prefetch_inputs(const norm_tile *t, variant v, position at) {
    if (!t->lookahead) return;
    strip_prefetch(v.type, row_of(t, NORM_X, at.row), at.column, t->lookahead);
    if (v.step >= REDUCE_GRADIENT) strip_prefetch(v.type, row_of(t, NORM_DY, at.row), at.column, t->lookahead);
}

INLINE strip splat_at(const void *array, int64_t index) {
    float value;
    memcpy(&value, (const char *)array + index * sizeof value, sizeof value);
    return strip_splat(value);
}

INLINE strip of_line(const float *array, variant v, position at) {
    return v.lines_are_rows ? strip_splat(array[at.row]) : padded_load(array, at.column);
}

INLINE strip of_length(const void *array, variant v, position at) {
    return v.lines_are_rows ? strip_load(ISOBIT_F32, array, at.column, at.count) : splat_at(array, at.row);
}

INLINE line_terms terms_at(const norm_tile *t, variant v, position at) {
    if (v.step == REDUCE)
        return (line_terms){.scale = of_line(t->lines.scale, v, at), .shift = of_line(t->lines.shift, v, at)};
    line_terms line = {.rstd = of_line(t->lines.rstd, v, at), .offset = of_line(t->lines.offset, v, at)};
    line.mean = v.bare ? strip_splat(0.0f) : of_line(t->lines.mean, v, at);
    line.mean_gradient = v.bare ? strip_splat(0.0f) : of_line(t->mean_gradient, v, at);
    line.mean_projection = of_line(t->mean_projection, v, at);
    if (v.elementwise) return line;
    line.weight = of_line(t->weight, v, at);
    line.bias = of_line(t->bias, v, at);
    return line;
}

INLINE strip weight_at(const norm_tile *t, variant v, const line_terms *line, position at) {
    return v.elementwise ? of_length(t->weight, v, at) : line->weight;
}

INLINE strip standardised(const norm_tile *t, variant v, const line_terms *line, position at) {
    strip x = load(t, v, NORM_X, at);
    EACH_PART (p) x.part[p] = standardise(x.part[p], line->mean.part[p], line->rstd.part[p], line->offset.part[p]);
    return x;
}

INLINE strip bias_at(const norm_tile *t, variant v, const line_terms *line, position at) {
    return v.bare ? strip_splat(-0.0f) : v.elementwise ? of_length(t->bias, v, at) : line->bias;
}

INLINE strip before_activation(const norm_tile *t, variant v, const line_terms *line, position at, strip standard) {
    const strip z = strip_fma(standard, weight_at(t, v, line, at), bias_at(t, v, line, at));
    return has_extra(t, v, NORM_RESIDUAL) ? strip_add(z, load(t, v, NORM_RESIDUAL, at)) : z;
}

INLINE strip map_kind(isobit_activation_kind kind, float alpha, bool slope, strip z) {
    const isobit_activation f = {kind, alpha, 0.0f};
    EACH_PART (p) z.part[p] = slope ? activation_slope(f, z.part[p], z.part[p]) : activate(f, z.part[p]);
    return z;
}

// SiLU and GELU are long, so all but the usual loops share one copy.
void FOR_TARGET(map_smooth)(isobit_activation_kind kind, bool slope, strip *z);

INLINE bool activates(const norm_tile *t, variant v) {
    return !(v.usual && v.elementwise) && t->activation.kind != ISOBIT_IDENTITY;
}

// The activation of z, or its slope there.
INLINE strip map_activation(isobit_activation f, variant v, bool slope, strip z) {
    if (f.kind == ISOBIT_RELU) return map_kind(ISOBIT_RELU, 0, slope, z);
    if (v.usual) return map_kind(ISOBIT_SILU, 0, slope, z);
    if (f.kind == ISOBIT_LEAKY_RELU) return map_kind(ISOBIT_LEAKY_RELU, f.alpha, slope, z);
    strip mapped = z;
    FOR_TARGET(map_smooth)(f.kind, slope, &mapped);
    return mapped;
}

// dy, taken back through the activation.
INLINE strip gradient(const norm_tile *t, variant v, const line_terms *line, position at, strip standard) {
    if (!activates(t, v)) return load(t, v, NORM_DY, at);
    const strip slope = map_activation(t->activation, v, true, before_activation(t, v, line, at, standard));
    return strip_multiply(load(t, v, NORM_DY, at), slope);
}

INLINE void add_terms(strip_sums *sums, strip value, strip other, int count) {
    value = strip_first(value, count);
    sums->x = strip_add(sums->x, value);
    sums->xy = strip_fma(value, strip_first(other, count), sums->xy);
}

// Compilers drop an addition to −0. The lanes that leaves go to start from +0, so the sign of a zero leaf is lost
// anyway.
INLINE strip_sums empty_leaves(void) { return (strip_sums){strip_splat(-0.0f), strip_splat(-0.0f)}; }

// The next link of the chains over rows that give an elementwise weight's gradients.
INLINE void add_to_weight_sums(const norm_tile *t, position at, strip g, strip standard) {
    sum_arrays here = sums_from(t->weight_sums, at.column);
    OPAQUE(here.x);
    OPAQUE(here.xy);
    strip_sums sums = {padded_load(here.x, 0), padded_load(here.xy, 0)};
    add_terms(&sums, g, standard, at.count);
    padded_store(here.x, 0, sums.x);
    padded_store(here.xy, 0, sums.xy);
}

// A line with one weight sums g and g·x̂, which are that weight's gradients, and applies the weight afterwards. A line
// with many has them inside its sums.
INLINE void add_gradients(const norm_tile *t, variant v, const line_terms *line, position at, strip_sums *leaves) {
    const strip standard = standardised(t, v, line, at), g = gradient(t, v, line, at, standard);
    add_terms(leaves, v.elementwise ? strip_multiply(g, weight_at(t, v, line, at)) : g, standard, at.count);
    if (v.elementwise && v.lines_are_rows && t->weight_sums.x) add_to_weight_sums(t, at, g, standard);
}

INLINE void add_to_leaves(const norm_tile *t, variant v, const line_terms *line, position at, strip_sums *leaves) {
    if (v.step == REDUCE_GRADIENT) {
        add_gradients(t, v, line, at, leaves);
        return;
    }
    const strip d = strip_fma(load(t, v, NORM_X, at), line->scale, line->shift);
    add_terms(leaves, d, d, at.count);
}

INLINE void write_y(const norm_tile *t, variant v, const line_terms *line, position at) {
    const strip z = before_activation(t, v, line, at, standardised(t, v, line, at));
    store(t, v, NORM_RESULT, at, activates(t, v) ? map_activation(t->activation, v, false, z) : z);
}

INLINE void write_dx(const norm_tile *t, variant v, const line_terms *line, position at) {
    const strip standard = standardised(t, v, line, at), g = gradient(t, v, line, at, standard);
    strip dx = strip_multiply(g, weight_at(t, v, line, at));
    if (!v.elementwise && t->fixed_statistics) {
        dx = strip_multiply(dx, line->rstd);
    } else {
        EACH_PART (p)
            dx.part[p] = standardise_gradient(dx.part[p], standard.part[p], line->rstd.part[p],
                                              line->mean_gradient.part[p], line->mean_projection.part[p]);
    }
    if (has_extra(t, v, NORM_DSUM)) dx = strip_add(dx, load(t, v, NORM_DSUM, at));
    if (has_extra(t, v, NORM_DRESIDUAL)) store(t, v, NORM_DRESIDUAL, at, v.elementwise ? dx : g);
    if (v.usual || has_extra(t, v, NORM_RESULT)) store(t, v, NORM_RESULT, at, dx);
}

INLINE void write_result(const norm_tile *t, variant v, const line_terms *line, position at) {
    if (v.step == NORMALISE) {
        write_y(t, v, line, at);
    } else {
        write_dx(t, v, line, at);
    }
}

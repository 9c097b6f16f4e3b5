// The steps of normalisation, each written for one strip.
#pragma once

#include "cpu/kernels/norm.h"
#include "cpu/kernels/strip.h"
#include "formulas/norm.h"

typedef enum step { MOMENTS, APPLY, GRADIENT_SUMS, GRADIENT_APPLY } step;

// What a loop is compiled for. Everything else is a well-predicted branch, taken once a strip.
typedef struct variant {
    step step;
    isobit_type type;
    bool lines_are_rows, elementwise;
    bool usual; // Whole strips, and the usual options. Otherwise one loop serves every type.
    bool bare;  // No mean and no bias, as in the usual RMS norm.
} variant;

// Where a strip lies.
typedef struct spot {
    int64_t row, column;
    int count;
} spot;

// What stays the same along a line. The compiler drops the members that a step does not use.
typedef struct line_terms {
    strip mean, scale, shift;
    strip mean_gradient, mean_projection;
    strip weight, bias; // Unless they are elementwise.
} line_terms;

typedef struct strip_sums {
    strip plain, product;
} strip_sums;

INLINE bool has_usual_options(const norm_tile *t) {
    const isobit_activation_kind kind = t->activation.kind;
    return !t->operand[NORM_RESIDUAL].data && !t->operand[NORM_DSUM].data && !t->operand[NORM_DRESIDUAL].data &&
           (kind == ISOBIT_IDENTITY || (!t->elementwise && (kind == ISOBIT_RELU || kind == ISOBIT_SILU)));
}

INLINE bool has_extra(const norm_tile *t, variant v, norm_operand which) { return !v.usual && t->operand[which].data; }

INLINE char *row_of(const norm_tile *t, norm_operand which, int64_t row) { return row_at(t->operand[which], row); }

INLINE strip load(const norm_tile *t, variant v, norm_operand which, spot s) {
    return strip_load(v.type, row_of(t, which, s.row), s.column, s.count);
}

INLINE void store(const norm_tile *t, variant v, norm_operand which, spot s, strip value) {
    const bool stream = which == NORM_RESULT && t->stream;
    strip_write(v.type, row_of(t, which, s.row), s.column, s.count, value, stream);
}

INLINE void fetch_ahead(const norm_tile *t, variant v, spot s) {
    if (!t->lookahead) return;
    strip_fetch(v.type, row_of(t, NORM_X, s.row), s.column, t->lookahead);
    if (v.step >= GRADIENT_SUMS) strip_fetch(v.type, row_of(t, NORM_DY, s.row), s.column, t->lookahead);
}

INLINE strip splat_at(const void *array, int64_t index) {
    float value;
    memcpy(&value, (const char *)array + index * sizeof value, sizeof value);
    return strip_splat(value);
}

INLINE strip of_line(const float *array, variant v, spot s) {
    return v.lines_are_rows ? strip_splat(array[s.row]) : padded_load(array, s.column);
}

INLINE strip of_depth(const void *array, variant v, spot s) {
    return v.lines_are_rows ? strip_load(ISOBIT_F32, array, s.column, s.count) : splat_at(array, s.row);
}

INLINE line_terms terms_at(const norm_tile *t, variant v, spot s) {
    line_terms line = {.scale = of_line(t->scale, v, s), .shift = of_line(t->shift, v, s)};
    if (v.step == MOMENTS) return line;
    line.mean = v.bare ? strip_splat(0.0f) : of_line(t->mean, v, s);
    line.mean_gradient = v.bare ? strip_splat(0.0f) : of_line(t->mean_gradient, v, s);
    line.mean_projection = of_line(t->mean_projection, v, s);
    if (v.elementwise) return line;
    line.weight = of_line(t->weight, v, s);
    line.bias = of_line(t->bias, v, s);
    return line;
}

INLINE strip weight_at(const norm_tile *t, variant v, const line_terms *line, spot s) {
    return v.elementwise ? of_depth(t->weight, v, s) : line->weight;
}

INLINE strip standardised(const norm_tile *t, variant v, const line_terms *line, spot s) {
    strip x = load(t, v, NORM_X, s);
    EACH_PART (p) x.part[p] = standardise(x.part[p], line->mean.part[p], line->scale.part[p], line->shift.part[p]);
    return x;
}

INLINE strip bias_at(const norm_tile *t, variant v, const line_terms *line, spot s) {
    return v.bare ? strip_splat(-0.0f) : v.elementwise ? of_depth(t->bias, v, s) : line->bias;
}

INLINE strip before_activation(const norm_tile *t, variant v, const line_terms *line, spot s, strip standard) {
    const strip z = strip_fma(standard, weight_at(t, v, line, s), bias_at(t, v, line, s));
    return has_extra(t, v, NORM_RESIDUAL) ? strip_add(z, load(t, v, NORM_RESIDUAL, s)) : z;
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
INLINE strip gradient(const norm_tile *t, variant v, const line_terms *line, spot s, strip standard) {
    if (!activates(t, v)) return load(t, v, NORM_DY, s);
    const strip slope = map_activation(t->activation, v, true, before_activation(t, v, line, s, standard));
    return strip_multiply(load(t, v, NORM_DY, s), slope);
}

INLINE void add_terms(strip_sums *sums, strip value, strip other, int count) {
    value = strip_first(value, count);
    sums->plain = strip_add(sums->plain, value);
    sums->product = strip_fma(value, strip_first(other, count), sums->product);
}

INLINE strip_sums load_sums(tile_sums from, int64_t column) {
    return (strip_sums){padded_load(from.plain, column), padded_load(from.product, column)};
}

INLINE void store_sums(tile_sums to, int64_t column, strip_sums sums) {
    padded_store(to.plain, column, sums.plain);
    padded_store(to.product, column, sums.product);
}

INLINE void add_to_columns(tile_sums columns, spot s, strip value, strip other) {
    tile_sums here = {columns.plain + s.column, columns.product + s.column};
    OPAQUE(here.plain);
    OPAQUE(here.product);
    strip_sums sums = load_sums(here, 0);
    add_terms(&sums, value, other, s.count);
    store_sums(here, 0, sums);
}

INLINE void add_moments(const norm_tile *t, variant v, const line_terms *line, spot s, strip_sums *sums) {
    const strip deviation = strip_fma(load(t, v, NORM_X, s), line->scale, line->shift);
    add_terms(sums, deviation, deviation, s.count);
}

// Sums of g and g·x̂ for each weight are that weight's gradients. A line with one weight can apply it to its sums
// afterwards; a line with many needs sums of its own, with the weights inside. Then `sums` are the row's.
INLINE void add_gradients(const norm_tile *t, variant v, const line_terms *line, spot s, strip_sums *sums) {
    const strip standard = standardised(t, v, line, s), g = gradient(t, v, line, s, standard);
    const strip weighted = strip_multiply(g, weight_at(t, v, line, s));
    add_terms(sums, v.elementwise && v.lines_are_rows ? weighted : g, standard, s.count);
    if (!v.elementwise) return;
    if (!v.lines_are_rows) {
        add_to_columns(t->line_sums, s, weighted, standard);
    } else if (t->depth_sums.plain) {
        add_to_columns(t->depth_sums, s, g, standard);
    }
}

INLINE void write_y(const norm_tile *t, variant v, const line_terms *line, spot s) {
    const strip z = before_activation(t, v, line, s, standardised(t, v, line, s));
    store(t, v, NORM_RESULT, s, activates(t, v) ? map_activation(t->activation, v, false, z) : z);
}

INLINE void write_dx(const norm_tile *t, variant v, const line_terms *line, spot s) {
    const strip standard = standardised(t, v, line, s), g = gradient(t, v, line, s, standard);
    strip dx = strip_multiply(g, weight_at(t, v, line, s));
    if (!v.elementwise && t->fixed_statistics) {
        dx = strip_multiply(dx, line->scale);
    } else {
        EACH_PART (p)
            dx.part[p] = standardise_gradient(dx.part[p], standard.part[p], line->scale.part[p],
                                              line->mean_gradient.part[p], line->mean_projection.part[p]);
    }
    if (has_extra(t, v, NORM_DSUM)) dx = strip_add(dx, load(t, v, NORM_DSUM, s));
    if (has_extra(t, v, NORM_DRESIDUAL)) store(t, v, NORM_DRESIDUAL, s, v.elementwise ? dx : g);
    if (v.usual || has_extra(t, v, NORM_RESULT)) store(t, v, NORM_RESULT, s, dx);
}

// Each lane chains this many elements' worth of terms at most, and the blocks so made are added up afterwards.
enum { SUM_BLOCK = 32 * STRIP };

INLINE strip_sums add_block(bool first, strip_sums total, strip_sums block) {
    return first ? block : (strip_sums){strip_add(total.plain, block.plain), strip_add(total.product, block.product)};
}

INLINE strip_sums zero_sums(void) { return (strip_sums){strip_splat(0.0f), strip_splat(0.0f)}; }

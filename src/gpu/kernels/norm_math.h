// A norm's formulas, a chunk at a time.
#pragma once

#include "formulas/activation.h"
#include "formulas/norm.h"
#include "gpu/kernels/norm_access.h"

// A job's options, which a plain variant knows as constants.

INLINE bool has_addend(const norm_job *job, variant v) { return !v.plain && job->has_addend; }
INLINE bool is_elementwise(const norm_job *job, variant v) { return !v.plain && job->elementwise; }

INLINE isobit_activation activation_of(const norm_job *job, variant v) {
    const isobit_activation known = {v.activation, 0.0f, 0.0f};
    return v.plain ? known : job->activation;
}

INLINE variant made_plain(variant v, isobit_activation_kind activation) {
    v.plain = true;
    v.activation = activation;
    return v;
}

// Calls loop(job, v, ...), in a copy without branches if the options are common ones. A kernel that keeps up with
// memory has some twenty instructions for each element, and asking about options takes a third of them.
#ifdef COMPILED_ON_DEMAND // Then the variant is the plain one already, if it can be.
#define WITH_OPTIONS_FIXED(loop, job, v, ...) loop(job, v, __VA_ARGS__)
#else
#define WITH_OPTIONS_FIXED(loop, job, v, ...)                                                   \
    (is_plain(job, v, ISOBIT_IDENTITY) ? loop(job, made_plain(v, ISOBIT_IDENTITY), __VA_ARGS__) \
     : is_plain(job, v, ISOBIT_RELU)   ? loop(job, made_plain(v, ISOBIT_RELU), __VA_ARGS__)     \
     : is_plain(job, v, ISOBIT_SILU)   ? loop(job, made_plain(v, ISOBIT_SILU), __VA_ARGS__)     \
                                       : loop(job, v, __VA_ARGS__))
#endif

// Arithmetic.

INLINE float standardised(float x, statistics s) { return standardise(x, s.mean, s.rstd, -s.remainder * s.rstd); }

INLINE chunk all_standardised(chunk x, statistics s) {
    EACH_LANE (lane) x.lane[lane] = standardised(x.lane[lane], s);
    return x;
}

INLINE chunk added(chunk a, chunk b) {
    EACH_LANE (lane) a.lane[lane] += b.lane[lane];
    return a;
}

INLINE chunk multiplied(chunk a, chunk b) {
    EACH_LANE (lane) a.lane[lane] *= b.lane[lane];
    return a;
}

INLINE chunk weighted(chunk x, chunk weight, chunk bias) {
    EACH_LANE (lane) x.lane[lane] = vec_fma(x.lane[lane], weight.lane[lane], bias.lane[lane]);
    return x;
}

// Adds up a chunk that lies along a line.
INLINE void add_terms(pair *sums, variant v, spot s, chunk values, chunk others) {
    EACH_LANE (lane)
        if (has_lane(v, s, lane)) add_term(sums, values.lane[lane], others.lane[lane]);
}

INLINE void add_deviations(pair *sums, variant v, spot s, chunk x, measurement m) {
    const chunk d = weighted(x, splat(m.scale), splat(m.shift));
    add_terms(sums, v, s, d, d);
}

INLINE chunk input_gradient(chunk gradient, chunk standard, statistics s, pair means) {
    EACH_LANE (lane)
        gradient.lane[lane] =
            standardise_gradient(gradient.lane[lane], standard.lane[lane], s.rstd, means.plain, means.product);
    return gradient;
}

INLINE chunk through_kind(isobit_activation_kind kind, float alpha, bool backward, chunk z, chunk dy) {
    const isobit_activation f = {kind, alpha, 0.0f};
    EACH_LANE (lane)
        z.lane[lane] =
            backward ? dy.lane[lane] * activation_slope(f, z.lane[lane], z.lane[lane]) : activate(f, z.lane[lane]);
    return z;
}

// The activation of z, or dy times its slope there. The choice is made once a chunk.
INLINE chunk through(isobit_activation f, bool backward, chunk z, chunk dy) {
    if (f.kind == ISOBIT_IDENTITY) return backward ? dy : z;
    if (f.kind == ISOBIT_RELU) return through_kind(ISOBIT_RELU, 0.0f, backward, z, dy);
    if (f.kind == ISOBIT_SILU) return through_kind(ISOBIT_SILU, 0.0f, backward, z, dy);
    if (f.kind == ISOBIT_GELU) return through_kind(ISOBIT_GELU, 0.0f, backward, z, dy);
    return through_kind(ISOBIT_LEAKY_RELU, f.alpha, backward, z, dy);
}

INLINE chunk activated(isobit_activation f, chunk z) { return through(f, false, z, z); }
INLINE chunk before_activation(isobit_activation f, chunk z, chunk dy) { return through(f, true, z, dy); }

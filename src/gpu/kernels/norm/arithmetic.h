// A norm's formulas, a chunk at a time.
#pragma once

#include "formulas/activation.h"
#include "formulas/norm.h"
#include "gpu/kernels/norm/access.h"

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
// memory has time for some twenty instructions an element, and testing the options would take a third of them.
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
    EACH_ELEMENT (e) x.value[e] = standardised(x.value[e], s);
    return x;
}

INLINE chunk added(chunk a, chunk b) {
    EACH_ELEMENT (e) a.value[e] += b.value[e];
    return a;
}

INLINE chunk multiplied(chunk a, chunk b) {
    EACH_ELEMENT (e) a.value[e] *= b.value[e];
    return a;
}

INLINE chunk weighted(chunk x, chunk weight, chunk bias) {
    EACH_ELEMENT (e) x.value[e] = vec_fma(x.value[e], weight.value[e], bias.value[e]);
    return x;
}

// Adds up a chunk that lies along a line.
INLINE void add_terms(sum_pair *sums, variant v, chunk_index s, chunk values, chunk others) {
    EACH_ELEMENT (e)
        if (has_element_at(v, s, e)) *sums = add_term(*sums, values.value[e], others.value[e]);
}

INLINE chunk input_gradient(chunk gradient, chunk standard, statistics s, sum_pair means) {
    EACH_ELEMENT (e)
        gradient.value[e] = standardise_gradient(gradient.value[e], standard.value[e], s.rstd, means.x, means.xy);
    return gradient;
}

// Gradients need not have the CPU's bits, so SiLU's takes the hardware's exp, at a quarter of the cost.
INLINE float slope_of(isobit_activation f, float z) {
    if (f.kind != ISOBIT_SILU) return activation_slope(f, z, z);
    return silu_slope_given(z, hardware_reciprocal(1.0f + hardware_exp(-z)));
}

INLINE chunk through_kind(isobit_activation_kind kind, float alpha, bool backward, chunk z, chunk dy) {
    const isobit_activation f = {kind, alpha, 0.0f};
    EACH_ELEMENT (e) z.value[e] = backward ? dy.value[e] * slope_of(f, z.value[e]) : activate(f, z.value[e]);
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

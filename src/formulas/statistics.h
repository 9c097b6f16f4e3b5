// From f32 sums to a mean and an rstd that are accurate for any offset and magnitude.
//
// One pass over a group sums d and d², where d = x·scale + shift. That scale and shift are the *frame*. The first frame
// suits ordinary data. If the sums cancelled, overflowed or underflowed, they point to a better one, and the pass is
// repeated. So centred data costs one pass, and any data is accurate.
#pragma once

#include "core/compiler.h"
#include "formulas/order.h"
#include "formulas/vec.h"

// Sums or means of a value, and of that value times another. The alignment lets a GPU move a pair in one access.
typedef struct ALIGNED(8) sum_pair {
    vec x, xy;
} sum_pair;

typedef struct frame {
    vec scale, shift; // The scale is a power of two.
} frame;

// `root` is the square root, which stays within f32's range where eps itself may not.
typedef struct epsilon {
    float value, root;
} epsilon;

#ifndef ON_GPU
static inline epsilon epsilon_from(double eps) {
    const double root = sqrt(eps);
    return (epsilon){(float)eps, root > 0 && root < 0x1p-127 ? 0x1p-127f : (float)root};
}
#endif

// `remainder` is what rounding the mean to f32 lost.
typedef struct statistics {
    vec mean, remainder, rstd;
} statistics;

FORMULA sum_pair add_pairs(sum_pair a, sum_pair b) {
    const sum_pair sum = {a.x + b.x, a.xy + b.xy};
    return sum;
}

FORMULA sum_pair add_term(sum_pair sums, vec x, vec y) {
    const sum_pair sum = {sums.x + x, vec_fma(x, y, sums.xy)};
    return sum;
}

// The pairwise sum of at least one value. It overwrites them.
FORMULA float sum_pairwise(float *values, int64_t count) {
    for (int64_t gap = 1; gap < count; gap *= 2)
        for (int64_t i = 0; i + gap < count; i += 2 * gap) values[i] += values[i + gap];
    return values[0];
}

// RMS norm is not centred: it takes its mean to be 0. So does an empty group.
FORMULA sum_pair means_of(sum_pair sums, float count, bool centred) {
    const float divisor = count > 0.0f ? count : 1.0f;
    const sum_pair means = {centred ? sums.x / divisor : vec_splat(0.0f), sums.xy / divisor};
    return means;
}

FORMULA vec in_frame(vec x, frame f) { return vec_fma(x, f.scale, f.shift); }

// Where sample j of a large group lies along its line. The golden ratio places it within the jth part. Simple fractions
// of a batch would land on the edges of its images, whose mean is often not that of the rest.
FORMULA int64_t sample_position(int j, int64_t length) {
    return (j * 65536 + (j + 1) * 40503 % 65536) * length / (GUESS_SAMPLES * 65536);
}

FORMULA bool any_lane(vec_mask mask) { return any_bit((vec_bits)mask, 1); }
FORMULA vec_mask is_below(vec x, float limit) { return x < limit; }
FORMULA vec_mask overflowed(sum_pair means) { return is_below(means.xy, INFINITY) == 0; }

// Squares that are subnormal have lost bits. That matters if there is a mean to find, or no eps to hide the loss.
FORMULA vec_mask underflowed(sum_pair means, epsilon eps) {
    return is_below(means.xy, 0x1p-100f) & ((means.x != 0.0f) | is_below(vec_splat(eps.value), 0x1p-60f));
}

// E[d²] − E[d]² loses at most one bit while E[d] is within a standard deviation of zero.
FORMULA vec_mask cancels(sum_pair means) { return 2.0f * means.x * means.x > means.xy; }

// Unless this holds, better_frame would keep the frame as it is.
FORMULA vec_mask is_doubtful(sum_pair means, epsilon eps) {
    return overflowed(means) | underflowed(means, eps) | cancels(means);
}

// The frame to measure in next, given the means in this one. It is the same frame if those will do.
FORMULA frame better_frame(frame f, sum_pair means, epsilon eps) {
    const vec_mask too_large = overflowed(means);
    const vec_mask rescales =
        (f.scale == 1.0f) & (too_large | (underflowed(means, eps) & is_below(vec_abs(f.shift), 0x1p-20f)));
    const vec scale = vec_select(too_large, vec_splat(0x1p-80f), vec_splat(0x1p60f));
    const vec rescaled = vec_select(is_below(vec_abs(f.shift), INFINITY), f.shift * scale, vec_splat(0.0f));
    const vec centred = vec_select(cancels(means) & (too_large == 0), f.shift - means.x, f.shift);
    const frame better = {vec_select(rescales, scale, f.scale), vec_select(rescales, rescaled, centred)};
    return better;
}

FORMULA vec_mask frames_differ(frame a, frame b) {
    return ((as_bits(a.scale) ^ as_bits(b.scale)) | (as_bits(a.shift) ^ as_bits(b.shift))) != 0U;
}

FORMULA vec inverse_scale(frame f) { return as_vec(0x7F000000U - as_bits(f.scale)); }

// Of d, and so still in the frame's scale.
FORMULA vec frame_variance(sum_pair means) { return at_least(vec_fma(-means.x, means.x, means.xy), 0.0f); }

FORMULA vec variance_of(frame f, sum_pair means) { return frame_variance(means) * inverse_scale(f) * inverse_scale(f); }
FORMULA vec deviation_of(frame f, sum_pair means) { return vec_sqrt(frame_variance(means)) * inverse_scale(f); }

FORMULA vec_mask is_normal(vec x) { return (x >= 0x1p-126f) & (x < INFINITY); }

// A Newton step takes back the four roundings of the estimate, since fmas give its residual almost exactly. A large
// residual can only come from a constant group, whose variance is all rounding error.
FORMULA vec plain_rstd(sum_pair means, vec variance, epsilon eps) {
    const vec estimate = 1.0f / vec_sqrt(variance + eps.value), product = means.xy * estimate;
    const vec small_terms = vec_fma(-means.x, means.x, vec_splat(eps.value));
    const vec rest = vec_fma(small_terms, estimate, vec_fma(means.xy, estimate, -product));
    const vec residual = vec_fma(-rest, estimate, vec_fma(-product, estimate, vec_splat(1.0f)));
    return vec_select(is_below(vec_abs(residual), 0x1p-20f), vec_fma(0.5f * estimate, residual, estimate), estimate);
}

// 1 / hypot(deviation, eps.root), for where the variance or eps is beyond f32's range. With any eps it is finite, so
// that a constant group gives zero and not NaN.
FORMULA vec extreme_rstd(vec deviation, epsilon eps) {
    const vec larger = at_least(deviation, eps.root), smaller = at_most(deviation, eps.root), ratio = smaller / larger;
    const vec rstd = 1.0f / at_least(larger, 0x1p-127f) / vec_sqrt(vec_fma(ratio, ratio, vec_splat(1.0f)));
    return vec_select(larger == 0.0f, vec_splat(INFINITY), rstd);
}

FORMULA vec rstd_of(frame f, sum_pair means, vec variance, epsilon eps) {
    const vec rstd = plain_rstd(means, variance, eps);
    const vec_mask is_plain = (f.scale == 1.0f) & is_normal(variance + eps.value);
    if (LIKELY(!any_lane(is_plain == 0))) return rstd;
    return vec_select(is_plain, rstd, extreme_rstd(vec_sqrt(variance) * inverse_scale(f), eps));
}

FORMULA statistics finalise(frame f, sum_pair means, epsilon eps) {
    // Knuth's two-sum: the rounded sum, and exactly what the rounding lost.
    const vec mean = means.x - f.shift, measured_part = mean + f.shift, shift_part = measured_part - mean;
    const vec remainder = (means.x - measured_part) - (f.shift - shift_part);
    const statistics found = {mean * inverse_scale(f), remainder * inverse_scale(f),
                              rstd_of(f, means, frame_variance(means), eps)};
    return found;
}

// From a batch norm's running mean and variance.
FORMULA statistics given_statistics(vec mean, vec variance, epsilon eps) {
    const frame plain = {vec_splat(1.0f), vec_splat(0.0f)};
    const sum_pair centred = {vec_splat(0.0f), variance};
    const statistics given = {mean, vec_splat(0.0f), rstd_of(plain, centred, variance, eps)};
    return given;
}

// `keep` is 1 − momentum.
FORMULA vec update_running(vec running, float keep, vec measured, float momentum) {
    return vec_fma(measured, vec_splat(momentum), running * keep);
}

FORMULA float bessel_factor(float count, bool unbiased) {
    return unbiased && count > 1.0f ? count / (count - 1.0f) : 1.0f;
}

// Adds a part of a group, whose own moments are known, to the group's means. `fraction` is its count over the group's.
FORMULA sum_pair add_moments(sum_pair means, frame f, vec mean, vec remainder, vec deviation, vec fraction) {
    const vec d = vec_fma(remainder, f.scale, in_frame(mean, f)), spread = deviation * f.scale;
    const sum_pair sum = {vec_fma(fraction, d, means.x), vec_fma(fraction, vec_fma(d, d, spread * spread), means.xy)};
    return sum;
}

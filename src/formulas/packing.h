// What packing computes from single weights.
#pragma once

#include "formulas/vec.h"

#include <isobit/constants.h>

// For int8 the value is a scale. Otherwise it is a weight, which must not become infinite by being rounded.
FORMULA bool is_packable(isobit_type precision, float value) {
    if (precision == ISOBIT_I8) return value >= 0x1p-126f && value < INFINITY;
    return !(fabsf(value) >= (precision == ISOBIT_F16 ? 65520.0f : 0x1.ffp127f) && fabsf(value) < INFINITY);
}

// Callers give the inverse of a scale: integer = weight · inverse. A bad one that was not checked spoils its output.
FORMULA float given_scale(float inverse) { return is_packable(ISOBIT_I8, inverse) ? 1.0f / inverse : NAN; }

FORMULA float quantise_weight(float weight, float balance, float inverse_scale) {
    return at_most(at_least(rintf(weight / balance * inverse_scale), -127.0f), 127.0f);
}

// Balancing. int8 gives each row of inputs one scale, which would round a small feature to zero, however large its
// weights. So each input is first multiplied by the typical size of its weights, and those are divided by it.
//
// That size must not be set by a few outputs whose weights are all large. Three passes of Sinkhorn's iteration find it.
// Each is a mean of magnitudes, summed in the order of the weights, and divided by the result of the pass before: one
// for each input, one for each output, and one for each input again.
FORMULA float add_magnitude(float sum, float weight, float divisor) {
    return fabsf(weight) < INFINITY ? sum + fabsf(weight) / divisor : sum;
}

// The bounds keep it usable as a divisor, and keep its product with a state from being subnormal.
FORMULA float mean_magnitude(float sum, int64_t count) {
    return at_most(at_least(count ? sum / (float)count : 0.0f, 0x1p-64f), 0x1p64f);
}

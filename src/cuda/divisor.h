// Division by a number that planning knows, as a multiplication and a shift (Granlund and Montgomery, 1994). A GPU has
// no instruction to divide integers, and takes some twenty.
#pragma once

#include "core/compiler.h"
#include "core/integers.h"

typedef struct fast_divisor {
    uint32_t value, multiplier;
    int shift;
} fast_divisor;

// From 1 to 2³¹.
static inline fast_divisor divisor_of(int64_t value) {
    const int shift = ceil_log2(value);
    const uint64_t excess = ((uint64_t)1 << shift) - (uint64_t)value;
    const fast_divisor divisor = {(uint32_t)value, (uint32_t)((excess << 32) / (uint64_t)value + 1), shift};
    return divisor;
}

// Exact for any dividend under 2³¹.
static inline HOST_DEVICE uint32_t divided(uint32_t dividend, fast_divisor by) {
    return ((uint32_t)((uint64_t)dividend * by.multiplier >> 32) + dividend) >> by.shift;
}

static inline HOST_DEVICE uint32_t modulo(uint32_t dividend, fast_divisor by) {
    return dividend - divided(dividend, by) * by.value;
}

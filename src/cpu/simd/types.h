// The vector types, once a target has set LANES, and the operations that need no intrinsics.
#pragma once

#include "core/compiler.h"

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

// Kernels are written once with their options as arguments, and specialised by inlining with constants. Clang is told
// so by a flag instead: given the attribute, it expands every dead branch first, and takes fifteen times as long.
#if defined(__clang__) || defined(KEPT_SMALL)
#define INLINE static inline
#else
#define INLINE static inline ALWAYS_INLINE
#endif
#define FORMULA INLINE

#ifdef KEPT_SMALL
#define UNROLL
#else
#define UNROLL UNROLL_FULLY
#endif

// How many of f32, bf16 and f16 have loops of their own. The others share the loop for rare options.
#ifndef INLINED_TYPES
#define INLINED_TYPES 3
#endif

#define EACH_LANE(lane) for (int lane = 0; lane < LANES; lane++)

typedef float vec VECTOR_OF_BYTES(4 * LANES);
typedef uint32_t vec_bits VECTOR_OF_BYTES(4 * LANES);
typedef int32_t vec_mask VECTOR_OF_BYTES(4 * LANES);
typedef uint16_t vec_half VECTOR_OF_BYTES(2 * LANES);

typedef struct vec_pair {
    vec low, high;
} vec_pair;

INLINE vec_bits as_bits(vec x) { return (vec_bits)x; }
INLINE vec as_vec(vec_bits bits) { return (vec)bits; }
INLINE vec_bits bits_splat(uint32_t x) { return x + (vec_bits){0}; }
INLINE vec vec_splat(float x) { return x - (vec){0}; } // Adding zero would lose the sign of −0.
INLINE vec vec_from_signed(vec_bits x) { return CONVERT_VECTOR((vec_mask)x, vec); }
INLINE vec vec_abs(vec x) { return as_vec(as_bits(x) & 0x7FFFFFFFU); }

INLINE vec_bits bits_select(vec_mask mask, vec_bits yes, vec_bits no) {
#ifdef BLEND
    return BLEND(mask, yes, no);
#else
    return ((vec_bits)mask & yes) | (~(vec_bits)mask & no);
#endif
}

INLINE vec vec_select(vec_mask mask, vec yes, vec no) { return as_vec(bits_select(mask, as_bits(yes), as_bits(no))); }

INLINE vec_mask lane_numbers(void) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    vec_mask lanes;
    memcpy(&lanes, numbers, sizeof lanes);
    return lanes;
}

INLINE vec_mask lanes_below(int count) { return lane_numbers() < count; }

INLINE vec vec_load(const void *from) {
    vec x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE void vec_store(void *to, vec x) { memcpy(to, &x, sizeof x); }

INLINE vec_half half_load(const void *from) {
    vec_half x;
    memcpy(&x, from, sizeof x);
    return x;
}

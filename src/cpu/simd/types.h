// The vector types, once a target has set LANES, and the operations that need no intrinsics.
#pragma once

#include "cpu/simd/unrolling.h"

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef float vec VECTOR_OF_BYTES(4 * LANES);
typedef uint32_t vec_bits VECTOR_OF_BYTES(4 * LANES);
typedef int32_t vec_mask VECTOR_OF_BYTES(4 * LANES);
typedef uint16_t vec_half VECTOR_OF_BYTES(2 * LANES);
typedef uint8_t vec_bytes VECTOR_OF_BYTES(LANES);

#include "cpu/simd/memory.h"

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

// Zero where the mask does not hold.
INLINE vec_bits bits_where(vec_mask mask, vec_bits x) { return (vec_bits)mask & x; }

INLINE vec_mask lane_numbers(void) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    vec_mask lanes;
    memcpy(&lanes, numbers, sizeof lanes);
    return lanes;
}

INLINE vec_mask lanes_below(int count) { return lane_numbers() < count; }

// One lane of a variable, to read or write.
#define LANE(x, lane) ((x)[lane])

// Each lane, as an integer of another width.
#define CONVERTED(x, type) CONVERT_VECTOR(x, type)

// The portable target, in plain C. It also documents what every target provides.
#pragma once

#define LANES 4

// The matrix tile: at most this many rows, and this many vectors of sums in registers.
#define TILE_ROWS 4
#define TILE_SUMS 8

// The int8 product takes this many inputs at a time, packed into 32 bits. They are signed, unless a target defines
// DOT_INPUT_OFFSET as 128.
#define DOT_SIZE 2

// How many of f32, bf16 and f16 get loops of their own; all, if this is left out.
#define INLINED_TYPES 1

// This target is the fallback, so the compiler is left to inline and unroll as little as it likes.
#define KEPT_SMALL

#include "cpu/simd/types.h"
#include "formulas/rounding.h"

// Whether arithmetic may take many times as long on a subnormal, as it does on Intel's processors.
INLINE bool subnormals_are_slow(void) { return true; }

INLINE vec vec_fma(vec a, vec b, vec c) {
    EACH_LANE (lane) c[lane] = fmaf(a[lane], b[lane], c[lane]);
    return c;
}

INLINE vec vec_sqrt(vec x) {
    EACH_LANE (lane) x[lane] = sqrtf(x[lane]);
    return x;
}

INLINE vec vec_floor(vec x) {
    EACH_LANE (lane) x[lane] = floorf(x[lane]);
    return x;
}

INLINE vec vec_rint(vec x) {
    EACH_LANE (lane) x[lane] = rintf(x[lane]);
    return x;
}

// Both leave x as it is unless it is beyond the limit, so a NaN or a zero's sign gets through.
INLINE vec at_most(vec x, float limit) { return vec_select(limit < x, vec_splat(limit), x); }
INLINE vec at_least(vec x, float limit) { return vec_select(limit > x, vec_splat(limit), x); }

// Whether any lane has any of these bits set.
INLINE bool any_bit(vec_bits x, uint32_t bits) {
    uint32_t all = 0;
    EACH_LANE (lane) all |= x[lane];
    return all & bits;
}

// table[index] in each lane, for an index under 8.
INLINE vec_bits bits_lookup(const uint32_t table[8], vec_bits index) {
    EACH_LANE (lane) index[lane] = table[index[lane]];
    return index;
}

// a₀, b₀, a₁, b₁, … across two vectors.
INLINE vec_pair vec_zip(vec a, vec b) { return (vec_pair){{a[0], b[0], a[1], b[1]}, {a[2], b[2], a[3], b[3]}}; }

INLINE vec vec_from_bf16(vec_half x) { return widen_bf16(CONVERT_VECTOR(x, vec_bits)); }
INLINE vec vec_from_f16(vec_half x) { return widen_f16(CONVERT_VECTOR(x, vec_bits)); }

INLINE vec pack_halves(vec_bits low, vec_bits high) {
    const vec_half halves[2] = {CONVERT_VECTOR(low, vec_half), CONVERT_VECTOR(high, vec_half)};
    return vec_load(halves);
}

// Two vectors of floats round to one vector's worth of bytes. A quiet NaN gives some NaN.
INLINE vec pair_to_bf16(vec low, vec high) { return pack_halves(round_to_bf16(low), round_to_bf16(high)); }
INLINE vec pair_to_f16(vec low, vec high) { return pack_halves(round_to_f16(low), round_to_f16(high)); }

// The first `bytes` bytes, an even number up to a vector's. No others are touched, and they load as zero.
INLINE vec vec_load_bytes(const char *from, int bytes) {
    vec x = {0};
    if (bytes == sizeof x) return vec_load(from);
    memcpy(&x, from, (size_t)bytes);
    return x;
}

INLINE void vec_store_bytes(char *to, vec x, int bytes) {
    if (bytes == sizeof x) {
        vec_store(to, x);
    } else {
        memcpy(to, &x, (size_t)bytes);
    }
}

// A store that may bypass the cache, to an address aligned to 16. A fence must follow before the task ends.
INLINE void vec_stream(char *to, vec x) { vec_store(to, x); }
INLINE void stream_fence(void) {}

// Loads DOT_SIZE int8 weights for each lane, in whatever form vec_dot likes.
INLINE vec_bits dot_load(const char *from) {
    vec_bits weights;
    int8_t bytes[LANES][DOT_SIZE];
    memcpy(bytes, from, sizeof bytes);
    EACH_LANE (lane) weights[lane] = (uint16_t)bytes[lane][0] | (uint32_t)bytes[lane][1] << 16;
    return weights;
}

// Adds, in each lane and exactly, the dot product of its weights and its signed inputs.
INLINE vec_bits vec_dot(vec_bits weights, vec_bits inputs, vec_bits sums) {
    const vec_mask low = ((vec_mask)(weights << 16) >> 16) * ((vec_mask)(inputs << 16) >> 16);
    return sums + (vec_bits)(low + ((vec_mask)weights >> 16) * ((vec_mask)inputs >> 16));
}

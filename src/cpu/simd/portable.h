// The portable target, whose vector is one float, so that the kernels are plain C. It also documents what every target
// provides, beside the arithmetic of formulas/scalar.h.
#pragma once

#define LANES 1

// The matrix tile: this many rows, and this many vectors of sums in registers.
#if defined(INT8_TILE) && !defined(__LP64__)
#define TILE_ROWS 2
#define TILE_SUMS 4
#else
#define TILE_ROWS 4
#define TILE_SUMS 16
#endif

// A target defines SCALAR_OPERANDS if its multiply-adds can take one factor from a scalar register.

// The int8 product takes this many inputs at a time, packed into 32 bits. They are signed, unless a target defines
// DOT_INPUT_OFFSET as 128.
#define DOT_SIZE 1

// How many of f32, bf16 and f16 get loops of their own; all, if this is left out.
#define INLINED_TYPES 1

#include "cpu/simd/unrolling.h"
#include "formulas/scalar.h"

typedef uint16_t vec_half;
typedef uint8_t vec_bytes;

#include "cpu/simd/memory.h"
#include "formulas/rounding.h"

#define LANE(x, lane) ((&(x))[lane])
#define CONVERTED(x, type) ((type)(x))

INLINE vec_bits bits_where(vec_mask mask, vec_bits x) { return mask ? x : 0; }
INLINE vec_mask lane_numbers(void) { return 0; }
INLINE vec_mask lanes_below(int count) { return count > 0; }

// Whether arithmetic may take many times as long on a subnormal, as it does on Intel's processors.
INLINE bool subnormals_are_slow(void) { return true; }

// a₀, b₀, a₁, b₁, … across two vectors.
INLINE vec_pair vec_zip(vec a, vec b) { return (vec_pair){a, b}; }

// A target may define HAS_TRANSPOSE, and replace vec_transpose of kernels/shuffles.h. HAS_BIT_TEST does the
// same for zero_unless_any of kernels/matrix.c.

INLINE vec vec_from_bf16(vec_half x) { return widen_bf16(x); }
INLINE vec vec_from_f16(vec_half x) { return widen_f16(x); }

INLINE vec pack_halves(vec_bits low, vec_bits high) { return vec_load((vec_half[]){(vec_half)low, (vec_half)high}); }

// Two vectors of floats round to one vector's worth of bytes. A quiet NaN gives some NaN.
INLINE vec pair_to_bf16(vec low, vec high) { return pack_halves(round_to_bf16(low), round_to_bf16(high)); }
INLINE vec pair_to_f16(vec low, vec high) { return pack_halves(round_to_f16(low), round_to_f16(high)); }

// The first `bytes` bytes, an even number up to a vector's. No others are touched, and they load as zero.
INLINE vec vec_load_bytes(const char *from, int bytes) {
    return LIKELY(bytes == sizeof(vec)) ? vec_load(from) : pack_halves(bytes ? half_load(from) : 0, 0);
}

INLINE void vec_store_bytes(char *to, vec x, int bytes) {
    if (LIKELY(bytes == sizeof x)) vec_store(to, x);
    if (bytes == sizeof(vec_half)) memcpy(to, &x, sizeof(vec_half));
}

// A target may define HAS_BYTE_ACCESS, and replace load_bytes and store_bytes of kernels/bytes.h.

// A store that may bypass the cache, to an address aligned to 16. A fence must follow before the task ends.
INLINE void vec_stream(char *to, vec x) { vec_store(to, x); }
INLINE void stream_fence(void) {}

// Loads DOT_SIZE int8 weights for each lane, in whatever form vec_dot likes.
INLINE vec_bits dot_load(const char *from) { return (vec_bits)(int8_t)*from; }

// Adds, in each lane and exactly, the dot product of its weights and its signed inputs.
INLINE vec_bits vec_dot(vec_bits weights, vec_bits inputs, vec_bits sums) { return sums + weights * inputs; }

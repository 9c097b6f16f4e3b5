// RISC-V Vector 1.0, for Clang. portable.h says what each function does.
//
// RVV's own types have no size, so they cannot sit in a struct. These vectors are fixed, and the build compiles the
// kernels three times: for registers of exactly 128 bits, of exactly 256, and of 512 or more.
#pragma once

// Under 512 bits a vector is a pair of registers, and there are 16. Groups of four would leave too few for a cell.
#define LANES (__riscv_v_min_vlen >= 256 ? 16 : 8)
#define TILE_ROWS 6
#define TILE_SUMS (__riscv_v_min_vlen >= 512 ? 24 : 12)
#define SCALAR_OPERANDS
#define DOT_SIZE 1
#define INLINED_TYPES 2 // The base extension has no conversions for f16, and doing without takes much code.

#include "cpu/simd/types.h"
#include "formulas/rounding.h"

#include <riscv_vector.h>

typedef int16_t signed_halves VECTOR_OF_BYTES(2 * LANES);

INLINE bool any_bit(vec_bits x, uint32_t bits) { return __builtin_reduce_or((x & bits) != 0); }
INLINE bool subnormals_are_slow(void) { return false; }
INLINE vec vec_fma(vec a, vec b, vec c) { return __builtin_elementwise_fma(a, b, c); }
INLINE vec vec_sqrt(vec x) { return __builtin_elementwise_sqrt(x); }
INLINE vec vec_floor(vec x) { return __builtin_elementwise_floor(x); }
INLINE vec vec_rint(vec x) { return __builtin_elementwise_rint(x); }

// vfmin and vfmax would swallow a NaN.
INLINE vec at_most(vec x, float limit) { return vec_select(limit < x, vec_splat(limit), x); }
INLINE vec at_least(vec x, float limit) { return vec_select(limit > x, vec_splat(limit), x); }

#if LANES == 8
#define ZIPPED(i) i, i + 8, i + 1, i + 9, i + 2, i + 10, i + 3, i + 11
#define JOINED 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
#else
#define ZIPPED(i) \
    i, i + 16, i + 1, i + 17, i + 2, i + 18, i + 3, i + 19, i + 4, i + 20, i + 5, i + 21, i + 6, i + 22, i + 7, i + 23
#define JOINED \
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
#endif

INLINE vec_pair vec_zip(vec a, vec b) {
    return (vec_pair){__builtin_shufflevector(a, b, ZIPPED(0)), __builtin_shufflevector(a, b, ZIPPED(LANES / 2))};
}

INLINE vec vec_from_bf16(vec_half x) { return widen_bf16(CONVERT_VECTOR(x, vec_bits)); }

// A third the length of widen_f16, by letting a multiplication mend the exponent. That needs subnormals to be kept,
// which on RISC-V they always are.
INLINE vec vec_from_f16(vec_half x) {
    const vec_bits placed = (vec_bits)CONVERT_VECTOR((signed_halves)x, vec_mask) << 13 & 0x8FFFE000U;
    const vec finite = as_vec(placed) * 0x1p112f;
    return vec_select(vec_abs(finite) >= 0x1p16f, as_vec(as_bits(finite) | 0x7F800000U), finite);
}

INLINE vec pack_halves(vec_bits low, vec_bits high) {
    return (vec)__builtin_shufflevector(CONVERT_VECTOR(low, vec_half), CONVERT_VECTOR(high, vec_half), JOINED);
}

INLINE vec pair_to_bf16(vec low, vec high) { return pack_halves(round_to_bf16(low), round_to_bf16(high)); }
INLINE vec pair_to_f16(vec low, vec high) { return pack_halves(round_to_f16(low), round_to_f16(high)); }

// What follows needs intrinsics, which fixed vectors can only reach through memory. Two registers hold any of ours.
INLINE vec_bits bits_lookup(const uint32_t table[8], vec_bits index) {
    uint32_t *lanes = (uint32_t *)&index;
    index *= sizeof *table;
    __riscv_vse32_v_u32m2(lanes, __riscv_vluxei32_v_u32m2(table, __riscv_vle32_v_u32m2(lanes, LANES), LANES), LANES);
    return index;
}

INLINE void move_bytes(void *to, const void *from, int bytes) {
    __riscv_vse8_v_u8m2(to, __riscv_vle8_v_u8m2(from, (size_t)bytes), (size_t)bytes);
}

INLINE vec vec_load_bytes(const char *from, int bytes) {
    vec x = {0};
    move_bytes(&x, from, bytes);
    return x;
}

INLINE void vec_store_bytes(char *to, vec x, int bytes) { move_bytes(to, &x, bytes); }

INLINE void vec_stream(char *to, vec x) { vec_store(to, x); }
INLINE void stream_fence(void) {}

// There is no dot product, and a multiply-add that widens is no faster than one that does not.
INLINE vec_bits dot_load(const char *from) {
    int8_t weights VECTOR_OF_BYTES(LANES);
    memcpy(&weights, from, sizeof weights);
    return (vec_bits)CONVERT_VECTOR(weights, vec_mask);
}

INLINE vec_bits vec_dot(vec_bits weights, vec_bits inputs, vec_bits sums) { return sums + weights * inputs; }

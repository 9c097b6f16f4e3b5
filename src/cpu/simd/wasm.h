// WebAssembly's SIMD, with its relaxed multiply-add if the compiler is told so. portable.h says what each function
// does.
#pragma once

#define LANES 4
#if defined(__wasm_relaxed_simd__) || defined(INT8_TILE)
#define TILE_ROWS 4 // An engine on x86 has fifteen registers to give, and larger tiles spill.
#define TILE_SUMS 8
#else
#define TILE_ROWS 2
#define TILE_SUMS 4
#endif
#define DOT_SIZE 2

// Every page must download the code, and models need neither.
#define INLINED_TYPES 1
#define INLINED_BACKWARD false

#include <wasm_simd128.h>
#ifdef __wasm_relaxed_simd__ // Engines agree on this for masks of whole lanes, and x86 does it in one instruction.
#define BLEND(mask, yes, no) ((vec_bits)wasm_i32x4_relaxed_laneselect((v128_t)(yes), (v128_t)(no), (v128_t)(mask)))
#endif

#include "cpu/simd/types.h"

#include "cpu/simd/pieces.h"
#include "formulas/rounding.h"

#ifdef __wasm_relaxed_simd__
// An engine may leave this unfused. features.h refuses the target if it does.
INLINE vec vec_fma(vec a, vec b, vec c) { return (vec)wasm_f32x4_relaxed_madd((v128_t)a, (v128_t)b, (v128_t)c); }

#else
#include "formulas/software_fma.h"

static NOINLINE MAYBE_UNUSED vec fma_by_lanes(vec a, vec b, vec c) {
    EACH_LANE (lane) c[lane] = software_fma(a[lane], b[lane], c[lane]);
    return c;
}

INLINE v128_t low_doubles(vec x) { return wasm_f64x2_promote_low_f32x4((v128_t)x); }
INLINE v128_t high_doubles(vec x) { return wasm_f64x2_promote_low_f32x4(wasm_i64x2_shuffle(x, x, 1, 1)); }

// Rounding to a double and then to a float is wrong only if the double lands halfway between two floats. For a normal
// float, its 29 further bits then are a one and zeros.
INLINE vec vec_fma(vec a, vec b, vec c) {
    const v128_t low = wasm_f64x2_add(wasm_f64x2_mul(low_doubles(a), low_doubles(b)), low_doubles(c));
    const v128_t high = wasm_f64x2_add(wasm_f64x2_mul(high_doubles(a), high_doubles(b)), high_doubles(c));
    const vec sum =
        (vec)wasm_i64x2_shuffle(wasm_f32x4_demote_f64x2_zero(low), wasm_f32x4_demote_f64x2_zero(high), 0, 2);
    const vec_mask halfway = (vec_bits)wasm_i32x4_shuffle(low, high, 0, 2, 4, 6) << 3 == 0x80000000U;
    const vec_mask subnormal = (as_bits(sum) << 1) - 1U < 0x01000000U;
    return UNLIKELY(wasm_v128_any_true((v128_t)(halfway | subnormal))) ? fma_by_lanes(a, b, c) : sum;
}
#endif

INLINE bool any_bit(vec_bits x, uint32_t bits) { return wasm_v128_any_true((v128_t)(x & bits)); }
INLINE bool subnormals_are_slow(void) { return true; }
INLINE vec vec_sqrt(vec x) { return (vec)wasm_f32x4_sqrt((v128_t)x); }
INLINE vec vec_floor(vec x) { return (vec)wasm_f32x4_floor((v128_t)x); }
INLINE vec vec_rint(vec x) { return (vec)wasm_f32x4_nearest((v128_t)x); }
INLINE vec at_most(vec x, float limit) { return (vec)wasm_f32x4_pmin((v128_t)x, wasm_f32x4_splat(limit)); }
INLINE vec at_least(vec x, float limit) { return (vec)wasm_f32x4_pmax((v128_t)x, wasm_f32x4_splat(limit)); }

// A byte whose place is outside a vector's sixteen comes out as zero.
INLINE vec_bits bits_lookup(const uint32_t table[8], vec_bits index) {
    const vec_bits places = index * 0x04040404U + 0x03020100U;
    return (vec_bits)(wasm_i8x16_swizzle(wasm_v128_load(table), (v128_t)places) |
                      wasm_i8x16_swizzle(wasm_v128_load(table + 4), (v128_t)(places ^ 0x10101010U)));
}

INLINE vec_pair vec_zip(vec a, vec b) {
    return (vec_pair){(vec)wasm_i32x4_shuffle(a, b, 0, 4, 1, 5), (vec)wasm_i32x4_shuffle(a, b, 2, 6, 3, 7)};
}

INLINE vec vec_from_bf16(vec_half x) { return widen_bf16((vec_bits)wasm_u32x4_load16x4(&x)); }
INLINE vec vec_from_f16(vec_half x) { return widen_f16((vec_bits)wasm_u32x4_load16x4(&x)); }

INLINE vec pack_halves(vec_bits low, vec_bits high) { return (vec)wasm_u16x8_narrow_i32x4((v128_t)low, (v128_t)high); }
INLINE vec pair_to_bf16(vec low, vec high) { return pack_halves(round_to_bf16(low), round_to_bf16(high)); }

// It shifts each lane by its own count, which takes much code here.
static NOINLINE MAYBE_UNUSED vec pair_to_f16(vec low, vec high) {
    return pack_halves(round_to_f16(low), round_to_f16(high));
}

INLINE void vec_stream(char *to, vec x) { vec_store(to, x); }
INLINE void stream_fence(void) {}

INLINE vec_bits dot_load(const char *from) { return (vec_bits)wasm_i16x8_load8x8(from); }

INLINE vec_bits vec_dot(vec_bits weights, vec_bits inputs, vec_bits sums) {
    return sums + (vec_bits)wasm_i32x4_dot_i16x8((v128_t)weights, (v128_t)inputs);
}

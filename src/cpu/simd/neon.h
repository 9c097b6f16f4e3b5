// AArch64's NEON, and its int8 dot product if the compiler is told so. portable.h says what each function does.
#pragma once

#define LANES 4
#define TILE_ROWS 5 // A step loads its inputs and weights first, and with six rows they would push sums out.
#define TILE_SUMS 20

#include "cpu/simd/types.h"

#include "cpu/simd/pieces.h"
#include "formulas/rounding.h"

#include <arm_neon.h>

INLINE bool any_bit(vec_bits x, uint32_t bits) { return vmaxvq_u32((uint32x4_t)(x & bits)); }
INLINE bool subnormals_are_slow(void) { return false; }
INLINE vec vec_fma(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }
INLINE vec vec_sqrt(vec x) { return vsqrtq_f32(x); }
INLINE vec vec_floor(vec x) { return vrndmq_f32(x); }
INLINE vec vec_rint(vec x) { return vrndnq_f32(x); }

// The instructions pass a NaN on, but order −0 below +0, so they serve only for a limit that is known not to be zero.
INLINE bool known_nonzero(float limit) { return __builtin_constant_p(limit) && limit != 0; }

INLINE vec at_most(vec x, float limit) {
    return known_nonzero(limit) ? (vec)vminq_f32(x, vec_splat(limit)) : vec_select(limit < x, vec_splat(limit), x);
}

INLINE vec at_least(vec x, float limit) {
    return known_nonzero(limit) ? (vec)vmaxq_f32(x, vec_splat(limit)) : vec_select(limit > x, vec_splat(limit), x);
}

INLINE vec_bits bits_lookup(const uint32_t table[8], vec_bits index) {
    const uint8x16x2_t bytes = {{(uint8x16_t)vec_load(table), (uint8x16_t)vec_load(table + 4)}};
    return (vec_bits)vqtbl2q_u8(bytes, (uint8x16_t)(index * 0x04040404U + 0x03020100U));
}

INLINE vec_pair vec_zip(vec a, vec b) { return (vec_pair){vzip1q_f32(a, b), vzip2q_f32(a, b)}; }

INLINE vec vec_from_bf16(vec_half x) { return (vec)vshll_n_u16((uint16x4_t)x, 16); }
INLINE vec vec_from_f16(vec_half x) { return vcvt_f32_f16((float16x4_t)x); }

// Rounds in 16 bits, as avx2.h does.
INLINE vec pair_to_bf16(vec low, vec high) {
    const uint16x8_t kept = vuzp2q_u16((uint16x8_t)low, (uint16x8_t)high);
    const uint16x8_t lost = vuzp1q_u16((uint16x8_t)low, (uint16x8_t)high);
    const uint16x8_t up = vcgtq_u16(lost | (kept & 1), vdupq_n_u16(0x8000)) & 1;
    return (vec)vmaxq_s16((int16x8_t)kept, (int16x8_t)vqaddq_u16(kept, up));
}

INLINE vec pair_to_f16(vec low, vec high) { return (vec)vcvt_high_f16_f32(vcvt_f16_f32(low), high); }

// Arm's cores notice a run of whole lines being written, and stop fetching them.
INLINE void vec_stream(char *to, vec x) { vec_store(to, x); }
INLINE void stream_fence(void) {}

#ifdef __ARM_FEATURE_DOTPROD
#define DOT_SIZE 4

INLINE vec_bits dot_load(const char *from) { return as_bits(vec_load(from)); }

INLINE vec_bits vec_dot(vec_bits weights, vec_bits inputs, vec_bits sums) {
    return (vec_bits)vdotq_s32((int32x4_t)sums, (int8x16_t)weights, (int8x16_t)inputs);
}

#else
#define DOT_SIZE 2

INLINE vec_bits dot_load(const char *from) { return (vec_bits)vmovl_s8((int8x8_t)half_load(from)); }

// One product fits in 16 bits, and pairs of them are added in 32.
INLINE vec_bits vec_dot(vec_bits weights, vec_bits inputs, vec_bits sums) {
    return (vec_bits)vpadalq_s16((int32x4_t)sums, vmulq_s16((int16x8_t)weights, (int16x8_t)inputs));
}
#endif

// AVX2 with FMA and F16C. portable.h says what each function does.
#pragma once

#define LANES 8
#ifdef INT8_TILE // Each product needs a register on its way to the sum.
#define TILE_ROWS 5
#define TILE_SUMS 10
#else
#define TILE_ROWS 6
#define TILE_SUMS 12
#endif
#define DOT_SIZE 2

// GCC would select in three instructions.
#include <immintrin.h>
#define BLEND(mask, yes, no) ((vec_bits)_mm256_blendv_ps((__m256)(no), (__m256)(yes), (__m256)(mask)))

#include "cpu/simd/types.h"
#include "formulas/rounding.h"

INLINE bool subnormals_are_slow(void) { return !__builtin_cpu_is("amd"); }
INLINE vec vec_fma(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vec vec_sqrt(vec x) { return _mm256_sqrt_ps(x); }
INLINE vec vec_floor(vec x) { return _mm256_floor_ps(x); }
INLINE vec vec_rint(vec x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT); }
INLINE vec at_most(vec x, float limit) { return _mm256_min_ps(vec_splat(limit), x); }
INLINE vec at_least(vec x, float limit) { return _mm256_max_ps(vec_splat(limit), x); }
INLINE bool any_bit(vec_bits x, uint32_t bits) { return !_mm256_testz_si256((__m256i)x, (__m256i)bits_splat(bits)); }

INLINE vec_bits bits_lookup(const uint32_t table[8], vec_bits index) {
    return (vec_bits)_mm256_permutevar8x32_epi32((__m256i)vec_load(table), (__m256i)index);
}

INLINE vec_pair vec_zip(vec a, vec b) {
    const vec low = _mm256_unpacklo_ps(a, b), high = _mm256_unpackhi_ps(a, b);
    return (vec_pair){_mm256_insertf128_ps(low, _mm256_castps256_ps128(high), 1),
                      _mm256_permute2f128_ps(low, high, 0x31)};
}

#define HAS_TRANSPOSE

// Three shuffles for each vector, where vec_zip would take six.
INLINE void vec_transpose(vec rows[LANES]) {
    vec next[LANES];
    UNROLL
    for (int i = 0; i < LANES; i += 4) {
        const vec low[] = {_mm256_unpacklo_ps(rows[i], rows[i + 1]), _mm256_unpacklo_ps(rows[i + 2], rows[i + 3])};
        const vec high[] = {_mm256_unpackhi_ps(rows[i], rows[i + 1]), _mm256_unpackhi_ps(rows[i + 2], rows[i + 3])};
        next[i] = _mm256_shuffle_ps(low[0], low[1], 0x44);
        next[i + 1] = _mm256_shuffle_ps(low[0], low[1], 0xEE);
        next[i + 2] = _mm256_shuffle_ps(high[0], high[1], 0x44);
        next[i + 3] = _mm256_shuffle_ps(high[0], high[1], 0xEE);
    }
    UNROLL
    for (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(next[i], next[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(next[i], next[i + 4], 0x31);
    }
}

// Broadcasting is free in a load, which leaves one shuffle in place of a widening and a shift.
INLINE vec vec_from_bf16(vec_half x) {
    const __m256i places = _mm256_setr_epi16(-1, 0x0100, -1, 0x0302, -1, 0x0504, -1, 0x0706, //
                                             -1, 0x0908, -1, 0x0B0A, -1, 0x0D0C, -1, 0x0F0E);
    return (vec)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256((__m128i)x), places);
}

INLINE vec vec_from_f16(vec_half x) { return _mm256_cvtph_ps((__m128i)x); }

// Rounds in 16 bits, twice as many lanes at a time. Saturating as both unsigned and signed keeps a NaN from wrapping.
INLINE vec pair_to_bf16(vec low, vec high) {
    const __m256i apart =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
    const __m256i first = _mm256_shuffle_epi8((__m256i)low, apart), second = _mm256_shuffle_epi8((__m256i)high, apart);
    const __m256i kept = _mm256_unpackhi_epi64(first, second), lost = _mm256_unpacklo_epi64(first, second);
    const __m256i one = _mm256_set1_epi16(1);
    const __m256i up = _mm256_min_epu16(_mm256_subs_epu16(lost | (kept & one), _mm256_set1_epi16(INT16_MIN)), one);
    return (vec)_mm256_permute4x64_epi64(_mm256_max_epi16(kept, _mm256_adds_epu16(kept, up)), 0xD8);
}

INLINE vec pair_to_f16(vec low, vec high) {
    return (vec)_mm256_set_m128i(_mm256_cvtps_ph(high, _MM_FROUND_TO_NEAREST_INT),
                                 _mm256_cvtps_ph(low, _MM_FROUND_TO_NEAREST_INT));
}

INLINE vec vec_load_bytes(const char *from, int bytes) {
    const vec_mask whole = lanes_below(bytes / 4);
    const vec x = _mm256_maskload_ps((const void *)from, (__m256i)whole);
    if (bytes % 4 == 0) return x;
    uint16_t last;
    memcpy(&last, from + bytes - 2, sizeof last);
    return as_vec(bits_select(lanes_below(bytes / 4 + 1) & ~whole, bits_splat(last), as_bits(x)));
}

// Piece by piece, because a masked store takes dozens of operations on AMD's processors.
INLINE void vec_store_bytes(char *to, vec x, int bytes) {
    __m128i rest = _mm256_castsi256_si128((__m256i)x);
    if (bytes & 32) vec_store(to, x);
    if (bytes & 16) {
        _mm_storeu_si128((void *)to, rest);
        rest = _mm256_extracti128_si256((__m256i)x, 1);
    }
    if (bytes & 8) {
        _mm_storeu_si64(to + (bytes & 16), rest);
        rest = _mm_srli_si128(rest, 8);
    }
    const int32_t word = _mm_cvtsi128_si32(rest), next = _mm_extract_epi32(rest, 1);
    if (bytes & 4) memcpy(to + (bytes & 24), &word, 4);
    if (bytes & 2) memcpy(to + (bytes & 28), bytes & 4 ? &next : &word, 2);
}

// In halves, since 16 bytes is all the alignment that malloc gives.
INLINE void vec_stream(char *to, vec x) {
    _mm_stream_ps((void *)to, _mm256_castps256_ps128(x));
    _mm_stream_ps((void *)(to + 16), _mm256_extractf128_ps(x, 1));
}

INLINE void stream_fence(void) { _mm_sfence(); }

// In 16 bits, because the 8-bit multiply saturates, and is no faster once it is made not to.
INLINE vec_bits dot_load(const char *from) { return (vec_bits)_mm256_cvtepi8_epi16((__m128i)half_load(from)); }

INLINE vec_bits vec_dot(vec_bits weights, vec_bits inputs, vec_bits sums) {
    return sums + (vec_bits)_mm256_madd_epi16((__m256i)weights, (__m256i)inputs);
}

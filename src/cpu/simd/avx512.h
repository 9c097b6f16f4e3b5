// AVX-512 F, BW, DQ and VL, and VNNI if the compiler is told so. portable.h says what each function does.
#pragma once

#define LANES 16
#define TILE_ROWS 6
#define TILE_SUMS 24

#include "cpu/simd/types.h"
#include "formulas/rounding.h"

#include <immintrin.h>

INLINE bool subnormals_are_slow(void) { return !__builtin_cpu_is("amd"); }
INLINE vec vec_fma(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vec vec_sqrt(vec x) { return _mm512_sqrt_ps(x); }
INLINE vec vec_floor(vec x) { return _mm512_floor_ps(x); }
INLINE vec vec_rint(vec x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT); }
INLINE vec at_most(vec x, float limit) { return _mm512_min_ps(vec_splat(limit), x); }
INLINE vec at_least(vec x, float limit) { return _mm512_max_ps(vec_splat(limit), x); }
INLINE bool any_bit(vec_bits x, uint32_t bits) { return _mm512_test_epi32_mask((__m512i)x, (__m512i)bits_splat(bits)); }

#define HAS_BIT_TEST

INLINE vec zero_unless_any(vec x, uint32_t bits) {
    return _mm512_maskz_mov_ps(_mm512_test_epi32_mask((__m512i)x, (__m512i)bits_splat(bits)), x);
}

INLINE vec_bits bits_lookup(const uint32_t table[8], vec_bits index) {
    return (vec_bits)_mm512_permutexvar_epi32((__m512i)index, _mm512_castsi256_si512((__m256i)half_load(table)));
}

INLINE vec_pair vec_zip(vec a, vec b) {
    const vec_bits low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23}, high = low + LANES / 2;
    return (vec_pair){_mm512_permutex2var_ps(a, (__m512i)low, b), _mm512_permutex2var_ps(a, (__m512i)high, b)};
}

#define HAS_TRANSPOSE

// Shuffles within and between 128-bit quarters need no index, and are faster than vec_zip.
INLINE void vec_transpose(vec rows[LANES]) {
    vec next[LANES];
    UNROLL
    for (int i = 0; i < LANES; i += 4) {
        const vec low[] = {_mm512_unpacklo_ps(rows[i], rows[i + 1]), _mm512_unpacklo_ps(rows[i + 2], rows[i + 3])};
        const vec high[] = {_mm512_unpackhi_ps(rows[i], rows[i + 1]), _mm512_unpackhi_ps(rows[i + 2], rows[i + 3])};
        next[i] = _mm512_shuffle_ps(low[0], low[1], 0x44);
        next[i + 1] = _mm512_shuffle_ps(low[0], low[1], 0xEE);
        next[i + 2] = _mm512_shuffle_ps(high[0], high[1], 0x44);
        next[i + 3] = _mm512_shuffle_ps(high[0], high[1], 0xEE);
    }
    UNROLL
    for (int i = 0; i < 4; i++) {
        const vec even[] = {_mm512_shuffle_f32x4(next[i], next[i + 4], 0x88),
                            _mm512_shuffle_f32x4(next[i + 8], next[i + 12], 0x88)};
        const vec odd[] = {_mm512_shuffle_f32x4(next[i], next[i + 4], 0xDD),
                           _mm512_shuffle_f32x4(next[i + 8], next[i + 12], 0xDD)};
        rows[i] = _mm512_shuffle_f32x4(even[0], even[1], 0x88);
        rows[i + 4] = _mm512_shuffle_f32x4(odd[0], odd[1], 0x88);
        rows[i + 8] = _mm512_shuffle_f32x4(even[0], even[1], 0xDD);
        rows[i + 12] = _mm512_shuffle_f32x4(odd[0], odd[1], 0xDD);
    }
}

// Element i of a vector of 16-bit indices is start + i · step.
INLINE __m512i halves_from(short start, short step) {
    typedef short halves VECTOR_OF_BYTES(64);
    const halves count = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15,
                          16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31};
    return (__m512i)(count * step + start);
}

INLINE vec vec_from_bf16(vec_half x) {
    const __m512i places = (__m512i)((vec_bits){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} << 16);
    return (vec)_mm512_maskz_permutexvar_epi16(0xAAAAAAAAU, places, _mm512_castsi256_si512((__m256i)x));
}

INLINE vec vec_from_f16(vec_half x) { return _mm512_cvtph_ps((__m256i)x); }

// Rounds in 16 bits, twice as many lanes at a time. Saturating as both unsigned and signed keeps a NaN from wrapping.
INLINE vec round_pair_to_bf16(vec low, vec high) {
    const __m512i kept = _mm512_permutex2var_epi16((__m512i)low, halves_from(1, 2), (__m512i)high);
    const __m512i lost = _mm512_permutex2var_epi16((__m512i)low, halves_from(0, 2), (__m512i)high);
    const __m512i one = _mm512_set1_epi16(1);
    const __mmask32 up = _mm512_cmpgt_epu16_mask(lost | (kept & one), _mm512_set1_epi16(INT16_MIN));
    return (vec)_mm512_mask_max_epi16(kept, up, kept, _mm512_adds_epu16(kept, one));
}

// Newer processors have an instruction for it, which gives the same bits but for flushing subnormals. It is in assembly
// so that one build of the kernels serves with and without it.
INLINE vec pair_to_bf16(vec low, vec high) {
    enum { SUBNORMAL = 0x20 };
    if (!__builtin_cpu_supports("avx512bf16") ||
        !_kortestz_mask16_u8(_mm512_fpclass_ps_mask(low, SUBNORMAL), _mm512_fpclass_ps_mask(high, SUBNORMAL)))
        return round_pair_to_bf16(low, high);
    vec both;
    __asm__ volatile("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(low), "v"(high));
    return both;
}

INLINE vec pair_to_f16(vec low, vec high) {
    return (vec)_mm512_inserti64x4(_mm512_castsi256_si512(_mm512_cvtps_ph(low, _MM_FROUND_TO_NEAREST_INT)),
                                   _mm512_cvtps_ph(high, _MM_FROUND_TO_NEAREST_INT), 1);
}

#define HAS_BYTE_ACCESS

INLINE vec_bits load_bytes(const char *from, int count) {
    return (vec_bits)_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8((__mmask16)((1U << count) - 1), from));
}

INLINE void store_bytes(char *to, int count, vec_bits x) {
    _mm_mask_storeu_epi8(to, (__mmask16)((1U << count) - 1), _mm512_cvtepi32_epi8((__m512i)x));
}

INLINE __mmask32 first_halves(int bytes) { return (__mmask32)(((uint64_t)1 << ((unsigned)bytes / 2)) - 1); }
INLINE vec vec_load_bytes(const char *from, int bytes) {
    return (vec)_mm512_maskz_loadu_epi16(first_halves(bytes), from);
}
INLINE void vec_store_bytes(char *to, vec x, int bytes) {
    _mm512_mask_storeu_epi16(to, first_halves(bytes), (__m512i)x);
}

// In quarters if need be, since 16 bytes is all the alignment that malloc gives.
INLINE void vec_stream(char *to, vec x) {
    if ((uintptr_t)to % sizeof x == 0) {
        _mm512_stream_ps((void *)to, x);
        return;
    }
    _mm_stream_ps((void *)to, _mm512_castps512_ps128(x));
    _mm_stream_ps((void *)(to + 16), _mm512_extractf32x4_ps(x, 1));
    _mm_stream_ps((void *)(to + 32), _mm512_extractf32x4_ps(x, 2));
    _mm_stream_ps((void *)(to + 48), _mm512_extractf32x4_ps(x, 3));
}

INLINE void stream_fence(void) { _mm_sfence(); }

#ifdef __AVX512VNNI__
#define DOT_SIZE 4
#define DOT_INPUT_OFFSET 128

INLINE vec_bits dot_load(const char *from) { return as_bits(vec_load(from)); }

INLINE vec_bits vec_dot(vec_bits weights, vec_bits inputs, vec_bits sums) {
    return (vec_bits)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)inputs, (__m512i)weights);
}

#else
#define DOT_SIZE 2

INLINE vec_bits dot_load(const char *from) { return (vec_bits)_mm512_cvtepi8_epi16((__m256i)half_load(from)); }

INLINE vec_bits vec_dot(vec_bits weights, vec_bits inputs, vec_bits sums) {
    return sums + (vec_bits)_mm512_madd_epi16((__m512i)weights, (__m512i)inputs);
}
#endif

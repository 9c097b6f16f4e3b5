// Loads and stores of f32, bf16 and f16 elements, as vectors of floats. A tail costs one masked vector.
#pragma once

#include "cpu/kernels/table.h"
#include "cpu/simd/vec.h"

// Two vectors of floats round to one of 16-bit values, so loops that store take a pair at a time.
enum { VEC_BYTES = sizeof(vec), PAIR = 2 * LANES };

INLINE int64_t size_of(isobit_type type) { return type == ISOBIT_F32 ? 4 : 2; }
INLINE bool is_inlined(isobit_type type) { return (unsigned)(type - ISOBIT_F32) < INLINED_TYPES; }
INLINE vec widen(isobit_type type, vec_half x) { return type == ISOBIT_BF16 ? vec_from_bf16(x) : vec_from_f16(x); }

INLINE bool is_whole(int count) { return LANES == 1 || IS_KNOWN(count == LANES); }

// The first `count` lanes, of at least one. The others are zero.
INLINE vec load_typed(isobit_type type, const char *from, int count) {
    if (type == ISOBIT_F32) return is_whole(count) ? vec_load(from) : vec_load_bytes(from, 4 * count);
    if (is_whole(count)) return widen(type, half_load(from));
    const vec bytes = vec_load_bytes(from, 2 * count);
    return widen(type, half_load(&bytes));
}

INLINE vec narrow_pair(isobit_type type, vec low, vec high) {
    return type == ISOBIT_BF16 ? pair_to_bf16(low, high) : pair_to_f16(low, high);
}

INLINE void store_typed(isobit_type type, char *to, int count, vec x) {
    if (type == ISOBIT_F32 && is_whole(count)) {
        vec_store(to, x);
    } else {
        vec_store_bytes(to, type == ISOBIT_F32 ? x : narrow_pair(type, x, x), count * (int)size_of(type));
    }
}

INLINE void store_or_stream(char *to, vec x, bool stream) {
    if (stream) {
        vec_stream(to, x);
    } else {
        vec_store(to, x);
    }
}

INLINE void store_typed_pair(isobit_type type, char *to, vec low, vec high, bool stream) {
    store_or_stream(to, type == ISOBIT_F32 ? low : narrow_pair(type, low, high), stream);
    if (type == ISOBIT_F32) store_or_stream(to + VEC_BYTES, high, stream);
}

// Zeroes the lanes from `count` on.
INLINE vec first_lanes(vec x, int count) {
    return is_whole(count) ? x : as_vec(bits_where(lanes_below(count), as_bits(x)));
}

INLINE int lanes_left(int64_t at, int64_t end) { return (int)imin(end - at, LANES); }

// A strip is 32 lanes on every target. Element-wise kernels load and store by strips, which spreads the cost of
// choosing an option over several vectors.
#pragma once

#include "cpu/kernels/table.h"
#include "cpu/simd/vec.h"
#include "formulas/activation.h"

enum { PARTS = STRIP / LANES, VEC_BYTES = sizeof(vec) };

#define EACH_PART(p) \
    UNROLL           \
    for (int p = 0; p < PARTS; p++)

typedef struct strip {
    vec part[PARTS];
} strip;

// Runs `statement` on each strip of [first, end), with `at` and `count` set. The statement is written out twice so
// that whole strips get code in which `count` is a constant.
#define FOR_STRIPS(first, end, statement)          \
    do {                                           \
        int64_t at = (first);                      \
        for (; at + STRIP <= (end); at += STRIP) { \
            const int count = STRIP;               \
            statement;                             \
        }                                          \
        const int count = (int)((end)-at);         \
        ASSUME(count < STRIP);                     \
        if (count > 0) statement;                  \
    } while (0)

INLINE int64_t size_of(isobit_type type) { return type == ISOBIT_F32 ? 4 : 2; }

INLINE bool is_inlined(isobit_type type) { return (unsigned)(type - ISOBIT_F32) < INLINED_TYPES; }

INLINE strip strip_splat(float x) {
    strip s;
    EACH_PART (p) s.part[p] = vec_splat(x);
    return s;
}

INLINE strip strip_add(strip a, strip b) {
    EACH_PART (p) a.part[p] += b.part[p];
    return a;
}

INLINE strip strip_multiply(strip a, strip b) {
    EACH_PART (p) a.part[p] *= b.part[p];
    return a;
}

INLINE strip strip_fma(strip a, strip b, strip c) {
    EACH_PART (p) c.part[p] = vec_fma(a.part[p], b.part[p], c.part[p]);
    return c;
}

// Zeroes the lanes from `count` on.
INLINE strip strip_first(strip s, int count) {
    if (count == STRIP) return s;
    EACH_PART (p) s.part[p] = vec_select(lanes_below(count - p * LANES), s.part[p], vec_splat(0.0f));
    return s;
}

// Vector `index` of a run of `bytes` bytes. What lies past the run's end is not touched, and loads as zero.
INLINE vec load_piece(const char *from, int index, int bytes) {
    const int start = index * VEC_BYTES, left = bytes - start;
    return left >= VEC_BYTES ? vec_load(from + start) : left > 0 ? vec_load_bytes(from + start, left) : vec_splat(0.0f);
}

INLINE void store_piece(char *to, int index, int bytes, vec x, bool stream) {
    const int start = index * VEC_BYTES, left = bytes - start;
    if (left >= VEC_BYTES) {
        if (stream) {
            vec_stream(to + start, x);
        } else {
            vec_store(to + start, x);
        }
    } else if (left > 0) {
        vec_store_bytes(to + start, x, left);
    }
}

INLINE vec widen(isobit_type type, vec_half x) { return type == ISOBIT_BF16 ? vec_from_bf16(x) : vec_from_f16(x); }

INLINE strip load_halves(isobit_type type, const char *from, int count) {
    strip s;
    vec pieces[PARTS / 2];
    if (count < STRIP) {
        EACH_PART (p)
            if (p < PARTS / 2) pieces[p] = load_piece(from, p, 2 * count);
        from = (const char *)pieces;
    }
    EACH_PART (p) s.part[p] = widen(type, half_load(from + p * sizeof(vec_half)));
    return s;
}

INLINE strip load_inline(isobit_type type, const char *from, int count) {
    if (type == ISOBIT_BF16) return load_halves(ISOBIT_BF16, from, count);
    if (type == ISOBIT_F16) return load_halves(ISOBIT_F16, from, count);
    strip s;
    EACH_PART (p) s.part[p] = load_piece(from, p, 4 * count);
    return s;
}

INLINE void store_inline(isobit_type type, char *to, int count, strip s, bool stream) {
    if (type == ISOBIT_F32) {
        EACH_PART (p) store_piece(to, p, 4 * count, s.part[p], stream);
        return;
    }
    UNROLL
    for (int p = 0; p < PARTS; p += 2) {
        const vec low = s.part[p], high = s.part[p + 1];
        store_piece(to, p / 2, 2 * count, type == ISOBIT_BF16 ? pair_to_bf16(low, high) : pair_to_f16(low, high),
                    stream);
    }
}

// Part of a strip takes much code, so all kernels share one copy of it. It also serves the types that are not inlined.
void FOR_TARGET(load_tail)(isobit_type type, const char *from, int count, strip *s);
void FOR_TARGET(store_tail)(isobit_type type, char *to, int count, const strip *s);

// `count` elements from element `at` of `array`, as floats. The other lanes are zero.
INLINE strip strip_load(isobit_type type, const void *array, int64_t at, int count) {
    const char *from = (const char *)array + at * size_of(type);
    if (LIKELY(count == STRIP && is_inlined(type))) return load_inline(type, from, STRIP);
    strip loaded, s;
    FOR_TARGET(load_tail)(type, from, count, &loaded);
    EACH_PART (p) s.part[p] = loaded.part[p];
    return s;
}

INLINE void strip_write(isobit_type type, void *array, int64_t at, int count, strip s, bool stream) {
    char *to = (char *)array + at * size_of(type);
    if (LIKELY(count == STRIP && is_inlined(type))) {
        store_inline(type, to, STRIP, s, stream);
        return;
    }
    strip stored;
    EACH_PART (p) stored.part[p] = s.part[p];
    FOR_TARGET(store_tail)(type, to, count, &stored);
}

INLINE void strip_store(isobit_type type, void *array, int64_t at, int count, strip s) {
    strip_write(type, array, at, count, s, false);
}

// Asks for the strip that lies `ahead` bytes further on. It is only a hint, and may lie outside the tensor.
INLINE void strip_prefetch(isobit_type type, const void *array, int64_t at, int64_t ahead) {
    const uintptr_t address = (uintptr_t)array + (uintptr_t)(at * size_of(type) + ahead);
    PREFETCH_TO_L2(address);
    if (type == ISOBIT_F32) PREFETCH_TO_L2(address + 64);
}

// For scratch arrays, which are padded to whole strips.
INLINE strip padded_load(const float *array, int64_t at) { return strip_load(ISOBIT_F32, array, at, STRIP); }
INLINE void padded_store(float *array, int64_t at, strip s) { strip_store(ISOBIT_F32, array, at, STRIP, s); }

// Lane i of the result is the sum of the lanes of vectors[i], which are overwritten. Each sum is folded by halves: lane
// l gains lane l + LANES / 2, and so on down to l + 1.
INLINE vec sum_each(vec vectors[LANES]) {
    UNROLL
    for (int half = LANES / 2; half > 0; half /= 2) {
        UNROLL
        for (int i = 0; i < half; i++) {
            const vec_pair zipped = vec_zip(vectors[i], vectors[i + half]);
            vectors[i] = zipped.low + zipped.high;
        }
    }
    return vectors[0];
}

INLINE void transpose_square(matrix to, matrix from) {
    vec rows[LANES], next[LANES];
    UNROLL
    EACH_LANE (row) rows[row] = vec_load(row_at(from, row));
    UNROLL
    for (int round = 0; round < TRAILING_ZEROS(LANES); round++) {
        UNROLL
        for (int64_t i = 0; i < LANES / 2; i++) {
            const vec_pair zipped = vec_zip(rows[i], rows[i + LANES / 2]);
            next[2 * i] = zipped.low;
            next[2 * i + 1] = zipped.high;
        }
        UNROLL
        EACH_LANE (row) rows[row] = next[row];
    }
    UNROLL
    EACH_LANE (row) vec_store(row_at(to, row), rows[row]);
}

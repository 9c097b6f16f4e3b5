// Loads and stores. Only they know about element types: every kernel computes in f32.
//
// The kernels in this folder are written in what CUDA C and OpenCL C have in common, over a prelude such as
// cuda/prelude.cuh. Their `variant` argument is a constant wherever they are called.
#pragma once

#include "formulas/rounding.h"
#include "gpu/jobs/kernel.h"

#define EACH_FROM(i, first, end) \
    UNROLL                       \
    for (int i = (first); i < (end); i++)

INLINE int64_t grid_index(void) { return (int64_t)block_index() * THREADS + thread_index(); }

// A chunk of f32 uses only half of the values. Nothing stores the others, so the compiler drops their arithmetic.
#define EACH_ELEMENT(e) EACH_FROM (e, 0, MAX_CHUNK_ELEMENTS)

typedef struct chunk {
    float value[MAX_CHUNK_ELEMENTS];
} chunk;

// A chunk as it lies in memory.
typedef struct ALIGNED(CHUNK_BYTES) raw_chunk {
    uint32_t word[CHUNK_BYTES / 4];
} raw_chunk;

INLINE chunk splat(float x) {
    chunk all;
    EACH_ELEMENT (e) all.value[e] = x;
    return all;
}

INLINE float widen(isobit_type type, uint32_t bits) {
    return type == ISOBIT_F32 ? as_vec(bits) : type == ISOBIT_BF16 ? widen_bf16(bits) : f16_to_float(bits);
}

INLINE uint32_t narrow(isobit_type type, float x) {
    return type == ISOBIT_F32 ? as_bits(x) : narrow_two(type, x, 0.0f);
}

// This is `narrow`, but with the NaN that conversions promise.
INLINE uint32_t converted(isobit_type type, float x) {
    if (type == ISOBIT_F32 || x == x) return narrow(type, x);
    return type == ISOBIT_BF16 ? round_to_bf16(NAN) : round_to_f16(NAN);
}

// Magnitudes are compared by their bits, so that a NaN is the largest.
INLINE float larger_size(float a, float b) { return as_bits(a) > as_bits(b) ? a : b; }

// One element.

INLINE uint32_t load_bits(const GLOBAL char *at, int size) {
    return size == 4 ? *(const GLOBAL uint32_t *)at : *(const GLOBAL uint16_t *)at;
}

INLINE void store_bits(GLOBAL char *at, int size, uint32_t bits) {
    if (size == 4) *(GLOBAL uint32_t *)at = bits;
    if (size == 2) *(GLOBAL uint16_t *)at = (uint16_t)bits;
}

INLINE float load_element(const GLOBAL char *at, isobit_type type) { return widen(type, load_bits(at, size_of(type))); }

INLINE void store_element(GLOBAL char *at, isobit_type type, float x) {
    store_bits(at, size_of(type), narrow(type, x));
}

// One element of a flat tensor, which need not even be aligned to its size.

INLINE GLOBAL char *element_at(const flat_tensor *tensor, int64_t index) {
    return tensor->data + flat_offset(&tensor->axis, index);
}

INLINE uint32_t load_anywhere(const GLOBAL char *at, int size) {
    if (((uint64_t)at & (size - 1)) == 0) return load_bits(at, size);
    uint32_t bits = 0;
    for (int byte = 0; byte < size; byte++) bits |= (uint32_t)(uint8_t)at[byte] << 8 * byte;
    return bits;
}

INLINE void store_anywhere(GLOBAL char *at, int size, uint32_t bits) {
    if (((uint64_t)at & (size - 1)) == 0) {
        store_bits(at, size, bits);
        return;
    }
    for (int byte = 0; byte < size; byte++) at[byte] = (char)(bits >> 8 * byte);
}

INLINE uint32_t read_bits(const flat_tensor *tensor, int64_t index) {
    return load_anywhere(element_at(tensor, index), size_of(tensor->type));
}

INLINE void write_bits(const flat_tensor *tensor, int64_t index, uint32_t bits) {
    store_anywhere(element_at(tensor, index), size_of(tensor->type), bits);
}

INLINE float read_element(const flat_tensor *tensor, int64_t index) {
    return widen(tensor->type, read_bits(tensor, index));
}

// Chunks.

INLINE raw_chunk load_vector(const GLOBAL char *at) {
    raw_chunk raw;
    load_four_words(at, raw.word);
    return raw;
}

INLINE void store_vector(GLOBAL char *at, raw_chunk raw) { store_four_words(at, raw.word); }

// The bits of elements that lie `pitch` apart. Elements from `count` on load as zero.
INLINE void load_elements(GLOBAL char *at, int64_t pitch, int count, isobit_type type, uint32_t *bits) {
    EACH_ELEMENT (e) {
        at = opaque_address(e ? at + pitch : at);
        bits[e] = e < count ? load_bits(at, size_of(type)) : 0;
    }
}

// From each element's bits.
INLINE raw_chunk joined(isobit_type type, const uint32_t *bits) {
    raw_chunk raw;
    EACH_FROM (i, 0, CHUNK_BYTES / 4) raw.word[i] = type == ISOBIT_F32 ? bits[i] : bits[2 * i] | bits[2 * i + 1] << 16;
    return raw;
}

INLINE raw_chunk load_strided(GLOBAL char *at, int64_t pitch, int count, isobit_type type) {
    uint32_t bits[MAX_CHUNK_ELEMENTS];
    load_elements(at, pitch, count, type, bits);
    return joined(type, bits);
}

INLINE uint32_t element_bits(isobit_type type, raw_chunk raw, int e) {
    if (type == ISOBIT_F32) return raw.word[e % 4];
    return e % 2 ? raw.word[e / 2] >> 16 : raw.word[e / 2] & 0xFFFF;
}

INLINE void store_strided(GLOBAL char *at, int64_t pitch, int count, isobit_type type, raw_chunk raw) {
    EACH_ELEMENT (e) {
        at = opaque_address(e ? at + pitch : at);
        if (e < chunk_elements(type) && e < count) store_bits(at, size_of(type), element_bits(type, raw, e));
    }
}

INLINE chunk unpack(isobit_type type, raw_chunk raw) {
    chunk x;
    EACH_ELEMENT (e) x.value[e] = widen(type, element_bits(type, raw, e));
    return x;
}

INLINE raw_chunk pack(isobit_type type, chunk x) {
    raw_chunk raw;
    EACH_FROM (i, 0, CHUNK_BYTES / 4)
        raw.word[i] = type == ISOBIT_F32 ? as_bits(x.value[i]) : narrow_two(type, x.value[2 * i], x.value[2 * i + 1]);
    return raw;
}

// Loads MAX_CHUNK_ELEMENTS of f32, which is two chunks, from dense and aligned memory.
INLINE chunk load_wide(const GLOBAL char *at) {
    const isobit_type type = ISOBIT_F32;
    chunk x = unpack(type, load_vector(at));
    const chunk rest = unpack(type, load_vector(at + CHUNK_BYTES));
    EACH_ELEMENT (e)
        if (e >= chunk_elements(type)) x.value[e] = rest.value[e - chunk_elements(type)];
    return x;
}

// Conversions take four elements at a time, so that neighbouring threads' accesses are side by side in either type.

INLINE raw_chunk load_quad(const GLOBAL char *at, isobit_type type) {
    if (type == ISOBIT_F32) return load_vector(at);
    const uint64_t halves = *(const GLOBAL uint64_t *)at;
    const raw_chunk raw = {{(uint32_t)halves, (uint32_t)(halves >> 32), 0, 0}};
    return raw;
}

INLINE void store_quad(GLOBAL char *at, isobit_type type, chunk x) {
    uint64_t halves = 0;
    EACH_ELEMENT (e)
        if (e < QUAD) halves |= (uint64_t)converted(type, x.value[e]) << 16 * e;
    if (type == ISOBIT_F32) store_vector(at, pack(type, x));
    if (type != ISOBIT_F32) *(GLOBAL uint64_t *)at = halves;
}

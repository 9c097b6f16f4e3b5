// Conversions and bfloat16 math: a few vectors for each thread where tensors are vectorised, and otherwise one element.
#pragma once

#include "formulas/bf16.h"
#include "formulas/flush.h"
#include "formulas/quantisation.h"
#include "gpu/jobs/map.h"
#include "gpu/kernels/elements.h"

#define EACH_VECTOR(job, i)          \
    EACH_FROM (i, 0, MAPPED_VECTORS) \
        if (vector_start(i) < (job)->elements.count)

INLINE int64_t vector_start(int i) {
    return (((int64_t)block_index() * MAPPED_VECTORS + i) * THREADS + thread_index()) * MAX_CHUNK_ELEMENTS;
}

INLINE int64_t own_element(const map_job *job) { return job->elements.first + grid_index(); }

INLINE bool has_element(const map_job *job) { return own_element(job) < job->elements.first + job->elements.count; }

INLINE float read_scaled(const flat_tensor *from, int64_t index, float scale) {
    if (!from->data) return 0.0f;
    if (!is_byte(from->type)) return read_element(from, index);
    return dequantise_byte((uint8_t)*element_at(from, index), scale, from->type == ISOBIT_I8);
}

INLINE void convert_element(const map_job *job) {
    if (!has_element(job)) return;
    const isobit_type type = job->result.type;
    const float x =
        flush_subnormal_if(job->change.flushes, read_scaled(&job->operands[0], own_element(job), job->change.scale));
    if (is_byte(type)) *element_at(&job->result, own_element(job)) = (char)quantise_to_byte(x, 1.0f, type == ISOBIT_I8);
    if (!is_byte(type)) write_bits(&job->result, own_element(job), converted(type, x));
}

INLINE void fit_row(const fit_job *job, LOCAL float *largest) {
    const int64_t first = block_index() * job->length, end = first + job->length;
    float own = 0.0f;
    for (int64_t index = first + thread_index(); index < end; index += THREADS)
        own = larger_size(own, fabsf(read_element(&job->from, index)));
    largest[thread_index()] = own;
    for (int half_way = THREADS / 2; half_way > 0; half_way /= 2) {
        block_barrier();
        if (thread_index() < half_way)
            largest[thread_index()] = own = larger_size(own, largest[thread_index() + half_way]);
    }
    block_barrier();
    if (thread_index() == 0)
        *(GLOBAL float *)(job->scales.data + block_index() * job->scales.row_pitch) = int8_scale(own);
    const float inverse_scale = int8_inverse_scale(largest[0]);
    for (int64_t index = first + thread_index(); index < end; index += THREADS)
        *element_at(&job->to, index) = (char)quantise_to_byte(read_element(&job->from, index), inverse_scale, true);
}

enum { MAPPED_QUADS = MAPPED_VECTORS * MAX_CHUNK_ELEMENTS / QUAD };

#define EACH_QUAD(job, i)          \
    EACH_FROM (i, 0, MAPPED_QUADS) \
        if (quad_start(i) < (job)->elements.count)

INLINE int64_t quad_start(int i) {
    return (((int64_t)block_index() * MAPPED_QUADS + i) * THREADS + thread_index()) * QUAD;
}

INLINE void convert_quads(const map_job *job, isobit_type from, isobit_type to) {
    raw_chunk x[MAPPED_QUADS];
    EACH_QUAD (job, i) x[i] = load_quad(job->operands[0].data + quad_start(i) * size_of(from), from);
    EACH_QUAD (job, i) {
        chunk values = unpack(from, x[i]);
        EACH_ELEMENT (e) values.value[e] = flush_subnormal_if(job->change.flushes, values.value[e]);
        store_quad(job->result.data + quad_start(i) * size_of(to), to, values);
    }
}

// The variant's type is the result's.
INLINE void convert(const map_job *job, variant v) {
    const isobit_type from = job->operands[0].type;
    if (!v.vectorised) {
        convert_element(job);
    } else if (from == ISOBIT_F32) {
        convert_quads(job, ISOBIT_F32, v.type);
    } else if (from == ISOBIT_BF16) {
        convert_quads(job, ISOBIT_BF16, v.type);
    } else {
        convert_quads(job, ISOBIT_F16, v.type);
    }
}

INLINE void bf16_element(const map_job *job) {
    if (!has_element(job)) return;
    uint32_t operands[MAX_OPERANDS] = {0, 0, 0};
    EACH_FROM (i, 0, MAX_OPERANDS)
        if (i < job->operand_count) operands[i] = read_bits(&job->operands[i], own_element(job));
    const uint32_t bits = bf16_pairs(job->function, operands[0], operands[1], operands[2]);
    if (job->function == ISOBIT_BF16_ISNAN) *element_at(&job->result, own_element(job)) = (char)bits;
    if (job->function != ISOBIT_BF16_ISNAN) write_bits(&job->result, own_element(job), bits);
}

INLINE void store_flags(GLOBAL char *at, raw_chunk flags) {
    uint64_t bytes = 0;
    EACH_ELEMENT (e) bytes |= (uint64_t)element_bits(ISOBIT_BF16, flags, e) << 8 * e;
    *(GLOBAL uint64_t *)at = bytes;
}

INLINE void bf16_vectors(const map_job *job, isobit_bf16_function function) {
    const int operand_count = function == ISOBIT_BF16_FMA ? 3 : function >= ISOBIT_BF16_ADD ? 2 : 1;
    raw_chunk in[MAPPED_VECTORS][MAX_OPERANDS] = {{{{0}}}};
    EACH_VECTOR (job, i) {
        EACH_FROM (operand, 0, operand_count)
            in[i][operand] = load_vector(job->operands[operand].data + vector_start(i) * 2);
    }
    EACH_VECTOR (job, i) {
        raw_chunk result;
        EACH_FROM (word, 0, CHUNK_BYTES / 4)
            result.word[word] = bf16_pairs(function, in[i][0].word[word], in[i][1].word[word], in[i][2].word[word]);
        if (function == ISOBIT_BF16_ISNAN) {
            store_flags(job->result.data + vector_start(i), result);
        } else {
            store_vector(job->result.data + vector_start(i) * 2, result);
        }
    }
}

// Laying out the GEMM's operands, and packing B from a layer's weights. Weights are [N, K], so B is their transpose.
#pragma once

#include "core/arena.h"
#include "cpu/kernels/gemm.h"
#include "ops/weights.h"

static inline int64_t padded_width(const cpu_kernels *kernels, int64_t columns) {
    return (columns + kernels->lanes - 1) & -kernels->lanes;
}

// An odd number of cache lines, so that neighbouring rows or panels do not compete for the same sets of the cache.
static inline int64_t staggered(int64_t bytes) {
    return ((bytes + ARENA_ALIGNMENT - 1) & -ARENA_ALIGNMENT) | ARENA_ALIGNMENT;
}

static inline float_matrix take_rows(arena *memory, int64_t rows, int64_t columns) {
    const int64_t pitch = staggered(columns * (int64_t)sizeof(float));
    return (float_matrix){arena_take(memory, rows, pitch), pitch / (int64_t)sizeof(float)};
}

static inline void clear_rows(float_matrix m, int64_t rows) {
    memset(m.data, 0, (size_t)(rows * m.stride) * sizeof(float));
}

packed_matrix isobit_take_packed(const cpu_kernels *kernels, arena *memory, isobit_type type, int64_t n, int64_t k);

// The panels that hold `columns`, which start and end at whole vectors.
static inline packed_matrix packed_columns(const cpu_kernels *kernels, const packed_matrix *whole, range columns) {
    const int shift = TRAILING_ZEROS(kernels->lanes);
    packed_matrix part = *whole;
    part.data += (columns.first >> shift) * part.panel_bytes;
    part.panels = columns.count >> shift;
    if (part.type != ISOBIT_I8) return part;
    part.scales += columns.first;
    part.column_sums += columns.first;
    return part;
}

// Some of K. Not for int8.
static inline packed_matrix slice_of_k(const cpu_kernels *kernels, const packed_matrix *whole, range rows) {
    packed_matrix part = *whole;
    part.data += rows.first * kernels->lanes * isobit_type_size(part.type);
    part.k = rows.count;
    return part;
}

// The rest does floating-point arithmetic, and so must run inside a task.

isobit_status isobit_check_values(const cpu_kernels *kernels, const value_checks *checks);

// For int8, sets to->balance from the matrices that will lie side by side in it. With a count of 0, it is all ones.
void isobit_balance(const cpu_kernels *kernels, const packed_matrix *to, const scaled_matrix *matrices, int count);

typedef struct weight_rounding {
    isobit_type precision; // The packed type, or a 16-bit one if that is f32.
    bool flushes;          // Turns subnormal weights to zero first.
} weight_rounding;

// For int8, `to` must have its balance.
void isobit_pack_matrix(const cpu_kernels *kernels, packed_matrix to, const scaled_matrix *from,
                        weight_rounding rounding);

// Packs the transpose of `from`, in f32.
void isobit_pack_transposed(const cpu_kernels *kernels, packed_matrix to, packed_matrix from);

// `from` has so many parts of `columns` each, padded to whole vectors. Copies them side by side.
void isobit_join_columns(const cpu_kernels *kernels, packed_matrix to, packed_matrix from, int parts, int64_t columns);

// Adds a vector of any type and stride, such as a bias, unless it is absent.
void isobit_add_vector(const cpu_kernels *kernels, float *to, const isobit_tensor *vector);

// Packed matrices: making them, and multiplying by them on one thread or several.
#pragma once

#include "core/backend.h"
#include "cpu/elements.h"
#include "cpu/kernels/gemm.h"
#include "ops/recurrent/layer.h"

static inline int64_t padded_width(const cpu_kernels *kernels, int64_t columns) {
    return (columns + kernels->product->lanes - 1) & -kernels->product->lanes;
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

static inline packed_matrix take_packed(const cpu_kernels *kernels, arena *memory, isobit_type type, int64_t outputs,
                                        int64_t depth) {
    const int lanes = kernels->product->lanes;
    const int64_t stored =
        type == ISOBIT_I8 ? (depth + kernels->integer->dot_depth - 1) & -kernels->integer->dot_depth : depth;
    packed_matrix m = {.type = type,
                       .depth = depth,
                       .panels = padded_width(kernels, outputs) >> TRAILING_ZEROS(lanes),
                       .panel_bytes = staggered(stored * lanes * isobit_type_size(type))};
    m.data = arena_take(memory, m.panels, m.panel_bytes);
    if (type != ISOBIT_I8) return m;
    m.steps = TAKE(memory, float, (m.panels * lanes));
    m.totals = TAKE(memory, int32_t, (m.panels * lanes));
    m.balance = TAKE(memory, float, m.panels ? padded_width(kernels, depth) : 0);
    return m;
}

// The panels that hold `outputs`, which start and end at whole vectors.
static inline packed_matrix packed_part(const cpu_kernels *kernels, packed_matrix m, range outputs) {
    const int shift = TRAILING_ZEROS(kernels->product->lanes);
    m.data += (outputs.first >> shift) * m.panel_bytes;
    m.panels = outputs.count >> shift;
    if (m.type != ISOBIT_I8) return m;
    m.steps += outputs.first;
    m.totals += outputs.first;
    return m;
}

// For int8, `to` must have its balance.
void isobit_pack_matrix(const cpu_kernels *kernels, packed_matrix to, const scaled_matrix *from);

// Packs the transpose of `from`, in f32.
void isobit_pack_transposed(const cpu_kernels *kernels, packed_matrix to, packed_matrix from);

typedef struct multiplier {
    const isobit_context *context;
    const cpu_kernels *kernels;
    bool helped; // The context's other threads are free to share a large product.
    bool backwards, separately;
    quantised_rows quantised; // int8: room for the rows of all the terms of any product.
} multiplier;

// inputs · weightsᵀ, which goes to the columns of the sums from `column` on.
typedef struct term {
    float_matrix inputs;
    packed_matrix weights;
    int64_t column;
} term;

enum { MAX_TERMS = MAX_PREACTS };

// sums = start + the terms, in their order, wherever a term reaches. The last reaches furthest. The start may be the
// sums, or with one term a row with a stride of 0.
void isobit_add_terms(const multiplier *with, float_matrix sums, float_matrix start, int64_t rows, const term *terms,
                      int count);

// sums += inputs · weightsᵀ
static inline void add_product(const multiplier *with, float_matrix sums, float_matrix inputs, int64_t rows,
                               packed_matrix weights) {
    isobit_add_terms(with, sums, sums, rows, &(term){inputs, weights, 0}, 1);
}

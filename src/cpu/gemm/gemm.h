// The one GEMM: C = initial + Σ Aᵢ·Bᵢ, and then an optional epilogue. It blocks for the caches and shares the work
// among threads. pack.h prepares B.
#pragma once

#include "cpu/elements.h"
#include "cpu/gemm/pack.h"

#include <stdatomic.h>

// What a series of GEMMs have in common.
typedef struct gemm_context {
    const isobit_context *context;
    const cpu_kernels *kernels;
    bool parallel;                          // The context's other threads are free to share a large product.
    bool reversed;                          // Reads B from its end. See resume_order.
    bool adds_initial_last, integer_result; // As in gemm_block.
    quantised_rows quantised;               // For int8: room for the rows of all the terms of any one GEMM.
} gemm_context;

// A·B, which is added to the columns of C from `column` on. That is a whole number of vectors.
typedef struct gemm_term {
    float_matrix a;
    const packed_matrix *b;
    int64_t column;
    // Optional, as in gemm_block. int8 takes neither.
    const int64_t *a_offsets;
    a_segments segments;
    byte_rows integers; // If they have a type, these take the place of `a`. They need a static scale.
} gemm_term;

enum { MAX_GEMM_TERMS = 2 };

// d = activation(C + residual), for each part of C while it is still in cache. This overwrites C.
typedef struct gemm_epilogue {
    int64_t n; // The columns, without C's padding.
    isobit_activation activation;
    float_matrix residual;    // Optional.
    element_rows d;           // Of any floating-point type and strides. It may be C itself.
    const int64_t *d_offsets; // Optional, for indirect rows: in bytes.
} gemm_epilogue;

typedef struct gemm {
    int64_t m;
    float_matrix initial, c; // The first term starts from `initial`, as in gemm_block. The others start from C.
    const gemm_term *terms;  // They are added in order. The last reaches furthest along N.
    int term_count;
    const gemm_epilogue *epilogue; // Optional.
    int missing_lanes;             // As in gemm_block, for a single term.
} gemm;

void isobit_gemm(const gemm_context *with, const gemm *problem);

// Task `task`'s share of so many columns. It starts at a whole vector.
static inline range own_columns(const cpu_kernels *kernels, int64_t columns, int tasks, int task) {
    const int lanes = kernels->lanes;
    const range vectors = split_evenly(div_up(columns, lanes), tasks, task);
    return (range){vectors.first * lanes, iclamp(columns - vectors.first * lanes, 0, vectors.count * lanes)};
}

static inline int missing_lanes(const cpu_kernels *kernels, int64_t n) { return (int)(-n & (kernels->lanes - 1)); }

// C += A·B
static inline void gemm_add(const gemm_context *with, float_matrix c, float_matrix a, int64_t m,
                            const packed_matrix *b) {
    isobit_gemm(with, &(gemm){m, c, c, &(gemm_term){a, .b = b}, .term_count = 1});
}

// The same on one thread, where B is the transpose of some weights, [N, K], that have not been packed.
void isobit_gemm_add_unpacked(const cpu_kernels *kernels, float_matrix c, float_matrix a, int64_t m,
                              const isobit_tensor *weights, weight_rounding rounding);

// Room for gemm_context.quantised.
quantised_rows isobit_take_quantised(const cpu_kernels *kernels, arena *memory, int64_t rows, int64_t k);

// Weights that outgrow a cache are read in alternate directions, so that each pass starts with the part that the one
// before left there. A layer keeps this from call to call. Threads that race on it can cost only speed.
typedef struct read_order {
    _Alignas(ARENA_ALIGNMENT) atomic_bool reversed;
} read_order;

static inline bool resume_order(const read_order *order) {
    return atomic_load_explicit(&order->reversed, memory_order_relaxed);
}

static inline void keep_order(const read_order *order, bool reversed) {
    atomic_store_explicit((atomic_bool *)&order->reversed, reversed, memory_order_relaxed);
}

// Weights that do are not worth alternating, and many threads may then share a layer without writing to it.
static inline bool fits_l1(int64_t bytes) { return bytes <= 32 << 10; }

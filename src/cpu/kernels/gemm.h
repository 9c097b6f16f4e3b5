// The GEMM's kernels: C = initial + A·B for one block, where A is [M, K] and B is [K, N].
//
// Each element of C is one chain of fused multiply-adds in the order of K, and vectors run along N. So tile shape,
// vector width, batch and threads cannot change a bit.
#pragma once

#include "cpu/kernels/matrix.h"

// B, packed. A *panel* is one vector of columns: [K][lanes], or for int8 [K / dot_size][lanes][dot_size].
typedef struct packed_matrix {
    char *data;
    isobit_type type;
    int64_t k;
    int64_t panels, panel_bytes;

    // Only for int8.
    float *scales;        // For each column, what an integer is worth.
    int32_t *column_sums; // Of its integers.
    float *balance;       // For each row: what it was divided by, and A's column must be multiplied by.
} packed_matrix;

// A, quantised for an int8 product.
typedef struct quantised_rows {
    float_matrix words; // Each holds the bits of dot_size integers.
    float *scales;
    float static_scale, static_shift; // As in isobit_network_options. With a scale of 0, each row is fitted to ±127.
} quantised_rows;

// A, as the caller has quantised it: u8, or int8 that is 128 less.
typedef struct byte_rows {
    matrix rows;
    isobit_type type;
} byte_rows;

// A row of A may be several equal segments, as a convolution's window is. Zero is a row in one piece. Not for int8.
typedef struct a_segments {
    int64_t count, length;
    const int64_t *offsets; // Of each from the row's start, in floats. The first is 0.
} a_segments;

typedef struct gemm_block {
    int64_t m;
    float_matrix a;           // It needs no padding. For int8, these are the quantised words.
    const int64_t *a_offsets; // Optional, for indirect rows: row i starts a_offsets[i] floats after a.data.
    a_segments segments;
    packed_matrix b;
    float_matrix initial, c; // `initial` may be c, or one row with a stride of 0.
    int missing_lanes;       // Those of the last panel that `initial` and c have no room for.

    bool adds_initial_last; // For f32: adds `initial` last, which keeps a sum over many calls accurate.
    bool reversed;          // Takes the panels from the last to the first.

    // Only for int8.
    const float *a_scales;
    bool integer_result; // C gets the bits of the int32 sums, and `initial` is ignored.
    int whole_shift;     // See formulas/quantisation.h.
    float shift_rest;
} gemm_block;

typedef void gemm_kernel(const gemm_block *block);

typedef struct gemm_kernels {
    gemm_kernel *multiply; // For f32, bf16 and f16.
    int block_rows;        // The M that suits the caches best, for int8 too.
} gemm_kernels;

typedef struct int8_kernels {
    gemm_kernel *multiply;
    int dot_size; // How many products one lane of an instruction adds up.

    // Balances and quantises the rows.
    void (*quantise)(const quantised_rows *to, float_matrix from, const float *balance, int64_t rows, int64_t columns);
    void (*take_integers)(const quantised_rows *to, byte_rows from, int64_t rows, int64_t columns);
} int8_kernels;

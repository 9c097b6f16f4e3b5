// The packed matrix product, and what feeds it.
//
// Each output is one chain of fused multiply-adds in the order of the inputs, and vectors run across outputs. So tile
// shape, vector width, batch and threads cannot change a bit.
#pragma once

#include "cpu/kernels/table.h"

// A *panel* is one vector of outputs: [inputs][lanes], or for int8 [inputs / dot_depth][lanes][dot_depth].
typedef struct packed_matrix {
    char *data;
    isobit_type type;
    int64_t depth; // Inputs.
    int64_t panels, panel_bytes;
    float *steps;    // int8, for each output: what an integer is worth,
    int32_t *totals; // and the sum of its integers.
    float *balance;  // int8, for each input: what it is multiplied by, and its weights were divided by.
} packed_matrix;

typedef struct float_matrix {
    float *data;
    int64_t stride; // Elements from row to row.
} float_matrix;

static inline float_matrix matrix_at(float_matrix m, int64_t row, int64_t column) {
    return (float_matrix){m.data + row * m.stride + column, m.stride};
}

// Rows as the int8 product takes them: x ≈ (integer + offset) · step.
typedef struct quantised_rows {
    float_matrix words; // Each holds the bits of dot_depth integers.
    float *steps;
    float static_scale, static_shift; // A scale of 0 fits each row to ±127.
} quantised_rows;

// sums = start + inputs · weightsᵀ
typedef struct product {
    packed_matrix weights;
    float_matrix inputs, start, sums; // The start may be the sums, or one row with a stride of 0.
    int64_t rows;
    const float *steps; // int8, for each row.
    int whole_offset;   // The offset is in two parts, since a float would lose the sums' low bits when it cancels them.
    float offset_rest;
    bool separately; // f32: chain from zero and add once, which keeps a sum over many calls accurate.
    bool backwards;  // Take the panels from the last to the first.
} product;

typedef struct product_kernels {
    int lanes;
    void (*multiply)(const product *job);

    // These take arrays whose rows are padded to whole vectors. `transpose` needs whole vectors' worth of rows too.
    void (*transpose)(float_matrix to, float_matrix from, int64_t rows, int64_t columns);
    void (*flush)(float_matrix values, int64_t rows, int64_t columns); // Subnormals become zero.
    void (*copy)(float_matrix to, float_matrix from, int64_t rows, int64_t columns);
    void (*add)(float_matrix to, float_matrix from, int64_t rows, int64_t columns);
} product_kernels;

typedef struct integer_kernels {
    int dot_depth;
    void (*multiply)(const product *job);
    void (*quantise)(const quantised_rows *to, float_matrix from, const float *balance, int64_t rows, int64_t columns);
} integer_kernels;

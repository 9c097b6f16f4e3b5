// Simple operations on f32 matrices in scratch, whose rows are padded to whole vectors.
#pragma once

#include "cpu/kernels/table.h"

typedef struct float_matrix {
    float *data;
    int64_t stride; // Elements from row to row.
} float_matrix;

static inline float_matrix matrix_at(float_matrix m, int64_t row, int64_t column) {
    return (float_matrix){m.data + row * m.stride + column, m.stride};
}

static inline matrix as_bytes(float_matrix m) { return (matrix){(char *)m.data, m.stride * (int64_t)sizeof(float)}; }

// They may read and write the padding.
typedef struct matrix_kernels {
    // `from` is [rows, columns], and its rows too are padded to a whole number of vectors.
    void (*transpose)(float_matrix to, float_matrix from, int64_t rows, int64_t columns);
    void (*flush)(float_matrix values, int64_t rows, int64_t columns); // Subnormals become zero.
    // From rows with no padding, which an order may list, flushing them on the way if asked. The padding becomes zero.
    void (*gather)(float_matrix to, matrix from, const int64_t *order, int64_t rows, int64_t columns, bool flushes);
    // One panel of a GEMM's B, from `outputs` weights for each of k inputs, flushing them if asked. `from` has a row
    // for each output if it is to be transposed, and otherwise for each input.
    void (*pack_panel)(float *to, matrix from, bool transposes, int outputs, int64_t k, bool flushes);
    // c += a · weightsᵀ for one row, with the GEMM's bits. It returns how many of the outputs it has done.
    int64_t (*add_row_product)(float *c, const float *a, matrix weights, int64_t outputs, int64_t k, bool flushes);
    void (*copy)(float_matrix to, float_matrix from, int64_t rows, int64_t columns);
    void (*add)(float_matrix to, float_matrix from, int64_t rows, int64_t columns);

    // values = activation(values + residual). The residual's data may be NULL, and it needs no padding.
    void (*activate)(float_matrix values, float_matrix residual, isobit_activation activation, int64_t rows,
                     int64_t columns);
} matrix_kernels;

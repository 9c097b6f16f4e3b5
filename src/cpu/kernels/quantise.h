// Between rows of f32 and rows of int8 or uint8, where value = integer · scale. Rows have no padding.
#pragma once

#include "cpu/kernels/table.h"

typedef struct quantise_kernels {
    void (*dequantise)(matrix to, matrix from, isobit_type type, float scale, int64_t rows, int64_t columns);
    void (*quantise)(matrix to, isobit_type type, matrix from, float scale, int64_t rows, int64_t columns);

    // Raises each row's `largest` to its largest magnitude, or to NaN if it has one.
    void (*raise_largest)(float *largest, matrix from, int64_t rows, int64_t columns);
    // To int8, with each row's `largest` going to 127.
    void (*quantise_fitted)(matrix to, matrix from, const float *largest, int64_t rows, int64_t columns);
} quantise_kernels;

// The jobs of element-wise work: conversions, transposes and bfloat16 math.
#pragma once

#include "formulas/bf16/functions.h"
#include "gpu/jobs/kernel.h"

// A thread takes so many vectors of MAX_CHUNK_ELEMENTS.
enum { MAPPED_VECTORS = 2 };

// What a conversion does to a value as it reads it.
typedef struct value_change {
    float scale;  // Multiplies 8-bit integers.
    bool flushes; // Subnormals become zero.
} value_change;

// For bfloat16 math on vectorised tensors, the form is the function.
typedef struct map_job {
    range elements;
    isobit_bf16_function function;
    int operand_count;
    value_change change;
    flat_tensor operands[MAX_OPERANDS], result; // An operand without data converts as zeros.
} map_job;

#define MAP_POINTERS(X) X(x, operands[0].data) X(y, operands[1].data) X(z, operands[2].data) X(result, result.data)

// Converts a matrix that is dense down its columns to one that is dense along its rows. A block takes TRANSPOSED_ROWS,
// and a column for every two threads. The variant's type is the result's.
enum { TRANSPOSED_ROWS = 32 };

typedef struct transpose_job {
    int64_t rows, columns;
    table from, to;
    bool flushes;
} transpose_job;

#define TRANSPOSE_POINTERS(X) X(from, from.data) X(to, to.data)

// Gives each row the scale that takes its largest magnitude to 127, and rounds it to int8. A block takes a row.
typedef struct fit_job {
    int64_t length;
    flat_tensor from, to; // With the rows' elements innermost.
    table scales;
} fit_job;

#define FIT_POINTERS(X) X(from, from.data) X(to, to.data) X(scales, scales.data)

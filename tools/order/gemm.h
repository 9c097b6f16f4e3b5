// The order of a GEMM's arithmetic, one row at a time.
//
// This folder is docs/numerics.md as a scalar f32 program, which every CPU target must equal bit for bit. It takes what
// happens to a single element from src/formulas, and shares nothing else with the library. Arrays are dense and
// row-major, and results are f32: rounding them to a 16-bit type is left to the caller.
#pragma once

#include "fixture/fixture.h"

#include <isobit/activation.h>

// How a layer stores its weights.
typedef struct weight_format {
    isobit_type precision;
    bool flushes; // Subnormal floats become zero.
    // The rest are for int8.
    const float *given_scales; // One for each output, or NULL to fit them.
    bool integers;             // The weights have been quantised already.
    float static_scale, static_shift;
} weight_format;

typedef struct stored_matrix {
    weight_format format;
    int64_t outputs, inputs;
    float *weights;          // [outputs][inputs], rounded to the precision. In int8 they are the integers.
    float *scales, *balance; // In int8: one for each output, and one for each input.
    int32_t *quantised;      // Room for one row of inputs.
} stored_matrix;

stored_matrix order_store_matrix(fixture *t, weight_format format, int64_t outputs, int64_t inputs,
                                 const float *weights);

// sums[i] += Σ weights[outputs.first + i][k] · x[k]
void order_multiply(const stored_matrix *m, range outputs, const float *x, float *sums);

// dx[k] += Σ dsums[i] · weights[outputs.first + i][k]. Not for int8.
void order_multiply_transposed(const stored_matrix *m, range outputs, const float *dsums, float *dx);

// y[rows][outputs] for x[rows][inputs]. The bias may be NULL.
float *order_linear(fixture *t, const stored_matrix *m, const float *bias, isobit_activation activation, int64_t rows,
                    const float *x);

// The jobs that check and quantise a recurrent layer's weights as they are loaded.
#pragma once

#include "formulas/cell_rules.h"
#include "gpu/jobs/gemm.h"

// Looks for a value that is not packable at this precision. It leaves any such one in `found`.
typedef struct check_job {
    int64_t rows, columns;
    table values;
    isobit_type precision;
    GLOBAL float *found;
} check_job;

#define CHECK_POINTERS(X) X(values, values.data) X(found, found)

typedef enum balance_pass { FIRST_FOR_INPUTS, FOR_OUTPUTS, LAST_FOR_INPUTS } balance_pass;

// One pass of the balancing in formulas/packing.h, over gates that take the same inputs. The outputs' means are kept in
// `scales`, which are not yet set.
typedef struct balance_job {
    balance_pass pass;
    int gates, inputs;
    int outputs, width; // Of one gate, before and after padding.
    table weights[MAX_PREACTS];
    GLOBAL column_scale *scales;
    GLOBAL float *balance;
} balance_job;

#define BALANCE_POINTERS(X)      \
    X(weights0, weights[0].data) \
    X(weights1, weights[1].data) \
    X(weights2, weights[2].data) X(weights3, weights[3].data) X(scales, scales) X(balance, balance)

// Quantises one gate's weights to int8, with a thread for each column.
typedef struct quantise_job {
    int64_t k, columns;
    table weights, given_scales; // [columns, k] and [columns].
    matrices integers;
    GLOBAL column_scale *scales;
    GLOBAL float *balance;
} quantise_job;

#define QUANTISE_POINTERS(X) \
    X(weights, weights.data) \
    X(given_scales, given_scales.data) X(integers, integers.data) X(scales, scales) X(balance, balance)

// The kernels that the GPU back ends share, and what each is compiled for.
//
// A kernel takes one argument, a struct called its *job*. The headers in this folder define the jobs, and both host and
// device read them. After each job comes a list of its pointers, as X(name, member): a plan fills those in for each
// run, and OpenCL passes their buffers as further arguments.
#pragma once

#include "core/indexing.h"

#include <isobit/activation.h>
#include <isobit/constants.h>

// OpenCL C must be told which memory a pointer points into.
#ifndef GLOBAL
#define GLOBAL
#define LOCAL
#endif

// In a kernel, THREADS is the size of its block.
enum {
    MAX_BLOCK_THREADS = 256,
    CHUNK_BYTES = 16, // A *chunk* is what a thread loads or stores at a time.
    MAX_CHUNK_ELEMENTS = 8,
    QUAD = 4, // The elements that a conversion takes at a time.
};

static inline HOST_DEVICE bool is_byte(isobit_type type) { return type == ISOBIT_I8 || type == ISOBIT_U8; }

// Of a floating-point type.
static inline HOST_DEVICE int size_of(isobit_type type) { return type == ISOBIT_F32 ? 4 : 2; }
static inline HOST_DEVICE int chunk_elements(isobit_type type) { return CHUNK_BYTES / size_of(type); }

typedef enum gpu_kernel {
    MEASURE, // The form is a measure_form, and perhaps SHORT_LINES.
    GIVEN_STATISTICS,
    // Passes over a norm's tensors, and the final reduction of their partial sums.
    PASS_APPLY,
    PASS_GRADIENT_SUMS,
    PASS_WEIGHT_SUMS,
    PASS_GRADIENT_APPLY,
    REDUCE_SUMS,
    ON_CHIP_ROWS, // The form is a rows_form.

    MAP_CONVERT,
    MAP_BF16,
    TRANSPOSE,
    FIT_ROWS,
    LRN_SEGMENTS,
    LRN_PASS,

    CHECK_WEIGHTS,
    BALANCE_WEIGHTS,
    QUANTISE_WEIGHTS,
    RECURRENT_LENGTHS,
    RECURRENT_OFFSETS,
    MOVE_ROWS,
    TILED_GEMM,
    RECURRENT_STEPS,
    RECURRENT_SEQUENCE,
    UNPACKED_GEMMS,
    UNPACKED_CELLS,
} gpu_kernel;

// A kernel's compile-time parameters. Vectorised or not, it gives the same bits.
typedef struct variant {
    isobit_type type;
    bool vectorised; // Every chunk is whole, dense and aligned, and moves in one access.
    bool columns;    // A chunk lies across a norm's lines. Otherwise it lies along one.

    // A norm's kernel has further copies of its inner loop for the plain case: a weight for each line, no addend, one
    // result, and this activation.
    bool plain;
    isobit_activation_kind activation;

    int form; // Any other parameter. Each job says what it means.
} variant;

// A vector or a matrix with any strides. Here and in every job, a *pitch* is a stride in bytes.
typedef struct table {
    GLOBAL char *data; // NULL if absent.
    int64_t row_pitch, pitch;
    isobit_type type;
} table;

// A tensor whose elements are indexed in row-major order.
typedef struct flat_tensor {
    GLOBAL char *data;
    isobit_type type;
    flat_axis axis;
} flat_tensor;

// The kernels of one CPU target. They neither allocate nor schedule. Each family has a header that states its contract.
#pragma once

#include "core/context.h"
#include "core/integers.h"

#include <isobit/activation.h>
#include <isobit/bf16.h>
#include <isobit/tensor.h>

// A pair of the widest vectors. Scratch is padded to a multiple, so that one layout suits every target.
enum { STRIP = 32 };

// Dense rows of any element type.
typedef struct matrix {
    char *data;
    int64_t pitch; // Bytes from row to row.
} matrix;

static inline char *row_at(matrix m, int64_t row) { return m.data + row * m.pitch; }

typedef struct element_kernels {
    // An order lists the rows of `to` to take. NULL takes them as they come.
    void (*scatter_floats)(matrix to, const int64_t *order, matrix from, int64_t rows, int64_t columns);
    // Copies 4-byte elements between any strides, where `step` is the bytes from column to column.
    void (*copy_words)(matrix to, int64_t to_step, matrix from, int64_t from_step, int64_t rows, int64_t columns);
    void (*convert)(matrix to, isobit_type to_type, matrix from, isobit_type from_type, int64_t rows, int64_t columns);
    void (*clear)(matrix to, int64_t rows, int64_t bytes); // An even number in each row.
} element_kernels;

typedef struct bf16_kernels {
    // `count` is a whole number of strips. An operand that the function does not take must be readable all the same.
    void (*map)(isobit_bf16_function function, char *result, const char *x, const char *y, const char *z,
                int64_t count);
} bf16_kernels;

typedef struct cpu_kernels {
    int lanes; // The floats in one vector.
    const element_kernels *element;
    const bf16_kernels *bf16;
    const struct quantise_kernels *quantise;
    const struct norm_kernels *norm;
    const struct pipeline_kernels *pipeline;
    const struct statistics_kernels *statistics;
    const struct lrn_kernels *lrn;
    const struct matrix_kernels *matrix;
    const struct gemm_kernels *gemm;
    const struct int8_kernels *int8;
    const struct cell_kernels *cell;
    const struct small_layer_kernels *small_layer;
    const struct map_kernels *map;
    const struct reduce_kernels *reduce;
    const struct winograd_kernels *winograd;
} cpu_kernels;

static inline const cpu_kernels *kernels_of(const isobit_context *context) { return context->device; }

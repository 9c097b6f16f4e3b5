// The kernels of one CPU target. They neither allocate nor schedule, and they see only dense rows.
#pragma once

#include "core/integers.h"

#include <isobit/activation.h>
#include <isobit/bf16.h>
#include <isobit/tensor.h>

// Scratch arrays that kernels take are padded to a multiple of this many elements.
enum { STRIP = 32 };

typedef struct matrix {
    char *data;
    int64_t pitch; // Bytes from row to row.
} matrix;

static inline char *row_at(matrix m, int64_t row) { return m.data + row * m.pitch; }

typedef struct element_kernels {
    // An order lists the rows of its matrix to take. NULL takes them as they come.
    void (*copy_floats)(matrix to, const int64_t *to_order, matrix from, const int64_t *from_order, int64_t rows,
                        int64_t columns);
    void (*convert)(matrix to, isobit_type to_type, matrix from, isobit_type from_type, int64_t rows, int64_t columns);
} element_kernels;

typedef struct bf16_kernels {
    // `count` is a whole number of strips. An operand that the function does not take must be readable all the same.
    void (*map)(isobit_bf16_function function, char *result, const char *x, const char *y, const char *z,
                int64_t count);
} bf16_kernels;

typedef struct cpu_kernels {
    const element_kernels *element;
    const bf16_kernels *bf16;
    const struct norm_kernels *norm;
    const struct pipeline_kernels *pipeline;
    const struct statistics_kernels *statistics;
    const struct lrn_kernels *lrn;
    const struct product_kernels *product;
    const struct integer_kernels *integer;
    const struct cell_kernels *cell;
} cpu_kernels;

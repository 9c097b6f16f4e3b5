// Operations across the lanes of several vectors.
#pragma once

#include "cpu/kernels/table.h"
#include "cpu/simd/vec.h"

// Lane i of the result is the sum of the lanes of vectors[i], which are overwritten. Each sum is folded by halves: lane
// l gains lane l + LANES / 2, and so on down to l + 1.
INLINE vec sum_each(vec vectors[LANES]) {
    UNROLL
    for (int half = LANES / 2; half > 0; half /= 2) {
        UNROLL
        for (int i = 0; i < half; i++) {
            const vec_pair zipped = vec_zip(vectors[i], vectors[i + half]);
            vectors[i] = zipped.low + zipped.high;
        }
    }
    return vectors[0];
}

#ifndef HAS_TRANSPOSE
INLINE void vec_transpose(vec rows[LANES]) {
    vec next[LANES];
    UNROLL
    for (int round = 0; round < TRAILING_ZEROS(LANES); round++) {
        UNROLL
        for (int64_t i = 0; i < LANES / 2; i++) {
            const vec_pair zipped = vec_zip(rows[i], rows[i + LANES / 2]);
            next[2 * i] = zipped.low;
            next[2 * i + 1] = zipped.high;
        }
        UNROLL
        EACH_LANE (row) rows[row] = next[row];
    }
}
#endif

INLINE void transpose_square(matrix to, matrix from) {
    vec rows[LANES];
    UNROLL
    EACH_LANE (row) rows[row] = vec_load(row_at(from, row));
    vec_transpose(rows);
    UNROLL
    EACH_LANE (row) vec_store(row_at(to, row), rows[row]);
}

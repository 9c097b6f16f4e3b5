#include "cpu/kernels/gemm_tile.h"
#include "formulas/flush.h"

static void multiply_any(const product *job, int rows, int width, const tile_place *at) {
    switch (job->weights.type) {
    case ISOBIT_BF16: multiply_shaped(job, (tile){ISOBIT_BF16, rows, width}, at); break;
    case ISOBIT_F16: multiply_shaped(job, (tile){ISOBIT_F16, rows, width}, at); break;
    default: multiply_shaped(job, (tile){ISOBIT_F32, rows, width}, at); break;
    }
}

INLINE void transpose_square(float_matrix to, float_matrix from) {
    vec rows[LANES], next[LANES];
    UNROLL
    EACH_LANE (row) rows[row] = vec_load(matrix_at(from, row, 0).data);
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
    UNROLL
    EACH_LANE (row) vec_store(matrix_at(to, row, 0).data, rows[row]);
}

static void transpose(float_matrix to, float_matrix from, int64_t rows, int64_t columns) {
    for (int64_t column = 0; column < columns; column += LANES)
        for (int64_t row = 0; row < rows; row += LANES)
            transpose_square(matrix_at(to, column, row), matrix_at(from, row, column));
}

typedef enum row_operation { FLUSH, COPY, ADD } row_operation;

INLINE void map_rows(row_operation operation, float_matrix to, float_matrix from, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t at = 0; at < columns; at += LANES) {
            float *out = matrix_at(to, row, at).data;
            const vec x = vec_load(matrix_at(from, row, at).data);
            vec_store(out, operation == FLUSH ? flush_subnormal(x) : operation == ADD ? vec_load(out) + x : x);
        }
    }
}

static void flush(float_matrix values, int64_t rows, int64_t columns) {
    map_rows(FLUSH, values, values, rows, columns);
}
static void copy(float_matrix to, float_matrix from, int64_t rows, int64_t columns) {
    map_rows(COPY, to, from, rows, columns);
}
static void add(float_matrix to, float_matrix from, int64_t rows, int64_t columns) {
    map_rows(ADD, to, from, rows, columns);
}

const product_kernels FOR_TARGET(product) = {LANES, multiply, transpose, flush, copy, add};

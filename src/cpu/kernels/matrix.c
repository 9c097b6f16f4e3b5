#include "cpu/kernels/matrix.h"
#include "cpu/kernels/shuffles.h"
#include "cpu/kernels/typed.h"
#include "formulas/activation.h"
#include "formulas/flush.h"

static void transpose(float_matrix to, float_matrix from, int64_t rows, int64_t columns) {
    ASSERT(to.stride >= round_up(rows, LANES) && from.stride >= round_up(columns, LANES));
    for (int64_t column = 0; column < columns; column += LANES)
        for (int64_t row = 0; row < rows; row += LANES)
            transpose_square(as_bytes(matrix_at(to, column, row)), as_bytes(matrix_at(from, row, column)));
}

typedef enum row_map { FLUSH, COPY, ADD } row_map;

INLINE void map_rows(row_map kind, float_matrix to, float_matrix from, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t at = 0; at < columns; at += LANES) {
            float *out = matrix_at(to, row, at).data;
            const vec x = vec_load(matrix_at(from, row, at).data);
            vec_store(out, kind == FLUSH ? flush_subnormal(x) : kind == ADD ? vec_load(out) + x : x);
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

static void gather(float_matrix to, matrix from, const int64_t *order, int64_t rows, int64_t columns, bool flushes) {
    const vec threshold = vec_splat(flushes ? SMALLEST_NORMAL : 0.0f);
    const int64_t whole = columns & -LANES;
    const int rest = 4 * (int)(columns - whole);
    for (int64_t row = 0; row < rows; row++) {
        float *target = matrix_at(to, row, 0).data;
        const char *source = row_at(from, order ? order[row] : row);
        for (int64_t at = 0; at < whole; at += LANES)
            vec_store(target + at, flush_below(vec_load(source + 4 * at), threshold));
        if (rest) vec_store(target + whole, flush_below(vec_load_bytes(source + 4 * whole, rest), threshold));
    }
}

INLINE void activate_rows(float_matrix values, float_matrix residual, isobit_activation f, int64_t rows,
                          int64_t columns) {
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t at = 0; at < columns; at += LANES) {
            float *place = matrix_at(values, row, at).data;
            vec x = vec_load(place);
            if (residual.data)
                x +=
                    vec_load_bytes((const char *)matrix_at(residual, row, at).data, 4 * (int)imin(columns - at, LANES));
            vec_store(place, activate(f, x));
        }
    }
}

// ReLU is too short to bear the cost of choosing it for each vector.
static void activate_any(float_matrix values, float_matrix residual, isobit_activation f, int64_t rows,
                         int64_t columns) {
    if (f.kind == ISOBIT_RELU) {
        activate_rows(values, residual, (isobit_activation){ISOBIT_RELU, 0, 0}, rows, columns);
    } else {
        activate_rows(values, residual, f, rows, columns);
    }
}

const matrix_kernels FOR_TARGET(matrix) = {transpose, flush, gather, copy, add, activate_any};

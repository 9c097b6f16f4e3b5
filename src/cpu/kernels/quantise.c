#include "cpu/kernels/quantise.h"
#include "cpu/kernels/bytes.h"
#include "formulas/quantisation.h"

// Runs a statement for each vector of a row. `count` is a constant in all but the last.
#define EACH_VECTOR(columns, statement)                                                \
    do {                                                                               \
        int64_t at = 0;                                                                \
        for (const int count = LANES; at + LANES <= (columns); at += LANES) statement; \
        const int count = lanes_left(at, columns);                                     \
        if (LANES > 1 && count > 0) statement;                                         \
    } while (0)

static void dequantise(matrix to, matrix from, isobit_type type, float scale, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++)
        EACH_VECTOR (columns,
                     store_typed(ISOBIT_F32, row_at(to, row) + 4 * at, count,
                                 dequantise_byte(load_bytes(row_at(from, row) + at, count), scale, type == ISOBIT_I8)))
            ;
}

INLINE void quantise_row(char *to, bool is_signed, const char *from, float inverse_scale, int64_t columns) {
    EACH_VECTOR (columns,
                 store_bytes(to + at, count,
                             quantise_to_byte(load_typed(ISOBIT_F32, from + 4 * at, count), inverse_scale, is_signed)))
        ;
}

static void quantise(matrix to, isobit_type type, matrix from, float scale, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++)
        quantise_row(row_at(to, row), type == ISOBIT_I8, row_at(from, row), 1.0f / scale, columns);
}

static void raise_largest(float *largest, matrix from, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++) {
        vec lanes = vec_splat(largest[row]);
        EACH_VECTOR (columns,
                     lanes = larger_size(lanes, vec_abs(load_typed(ISOBIT_F32, row_at(from, row) + 4 * at, count))))
            ;
        for (int half = LANES / 2; half > 0; half /= 2) {
            const vec_pair zipped = vec_zip(lanes, lanes);
            lanes = larger_size(zipped.low, zipped.high);
        }
        largest[row] = LANE(lanes, 0);
    }
}

static void quantise_fitted(matrix to, matrix from, const float *largest, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++) {
        const vec inverse_scale = int8_inverse_scale(vec_splat(largest[row]));
        quantise_row(row_at(to, row), true, row_at(from, row), LANE(inverse_scale, 0), columns);
    }
}

const quantise_kernels FOR_TARGET(quantise) = {dequantise, quantise, raise_largest, quantise_fitted};

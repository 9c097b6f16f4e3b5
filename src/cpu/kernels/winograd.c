#include "cpu/kernels/winograd.h"
#include "cpu/kernels/typed.h"
#include "formulas/activation.h"

#define EACH_INDEX(i, count) \
    UNROLL                   \
    for (int64_t i = 0; i < (count); i++)

INLINE char *pixel_at(const pixel_grid *grid, int64_t row, int64_t column, int64_t channel) {
    return grid->data + grid->rows[row] + grid->columns[column] + channel * (int64_t)sizeof(float);
}

// Element i of Bᵀ·d.
INLINE vec to_point(int64_t i, const vec d[WINOGRAD_INPUTS]) {
    return i == 0 ? d[0] - d[2] : i == 1 ? d[1] + d[2] : i == 2 ? d[2] - d[1] : d[1] - d[3];
}

// Element i of Aᵀ·m. With to_point, it depends only on the three inputs of its own window.
INLINE vec to_output(int64_t i, const vec m[WINOGRAD_INPUTS]) {
    return i == 0 ? m[0] + m[1] + m[2] : m[1] - m[2] - m[3];
}

static void transform_input(float_matrix points, const pixel_grid *given, int64_t channels) {
    const pixel_grid x = *given;
    for (int64_t at = 0; at < channels; at += LANES) {
        vec columns[WINOGRAD_INPUTS][WINOGRAD_INPUTS];
        EACH_INDEX (row, WINOGRAD_INPUTS) {
            vec d[WINOGRAD_INPUTS];
            EACH_INDEX (column, WINOGRAD_INPUTS) d[column] = vec_load(pixel_at(&x, row, column, at));
            EACH_INDEX (column, WINOGRAD_INPUTS) columns[column][row] = to_point(column, d);
        }
        EACH_INDEX (column, WINOGRAD_INPUTS)
            EACH_INDEX (row, WINOGRAD_INPUTS)
                vec_store(matrix_at(points, row * WINOGRAD_INPUTS + column, at).data, to_point(row, columns[column]));
    }
}

static void transform_output(const pixel_grid *y, range rows, range columns, float_matrix points,
                             const pixel_grid *residual, isobit_activation activation, int64_t channels) {
    for (int64_t at = 0; at < channels; at += LANES) {
        vec halfway[WINOGRAD_OUTPUTS][WINOGRAD_INPUTS], tile[WINOGRAD_OUTPUTS][WINOGRAD_OUTPUTS];
        EACH_INDEX (row, WINOGRAD_INPUTS) {
            vec m[WINOGRAD_INPUTS];
            EACH_INDEX (column, WINOGRAD_INPUTS)
                m[column] = vec_load(matrix_at(points, row * WINOGRAD_INPUTS + column, at).data);
            EACH_INDEX (column, WINOGRAD_OUTPUTS) halfway[column][row] = to_output(column, m);
        }
        EACH_INDEX (row, WINOGRAD_OUTPUTS)
            EACH_INDEX (column, WINOGRAD_OUTPUTS) tile[row][column] = to_output(row, halfway[column]);

        const int bytes = 4 * (int)imin(channels - at, LANES);
        for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
            for (int64_t column = columns.first; column < columns.first + columns.count; column++) {
                vec sum = tile[row][column];
                if (residual->data) sum += vec_load(pixel_at(residual, row, column, at));
                vec_store_bytes(pixel_at(y, row, column, at), activate(activation, sum), bytes);
            }
        }
    }
}

const winograd_kernels FOR_TARGET(winograd) = {transform_input, transform_output};

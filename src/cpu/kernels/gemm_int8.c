// The GEMM for B in int8.
#define INT8_TILE
#include "cpu/kernels/bytes.h"
#include "cpu/kernels/gemm_tile.h"

static void multiply_tiles(const gemm_block *block, int rows, int width, tile_place *at) {
    multiply_shaped_tiles(block, (tile){ISOBIT_I8, rows, width}, at);
}

INLINE vec load_balanced(const float *row, const float *balance, int64_t at, int count) {
    return load_typed(ISOBIT_F32, (const char *)(row + at), count) * vec_load(balance + at);
}

INLINE vec largest_in_lanes(const float *row, const float *balance, int64_t columns) {
    const int64_t last = (columns - 1) & -LANES;
    const int count = (int)(columns - last);
    vec largest = first_lanes(vec_abs(load_balanced(row, balance, last, count)), count);
    int64_t at = 0;
    for (; at + PAIR <= last; at += PAIR)
        largest = larger_size(largest, larger_size(vec_abs(load_balanced(row, balance, at, LANES)),
                                                   vec_abs(load_balanced(row, balance, at + LANES, LANES))));
    if (at < last) largest = larger_size(largest, vec_abs(load_balanced(row, balance, at, LANES)));
    return largest;
}

// Lane i is the largest magnitude in row i, or NaN if it has one. The tree is sum_each's, cut to a few rows.
INLINE vec largest_of_rows(float_matrix from, const float *balance, int64_t rows, int64_t columns) {
    vec largest[LANES];
    for (int64_t row = 0; row < rows; row++)
        largest[row] = largest_in_lanes(matrix_at(from, row, 0).data, balance, columns);
    for (int64_t half = LANES / 2; half > 0; half /= 2) {
        for (int64_t i = 0; i < imin(half, rows); i++) {
            const vec_pair zipped = vec_zip(largest[i], largest[i + half < rows ? i + half : i]);
            largest[i] = larger_size(zipped.low, zipped.high);
        }
    }
    return largest[0];
}

// Writes integers from 0 to 255 as the dot product takes them.
INLINE void store_integers(float *words, int64_t at, vec_bits u8) {
    const vec_bits integers = u8 - (128U - DOT_INPUT_OFFSET);
    const vec_half halves = CONVERTED(integers, vec_half);
    char *to = (char *)(words + (uint64_t)at / DOT_SIZE);
    if (DOT_SIZE == 4) store_bytes(to, LANES, integers);
    if (DOT_SIZE < 4) memcpy(to, DOT_SIZE == 1 ? (const void *)&integers : &halves, VEC_BYTES / DOT_SIZE);
}

// Both schemes round to u8. The dynamic one has a shift of 128, and never saturates.
INLINE void quantise_vector(float *words, vec balanced, int64_t at, float inverse_scale, float shift) {
    store_integers(words, at, quantise_to_u8(balanced, inverse_scale, shift));
}

INLINE void quantise_row(float *words, const float *values, const float *balance, int64_t columns, float inverse_scale,
                         float shift) {
    int64_t at = 0;
    for (; at + LANES <= columns; at += LANES)
        quantise_vector(words, load_balanced(values, balance, at, LANES), at, inverse_scale, shift);
    if (at < columns)
        quantise_vector(words, load_balanced(values, balance, at, (int)(columns - at)), at, inverse_scale, shift);
}

// A vector's worth of rows find their scales together.
static void quantise(const quantised_rows *given, float_matrix from, const float *balance, int64_t rows,
                     int64_t columns) {
    const quantised_rows to = *given;
    const bool dynamic = to.static_scale == 0;
    ASSERT(to.words.stride * DOT_SIZE >= round_up(columns, LANES));
    for (int64_t first = 0; first < rows; first += LANES) {
        const int64_t count = imin(rows - first, LANES);
        const vec largest =
            columns ? largest_of_rows(matrix_at(from, first, 0), balance, count, columns) : vec_splat(0.0f);
        const vec inverses = dynamic ? int8_inverse_scale(largest) : vec_splat(to.static_scale);
        const vec scales = dynamic ? int8_scale(largest) : vec_select(largest != largest, largest, 1.0f / inverses);
        for (int64_t row = 0; row < count; row++) {
            to.scales[first + row] = LANE(scales, row);
            quantise_row(matrix_at(to.words, first + row, 0).data, matrix_at(from, first + row, 0).data, balance,
                         columns, LANE(inverses, row), dynamic ? 128.0f : to.static_shift);
        }
    }
}

static void take_integers(const quantised_rows *given, byte_rows from, int64_t rows, int64_t columns) {
    const quantised_rows to = *given;
    const uint32_t sign = from.type == ISOBIT_I8 ? 0x80U : 0U;
    for (int64_t row = 0; row < rows; row++) {
        float *words = matrix_at(to.words, row, 0).data;
        const char *bytes = row_at(from.rows, row);
        to.scales[row] = 1.0f / to.static_scale;
        int64_t at = 0;
        for (; DOT_SIZE == 4 && at + VEC_BYTES <= columns; at += VEC_BYTES)
            vec_store((char *)words + at,
                      as_vec(as_bits(vec_load(bytes + at)) ^ (sign ^ 0x80U ^ DOT_INPUT_OFFSET) * 0x01010101U));
        for (; at + LANES <= columns; at += LANES) store_integers(words, at, load_bytes(bytes + at, LANES) ^ sign);
        if (at < columns) store_integers(words, at, load_bytes(bytes + at, (int)(columns - at)) ^ sign);
    }
}

const int8_kernels FOR_VARIANT(int8) = {multiply, DOT_SIZE, quantise, take_integers};

#include "cpu/kernels/shuffles.h"
#include "cpu/kernels/typed.h"

static void scatter_floats(matrix to, const int64_t *order, matrix from, int64_t rows, int64_t columns) {
    const int64_t whole = (columns & -LANES) * (int64_t)sizeof(float);
    const int rest = (int)(columns & (LANES - 1)) * (int)sizeof(float);
    for (int64_t row = 0; row < rows; row++) {
        char *target = row_at(to, order ? order[row] : row);
        const char *source = row_at(from, row);
        for (int64_t at = 0; at < whole; at += VEC_BYTES) vec_store(target + at, vec_load(source + at));
        if (rest) vec_store_bytes(target + whole, vec_load_bytes(source + whole, rest), rest);
    }
}

// `from` is [columns, rows]. The last squares overlap those before them.
static void transpose_words(matrix to, matrix from, int64_t rows, int64_t columns) {
    for (int64_t next_row = 0; next_row < rows; next_row += LANES) {
        for (int64_t next_column = 0; next_column < columns; next_column += LANES) {
            const int64_t row = imin(next_row, rows - LANES), column = imin(next_column, columns - LANES);
            transpose_square((matrix){row_at(to, row) + 4 * column, to.pitch},
                             (matrix){row_at(from, column) + 4 * row, from.pitch});
        }
    }
}

static void fill_rows(matrix to, matrix from, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++) {
        uint32_t word;
        memcpy(&word, row_at(from, row), sizeof word);
        for (int64_t at = 0; at < columns; at += LANES)
            vec_store_bytes(row_at(to, row) + 4 * at, as_vec(bits_splat(word)), 4 * (int)imin(columns - at, LANES));
    }
}

static void copy_each_word(matrix to, int64_t to_step, matrix from, int64_t from_step, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++) {
        char *target = row_at(to, row);
        const char *source = row_at(from, row);
        for (int64_t left = columns; left > 0; left--, target += to_step, source += from_step) {
            OPAQUE(target);
            memcpy(target, source, 4);
        }
    }
}

static void copy_words(matrix to, int64_t to_step, matrix from, int64_t from_step, int64_t rows, int64_t columns) {
    const bool has_squares = rows >= LANES && columns >= LANES;
    const matrix to_columns = {to.data, to_step}, from_columns = {from.data, from_step};
    if (to_step == 4 && from_step == 4) {
        scatter_floats(to, NULL, from, rows, columns);
    } else if (to_step == 4 && from_step == 0) {
        fill_rows(to, from, rows, columns);
    } else if (has_squares && to_step == 4 && from.pitch == 4) {
        transpose_words(to, from_columns, rows, columns);
    } else if (has_squares && to.pitch == 4 && from_step == 4) {
        transpose_words(to_columns, from, columns, rows);
    } else if (rows > columns && columns < LANES) {
        copy_each_word(to_columns, to.pitch, from_columns, from.pitch, columns, rows);
    } else {
        copy_each_word(to, to_step, from, from_step, rows, columns);
    }
}

// A signalling NaN's payload could be cut off, and leave an infinity.
INLINE vec load_for(isobit_type to_type, isobit_type from_type, const char *from, int64_t at, int count) {
    const vec x = load_typed(from_type, from + at * size_of(from_type), count);
    return to_type == ISOBIT_F32 ? x : vec_select(x != x, vec_splat(NAN), x);
}

static void convert(matrix to, isobit_type to_type, matrix from, isobit_type from_type, int64_t rows, int64_t columns) {
    ASSERT(to_type >= ISOBIT_F32 && to_type <= ISOBIT_F16 && from_type >= ISOBIT_F32 && from_type <= ISOBIT_F16);
    for (int64_t row = 0; row < rows; row++) {
        char *target = row_at(to, row);
        const char *source = row_at(from, row);
        int64_t at = 0;
        for (; at + PAIR <= columns; at += PAIR)
            store_typed_pair(to_type, target + at * size_of(to_type), load_for(to_type, from_type, source, at, LANES),
                             load_for(to_type, from_type, source, at + LANES, LANES), false);
        for (int count; (count = lanes_left(at, columns)) > 0; at += LANES)
            store_typed(to_type, target + at * size_of(to_type), count,
                        load_for(to_type, from_type, source, at, count));
    }
}

static void clear(matrix to, int64_t rows, int64_t bytes) {
    for (int64_t at = 0; at < bytes; at += VEC_BYTES)
        for (int64_t row = 0; row < rows; row++)
            vec_store_bytes(row_at(to, row) + at, vec_splat(0.0f), (int)imin(bytes - at, VEC_BYTES));
}

const element_kernels FOR_TARGET(element) = {scatter_floats, copy_words, convert, clear};

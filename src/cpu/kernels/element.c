#include "cpu/kernels/strip.h"

void FOR_TARGET(load_tail)(isobit_type type, const char *from, int count, strip *s) {
    ASSUME(count < STRIP + (INLINED_TYPES < 3));
    *s = load_inline(type, from, count);
}

void FOR_TARGET(store_tail)(isobit_type type, char *to, int count, const strip *s) {
    ASSUME(count < STRIP + (INLINED_TYPES < 3));
    store_inline(type, to, count, *s, false);
}

// A signalling NaN's payload could be cut off, and leave an infinity.
INLINE strip with_plain_nans(strip s) {
    EACH_PART (p) s.part[p] = vec_select(s.part[p] != s.part[p], vec_splat(NAN), s.part[p]);
    return s;
}

INLINE void convert_strip(char *to, isobit_type to_type, const char *from, isobit_type from_type, int64_t at,
                          int count) {
    const strip s = load_inline(from_type, from + at * size_of(from_type), count);
    store_inline(to_type, to + at * size_of(to_type), count, to_type == ISOBIT_F32 ? s : with_plain_nans(s), false);
}

// Recurrent layers move many short rows, for which a strip is too coarse.
static void copy_floats(matrix to, const int64_t *to_order, matrix from, const int64_t *from_order, int64_t rows,
                        int64_t columns) {
    const int64_t whole = (columns & -LANES) * (int64_t)sizeof(float);
    const int rest = (int)(columns & (LANES - 1)) * (int)sizeof(float);
    for (int64_t row = 0; row < rows; row++) {
        char *target = row_at(to, to_order ? to_order[row] : row);
        const char *source = row_at(from, from_order ? from_order[row] : row);
        for (int64_t at = 0; at < whole; at += VEC_BYTES) vec_store(target + at, vec_load(source + at));
        if (rest) vec_store_bytes(target + whole, vec_load_bytes(source + whole, rest), rest);
    }
}

static void convert(matrix to, isobit_type to_type, matrix from, isobit_type from_type, int64_t rows, int64_t columns) {
    ASSERT(to_type >= ISOBIT_F32 && to_type <= ISOBIT_F16 && from_type >= ISOBIT_F32 && from_type <= ISOBIT_F16);
    for (int64_t row = 0; row < rows; row++)
        FOR_STRIPS(0, columns, convert_strip(row_at(to, row), to_type, row_at(from, row), from_type, at, count));
}

const element_kernels FOR_TARGET(element) = {copy_floats, convert};

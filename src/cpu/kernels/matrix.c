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

// Zero where x has none of these bits.
#ifndef HAS_BIT_TEST
INLINE vec zero_unless_any(vec x, uint32_t bits) { return as_vec(bits_where((as_bits(x) & bits) != 0U, as_bits(x))); }
#endif

enum { AHEAD_BYTES = 256 }; // Along each row, since the processor does not follow so many at once.

// So many rows of so many columns, which make one square or part of one. The rest of it is zero.
INLINE void load_square(vec square[LANES], matrix from, int rows, int columns, uint32_t kept) {
    UNROLL
    EACH_LANE (row) {
        square[row] = row < rows ? zero_unless_any(load_typed(ISOBIT_F32, from.data, columns), kept) : vec_splat(0.0f);
        PREFETCH_TO_L2((uintptr_t)from.data + AHEAD_BYTES);
        from.data += row + 1 < rows ? from.pitch : 0;
        OPAQUE(from.data);
    }
}

// A weight that has none of these bits becomes zero. A subnormal has none in its exponent.
INLINE uint32_t kept_bits(bool flushes) { return flushes ? 0x7F800000U : ~0U; }

INLINE void pack_square(float *to, matrix from, bool transposes, int rows, int columns, uint32_t kept) {
    vec square[LANES];
    load_square(square, from, rows, columns, kept);
    if (transposes) vec_transpose(square);
    UNROLL
    EACH_LANE (k)
        if (k < (transposes ? columns : rows)) vec_store(to + k * LANES, square[k]);
}

static void pack_panel(float *to, matrix from, bool transposes, int outputs, int64_t k, bool flushes) {
    const uint32_t kept = kept_bits(flushes);
    const int64_t step = transposes ? VEC_BYTES : LANES * from.pitch, whole = outputs == LANES ? k & -LANES : 0;
    int64_t first = 0;
    for (; transposes && first < whole; first += LANES, from.data += step)
        pack_square(to + first * LANES, from, true, LANES, LANES, kept);
    for (; first < whole; first += LANES, from.data += step)
        pack_square(to + first * LANES, from, false, LANES, LANES, kept);
    for (; first < k; first += LANES, from.data += step) {
        const int inputs = lanes_left(first, k);
        pack_square(to + first * LANES, from, transposes, transposes ? outputs : inputs, transposes ? inputs : outputs,
                    kept);
    }
}

INLINE vec add_square(vec sum, const float *a, matrix weights, int inputs, uint32_t kept) {
    vec square[LANES];
    load_square(square, weights, LANES, inputs, kept);
    vec_transpose(square);
    UNROLL
    EACH_LANE (k)
        if (k < inputs) sum = vec_fma(square[k], vec_splat(a[k]), sum);
    return sum;
}

// Two vectors of outputs go side by side, since each is one chain of fmas.
static int64_t add_row_product(float *c, const float *a, matrix weights, int64_t outputs, int64_t k, bool flushes) {
    const uint32_t kept = kept_bits(flushes);
    const int64_t whole = k & -LANES, done = outputs & -PAIR;
    for (int64_t first = 0; first < done; first += PAIR) {
        vec sums[2] = {vec_load(c + first), vec_load(c + first + LANES)};
        for (int64_t at = 0; at < whole; at += LANES) {
            UNROLL
            for (int64_t half = 0; half < 2; half++)
                sums[half] =
                    add_square(sums[half], a + at,
                               (matrix){row_at(weights, first + half * LANES) + 4 * at, weights.pitch}, LANES, kept);
        }
        for (int64_t half = 0; half < 2; half++) {
            const matrix rest = {row_at(weights, first + half * LANES) + 4 * whole, weights.pitch};
            vec_store(c + first + half * LANES,
                      whole < k ? add_square(sums[half], a + whole, rest, (int)(k - whole), kept) : sums[half]);
        }
    }
    return done;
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

const matrix_kernels FOR_TARGET(matrix) = {transpose,       flush, gather, pack_panel,
                                           add_row_product, copy,  add,    activate_any};

#include "cpu/kernels/reduce.h"
#include "cpu/kernels/typed.h"
#include "formulas/functions.h"
#include "formulas/order.h"

enum { LANE_PARTS = SUM_LANES / LANES };

INLINE vec combine(map_op op, vec a, vec b) {
    return op == OP_ADD ? a + b : op == OP_MAX ? maximum(a, b) : minimum(a, b);
}
INLINE vec neutral(map_op op) { return vec_splat(op == OP_ADD ? 0.0f : op == OP_MAX ? -INFINITY : INFINITY); }

INLINE vec load_term(map_op op, const char *row, int64_t at, int64_t columns) {
    if (LIKELY(at + LANES <= columns)) return vec_load(row + 4 * at);
    const int count = (int)imax(columns - at, 0);
    return vec_select(lanes_below(count), vec_load_bytes(row + 4 * at, 4 * count), neutral(op));
}

// A row's lanes, folded down to one vector.
INLINE vec reduce_row(map_op op, const char *row, int64_t columns) {
    vec lanes[LANE_PARTS];
    UNROLL
    for (int p = 0; p < LANE_PARTS; p++) lanes[p] = neutral(op);
    for (int64_t span = 0; span < columns; span += SUM_SPAN) {
        const int64_t end = imin(span + SUM_SPAN, columns);
        for (int64_t first = span; first < imin(span + LEAF_STRIDE, end); first += SUM_LANES) {
            UNROLL
            for (int64_t p = 0; p < LANE_PARTS; p++) {
                vec leaf = load_term(op, row, first + p * LANES, end);
                for (int64_t at = first + p * LANES + LEAF_STRIDE; at < end; at += LEAF_STRIDE)
                    leaf = combine(op, leaf, load_term(op, row, at, end));
                lanes[p] = combine(op, lanes[p], leaf);
            }
        }
    }
    UNROLL
    for (int half = LANE_PARTS / 2; half > 0; half /= 2) {
        UNROLL
        for (int p = 0; p < half; p++) lanes[p] = combine(op, lanes[p], lanes[p + half]);
    }
    return lanes[0];
}

// The tree is sum_each's, cut to a few rows.
INLINE void reduce_rows_by(map_op op, float *results, matrix x, int64_t rows, int64_t columns) {
    for (int64_t first = 0; first < rows; first += LANES) {
        const int count = (int)imin(rows - first, LANES);
        vec folded[LANES];
        for (int row = 0; row < count; row++) folded[row] = reduce_row(op, row_at(x, first + row), columns);
        for (int half = LANES / 2; half > 0; half /= 2) {
            for (int i = 0; i < imin(half, count); i++) {
                const vec_pair zipped = vec_zip(folded[i], folded[i + half < count ? i + half : i]);
                folded[i] = combine(op, zipped.low, zipped.high);
            }
        }
        vec_store_bytes((char *)(results + first), folded[0], 4 * count);
    }
}

static void reduce_rows(map_op op, float *results, matrix x, int64_t rows, int64_t columns) {
    ASSERT(columns > 0 && columns <= SUM_BLOCK);
    if (op == OP_ADD) reduce_rows_by(OP_ADD, results, x, rows, columns);
    if (op == OP_MAX) reduce_rows_by(OP_MAX, results, x, rows, columns);
    if (op == OP_MIN) reduce_rows_by(OP_MIN, results, x, rows, columns);
}

// Several rows go side by side, to share the weights and hide the latency of the chains.
enum { WINDOWS_TOGETHER = 4 };

INLINE void reduce_windows(const window_rows *job, bool weighted, int64_t first, int rows) {
    for (int64_t at = 0; at < 4 * job->channels; at += VEC_BYTES) {
        vec sums[WINDOWS_TOGETHER];
        UNROLL
        for (int row = 0; row < rows; row++) sums[row] = weighted ? vec_load(job->bias + at) : neutral(OP_MAX);
        for (int64_t tap = 0; tap < job->taps; tap++) {
            UNROLL
            for (int row = 0; row < rows; row++) {
                const vec x = vec_load(row_at(job->x, first + row) + job->tap_offsets[tap] + at);
                sums[row] =
                    weighted ? vec_fma(x, vec_load(row_at(job->weights, tap) + at), sums[row]) : maximum(sums[row], x);
            }
        }
        const int bytes = (int)imin(4 * job->channels - at, VEC_BYTES);
        UNROLL
        for (int row = 0; row < rows; row++) vec_store_bytes(row_at(job->y, first + row) + at, sums[row], bytes);
    }
}

INLINE void reduce_all_windows(const window_rows *job, bool weighted) {
    int64_t row = 0;
    for (; row + WINDOWS_TOGETHER <= job->rows; row += WINDOWS_TOGETHER)
        reduce_windows(job, weighted, row, WINDOWS_TOGETHER);
    for (; row < job->rows; row++) reduce_windows(job, weighted, row, 1);
}

static void windows(const window_rows *given) {
    const window_rows job = *given;
    ASSERT(job.taps > 0 && !job.weights.data == !job.bias);
    if (job.weights.data) {
        reduce_all_windows(&job, true);
    } else {
        reduce_all_windows(&job, false);
    }
}

const reduce_kernels FOR_TARGET(reductions) = {reduce_rows, windows};

// Both steps of a layer or RMS norm in one software-pipelined loop: it writes one row while it sums a later one. Loads
// and stores then overlap as they do in a copy, and a row's statistics are ready by the time that they are needed. The
// bits are those of the separate steps.
#include "cpu/kernels/norm_sums.h"

// Rows go from sums to statistics a batch at a time, since one alone would wait for each shuffle, root and quotient.
typedef struct row_batch {
    int rows, blocks; // The blocks of one row.
    folded_blocks folded;
} row_batch;

// Sets the terms that writing these rows needs, and overwrites those of up to a vector's worth more. Returns false if a
// row must be measured again.
static NOINLINE bool finalise_rows(const norm_tile *t, step writer, range rows, const row_batch *batch) {
    float sum_x[MAX_FOLDED_BLOCKS], sum_xy[MAX_FOLDED_BLOCKS];
    if (t->centred) total_rows(sum_x, batch->folded.x, (int)rows.count, batch->blocks);
    total_rows(sum_xy, batch->folded.xy, (int)rows.count, batch->blocks);
    const measurement measured = {
        {t->centred ? sum_x : sum_xy, sum_xy}, rows.count, (float)t->columns, t->centred, t->eps};
    for (int at = 0; at < rows.count; at += LANES) {
        const sum_pair means = means_at(&measured, at);
        if (writer == INPUT_GRADIENT) {
            store_pair((sum_arrays){t->mean_gradient, t->mean_dy_xhat}, rows.first + at, means);
            continue;
        }
        if (any_lane(lanes_below((int)rows.count - at) & is_doubtful(means, t->eps))) return false;
        store_statistics(&t->lines, rows.first + at,
                         finalise((frame){vec_splat(1.0f), vec_splat(0.0f)}, means, t->eps));
    }
    return true;
}

// Sums row `index` of a batch, and writes that of the batch before, or does only one of the two.
INLINE void take_two_rows(const norm_tile *t, variant v, int64_t first_row, int64_t index, row_batch *batch) {
    variant adder = v;
    adder.step = v.step == NORMALISE ? REDUCE : REDUCE_GRADIENT;
    adder.unframed = true;
    const int64_t summed = first_row + index, written = summed - batch->rows;
    row_writer writer = {v, terms_at(t, v, (position){imax(written, 0), 0, LANES}), {written, 0, LANES}};
    if (LIKELY(summed < t->rows)) {
        const line_terms terms = terms_at(t, adder, (position){summed, 0, LANES});
        lane_sums lanes = zero_lanes();
        for (int64_t first = 0, block = index * batch->blocks;;) {
            OPAQUE(first);
            const range span = {first, imin(t->columns - first, SUM_SPAN)};
            add_span_in_order(t, adder, &terms, summed, span, &lanes, &writer);
            first += span.count;
            if (first != t->columns && LIKELY(first & (SUM_BLOCK - 1))) continue;
            fold_block(&batch->folded, block++, lanes, !v.no_mean_or_bias);
            if (LIKELY(first == t->columns)) break;
            lanes = zero_lanes();
        }
    }
    if (LIKELY(written >= 0)) write_rest_of_row(t, v, &writer.terms, written, writer.at.column);
}

// Sums a batch, and writes the one before it, as far as they are among the tile's rows.
INLINE void take_batch(const norm_tile *t, variant writer, int64_t first_row, row_batch *batch) {
    for (int64_t index = 0; index < imin(t->rows - first_row + batch->rows, batch->rows); index++) {
        OPAQUE(index);
        take_two_rows(t, writer, first_row, index, batch);
    }
}

INLINE int64_t take_rows(const norm_tile *tile, variant writer) {
    enum { BATCH_BYTES = 12 << 10 }; // Of inputs. They stay in the first-level cache, with the weights.
    norm_tile t = *tile;
    const int64_t row_bytes = t.columns * size_of(writer.type) * (writer.step == NORMALISE ? 1 : 2);
    row_batch batch;
    batch.blocks = (int)div_up(t.columns, SUM_BLOCK);
    batch.rows = (int)iclamp(BATCH_BYTES / row_bytes, 1, imin(MAX_FOLDED_BLOCKS / batch.blocks, t.rows));
    if (t.lookahead) t.lookahead += batch.rows * t.operand[NORM_X].pitch; // It counts from the row that is written.
    for (int64_t first = 0;; first += batch.rows) {
        take_batch(&t, writer, first, &batch);
        const range rows = {first, imin(batch.rows, t.rows - first)};
        if (rows.count > 0 && finalise_rows(tile, writer.step, rows, &batch)) continue;
        if (t.stream) stream_fence();
        return imin(first, t.rows);
    }
}

INLINE int64_t choose_centring(const norm_tile *t, step which, isobit_type type) {
    return t->centred
               ? take_rows(t, (variant){which, type, true, true, true, .no_activation = true, .no_mean_or_bias = false})
               : take_rows(t, (variant){which, type, true, true, true, .no_activation = true, .no_mean_or_bias = true});
}

INLINE int64_t choose_type(const norm_tile *t, step which) {
    ASSERT(t->lines_are_rows && t->elementwise && t->rows > 0);
    ASSERT(t->columns > 0 && t->columns <= longest_pipelined_row(t->centred) &&
           t->columns <= MAX_FOLDED_BLOCKS * SUM_BLOCK);
    if (!is_inlined(t->type) || !has_usual_options(t)) return 0;
    return t->type == ISOBIT_F16    ? choose_centring(t, which, ISOBIT_F16)
           : t->type == ISOBIT_BF16 ? choose_centring(t, which, ISOBIT_BF16)
                                    : choose_centring(t, which, ISOBIT_F32);
}

static int64_t forward(const norm_tile *t) { return choose_type(t, NORMALISE); }
static int64_t backward(const norm_tile *t) { return INLINED_BACKWARD ? choose_type(t, INPUT_GRADIENT) : 0; }

const pipeline_kernels FOR_TARGET(pipeline) = {forward, backward};

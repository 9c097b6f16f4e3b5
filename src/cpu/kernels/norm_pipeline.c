// Both steps of a layer or RMS norm in one loop: it writes one row while it sums a later one. Loads and stores then
// overlap as they do in a copy, and a row's statistics are ready by the time that they are needed. The bits are those
// of the separate steps.
#include "cpu/kernels/norm_steps.h"
#include "cpu/kernels/statistics.h"

// Rows go from sums to statistics a group at a time, since one alone would wait for each shuffle, root and quotient.
enum { OCTET = 8, LARGEST_GROUP = 2 * OCTET };

typedef struct group_sums {
    vec plain[LARGEST_GROUP], product[LARGEST_GROUP]; // Of each row.
    strip_sums earlier; // The present row's finished blocks. They wait here to leave the registers to short rows.
} group_sums;

// Adds up the lanes of each vector of two octets.
INLINE void add_lanes(const vec *low, const vec *high, float totals[2 * OCTET]) {
    UNROLL
    for (int first = 0; first < 2 * OCTET; first += LANES) {
        vec vectors[LANES];
        UNROLL
        EACH_LANE (lane) vectors[lane] = (first + lane < OCTET ? low : high)[(first + lane) % OCTET];
        vec_store(totals + first, sum_each(vectors));
    }
}

// Two octets of totals are the plain sums and the products of eight rows, or the products of sixteen bare ones.
typedef struct row_totals {
    float of[2 * OCTET];
    bool bare;
    double share; // Of one column in a mean.
} row_totals;

INLINE int rows_of(const row_totals *totals) { return totals->bare ? 2 * OCTET : OCTET; }
INLINE double plain_mean(const row_totals *totals, int row) {
    return totals->bare ? 0 : totals->of[row] * totals->share;
}

INLINE double product_mean(const row_totals *totals, int row) {
    return totals->of[totals->bare ? row : OCTET + row] * totals->share;
}

// Returns whether the first `count` rows' statistics hold.
INLINE bool set_statistics(float *restrict mean, float *restrict remainder, float *restrict scale,
                           float *restrict shift, const row_totals *totals, int count, double eps) {
    int doubtful = 0;
    for (int row = 0; row < rows_of(totals); row++) {
        const double centre = plain_mean(totals, row), square = product_mean(totals, row);
        const float variance = (float)(spread_of(centre, square) + eps);
        mean[row] = (float)centre;
        remainder[row] = remainder_of(centre);
        scale[row] = quick_inverse_root(variance);
        shift[row] = -remainder[row] * scale[row];
        doubtful |= -(row < count) & (doubts_about(centre, square, eps) + !is_normal(variance));
    }
    return !doubtful;
}

INLINE void set_means(float *restrict gradient, float *restrict projection, const row_totals *totals) {
    for (int row = 0; row < rows_of(totals); row++) {
        gradient[row] = (float)plain_mean(totals, row);
        projection[row] = (float)product_mean(totals, row);
    }
}

INLINE bool conclude_as(bool bare, const norm_tile *t, step writer, range rows, const group_sums *sums, double share) {
    bool settled = true;
    row_totals totals = {.bare = bare, .share = share};
    for (int64_t row = rows.first, end = rows.first + rows.count; row < end; row += rows_of(&totals)) {
        const vec *plain = sums->plain + (row - rows.first), *product = sums->product + (row - rows.first);
        add_lanes(bare ? product : plain, bare ? product + OCTET : product, totals.of);
        if (writer == APPLY) {
            settled &= set_statistics(t->mean + row, t->remainder + row, t->scale + row, t->shift + row, &totals,
                                      (int)(end - row), t->eps);
        } else {
            set_means(t->mean_gradient + row, t->mean_projection + row, &totals);
        }
    }
    return settled;
}

// Sets the terms that writing these rows needs, and spoils up to seven more. Returns false if one must be measured
// again.
static NOINLINE bool conclude(const norm_tile *t, step writer, range rows, const group_sums *sums, double share) {
    return !t->centred && rows.count > OCTET ? conclude_as(true, t, writer, rows, sums, share)
                                             : conclude_as(false, t, writer, rows, sums, share);
}

INLINE void add_strip(const norm_tile *t, variant writer, const line_terms *line, spot s, strip_sums *sums) {
    fetch_ahead(t, writer, s);
    const strip x = load(t, writer, NORM_X, s);
    if (writer.step == APPLY) {
        add_terms(sums, x, x, STRIP);
    } else {
        add_gradients(t, writer, line, s, sums);
    }
}

// Sums row `index` of a group, and writes that of the group before, or only one of the two.
INLINE void walk_two_rows(const norm_tile *t, variant writer, range group, int64_t index, bool writes, bool adds,
                          group_sums *sums) {
    const int64_t ahead = group.first + index, row = ahead - group.count;
    const line_terms behind = terms_at(t, writer, (spot){writes ? row : 0, 0, STRIP});
    const line_terms line = terms_at(t, writer, (spot){adds ? ahead : 0, 0, STRIP});
    strip_sums block = zero_sums();
    for (int64_t column = 0, end = imin(SUM_BLOCK, t->columns);; end = imin(end + SUM_BLOCK, t->columns)) {
        do {
            const spot first = {ahead, column, STRIP}, second = {row, column, STRIP};
            if (adds) add_strip(t, writer, &line, first, &block);
            if (writes && writer.step == APPLY) write_y(t, writer, &behind, second);
            if (writes && writer.step != APPLY) write_dx(t, writer, &behind, second);
            column += STRIP;
            OPAQUE(column);
        } while (column != end);
        if (LIKELY(end == t->columns)) break;
        if (writer.bare) block.plain = strip_splat(0.0f); // So that nothing uses it.
        sums->earlier = add_block(end == SUM_BLOCK, sums->earlier, block);
        block = zero_sums();
    }
    block = add_block(LIKELY(t->columns <= SUM_BLOCK), sums->earlier, block);
    if (!writer.bare) sums->plain[index] = strip_fold(block.plain);
    sums->product[index] = strip_fold(block.product);
}

// Sums a group, and writes the one before it, as far as they are among the tile's rows. The middle of the tile gets a
// loop in which both conditions are constants.
INLINE void walk_group(const norm_tile *t, variant writer, range group, group_sums *sums) {
    const int64_t left = t->rows - group.first, both = group.first ? iclamp(left, 0, group.count) : 0;
    int64_t index = 0;
    for (; index < both; index++) {
        OPAQUE(index);
        walk_two_rows(t, writer, group, index, true, true, sums);
    }
    for (; index < imin(left + group.count, group.count); index++)
        walk_two_rows(t, writer, group, index, group.first > 0, index < left, sums);
}

INLINE int64_t walk_rows(const norm_tile *tile, variant writer) {
    enum { GROUP_BYTES = 12 << 10 }; // Of inputs. They stay in the first-level cache, with the weights.
    const norm_tile t = *tile;
    const int64_t row_bytes = t.columns * size_of(writer.type) * (writer.step == APPLY ? 1 : 2);
    const int64_t group = iclamp(GROUP_BYTES / row_bytes, 1, imin(LARGEST_GROUP, t.rows));
    const double share = 1 / (double)t.columns;
    group_sums sums;
    memset(&sums, 0, sizeof sums);
    for (int64_t first = 0;; first += group) {
        walk_group(&t, writer, (range){first, group}, &sums);
        const range rows = {first, imin(group, t.rows - first)};
        if (rows.count > 0 && conclude(tile, writer.step, rows, &sums, share)) continue;
        if (t.stream) stream_fence();
        return imin(first, t.rows);
    }
}

INLINE int64_t choose_centring(const norm_tile *t, step which, isobit_type type) {
    return t->centred ? walk_rows(t, (variant){which, type, true, true, true, false})
                      : walk_rows(t, (variant){which, type, true, true, true, true});
}

INLINE int64_t choose_type(const norm_tile *t, step which) {
    if (!is_inlined(t->type) || !has_usual_options(t)) return 0;
    return t->type == ISOBIT_F16    ? choose_centring(t, which, ISOBIT_F16)
           : t->type == ISOBIT_BF16 ? choose_centring(t, which, ISOBIT_BF16)
                                    : choose_centring(t, which, ISOBIT_F32);
}

static int64_t forward(const norm_tile *t) { return choose_type(t, APPLY); }
static int64_t backward(const norm_tile *t) { return choose_type(t, GRADIENT_APPLY); }

const pipeline_kernels FOR_TARGET(pipeline) = {forward, backward};

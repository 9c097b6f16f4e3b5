// Two walks, along rows and down columns, which carry any step of normalisation over a tile.
#include "cpu/kernels/norm_steps.h"

void FOR_TARGET(map_smooth)(isobit_activation_kind kind, bool slope, strip *z) {
    if (kind == ISOBIT_SILU) *z = slope ? map_kind(ISOBIT_SILU, 0, true, *z) : map_kind(ISOBIT_SILU, 0, false, *z);
    if (kind == ISOBIT_GELU) *z = slope ? map_kind(ISOBIT_GELU, 0, true, *z) : map_kind(ISOBIT_GELU, 0, false, *z);
}

INLINE bool makes_sums(variant v) { return v.step == MOMENTS || v.step == GRADIENT_SUMS; }

INLINE void take_step(const norm_tile *t, variant v, const line_terms *line, spot s, strip_sums *sums) {
    // A first pass along rows is one stream, which the processor follows by itself.
    if (!makes_sums(v) || !v.lines_are_rows) fetch_ahead(t, v, s);
    switch (v.step) {
    case MOMENTS: add_moments(t, v, line, s, sums); break;
    case APPLY: write_y(t, v, line, s); break;
    case GRADIENT_SUMS: add_gradients(t, v, line, s, sums); break;
    case GRADIENT_APPLY: write_dx(t, v, line, s); break;
    }
}

// Some columns of a tile, a strip at a time: whole strips, or the part of one that is left at the end.
typedef struct strips {
    int64_t first, end;
    int count;
} strips;

INLINE strip_sums walk_row(const norm_tile *t, variant v, int64_t row, strips along) {
    strip_sums sums = zero_sums();
    spot s = {row, along.first, along.count};
    line_terms line = terms_at(t, v, s);
    do {
        if (!v.lines_are_rows) line = terms_at(t, v, s);
        take_step(t, v, &line, s, &sums);
        s.column += STRIP;
    } while (s.column < along.end);
    return sums;
}

// The last steps of a row's tree are shared by LANES rows, or narrow rows would spend most of their time there.
static NOINLINE void add_row_sums(tile_sums to, int64_t first, int64_t rows, vec plain[LANES], vec product[LANES]) {
    UNROLL
    EACH_LANE (row)
        if (row >= rows) plain[row] = product[row] = vec_splat(0.0f);
    vec_store(to.plain + first, vec_load(to.plain + first) + sum_each(plain));
    vec_store(to.product + first, vec_load(to.product + first) + sum_each(product));
}

INLINE void sum_rows(const norm_tile *t, variant v, strips along, tile_sums out) {
    for (int64_t first = 0; first < t->rows; first += LANES) {
        vec plain[LANES], product[LANES];
        const int64_t rows = imin(t->rows - first, LANES);
        for (int64_t row = 0; row < rows; row++) {
            strip_sums total = zero_sums();
            for (int64_t block = along.first; block < along.end; block += SUM_BLOCK) {
                const strips part = {block, imin(block + SUM_BLOCK, along.end), along.count};
                total = add_block(block == along.first, total, walk_row(t, v, first + row, part));
            }
            plain[row] = strip_fold(total.plain);
            product[row] = strip_fold(total.product);
        }
        if (out.plain) add_row_sums(out, first, rows, plain, product);
    }
}

INLINE void walk_column(const norm_tile *t, variant v, spot s, int64_t end_row) {
    const line_terms line = terms_at(t, v, s);
    strip_sums sums = load_sums(t->line_sums, s.column);
    do take_step(t, v, &line, s, &sums);
    while (++s.row < end_row);
    if (makes_sums(v)) store_sums(t->line_sums, s.column, sums);
}

INLINE void walk_columns(const norm_tile *t, variant v, strips along) {
    for (int64_t row = 0; row < t->rows; row += ROWS_TOGETHER)
        for (int64_t column = along.first; column < along.end; column += STRIP)
            walk_column(t, v, (spot){row, column, along.count}, imin(row + ROWS_TOGETHER, t->rows));
}

// The local copy of the tile tells the compiler that no store can change it.
INLINE void walk(const norm_tile *tile, variant v, strips along) {
    const norm_tile t = *tile;
    if (makes_sums(v) && (v.lines_are_rows || v.elementwise)) {
        sum_rows(&t, v, along, v.lines_are_rows ? t.line_sums : t.depth_sums);
    } else if (v.lines_are_rows) {
        for (int64_t row = 0; row < t.rows; row++) walk_row(&t, v, row, along);
    } else {
        walk_columns(&t, v, along);
    }
}

INLINE void choose_walk(const norm_tile *t, step which, isobit_type type, bool usual, strips along) {
    if (which != MOMENTS && t->elementwise) {
        if (t->lines_are_rows) {
            walk(t, (variant){which, type, .lines_are_rows = true, .elementwise = true, .usual = usual}, along);
        } else {
            walk(t, (variant){which, type, .elementwise = true, .usual = usual}, along);
        }
    } else {
        if (t->lines_are_rows) {
            walk(t, (variant){which, type, .lines_are_rows = true, .usual = usual}, along);
        } else {
            walk(t, (variant){which, type, .usual = usual}, along);
        }
    }
}

INLINE void run_strips(const norm_tile *t, step which, strips along) {
    const strips whole = {along.first, along.end, STRIP};
    if (along.count < STRIP || (which != MOMENTS && !has_usual_options(t))) {
        choose_walk(t, which, t->type, false, along); // One loop a walk keeps the library small.
        return;
    }
    if (t->type == ISOBIT_F32) {
        choose_walk(t, which, ISOBIT_F32, true, whole);
    } else if (t->type == ISOBIT_BF16) {
        choose_walk(t, which, ISOBIT_BF16, true, whole);
    } else {
        choose_walk(t, which, ISOBIT_F16, true, whole);
    }
}

#define STEP_ON_STRIPS(name, which)                                                        \
    static NOINLINE void name(const norm_tile *t, int64_t first, int64_t end, int count) { \
        run_strips(t, which, (strips){first, end, count});                                 \
    }

STEP_ON_STRIPS(moments_on, MOMENTS)
STEP_ON_STRIPS(apply_on, APPLY)
STEP_ON_STRIPS(gradient_sums_on, GRADIENT_SUMS)
STEP_ON_STRIPS(gradient_apply_on, GRADIENT_APPLY)

// Whether a tail can be written as a whole strip that ends with it, and so writes some results twice.
static bool can_overlap(const norm_tile *t) {
    const char *result = t->operand[NORM_RESULT].data;
    return result && t->columns > STRIP && !t->stream && has_usual_options(t) && result != t->operand[NORM_X].data &&
           result != t->operand[NORM_DY].data;
}

static void run(const norm_tile *t, void (*step_on)(const norm_tile *t, int64_t first, int64_t end, int count)) {
    const int64_t whole = t->columns & -STRIP;
    if (whole > 0) step_on(t, 0, whole, STRIP);
    if (whole < t->columns) {
        const int count = can_overlap(t) ? STRIP : (int)(t->columns - whole);
        step_on(t, t->columns - count, t->columns, count);
    }
    if (t->stream) stream_fence();
}

static void moments(const norm_tile *t) { run(t, moments_on); }
static void apply(const norm_tile *t) { run(t, apply_on); }
static void gradient_sums(const norm_tile *t) { run(t, gradient_sums_on); }
static void gradient_apply(const norm_tile *t) { run(t, gradient_apply_on); }

static void add(const norm_tile *tile) {
    const norm_tile t = *tile;
    for (int64_t row = 0; row < t.rows; row++)
        FOR_STRIPS(0, t.columns,
                   strip_store(t.type, row_of(&t, NORM_RESULT, row), at, count,
                               strip_add(strip_load(t.type, row_of(&t, NORM_X, row), at, count),
                                         strip_load(t.type, row_of(&t, NORM_RESIDUAL, row), at, count))));
}

const norm_kernels FOR_TARGET(norm) = {add, moments, apply, gradient_sums, gradient_apply};

// The steps of a norm that write a tensor. Two loops carry them over a tile: along rows, and down columns.
#include "cpu/kernels/norm_steps.h"

void FOR_TARGET(map_smooth)(isobit_activation_kind kind, bool slope, strip *z) {
    if (kind == ISOBIT_SILU) *z = slope ? map_kind(ISOBIT_SILU, 0, true, *z) : map_kind(ISOBIT_SILU, 0, false, *z);
    if (kind == ISOBIT_GELU) *z = slope ? map_kind(ISOBIT_GELU, 0, true, *z) : map_kind(ISOBIT_GELU, 0, false, *z);
}

// Some columns of a tile, a strip at a time: whole strips, or the part of one that is left at the end.
typedef struct strips {
    int64_t first, end;
    int count;
} strips;

INLINE void write_strip(const norm_tile *t, variant v, const line_terms *line, position at) {
    prefetch_inputs(t, v, at);
    write_result(t, v, line, at);
}

INLINE void write_rows(const norm_tile *t, variant v, strips along) {
    for (int64_t row = 0; row < t->rows; row++) {
        position at = {row, along.first, along.count};
        const line_terms line = terms_at(t, v, at);
        do write_strip(t, v, &line, at);
        while ((at.column += STRIP) < along.end);
    }
}

INLINE void write_columns(const norm_tile *t, variant v, strips along) {
    for (int64_t row = 0; row < t->rows; row += ROWS_TOGETHER) {
        const int64_t end = imin(row + ROWS_TOGETHER, t->rows);
        for (int64_t column = along.first; column < along.end; column += STRIP) {
            position at = {row, column, along.count};
            const line_terms line = terms_at(t, v, at);
            do write_strip(t, v, &line, at);
            while (++at.row < end);
        }
    }
}

// The local copy of the tile tells the compiler that no store can change it.
INLINE void write_variant(const norm_tile *tile, variant v, strips along) {
    const norm_tile t = *tile;
    if (v.usual) along.count = STRIP;
    if (v.lines_are_rows) {
        write_rows(&t, v, along);
    } else {
        write_columns(&t, v, along);
    }
}

static NOINLINE void normalise_strips(const norm_tile *t, int64_t first, int64_t end, int count) {
    FOR_VARIANT_OF(t, NORMALISE, count == STRIP && has_usual_options(t),
                   write_variant(t, v, (strips){first, end, count}));
}

static NOINLINE void input_gradient_strips(const norm_tile *t, int64_t first, int64_t end, int count) {
    FOR_VARIANT_OF(t, INPUT_GRADIENT, count == STRIP && has_usual_options(t),
                   write_variant(t, v, (strips){first, end, count}));
}

// Whether a tail can be written as a whole strip that ends with it, and so writes some results twice.
static bool can_overlap(const norm_tile *t) {
    const char *result = t->operand[NORM_RESULT].data;
    return result && t->columns > STRIP && !t->stream && has_usual_options(t) && result != t->operand[NORM_X].data &&
           result != t->operand[NORM_DY].data;
}

static void write_tile(const norm_tile *t, void (*write)(const norm_tile *t, int64_t first, int64_t end, int count)) {
    ASSERT(t->rows > 0 && t->columns > 0 && !t->runs.length);
    ASSERT(!t->stream ||
           ((uintptr_t)t->operand[NORM_RESULT].data | (uintptr_t)t->operand[NORM_RESULT].pitch) % 16 == 0);
    const int64_t whole = t->columns & -STRIP;
    if (whole > 0) write(t, 0, whole, STRIP);
    if (whole < t->columns) {
        const int count = can_overlap(t) ? STRIP : (int)(t->columns - whole);
        write(t, t->columns - count, t->columns, count);
    }
    if (t->stream) stream_fence();
}

static void normalise(const norm_tile *t) { write_tile(t, normalise_strips); }
static void input_gradient(const norm_tile *t) { write_tile(t, input_gradient_strips); }

static void add_residual(const norm_tile *tile) {
    const norm_tile t = *tile;
    for (int64_t row = 0; row < t.rows; row++)
        FOR_STRIPS(0, t.columns,
                   strip_store(t.type, row_of(&t, NORM_RESULT, row), at, count,
                               strip_add(strip_load(t.type, row_of(&t, NORM_X, row), at, count),
                                         strip_load(t.type, row_of(&t, NORM_RESIDUAL, row), at, count))));
}

// In norm_reduce.c.
norm_kernel FOR_TARGET(reduce), FOR_TARGET(reduce_gradient), FOR_TARGET(reduce_across_lines);
void FOR_TARGET(fold_lanes)(sum_arrays sums, sum_arrays lanes, int64_t lane_stride, int64_t lines);

const norm_kernels FOR_TARGET(norm) = {add_residual,
                                       FOR_TARGET(reduce),
                                       normalise,
                                       FOR_TARGET(reduce_gradient),
                                       input_gradient,
                                       FOR_TARGET(reduce_across_lines),
                                       FOR_TARGET(fold_lanes)};

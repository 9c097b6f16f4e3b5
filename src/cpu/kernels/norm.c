// The steps of a norm that write a tensor. Two loops carry them over a tile: along rows, and down columns.
#include "cpu/kernels/norm_steps.h"

void FOR_TARGET(map_smooth)(isobit_activation_kind kind, bool slope, vec *z) {
    if (kind == ISOBIT_SILU) *z = slope ? map_kind(ISOBIT_SILU, 0, true, *z) : map_kind(ISOBIT_SILU, 0, false, *z);
    if (kind == ISOBIT_GELU) *z = slope ? map_kind(ISOBIT_GELU, 0, true, *z) : map_kind(ISOBIT_GELU, 0, false, *z);
}

// A block is no wider than a vector here, so all of a row's vectors have the same terms.
INLINE void write_rows(const norm_tile *t, variant v) {
    variant blocked = v;
    blocked.blocked = true;
    for (int64_t row = 0; row < t->rows; row++) {
        const position start = {row, 0, LANES};
        const line_terms line =
            LANES > 1 && !v.elementwise && t->block > 1 ? terms_at(t, blocked, start) : terms_at(t, v, start);
        write_rest_of_row(t, v, &line, row, 0);
    }
}

// Each vector has terms of its own.
INLINE void write_joined_lines(const norm_tile *t, variant v) {
    for (int64_t row = 0; row < t->rows; row++) {
        position at = {row, 0, LANES};
        for (; at.column + PAIR <= t->columns; at.column += PAIR) {
            const line_terms low = terms_at(t, v, at), high = terms_at(t, v, (position){row, at.column + LANES, LANES});
            prefetch_inputs(t, v, at);
            write_pair(t, v, &low, &high, at);
        }
        for (; (at.count = lanes_left(at.column, t->columns)) > 0; at.column += LANES) {
            const line_terms line = terms_at(t, v, at);
            write_vector(t, v, &line, at);
        }
    }
}

INLINE void write_columns(const norm_tile *t, variant v) {
    const int64_t together = t->columns <= PAIR ? t->rows : ROWS_TOGETHER;
    for (int64_t row = 0; row < t->rows; row += together) {
        const int64_t end = imin(row + together, t->rows);
        int64_t column = 0;
        for (; column + PAIR <= t->columns; column += PAIR) {
            position at = {row, column, LANES};
            const line_terms low = terms_at(t, v, at), high = terms_at(t, v, (position){row, column + LANES, LANES});
            do {
                prefetch_inputs(t, v, at);
                write_pair(t, v, &low, &high, at);
            } while (++at.row < end);
        }
        for (; column < t->columns; column += LANES) {
            position at = {row, column, lanes_left(column, t->columns)};
            const line_terms line = terms_at(t, v, at);
            do write_vector(t, v, &line, at);
            while (++at.row < end);
        }
    }
}

// The local copy of the tile tells the compiler that no store can change it.
INLINE void write_variant(const norm_tile *tile, variant v) {
    const norm_tile t = *tile;
    if (LANES > 1 && v.lines_are_rows && t.joins_rows) {
        v.joined = true;
        write_joined_lines(&t, v);
    } else if (v.lines_are_rows) {
        write_rows(&t, v);
    } else {
        write_columns(&t, v);
    }
}

static NOINLINE void normalise_matrix(const norm_tile *t) {
    FOR_VARIANT_OF(t, NORMALISE, has_usual_options(t), write_variant(t, v));
}

static NOINLINE void input_gradient_of_matrix(const norm_tile *t) {
    FOR_VARIANT_OF(t, INPUT_GRADIENT, has_usual_options(t), write_variant(t, v));
}

// Each row is a matrix whose columns are the lines of its block.
static void write_wide_blocks(const norm_tile *t, norm_kernel *write) {
    norm_tile part = *t;
    part.lines_are_rows = false;
    part.rows = t->columns / t->block;
    part.columns = t->block;
    for (int64_t row = 0; row < t->rows; row++, skip_lines(&part, t->block)) {
        for (int which = 0; which < NORM_OPERANDS; which++)
            if (t->operand[which].data)
                part.operand[which] = (matrix){row_at(t->operand[which], row), t->block * size_of(t->type)};
        part.padding = row == t->rows - 1 ? t->padding : 0;
        write(&part);
    }
}

// The joined rows are a matrix, and those that are left over are one more row.
static void write_joined_rows(const norm_tile *t, norm_kernel *write) {
    norm_tile part = with_joined_rows(t);
    const int64_t joined = part.rows = t->rows / SUM_LANES, lines = t->lines_are_rows ? joined * SUM_LANES : 0;
    if (joined > 0) write(&part);
    part.rows = 1;
    part.columns = t->rows % SUM_LANES * t->columns;
    if (part.columns == 0) return;
    for (int which = 0; which < NORM_OPERANDS; which++)
        if (part.operand[which].data) part.operand[which].data = row_at(part.operand[which], joined);
    skip_lines(&part, lines);
    write(&part);
}

static void write_matrix(const norm_tile *t, norm_kernel *write) {
    if (t->joins_rows) {
        write_joined_rows(t, write);
    } else if (t->block > LANES) {
        write_wide_blocks(t, write);
    } else {
        write(t);
    }
}

// Each run is a matrix.
static void write_runs(const norm_tile *t, norm_kernel *write) {
    norm_tile part = *t;
    const int64_t size = size_of(t->type);
    for (int64_t done = 0, skipped = t->runs.skipped; done < t->columns; done += part.columns, skipped = 0) {
        part.columns = imin(t->runs.length - skipped, t->columns - done);
        part.joins_rows = t->joins_rows && part.columns == t->runs.length;
        part.stream = t->stream && part.joins_rows == t->joins_rows;
        write_matrix(&part, write);
        for (int which = 0; which < NORM_OPERANDS; which++)
            if (part.operand[which].data) part.operand[which].data += t->runs.pitch[which] - skipped * size;
    }
}

static void write_tile(const norm_tile *t, norm_kernel *write) {
    ASSERT(t->rows > 0 && t->columns > 0);
    (t->runs.length ? write_runs : write_matrix)(t, write);
    if (t->stream) stream_fence();
}

static void normalise(const norm_tile *t) { write_tile(t, normalise_matrix); }
static void input_gradient(const norm_tile *t) { write_tile(t, input_gradient_of_matrix); }

INLINE vec residual_sum(const norm_tile *t, variant v, position at) {
    return load(t, v, NORM_X, at) + load(t, v, NORM_RESIDUAL, at);
}

INLINE void add_residual_as(const norm_tile *tile, variant v) {
    const norm_tile t = *tile;
    for (int64_t row = 0; row < t.rows; row++) {
        position at = {row, 0, LANES};
        for (; at.column + PAIR <= t.columns; at.column += PAIR)
            store_typed_pair(v.type, address_of(&t, v, NORM_RESULT, at), residual_sum(&t, v, at),
                             residual_sum(&t, v, (position){row, at.column + LANES, LANES}), false);
        for (; (at.count = lanes_left(at.column, t.columns)) > 0; at.column += LANES)
            store_typed(v.type, address_of(&t, v, NORM_RESULT, at), at.count, residual_sum(&t, v, at));
    }
}

static void add_residual(const norm_tile *t) {
    FOR_TYPE_OF(t, true, add_residual_as(t, (variant){.type = type, .usual = usual}));
}

// In norm_reduce.c and norm_blocked.c.
norm_kernel FOR_TARGET(reduce), FOR_TARGET(reduce_gradient), FOR_TARGET(reduce_across_lines);
norm_kernel FOR_TARGET(reduce_blocked), FOR_TARGET(reduce_blocked_gradient);

static void reduce(const norm_tile *t) { (t->block > 1 ? FOR_TARGET(reduce_blocked) : FOR_TARGET(reduce))(t); }

static void reduce_gradient(const norm_tile *t) {
    (t->block > 1 ? FOR_TARGET(reduce_blocked_gradient) : FOR_TARGET(reduce_gradient))(t);
}

const norm_kernels FOR_TARGET(norm) = {add_residual,    reduce,         normalise,
                                       reduce_gradient, input_gradient, FOR_TARGET(reduce_across_lines)};

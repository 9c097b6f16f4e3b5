// How a block of the tiled GEMM finds its tile, and brings K tiles of the operands on chip.
#pragma once

#include "formulas/flush.h"
#include "gpu/kernels/gemm/terms.h"

enum { MOST_FETCHED = 8 };

// These are constants.
typedef struct tile_shape {
    int rows, columns, k;
    int fetchers; // The last threads. If those are only half, they have no sums, and there are two buffers.
    int squares_down, squares_across; // As in tile.h.
} tile_shape;

INLINE int fetcher_index(tile_shape shape) { return thread_index() & (shape.fetchers - 1); }

typedef struct tile_origin {
    int direction;
    int64_t row, column;
    int rows, columns; // That lie within the matrix.
} tile_origin;

INLINE tile_origin own_tile(const gemm_job *job, tile_shape shape) {
    const uint32_t across = (uint32_t)((job->columns + shape.columns - 1) / shape.columns);
    const uint32_t tile = block_index() / job->directions;
    const int64_t row = (int64_t)(tile / across) * shape.rows, column = (int64_t)(tile % across) * shape.columns;
    const tile_origin own = {(int)(block_index() % job->directions), row, column,
                             (int)min(job->rows - row, (int64_t)shape.rows),
                             (int)min(job->columns - column, (int64_t)shape.columns)};
    return own;
}

// A thread's share of a K tile of one operand. Its ith four is at (k + i·k_step, place), and lies along K if the
// operand has K along its rows.
typedef struct tile_share {
    int k, k_step, place;
    bool inside;
    const GLOBAL char *at; // In the next K tile.
    int64_t k_pitch;
} tile_share;

INLINE tile_share share_across(const matrices *m, isobit_type type, tile_shape shape, int direction, int64_t first,
                               int64_t end, int width) {
    const int fours = width / QUAD, k = fetcher_index(shape) / fours, place = fetcher_index(shape) % fours * QUAD;
    const GLOBAL char *at = row_of(m, direction, k) + (first + place) * term_bytes(type);
    const tile_share s = {k, shape.fetchers / fours, place, first + place < end, at, m->pitch};
    return s;
}

INLINE isobit_type input_type(variant v) { return v.vectorised ? ISOBIT_F32 : v.type; }

// Two neighbouring threads take one sector of a row.
INLINE tile_share share_along(const gemm_job *job, variant v, tile_origin tile, tile_shape shape) {
    const int rows = shape.rows, size = size_of(input_type(v));
    const int row = fetcher_index(shape) / 2 % rows,
              k = (fetcher_index(shape) / (2 * rows) * 2 + fetcher_index(shape) % 2) * QUAD;
    const GLOBAL char *at = row_of(&job->inputs, tile.direction, tile.row + row) + k * size;
    const tile_share s = {k, shape.fetchers / rows * QUAD, row, tile.row + row < job->rows, at, size};
    return s;
}

#define EACH_FETCHED(i, shape, width) \
    EACH_FROM (i, 0, MOST_FETCHED)    \
        if (i * (shape).fetchers * QUAD < (shape).k * (width))

// Adding −0 times a zero weight changes no sum, not even −0.
INLINE term input_padding(isobit_type type) { return type == ISOBIT_I8 ? 0 : as_bits(-0.0f); }

// `left` is what remains of K.
INLINE void fetch_share(tile_share *s, isobit_type type, tile_shape shape, int width, int left, term padding,
                        four_terms *to) {
    const four_terms outside = {{padding, padding, padding, padding}};
    const int ks = s->inside ? min(left, shape.k) : 0;
    EACH_FETCHED (i, shape, width)
        to[i] = s->k + i * s->k_step < ks ? load_stored(type, s->at + i * s->k_step * s->k_pitch) : outside;
    s->at += shape.k * s->k_pitch;
}

INLINE void fetch_inputs(tile_share *s, variant v, tile_shape shape, int left, four_terms *to) {
    if (v.vectorised) {
        fetch_share(s, ISOBIT_F32, shape, shape.rows, left, input_padding(v.type), to);
        return;
    }
    const int ks = (s->inside ? min(left, shape.k) : 0) - s->k, size = size_of(v.type);
    const term padding = input_padding(v.type) >> (32 - 8 * size);
    EACH_FETCHED (i, shape, shape.rows)
        EACH_OF_FOUR (e)
            to[i].of[e] = i * s->k_step + e < ks ? load_bits(s->at + (i * s->k_step + e) * size, size) : padding;
    s->at += shape.k * size;
}

INLINE void store_across(const tile_share *s, isobit_type type, tile_shape shape, int width, const four_terms *from,
                         LOCAL four_terms *to, int pitch) {
    EACH_FETCHED (i, shape, width)
        if (s->k + i * s->k_step < shape.k)
            to[(s->k + i * s->k_step) * pitch + s->place / QUAD] = as_terms(type, from[i]);
}

INLINE four_terms as_inputs(const gemm_job *job, variant v, four_terms fetched) {
    EACH_OF_FOUR (e) fetched.of[e] = as_bits(flush_subnormal_if(job->flushes, widen(input_type(v), fetched.of[e])));
    return fetched;
}

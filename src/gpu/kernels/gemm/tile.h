// The tiles of the GEMM, but for the narrow one. Each sum is one chain of fmas in the order of K, whatever the shape.
// The variant's form is a tile_form, and it has `columns` if the inputs are transposed. Unless it is vectorised, their
// rows may have any length and alignment, and have the weights' type.
#pragma once

#include "gpu/kernels/gemm/fetch.h"

// A thread's sums are one, two or four *squares*, which are half a tile apart.
enum { MOST_SQUARES = 2 };

INLINE tile_shape shape_of_tile(tile_form form) {
    const int rows = tile_rows(form, THREADS), columns = tile_columns(form);
    const tile_shape square = {rows, columns, max(THREADS / 16, 2 * QUAD), THREADS, MOST_SQUARES, MOST_SQUARES};
    const tile_shape medium = {rows, columns, THREADS / 16, THREADS / 2, MOST_SQUARES, 1};
    const tile_shape thin = {rows, columns, max(THREADS / 8, 2 * QUAD), THREADS / 2, 1, 1};
    return form == SQUARE_TILE ? square : form == MEDIUM_TILE ? medium : thin;
}

// A buffer has a K tile of the inputs, transposed, and then one of the weights. The spare four in a row of inputs puts
// neighbouring values of K in different banks.
INLINE int input_pitch(tile_shape shape) { return shape.rows / QUAD + 1; }
INLINE int buffer_fours(tile_shape shape) { return shape.k * (input_pitch(shape) + shape.columns / QUAD); }
INLINE int threads_across(tile_shape shape) { return shape.columns / (shape.squares_across * QUAD); }

typedef struct gemm_memory {
    four_terms buffers[7 * (THREADS > 64 ? THREADS : 64)]; // Room for those of any form.
    uint32_t largest[THREADS];
} gemm_memory;

INLINE void store_along(const gemm_job *job, const tile_share *s, variant v, tile_shape shape, input_row row,
                        int64_t first, row_scale scale, const four_terms *from, LOCAL four_terms *to) {
    EACH_FETCHED (i, shape, shape.rows) {
        const int k = s->k + i * s->k_step;
        four_terms inputs = as_inputs(job, v, from[i]);
        if (v.type == ISOBIT_I8 && first + k < job->k)
            inputs = quantised_inputs(balanced(inputs, row, first + k), scale);
        EACH_OF_FOUR (e)
            if (k < shape.k) to[(k + e) * input_pitch(shape) + s->place / QUAD].of[s->place % QUAD] = inputs.of[e];
    }
}

// Neighbouring lanes share either their rows or their columns, which halves the cost of a load from shared memory.
INLINE int own_down(tile_shape shape) { return thread_index() / (2 * threads_across(shape)) * 2 + thread_index() % 2; }
INLINE int own_across(tile_shape shape) { return thread_index() / 2 % threads_across(shape); }

typedef struct tile_sums {
    four_terms of[MOST_SQUARES * QUAD][MOST_SQUARES];
} tile_sums;

#define EACH_SUM(row, square, shape)                \
    EACH_FROM (row, 0, (shape).squares_down * QUAD) \
        EACH_FROM (square, 0, (shape).squares_across)

INLINE int row_in_tile(tile_shape shape, int row) {
    return row / QUAD * (shape.rows / 2) + own_down(shape) * QUAD + row % QUAD;
}

INLINE int column_in_tile(tile_shape shape, int square) {
    return (square * threads_across(shape) + own_across(shape)) * QUAD;
}

INLINE bool has_sums(tile_origin tile, tile_shape shape, int row, int square) {
    return own_down(shape) * QUAD * shape.squares_down < shape.rows && row_in_tile(shape, row) < tile.rows &&
           column_in_tile(shape, square) < tile.columns;
}

// The tile's part of a matrix of f32.
typedef struct tile_view {
    GLOBAL char *data;
    int64_t pitch;
} tile_view;

INLINE GLOBAL char *place_of_sums(tile_view view, tile_shape shape, int row, int square) {
    return view.data + row_in_tile(shape, row) * view.pitch + column_in_tile(shape, square) * sizeof(float);
}

INLINE four_terms initial_in_tile(const gemm_job *job, tile_origin tile, tile_shape shape, int row, int square) {
    const GLOBAL char *first = initial_row(job, tile.direction, tile.row);
    const tile_view view = {(GLOBAL char *)first + tile.column * sizeof(float), job->accumulates ? job->sums.pitch : 0};
    const bool present = first && has_sums(tile, shape, row, square);
    return present ? load_stored(ISOBIT_F32, place_of_sums(view, shape, row, square)) : zero_terms();
}

INLINE void multiply_k_tile(isobit_type type, tile_shape shape, const LOCAL four_terms *inputs, tile_sums *sums) {
    const LOCAL four_terms *weights = inputs + shape.k * input_pitch(shape);
    EACH_FROM (k, 0, shape.k) {
        four_terms a[MOST_SQUARES], b[MOST_SQUARES];
        EACH_FROM (square, 0, shape.squares_down)
            a[square] = inputs[k * input_pitch(shape) + square * (shape.rows / (2 * QUAD)) + own_down(shape)];
        EACH_FROM (square, 0, shape.squares_across)
            b[square] = weights[(k * shape.squares_across + square) * threads_across(shape) + own_across(shape)];
        EACH_SUM (row, square, shape)
            sums->of[row][square] = add_products(type, sums->of[row][square], a[row / QUAD].of[row % QUAD], b[square]);
    }
}

// Each row's scale is searched for by so many threads.
INLINE int searchers(tile_shape shape) { return THREADS / shape.rows; }

INLINE row_scale scale_in_tile(const gemm_job *job, isobit_type type, tile_shape shape, int row,
                               const LOCAL gemm_memory *shared) {
    return scale_of_row(type, job->quantiser, shared->largest + row * searchers(shape), searchers(shape));
}

INLINE void gemm_tile(const gemm_job *job, variant v, LOCAL gemm_memory *shared) {
    const isobit_type type = v.type;
    const tile_shape shape = shape_of_tile((tile_form)v.form);
    const tile_origin tile = own_tile(job, shape);
    tile_share a = v.columns
                       ? share_across(&job->inputs, ISOBIT_F32, shape, tile.direction, tile.row, job->rows, shape.rows)
                       : share_along(job, v, tile, shape);
    tile_share b = share_across(&job->weights, type, shape, tile.direction, tile.column, job->columns, shape.columns);
    await_earlier_work();
    if (type == ISOBIT_I8) {
        const int64_t row = tile.row + thread_index() / searchers(shape);
        shared->largest[thread_index()] =
            largest_in(input_row_of(job, tile.direction, row), row < job->rows ? job->k : 0,
                       thread_index() % searchers(shape), searchers(shape));
        block_barrier();
    }
    const row_scale scale = scale_in_tile(job, type, shape, a.place, shared);

    // Integers are scaled before they are added. A sum over rows has no end, so its chains restart, to stay accurate.
    const bool adds_last = type == ISOBIT_I8 || v.columns;
    tile_sums sums;
    EACH_SUM (row, square, shape)
        sums.of[row][square] = adds_last ? zero_terms() : initial_in_tile(job, tile, shape, row, square);

    // Each turn stores the K tile that the last one fetched, and fetches the next. With two buffers, other threads
    // meanwhile multiply the one before.
    const int lag = shape.fetchers < THREADS;
    const bool fetches = thread_index() >= THREADS - shape.fetchers, multiplies = has_sums(tile, shape, 0, 0);
    const int k = (int)job->k;
    four_terms next_inputs[MOST_FETCHED], next_weights[MOST_FETCHED];
    fetch_inputs(&a, v, shape, fetches ? k : 0, next_inputs);
    fetch_share(&b, type, shape, shape.columns, fetches ? k : 0, 0, next_weights);
    NO_UNROLL
    for (int first = 0, turn = 0; first < k + lag * shape.k; first += shape.k, turn ^= lag) {
        LOCAL four_terms *inputs = shared->buffers + turn * buffer_fours(shape);
        if (fetches) {
            if (v.columns) store_across(&a, ISOBIT_F32, shape, shape.rows, next_inputs, inputs, input_pitch(shape));
            if (!v.columns)
                store_along(job, &a, v, shape, input_row_of(job, tile.direction, 0), first, scale, next_inputs, inputs);
            store_across(&b, type, shape, shape.columns, next_weights, inputs + shape.k * input_pitch(shape),
                         shape.columns / QUAD);
            fetch_inputs(&a, v, shape, k - first - shape.k, next_inputs);
            fetch_share(&b, type, shape, shape.columns, k - first - shape.k, 0, next_weights);
        }
        if (!lag) block_barrier();
        if (first >= lag && multiplies)
            multiply_k_tile(type, shape, shared->buffers + (turn ^ lag) * buffer_fours(shape), &sums);
        block_barrier();
    }

    const tile_view view = {row_of(&job->sums, tile.direction, tile.row) + tile.column * sizeof(float),
                            job->sums.pitch};
    EACH_SUM (row, square, shape) {
        if (!has_sums(tile, shape, row, square)) continue;
        four_terms results = sums.of[row][square];
        if (adds_last) {
            const four_terms before = initial_in_tile(job, tile, shape, row, square);
            const row_scale own = scale_in_tile(job, type, shape, row_in_tile(shape, row), shared);
            const int64_t column = tile.column + column_in_tile(shape, square);
            EACH_OF_FOUR (i)
                results.of[i] = as_bits(
                    finish_sum(job, type, tile.direction, column + i, own, results.of[i], as_vec(before.of[i])));
        }
        store_four_words(place_of_sums(view, shape, row, square), results.of);
    }
}

// The narrow tile of the GEMM, for few rows. Its time is that of a chain of K fmas, so a thread has only two sums, and
// other warps fetch for it. The variant is as in tile.h, but has neither int8 nor transposed inputs.
#pragma once

#include "gpu/kernels/gemm/fetch.h"

// A fetcher prefetches one value of K in each K tile.
enum { NARROW_FETCHERS = THREADS / 2, NARROW_K = NARROW_FETCHERS, PREFETCHED_TILES = 4 };

// The spare four puts a warp's rows in different banks.
typedef struct narrow_buffer {
    four_terms inputs[NARROW_ROWS][NARROW_K / QUAD + 1], weights[NARROW_K][NARROW_COLUMNS / QUAD];
} narrow_buffer;

typedef struct ALIGNED(8) column_pair {
    float left, right;
} column_pair;

INLINE column_pair continue_chains(column_pair sums, const LOCAL narrow_buffer *buffer, int row, int pair) {
    EACH_FROM (four, 0, NARROW_K / QUAD) {
        const four_terms inputs = buffer->inputs[row][four];
        EACH_OF_FOUR (i) {
            const column_pair weights = ((const LOCAL column_pair *)buffer->weights[four * QUAD + i])[pair];
            sums.left = vec_fma(as_vec(inputs.of[i]), weights.left, sums.left);
            sums.right = vec_fma(as_vec(inputs.of[i]), weights.right, sums.right);
        }
    }
    return sums;
}

// Memory's latency is longer than a K tile's chain, and the L2 cache's is not.
INLINE void prefetch_weights(const gemm_job *job, isobit_type type, tile_origin tile, int k) {
    if (k < job->k) prefetch_line(row_of(&job->weights, tile.direction, k) + tile.column * size_of(type));
}

// There are two buffers.
INLINE void narrow_tile(const gemm_job *job, variant v, LOCAL narrow_buffer *buffers) {
    const tile_shape shape = {NARROW_ROWS, NARROW_COLUMNS, NARROW_K, NARROW_FETCHERS};
    const tile_origin tile = own_tile(job, shape);
    tile_share a = share_along(job, v, tile, shape);
    tile_share b = share_across(&job->weights, v.type, shape, tile.direction, tile.column, job->columns, shape.columns);
    // Neighbouring lanes share their columns, which halves the cost of loading the weights from shared memory.
    const int k = (int)job->k, row = thread_index() / NARROW_COLUMNS * 2 + thread_index() % 2;
    const int column = thread_index() % NARROW_COLUMNS / 2 * 2;
    const bool fetches = thread_index() >= THREADS - shape.fetchers,
               multiplies = row < tile.rows && column < tile.columns;
    for (int first = thread_index(); first < PREFETCHED_TILES * NARROW_K; first += THREADS)
        prefetch_weights(job, v.type, tile, first);
    await_earlier_work();

    four_terms next_inputs[MOST_FETCHED], next_weights[MOST_FETCHED];
    fetch_inputs(&a, v, shape, fetches ? k : 0, next_inputs);
    fetch_share(&b, v.type, shape, shape.columns, fetches ? k : 0, 0, next_weights);
    const GLOBAL char *initial = initial_row(job, tile.direction, tile.row + row);
    const int64_t pair = (tile.column + column) / 2;
    column_pair sums = {0.0f, 0.0f};
    if (multiplies && initial) sums = ((const GLOBAL column_pair *)initial)[pair];
    NO_UNROLL
    for (int first = 0; first < k; first += NARROW_K) {
        LOCAL narrow_buffer *buffer = &buffers[first / NARROW_K % 2];
        if (fetches) {
            EACH_FETCHED (i, shape, shape.rows)
                buffer->inputs[a.place][(a.k + i * a.k_step) / QUAD] = as_inputs(job, v, next_inputs[i]);
            store_across(&b, v.type, shape, shape.columns, next_weights, buffer->weights[0], NARROW_COLUMNS / QUAD);
            fetch_inputs(&a, v, shape, k - first - NARROW_K, next_inputs);
            fetch_share(&b, v.type, shape, shape.columns, k - first - NARROW_K, 0, next_weights);
            prefetch_weights(job, v.type, tile, first + PREFETCHED_TILES * NARROW_K + fetcher_index(shape));
        }
        block_barrier();
        if (multiplies) sums = continue_chains(sums, buffer, row, column / 2);
    }
    if (multiplies) ((GLOBAL column_pair *)row_of(&job->sums, tile.direction, tile.row + row))[pair] = sums;
}

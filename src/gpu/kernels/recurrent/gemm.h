// The tiled GEMM. Each sum is one chain in the order of K, whatever the shape.
#pragma once

#include "gpu/kernels/recurrent/terms.h"

// K_TILE values of K are in shared memory at a time. FOUR threads fetch each row of the inputs.
enum { TILE_ROWS = THREADS / THREADS_A_TILE_ROW };
enum { K_TILE = FOUR * FOUR, ACROSS = TILE_COLUMNS / FOUR, DOWN = TILE_ROWS / FOUR };

typedef struct gemm_memory {
    four_terms inputs[K_TILE][DOWN], weights[K_TILE][ACROSS];
    uint32_t largest[THREADS];
} gemm_memory;

typedef struct tile_origin {
    int direction;
    int64_t row, column;
} tile_origin;

INLINE tile_origin own_tile(const gemm_job *job) {
    const uint32_t across = (uint32_t)((job->columns + TILE_COLUMNS - 1) / TILE_COLUMNS);
    const uint32_t tile = block_index() / job->directions;
    const tile_origin own = {(int)(block_index() % job->directions), (int64_t)(tile / across) * TILE_ROWS,
                             (int64_t)(tile % across) * TILE_COLUMNS};
    return own;
}

// Fetches a K tile of a matrix that is stored with K as its rows. Whatever lies outside the matrix is zero.
INLINE void fetch_k_tile(const matrices *from, isobit_type type, int direction, range ks, range columns, int fours,
                         LOCAL four_terms *to) {
    for (int index = thread_index(); index < K_TILE * fours; index += THREADS) {
        const int k = index / fours, column = index % fours * FOUR;
        to[index] = k < ks.count && column < columns.count
                        ? load_terms(type, row_of(from, direction, ks.first + k), columns.first + column)
                        : zero_terms();
    }
}

INLINE void fetch_rows(const gemm_job *job, isobit_type type, tile_origin tile, int64_t first, row_scale scale,
                       LOCAL gemm_memory *shared) {
    const int row = thread_index() / FOUR, k = thread_index() % FOUR * FOUR;
    const four_terms inputs =
        tile.row + row < job->rows
            ? load_inputs(type, input_row_of(job, tile.direction, tile.row + row), first + k, scale)
            : zero_terms();
    EACH_OF_FOUR(i) shared->inputs[k + i][row / FOUR].of[row % FOUR] = inputs.of[i];
}

INLINE void store_sums(const gemm_job *job, isobit_type type, tile_origin at, row_scale scale, four_terms sums) {
    if (at.row >= job->rows || at.column >= job->columns) return;
    GLOBAL char *row = row_of(&job->sums, at.direction, at.row);
    four_terms results = job->accumulates ? load_terms(ISOBIT_F32, row, at.column) : zero_terms();
    EACH_OF_FOUR(i)
    results.of[i] =
        as_bits(finish_sum(job, type, at.direction, at.column + i, scale, sums.of[i], as_vec(results.of[i])));
    store_four_words(row + at.column * 4, results.of);
}

INLINE void gemm_tile(const gemm_job *job, isobit_type type, LOCAL gemm_memory *shared) {
    const tile_origin tile = own_tile(job);
    const int down = thread_index() / ACROSS, across = thread_index() % ACROSS, fetched = thread_index() / FOUR;
    await_earlier_work();
    if (type == ISOBIT_I8) {
        const bool inside = tile.row + fetched < job->rows;
        shared->largest[thread_index()] = largest_in(input_row_of(job, tile.direction, tile.row + fetched),
                                                     inside ? job->k : 0, thread_index() % FOUR, FOUR);
        block_barrier();
    }
    const row_scale scale = scale_of_row(type, job->quantiser, shared->largest + fetched * FOUR, FOUR);

    four_terms sums[FOUR];
    EACH_OF_FOUR(i) sums[i] = zero_terms();
    for (int64_t first = 0; first < job->k; first += K_TILE) {
        const range ks = {first, job->k - first}, rows = {tile.row, job->rows - tile.row};
        const range columns = {tile.column, job->columns - tile.column};
        if (job->transposed) {
            fetch_k_tile(&job->inputs, ISOBIT_F32, tile.direction, ks, rows, DOWN, shared->inputs[0]);
        } else {
            fetch_rows(job, type, tile, first, scale, shared);
        }
        fetch_k_tile(&job->weights, type, tile.direction, ks, columns, ACROSS, shared->weights[0]);
        block_barrier();
        EACH_FROM (k, 0, K_TILE) {
            const four_terms inputs = shared->inputs[k][down], weights = shared->weights[k][across];
            EACH_OF_FOUR(i) sums[i] = add_products(type, sums[i], inputs.of[i], weights);
        }
        block_barrier();
    }
    EACH_OF_FOUR(i) {
        const int row = down * FOUR + i;
        const tile_origin own = {tile.direction, tile.row + row, tile.column + across * FOUR};
        store_sums(job, type, own, scale_of_row(type, job->quantiser, shared->largest + row * FOUR, FOUR), sums[i]);
    }
}

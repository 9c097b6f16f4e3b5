// The tiled matrix product. Each sum is one chain in the order of the depth, whatever the shape.
#pragma once

#include "gpu/kernels/recurrent/terms.h"

// A *slice* of the depth is in local memory at a time. FOUR threads fetch each row of its inputs.
enum { TILE_ROWS = THREADS / THREADS_A_TILE_ROW };
enum { SLICE = FOUR * FOUR, ACROSS = TILE_COLUMNS / FOUR, DOWN = TILE_ROWS / FOUR };

typedef struct product_memory {
    four_terms inputs[SLICE][DOWN], weights[SLICE][ACROSS];
    uint32_t largest[THREADS];
} product_memory;

typedef struct product_tile {
    int direction;
    int64_t row, column;
} product_tile;

INLINE product_tile own_tile(const product_job *job) {
    const uint32_t across = (uint32_t)((job->columns + TILE_COLUMNS - 1) / TILE_COLUMNS);
    const uint32_t tile = block_index() / job->directions;
    const product_tile own = {(int)(block_index() % job->directions), (int64_t)(tile / across) * TILE_ROWS,
                              (int64_t)(tile % across) * TILE_COLUMNS};
    return own;
}

// Fetches part of a matrix whose rows run through the depth. Whatever lies outside it is zero.
INLINE void fetch_slice(const matrices *from, isobit_type type, int direction, range depth, range columns, int fours,
                        LOCAL four_terms *to) {
    for (int index = thread_index(); index < SLICE * fours; index += THREADS) {
        const int k = index / fours, column = index % fours * FOUR;
        to[index] = k < depth.count && column < columns.count
                        ? load_terms(type, row_of(from, direction, depth.first + k), columns.first + column)
                        : zero_terms();
    }
}

INLINE void fetch_rows(const product_job *job, isobit_type type, product_tile tile, int64_t first, row_scale scale,
                       LOCAL product_memory *shared) {
    const int row = thread_index() / FOUR, k = thread_index() % FOUR * FOUR;
    const four_terms inputs =
        tile.row + row < job->rows
            ? load_inputs(type, input_row_of(job, tile.direction, tile.row + row), first + k, scale)
            : zero_terms();
    EACH_OF_FOUR(i) shared->inputs[k + i][row / FOUR].of[row % FOUR] = inputs.of[i];
}

INLINE void store_sums(const product_job *job, isobit_type type, product_tile at, row_scale scale, four_terms sums) {
    if (at.row >= job->rows || at.column >= job->columns) return;
    GLOBAL char *row = row_of(&job->sums, at.direction, at.row);
    four_terms results = job->added ? load_terms(ISOBIT_F32, row, at.column) : zero_terms();
    EACH_OF_FOUR(i)
    results.of[i] =
        as_bits(finish_sum(job, type, at.direction, at.column + i, scale, sums.of[i], as_vec(results.of[i])));
    store_four_words(row + at.column * 4, results.of);
}

INLINE void multiply_tile(const product_job *job, isobit_type type, LOCAL product_memory *shared) {
    const product_tile tile = own_tile(job);
    const int down = thread_index() / ACROSS, across = thread_index() % ACROSS, fetched = thread_index() / FOUR;
    await_earlier_work();
    if (type == ISOBIT_I8) {
        const bool inside = tile.row + fetched < job->rows;
        shared->largest[thread_index()] = largest_in(input_row_of(job, tile.direction, tile.row + fetched),
                                                     inside ? job->depth : 0, thread_index() % FOUR, FOUR);
        block_barrier();
    }
    const row_scale scale = scale_of_row(type, job->quantiser, shared->largest + fetched * FOUR, FOUR);

    four_terms sums[FOUR];
    EACH_OF_FOUR(i) sums[i] = zero_terms();
    for (int64_t first = 0; first < job->depth; first += SLICE) {
        const range depth = {first, job->depth - first}, rows = {tile.row, job->rows - tile.row};
        const range columns = {tile.column, job->columns - tile.column};
        if (job->turned) {
            fetch_slice(&job->inputs, ISOBIT_F32, tile.direction, depth, rows, DOWN, shared->inputs[0]);
        } else {
            fetch_rows(job, type, tile, first, scale, shared);
        }
        fetch_slice(&job->weights, type, tile.direction, depth, columns, ACROSS, shared->weights[0]);
        block_barrier();
        EACH_FROM (k, 0, SLICE) {
            const four_terms inputs = shared->inputs[k][down], weights = shared->weights[k][across];
            EACH_OF_FOUR(i) sums[i] = add_products(type, sums[i], inputs.of[i], weights);
        }
        block_barrier();
    }
    EACH_OF_FOUR(i) {
        const int row = down * FOUR + i;
        const product_tile own = {tile.direction, tile.row + row, tile.column + across * FOUR};
        store_sums(job, type, own, scale_of_row(type, job->quantiser, shared->largest + row * FOUR, FOUR), sums[i]);
    }
}

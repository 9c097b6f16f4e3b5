// A copy that transposes each tile in shared memory, so that both its loads and its stores are coalesced.
#pragma once

#include "formulas/flush.h"
#include "gpu/jobs/map.h"
#include "gpu/kernels/elements.h"

enum { TRANSPOSED_COLUMNS = THREADS / 2, TRANSPOSED_EACH = TRANSPOSED_ROWS * TRANSPOSED_COLUMNS / THREADS };

typedef struct transposed_tile {
    float values[TRANSPOSED_COLUMNS][TRANSPOSED_ROWS + 1];
} transposed_tile;

INLINE void fetch_tile(const transpose_job *job, isobit_type type, int64_t first_row, int64_t first_column,
                       LOCAL transposed_tile *tile) {
    const int row = thread_index() % TRANSPOSED_ROWS, first = thread_index() / TRANSPOSED_ROWS,
              apart = THREADS / TRANSPOSED_ROWS;
    const int64_t columns = first_row + row < job->rows ? job->columns - first_column - first : 0;
    const GLOBAL char *from =
        job->from.data + (first_row + row) * size_of(type) + (first_column + first) * job->from.pitch;
    uint32_t bits[TRANSPOSED_EACH];
    EACH_FROM (i, 0, TRANSPOSED_EACH)
        bits[i] = i * apart < columns ? load_bits(from + i * apart * job->from.pitch, size_of(type)) : 0;
    EACH_FROM (i, 0, TRANSPOSED_EACH)
        tile->values[first + i * apart][row] = flush_subnormal_if(job->flushes, widen(type, bits[i]));
}

INLINE void transpose(const transpose_job *job, isobit_type type, LOCAL transposed_tile *tile) {
    const uint32_t down = (uint32_t)((job->rows + TRANSPOSED_ROWS - 1) / TRANSPOSED_ROWS);
    const int64_t first_row = (int64_t)(block_index() % down) * TRANSPOSED_ROWS;
    const int64_t first_column = (int64_t)(block_index() / down) * TRANSPOSED_COLUMNS;
    await_earlier_work();
    if (job->from.type == ISOBIT_F32) fetch_tile(job, ISOBIT_F32, first_row, first_column, tile);
    if (job->from.type == ISOBIT_BF16) fetch_tile(job, ISOBIT_BF16, first_row, first_column, tile);
    if (job->from.type == ISOBIT_F16) fetch_tile(job, ISOBIT_F16, first_row, first_column, tile);
    block_barrier();

    const int column = thread_index() % TRANSPOSED_COLUMNS, first = thread_index() / TRANSPOSED_COLUMNS,
              apart = THREADS / TRANSPOSED_COLUMNS;
    const int64_t rows = first_column + column < job->columns ? job->rows - first_row - first : 0;
    GLOBAL char *to = job->to.data + (first_row + first) * job->to.row_pitch + (first_column + column) * size_of(type);
    EACH_FROM (i, 0, TRANSPOSED_EACH)
        if (i * apart < rows)
            store_bits(to + i * apart * job->to.row_pitch, size_of(type),
                       converted(type, tile->values[column][first + i * apart]));
}

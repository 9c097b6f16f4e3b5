// Large int8 products, on tensor cores. cuBLAS would take the weights only if they were transposed.
#include "cuda/instructions.cuh"

#include "gpu/kernels/recurrent/terms.h"

// Its integers are signed, so they are the quantised values less this.
enum { MIDDLE = 128 };

// A row's largest magnitude follows its integers.
INLINE uint32_t *largest_of(const integer_job *job, int64_t row) {
    return (uint32_t *)(row_of(&job->integers, 0, row) + job->whole.depth);
}

// A block takes a row.
static __global__ void __launch_bounds__(THREADS) quantise_rows(const __grid_constant__ integer_job job) {
    __shared__ uint32_t found[THREADS / WARP];
    const input_row row = input_row_of(&job.whole, 0, block_index());
    await_earlier_work();
    const uint32_t in_warp = __reduce_max_sync(~0U, largest_in(row, job.whole.depth, thread_index(), THREADS));
    if (thread_index() % WARP == 0) found[thread_index() / WARP] = in_warp;
    block_barrier();
    const uint32_t largest = __reduce_max_sync(~0U, found[thread_index() % (THREADS / WARP)]);
    if (thread_index() == 0) *largest_of(&job, block_index()) = largest;
    row_scale scale = scale_of_row(ISOBIT_I8, job.whole.quantiser, &largest, 1);
    scale.whole_shift = MIDDLE;
    for (int column = thread_index() * FOUR; column < job.whole.depth; column += THREADS * FOUR) {
        const four_terms x = load_inputs(ISOBIT_I8, row, column, scale);
        *(char4 *)(row_of(&job.integers, 0, block_index()) + column) = make_char4(x.of[0], x.of[1], x.of[2], x.of[3]);
    }
}

// Eight lanes have FOUR columns each, and four have a chunk each of the depth. Those make two tiles for a tensor core.
enum { DEPTH_LANES = 4, COLUMN_LANES = WARP / DEPTH_LANES, FILES = INTEGER_TILE / COLUMN_LANES };

// From a word of columns in each of a chunk's rows, to a chunk of the depth for each column.
INLINE void load_columns(const matrices *weights, int k, int column, raw_chunk of_column[FOUR]) {
    EACH_OF_FOUR(word) {
        uint32_t rows[FOUR];
        EACH_OF_FOUR(i) rows[i] = *(const uint32_t *)(row_of(weights, 0, k + FOUR * word + i) + column);
        EACH_OF_FOUR(i) {
            const uint32_t bytes = i | (i + FOUR) << 4;
            of_column[i].word[word] =
                __byte_perm(__byte_perm(rows[0], rows[1], bytes), __byte_perm(rows[2], rows[3], bytes), 0x5410);
        }
    }
}

INLINE void add_slice(const integer_job *job, int64_t first_row, int column, int k, int sums[FILES][2][4]) {
    const bool inside = k < job->whole.depth;
    raw_chunk weights[FOUR] = {};
    if (inside && column < job->whole.columns) load_columns(&job->whole.weights, k, column, weights);
    EACH_FROM (file, 0, FILES) {
        const int64_t row = first_row + file * COLUMN_LANES + thread_index() % WARP / DEPTH_LANES;
        const raw_chunk x =
            inside && row < job->whole.rows ? load_packed(row_of(&job->integers, 0, row) + k) : raw_chunk{};
        EACH_FROM (tile, 0, 2)
            EACH_FROM (half, 0, 2) {
                const uint32_t *even = weights[2 * tile].word + 2 * half, *odd = weights[2 * tile + 1].word + 2 * half;
                integer_product(sums[file][tile], raw_chunk{{even[0], odd[0], even[1], odd[1]}}, x.word[2 * half],
                                x.word[2 * half + 1]);
            }
    }
}

INLINE void finish_total(const integer_job *job, int64_t row, int column, term total) {
    if (row >= job->whole.rows || column >= job->whole.columns) return;
    const row_scale scale = scale_of_row(ISOBIT_I8, job->whole.quantiser, largest_of(job, row), 1);
    float *sum = floats_of(&job->whole.sums, 0, row) + column;
    total += (MIDDLE - scale.whole_shift) * (int)job->whole.scales[column].total;
    *sum = finish_sum(&job->whole, ISOBIT_I8, 0, column, scale, total, job->whole.added ? *sum : 0.0f);
}

// A block makes a square of the sums, and its warps share the depth. Integers add up alike in any order.
static __global__ void __launch_bounds__(THREADS) multiply_rows(const __grid_constant__ integer_job job) {
    __shared__ int totals[INTEGER_TILE][INTEGER_TILE + 1];
    const int across = (job.whole.columns + INTEGER_TILE - 1) / INTEGER_TILE, lane = thread_index() % WARP,
              warp = thread_index() / WARP;
    const int first_row = block_index() / across * INTEGER_TILE, first_column = block_index() % across * INTEGER_TILE;
    const int column = lane / DEPTH_LANES * FOUR, slice = DEPTH_LANES * CHUNK_BYTES;
    for (int row = warp; row < INTEGER_TILE; row += THREADS / WARP) totals[row][lane] = 0;
    block_barrier();
    await_earlier_work();
    int sums[FILES][2][4] = {};
    for (int k = warp * slice; k < job.whole.depth; k += THREADS / WARP * slice)
        add_slice(&job, first_row, first_column + column, k + lane % DEPTH_LANES * CHUNK_BYTES, sums);
    EACH_FROM (file, 0, FILES)
        EACH_FROM (i, 0, 8)
            atomicAdd(&totals[file * COLUMN_LANES + lane % DEPTH_LANES * 2 + i % 2][column + i / 2],
                      sums[file][i / 4][i % 4]);
    block_barrier();
    for (int row = warp; row < INTEGER_TILE; row += THREADS / WARP)
        finish_total(&job, first_row + row, first_column + lane, totals[row][lane]);
}

const void *isobit_cuda_integer_kernel(bool multiplying) {
    return multiplying ? (const void *)multiply_rows : (const void *)quantise_rows;
}

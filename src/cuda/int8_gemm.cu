// Large int8 GEMMs, on tensor cores. cuBLAS would take the weights only if they were transposed.
#include "cuda/instructions.cuh"

#include "gpu/kernels/gemm/terms.h"

// The MMA takes signed integers, so this is subtracted from the quantised inputs.
enum { MIDDLE = 128 };

// A row's largest magnitude is stored after its integers.
INLINE uint32_t *largest_of(const int8_gemm_job *job, int64_t row) {
    return (uint32_t *)(row_of(&job->integers, 0, row) + job->whole.k);
}

// A block takes a row.
static __global__ void __launch_bounds__(THREADS) quantise_rows(const __grid_constant__ int8_gemm_job job) {
    __shared__ uint32_t found[THREADS / WARP];
    const input_row row = input_row_of(&job.whole, 0, block_index());
    await_earlier_work();
    const uint32_t in_warp = __reduce_max_sync(~0U, largest_in(row, job.whole.k, thread_index(), THREADS));
    if (thread_index() % WARP == 0) found[thread_index() / WARP] = in_warp;
    block_barrier();
    const uint32_t largest = __reduce_max_sync(~0U, found[thread_index() % (THREADS / WARP)]);
    if (thread_index() == 0) *largest_of(&job, block_index()) = largest;
    row_scale scale = scale_of_row(ISOBIT_I8, job.whole.quantiser, &largest, 1);
    scale.whole_shift = MIDDLE;
    for (int column = thread_index() * QUAD; column < job.whole.k; column += THREADS * QUAD) {
        const four_terms x = load_inputs(ISOBIT_I8, row, column, scale);
        *(char4 *)(row_of(&job.integers, 0, block_index()) + column) = make_char4(x.of[0], x.of[1], x.of[2], x.of[3]);
    }
}

// A warp is 8 lanes along the columns, with QUAD columns each, by 4 lanes along K, with a chunk each. Its 32 columns
// are the M tiles of two MMAs.
enum { K_LANES = 4, COLUMN_LANES = WARP / K_LANES, N_TILES = INT8_TILE / COLUMN_LANES };

// Loads QUAD columns by 16 values of K, and transposes them, so that each column's values are one chunk.
INLINE void load_columns(const matrices *weights, int k, int column, raw_chunk of_column[QUAD]) {
    EACH_OF_FOUR(word) {
        uint32_t rows[QUAD];
        EACH_OF_FOUR(i) rows[i] = *(const uint32_t *)(row_of(weights, 0, k + QUAD * word + i) + column);
        EACH_OF_FOUR(i) {
            const uint32_t bytes = i | (i + QUAD) << 4;
            of_column[i].word[word] =
                __byte_perm(__byte_perm(rows[0], rows[1], bytes), __byte_perm(rows[2], rows[3], bytes), 0x5410);
        }
    }
}

INLINE void add_fragment(const int8_gemm_job *job, int64_t first_row, int column, int k, int sums[N_TILES][2][4]) {
    const bool inside = k < job->whole.k;
    raw_chunk weights[QUAD] = {};
    if (inside && column < job->whole.columns) load_columns(&job->whole.weights, k, column, weights);
    EACH_FROM (n_tile, 0, N_TILES) {
        const int64_t row = first_row + n_tile * COLUMN_LANES + thread_index() % WARP / K_LANES;
        const raw_chunk x =
            inside && row < job->whole.rows ? load_vector(row_of(&job->integers, 0, row) + k) : raw_chunk{};
        EACH_FROM (tile, 0, 2)
            EACH_FROM (half, 0, 2) {
                const uint32_t *even = weights[2 * tile].word + 2 * half, *odd = weights[2 * tile + 1].word + 2 * half;
                int8_mma(sums[n_tile][tile], raw_chunk{{even[0], odd[0], even[1], odd[1]}}, x.word[2 * half],
                         x.word[2 * half + 1]);
            }
    }
}

INLINE void finish_total(const int8_gemm_job *job, int64_t row, int column, term total) {
    if (row >= job->whole.rows || column >= job->whole.columns) return;
    const row_scale scale = scale_of_row(ISOBIT_I8, job->whole.quantiser, largest_of(job, row), 1);
    float *sum = floats_of(&job->whole.sums, 0, row) + column;
    total += (MIDDLE - scale.whole_shift) * (int)job->whole.scales[column].total;
    *sum = finish_sum(&job->whole, ISOBIT_I8, 0, column, scale, total, initial_sum(&job->whole, 0, row, column));
}

// A block computes a square tile of the sums, and its warps split K. Integer sums are the same in any order.
static __global__ void __launch_bounds__(THREADS) int8_gemm_tile(const __grid_constant__ int8_gemm_job job) {
    __shared__ int totals[INT8_TILE][INT8_TILE + 1];
    const int across = (job.whole.columns + INT8_TILE - 1) / INT8_TILE, lane = thread_index() % WARP,
              warp = thread_index() / WARP;
    const int first_row = block_index() / across * INT8_TILE, first_column = block_index() % across * INT8_TILE;
    const int column = lane / K_LANES * QUAD, fragment = K_LANES * CHUNK_BYTES;
    for (int row = warp; row < INT8_TILE; row += THREADS / WARP) totals[row][lane] = 0;
    block_barrier();
    await_earlier_work();
    int sums[N_TILES][2][4] = {};
    for (int k = warp * fragment; k < job.whole.k; k += THREADS / WARP * fragment)
        add_fragment(&job, first_row, first_column + column, k + lane % K_LANES * CHUNK_BYTES, sums);
    EACH_FROM (n_tile, 0, N_TILES)
        EACH_FROM (i, 0, 8)
            atomicAdd(&totals[n_tile * COLUMN_LANES + lane % K_LANES * 2 + i % 2][column + i / 2],
                      sums[n_tile][i / 4][i % 4]);
    block_barrier();
    for (int row = warp; row < INT8_TILE; row += THREADS / WARP)
        finish_total(&job, first_row + row, first_column + lane, totals[row][lane]);
}

const void *isobit_cuda_int8_kernel(bool multiplying) {
    return multiplying ? (const void *)int8_gemm_tile : (const void *)quantise_rows;
}

// Large int8 GEMMs, on tensor cores. cuBLAS would take the weights only if they were transposed.
#include "cuda/int8.cuh"

// A row's scale is stored after its integers.
INLINE row_scale *scale_of(const int8_gemm_job *job, int64_t row) {
    return (row_scale *)(row_of(&job->integers, 0, row) + job->whole.k);
}

// A warp takes a row, or else the whole block does.
static __global__ void __launch_bounds__(THREADS) quantise_rows(const __grid_constant__ int8_gemm_job job) {
    __shared__ uint32_t of_warps[THREADS / WARP];
    const int64_t index = (int64_t)block_index() * blockDim.y + threadIdx.y;
    const input_row row = input_row_of(&job.whole, 0, index);
    await_earlier_work();
    if (index >= job.whole.rows) return;
    uint32_t largest = __reduce_max_sync(~0U, largest_in(row, job.whole.k, thread_index(), blockDim.x));
    if (blockDim.x > WARP) {
        if (thread_index() % WARP == 0) of_warps[thread_index() / WARP] = largest;
        block_barrier();
        largest = __reduce_max_sync(~0U, of_warps[thread_index() % (THREADS / WARP)]);
    }
    const row_scale scale = scale_of_row(ISOBIT_I8, job.whole.quantiser, &largest, 1);
    if (thread_index() == 0) *scale_of(&job, index) = scale;
    for (int k = thread_index() * QUAD; k < job.whole.k; k += blockDim.x * QUAD)
        *(uint32_t *)(row_of(&job.integers, 0, index) + k) = quantise_four(load_balanced(row, k).of, scale);
}

// A warp is 8 lanes along the columns, with QUAD columns each, by 4 lanes along K, with a chunk each. Its 32 columns
// are the M tiles of two MMAs.
enum { K_LANES = 4, COLUMN_LANES = WARP / K_LANES, WARPS = THREADS / WARP };

// A lane's part of an N tile, which is eight rows: two of them, by its QUAD columns.
typedef struct lane_sums {
    uint32_t of[2][4];
    __device__ uint32_t at(int row, int column) const { return of[column / 2][column % 2 * 2 + row]; }
} lane_sums;

// QUAD columns by 16 values of K, as they lie in memory.
typedef struct weight_block {
    uint32_t rows[CHUNK_BYTES];

    __device__ void load(const gemm_job *job, int k, int column) {
        const bool inside = k < job->k && column < job->columns;
        EACH_FROM (i, 0, CHUNK_BYTES)
            rows[i] = inside ? *(const uint32_t *)(row_of(&job->weights, 0, k + i) + column) : 0;
    }

    __device__ raw_chunk column(int i) const {
        const uint32_t bytes = i | (i + QUAD) << 4;
        raw_chunk all;
        EACH_OF_FOUR (word) {
            const uint32_t *four = rows + QUAD * word;
            all.word[word] =
                __byte_perm(__byte_perm(four[0], four[1], bytes), __byte_perm(four[2], four[3], bytes), 0x5410);
        }
        return all;
    }
} weight_block;

INLINE raw_chunk load_integers(const int8_gemm_job *job, int64_t row, int k) {
    return k < job->whole.k && row < job->whole.rows ? load_vector(row_of(&job->integers, 0, row) + k) : raw_chunk{};
}

INLINE void add_fragment(const raw_chunk columns[QUAD], raw_chunk x, lane_sums *sums) {
    EACH_FROM (half, 0, 2)
        EACH_FROM (tile, 0, 2) {
            const uint32_t *even = columns[2 * tile].word + 2 * half, *odd = columns[2 * tile + 1].word + 2 * half;
            int8_mma(sums->of[tile], raw_chunk{{even[0], odd[0], even[1], odd[1]}}, x.word[2 * half],
                     x.word[2 * half + 1]);
        }
}

// Finishes the sums of QUAD columns.
INLINE void store_dots(const int8_gemm_job *job, int64_t row, int column, four_terms dots) {
    const gemm_job *whole = &job->whole;
    if (row >= whole->rows || column >= whole->columns) return;
    const row_scale scale = *scale_of(job, row);
    four_terms sums = initial_sums(whole, 0, row, column);
    EACH_OF_FOUR (i) sums.of[i] = as_bits(add_dot(as_vec(sums.of[i]), dots.of[i], whole->scales[column + i], scale));
    store_four_words((char *)(floats_of(&whole->sums, 0, row) + column), sums.of);
}

// The first row and column of the block's tile.
INLINE int2 tile_corner(const int8_gemm_job *job, int side) {
    const int across = (job->whole.columns + side - 1) / side;
    return int2{(int)(block_index() / across * side), (int)(block_index() % across * side)};
}

// For few tiles. The warps split K, since integer sums are the same in any order.
static __global__ void __launch_bounds__(THREADS) small_tile(const __grid_constant__ int8_gemm_job job) {
    enum { SIDE = SMALL_INT8_TILE, N_TILES = SIDE / COLUMN_LANES, FRAGMENT = K_LANES * CHUNK_BYTES };
    __shared__ uint32_t totals[SIDE][SIDE + 1];
    const int2 corner = tile_corner(&job, SIDE);
    const int lane = thread_index() % WARP, warp = thread_index() / WARP, down = lane / K_LANES, along = lane % K_LANES;
    for (int row = warp; row < SIDE; row += WARPS) totals[row][lane] = 0;
    block_barrier();
    await_earlier_work();
    lane_sums sums[N_TILES] = {};
    for (int first = warp * FRAGMENT; first < job.whole.k; first += WARPS * FRAGMENT) {
        const int k = first + along * CHUNK_BYTES;
        weight_block weights;
        weights.load(&job.whole, k, corner.y + down * QUAD);
        raw_chunk columns[QUAD];
        EACH_OF_FOUR (i) columns[i] = weights.column(i);
        EACH_FROM (n, 0, N_TILES)
            add_fragment(columns, load_integers(&job, corner.x + n * COLUMN_LANES + down, k), &sums[n]);
    }
    EACH_FROM (n, 0, N_TILES)
        EACH_FROM (row, 0, 2)
            EACH_OF_FOUR (i)
                atomicAdd(&totals[n * COLUMN_LANES + along * 2 + row][down * QUAD + i], sums[n].at(row, i));
    block_barrier();
    const int row = thread_index() / COLUMN_LANES, column = thread_index() % COLUMN_LANES * QUAD;
    const uint32_t *own = &totals[row][column];
    store_dots(&job, corner.x + row, corner.y + column, four_terms{{own[0], own[1], own[2], own[3]}});
}

// For many. The block keeps a K tile of each operand in shared memory, and fetches the next while it multiplies that.
// A warp takes 64 rows by 32 columns.
static __global__ void __launch_bounds__(THREADS, 2) large_tile(const __grid_constant__ int8_gemm_job job) {
    enum {
        SIDE = LARGE_INT8_TILE,
        K_CHUNKS = WARPS,
        N_TILES = SIDE / 2 / COLUMN_LANES,
        ROWS_AT_ONCE = THREADS / K_CHUNKS
    };
    __shared__ raw_chunk inputs[K_CHUNKS][SIDE + 2], weights[K_CHUNKS][SIDE + 2]; // The padding avoids bank conflicts.
    const int2 corner = tile_corner(&job, SIDE);
    const int lane = thread_index() % WARP, warp = thread_index() / WARP, down = lane / K_LANES, along = lane % K_LANES;
    const int first_row = warp % 2 * (SIDE / 2), quad = warp / 2 * COLUMN_LANES + down;
    const int fetched_row = thread_index() / K_CHUNKS, fetched_chunk = thread_index() % K_CHUNKS;
    await_earlier_work();

    weight_block next_weights;
    raw_chunk next_inputs[SIDE / ROWS_AT_ONCE];
    const auto fetch = [&](int k) {
        next_weights.load(&job.whole, k + warp * CHUNK_BYTES, corner.y + lane * QUAD);
        EACH_FROM (i, 0, SIDE / ROWS_AT_ONCE)
            next_inputs[i] =
                load_integers(&job, corner.x + fetched_row + i * ROWS_AT_ONCE, k + fetched_chunk * CHUNK_BYTES);
    };
    lane_sums sums[N_TILES] = {};
    fetch(0);
    NO_UNROLL
    for (int k = 0; k < job.whole.k; k += K_CHUNKS * CHUNK_BYTES) {
        EACH_OF_FOUR (i) weights[warp][i * WARP + lane] = next_weights.column(i);
        EACH_FROM (i, 0, SIDE / ROWS_AT_ONCE) inputs[fetched_chunk][fetched_row + i * ROWS_AT_ONCE] = next_inputs[i];
        block_barrier();
        fetch(k + K_CHUNKS * CHUNK_BYTES);
        NO_UNROLL
        for (int fragment = 0; fragment < K_CHUNKS / K_LANES; fragment++) {
            const int chunk = fragment * K_LANES + along;
            raw_chunk columns[QUAD];
            EACH_OF_FOUR (i) columns[i] = weights[chunk][i * WARP + quad];
            EACH_FROM (n, 0, N_TILES)
                add_fragment(columns, inputs[chunk][first_row + n * COLUMN_LANES + down], &sums[n]);
        }
        block_barrier();
    }
    EACH_FROM (n, 0, N_TILES)
        EACH_FROM (row, 0, 2) {
            four_terms dots;
            EACH_OF_FOUR (i) dots.of[i] = sums[n].at(row, i);
            store_dots(&job, corner.x + first_row + n * COLUMN_LANES + along * 2 + row, corner.y + quad * QUAD, dots);
        }
}

const void *isobit_cuda_quantise_kernel(void) { return (const void *)quantise_rows; }

const void *isobit_cuda_int8_kernel(int tile) {
    return tile == LARGE_INT8_TILE ? (const void *)large_tile : (const void *)small_tile;
}

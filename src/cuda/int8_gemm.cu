// Large int8 GEMMs, on tensor cores. cuBLAS would take the weights only if they were transposed.
#include "cuda/int8.cuh"

// A row's scale is stored after its integers.
INLINE row_scale *scale_of(const int8_gemm_job *job, int64_t row) {
    return (row_scale *)(row_of(&job->integers, 0, min(row, job->whole.rows - 1)) + job->whole.k);
}

// A warp takes a row, or else the whole block does.
static __global__ void __launch_bounds__(THREADS) quantise_rows(const __grid_constant__ int8_gemm_job job) {
    __shared__ uint32_t of_warps[THREADS / WARP];
    const int64_t index = (int64_t)block_index() * blockDim.y + threadIdx.y;
    const input_row row = input_row_of(&job.whole, 0, index);
    await_earlier_work();
    if (index >= job.whole.rows) return;
    const uint32_t own = largest_in(row, job.whole.k, thread_index(), blockDim.x);
    const uint32_t largest = largest_in_row(own, thread_index(), blockDim.x, of_warps);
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

    // Beyond the matrix, it repeats the last block. Those columns are not stored, and those values of K meet zeros.
    __device__ void load(const gemm_job *job, int k, int column) {
        char *at = row_of(&job->weights, 0, min(k, (int)job->k - CHUNK_BYTES)) + min(column, (int)job->columns - QUAD);
        EACH_FROM (i, 0, CHUNK_BYTES) {
            at = opaque_address(i ? at + job->weights.pitch : at);
            rows[i] = *(const uint32_t *)at;
        }
    }

    // One of four MMAs' weights: two of the columns, by half of the values of K.
    __device__ raw_chunk for_mma(int index) const {
        raw_chunk all;
        EACH_OF_FOUR (word) {
            const uint32_t column = index % 2 * 2 + word % 2, bytes = column | (column + QUAD) << 4;
            const uint32_t *four = rows + QUAD * (index / 2 * 2 + word / 2);
            all.word[word] =
                __byte_perm(__byte_perm(four[0], four[1], bytes), __byte_perm(four[2], four[3], bytes), 0x5410);
        }
        return all;
    }
} weight_block;

// Beyond the matrix, it repeats the last row.
INLINE const char *integers_at(const int8_gemm_job *job, int row, int k) {
    return opaque_address(job->integers.data + mul_wide(min(row, (int)job->whole.rows - 1), (int)job->integers.pitch) +
                          k);
}

INLINE void add_fragment(const raw_chunk weights[QUAD], raw_chunk x, lane_sums *sums) {
    EACH_OF_FOUR (i) int8_mma(sums->of[i % 2], weights[i], x.word[i / 2 * 2], x.word[i / 2 * 2 + 1]);
}

// What finishes the sums of a thread's QUAD columns, in any row.
typedef struct column_terms {
    int column;
    column_scale scales[QUAD];
    four_terms bias;
} column_terms;

INLINE column_terms terms_of_columns(const gemm_job *job, int column) {
    column_terms terms = {column};
    column = min(column, (int)job->columns - QUAD);
    EACH_OF_FOUR (i) terms.scales[i] = job->scales[column + i];
    terms.bias = job->accumulates ? zero_terms() : initial_sums(job, 0, 0, column);
    return terms;
}

INLINE void store_dots(const gemm_job *job, int row, row_scale scale, const column_terms *terms, four_terms dots) {
    if (row >= job->rows || terms->column >= job->columns) return;
    char *at = (char *)(floats_of(&job->sums, 0, row) + terms->column);
    four_terms sums = job->accumulates ? load_stored(ISOBIT_F32, at) : terms->bias;
    EACH_OF_FOUR (i) sums.of[i] = as_bits(add_dot(as_vec(sums.of[i]), dots.of[i], terms->scales[i], scale));
    store_four_words(at, sums.of);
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
        weight_block block;
        block.load(&job.whole, k, corner.y + down * QUAD);
        raw_chunk weights[QUAD], x[N_TILES] = {};
        EACH_FROM (n, 0, N_TILES) {
            const char *at = integers_at(&job, corner.x + n * COLUMN_LANES + down, k);
            if (k < job.whole.k) x[n] = load_vector(at);
        }
        EACH_OF_FOUR (i) weights[i] = block.for_mma(i);
        EACH_FROM (n, 0, N_TILES) add_fragment(weights, x[n], &sums[n]);
    }
    EACH_FROM (n, 0, N_TILES)
        EACH_FROM (row, 0, 2)
            EACH_OF_FOUR (i)
                atomicAdd(&totals[n * COLUMN_LANES + along * 2 + row][down * QUAD + i], sums[n].at(row, i));
    block_barrier();
    const int row = thread_index() / COLUMN_LANES, column = thread_index() % COLUMN_LANES * QUAD;
    const uint32_t *own = &totals[row][column];
    const column_terms terms = terms_of_columns(&job.whole, corner.y + column);
    store_dots(&job.whole, corner.x + row, *scale_of(&job, corner.x + row), &terms,
               four_terms{{own[0], own[1], own[2], own[3]}});
}

// A K tile has a chunk of each row, or column, for each warp to fetch. The padding avoids bank conflicts.
enum { K_CHUNKS = WARPS };

typedef struct large_tile_memory {
    raw_chunk inputs[2][K_CHUNKS][LARGE_INT8_TILE + 2], weights[2][K_CHUNKS][LARGE_INT8_TILE + 2];
    row_scale scales[LARGE_INT8_TILE];
} large_tile_memory;

// Starts to copy a K tile of the inputs.
INLINE void fetch_integers(const int8_gemm_job *job, int first_row, int first_k, raw_chunk (*to)[LARGE_INT8_TILE + 2]) {
    const int chunk = thread_index() % K_CHUNKS, k = first_k + chunk * CHUNK_BYTES;
    EACH_FROM (i, 0, LARGE_INT8_TILE / WARP) {
        const int row = thread_index() / K_CHUNKS + i * WARP;
        if (k < job->whole.k) cp_async<CHUNK_BYTES>(&to[chunk][row], integers_at(job, first_row + row, k));
        if (k >= job->whole.k) to[chunk][row] = raw_chunk{};
    }
}

// For many. The block multiplies one K tile in shared memory while it fetches the next. A warp takes 64 rows by 32
// columns.
static __global__ void __launch_bounds__(THREADS, 2) large_tile(const __grid_constant__ int8_gemm_job job) {
    enum { SIDE = LARGE_INT8_TILE, K_TILE = K_CHUNKS * CHUNK_BYTES, N_TILES = SIDE / 2 / COLUMN_LANES };
    large_tile_memory *shared = (large_tile_memory *)shared_chunks;
    const int2 corner = tile_corner(&job, SIDE);
    const int lane = thread_index() % WARP, warp = thread_index() / WARP, down = lane / K_LANES, along = lane % K_LANES;
    const int first_row = warp % 2 * (SIDE / 2), quad = warp / 2 * COLUMN_LANES + down;
    await_earlier_work();

    weight_block next;
    next.load(&job.whole, warp * CHUNK_BYTES, corner.y + lane * QUAD);
    fetch_integers(&job, corner.x, 0, shared->inputs[0]);
    if (thread_index() < SIDE) shared->scales[thread_index()] = *scale_of(&job, corner.x + thread_index());
    lane_sums sums[N_TILES] = {};
    NO_UNROLL
    for (int k = 0, turn = 0; k < job.whole.k; k += K_TILE, turn ^= 1) {
        EACH_OF_FOUR (i) shared->weights[turn][warp][i * WARP + lane] = next.for_mma(i);
        cp_async_wait_all();
        block_barrier();
        next.load(&job.whole, k + K_TILE + warp * CHUNK_BYTES, corner.y + lane * QUAD);
        fetch_integers(&job, corner.x, k + K_TILE, shared->inputs[turn ^ 1]);
        NO_UNROLL
        for (int fragment = 0; fragment < K_CHUNKS / K_LANES; fragment++) {
            const int chunk = fragment * K_LANES + along;
            raw_chunk weights[QUAD];
            EACH_OF_FOUR (i) weights[i] = shared->weights[turn][chunk][i * WARP + quad];
            EACH_FROM (n, 0, N_TILES)
                add_fragment(weights, shared->inputs[turn][chunk][first_row + n * COLUMN_LANES + down], &sums[n]);
        }
    }
    const column_terms terms = terms_of_columns(&job.whole, corner.y + quad * QUAD);
    EACH_FROM (n, 0, N_TILES)
        EACH_FROM (half, 0, 2) {
            const int row = first_row + n * COLUMN_LANES + along * 2 + half;
            four_terms dots;
            EACH_OF_FOUR (i) dots.of[i] = sums[n].at(half, i);
            store_dots(&job.whole, corner.x + row, shared->scales[row], &terms, dots);
        }
}

int isobit_cuda_int8_shared_bytes(int tile) { return tile == LARGE_INT8_TILE ? sizeof(large_tile_memory) : 0; }

const void *isobit_cuda_quantise_kernel(void) { return (const void *)quantise_rows; }

const void *isobit_cuda_int8_kernel(int tile) {
    return tile == LARGE_INT8_TILE ? (const void *)large_tile : (const void *)small_tile;
}

// The two ends of an int8 product that cuBLAS makes. A block takes a row.
#include "cuda/kernels.h"
#include "cuda/prelude.cuh"

#include "gpu/kernels/recurrent/terms.h"

// Its integers are signed, so they are the quantised values less this.
enum { MIDDLE = 128 };

// A row's largest magnitude follows its integers.
INLINE uint32_t *largest_of(const integer_job *job) {
    return (uint32_t *)(row_of(&job->integers, 0, block_index()) + job->whole.depth);
}

static __global__ void __launch_bounds__(THREADS) quantise_rows(const __grid_constant__ integer_job job) {
    __shared__ uint32_t found[THREADS / WARP];
    const char *row = row_of(&job.whole.inputs, 0, block_index());
    await_earlier_work();
    const uint32_t in_warp = __reduce_max_sync(~0U, largest_in(row, job.whole.depth, thread_index(), THREADS));
    if (thread_index() % WARP == 0) found[thread_index() / WARP] = in_warp;
    block_barrier();
    const uint32_t largest = __reduce_max_sync(~0U, found[thread_index() % (THREADS / WARP)]);
    if (thread_index() == 0) *largest_of(&job) = largest;
    row_scale scale = scale_of_row(ISOBIT_I8, job.whole.quantiser, &largest, 1);
    scale.whole_shift = MIDDLE;
    for (int column = thread_index() * FOUR; column < job.whole.depth; column += THREADS * FOUR) {
        const four_terms x = load_inputs(ISOBIT_I8, row, column, scale);
        *(char4 *)(row_of(&job.integers, 0, block_index()) + column) = make_char4(x.of[0], x.of[1], x.of[2], x.of[3]);
    }
}

static __global__ void __launch_bounds__(THREADS) finish_rows(const __grid_constant__ integer_job job) {
    const term *totals = (const term *)row_of(&job.totals, 0, block_index());
    float *sums = floats_of(&job.whole.sums, 0, block_index());
    await_earlier_work();
    const row_scale scale = scale_of_row(ISOBIT_I8, job.whole.quantiser, largest_of(&job), 1);
    UNROLL_BY_FOUR
    for (int column = thread_index(); column < job.whole.columns; column += THREADS) {
        const term sum = totals[column] + (MIDDLE - scale.whole_shift) * (int)job.whole.scales[column].total;
        sums[column] = finish_sum(&job.whole, ISOBIT_I8, 0, column, scale, sum, job.whole.added ? sums[column] : 0.0f);
    }
}

const void *isobit_cuda_integer_kernel(bool finishing) {
    return finishing ? (const void *)finish_rows : (const void *)quantise_rows;
}

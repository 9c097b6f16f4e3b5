// threadIdx.x goes along a row, and threadIdx.y across the block's rows.
#include "cuda/small_rows.h"
#include "cuda/spaced_quad.cuh"
#include "cuda/thread_group.cuh"

#include "gpu/kernels/norm/arithmetic.h"

enum { MOST_ROW_BLOCKS = MOST_SMALL_ROW_THREADS / BLOCK_LEAVES };

INLINE char *row_in(const operand *o, uint32_t row) { return o->data ? o->data + row * o->line_pitch : NULL; }

// Each element is a leaf by itself.
template <int stride> INLINE sum_pair sum_short_row(chunk d) {
    sum_pair leaf[QUAD];
    EACH_FROM (j, 0, QUAD) leaf[j] = add_term(zero_sums(), d.value[j], d.value[j]);
    const sum_pair chain = add_pairs(add_pairs(add_pairs(leaf[0], leaf[1]), leaf[2]), leaf[3]);
    const sum_pair fold = add_pairs(add_pairs(leaf[0], leaf[2]), add_pairs(leaf[1], leaf[3]));
    return fold_in_warp(stride == SUM_LANES ? chain : fold, stride);
}

// Every half of a warp takes the lanes of its sum block, which is quicker than being told their total.
INLINE sum_pair sum_long_row(chunk d) {
    __shared__ sum_pair leaves[MOST_SMALL_ROW_THREADS], totals[MOST_ROW_BLOCKS];
    sum_pair *row_leaves = leaves + threadIdx.y * blockDim.x, leaf = zero_sums();
    EACH_FROM (j, 0, LEAF_TERMS) leaf = add_term(leaf, d.value[j], d.value[j]);
    row_leaves[threadIdx.x] = leaf;
    block_barrier();

    const uint32_t block = threadIdx.x / BLOCK_LEAVES, first = block * BLOCK_LEAVES + threadIdx.x % SUM_LANES;
    sum_pair sum = row_leaves[first];
    EACH_FROM (i, 1, BLOCK_LEAVES / SUM_LANES) {
        if (i % LANE_LEAVES == 0 && block * BLOCK_LEAVES + i * SUM_LANES == blockDim.x) break;
        sum = add_pairs(sum, row_leaves[first + i * SUM_LANES]);
    }
    sum = fold_in_warp(sum, SUM_LANES);
    if (blockDim.x <= BLOCK_LEAVES) return sum;

    if (threadIdx.x % BLOCK_LEAVES == 0) totals[block] = sum; // Such a row has the block to itself.
    block_barrier();
    sum_pair blocks[MOST_ROW_BLOCKS];
    EACH_FROM (i, 0, MOST_ROW_BLOCKS) blocks[i] = i * BLOCK_LEAVES < blockDim.x ? totals[i] : zero_sums();
    return add_pairwise(blocks, MOST_ROW_BLOCKS);
}

// A row whose frame was good is measured again with its neighbours, and gets the same sums.
template <int stride> INLINE statistics measure_row(const norm_job *job, spaced_quad own, chunk x) {
    measurement m = start_measurement(first_frame(false, 0.0f));
    for (chunk d = x;;) {
        m.means = means_of(stride < LEAF_STRIDE ? sum_short_row<stride>(d) : sum_long_row(d), job->count, job->centred);
        const bool again = improve_frame(&m, job->eps);
        if (LIKELY(!(stride < LEAF_STRIDE ? __any_sync(~0U, again) : block_any(again, NULL)))) break;
        EACH_FROM (j, 0, QUAD) d.value[j] = j < own.count ? in_frame(x.value[j], m.frame) : 0.0f;
    }
    return statistics_from(m, job->eps);
}

template <isobit_type type, isobit_type parameter_type, int stride>
static __global__ void __launch_bounds__(MOST_SMALL_ROW_THREADS)
    forward_small_rows(const __grid_constant__ norm_job job) {
    const uint32_t row = block_index() * blockDim.y + threadIdx.y;
    const int first = threadIdx.x / stride * (QUAD * stride) + threadIdx.x % stride;
    const spaced_quad own = {stride, row < job.lines ? ((int)job.length - first + stride - 1) / stride : 0};
    char *x_row = row_in(&job.x, row);
    EACH_FROM (j, 0, QUAD)
        if (j < own.count) prefetch_line(x_row + (first + j * stride) * size_of(type));
    await_earlier_work();

    chunk x = own.load_from<type>(x_row, first);
    const chunk weight = own.load_from<parameter_type>(job.weight.data, first, NEUTRAL_WEIGHT);
    const chunk bias = own.load_from<parameter_type>(job.bias.data, first, NEUTRAL_BIAS);
    if (job.has_addend) { // What is normalised is the rounded sum.
        x = unpack(type, pack(type, added(x, own.load_from<type>(row_in(&job.addend, row), first))));
        own.store_to<type>(row_in(&job.second_result, row), first, x);
    }
    const statistics found = measure_row<stride>(&job, own, x);
    own.store_to<type>(row_in(&job.result, row), first, weighted(all_standardised(x, found), weight, bias));
    if (threadIdx.x == 0 && own.count) save_statistics(&job, row, found);
}

template <isobit_type type, int stride> static const void *kernel_for(bool narrow_parameters) {
    return narrow_parameters ? (const void *)forward_small_rows<type, type, stride>
                             : (const void *)forward_small_rows<type, ISOBIT_F32, stride>;
}

template <int stride> static const void *kernel_for(isobit_type type, bool narrow_parameters) {
    return type == ISOBIT_F32    ? kernel_for<ISOBIT_F32, stride>(narrow_parameters)
           : type == ISOBIT_BF16 ? kernel_for<ISOBIT_BF16, stride>(narrow_parameters)
                                 : kernel_for<ISOBIT_F16, stride>(narrow_parameters);
}

const void *isobit_cuda_forward_small_rows_kernel(isobit_type type, bool narrow_parameters, int threads) {
    if (threads < SUM_LANES) return kernel_for<SUM_LANES / QUAD>(type, narrow_parameters);
    return threads == SUM_LANES ? kernel_for<SUM_LANES>(type, narrow_parameters)
                                : kernel_for<LEAF_STRIDE>(type, narrow_parameters);
}

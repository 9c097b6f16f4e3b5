// dx and the weights' gradients need nothing of each other, so one launch computes both, in different blocks.
#include "cuda/small_rows.h"
#include "cuda/thread_group.cuh"
#include "cuda/weight_parts.cuh"

#include "gpu/kernels/norm/rows_backward.h"

// ROW_CHUNKS neighbouring threads have the chunks of one thread of rows_backward.h. Both kernels add the chunks' sums
// pairwise in that order, so a row has the same dx in a batch of any size.
INLINE void write_input_gradient(const small_rows_job *small, variant v, uint32_t block) {
    const norm_job *job = &small->norm;
    const uint32_t threads = small->row_threads, index = threadIdx.x / threads, rank = threadIdx.x % threads;
    thread_group t = {threads, 1, 0, rank, index, blockDim.x / threads};
    const uint32_t row = block * t.per_block + index;
    const uint32_t step = rank / ROW_CHUNKS + rank % ROW_CHUNKS * (threads / ROW_CHUNKS);
    const bool present = row < job->lines && step < job->split.steps;
    const chunk_index s = chunk_in_row(job, v, present ? row : 0, present ? step : 0);
    const operands all = all_from_origin(job, v, s);
    prefetch_line(address_of(&all.x, v, s));
    prefetch_line(address_of(&all.dy, v, s));
    await_earlier_work();

    const raw_chunk x = load(&all.x, v, s, true), dy = load(&all.dy, v, s, true);
    const statistics saved = saved_statistics(job, s.origin.line);
    const chunk weight = parameters(&job->weight, v, s, NEUTRAL_WEIGHT);
    const chunk standard = all_standardised(unpack(v.type, x), saved),
                gradient = multiplied(unpack(v.type, dy), weight);
    sum_pair sums = zero_sums();
    add_terms(&sums, v, s, gradient, standard);
    sums = thread_group_sum(&t, present ? sums : zero_sums());
    if (!present) return;
    const chunk dx = input_gradient(gradient, standard, saved, gradient_means(sums, job->inverse_count, job->centred));
    store_row_gradient(job, v, &all, s, dx, job->has_addend ? load(&all.addend, v, s, true) : raw_chunk{});
}

INLINE const char *element_of(const operand *o, uint32_t row, uint32_t column) {
    return o->data + row * o->line_pitch + column * o->element_pitch;
}

// A thread takes every so many rows of one column. One that lacks a row or a column loads the last, and drops it.
INLINE void sum_columns(const small_rows_job *small, isobit_type type, uint32_t block) {
    __shared__ sum_pair sums[MOST_SMALL_ROW_THREADS];
    const norm_job *job = &small->norm;
    const uint32_t across = small->tile_columns, along = blockDim.x / across, part = block / small->tiles;
    const uint32_t wanted = block % small->tiles * across + threadIdx.x % across;
    const uint32_t column = min(wanted, (uint32_t)job->length - 1);
    const uint32_t end = min((part + 1) * small->part_rows, (uint32_t)job->lines);
    uint32_t first = part * small->part_rows + threadIdx.x / across;
    prefetch_line(element_of(&job->x, min(first, end - 1), column));
    prefetch_line(element_of(&job->dy, min(first, end - 1), column));
    await_earlier_work();

    sum_pair own = zero_sums();
    NO_UNROLL
    for (; first < end; first += REDUCED_AT_ONCE * along)
        EACH_FROM (i, 0, REDUCED_AT_ONCE) {
            const uint32_t row = min(first + i * along, end - 1);
            const float x = load_element(element_of(&job->x, row, column), type);
            const float dy = load_element(element_of(&job->dy, row, column), type);
            const sum_pair more = add_term(own, dy, standardised(x, saved_statistics(job, row)));
            own = row == first + i * along ? more : own;
        }
    sums[threadIdx.x] = own;
    tree_sum(sums, across, along);
    if (threadIdx.x >= across || wanted != column) return;
    write_weight_part(job, part, job->length, column, sums[threadIdx.x]);
}

template <isobit_type type, bool vectorised>
static __global__ void __launch_bounds__(MOST_SMALL_ROW_THREADS)
    backward_small_rows(const __grid_constant__ small_rows_job small) {
    if (block_index() < small.column_blocks) {
        sum_columns(&small, type, block_index());
    } else {
        write_input_gradient(&small, variant{type, vectorised}, block_index() - small.column_blocks);
    }
}

const void *isobit_cuda_backward_small_rows_kernel(variant v) { return FOR_VARIANT(v, backward_small_rows); }

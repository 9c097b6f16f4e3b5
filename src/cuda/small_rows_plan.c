#include "cuda/small_rows_plan.h"
#include "cuda/launch.h"
#include "cuda/small_rows.h"
#include "gpu/norm/on_chip.h"

static DEFINE_JOB_TYPE(small_rows_job_type, small_rows_job, NESTED_NORM_POINTERS);

enum { USUAL_THREADS = 128 }; // Short rows share a block of so many.

_Static_assert(MOST_SMALL_ROW_THREADS <= BACKWARD_ROW_THREADS * ROW_CHUNKS,
               "the other kernel would give a row a cluster");

static bool has_dense_rows(const norm_job *job) {
    EACH_OPERAND (o, job)
        if (o->element_pitch != size_of(job->type)) return false;
    return has_dense_parameters(job);
}

// The other kernels are slow on rows that are not vectorised, so those count as small for longer. A very short row
// leaves most of their threads' chunks empty, so it always does.
static bool suits_forward(const norm_job *job, variant v) {
    const int threads = small_row_threads(job->length);
    const int64_t most = threads < SUM_LANES ? INT32_MAX : v.vectorised ? 1 << 16 : 1 << 17;
    return job->lines * threads <= most && threads <= MOST_SMALL_ROW_THREADS &&
           job->activation.kind == ISOBIT_IDENTITY && !job->conversion.type && has_dense_rows(job);
}

// The other kernel leaves sums for the weights from each SM, which are more bytes than a few rows have. This decides
// the order of those sums, so it does not look at alignment.
static bool suits_backward(const norm_job *job) {
    enum { FEW_ROWS = 256 };
    const bool slow_otherwise = job->type != ISOBIT_F32 && job->length % chunk_elements(job->type);
    return job->split.steps <= MOST_SMALL_ROW_THREADS &&
           (job->lines <= FEW_ROWS || job->lines * job->length <= (slow_otherwise ? 1 << 21 : 1 << 18));
}

bool isobit_cuda_suits_small_rows(const norm_job *job, variant v, on_chip_mode mode) {
    return mode == ON_CHIP_FORWARD ? suits_forward(job, v) : suits_backward(job);
}

isobit_status isobit_cuda_plan_small_rows_forward(gpu_plan *plan, const norm_job *job) {
    const int threads = small_row_threads(job->length), rows = (int)imax(USUAL_THREADS / threads, 1);
    const void *kernel = isobit_cuda_forward_small_rows_kernel(job->type, has_narrow_parameters(job), threads);
    const launch_shape shape = {div_up(job->lines, rows), threads, rows, .cluster = 1};
    return isobit_cuda_add_launch(plan, kernel, shape, TYPE_OF_JOB(job), job);
}

static isobit_status add_backward(gpu_plan *plan, small_rows_job small, variant v, int threads, int64_t row_blocks,
                                  int64_t column_blocks) {
    if (row_blocks + column_blocks == 0) return ISOBIT_OK;
    small.column_blocks = (uint32_t)column_blocks;
    const launch_shape shape = {row_blocks + column_blocks, threads, 1, .cluster = 1};
    return isobit_cuda_add_launch(plan, isobit_cuda_backward_small_rows_kernel(v), shape, small_rows_job_type(),
                                  &small);
}

// Cutting the rows into parts costs a launch, so the tiles of a tensor with few elements are narrow instead. Otherwise
// they have a sector or two of columns.
static small_rows_job share_columns(const norm_job *job, int block) {
    enum { FEW_ELEMENTS = 1 << 17, MOST_ALONG = 64, USUAL_ALONG = 16, MOST_TURNS = 4, PART_ELEMENTS = 2048 };
    const bool narrow = job->lines * job->length <= FEW_ELEMENTS || job->length < USUAL_ALONG;
    const int most_along = narrow ? MOST_ALONG : USUAL_ALONG, turn_rows = most_along * REDUCED_AT_ONCE;
    const int64_t rows = job->lines <= (int64_t)MOST_TURNS * turn_rows
                             ? job->lines
                             : imax(USUAL_ALONG * REDUCED_AT_ONCE, PART_ELEMENTS / job->length);
    const int across = block / power_of_two_from(div_up(rows, REDUCED_AT_ONCE), most_along);
    return (small_rows_job){*job, .tiles = (uint32_t)div_up(job->length, across), (uint32_t)across, (uint32_t)rows};
}

isobit_status isobit_cuda_plan_small_rows_backward(gpu_plan *plan, norm_job *job, variant v, int threads,
                                                   int64_t *parts) {
    enum { FEW_ROWS = 64 };
    const int row_threads = threads * ROW_CHUNKS;
    const int block = (int)imax(row_threads, job->lines <= FEW_ROWS ? USUAL_THREADS : MAX_BLOCK_THREADS);
    small_rows_job small = share_columns(job, block);
    small.row_threads = (uint32_t)row_threads;
    const int64_t part_count = job->dweight.data || job->dbias.data ? div_up(job->lines, small.part_rows) : 0;
    *parts = take_weight_parts(plan, job, part_count, job->length);
    small.norm.weight_sums = job->weight_sums;
    const int64_t row_blocks =
        job->result.data || job->second_result.data ? div_up(job->lines, block / row_threads) : 0;
    const int64_t column_blocks = part_count * small.tiles;
    if (job->result.data != job->dy.data) return add_backward(plan, small, v, block, row_blocks, column_blocks);
    TRY(add_backward(plan, small, v, block, 0, column_blocks)); // They need dy, which dx replaces.
    return add_backward(plan, small, v, block, row_blocks, 0);
}

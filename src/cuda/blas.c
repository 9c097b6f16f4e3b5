#include "cuda/blas.h"
#include "cuda/device.h"
#include "cuda/launch.h"
#include "gpu/recurrent/steps.h"

#include <cublas_v2.h>

enum {
    WORKSPACE_ALIGNMENT = 256,
    INTEGER_BYTES = BLAS_WORKSPACE_BYTES / 4 * 3, // The part of the workspace that int8 takes for itself.
};

static isobit_status blas_status(cublasStatus_t error, const char *action) {
    if (error == CUBLAS_STATUS_SUCCESS) return ISOBIT_OK;
    return FAIL(error == CUBLAS_STATUS_ALLOC_FAILED ? ISOBIT_OUT_OF_MEMORY : ISOBIT_DEVICE_ERROR,
                "cuBLAS could not %s: %s", action, cublasGetStatusString(error));
}

isobit_status isobit_cuda_open_blas(const isobit_context *context) {
    if (lane_of(context)->blas) return ISOBIT_OK;
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed; // A graph may be being captured.
    (void)cudaThreadExchangeStreamCaptureMode(&mode);
    cublasHandle_t opened;
    const cublasStatus_t error = cublasCreate(&opened);
    (void)cudaThreadExchangeStreamCaptureMode(&mode);
    TRY(blas_status(error, "start"));
    const cublasStatus_t mode_error = cublasSetMathMode(opened, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
    if (mode_error) (void)cublasDestroy(opened);
    lane_of(context)->blas = mode_error ? NULL : opened;
    return blas_status(mode_error, "keep sums in f32");
}

void isobit_cuda_close_blas(const isobit_context *context) {
    if (lane_of(context)->blas) (void)cublasDestroy(lane_of(context)->blas);
}

static cudaDataType type_of(isobit_type type) {
    return type == ISOBIT_F32    ? CUDA_R_32F
           : type == ISOBIT_BF16 ? CUDA_R_16BF
           : type == ISOBIT_F16  ? CUDA_R_16F
                                 : CUDA_R_8I;
}

static int64_t stride_of(matrices m) { return m.pitch / isobit_type_size(m.type); }

// cuBLAS is column-major, so it makes sumsᵀ = weightsᵀ · inputsᵀ. The sums of integers are 32-bit integers.
static isobit_status call_blas(const cuda_lane *lane, const product_job *job) {
    const matrices inputs = job->inputs, weights = job->weights, sums = job->sums;
    const bool integers = inputs.type == ISOBIT_I8;
    const float factors[] = {1, job->added};
    const int32_t whole_factors[] = {1, job->added};
    const char *scaled_and_kept = integers ? (const char *)whole_factors : (const char *)factors;
    const cublasComputeType_t arithmetic = integers                                 ? CUBLAS_COMPUTE_32I
                                           : job->tf32 && inputs.type == ISOBIT_F32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                                    : CUBLAS_COMPUTE_32F;
    return blas_status(
        cublasGemmEx_64(lane->blas, job->turned_weights ? CUBLAS_OP_T : CUBLAS_OP_N,
                        job->turned ? CUBLAS_OP_T : CUBLAS_OP_N, job->columns, job->rows, job->depth, scaled_and_kept,
                        weights.data, type_of(weights.type), stride_of(weights), inputs.data, type_of(inputs.type),
                        stride_of(inputs), scaled_and_kept + sizeof(float), sums.data,
                        integers ? CUDA_R_32I : type_of(sums.type), stride_of(sums), arithmetic, CUBLAS_GEMM_DEFAULT),
        "multiply");
}

// As many rows at a time as `memory` takes.
static isobit_status multiply_integers(const gpu_queue *queue, product_job whole, char *memory) {
    const int64_t width = whole.depth + CHUNK_BYTES, all_rows = whole.rows;
    const int64_t most = (INTEGER_BYTES - 2 * ARENA_ALIGNMENT) / (width + 4 * whole.columns);
    arena rows = {memory, 0};
    const matrices integers = take_matrices(&rows, ISOBIT_I8, 1, most, width),
                   totals = take_matrices(&rows, ISOBIT_F32, 1, most, whole.columns);
    for (int64_t index = 0; index < divide_up(all_rows, most); index++) {
        const range some = piece_of(all_rows, most, index);
        const integer_job job = {product_rows(whole, some), integers, totals};
        const launch_shape shape = {some.count, MOST_BLOCK_THREADS, 1, .cluster = 1};
        TRY(isobit_cuda_launch(queue, isobit_cuda_integer_kernel(false), shape, &job));
        TRY(call_blas(lane_of(queue->context), &(product_job){some.count, whole.depth, whole.columns,
                                                              .inputs = integers, whole.weights, totals}));
        TRY(isobit_cuda_launch(queue, isobit_cuda_integer_kernel(true), shape, &job));
    }
    return ISOBIT_OK;
}

static isobit_status multiply_direction(const gpu_queue *queue, product_job job, int direction, char *spare) {
    const cuda_lane *lane = lane_of(queue->context);
    if (job.scales) job.scales = (column_scale *)((char *)job.scales + direction * job.weights.direction_pitch);
    job.inputs = one_direction(job.inputs, direction);
    job.weights = one_direction(job.weights, direction);
    job.sums = one_direction(job.sums, direction);
    if (job.weights.type == ISOBIT_I8) return multiply_integers(queue, job, spare);
    if (job.depth) return call_blas(lane, &job);
    const size_t row_bytes = (size_t)job.columns * size_of(job.sums.type);
    return isobit_cuda_status(cudaMemset2DAsync(job.sums.data, job.sums.pitch, 0, row_bytes, job.rows, lane->stream),
                              "clear sums");
}

isobit_status isobit_cuda_multiply(const gpu_queue *queue, const product_job *job, char *workspace) {
    const cuda_lane *lane = lane_of(queue->context);
    if (job->rows == 0 || (job->depth == 0 && job->added)) return ISOBIT_OK;
    const size_t kept = job->weights.type == ISOBIT_I8 ? INTEGER_BYTES : 0;
    const size_t lent_bytes = BLAS_WORKSPACE_BYTES - kept - WORKSPACE_ALIGNMENT; // The same at any address.
    char *lent = workspace + kept;
    lent += -(uintptr_t)lent % WORKSPACE_ALIGNMENT;
    TRY(blas_status(cublasSetStream(lane->blas, lane->stream), "take the stream"));
    TRY(blas_status(cublasSetWorkspace(lane->blas, lent, lent_bytes), "take its workspace"));
    for (int direction = 0; direction < job->directions; direction++)
        TRY(multiply_direction(queue, *job, direction, workspace));
    return ISOBIT_OK;
}

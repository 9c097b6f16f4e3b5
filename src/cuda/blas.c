#include "cuda/blas.h"
#include "cuda/device.h"
#include "cuda/launch.h"
#include "gpu/recurrent/steps.h"

#include <cublas_v2.h>

enum { WORKSPACE_ALIGNMENT = 256 };

// A floating-point GEMM.
typedef struct blas_job {
    gemm_job gemm;
    char *workspace;
} blas_job;

#define BLAS_POINTERS(X) \
    X(inputs, gemm.inputs.data) X(weights, gemm.weights.data) X(sums, gemm.sums.data) X(workspace, workspace)

static DEFINE_JOB_TYPE(blas_job_type, blas_job, BLAS_POINTERS);
static DEFINE_JOB_TYPE(int8_job_type, int8_gemm_job, INT8_GEMM_POINTERS);

static isobit_status blas_status(cublasStatus_t error, const char *action) {
    if (error == CUBLAS_STATUS_SUCCESS) return ISOBIT_OK;
    return FAIL(error == CUBLAS_STATUS_ALLOC_FAILED ? ISOBIT_OUT_OF_MEMORY : ISOBIT_DEVICE_ERROR,
                "cuBLAS could not %s: %s", action, cublasGetStatusString(error));
}

static isobit_status open_blas(const isobit_context *context) {
    if (queue_of(context)->blas) return ISOBIT_OK;
    bool pushed;
    TRY(isobit_cuda_enter(device_of(context)->ordinal, &pushed));
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed; // A graph may be being captured.
    (void)cudaThreadExchangeStreamCaptureMode(&mode);
    cublasHandle_t opened;
    const cublasStatus_t error = cublasCreate(&opened);
    (void)cudaThreadExchangeStreamCaptureMode(&mode);
    isobit_cuda_leave(pushed);
    TRY(blas_status(error, "start"));
    const cublasStatus_t mode_error = cublasSetMathMode(opened, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
    if (mode_error) (void)cublasDestroy(opened);
    queue_of(context)->blas = mode_error ? NULL : opened;
    return blas_status(mode_error, "keep sums in f32");
}

void isobit_cuda_close_blas(const isobit_context *context) {
    bool pushed;
    if (!queue_of(context)->blas || isobit_cuda_enter(device_of(context)->ordinal, &pushed) != ISOBIT_OK) return;
    (void)cublasDestroy(queue_of(context)->blas);
    isobit_cuda_leave(pushed);
}

static cudaDataType type_of(matrices m) {
    return m.type == ISOBIT_F32 ? CUDA_R_32F : m.type == ISOBIT_BF16 ? CUDA_R_16BF : CUDA_R_16F;
}

static int64_t stride_of(matrices m) { return m.pitch / size_of(m.type); }
static int64_t direction_stride(matrices m) { return m.direction_pitch / size_of(m.type); }

// cuBLAS is column-major, so it computes sumsᵀ = weightsᵀ · inputsᵀ. The directions are its batch.
static isobit_status call_gemm(const cuda_queue *queue, const gemm_job *job, char *workspace) {
    const matrices inputs = job->inputs, weights = job->weights, sums = job->sums;
    const float alpha = 1, beta = job->accumulates;
    const cublasComputeType_t arithmetic =
        job->tf32 && inputs.type == ISOBIT_F32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    TRY(blas_status(cublasSetStream(queue->blas, queue->stream), "take the stream"));
    TRY(blas_status(cublasSetWorkspace(queue->blas, workspace + -(uintptr_t)workspace % WORKSPACE_ALIGNMENT,
                                       BLAS_WORKSPACE_BYTES - WORKSPACE_ALIGNMENT),
                    "take its workspace"));
    return blas_status(
        cublasGemmStridedBatchedEx_64(queue->blas, job->transposed_weights ? CUBLAS_OP_T : CUBLAS_OP_N,
                                      job->transposed ? CUBLAS_OP_T : CUBLAS_OP_N, job->columns, job->rows, job->k,
                                      &alpha, weights.data, type_of(weights), stride_of(weights),
                                      direction_stride(weights), inputs.data, type_of(inputs), stride_of(inputs),
                                      direction_stride(inputs), &beta, sums.data, type_of(sums), stride_of(sums),
                                      direction_stride(sums), job->directions, arithmetic, CUBLAS_GEMM_DEFAULT),
        "multiply");
}

isobit_status isobit_cuda_call_blas(const isobit_context *context, replay *r) {
    blas_job job;
    memcpy(&job, &r->job, sizeof job);
    const cuda_queue *queue = queue_of(context);
    if (job.gemm.k) return call_gemm(queue, &job.gemm, job.workspace);
    for (int direction = 0; direction < job.gemm.directions; direction++) {
        const matrices sums = one_direction(job.gemm.sums, direction);
        const size_t row_bytes = (size_t)job.gemm.columns * size_of(sums.type);
        TRY(isobit_cuda_status(cudaMemset2DAsync(sums.data, sums.pitch, 0, row_bytes, job.gemm.rows, queue->stream),
                               "clear sums"));
    }
    return ISOBIT_OK;
}

static int64_t int8_tiles(const gemm_job *job, int tile) {
    return div_up(job->rows, tile) * div_up(job->columns, tile);
}

static isobit_status quantise_and_multiply(gpu_plan *plan, const int8_gemm_job *job) {
    enum { LONG_ROW = 1024 };
    const gemm_job *gemm = &job->whole;
    const int threads = gemm->k >= LONG_ROW ? MAX_BLOCK_THREADS : WARP, rows = MAX_BLOCK_THREADS / threads;
    const launch_shape by_rows = {div_up(gemm->rows, rows), threads, rows, .cluster = 1};
    TRY(isobit_cuda_add_launch(plan, isobit_cuda_quantise_kernel(), by_rows, int8_job_type(), job));
    const int tile =
        int8_tiles(gemm, SMALL_INT8_TILE) > 8 * (int64_t)plan->sm_count ? LARGE_INT8_TILE : SMALL_INT8_TILE;
    const launch_shape by_tiles = {int8_tiles(gemm, tile), MAX_BLOCK_THREADS, 1, .cluster = 1,
                                   .shared_bytes = isobit_cuda_int8_shared_bytes(tile)};
    return isobit_cuda_add_launch(plan, isobit_cuda_int8_kernel(tile), by_tiles, int8_job_type(), job);
}

static void *in_direction(void *parameters, const gemm_job *job, int direction) {
    return parameters ? (char *)parameters + direction * job->weights.direction_pitch : NULL;
}

static gemm_job gemm_of_direction(gemm_job job, int direction) {
    job.directions = 1;
    job.scales = in_direction(job.scales, &job, direction);
    job.balance = in_direction(job.balance, &job, direction);
    job.bias = in_direction(job.bias, &job, direction);
    job.inputs = one_direction(job.inputs, direction);
    job.weights = one_direction(job.weights, direction);
    job.sums = one_direction(job.sums, direction);
    return job;
}

// Takes as many rows at a time as the workspace holds.
static isobit_status plan_int8(gpu_plan *plan, gemm_job job, char *workspace) {
    const matrices integers = {workspace, job.k + CHUNK_BYTES, 0, ISOBIT_I8};
    const int64_t most = BLAS_WORKSPACE_BYTES / integers.pitch;
    for (int64_t index = 0; index < div_up(job.rows, most); index++)
        TRY(quantise_and_multiply(plan, &(int8_gemm_job){gemm_rows(job, block_of(job.rows, most, index)), integers}));
    return ISOBIT_OK;
}

static isobit_status plan_floats(gpu_plan *plan, gemm_job job, char *workspace) {
    TRY(open_blas(plan->context));
    return isobit_gpu_append(plan, (gpu_launch){VENDOR_GEMM, .type = blas_job_type()}, &(blas_job){job, workspace});
}

double isobit_cuda_blas_cycles(const gpu_device *device, const gemm_job *job) {
    const int size = size_of(job->weights.type);
    const double weights = (double)(job->directions * job->k * job->columns);
    const double terms_per_cycle = device->sm_count * (size == 4 && !job->tf32 ? 100.0 : 2800.0 / size);
    return weights * size / 1600 + (double)job->rows * weights / terms_per_cycle;
}

// A batch saves a launch, but with large matrices cuBLAS chooses slower kernels for it.
isobit_status isobit_cuda_plan_gemm(gpu_plan *plan, const gemm_job *job, char *workspace) {
    enum { MOST_BATCHED_WEIGHTS = 1 << 21 };
    const bool is_int8 = job->weights.type == ISOBIT_I8;
    if (job->rows == 0 || (job->k == 0 && job->accumulates)) return ISOBIT_OK;
    if (!is_int8 && job->k * job->columns <= MOST_BATCHED_WEIGHTS) return plan_floats(plan, *job, workspace);
    for (int direction = 0; direction < job->directions; direction++)
        TRY((is_int8 ? plan_int8 : plan_floats)(plan, gemm_of_direction(*job, direction), workspace));
    return ISOBIT_OK;
}

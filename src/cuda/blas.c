#include "cuda/blas.h"
#include "cuda/device.h"
#include "gpu/recurrent/weights.h"

#include <cublas_v2.h>

enum { WORKSPACE_ALIGNMENT = 256 };

static isobit_status blas_status(cublasStatus_t error, const char *action) {
    if (error == CUBLAS_STATUS_SUCCESS) return ISOBIT_OK;
    return FAIL(error == CUBLAS_STATUS_ALLOC_FAILED ? ISOBIT_OUT_OF_MEMORY : ISOBIT_DEVICE_ERROR,
                "cuBLAS could not %s: %s", action, cublasGetStatusString(error));
}

// Starting cuBLAS is slow, so a context that has only norms to do never does.
static isobit_status open_blas(cuda_lane *lane) {
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed; // A graph may be being captured.
    (void)cudaThreadExchangeStreamCaptureMode(&mode);
    cublasHandle_t opened;
    const cublasStatus_t error = cublasCreate(&opened);
    (void)cudaThreadExchangeStreamCaptureMode(&mode);
    TRY(blas_status(error, "start"));
    lane->blas = opened;
    return blas_status(cublasSetMathMode(opened, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION), "keep sums in f32");
}

void isobit_cuda_close_blas(const isobit_context *context) {
    if (lane_of(context)->blas) (void)cublasDestroy(lane_of(context)->blas);
}

static cudaDataType type_of(matrices m) {
    return m.type == ISOBIT_F32 ? CUDA_R_32F : m.type == ISOBIT_BF16 ? CUDA_R_16BF : CUDA_R_16F;
}

static int64_t stride_of(matrices m) { return m.pitch / size_of(m.type); }

// cuBLAS is column-major, so it makes sumsᵀ = weightsᵀ · inputsᵀ.
static isobit_status multiply_direction(const cuda_lane *lane, const product_job *job, int direction) {
    const matrices inputs = one_direction(job->inputs, direction), weights = one_direction(job->weights, direction);
    const matrices sums = one_direction(job->sums, direction);
    const size_t row_bytes = (size_t)job->columns * size_of(sums.type);
    if (job->depth == 0)
        return isobit_cuda_status(cudaMemset2DAsync(sums.data, sums.pitch, 0, row_bytes, job->rows, lane->stream),
                                  "clear sums");
    const float one = 1, kept = job->added;
    const cublasComputeType_t arithmetic =
        job->tf32 && inputs.type == ISOBIT_F32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    return blas_status(cublasGemmEx_64(lane->blas, job->turned_weights ? CUBLAS_OP_T : CUBLAS_OP_N,
                                       job->turned ? CUBLAS_OP_T : CUBLAS_OP_N, job->columns, job->rows, job->depth,
                                       &one, weights.data, type_of(weights), stride_of(weights), inputs.data,
                                       type_of(inputs), stride_of(inputs), &kept, sums.data, type_of(sums),
                                       stride_of(sums), arithmetic, CUBLAS_GEMM_DEFAULT),
                       "multiply");
}

isobit_status isobit_cuda_multiply(const gpu_queue *queue, const product_job *job, char *workspace) {
    cuda_lane *lane = lane_of(queue->context);
    if (job->rows == 0 || (job->depth == 0 && job->added)) return ISOBIT_OK;
    if (!lane->blas) TRY(open_blas(lane));
    TRY(blas_status(cublasSetStream(lane->blas, lane->stream), "take the stream"));
    TRY(blas_status(cublasSetWorkspace(lane->blas, workspace + -(uintptr_t)workspace % WORKSPACE_ALIGNMENT,
                                       BLAS_WORKSPACE_BYTES - WORKSPACE_ALIGNMENT),
                    "take its workspace"));
    for (int direction = 0; direction < job->directions; direction++) TRY(multiply_direction(lane, job, direction));
    return ISOBIT_OK;
}

// Large GEMMs: through cuBLAS, or in int8 through integers.cu.
#pragma once

#include "gpu/queue.h"
#include "gpu/recurrent/jobs.h"

// The workspace is scratch. cuBLAS's own could be in use on another stream, or by a captured graph.
enum { BLAS_WORKSPACE_BYTES = 16 << 20 };

// Starting cuBLAS is slow, so it waits for a context's first recurrent layer. Later calls do nothing.
isobit_status isobit_cuda_open_blas(const isobit_context *context);

isobit_status isobit_cuda_gemm(const gpu_queue *queue, const gemm_job *job, char *workspace);
void isobit_cuda_close_blas(const isobit_context *context);

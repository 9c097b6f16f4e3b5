// Large GEMMs: through cuBLAS, or in int8 through int8_gemm.cu.
#pragma once

#include "gpu/replay.h"

// The workspace is scratch. cuBLAS's own could be in use on another stream, or by a captured graph.
enum { BLAS_WORKSPACE_BYTES = 16 << 20 };

// Starting cuBLAS is slow, so a context does that only when a plan first needs it.
isobit_status isobit_cuda_plan_gemm(gpu_plan *plan, const gemm_job *job, char *workspace);
void isobit_cuda_close_blas(const isobit_context *context);

// Runs a VENDOR_GEMM.
isobit_status isobit_cuda_call_blas(const isobit_context *context, replay *r);

// An estimate of a floating-point GEMM's time on an H100: reading the weights, and multiplying.
double isobit_cuda_blas_cycles(const gpu_device *device, const gemm_job *job);

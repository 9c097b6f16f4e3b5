// A batch of GEMMs on tensors of any strides:
//
//     y[batch…, m…, n] = activation(bias[n] + Σ a[batch…, m…, k…] · b[n, k…] + residual[batch…, m…, n])
//
// It reads a and writes y where they lie if their types allow, so a convolution needs only a view of its windows.
#pragma once

#include "cpu/gemm/gemm.h"

// One B with its bias. The packed weights begin with this, which points into them.
typedef struct gemm_weights {
    packed_matrix b;
    float *bias;
    bool alternates;
    read_order order;
} gemm_weights;

int64_t isobit_gemm_weights_bytes(const cpu_kernels *kernels, isobit_type precision, int64_t n, int64_t k);

// `b` is [n, k], and the bias may be absent. This must run inside a task.
void isobit_pack_gemm_weights(const cpu_kernels *kernels, isobit_type precision, bool has_static_scale,
                              const scaled_matrix *b, const isobit_tensor *bias, char *packed);

typedef struct tensor_gemm {
    const isobit_tensor *y, *a; // With int8 weights, an int32 y gets the exact sums, and a must hold 0 to 255.
    int k_axes;
    isobit_type precision;
    isobit_activation activation;
    const isobit_tensor *packed;      // For a batch: u8 [batch…, bytes].
    const isobit_tensor *residual;    // Optional. f32, with dense and evenly spaced rows. It may not move once planned.
    float static_scale, static_shift; // As in quantised_rows. With them, a may be u8 or int8.
} tensor_gemm;

typedef struct tensor_gemm_plan {
    const isobit_context *context;
    isobit_type y_type, a_type, precision;
    isobit_activation activation;
    float static_scale, static_shift;
    int64_t batch, m, n, k;
    float_matrix residual;
    int64_t y_pitch;  // From column to column.
    int64_t segments; // Of a row of a, or 0 if its rows must be copied.
    int64_t block_rows;
    int tasks; // They take separate rows. A lone one shares out its GEMMs instead.
    int64_t task_bytes;
    flat_axis y_rows, a_rows, a_k, y_batch, a_batch, b_batch;
} tensor_gemm_plan;

// Returns the bytes of scratch.
int64_t isobit_plan_tensor_gemm(const isobit_context *context, const tensor_gemm *problem, tensor_gemm_plan *plan);

void isobit_run_tensor_gemm(const tensor_gemm_plan *plan, char *y, const char *a, const char *packed, char *scratch);

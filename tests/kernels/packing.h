// Weights for the tests of the GEMM and of its clients.
#pragma once

#include "cpu/gemm/gemm.h"
#include "harness.h"

// B from dense weights, [n, k].
static inline packed_matrix pack_weights(fixture *t, const cpu_kernels *kernels, isobit_type type, matrix weights,
                                         int64_t n, int64_t k) {
    arena sizing = {0};
    isobit_take_packed(kernels, &sizing, type, n, k);
    const packed_matrix b = isobit_take_packed(kernels, &(arena){take_guarded(t, (size_t)sizing.used), 0}, type, n, k);
    const scaled_matrix from = {.weights = isobit_matrix(weights.data, type == ISOBIT_I8 ? ISOBIT_F32 : type, n, k)};
    isobit_balance(kernels, &b, &from, 1);
    isobit_pack_matrix(kernels, b, &from, (weight_rounding){b.type, false});
    return b;
}

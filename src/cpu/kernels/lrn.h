// The steps of local response normalisation, on f32 arrays that all have one shape and are padded with zeros.
#pragma once

#include "cpu/kernels/table.h"

// Kernels work in whole strips, and may read and spoil so many elements past the end of an f32 array.
enum { LRN_OVERHANG = STRIP };

// Rows of a tensor that will be needed soon. A step fetches two such as it goes, so that memory is never idle.
typedef struct prefetch_rows {
    matrix rows;
    int64_t row_bytes, strip_bytes;
} prefetch_rows;

// The window of element i holds source[first + i + k·stride] for k in [0, taps).
typedef struct lrn_window {
    const float *source;
    int64_t first, stride, taps;
    bool squared;
} lrn_window;

typedef struct lrn_rows {
    float scale, beta, k;
    int64_t rows, columns;
    int64_t stride;    // From row to row, in every f32 array.
    lrn_window window; // No longer than LRN_CHAIN.
    const float *x;
    float *dy;

    matrix result;
    isobit_type result_type;
    bool stream; // The result bypasses the cache.
} lrn_rows;

typedef void (*lrn_kernel)(const lrn_rows *rows, const prefetch_rows next[2]);

typedef struct lrn_kernels {
    void (*sum)(lrn_window window, float *sums, int64_t count);
    lrn_kernel respond;   // y, from windows of squares.
    lrn_kernel influence; // Each element's influence, from windows of squares. It also damps dy in place.
    lrn_kernel gradient;  // dx, from windows of influences and the damped dy.
} lrn_kernels;

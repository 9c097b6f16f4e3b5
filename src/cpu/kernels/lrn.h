// The steps of local response normalisation, on f32 arrays that all have one shape and are padded with zeros.
#pragma once

#include "cpu/kernels/table.h"

// Kernels may read and spoil so many elements past the end of an f32 array.
enum { LRN_OVERHANG = 64 };

// Rows of a tensor that will be needed soon. A step fetches two such as it goes, so that memory is never idle.
typedef struct prefetch_rows {
    matrix rows;
    int64_t row_bytes, element_bytes;
} prefetch_rows;

// The window of element i holds source[first + i + k·stride] for k in [0, taps).
typedef struct lrn_window {
    const float *source;
    int64_t first, stride, taps;
    bool squared;

    // With a period, the source is a series of lines that long with no padding between them, and taps in another line
    // than element i count as zero. Element 0 is at `phase` in its line.
    int32_t period, phase, reach; // The reach is the distance back to the first tap. No tap is a period away.

    // With a block, the source has blocks of so many channels, `stride` apart, and element 0 starts one. The taps are
    // neighbouring channels, from `channels_back` before element i's own.
    int block;
    int64_t channels_back;
} lrn_window;

typedef struct lrn_rows {
    float scale, beta, k;
    int64_t rows, columns;
    int64_t stride;    // From row to row, in every f32 array.
    lrn_window window; // No longer than LRN_CHAIN.
    const float *x, *dy;
    float *scaled_dy; // dy · base^−beta

    matrix result;
    isobit_type result_type;
    bool stream; // The result bypasses the cache.
} lrn_rows;

typedef void (*lrn_kernel)(const lrn_rows *rows, const prefetch_rows next[2]);

typedef struct lrn_kernels {
    void (*sum)(lrn_window window, float *sums, int64_t count); // Without a period.
    lrn_kernel forward;                                         // y, from windows of squares.
    lrn_kernel ratio;    // Each element's ratio, from windows of squares. It also sets `scaled_dy`.
    lrn_kernel gradient; // dx, from windows of ratios and `scaled_dy`.
} lrn_kernels;

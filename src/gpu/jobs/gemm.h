// The job of a GEMM.
#pragma once

#include "gpu/jobs/kernel.h"

// Every width is padded with zeros to a multiple of this, which is K of a 16-bit MMA. So a kernel takes a QUAD of
// elements at a time, and never meets a tail.
enum { PADDING = 16 };

// A row-major matrix for each direction. Pitches are in bytes.
typedef struct matrices {
    GLOBAL char *data;
    int64_t pitch, direction_pitch;
    isobit_type type;
} matrices;

// Of a column of int8 weights: the value of one unit, and the sum of the integers.
typedef struct column_scale {
    float scale, total;
} column_scale;

// q = saturate(round(x·inverse_scale + shift)). With an inverse scale of 0, each row finds its own.
typedef struct quantisation {
    float inverse_scale, shift;
} quantisation;

// sums = inputs · weights, which are [rows, k] and [k, columns]. Our kernels take f32 sums, and inputs that are f32
// or of the weights' type.
typedef struct gemm_job {
    int64_t rows, k, columns;
    int directions;
    bool accumulates; // It adds to the sums, rather than overwriting them.
    bool transposed;  // The inputs are stored as [k, rows]. Then the rows are padded, and K need not be.
    bool tf32;        // Operands may be rounded to it.
    bool ordered;     // It must have the CPU's bits.
    bool flushes;     // Subnormal inputs count as zero. Only for the tiled GEMM, on inputs that are not transposed.
    bool transposed_weights; // Only for a vendor's GEMM.
    matrices inputs, weights, sums;
    GLOBAL column_scale *scales; // As far apart as the weights, from one direction to the other.
    GLOBAL float *balance;       // Likewise: int8's factor for each input.
    quantisation quantiser;
    GLOBAL float *bias; // Likewise: what sums start from if they do not accumulate. Not for a vendor's f32 or 16 bits.
} gemm_job;

#define GEMM_POINTERS(X)   \
    X(inputs, inputs.data) \
    X(weights, weights.data) X(sums, sums.data) X(scales, scales) X(balance, balance) X(bias, bias)

// A block computes one tile of the sums, and each form suits one size of GEMM:
//
//               rows × columns   a thread's sums   bound by
//     square    128 × 128        8 × 8             the rate of fmas
//     medium    64 × 64          8 × 4             the same, nearly; for f32 weights only
//     thin      32 × 64          4 × 4             loads from shared memory
//     tall      64 × 32          4 × 4             the same
//     narrow    8 × 16           1 × 2             the latency of a chain
//
// With fewer than MAX_BLOCK_THREADS, the square and thin ones have fewer rows, and the others are not used.
typedef enum tile_form { THIN_TILE, SQUARE_TILE, MEDIUM_TILE, TALL_TILE, NARROW_TILE } tile_form;

enum { NARROW_ROWS = 8, NARROW_COLUMNS = 16 };

static inline HOST_DEVICE int tile_rows(tile_form form, int threads) {
    return form == NARROW_TILE ? NARROW_ROWS : threads / (form == SQUARE_TILE ? 2 : form == THIN_TILE ? 8 : 4);
}
static inline HOST_DEVICE int tile_columns(tile_form form) {
    return form == SQUARE_TILE ? 128 : form == TALL_TILE ? 32 : form == NARROW_TILE ? NARROW_COLUMNS : 64;
}

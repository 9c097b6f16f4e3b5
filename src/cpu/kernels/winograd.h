// The transforms of Winograd's F(2×2, 3×3), for one tile. Vectors run along the channels.
#pragma once

#include "cpu/kernels/matrix.h"

// A tile of 4×4 inputs gives 2×2 outputs, through one product at each of 16 points.
enum { WINOGRAD_INPUTS = 4, WINOGRAD_OUTPUTS = 2, WINOGRAD_POINTS = WINOGRAD_INPUTS * WINOGRAD_INPUTS };

// Pixel (i, j) lies rows[i] + columns[j] bytes from `data`.
typedef struct pixel_grid {
    char *data;
    int64_t rows[WINOGRAD_INPUTS], columns[WINOGRAD_INPUTS];
} pixel_grid;

typedef struct winograd_kernels {
    // `points` has a row for each. The pixels are read in whole vectors.
    void (*transform_input)(float_matrix points, const pixel_grid *x, int64_t channels);

    // y = activation(the tile + residual), for those rows and columns of the tile that lie within the image. The
    // residual's data may be NULL.
    void (*transform_output)(const pixel_grid *y, range rows, range columns, float_matrix points,
                             const pixel_grid *residual, isobit_activation activation, int64_t channels);
} winograd_kernels;

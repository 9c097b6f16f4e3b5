// The GEMM for B in f32, bf16 and f16.
#include "cpu/kernels/gemm_tile.h"

static void multiply_tiles(const gemm_block *block, int rows, int width, tile_place *at) {
    switch (block->b.type) {
    case ISOBIT_BF16: multiply_shaped_tiles(block, (tile){ISOBIT_BF16, rows, width}, at); break;
    case ISOBIT_F16: multiply_shaped_tiles(block, (tile){ISOBIT_F16, rows, width}, at); break;
    default: multiply_shaped_tiles(block, (tile){ISOBIT_F32, rows, width}, at); break;
    }
}

const gemm_kernels FOR_TARGET(gemm) = {multiply, 16 * TILE_ROWS};

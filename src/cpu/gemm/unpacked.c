// A GEMM that reads weights where they lie. It packs one block at a time, which stays in the first-level cache.
#include "cpu/gemm/gemm.h"

enum { BLOCK = 64 }; // Along both N and K.

// Blocks go in the order of the weights' memory. Either way, each element of C takes K in order.
static void add_by_blocks(const cpu_kernels *kernels, float_matrix c, float_matrix a, int64_t m,
                          const isobit_tensor *weights, weight_rounding rounding) {
    _Alignas(ARENA_ALIGNMENT) float panels[BLOCK * BLOCK];
    const int64_t n = weights->shape[0], k = weights->shape[1];
    const bool k_inside = weights->strides[1] == 1;
    scaled_matrix part = {.weights = *weights};
    gemm_block block = {
        m, .b = {(char *)panels, ISOBIT_F32, .panel_bytes = (int64_t)sizeof(float) * BLOCK * kernels->lanes}};
    for (int64_t outer = 0; outer < div_up(k_inside ? n : k, BLOCK); outer++) {
        for (int64_t inner = 0; inner < div_up(k_inside ? k : n, BLOCK); inner++) {
            const range outputs = block_of(n, BLOCK, k_inside ? outer : inner);
            const range inputs = block_of(k, BLOCK, k_inside ? inner : outer);
            part.weights.offset =
                weights->offset + outputs.first * pitch_of(weights, 0) + inputs.first * pitch_of(weights, 1);
            part.weights.shape[0] = outputs.count;
            part.weights.shape[1] = block.b.k = inputs.count;
            block.b.panels = padded_width(kernels, outputs.count) >> TRAILING_ZEROS(kernels->lanes);
            isobit_pack_matrix(kernels, block.b, &part, rounding);
            block.a = matrix_at(a, 0, inputs.first);
            block.initial = block.c = matrix_at(c, 0, outputs.first);
            kernels->gemm->multiply(&block);
        }
    }
}

// A lone row uses each weight once, so it does better to transpose them in registers and pack nothing.
void isobit_gemm_add_unpacked(const cpu_kernels *kernels, float_matrix c, float_matrix a, int64_t m,
                              const isobit_tensor *weights, weight_rounding rounding) {
    const int64_t n = weights->shape[0], k = weights->shape[1];
    if (n == 0 || k == 0) return;
    int64_t done = 0;
    if (m == 1 && weights->type == ISOBIT_F32 && rounding.precision == ISOBIT_F32 && weights->strides[1] == 1)
        done = kernels->matrix->add_row_product(c.data, a.data, (matrix){origin_of(weights), pitch_of(weights, 0)}, n,
                                                k, rounding.flushes);
    const isobit_tensor rest = slice_of(weights, 0, (range){done, n - done});
    add_by_blocks(kernels, matrix_at(c, 0, done), a, m, &rest, rounding);
}

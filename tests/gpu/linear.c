// Linear layers at a size for which an H100 takes each tile of the GEMM.
#include "fixture/linear.h"
#include "gpu_suites.h"

// Rows, inputs and outputs: for the narrow, thin, tall, medium and square tiles.
static const int64_t sizes[][3] = {{3, 600, 100}, {30, 100, 4000}, {8000, 100, 30}, {441, 200, 3100}, {1501, 80, 1400}};

// With f32 weights, rows of x that are no whole quads take other kernels.
static void each_tile(fixture *t, int index) {
    const int64_t *size = sizes[index / 6];
    check_linear(set_up_linear(t, (linear_config){SHAPE(size[0], size[1] + index % 2), size[2], ISOBIT_F32 + index % 3,
                                                  .bias = true, .sampled = true}));
}

const test_case gpu_linear_cases[] = {
    {"linear in each tile", each_tile, 6 * COUNT_OF(sizes), true},
    {0},
};

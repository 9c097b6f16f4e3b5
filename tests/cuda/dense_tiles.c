// Norms that are large enough, with lines that are short or odd enough, for the kernels of src/cuda/dense_tiles.h.
#include "suites.h"

norm_config with_on_chip_options(fixture *t, norm_config c, int index) {
    draw_norm_options(t, &c);
    c.type = ISOBIT_F32 + index % 3;
    c.training = c.kind == BATCH;
    c.residual = false;
    if (c.kind <= RMS) c.activation = ISOBIT_IDENTITY, c.backward = false;
    c.centre = one_in(t, 2) ? 0 : 20;
    if (index % 4 == 3 && c.type != ISOBIT_F16) c.centre = 1e22, c.spread = 1e20;
    return c;
}

static const int64_t row_shapes[][2] = {{9001, 17},  {33001, 24},  {33001, 48},  {8300, 63},  {4100, 65},
                                        {8300, 127}, {32100, 131}, {16400, 257}, {4070, 1033}};

static void rows(fixture *t, int index) {
    const int64_t *size = row_shapes[index / 3];
    const norm_config c = {one_in(t, 2) ? RMS : LAYER, .shape = SHAPE(size[0] + draw(t, 0, 7), size[1])};
    check_norm(set_up_norm(t, with_on_chip_options(t, c, index)));
}

// For each number of threads that a sum block can have, with trees of one term to over a thousand. The last three are
// sampled. In f32, lines of over 256 elements take other kernels.
static const norm_config group_norms[] = {{GROUP, .shape = {2, .size = {41, 256}}, .groups = 8},
                                          {GROUP, .shape = {3, .size = {7, 1500, 3}}, .groups = 1},
                                          {GROUP, .shape = {3, .size = {1, 10003, 4}}, .groups = 1429},
                                          {INSTANCE, .shape = {3, .size = {11, 1001, 5}}},
                                          {GROUP, .shape = {3, .size = {21, 512, 49}}, .groups = 32},
                                          {INSTANCE, .shape = {3, .size = {5, 2048, 64}}},
                                          {GROUP, .shape = {3, .size = {67, 102, 161}}, .groups = 34},
                                          {GROUP, .shape = {3, .size = {3, 1500, 251}}, .groups = 300},
                                          {GROUP, .shape = {3, .size = {35, 12, 2717}}, .groups = 4},
                                          {GROUP, .shape = {3, .size = {41, 251, 53}}, .groups = 1},
                                          {GROUP, .shape = {3, .size = {67, 6, 3001}}, .groups = 2},
                                          {INSTANCE, .shape = {3, .size = {1, 133, 8201}}}};

static void groups(fixture *t, int index) {
    check_norm(set_up_norm(t, with_on_chip_options(t, group_norms[index / 6], index)));
}

// y replaces x, or starts elsewhere in a chunk than x does, or backward has no dx.
static void other_operands(fixture *t, int index) {
    norm_config c = with_on_chip_options(t, (norm_config){GROUP, .shape = SHAPE(21, 512, 49), .groups = 32}, index);
    c.in_place = index / 3 == 0;
    c.backward = c.weight = index / 3 == 2;
    norm_fixture *n = set_up_norm(t, c);
    if (index / 3 == 1) place_on_device(t, n->y, 3 * (size_t)isobit_type_size(c.type));
    if (c.backward) n->dx = NULL, n->gradients.x = (isobit_tensor){0};
    check_norm(n);
}

const test_case cuda_dense_tile_cases[] = {
    {"norm dense tiles of rows", rows, 3 * COUNT_OF(row_shapes), false},
    {"norm dense tiles of groups", groups, 6 * COUNT_OF(group_norms), false},
    {"norm dense tiles with other operands", other_operands, 3 * 3, false},
    {0},
};

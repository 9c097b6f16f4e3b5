// Norms with lines of whole chunks, at sizes that the kernels of src/cuda/channel_rows.h take.
#include "suites.h"

// For each kind: part of a warp, a warp, a block and a cluster, with and without threads to spare.
static const norm_config norms[] = {{INSTANCE, .shape = {3, .size = {5, 1999, 64}}},
                                    {INSTANCE, .shape = {3, .size = {1, 2203, 256}}},
                                    {INSTANCE, .shape = {3, .size = {3, 57, 3136}}},
                                    {INSTANCE, .shape = {3, .size = {2, 11, 28000}}},
                                    {GROUP, .shape = {3, .size = {11, 381, 128}}, .groups = 127},
                                    {GROUP, .shape = {3, .size = {1, 2100, 256}}, .groups = 300},
                                    {GROUP, .shape = {3, .size = {5, 70, 1800}}, .groups = 10},
                                    {GROUP, .shape = {3, .size = {3, 50, 4096}}, .groups = 5},
                                    {GROUP, .shape = {3, .size = {3, 6, 30000}}, .groups = 3},
                                    {GROUP, .shape = {3, .size = {9, 1001, 8}}, .groups = 77},
                                    {BATCH, .shape = {3, .size = {3, 2301, 80}}},
                                    {BATCH, .shape = {3, .size = {13, 105, 392}}},
                                    {BATCH, .shape = {3, .size = {61, 9, 1000}}}};

static void check_groups(fixture *t, int index) {
    check_norm(set_up_norm(t, with_on_chip_options(t, norms[index / 4], index)));
}

const test_case cuda_channel_row_cases[] = {
    {"norm channels as rows", check_groups, 4 * COUNT_OF(norms), false},
    {0},
};

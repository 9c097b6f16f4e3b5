// What CUDA needs beyond the conformance cases.
#pragma once

#include "fixture/recurrent.h"
#include "gpu_suites.h"

#include <cuda_runtime_api.h>

extern const test_case cuda_call_cases[], cuda_context_cases[], cuda_dense_tile_cases[], cuda_channel_row_cases[],
    cuda_recurrent_cases[], cuda_huge_cases[];

static inline void expect_success(fixture *t, cudaError_t error) {
    EXPECT(t, error == cudaSuccess, "CUDA failed: %s", cudaGetErrorString(error));
}

// Captures the calls, which must leave `result` unwritten, and launches the graph.
void run_as_graph(fixture *t, void (*calls)(const void *work), const void *work, array *result);
void run_as_graph_on(fixture *t, cudaStream_t stream, void (*calls)(const void *work), const void *work, array *result);

// Draws options that dense tiles and channel rows take. Every fourth fixture is far enough from zero, and large enough,
// to be measured three times.
norm_config with_on_chip_options(fixture *t, norm_config c, int index);

// Networks for a block, a cluster and a grid.
network_fixture *set_up_each_scope(fixture *t, int index);
void train_network(const void *network);

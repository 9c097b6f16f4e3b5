// Single-pass group, instance and batch norm with channels first, on lines of whole chunks. Each line is held in
// registers like a row of layer norm, but has one weight. A thread group takes a group, and its threads take the lines
// in order:
//
//     rank    0  1  2  3    4  5  6  7    8  9 10 11
//             |- line 0 -|  |- line 1 -|  |- line 2 -|
//
// If a group has several lines, each has a power of two of threads, so a pairwise sum over the threads is the group's
// tree. A batch norm's group is one line, with a run for each sample.
#pragma once

#include "cuda/divisor.h"
#include "cuda/kernels.h"

typedef struct channel_rows_job {
    norm_job norm;
    uint32_t groups, line_steps;
    fast_divisor channels, run_steps;

    int cluster_bits;
    int line_bits; // A line has 2^line_bits threads. A group's only line may have fewer.
    int part_bits; // 2^part_bits of them take a sum block, or in backward one of the line's parts of a weight's sums.
    int ahead;     // How many groups ahead to prefetch.
} channel_rows_job;

#ifdef __cplusplus
extern "C" {
#endif

const void *isobit_cuda_forward_channel_rows_kernel(isobit_type type); // For a vectorised variant.
const void *isobit_cuda_backward_channel_rows_kernel(variant v);

#ifdef __cplusplus
}
#endif

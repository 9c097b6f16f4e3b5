// What a worker knows of the panel that it is on, and the passes that take one kernel over the panel's tiles.
#pragma once

#include "cpu/norm/pairwise.h"
#include "cpu/norm/plan.h"

// What one thread needs to feed the kernels.
typedef struct thread_scratch {
    char *staging[NORM_OPERANDS], *widened[NORM_OPERANDS]; // In the tensor's type, and in f32.
    matrix spans;                                          // As in norm_tile.
    pairwise_sum line_sums;                                // Over a segment, for a tile's lines.
    sum_arrays lane_sums;
    float *weight, *bias; // A piece of the elementwise parameters, in f32.
    const void *weight_piece, *bias_piece;
    uint32_t *row_numbers; // As in norm_tile.
    int64_t piece;         // Which one, or −1.
} thread_scratch;

void isobit_lay_out_thread(const norm_plan *plan, arena *memory, thread_scratch *thread);

// Each array has an element for each of the panel's lines.
typedef struct panel {
    const norm_plan *plan;
    epsilon eps;
    int64_t sample;
    range lines;

    line_statistics statistics;
    float *weight, *bias; // Unless they are elementwise.
    float *mean_gradient, *mean_dy_xhat;
    float *largest;           // Of y's magnitudes, where each row gets a scale.
    float *segment_sums;      // [segments][2][width]. After a pass, the first is the whole lines'.
    pairwise_sum weight_sums; // Over the terms of a chunk.

    thread_scratch *thread; // The worker's own.
    char *helper_scratch;
} panel;

static inline sum_arrays line_sums(const panel *at) {
    return sums_at(at->segment_sums, sums_width(at->plan->panel_lines), 0);
}

typedef struct pass {
    norm_kernel *kernel;
    const operand *operand[NORM_OPERANDS]; // NULL where the kernel has none.
    bool unframed;
    bool only_measures; // It raises `largest`, and drops its result.
} pass;

// For a kernel that writes a tensor.
void isobit_write_pass(const panel *at, const pass *writing);

// For one that sums each line. `then` is optional: a pass that does not need the sums, and takes each tile while it is
// in cache.
void isobit_reduce_pass(const panel *at, const pass *reducing, const pass *then);

// For reduce_across_lines, which sets the next term of at->weight_sums.
void isobit_reduce_across_lines(const panel *at, const pass *reducing);

// Takes both steps of a pass in one loop, where that is possible. Returns how many of the first lines it has done.
int64_t isobit_pipeline_pass(const panel *at, pipeline_kernel *kernel, const pass *writing);

// The steps of the problem, on one panel.
void isobit_forward_panel(panel *at);
void isobit_backward_panel(panel *at);

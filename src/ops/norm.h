// The canonical problem behind all five norms.
//
// The axes of x fall into three sets. Within a sample, each *line* is a set of elements that all share statistics, and
// the *depth* counts along a line. Neighbouring lines may pool their statistics as a group.
//
//                  samples          lines            depth             a weight for each
//     layer, RMS   axes before      axes after       normalised axes   depth
//     group        batch            channels         space             line
//     batch        none             channels         batch and space   line
#pragma once

#include "core/view.h"

#include <isobit/norm.h>

typedef enum statistics_source {
    MEASURE_INPUT,
    READ_SAVED,   // From `statistics`.
    READ_RUNNING, // From `mean` and `variance`.
} statistics_source;

// Each tensor is NULL unless this call reads or writes it.
typedef struct norm_problem {
    axis_set sample_axes, line_axes, reduced_axes;
    int64_t samples, lines, depth;
    int64_t group_lines;
    bool elementwise; // Layer and RMS norm: weights vary with depth, and the residual comes first.
    bool centred;     // All but RMS norm.

    statistics_source source;
    bool fixed_statistics; // They do not depend on x, so no gradient flows through them.
    bool unbiased;
    double eps, momentum;
    isobit_activation activation;

    const isobit_tensor *x, *residual, *weight, *bias;
    const isobit_tensor *statistics, *mean, *variance; // Written, unless they are the source.
    const isobit_tensor *sum, *y, *moments;            // Forward's outputs.
    const isobit_tensor *dy, *dsum;                    // With dy, this is a backward pass.
    const isobit_tensor *dx, *dresidual, *dweight, *dbias;
    const isobit_tensor *sums; // Batch norm's gradient sums: read if `sums_given`, and otherwise written.
    bool sums_given;
} norm_problem;

// The rows of batch norm's exchanged moments follow those of the statistics. They hold the deviation because the
// variance could overflow.
enum { MOMENTS_DEVIATION = 2, MOMENTS_COUNT = 3 };
enum { SUMS_GRADIENT, SUMS_PROJECTION, SUMS_COUNT };

// Whether one of the depth axes is innermost in memory. Axes of one element count too, unless some longer axis is
// dense: a single row cut from a column-major batch must be summed as it is in that batch.
static inline bool reduces_innermost_axis(const norm_problem *p) {
    bool answer = false;
    int64_t least = INT64_MAX;
    for (int axis = p->x->rank - 1; axis >= 0; axis--) {
        const int64_t stride = iabs(imax(p->x->strides[axis], -MAX_SIZE));
        if (has_axis(p->sample_axes, axis) || stride == 0) continue;
        if (stride == 1 && p->x->shape[axis] > 1) return has_axis(p->reduced_axes, axis);
        if (stride >= least) continue;
        least = stride;
        answer = has_axis(p->reduced_axes, axis);
    }
    return answer;
}

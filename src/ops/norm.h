// The one problem behind all five norms.
//
// The axes of x fall into three sets. A *line* is the elements along the reduced axes, and has `length` of them. A
// *group* is some neighbouring lines of one sample, which share their statistics. Only group norm has several.
//
//                  samples          lines            reduced axes      a weight for each
//     layer, RMS   axes before      axes after       normalised axes   element of a line
//     group        batch            channels         space             line
//     batch        none             channels         batch and space   line
//
// With blocked channels the axis of lines counts blocks, and the last axis, which is in no set, goes through a block.
#pragma once

#include "core/check.h"
#include "core/plan.h"

#include <isobit/norm.h>

// Which public function was called. Beside forward and backward, these are the parts of a distributed batch norm.
typedef enum norm_pass {
    NORM_FORWARD,
    NORM_MOMENTS,
    NORM_MERGE,
    NORM_APPLY,
    NORM_BACKWARD,
    NORM_GRADIENT_SUMS,
    NORM_GRADIENT_APPLY,
} norm_pass;

// What a pass computes, in this order. A back end may fuse neighbouring steps.
typedef enum norm_step {
    NORM_ADD_RESIDUAL = 1,    // x + residual, rounded to x's type, takes the place of x. Only in layer and RMS norm.
    NORM_REDUCE = 2,          // Sums x and x² over each group, and finalises them to a mean and an rstd.
    NORM_NORMALISE = 4,       // y
    NORM_REDUCE_GRADIENT = 8, // Sums dy and dy·x̂, for the parameters' gradients and for the next step.
    NORM_INPUT_GRADIENT = 16, // dx and dresidual.
} norm_step;

typedef enum statistics_source {
    MEASURE_INPUT, // By NORM_REDUCE.
    READ_SAVED,    // From `statistics`.
    READ_RUNNING,  // From `mean` and `variance`.
} statistics_source;

typedef struct norm_problem {
    norm_pass pass;
    unsigned steps; // A set of norm_step.
    statistics_source source;

    axis_set sample_axes, line_axes, reduced_axes;
    int64_t samples, lines, length;
    int64_t group_lines;
    int block;             // The lines of a block, or 1.
    bool elementwise;      // Layer and RMS norm: each element of a line has its own weight.
    bool centred;          // All but RMS norm.
    bool fixed_statistics; // They do not depend on x, so no gradient flows through them.
    bool unbiased;
    double eps, momentum;
    isobit_activation activation;
    float x_scale, y_scale;

    // The steps' inputs and outputs. One that the pass does not use is NULL.
    const isobit_tensor *x, *residual, *weight, *bias;
    const isobit_tensor *statistics, *mean, *variance; // Written, unless they are the source.
    const isobit_tensor *sum, *y, *row_scales;
    const isobit_tensor *dy, *dsum, *dx, *dresidual, *dweight, *dbias;
    const isobit_tensor *moments, *sums; // What a distributed batch norm exchanges.
} norm_problem;

static inline bool is_backward(const norm_problem *p) { return p->pass >= NORM_BACKWARD; }

// Whether a tensor of x's shape has another type than x, or needs a scale.
static inline bool mixes_types(const norm_problem *p) {
    const isobit_tensor *other = is_backward(p) ? p->dy : p->y;
    return is_quantised(p->x->type) || (other && other->type != p->x->type);
}

// Whether one of the reduced axes is innermost in memory, so that lines are rows and not columns. Axes of one element
// count too, unless some longer axis is dense.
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

EXPORTED extern const operation isobit_norm_operation, isobit_norm_merge_operation;

typedef struct norm_arguments {
    isobit_norm_kind kind;
    norm_pass pass;
    const isobit_norm *norm;
    const isobit_tensor *x, *y;
    const isobit_norm_gradients *gradients;
    const isobit_tensor *exchanged; // The moments or the sums.
} norm_arguments;

// The caller's structs, completed with defaults. The problem points into them.
typedef struct norm_options {
    isobit_norm norm;
    isobit_norm_gradients gradients;
} norm_options;

isobit_status isobit_describe_norm(const checker *check, const norm_arguments *arguments, norm_options *options,
                                   norm_problem *problem);
isobit_status isobit_describe_norm_merge(const checker *check, const isobit_norm *given, const isobit_tensor *moments,
                                         isobit_norm *options, norm_problem *problem);

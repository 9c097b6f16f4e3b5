// The order of the norms' arithmetic, in the steps that a distributed batch norm makes public.
#pragma once

#include "order/sums.h"

// A tensor of x's shape is [samples, lines, length] here, in row-major order. Tables have one entry for each group.
typedef struct ordered_norm {
    int64_t samples, lines, length, group_lines;
    bool elementwise; // Layer and RMS norm: parameters go along the length. Otherwise each line has one.
    bool centred;
    bool fixed;                // The statistics are the running ones, and so do not depend on x.
    bool normalises_innermost; // Decides how an elementwise parameter's gradient is summed.
    isobit_norm options;       // For its numbers and its activation.
    const float *x;
    const float *weight, *bias, *residual; // Each may be NULL. This residual comes after the bias.
} ordered_norm;

static inline int64_t line_count(const ordered_norm *p) { return p->samples * p->lines; }
static inline int64_t group_count(const ordered_norm *p) { return line_count(p) / p->group_lines; }

// Where the passes over a group ended.
typedef struct measurement {
    frame frame;
    sum_pair means;
    float count;
} measurement;

// What one part of a distributed batch norm knows of a channel.
typedef struct moments {
    float mean, remainder, deviation, count;
} moments;

measurement *order_measure(fixture *t, const ordered_norm *p);
moments *order_moments(fixture *t, ordered_norm part);
measurement *order_merge(fixture *t, const ordered_norm *p, moments *const *parts, int part_count);

statistics *order_finalise(fixture *t, const ordered_norm *p, const measurement *measured);
statistics *order_running_statistics(fixture *t, const ordered_norm *p, const float *mean, const float *variance);
void order_update_running(const ordered_norm *p, const measurement *measured, float *mean, float *variance);

// x̂, and y before its activation.
typedef struct normalised {
    float *standardised, *linear, *y;
} normalised;

normalised order_normalise(fixture *t, const ordered_norm *p, const statistics *groups);

// g: dy taken back through the activation.
float *order_activation_gradient(fixture *t, const ordered_norm *p, normalised forward, const float *dy);

// For each line, the sums of g and of g·x̂. An elementwise weight is inside them.
sum_pair *order_gradient_sums(fixture *t, const ordered_norm *p, normalised forward, const float *g);

// `count` is the number of elements behind a group's sums.
float *order_input_gradient(fixture *t, const ordered_norm *p, const statistics *groups, normalised forward,
                            const float *g, const sum_pair *line_sums, float count);

// For each parameter, dbias as the sum of x and dweight as the sum of x·y.
sum_pair *order_parameter_gradients(fixture *t, const ordered_norm *p, normalised forward, const float *g,
                                    const sum_pair *line_sums);

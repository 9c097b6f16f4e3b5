// formulas/statistics.h, for many lines at once. Every array has an element for each line, and is padded to whole
// strips.
#pragma once

#include "cpu/kernels/table.h"
#include "formulas/statistics.h"

// Sums of a value, and of that value times another.
typedef struct sum_arrays {
    float *x, *xy;
} sum_arrays;

static inline sum_arrays sums_from(sum_arrays sums, int64_t first) {
    return (sum_arrays){sums.x + first, sums.xy + first};
}

// The lines of one group hold the same values.
typedef struct line_statistics {
    float *scale, *shift; // The frame that the line is measured in.
    float *mean, *remainder, *rstd;
    float *offset; // −remainder · rstd
} line_statistics;

static inline line_statistics statistics_from(const line_statistics *s, int64_t first) {
    return (line_statistics){s->scale + first,     s->shift + first, s->mean + first,
                             s->remainder + first, s->rstd + first,  s->offset + first};
}

// The sums of each line's whole group.
typedef struct measurement {
    sum_arrays sums;
    int64_t lines;
    float count;
    bool centred;
    epsilon eps;
} measurement;

typedef struct statistics_kernels {
    // Gives each line the pairwise total over its group, of each sum times its weight if there are weights.
    void (*sum_groups)(float *sums, const float *weights, int64_t lines, int64_t group_lines);

    // Leaves so many copies of an array's first `count` floats, one after another.
    void (*repeat)(float *array, int64_t count, int64_t copies);

    // Moves each line to a better frame if it has one, and returns whether any did.
    bool (*improve_frames)(const line_statistics *lines, const measurement *measured);

    // Sets the mean, remainder, rstd and offset.
    void (*finalise)(const line_statistics *lines, const measurement *measured);

    // Sets `spread` to the variances, or to the standard deviations.
    void (*find_spread)(float *spread, bool root, const line_statistics *lines, const measurement *measured);

    // Sets the rest from the mean and these variances.
    void (*take_given)(const line_statistics *lines, const float *variance, int64_t count, epsilon eps);

    // Gives every line the mean, rstd and offset of its group, from the mean, remainder and rstd of its first line.
    void (*take_saved)(const line_statistics *lines, int64_t count, int64_t group_lines);

    void (*update_running)(float *running, float keep, const float *measured, float momentum, int64_t count);

    // Sets the means, which may be the sums.
    void (*find_means)(sum_arrays means, const measurement *measured);
} statistics_kernels;

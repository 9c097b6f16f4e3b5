// The order in which the norms find their statistics.
#include "order/norm.h"

static epsilon epsilon_of(const ordered_norm *p) {
    const double root = sqrt(p->options.eps);
    return (epsilon){(float)p->options.eps, root == 0 ? 0 : (float)fmax(root, 0x1p-127)};
}

// A pass gives the means of d and d² in a frame.
typedef sum_pair pass_function(const void *group, frame f);

static measurement repeat_passes(const ordered_norm *p, pass_function *pass, const void *group, float shift,
                                 float count) {
    measurement found = {{1, shift}, .count = count};
    for (int passes = 1;; passes++) {
        found.means = pass(group, found.frame);
        const frame better = better_frame(found.frame, found.means, epsilon_of(p));
        if (passes == MAX_MEASUREMENTS || !frames_differ(better, found.frame)) return found;
        found.frame = better;
    }
}

typedef struct group_of_lines {
    const ordered_norm *norm;
    const float *x;
    float *d;            // Room for one line.
    sum_pair *line_sums; // Room for one group.
} group_of_lines;

static sum_pair pass_over_lines(const void *group, frame f) {
    const group_of_lines *g = group;
    const ordered_norm *p = g->norm;
    for (int64_t line = 0; line < p->group_lines; line++) {
        for (int64_t i = 0; i < p->length; i++) g->d[i] = in_frame(g->x[line * p->length + i], f);
        g->line_sums[line] = order_line_sum((terms){g->d, g->d, p->length, 1});
    }
    return means_of(order_pairwise(g->line_sums, p->group_lines), (float)(p->group_lines * p->length), p->centred);
}

static float first_shift(const ordered_norm *p, const float *x) {
    if (!p->centred || p->group_lines * p->length <= UNSAMPLED_GROUP) return 0;
    float sum = 0;
    for (int j = 0; j < GUESS_SAMPLES; j++) sum += x[j % p->group_lines * p->length + sample_position(j, p->length)];
    return -(sum / GUESS_SAMPLES);
}

measurement *order_measure(fixture *t, const ordered_norm *p) {
    const int64_t count = p->group_lines * p->length;
    measurement *measured = take_memory(t, group_count(p), sizeof *measured);
    group_of_lines group = {p, .d = take_floats(t, p->length), take_memory(t, p->group_lines, sizeof(sum_pair))};
    for (int64_t i = 0; i < group_count(p); i++) {
        group.x = p->x + i * count;
        measured[i] = repeat_passes(p, pass_over_lines, &group, first_shift(p, group.x), (float)count);
    }
    return measured;
}

moments *order_moments(fixture *t, ordered_norm part) {
    part.options.eps = 0;
    const measurement *measured = order_measure(t, &part);
    const statistics *found = order_finalise(t, &part, measured);
    moments *all = take_memory(t, part.lines, sizeof *all);
    for (int64_t i = 0; i < part.lines; i++)
        all[i] = (moments){found[i].mean, found[i].remainder, deviation_of(measured[i].frame, measured[i].means),
                           measured[i].count};
    return all;
}

typedef struct group_of_parts {
    moments *const *parts;
    int part_count;
    int64_t channel;
    float count;
} group_of_parts;

static sum_pair pass_over_parts(const void *group, frame f) {
    const group_of_parts *g = group;
    sum_pair means = {0, 0};
    for (int part = 0; part < g->part_count; part++) {
        const moments own = g->parts[part][g->channel];
        if (own.count > 0) means = add_moments(means, f, own.mean, own.remainder, own.deviation, own.count / g->count);
    }
    return means;
}

measurement *order_merge(fixture *t, const ordered_norm *p, moments *const *parts, int part_count) {
    measurement *measured = take_memory(t, p->lines, sizeof *measured);
    for (int64_t channel = 0; channel < p->lines; channel++) {
        group_of_parts group = {parts, part_count, channel, 0};
        for (int part = 0; part < part_count; part++) group.count += parts[part][channel].count;
        measured[channel] = repeat_passes(p, pass_over_parts, &group, 0, group.count);
    }
    return measured;
}

statistics *order_finalise(fixture *t, const ordered_norm *p, const measurement *measured) {
    statistics *groups = take_memory(t, group_count(p), sizeof *groups);
    for (int64_t i = 0; i < group_count(p); i++)
        groups[i] = finalise(measured[i].frame, measured[i].means, epsilon_of(p));
    return groups;
}

statistics *order_running_statistics(fixture *t, const ordered_norm *p, const float *mean, const float *variance) {
    statistics *groups = take_memory(t, p->lines, sizeof *groups);
    for (int64_t i = 0; i < p->lines; i++) groups[i] = given_statistics(mean[i], variance[i], epsilon_of(p));
    return groups;
}

void order_update_running(const ordered_norm *p, const measurement *measured, float *mean, float *variance) {
    const float momentum = (float)p->options.momentum, keep = (float)(1 - p->options.momentum);
    for (int64_t i = 0; i < p->lines; i++) {
        const measurement m = measured[i];
        if (m.count == 0) continue;
        mean[i] = update_running(mean[i], keep, finalise(m.frame, m.means, epsilon_of(p)).mean, momentum);
        variance[i] = update_running(variance[i], keep, variance_of(m.frame, m.means),
                                     momentum * bessel_factor(m.count, p->options.unbiased));
    }
}

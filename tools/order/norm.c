// The order of the norms' results and gradients, given their statistics.
#include "order/norm.h"
#include "formulas/activation.h"
#include "formulas/norm.h"

// `at` is the index of element `i` of a line.
#define EACH_ELEMENT(p)                                          \
    for (int64_t line = 0, at = 0; line < line_count(p); line++) \
        for (int64_t i = 0; i < (p)->length; i++, at++)

static float *new_tensor(fixture *t, const ordered_norm *p) { return take_floats(t, line_count(p) * p->length); }

static int64_t parameter_of(const ordered_norm *p, int64_t line, int64_t i) {
    return p->elementwise ? i : line % p->lines;
}

static float weight_of(const ordered_norm *p, int64_t line, int64_t i) {
    return p->weight ? p->weight[parameter_of(p, line, i)] : 1;
}

normalised order_normalise(fixture *t, const ordered_norm *p, const statistics *groups) {
    const normalised made = {new_tensor(t, p), new_tensor(t, p), new_tensor(t, p)};
    EACH_ELEMENT (p) {
        const statistics s = groups[line / p->group_lines];
        const float bias = p->bias ? p->bias[parameter_of(p, line, i)] : -0.0f;
        made.standardised[at] = standardise(p->x[at], s.mean, s.rstd, -s.remainder * s.rstd);
        made.linear[at] = vec_fma(made.standardised[at], weight_of(p, line, i), bias);
        if (p->residual) made.linear[at] += p->residual[at];
        made.y[at] = activate(p->options.activation, made.linear[at]);
    }
    return made;
}

float *order_activation_gradient(fixture *t, const ordered_norm *p, normalised forward, const float *dy) {
    float *g = new_tensor(t, p);
    EACH_ELEMENT (p) g[at] = dy[at] * activation_slope(p->options.activation, forward.linear[at], forward.y[at]);
    return g;
}

sum_pair *order_gradient_sums(fixture *t, const ordered_norm *p, normalised forward, const float *g) {
    float *summed = new_tensor(t, p);
    EACH_ELEMENT (p) summed[at] = p->elementwise ? g[at] * weight_of(p, line, i) : g[at];
    sum_pair *sums = take_memory(t, line_count(p), sizeof *sums);
    for (int64_t line = 0; line < line_count(p); line++)
        sums[line] =
            order_line_sum((terms){summed + line * p->length, forward.standardised + line * p->length, p->length, 1});
    return sums;
}

static sum_pair *group_means(fixture *t, const ordered_norm *p, const sum_pair *line_sums, float count) {
    sum_pair *weighted = take_memory(t, line_count(p), sizeof *weighted);
    for (int64_t line = 0; line < line_count(p); line++) {
        const float weight = p->elementwise ? 1 : weight_of(p, line, 0);
        weighted[line] = (sum_pair){line_sums[line].x * weight, line_sums[line].xy * weight};
    }
    sum_pair *means = take_memory(t, group_count(p), sizeof *means);
    for (int64_t group = 0; group < group_count(p); group++)
        means[group] = means_of(order_pairwise(weighted + group * p->group_lines, p->group_lines), count, p->centred);
    return means;
}

float *order_input_gradient(fixture *t, const ordered_norm *p, const statistics *groups, normalised forward,
                            const float *g, const sum_pair *line_sums, float count) {
    const sum_pair *means = group_means(t, p, line_sums, count);
    float *dx = new_tensor(t, p);
    EACH_ELEMENT (p) {
        const int64_t group = line / p->group_lines;
        const float weighted = g[at] * weight_of(p, line, i), rstd = groups[group].rstd;
        dx[at] = p->fixed
                     ? weighted * rstd
                     : standardise_gradient(weighted, forward.standardised[at], rstd, means[group].x, means[group].xy);
    }
    return dx;
}

// These three write the terms of one parameter's pairwise sum, and return how many there are.

static int64_t sums_of_samples(const ordered_norm *p, const sum_pair *line_sums, int64_t channel, sum_pair *parts) {
    for (int64_t sample = 0; sample < p->samples; sample++) parts[sample] = line_sums[sample * p->lines + channel];
    return p->samples;
}

static int64_t chains_of_rows(terms column, sum_pair *parts) {
    const int64_t count = div_up(column.count, NORM_CHAIN_ROWS);
    for (int64_t i = 0; i < count; i++) parts[i] = order_chain(block_of_terms(column, NORM_CHAIN_ROWS, i));
    return count;
}

static int64_t spans_of_samples(const ordered_norm *p, terms column, sum_pair *parts) {
    const int64_t spans = div_up(p->lines, SUM_SPAN);
    for (int64_t i = 0; i < p->samples * spans; i++)
        parts[i] = order_line_sum(block_of_terms(block_of_terms(column, p->lines, i / spans), SUM_SPAN, i % spans));
    return p->samples * spans;
}

sum_pair *order_parameter_gradients(fixture *t, const ordered_norm *p, normalised forward, const float *g,
                                    const sum_pair *line_sums) {
    const int64_t parameters = p->elementwise ? p->length : p->lines;
    sum_pair *gradients = take_memory(t, parameters, sizeof *gradients);
    sum_pair *parts = take_memory(t, line_count(p), sizeof *parts);
    for (int64_t i = 0; i < parameters && line_count(p) > 0; i++) {
        int64_t count;
        if (p->elementwise) {
            const terms column = {g + i, forward.standardised + i, line_count(p), p->length};
            count = p->normalises_innermost ? chains_of_rows(column, parts) : spans_of_samples(p, column, parts);
        } else {
            count = sums_of_samples(p, line_sums, i, parts);
        }
        gradients[i] = order_pairwise(parts, count);
    }
    return gradients;
}

#include "reference/norm.h"
#include "reference/activation.h"

typedef struct element {
    int64_t index, outer, middle, inner, group;
} element;

static void next_element(const norm_reference *r, element *e) {
    e->index++;
    e->group += r->groups_by_inner;
    if (++e->inner < r->inner) return;
    e->inner = 0;
    if (++e->middle == r->middle) {
        e->middle = 0;
        e->outer++;
    }
    e->group =
        e->outer * r->groups_by_outer + (r->middles_per_group < r->middle ? e->middle / r->middles_per_group : 0);
}

static int64_t count_of(const norm_reference *r) { return r->outer * r->middle * r->inner; }
static double group_size(const norm_reference *r) { return (double)count_of(r) / (double)r->groups; }
static double weight_of(const norm_reference *r, element e) { return r->weight ? r->weight[e.middle] : 1; }
static double deviation_of(const norm_reference *r, element e) { return sqrt(r->variance[e.group] + r->eps); }

static double standardised(const norm_reference *r, element e) {
    return (r->x[e.index] - r->mean[e.group]) / deviation_of(r, e);
}

#define EACH_ELEMENT(e) for (element e = {0}; e.index < count_of(r); next_element(r, &e))

static void measure(fixture *t, norm_reference *r) {
    r->mean = take_doubles(t, r->groups);
    r->variance = take_doubles(t, r->groups);
    if (count_of(r) == 0) return;
    EACH_ELEMENT (e) r->mean[e.group] += r->centred ? r->x[e.index] : 0;
    for (int64_t group = 0; group < r->groups; group++) r->mean[group] /= group_size(r);
    EACH_ELEMENT (e) r->variance[e.group] += (r->x[e.index] - r->mean[e.group]) * (r->x[e.index] - r->mean[e.group]);
    for (int64_t group = 0; group < r->groups; group++) r->variance[group] /= group_size(r);
}

void reference_norm(fixture *t, norm_reference *r) {
    if (!r->fixed) measure(t, r);
    r->linear = take_doubles(t, count_of(r));
    r->y = take_doubles(t, count_of(r));
    r->scales = take_doubles(t, count_of(r));
    EACH_ELEMENT (e) {
        const double standard = standardised(r, e), bias = r->bias ? r->bias[e.middle] : 0;
        const double residual = r->residual ? r->residual[e.index] : 0;
        r->linear[e.index] = standard * weight_of(r, e) + bias + residual;
        r->y[e.index] = reference_activation(r->activation, r->linear[e.index]);
        r->scales[e.index] = fabs(weight_of(r, e)) * fmax(1, fabs(standard)) + fabs(bias) + fabs(residual);
    }
}

static void add_term(summed *sum, int64_t index, double term) {
    sum->values[index] += term;
    sum->terms += isnan(term) ? 0 : term * term;
}

norm_reference_gradients reference_norm_backward(fixture *t, const norm_reference *r, const double *dy) {
    norm_reference_gradients d = {{take_doubles(t, count_of(r)), 0},
                                  {take_doubles(t, count_of(r)), 0},
                                  {take_doubles(t, r->middle), 0},
                                  {take_doubles(t, r->middle), 0}};
    double *mean = take_doubles(t, r->groups), *projection = take_doubles(t, r->groups);
    EACH_ELEMENT (e) {
        const double g = dy[e.index] * reference_slope(r->activation, r->linear[e.index]);
        d.linear.values[e.index] = g;
        add_term(&d.bias, e.middle, g);
        add_term(&d.weight, e.middle, g * standardised(r, e));
        add_term(&d.x, e.index, g * weight_of(r, e) / deviation_of(r, e));
        mean[e.group] += r->centred ? d.x.values[e.index] : 0;
        projection[e.group] += d.x.values[e.index] * standardised(r, e);
    }
    EACH_ELEMENT (e)
        if (!r->fixed)
            d.x.values[e.index] -= (mean[e.group] + standardised(r, e) * projection[e.group]) / group_size(r);
    d.x.terms = sqrt(d.x.terms);
    d.weight.terms = sqrt(d.weight.terms);
    d.bias.terms = sqrt(d.bias.terms);
    return d;
}

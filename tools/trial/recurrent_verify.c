// Comparing a network with the reference. Gradients are compared with its finite differences.
#include "trial/expect.h"
#include "trial/number.h"
#include "trial/recurrent.h"

static const double output_bound = 1e-5, int8_bound = 0.02, gradient_bound = 1e-4;

// What rounding the operands of products adds to a bound: a few roundings' worth.
static double operand_error(const network_trial *n) {
    const isobit_network_options *o = &n->recipe.options;
    if (!n->trial->device->driver->has_tensor_cores) return 0;
    return 8 * (o->precision == ISOBIT_BF16 ? 0x1p-8 : o->precision == ISOBIT_F16 || o->tf32 ? 0x1p-11 : 0);
}

typedef struct comparison {
    const network_trial *n;
    double *in[SIGNALS], *out[SIGNALS];
} comparison;

static bool is_compared(const network_recipe *c, int64_t sequence) {
    return !c->sampled || sequence == 0 || sequence == c->batch - 1;
}

static void run_reference(const comparison *with) {
    const network_trial *n = with->n;
    const network_recipe *c = &n->recipe;
    const network_reference r = {&c->options, c->weight_layout, n->weights, c->steps, c->batch, n->lengths};
    for (int64_t sequence = 0; sequence < c->batch; sequence++)
        if (is_compared(c, sequence))
            reference_sequence(n->trial, &r, sequence, (signals){with->in[SEQUENCE], with->in[HIDDEN], with->in[CELL]},
                               (signals){with->out[SEQUENCE], with->out[HIDDEN], with->out[CELL]});
}

// How much more the outputs, weighted by their gradients, come to now than they did in `before`.
static double gain(const comparison *with, double *const before[SIGNALS]) {
    double total = 0;
    for (int which = 0; which < SIGNALS; which++) {
        const array *gradient = with->n->dout[which];
        for (int64_t i = 0; gradient && i < gradient->count; i++)
            if (!isnan(gradient->values[i])) total += gradient->values[i] * (with->out[which][i] - before[which][i]);
    }
    return total;
}

// Along a random direction of ±1, the slope misses by about the norm of the gradient's error. So two runs of the
// reference test a whole tensor.
static void verify_gradient(const comparison *with, const char *name, double *values, const array *gradient) {
    if (!gradient) return;
    trial *t = with->n->trial;
    const network_recipe *c = &with->n->recipe;
    const double step = 0x1p-27;
    double *signs = take_doubles(t, gradient->count), claimed = 0, squares = 0, rounding = 0;
    for (int64_t i = 0; i < gradient->count; i++) {
        if (c->sampled && !is_compared(c, i / gradient->view.shape[2] % c->batch)) continue;
        signs[i] = mix(mix(t->hash, (uint64_t)i), 0) >> 63 ? 1 : -1;
        claimed += signs[i] * gradient->values[i];
        squares += gradient->values[i] * gradient->values[i];
        rounding += pow(rounding_of(gradient->view.type, gradient->values[i]), 2);
    }
    double *before[SIGNALS] = {0};
    for (int64_t i = 0; i < gradient->count; i++) values[i] -= step * signs[i];
    run_reference(with);
    for (int which = 0; which < SIGNALS && with->out[which]; which++) {
        const int64_t count = with->n->out[which]->count;
        before[which] = memcpy(take_doubles(t, count), with->out[which], (size_t)count * sizeof(double));
    }
    for (int64_t i = 0; i < gradient->count; i++) values[i] += 2 * step * signs[i];
    run_reference(with);
    for (int64_t i = 0; i < gradient->count; i++) values[i] -= step * signs[i];

    const double slope = gain(with, before) / (2 * step), miss = fabs(claimed - slope), difference_noise = 1e-6;
    EXPECT(t, miss <= (gradient_bound + operand_error(with->n)) * sqrt(squares) + 4 * sqrt(rounding) + difference_noise,
           "the gradient of %s, of norm %.3g, gives a slope of %.9g; expected %.9g", name, sqrt(squares), claimed,
           slope);
    if (squares > 0) t->error = fmax(t->error, miss / sqrt(squares));
}

static const char *const input_names[SIGNALS] = {"x", "the initial hidden state", "the initial cell"};
static const char *const output_names[SIGNALS] = {"y", "the final hidden state", "the final cell"};
static const char *const weight_names[WEIGHT_NAMES] = {"input",          "recurrent", "bias",
                                                       "recurrent_bias", "peephole",  "projection"};

static void verify_outputs(const comparison *with) {
    const network_trial *n = with->n;
    run_reference(with);
    for (int which = 0; which < SIGNALS && n->out[which]; which++) {
        const array *result = n->out[which];
        double *scales = take_doubles(n->trial, result->count);
        for (int64_t i = 0; i < result->count; i++) scales[i] = fmax(1, fabs(with->out[which][i]));
        // A few outputs near zero have no norm to speak of, so they are held to one of 0.15 an element.
        if (n->recipe.options.precision == ISOBIT_I8) {
            expect_overall(n->trial, output_names[which], result, with->out[which], 1.5 * sqrt((double)result->count),
                           int8_bound);
        } else {
            expect_each(n->trial, output_names[which], result, with->out[which], scales,
                        output_bound + operand_error(n));
        }
    }
}

void verify_network(const network_trial *n) {
    trial *t = n->trial;
    const int planes = n->dweights ? n->recipe.options.layers * directions_of(&n->recipe.options) : 0;
    comparison with = {.n = n};
    for (int which = 0; which < SIGNALS; which++) {
        with.in[which] = copy_of_values(t, n->in[which]);
        fetch(t, n->out[which]);
        fetch(t, n->din[which]);
        with.out[which] = copy_of_values(t, n->out[which]);
    }
    for (int plane = 0; plane < planes; plane++)
        for (int name = 0; name < WEIGHT_NAMES; name++) fetch(t, n->dweights[plane].of[name]);
    if (!needs_reference(t)) return;

    verify_outputs(&with);
    for (int which = 0; which < SIGNALS; which++)
        verify_gradient(&with, input_names[which], with.in[which], n->din[which]);
    for (int plane = 0; plane < planes && !n->recipe.sampled; plane++)
        for (int name = 0; name < WEIGHT_NAMES; name++)
            if (n->weights[plane].of[name])
                verify_gradient(&with, weight_names[name], n->weights[plane].of[name]->values,
                                n->dweights[plane].of[name]);
}

// Small inputs that broke other libraries' recurrent layers, with the right answers.
#include "check/check.h"
#include "fixture/expect.h"
#include "fixture/number.h"
#include "fixture/recurrent.h"
#include "formulas/cell_rules.h"
#include "reference/activation.h"

#include <inttypes.h>

static const double digits = 1e-6; // The answers are given to seven.

static network_config one_unit(isobit_cell cell, int64_t steps, int64_t batch) {
    return (network_config){isobit_network_defaults(cell, 1, 1), steps, batch, .bias = true, .initial = true};
}

// Weights and state are zero, and x is one.
static network_fixture *blank(fixture *t, network_config c) {
    network_fixture *n = set_up_network(t, c);
    for (int name = 0; name < WEIGHT_NAMES; name++)
        if (n->weights->of[name]) fill(t, n->weights->of[name], VALUES(0));
    for (int which = 0; which < SIGNALS && n->in[which]; which++) fill(t, n->in[which], VALUES(which == SEQUENCE));
    return n;
}

static array *output_of(network_fixture *n) {
    load_weights(n);
    return check_network(n)->out[SEQUENCE];
}

static void unwritten_padding(fixture *t, int index) {
    network_config c = one_unit(index, 4, 2);
    c.ragged = true;
    network_fixture *n = blank(t, c);
    fill(t, n->weights->of[BIAS], VALUES(1));
    memcpy(n->lengths, (int64_t[]){2, 0}, 2 * sizeof(int64_t));
    const double *y = output_of(n)->values;
    for (int i = 0; i < 8; i++) EXPECT(t, (y[i] != 0) == (i == 0 || i == 2), "y[%d] is %g", i, y[i]);
}

static void reverse_in_padding(fixture *t, int index) {
    (void)index;
    network_config c = one_unit(ISOBIT_RNN, 3, 1);
    c.options.direction = ISOBIT_REVERSE;
    c.ragged = true;
    network_fixture *n = blank(t, c);
    n->lengths[0] = 2;
    fill(t, n->weights->of[INPUT_MATRIX], VALUES(1));
    fill(t, n->weights->of[RECURRENT_MATRIX], VALUES(1));
    fill(t, n->in[SEQUENCE], VALUES(1, 1, 9));
    expect_values(t, "y", output_of(n), digits, VALUES(0.9426808, 0.7615942, 0));
}

static void no_bias(fixture *t, int index) {
    (void)index;
    network_config c = one_unit(ISOBIT_GRU, 3, 3);
    c.bias = false;
    network_fixture *n = blank(t, c);
    fill(t, n->weights->of[INPUT_MATRIX], VALUES(0, 0, 1));
    fill(t, n->weights->of[RECURRENT_MATRIX], VALUES(0, 0, 1));
    const double a = 0.3807971, b = 0.6057498, last = 0.7341056;
    expect_values(t, "y", output_of(n), digits, VALUES(a, a, a, b, b, b, last, last, last));
}

static void gru_variants(fixture *t, int index) {
    network_fixture *n = blank(t, one_unit(index ? ISOBIT_GRU_RESET_FIRST : ISOBIT_GRU, 1, 1));
    fill(t, n->weights->of[RECURRENT_BIAS], VALUES(0, 0, 1));
    expect_values(t, "y", output_of(n), digits, VALUES(index ? 0.3807971 : 0.2310586));
}

static void gate_order(fixture *t, int index) {
    network_config c = one_unit(ISOBIT_LSTM, 1, 1);
    c.weight_layout = index ? ISOBIT_LAYOUT_ONNX : ISOBIT_LAYOUT_TORCH;
    network_fixture *n = blank(t, c);
    fill(t, n->weights->of[BIAS], VALUES(1, 2, 3, 4, 0, 0, 0, 0));
    expect_values(t, "y", output_of(n), digits, VALUES(index ? 0.5491002 : 0.6103203));
}

static void what_clip_bounds(fixture *t, int index) {
    (void)index;
    network_config c = one_unit(ISOBIT_LSTM, 1, 1);
    c.options.clip = 0.5f;
    network_fixture *n = blank(t, c);
    fill(t, n->weights->of[BIAS], VALUES(1));
    fill(t, n->in[CELL], VALUES(10));
    expect_values(t, "y", output_of(n), digits, VALUES(0.6224566));
    expect_values(t, "the cell", n->out[CELL], digits, VALUES(6.5122424));
}

// Rows of five floats leave dy's start, and each row's, unaligned.
static void inputs_for_units(fixture *t, int index) {
    (void)index;
    check_network(set_up_network(
        t, (network_config){isobit_network_defaults(ISOBIT_GRU, 3, 5), 3, 3, .bias = true, .backward = true}));
}

// The activation of each x, through a layer of one unit that passes x on.
static const double *activated(fixture *t, isobit_activation f, const double *x, int64_t count) {
    network_config c = one_unit(ISOBIT_RNN, 1, count);
    c.options.activations[0][ISOBIT_CANDIDATE] = f;
    network_fixture *n = blank(t, c);
    fill(t, n->weights->of[INPUT_MATRIX], VALUES(1));
    fill(t, n->in[SEQUENCE], x, count);
    return output_of(n)->values;
}

static void expect_four_ulp(fixture *t, isobit_activation f, const double *x, int64_t count) {
    const double *y = activated(t, f, x, count);
    for (int64_t i = 0; i < count; i++) {
        const double exact = reference_activation(f, x[i]), ulp = ldexp(1, ilogb(fmax(fabs(exact), 0x1p-60)) - 23);
        const bool flushed = y[i] == 0 && fabs(exact) < 0x1p-60 + 4 * ulp;
        EXPECT(t, (flushed || fabs(y[i] - exact) <= 4 * ulp) && y[i] <= 1 && y[i] >= (f.kind == ISOBIT_TANH ? -1 : 0),
               "f(%.9g) is %.9g; expected %.9g, within 4 ulp", x[i], y[i], exact);
    }
}

static void saturated_gates(fixture *t, int index) {
    const isobit_activation f = {.kind = index ? ISOBIT_TANH : ISOBIT_SIGMOID};
    expect_four_ulp(t, f, VALUES(-18, 100, -100, INFINITY, -INFINITY, 0, 3e38, -3e38));
    if (index == 0) EXPECT(t, fabs(*activated(t, f, VALUES(-18)) / 1.522998e-8 - 1) < digits, "σ(−18) is off");
}

static void gate_accuracy(fixture *t, int index) {
    enum { COUNT = 2000 };
    double *x = take_doubles(t, COUNT);
    for (int i = 0; i < COUNT; i++) x[i] = (float)ldexp(draw_signed(t), i % 2 ? 6 - i / 2 % 8 : -(i % 64));
    expect_four_ulp(t, (isobit_activation){.kind = index ? ISOBIT_TANH : ISOBIT_SIGMOID}, x, COUNT);
}

// Sums u8 inputs times int8 weights in the static scheme, with every scale 1.
static void expect_exact_sums(fixture *t, const array *x, const array *weights, float shift) {
    const int64_t rows = x->view.shape[1], inputs = x->view.shape[2], units = weights->view.shape[0];
    network_config c = {isobit_network_defaults(ISOBIT_RNN, inputs, units), 1, .batch = rows};
    c.options.precision = ISOBIT_I8;
    c.options.static_scale = 1;
    c.options.static_shift = shift;
    c.options.activations[0][ISOBIT_CANDIDATE].kind = ISOBIT_IDENTITY;
    const network_fixture *n = set_up_network(t, c);
    isobit_weights integers = isobit_weights_defaults(ISOBIT_LAYOUT_TORCH);
    integers.input = weights->view;
    integers.recurrent = random_array(t, ISOBIT_I8, SHAPE(units, units), DENSE, 0, 127)->view;
    integers.input_scale = integers.recurrent_scale = random_array(t, ISOBIT_F32, SHAPE(1), DENSE, 1, 0)->view;
    CALL(t, isobit_network_load(t->context, n->network, 0, 0, &integers));
    CALL(t, isobit_network_run(t->context, n->network, NULL, &x->view, &n->out[SEQUENCE]->view));
    fetch(t, n->out[SEQUENCE]);

    double *sums = take_doubles(t, rows * units);
    for (int64_t i = 0; i < rows * units; i++)
        for (int64_t k = 0; k < inputs; k++)
            sums[i] += (x->values[i / units * inputs + k] - shift) * weights->values[i % units * inputs + k];
    expect_each(t, "y", n->out[SEQUENCE], sums, NULL, 0);
}

// The first is 255 · 127 twice over, which is 64770.
static void saturating_pairs(fixture *t, int index) {
    const int64_t inputs = index + 2, units = 7 * index + 1;
    const array *x = random_array(t, ISOBIT_U8, SHAPE(1, index + 1, inputs), DENSE, 255, index ? 255 : 0);
    const array *weights = random_array(t, ISOBIT_I8, SHAPE(units, inputs), DENSE, index ? 0 : 127, index ? 127 : 0);
    expect_exact_sums(t, x, weights, (float)(20 * index));
}

// The shift's part of the sum is far larger than what is left of it.
static void cancelling_shift(fixture *t, int index) {
    array *x = random_array(t, ISOBIT_U8, SHAPE(1, 1, 4099), DENSE, 255 * index, 0);
    x->values[0] = 1;
    store(t, x);
    expect_exact_sums(t, x, random_array(t, ISOBIT_I8, SHAPE(3, 4099), DENSE, 127, 0), 255.0f * (float)index);
}

static void infinite_integers(fixture *t, int index) {
    network_config c = one_unit(ISOBIT_RNN, 1, 3);
    c.options.precision = ISOBIT_I8;
    c.options.static_scale = (float)index;
    c.options.static_shift = 128.0f * (float)index;
    const network_fixture *n = blank(t, c);
    fill(t, n->weights->of[INPUT_MATRIX], VALUES(1));
    fill(t, n->in[SEQUENCE], VALUES(INFINITY, -INFINITY, 100));
    load_weights(n);
    CALL(t, run_network(n));
    fetch(t, n->out[SEQUENCE]);
    expect_values(t, "y", n->out[SEQUENCE], digits, VALUES(1, -1, 1));
}

// Under the static scheme, a u8 output is the f32 output quantised.
static void quantised_output(fixture *t, int index) {
    network_config c = {isobit_network_defaults(index, 5, 19), 3, 2, .bias = true};
    c.options.precision = ISOBIT_I8;
    c.options.static_scale = 120;
    c.options.static_shift = 128;
    network_fixture *n = set_up_network(t, c);
    double *expected = copy_of_values(t, output_of(n));
    for (int64_t i = 0; i < n->out[SEQUENCE]->count; i++)
        expected[i] = round_to(ISOBIT_U8, (float)(expected[i] * 120 + 128));
    n->out[SEQUENCE] = new_array(t, ISOBIT_U8, SHAPE(3, 2, 19), PADDED);
    CALL(t, run_network(n));
    fetch(t, n->out[SEQUENCE]);
    expect_same_bits(t, "y", n->out[SEQUENCE]->values, expected, n->out[SEQUENCE]->count);
}

// The cell keeps halving. It must reach zero without passing through the slow subnormals.
static void long_silence(fixture *t, int index) {
    (void)index;
    network_fixture *n = blank(t, one_unit(ISOBIT_LSTM, 200, 1));
    fill(t, n->in[CELL], VALUES(1));
    const array *y = output_of(n);
    for (int64_t step = 0; step < y->count; step++)
        EXPECT(t, y->values[step] == 0 || y->values[step] >= 0x1p-60, "y[%" PRId64 "] is %a", step, y->values[step]);
    expect_values(t, "the cell", n->out[CELL], 0, VALUES(0));
}

static void scale_values(fixture *t, array *a, int64_t first, int64_t stride, int64_t count, double factor) {
    for (int64_t i = 0; i < count; i++) a->values[first + i * stride] *= factor;
    store(t, a);
}

// One feature is far larger or smaller than the rest, and its weights make up for that. So is one unit's input.
static void uneven_features(fixture *t, int index) {
    enum { STEPS = 3, BATCH = 2, INPUTS = 12, UNITS = 24 };
    network_config c = {isobit_network_defaults(index % CELLS, INPUTS, UNITS), STEPS, BATCH, .bias = true};
    c.options.precision = ISOBIT_I8;
    network_fixture *n = set_up_network(t, c);
    array *weights = n->weights->of[INPUT_MATRIX];
    const double factor = (const double[]){1e3, 1e-3, 1e9}[index / CELLS];
    scale_values(t, n->in[SEQUENCE], 1, INPUTS, (int64_t)STEPS * BATCH, factor);
    scale_values(t, weights, 1, INPUTS, weights->count / INPUTS, 1 / factor);
    scale_values(t, weights, 0, 1, INPUTS, 1e4);
    output_of(n);
}

// Backward is linear, so scaling the loss by a power of two scales every gradient by just that.
static void small_loss(fixture *t, int index) {
    require_backward(t);
    const double factor = 0x1p-57;
    network_config c = {isobit_network_defaults(index % CELLS, 3, 5), 4, 2, .initial = true, .backward = true};
    c.options.layers = 2;
    c.options.projection = index == CELLS + ISOBIT_LSTM ? 4 : 0;
    const network_fixture *n = check_network(set_up_network(t, c));
    array *const results[] = {n->din[SEQUENCE], n->din[HIDDEN], n->dweights->of[RECURRENT_MATRIX]};
    double *expected[COUNT_OF(results)];
    for (int i = 0; i < COUNT_OF(results); i++) {
        expected[i] = copy_of_values(t, results[i]);
        for (int64_t k = 0; k < results[i]->count; k++) expected[i][k] *= factor;
    }
    for (int which = 0; which < SIGNALS && n->dout[which]; which++)
        scale_values(t, n->dout[which], 0, 1, n->dout[which]->count, factor);
    CALL(t, run_network_backward(n));
    for (int i = 0; i < COUNT_OF(results); i++) {
        fetch(t, results[i]);
        expect_same_bits(t, "a scaled gradient", results[i]->values, expected[i], results[i]->count);
    }
}

// Neither a tiny input nor a tiny weight may be flushed, since the other can be huge.
static void tiny_factor(fixture *t, int index) {
    network_config c = one_unit(ISOBIT_RNN, 1, 1);
    c.options.precision = index < 2 ? ISOBIT_F32 : ISOBIT_I8;
    network_fixture *n = blank(t, c);
    fill(t, n->weights->of[INPUT_MATRIX], VALUES(index % 2 ? 1e-19 : 1e19));
    fill(t, n->in[SEQUENCE], VALUES(index % 2 ? 1e19 : 1e-19));
    expect_values(t, "y", output_of(n), digits, VALUES(0.7615942));
}

// A subnormal x, state or weight counts as zero on every device, even if its partner is huge.
static void subnormal_operand(fixture *t, int index) {
    network_config c = one_unit(ISOBIT_RNN, 1, 1);
    c.options.unpacked = index & 4;
    network_fixture *n = blank(t, c);
    fill(t, n->weights->of[index & 2 ? RECURRENT_MATRIX : INPUT_MATRIX], VALUES(index & 1 ? 1e-39 : 1e38));
    fill(t, n->in[index & 2 ? HIDDEN : SEQUENCE], VALUES(index & 1 ? 1e38 : 1e-39));
    if (!c.options.unpacked) load_weights(n);
    CALL(t, run_network(n));
    fetch(t, n->out[SEQUENCE]);
    expect_values(t, "y", n->out[SEQUENCE], 0, VALUES(0));
}

// It saturates the gates. Splitting it into a high and a low part, as for tensor cores, would make a NaN.
static void infinite_state(fixture *t, int index) {
    const network_config c = {isobit_network_defaults(ISOBIT_LSTM, 64, index ? 256 : 20), 3, 2, .initial = true};
    network_fixture *n = set_up_network(t, c);
    n->in[HIDDEN]->values[3] = INFINITY;
    store(t, n->in[HIDDEN]);
    const array *y = check_network(n)->out[SEQUENCE];
    for (int64_t i = 0; i < y->count; i++) EXPECT(t, isfinite(y->values[i]), "y[%" PRId64 "] is %g", i, y->values[i]);
}

// A refused load leaves the weights that were there.
static void expect_refused_load(network_fixture *n, const isobit_weights *weights, const char *words) {
    expect_error(n->fixture, isobit_network_load(n->fixture->context, n->network, 0, 0, weights), ISOBIT_BAD_ARGUMENT,
                 words);
    check_network(n);
}

static void overflowing_weight(fixture *t, int index) {
    network_config c = {isobit_network_defaults(ISOBIT_LSTM, 3, 5), 2, 2, .bias = true};
    c.options.precision = index ? ISOBIT_BF16 : ISOBIT_F16;
    network_fixture *n = set_up_network(t, c);
    array *recurrent = random_array(t, ISOBIT_F32, SHAPE(20, 5), draw_arrangement(t), 0, 1);
    isobit_weights weights = describe_weights(n, n->weights);
    weights.recurrent = recurrent->view;
    recurrent->values[93] = index ? -3.4e38 : 7e4;
    store(t, recurrent);
    expect_refused_load(n, &weights,
                        index ? "weights.recurrent has the value -3.4e+38" : "weights.recurrent has the value 70000");
    recurrent->values[93] = index ? 0x1.fefffep127 : 0x1.ffdffep15; // The largest that round to a finite number.
    store(t, recurrent);
    CALL(t, isobit_network_load(t->context, n->network, 0, 0, &weights));
}

static void bad_scale(fixture *t, int index) {
    network_config c = {isobit_network_defaults(ISOBIT_GRU, 3, 20), 2, 2, .bias = true};
    c.options.precision = ISOBIT_I8;
    network_fixture *n = set_up_network(t, c);
    array *scales = random_array(t, ISOBIT_F32, SHAPE(60), DENSE, 100, 1);
    scales->values[41] = (const double[]){0, -1, INFINITY, NAN}[index];
    store(t, scales);
    isobit_weights weights = describe_weights(n, n->weights);
    weights.input_scale = scales->view;
    expect_refused_load(n, &weights, "weights.input_scale has the value");

    weights.unchecked = true;
    CALL(t, isobit_network_load(t->context, n->network, 0, 0, &weights));
    CALL(t, run_network(n));
    fetch(t, n->out[SEQUENCE]);
    EXPECT(t, isnan(n->out[SEQUENCE]->values[1]), "a bad scale that was not checked gave a number");
}

const test_case recurrent_traps[] = {
    {"recurrent gate accuracy", gate_accuracy, 2, false},
    {"recurrent int8 output", quantised_output, 4, false},
    {"recurrent trap: padding left unwritten", unwritten_padding, 4, false},
    {"recurrent trap: reverse from the padding", reverse_in_padding, 1, false},
    {"recurrent trap: no bias given", no_bias, 1, false},
    {"recurrent trap: GRU variants", gru_variants, 2, false},
    {"recurrent trap: gate order", gate_order, 2, false},
    {"recurrent trap: what clip bounds", what_clip_bounds, 1, false},
    {"recurrent trap: inputs taken for units", inputs_for_units, 1, false},
    {"recurrent trap: saturated gates", saturated_gates, 2, false},
    {"recurrent trap: saturating int8 pairs", saturating_pairs, 12, false},
    {"recurrent trap: a shift that cancels", cancelling_shift, 2, false},
    {"recurrent trap: infinities in int8", infinite_integers, 2, false},
    {"recurrent trap: subnormal slowdown", long_silence, 1, false},
    {"recurrent trap: uneven features in int8", uneven_features, 3 * CELLS, false},
    {"recurrent trap: a small loss", small_loss, CELLS + 2, false},
    {"recurrent trap: tiny times huge", tiny_factor, 4, false},
    {"recurrent trap: subnormal operands", subnormal_operand, 8, false},
    {"recurrent trap: an infinite state", infinite_state, 2, false},
    {"recurrent trap: a weight that overflows", overflowing_weight, 2, false},
    {"recurrent trap: a bad int8 scale", bad_scale, 4, false},
    {0},
};

// Small inputs that broke other libraries' norms, with the right answers.
#include "check/check.h"
#include "fixture/norm.h"

static const double digits = 2e-6; // The answers are given to seven or eight.

static norm_fixture *with_x(fixture *t, norm_config config, const double *values, int64_t count) {
    norm_fixture *n = set_up_norm(t, config);
    fill(t, n->x, values, count);
    if (n->dy) fill(t, n->dy, VALUES(1));
    return n;
}

static void cancelling_variance(fixture *t, int index) {
    if (index == 0) {
        norm_fixture *n = with_x(t, (norm_config){LAYER, .shape = SHAPE(4)}, VALUES(40000, 40001, 40002, 40003));
        expect_values(t, "y", check_norm(n)->y, digits, VALUES(-1.3416354, -0.4472118, 0.4472118, 1.3416354));
    } else {
        norm_fixture *n = with_x(t, (norm_config){LAYER, .shape = SHAPE(256)}, VALUES(1234));
        expect_values(t, "y", check_norm(n)->y, 0, VALUES(0));
    }
}

static void mean_folded_into_bias(fixture *t, int index) {
    (void)index;
    norm_fixture *n = with_x(t, (norm_config){LAYER, .shape = SHAPE(1), .weight = true, .bias = true}, VALUES(-3));
    fill(t, n->weight, VALUES(1e12));
    fill(t, n->bias, VALUES(-1));
    expect_values(t, "y", check_norm(n)->y, 0, VALUES(-1));
}

static void squares_overflow(fixture *t, int index) {
    norm_fixture *n = with_x(t, (norm_config){index ? RMS : LAYER, .shape = SHAPE(2)}, VALUES(1e30, -1e30));
    expect_values(t, "y", check_norm(n)->y, digits, VALUES(1, -1));
}

static void narrow_sums(fixture *t, int index) {
    const norm_config configs[] = {{INSTANCE, ISOBIT_F16, .shape = SHAPE(1, 1, 64, 64)},
                                   {BATCH, ISOBIT_BF16, SHAPE(1, 1, 2), .training = true}};
    const double x[][2] = {{300, -300}, {1.3046875, 0.87890625}};
    expect_values(t, "y", check_norm(with_x(t, configs[index], x[index], 2))->y, 0, VALUES(1, -1));
}

static void narrow_gradient_sums(fixture *t, int index) {
    (void)index;
    require_backward(t);
    const norm_config c = {
        RMS, ISOBIT_BF16, SHAPE(4096, 128), .weight = true, .narrow_parameters = true, .backward = true};
    expect_values(t, "dweight", check_norm(with_x(t, c, VALUES(1)))->dweight, 0, VALUES(4096));
}

static void padding_in_variance(fixture *t, int index) {
    (void)index;
    double x[17];
    for (int c = 0; c < COUNT_OF(x); c++) x[c] = 1000 + (c - 8) / 8.0;
    const double first = check_norm(with_x(t, (norm_config){LAYER, .shape = SHAPE(769)}, x, COUNT_OF(x)))->y->values[0];
    EXPECT(t, fabs(first / -1.6226833 - 1) <= digits, "y[0] is %.9g; expected -1.6226833", first);
}

// dx is what is left of terms 2500 times its size, so its bound is 1e-5 of those and no more.
static void aliasing(fixture *t, int index) {
    (void)index;
    require_backward(t);
    norm_fixture *n =
        with_x(t, (norm_config){RMS, .shape = SHAPE(4), .backward = true, .in_place = true}, VALUES(1, 0, 0, 0));
    fill(t, n->dy, VALUES(1, 0, 0, 0));
    n->norm.eps = 1e-4;
    expect_values(t, "dx", check_norm(n)->dx, 1e-3, VALUES(0.00079952, 0, 0, 0));
}

static void other_ranks(fixture *t, int index) {
    (void)index;
    require_backward(t);
    norm_fixture *n =
        set_up_norm(t, (norm_config){GROUP, .shape = SHAPE(2, 4, 3, 5), .groups = 2, .bias = true, .backward = true});
    fill(t, n->dy, VALUES(1));
    expect_values(t, "dbias", check_norm(n)->dbias, 0, VALUES(30));
    expect_each(t, "dx", n->dx, take_doubles(t, n->dx->count), NULL, 1e-6);
}

static void many_rows(fixture *t, int index) {
    (void)index;
    require_backward(t);
    const norm_config c = {LAYER,           .shape = SHAPE(100000, 8, 16), .axis = 1, .axis_count = 2, .bias = true,
                           .backward = true};
    norm_fixture *n = set_up_norm(t, c);
    fill(t, n->dy, VALUES(1));
    expect_values(t, "dbias", check_norm(n)->dbias, 0, VALUES(100000));
}

static void copy_bytes(const fixture *t, void *to, size_t to_offset, const void *from, size_t from_offset,
                       size_t bytes) {
    if (is_cpu(t->device)) {
        memcpy((char *)to + to_offset, (const char *)from + from_offset, bytes);
    } else {
        t->device->driver->copy(to, to_offset, from, from_offset, bytes);
    }
}

// Two rows 2³¹ elements apart, normalised in place.
static void distant_rows(fixture *t, int index) {
    enum { WIDTH = 45, ROW_BYTES = WIDTH * sizeof(float) };
    const uint64_t distance = sizeof(float) << (uint64_t)31;
    if (distance > SIZE_MAX / 2) end_test(t, SKIPPED, "the address space is too small");
    norm_fixture *n = check_norm(set_up_norm(t, (norm_config){index ? RMS : LAYER, .shape = SHAPE(2, WIDTH)}));
    const double *together = copy_of_values(t, n->y);
    char *far = take_on_device(t, distance + ROW_BYTES);

    const isobit_tensor rows = {far, 0, ISOBIT_F32, 2, {2, WIDTH}, {(int64_t)1 << 31, 1}};
    for (size_t row = 0; row < 2; row++)
        copy_bytes(t, far, row * distance, n->x->view.data, n->x->skipped + row * ROW_BYTES, ROW_BYTES);
    CALL(t, (index ? isobit_rms_norm : isobit_layer_norm)(t->context, NULL, &rows, &rows));
    for (size_t row = 0; row < 2; row++)
        copy_bytes(t, n->y->view.data, n->y->skipped + row * ROW_BYTES, far, row * distance, ROW_BYTES);
    fetch(t, n->y);
    expect_each(t, "y", n->y, together, NULL, 0);
}

static void far_tails(fixture *t, int index) {
    if (t->device->inexact) end_test(t, SKIPPED, "the root of so small an eps is subnormal");
    norm_fixture *n =
        set_up_norm(t, (norm_config){LAYER, ISOBIT_F32, SHAPE(2, 32 + index), .activation = ISOBIT_SILU, .bias = true});
    n->norm.eps = 1e-300;
    fill(t, n->x, VALUES(3));
    fill(t, n->bias, VALUES(-1e38));
    CALL(t, run_norm(n));
    fetch(t, n->y);
    for (int64_t i = 0; i < n->y->count; i++)
        EXPECT(t, fabs(n->y->values[i]) < 1e-30, "y is %g; expected 0", n->y->values[i]);
}

const test_case norm_traps[] = {
    {"norm trap: cancelling variance", cancelling_variance, 2, false},
    {"norm trap: mean folded into the bias", mean_folded_into_bias, 1, false},
    {"norm trap: squares overflow", squares_overflow, 2, false},
    {"norm trap: sums in 16 bits", narrow_sums, 2, false},
    {"norm trap: gradient sums in 16 bits", narrow_gradient_sums, 1, true},
    {"norm trap: padding in the variance", padding_in_variance, 1, false},
    {"norm trap: aliasing", aliasing, 1, false},
    {"norm trap: one rank tested", other_ranks, 1, false},
    {"norm trap: scratch sized for few rows", many_rows, 1, true},
    {"norm trap: 32-bit offsets", distant_rows, 2, true},
    {"norm trap: a tiny eps and a huge bias", far_tails, 2, false},
    {0},
};

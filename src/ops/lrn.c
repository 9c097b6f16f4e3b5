#include "ops/lrn.h"

#include <inttypes.h>
#include <math.h>

static isobit_status check_options(const isobit_lrn_options *options) {
    REQUIRE(options->window >= 1, "the window's size is %" PRId64 "; expected 1 or more", options->window);
    REQUIRE((unsigned)options->convention <= ISOBIT_LRN_TENSORFLOW,
            "convention is %d; expected an isobit_lrn_convention", (int)options->convention);
    REQUIRE(options->convention != ISOBIT_LRN_TENSORFLOW || options->window % 2 == 1,
            "the window's size is %" PRId64 "; expected an odd one, 2·radius + 1, for TensorFlow's convention",
            options->window);
    REQUIRE(isfinite(options->alpha), "alpha is %g; expected a finite number", options->alpha);
    REQUIRE(isfinite(options->beta), "beta is %g; expected a finite number", options->beta);
    REQUIRE(isfinite(options->k), "k is %g; expected a finite number", options->k);
    return ISOBIT_OK;
}

static isobit_status check_tensors(const checker *check, const lrn_problem *p) {
    const char *result_name = p->backward ? "dx" : "y";
    const argument arguments[] = {{"x", p->x, READ, 0}, {result_name, p->result, WRITTEN, 0}, {"dy", p->dy, READ, 0}};
    TRY(isobit_check_arguments(check, arguments, 2 + p->backward));
    TRY(isobit_check_floating("x", p->x));
    TRY(isobit_check_alike(result_name, p->result, p->x));
    return isobit_check_alike("dy", p->dy, p->x);
}

isobit_status isobit_describe_lrn(const checker *check, const isobit_lrn_options *given, lrn_problem *p) {
    REQUIRE(given, "options is NULL; expected isobit_lrn_defaults(window)");
    isobit_lrn_options options = isobit_lrn_defaults(0);
    TRY(isobit_read_options("options", given, &options));
    TRY(check_options(&options));
    TRY(check_tensors(check, p));
    TRY(isobit_check_channels(p->x, 2, options.blocked_channels, &p->block));
    p->channels = p->block > 1 ? options.blocked_channels : p->x->shape[1];

    const int64_t shorter = (options.window - 1) / 2, longer = options.window / 2;
    p->window_axes = options.within_channel ? axes_from(2, p->x->rank - 2 - (p->block > 1)) : axes_from(1, 1);
    p->before = options.convention == ISOBIT_LRN_TORCH ? longer : shorter;
    p->after = options.convention == ISOBIT_LRN_ONNX ? longer : shorter;
    p->divisor_side = options.convention == ISOBIT_LRN_TENSORFLOW ? 1 : options.window;
    p->alpha = options.alpha;
    p->beta = options.beta;
    p->k = options.k;
    return ISOBIT_OK;
}

static bool is_empty(const void *problem) { return element_count(((const lrn_problem *)problem)->x) == 0; }

static void retain(plan_storage *storage, void *problem) {
    lrn_problem *p = problem;
    p->x = isobit_retain_tensor(storage, p->x);
    p->dy = isobit_retain_tensor(storage, p->dy);
    p->result = isobit_retain_tensor(storage, p->result);
}

const operation isobit_lrn_operation = {"LRN", sizeof(lrn_problem), is_empty, retain};

#include "ops/lrn.h"
#include "core/check.h"
#include "core/context.h"

#include <inttypes.h>
#include <isobit/lrn.h>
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

// The arguments are x, the result, and dy if there is one.
static isobit_status respond(isobit_context *context, const isobit_lrn_options *given, const argument *arguments,
                             int count) {
    isobit_context stand_in;
    TRY(isobit_resolve_context(&context, &stand_in));
    REQUIRE(given, "options is NULL; expected isobit_lrn_defaults(window)");
    isobit_lrn_options options = isobit_lrn_defaults(0);
    TRY(isobit_read_options("options", given, &options));
    TRY(check_options(&options));

    const isobit_tensor *x = arguments[0].tensor;
    TRY(isobit_check_arguments(context, arguments, count));
    TRY(isobit_check_floating("x", x));
    TRY(isobit_check_rank("x", x, 2, 5));
    for (int other = 1; other < count; other++)
        TRY(isobit_check_alike(arguments[other].name, arguments[other].tensor, x));

    const int64_t shorter = (options.window - 1) / 2, longer = options.window / 2;
    const lrn_problem problem = {
        .window_axes = options.within_channel ? axes_from(2, x->rank - 2) : axes_from(1, 1),
        .before = options.convention == ISOBIT_LRN_TORCH ? longer : shorter,
        .after = options.convention == ISOBIT_LRN_ONNX ? longer : shorter,
        .divisor_side = options.convention == ISOBIT_LRN_TENSORFLOW ? 1 : options.window,
        .alpha = options.alpha,
        .beta = options.beta,
        .k = options.k,
        .x = x,
        .result = arguments[1].tensor,
        .dy = count > 2 ? arguments[2].tensor : NULL,
    };
    return element_count(x) ? isobit_execute(context, OPERATION_LRN, &problem) : ISOBIT_OK;
}

isobit_status isobit_lrn(isobit_context *context, const isobit_lrn_options *options, const isobit_tensor *x,
                         const isobit_tensor *y) {
    const argument arguments[] = {{"x", x, READ, 0}, {"y", y, WRITTEN, 0}};
    return respond(context, options, arguments, COUNT_OF(arguments));
}

isobit_status isobit_lrn_backward(isobit_context *context, const isobit_lrn_options *options, const isobit_tensor *x,
                                  const isobit_tensor *dy, const isobit_tensor *dx) {
    const argument arguments[] = {{"x", x, READ, 0}, {"dx", dx, WRITTEN, 0}, {"dy", dy, READ, 0}};
    return respond(context, options, arguments, COUNT_OF(arguments));
}

#include "ops/linear.h"
#include "api/call.h"

#include <stdlib.h>

static isobit_status describe_layer(call *c, const isobit_linear_options *given, isobit_linear_options *options,
                                    isobit_linear *linear) {
    TRY(isobit_open_call(c));
    return isobit_describe_linear_layer(c->checker.context, given, options, linear);
}

isobit_status isobit_linear_size(isobit_context *context, const isobit_linear_options *given, size_t *bytes) {
    isobit_linear_options options;
    isobit_linear linear;
    TRY(describe_layer(RUN(context), given, &options, &linear));
    return isobit_report_weights_size(&linear.weights, bytes);
}

static isobit_status fill_layer(call *c, const isobit_linear_options *given, isobit_linear *linear) {
    isobit_linear_options options;
    linear_pack_problem problem;
    TRY(describe_layer(c, given, &options, linear));
    REQUIRE(c->checker.pointers == POINTERS,
            "context is measuring scratch; expected the layer to be created before that");
    TRY(isobit_describe_linear_pack(&c->checker, linear, &options, &problem));
    TRY(isobit_allocate_weights(&linear->weights));
    return isobit_submit(c, &isobit_linear_pack_operation, &problem);
}

isobit_status isobit_linear_create(isobit_context *context, const isobit_linear_options *options,
                                   isobit_linear **linear) {
    REQUIRE(linear, "linear is NULL; expected somewhere to put the new layer");
    isobit_linear *made = malloc(sizeof *made);
    if (!made) return FAIL(ISOBIT_OUT_OF_MEMORY, "out of memory for a linear layer");
    made->weights.memory = NULL;
    const isobit_status status = fill_layer(RUN(context), options, made);
    if (status == ISOBIT_OK) {
        *linear = made;
    } else {
        isobit_linear_destroy(made);
    }
    return status;
}

void isobit_linear_destroy(isobit_linear *linear) {
    if (linear) isobit_release_weights(&linear->weights);
    free(linear);
}

static isobit_status run(call *c, const linear_problem *problem) {
    TRY(isobit_open_call(c));
    TRY(isobit_check_linear(&c->checker, problem));
    return isobit_submit(c, &isobit_linear_operation, problem);
}

isobit_status isobit_linear_run(isobit_context *context, const isobit_linear *linear, const isobit_tensor *x,
                                const isobit_tensor *y) {
    return run(RUN(context), &(linear_problem){linear, x, y});
}

isobit_status isobit_linear_plan(isobit_context *context, const isobit_linear *linear, const isobit_tensor *x,
                                 const isobit_tensor *y, isobit_plan **plan) {
    return run(PLAN(context, plan), &(linear_problem){linear, x, y});
}

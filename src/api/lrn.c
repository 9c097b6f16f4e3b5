#include "ops/lrn.h"
#include "api/call.h"

static isobit_status lrn(call *c, const isobit_lrn_options *options, lrn_problem *problem) {
    TRY(isobit_open_call(c));
    TRY(isobit_describe_lrn(&c->checker, options, problem));
    return isobit_submit(c, &isobit_lrn_operation, problem);
}

isobit_status isobit_lrn(isobit_context *context, const isobit_lrn_options *options, const isobit_tensor *x,
                         const isobit_tensor *y) {
    return lrn(RUN(context), options, &(lrn_problem){.x = x, .result = y});
}

isobit_status isobit_lrn_plan(isobit_context *context, const isobit_lrn_options *options, const isobit_tensor *x,
                              const isobit_tensor *y, isobit_plan **plan) {
    return lrn(PLAN(context, plan), options, &(lrn_problem){.x = x, .result = y});
}

isobit_status isobit_lrn_backward(isobit_context *context, const isobit_lrn_options *options, const isobit_tensor *x,
                                  const isobit_tensor *dy, const isobit_tensor *dx) {
    return lrn(RUN(context), options, &(lrn_problem){.backward = true, .x = x, .dy = dy, .result = dx});
}

isobit_status isobit_lrn_backward_plan(isobit_context *context, const isobit_lrn_options *options,
                                       const isobit_tensor *x, const isobit_tensor *dy, const isobit_tensor *dx,
                                       isobit_plan **plan) {
    return lrn(PLAN(context, plan), options, &(lrn_problem){.backward = true, .x = x, .dy = dy, .result = dx});
}

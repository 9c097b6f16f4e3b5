#include "ops/norm.h"
#include "api/call.h"

static isobit_status normalise(call *c, norm_arguments arguments) {
    norm_options options;
    norm_problem problem;
    TRY(isobit_open_call(c));
    TRY(isobit_describe_norm(&c->checker, &arguments, &options, &problem));
    return isobit_submit(c, &isobit_norm_operation, &problem);
}

isobit_status isobit_norm_plan(isobit_context *context, isobit_norm_kind kind, const isobit_norm *norm,
                               const isobit_tensor *x, const isobit_tensor *y, isobit_plan **plan) {
    return normalise(PLAN(context, plan), (norm_arguments){kind, NORM_FORWARD, norm, x, .y = y});
}

isobit_status isobit_norm_backward_plan(isobit_context *context, isobit_norm_kind kind, const isobit_norm *norm,
                                        const isobit_tensor *x, const isobit_norm_gradients *gradients,
                                        isobit_plan **plan) {
    return normalise(PLAN(context, plan), (norm_arguments){kind, NORM_BACKWARD, norm, x, .gradients = gradients});
}

isobit_status isobit_layer_norm(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                                const isobit_tensor *y) {
    return normalise(RUN(context), (norm_arguments){ISOBIT_LAYER_NORM, NORM_FORWARD, norm, x, .y = y});
}

isobit_status isobit_layer_norm_backward(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                                         const isobit_norm_gradients *gradients) {
    return normalise(RUN(context), (norm_arguments){ISOBIT_LAYER_NORM, NORM_BACKWARD, norm, x, .gradients = gradients});
}

isobit_status isobit_rms_norm(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                              const isobit_tensor *y) {
    return normalise(RUN(context), (norm_arguments){ISOBIT_RMS_NORM, NORM_FORWARD, norm, x, .y = y});
}

isobit_status isobit_rms_norm_backward(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                                       const isobit_norm_gradients *gradients) {
    return normalise(RUN(context), (norm_arguments){ISOBIT_RMS_NORM, NORM_BACKWARD, norm, x, .gradients = gradients});
}

isobit_status isobit_group_norm(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                                const isobit_tensor *y) {
    return normalise(RUN(context), (norm_arguments){ISOBIT_GROUP_NORM, NORM_FORWARD, norm, x, .y = y});
}

isobit_status isobit_group_norm_backward(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                                         const isobit_norm_gradients *gradients) {
    return normalise(RUN(context), (norm_arguments){ISOBIT_GROUP_NORM, NORM_BACKWARD, norm, x, .gradients = gradients});
}

isobit_status isobit_instance_norm(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                                   const isobit_tensor *y) {
    return normalise(RUN(context), (norm_arguments){ISOBIT_INSTANCE_NORM, NORM_FORWARD, norm, x, .y = y});
}

isobit_status isobit_instance_norm_backward(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                                            const isobit_norm_gradients *gradients) {
    return normalise(RUN(context),
                     (norm_arguments){ISOBIT_INSTANCE_NORM, NORM_BACKWARD, norm, x, .gradients = gradients});
}

isobit_status isobit_batch_norm(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                                const isobit_tensor *y) {
    return normalise(RUN(context), (norm_arguments){ISOBIT_BATCH_NORM, NORM_FORWARD, norm, x, .y = y});
}

isobit_status isobit_batch_norm_backward(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                                         const isobit_norm_gradients *gradients) {
    return normalise(RUN(context), (norm_arguments){ISOBIT_BATCH_NORM, NORM_BACKWARD, norm, x, .gradients = gradients});
}

isobit_status isobit_batch_norm_moments(isobit_context *context, const isobit_tensor *x, const isobit_tensor *moments) {
    return normalise(RUN(context), (norm_arguments){ISOBIT_BATCH_NORM, NORM_MOMENTS, .x = x, .exchanged = moments});
}

isobit_status isobit_batch_norm_apply(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                                      const isobit_tensor *y) {
    return normalise(RUN(context), (norm_arguments){ISOBIT_BATCH_NORM, NORM_APPLY, norm, x, .y = y});
}

isobit_status isobit_batch_norm_gradient_sums(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                                              const isobit_norm_gradients *gradients, const isobit_tensor *sums) {
    return normalise(RUN(context), (norm_arguments){ISOBIT_BATCH_NORM, NORM_GRADIENT_SUMS, norm, x,
                                                    .gradients = gradients, .exchanged = sums});
}

isobit_status isobit_batch_norm_gradient_apply(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                                               const isobit_norm_gradients *gradients, const isobit_tensor *sums) {
    return normalise(RUN(context), (norm_arguments){ISOBIT_BATCH_NORM, NORM_GRADIENT_APPLY, norm, x,
                                                    .gradients = gradients, .exchanged = sums});
}

isobit_status isobit_batch_norm_merge(isobit_context *context, const isobit_norm *norm, const isobit_tensor *moments) {
    call *c = RUN(context);
    isobit_norm options;
    norm_problem problem;
    TRY(isobit_open_call(c));
    TRY(isobit_describe_norm_merge(&c->checker, norm, moments, &options, &problem));
    return isobit_submit(c, &isobit_norm_merge_operation, &problem);
}

// A linear layer is a plain RNN without feedback, whose steps are the rows of x.
#include "core/context.h"
#include "ops/recurrent/stack.h"

#include <isobit/linear.h>

struct isobit_linear {
    isobit_network network;
};

static isobit_status plan_linear(isobit_context *context, const isobit_linear_options *given,
                                 isobit_linear_options *options, isobit_network *plan) {
    REQUIRE(given, "options is NULL; expected isobit_linear_defaults(weight)");
    *options = isobit_linear_defaults((isobit_tensor){0});
    TRY(isobit_read_options("options", given, options));
    REQUIRE(is_given(&options->weight), "weight is missing; expected a tensor");
    TRY(isobit_check_rank("weight", &options->weight, 2, 2));
    isobit_network_options network =
        isobit_network_defaults(ISOBIT_RNN, options->weight.shape[1], options->weight.shape[0]);
    network.precision = options->precision;
    network.activations[0][ISOBIT_CANDIDATE] = options->activation;
    return isobit_plan_network(context, &network, false, plan);
}

isobit_status isobit_linear_size(isobit_context *context, const isobit_linear_options *given, size_t *bytes) {
    isobit_linear_options options;
    isobit_network plan;
    TRY(plan_linear(context, given, &options, &plan));
    return isobit_planned_size(&plan, bytes);
}

static isobit_status check_weights(const isobit_context *context, const isobit_linear_options *o) {
    const argument arguments[] = {
        {"weight", &o->weight, READ, 0}, {"bias", &o->bias, OPTIONAL, 0}, {"scale", &o->scale, OPTIONAL, 0}};
    REQUIRE(!context->measuring, "context is measuring scratch; expected the layer to be created before that");
    TRY(isobit_check_arguments(context, arguments, COUNT_OF(arguments)));
    TRY(isobit_check_matrix("weight", &o->weight, "scale", &o->scale, o->weight.shape[0], o->precision));
    TRY(isobit_check_floating("bias", &o->bias));
    return CHECK_SHAPE("bias", &o->bias, o->weight.shape[0]);
}

isobit_status isobit_linear_create(isobit_context *context, const isobit_linear_options *given,
                                   isobit_linear **linear) {
    isobit_context stand_in;
    isobit_linear_options options;
    isobit_network plan, *network;
    REQUIRE(linear, "linear is NULL; expected somewhere to put the new layer");
    TRY(isobit_resolve_context(&context, &stand_in));
    TRY(plan_linear(context, given, &options, &plan));
    TRY(check_weights(context, &options));
    TRY(isobit_build_network(&plan, &network));

    const scaled_matrix matrix = {options.weight, isobit_scales_of(&options.scale, (range){0, plan.first.units})};
    const layer_weights weights = {.input = {matrix}, .bias = {options.bias}};
    pack_problem problem = {&network->first, &weights, .packed = packed_weights(network, 0, 0)};
    isobit_check_when_packing(&problem, "weight", "scale", weights.input, 1);
    const isobit_status status = isobit_execute(context, OPERATION_PACK, &problem);
    if (status == ISOBIT_OK) {
        *linear = (isobit_linear *)network;
    } else {
        isobit_network_destroy(network);
    }
    return status;
}

void isobit_linear_destroy(isobit_linear *linear) { isobit_network_destroy((isobit_network *)linear); }

// [steps, batch, features], with axes of one element put in before the last as needed. Scratch grows with the batch
// and not with the steps, so the longer axis stands for those.
static isobit_tensor as_sequences(const isobit_tensor *tensor) {
    isobit_tensor view = {tensor->data, tensor->offset, tensor->type, 3, {1, 1, 1}, {0}};
    for (int axis = 0; axis < tensor->rank; axis++) {
        const int place = axis == tensor->rank - 1 ? 2 : axis;
        view.shape[place] = tensor->shape[axis];
        view.strides[place] = tensor->strides[axis];
    }
    return view.shape[1] > view.shape[0] ? isobit_move_axis(view, 1, 0) : view;
}

static isobit_status check_rows(const char *name, const isobit_tensor *tensor, const isobit_tensor *x,
                                int64_t features) {
    isobit_tensor expected = *x;
    expected.shape[x->rank - 1] = features;
    TRY(isobit_check_floating(name, tensor));
    return isobit_check_shape(name, tensor, x->rank, expected.shape);
}

isobit_status isobit_linear_run(isobit_context *context, const isobit_linear *linear, const isobit_tensor *x,
                                const isobit_tensor *y) {
    isobit_context stand_in;
    const isobit_network *network = (const isobit_network *)linear;
    const argument arguments[] = {{"x", x, READ, 0}, {"y", y, WRITTEN, 0}};
    TRY(isobit_resolve_context(&context, &stand_in));
    TRY(isobit_check_network(context, network));
    TRY(isobit_check_arguments(context, arguments, COUNT_OF(arguments)));
    TRY(isobit_check_rank("x", x, 1, 3));
    TRY(check_rows("x", x, x, network->first.inputs));
    TRY(check_rows("y", y, x, network->first.units));
    const isobit_run run = isobit_run_defaults();
    const isobit_tensor inputs = as_sequences(x), outputs = as_sequences(y);
    return isobit_run_stack(context, &(stack_call){network, &run, &inputs, &outputs, NULL});
}

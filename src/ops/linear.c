#include "ops/linear.h"
#include "ops/activation.h"

isobit_status isobit_describe_linear_layer(const isobit_context *context, const isobit_linear_options *given,
                                           isobit_linear_options *options, isobit_linear *linear) {
    REQUIRE(given, "options is NULL; expected isobit_linear_defaults(weight)");
    *options = isobit_linear_defaults((isobit_tensor){0});
    TRY(isobit_read_options("options", given, options));
    REQUIRE(is_given(&options->weight), "weight is missing; expected a tensor");
    TRY(isobit_check_rank("weight", &options->weight, 2, 2));
    TRY(isobit_check_precision(options->precision));
    TRY(isobit_check_activation("activation", options->activation, IN_EPILOGUES));
    TRY(isobit_check_static_scale(options->precision, options->static_scale, options->static_shift));
    const linear_spec spec = {options->precision,       options->weight.shape[1],
                              options->weight.shape[0], options->activation,
                              options->static_scale,    options->static_scale != 0 ? options->static_shift : 0};
    TRY(isobit_check_count("inputs", spec.inputs, 0, isobit_max_features(spec.precision)));
    TRY(isobit_check_count("outputs", spec.outputs, 1, isobit_max_features(ISOBIT_F32)));

    int64_t bytes;
    TRY(isobit_packed_size(context, &isobit_linear_pack_operation, &spec, &bytes));
    *linear = (isobit_linear){isobit_unallocated_weights(context, bytes), spec};
    return ISOBIT_OK;
}

isobit_status isobit_describe_linear_pack(const checker *check, const isobit_linear *linear,
                                          const isobit_linear_options *o, linear_pack_problem *problem) {
    const int64_t outputs = linear->spec.outputs;
    const argument arguments[] = {
        {"weight", &o->weight, READ, 0}, {"bias", &o->bias, OPTIONAL, 0}, {"scale", &o->scale, OPTIONAL, 0}};
    TRY(isobit_check_arguments(check, arguments, COUNT_OF(arguments)));
    TRY(isobit_check_matrix("weight", &o->weight, "scale", &o->scale, outputs, o->precision));
    TRY(isobit_check_floating("bias", &o->bias));
    TRY(CHECK_SHAPE("bias", &o->bias, outputs));

    *problem = (linear_pack_problem){
        linear, {o->weight, isobit_scales_of(&o->scale, (range){0, outputs})}, &o->bias, {.precision = o->precision}};
    isobit_add_value_checks(&problem->checks, "weight", "scale", &problem->weight, 1);
    return ISOBIT_OK;
}

isobit_status isobit_check_linear(const checker *check, const linear_problem *p) {
    REQUIRE(p->linear, "linear is NULL; expected one from isobit_linear_create");
    TRY(isobit_check_device(check->context, &p->linear->weights));
    const argument arguments[] = {{"x", p->x, READ, 0}, {"y", p->y, WRITTEN, 0}};
    TRY(isobit_check_arguments(check, arguments, COUNT_OF(arguments)));
    TRY(isobit_check_rank("x", p->x, 1, ISOBIT_MAX_RANK));
    TRY(isobit_check_values_type("x", p->x, p->linear->spec.static_scale != 0));
    TRY(isobit_check_floating("y", p->y));
    TRY(isobit_check_rows("x", p->x, p->x, p->linear->spec.inputs));
    return isobit_check_rows("y", p->y, p->x, p->linear->spec.outputs);
}

static bool is_empty(const void *problem) { return element_count(((const linear_problem *)problem)->y) == 0; }

static void retain(plan_storage *storage, void *problem) {
    linear_problem *p = problem;
    p->x = isobit_retain_tensor(storage, p->x);
    p->y = isobit_retain_tensor(storage, p->y);
}

const operation isobit_linear_pack_operation = {.name = "linear layers"};
const operation isobit_linear_operation = {"linear layers", sizeof(linear_problem), is_empty, retain};

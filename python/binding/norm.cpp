// The five norms, and LRN.
#include "call.h"
#include "options.h"

namespace {

const struct Kind {
    decltype(&isobit_layer_norm) forward;
    decltype(&isobit_layer_norm_backward) backward;
} kinds[] = {
    {isobit_layer_norm, isobit_layer_norm_backward}, {isobit_rms_norm, isobit_rms_norm_backward},
    {isobit_group_norm, isobit_group_norm_backward}, {isobit_instance_norm, isobit_instance_norm_backward},
    {isobit_batch_norm, isobit_batch_norm_backward},
};

// From a tuple of the members of isobit_norm_gradients.
isobit_norm_gradients view_gradients(Call &call, const nb::tuple &given) {
    if (given.size() != 6) fail(PyExc_ValueError, "gradients has %zu members; expected 6", given.size());
    isobit_norm_gradients gradients = isobit_norm_gradients_defaults();
    gradients.y = call.input("the gradient of y", given[0]).view;
    gradients.sum = call.optional_input("the gradient of the sum", given[1]);
    gradients.x = call.optional_output("the gradient of x", given[2]);
    gradients.residual = call.optional_output("the gradient of residual", given[3]);
    gradients.weight = call.optional_output("the gradient of weight", given[4]);
    gradients.bias = call.optional_output("the gradient of bias", given[5]);
    return gradients;
}

struct Norm {
    const Kind *kind;
    isobit_norm options = isobit_norm_defaults();
    nb::object weight, bias, residual, sum, mean, variance, statistics;

    // isobit_norm, for one call.
    isobit_norm view(Call &call) const {
        isobit_norm norm = options;
        norm.weight = call.optional_input("weight", weight);
        norm.bias = call.optional_input("bias", bias);
        norm.residual = call.optional_input("residual", residual);
        norm.sum = call.optional_output("sum", sum);
        const auto running = options.training ? &Call::optional_output : &Call::optional_input;
        norm.mean = (call.*running)("mean", mean);
        norm.variance = (call.*running)("var", variance);
        norm.statistics = call.optional_output("statistics", statistics);
        return norm;
    }

    nb::object produce(decltype(Kind::forward) function, nb::handle given, nb::handle out, nb::handle type) const {
        Call call;
        const Array x = call.input("x", given);
        const isobit_norm norm = view(call);
        const Array y = call.result(out, x, type.is_none() ? x.type : to_precision(type));
        call.run([&](isobit_context *context) { return function(context, &norm, &x.view, &y.view); });
        return y.object;
    }

    template <typename Function>
    void differentiate(Function function, nb::handle given, const nb::tuple &members, nb::handle exchanged) const {
        Call call;
        const isobit_tensor x = call.input("x", given).view, sums = call.optional_output("sums", exchanged);
        const isobit_norm norm = view(call);
        const isobit_norm_gradients gradients = view_gradients(call, members);
        call.run([&](isobit_context *context) { return function(context, &norm, &x, &gradients, &sums); });
    }

    nb::object forward(nb::handle x, nb::handle out, nb::handle type) const {
        return produce(kind->forward, x, out, type);
    }

    void backward(nb::handle x, const nb::tuple &gradients) const {
        const auto whole = [&](auto context, auto norm, auto input, auto members, auto) {
            return kind->backward(context, norm, input, members);
        };
        differentiate(whole, x, gradients, nb::none());
    }

    void merge(nb::handle given) const {
        Call call;
        const isobit_tensor moments = call.input("moments", given).view;
        const isobit_norm norm = view(call);
        call.run([&](isobit_context *context) { return isobit_batch_norm_merge(context, &norm, &moments); });
    }

    nb::object apply(nb::handle x) const { return produce(isobit_batch_norm_apply, x, nb::none(), nb::none()); }

    void gradient_sums(nb::handle x, const nb::tuple &gradients, nb::handle sums) const {
        differentiate(isobit_batch_norm_gradient_sums, x, gradients, sums);
    }

    void gradient_apply(nb::handle x, const nb::tuple &gradients, nb::handle sums) const {
        differentiate(isobit_batch_norm_gradient_apply, x, gradients, sums);
    }
};

void make_norm(Norm *place, nb::handle kind, nb::object weight, nb::object bias, nb::object residual, nb::handle eps,
               nb::handle activation, nb::handle axis, int axis_count, nb::handle groups, nb::object sum,
               nb::object statistics, nb::object mean, nb::object variance, bool training, nb::handle momentum,
               bool unbiased) {
    isobit_norm options = isobit_norm_defaults();
    options.eps = to_number("eps", eps);
    options.activation = to_activation(activation);
    options.axis = to_small_integer("axis", axis);
    options.axis_count = axis_count;
    options.groups = to_integer("groups", groups);
    options.training = training;
    options.momentum = to_number("momentum", momentum);
    options.unbiased = unbiased;
    const Kind *chosen = &kinds[choose("kind", kind, {"layer", "rms", "group", "instance", "batch"})];
    new (place) Norm{chosen, options, weight, bias, residual, sum, mean, variance, statistics};
}

void batch_moments(nb::handle given, nb::handle out) {
    Call call;
    const isobit_tensor x = call.input("x", given).view, moments = call.optional_output("moments", out);
    call.run([&](isobit_context *context) { return isobit_batch_norm_moments(context, &x, &moments); });
}

struct LRN {
    isobit_lrn_options options;

    LRN(nb::handle size, nb::handle alpha, nb::handle beta, nb::handle k, bool within_channel, nb::handle convention)
        : options(isobit_lrn_defaults(to_integer("size", size))) {
        options.alpha = to_number("alpha", alpha);
        options.beta = to_number("beta", beta);
        options.k = to_number("k", k);
        options.within_channel = within_channel;
        options.convention =
            isobit_lrn_convention(choose("convention", convention, {"onnx", "torch", "onednn", "tensorflow"}));
    }

    nb::object forward(nb::handle given, nb::handle out) const {
        Call call;
        const Array x = call.input("x", given), y = call.result(out, x, x.type);
        call.run([&](isobit_context *context) { return isobit_lrn(context, &options, &x.view, &y.view); });
        return y.object;
    }

    nb::object backward(nb::handle given, nb::handle gradient, nb::handle out) const {
        Call call;
        const Array x = call.input("x", given), dy = call.input("dy", gradient), dx = call.result(out, x, x.type);
        call.run([&](isobit_context *context) {
            return isobit_lrn_backward(context, &options, &x.view, &dy.view, &dx.view);
        });
        return dx.object;
    }
};

} // namespace

void bind_norms(nb::module_ &module) {
    const isobit_norm usual = isobit_norm_defaults();
    nb::class_<Norm>(module, "Norm")
        .def("__init__", make_norm, "kind"_a, "weight"_a = nb::none(), "bias"_a = nb::none(), "residual"_a = nb::none(),
             "eps"_a.none() = usual.eps, "activation"_a = nb::none(), "axis"_a.none() = usual.axis,
             "axis_count"_a = usual.axis_count, "groups"_a.none() = usual.groups, "sum"_a = nb::none(),
             "statistics"_a = nb::none(), "mean"_a = nb::none(), "variance"_a = nb::none(),
             "training"_a = usual.training, "momentum"_a.none() = usual.momentum, "unbiased"_a = usual.unbiased)
        .def("forward", &Norm::forward, "x"_a.none(), "out"_a = nb::none(), "type"_a = nb::none())
        .def("backward", &Norm::backward)
        .def("merge", &Norm::merge)
        .def("apply", &Norm::apply)
        .def("gradient_sums", &Norm::gradient_sums)
        .def("gradient_apply", &Norm::gradient_apply);
    module.def("batch_moments", batch_moments);
    module.attr("STATISTICS_ROWS") = int(ISOBIT_STATISTICS_ROWS);
    module.attr("MOMENTS_ROWS") = int(ISOBIT_MOMENTS_ROWS);
    module.attr("SUMS_ROWS") = int(ISOBIT_SUMS_ROWS);

    nb::class_<LRN>(module, "LRN")
        .def(nb::init<nb::handle, nb::handle, nb::handle, nb::handle, bool, nb::handle>(), "size"_a.none(),
             "alpha"_a.none(), "beta"_a.none(), "k"_a.none(), "within_channel"_a, "convention"_a.none())
        .def("forward", &LRN::forward, "x"_a.none(), "out"_a = nb::none())
        .def("backward", &LRN::backward, "x"_a, "dy"_a, "out"_a = nb::none());
}

// Linear layers.
#include "call.h"
#include "options.h"

#include <memory>

namespace {

class Linear {
  public:
    Linear(nb::handle weight, nb::handle bias, nb::handle activation, nb::handle precision) {
        Call call(Call::PACKING);
        isobit_linear_options options = isobit_linear_defaults(call.input("weight", weight).view);
        options.bias = call.optional_input("bias", bias);
        options.activation = to_activation(activation);
        options.precision = to_precision(precision);
        isobit_linear *made;
        call.run([&](isobit_context *context) { return isobit_linear_create(context, &options, &made); });
        linear.reset(made);
        outputs = options.weight.shape[0];
    }

    nb::object infer(nb::handle given) const {
        Call call;
        const Array x = call.input("x", given);
        if (x.view.rank == 0) fail(PyExc_ValueError, "x has rank 0; expected [..., inputs]");
        const Array y = new_array(x, rows_like(x.view, outputs));
        call.run([&](isobit_context *context) { return isobit_linear_run(context, linear.get(), &x.view, &y.view); });
        return y.object;
    }

  private:
    std::unique_ptr<isobit_linear, void (*)(isobit_linear *)> linear{nullptr, isobit_linear_destroy};
    int64_t outputs;
};

} // namespace

void bind_linear(nb::module_ &module) {
    nb::class_<Linear>(module, "Linear")
        .def(nb::init<nb::handle, nb::handle, nb::handle, nb::handle>(), "weight"_a.none(), "bias"_a.none(),
             "activation"_a.none(), "precision"_a.none())
        .def("infer", &Linear::infer, "x"_a.none());
}

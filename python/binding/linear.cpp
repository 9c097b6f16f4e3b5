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
        call.run([&](isobit_context *context) { return run(context, x.view, y.view); });
        return y.object;
    }

  private:
    static isobit_tensor element_of(isobit_tensor tensor, int64_t index) {
        tensor.offset += index * tensor.strides[0] * isobit_type_size(tensor.type);
        tensor = isobit_move_axis(tensor, 0, tensor.rank - 1);
        tensor.rank--;
        return tensor;
    }

    // The library takes three axes at most.
    isobit_status run(isobit_context *context, const isobit_tensor &x, const isobit_tensor &y) const {
        if (x.rank <= 3) return isobit_linear_run(context, linear.get(), &x, &y);
        isobit_status status = ISOBIT_OK;
        for (int64_t index = 0; index < x.shape[0] && status == ISOBIT_OK; index++)
            status = run(context, element_of(x, index), element_of(y, index));
        return status;
    }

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

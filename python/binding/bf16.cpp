// bfloat16 math and conversions.
#include "call.h"
#include "options.h"

#include <iterator>

static const char *const OPERAND_NAMES[] = {"x", "y", "z"};

static void check_type(const char *name, const Array &array, isobit_type expected) {
    if (array.type != expected)
        fail(PyExc_TypeError, "%s is %s; expected %s", name, DTYPE_NAMES[array.type], DTYPE_NAMES[expected]);
}

// Stretches the axes that a tensor lacks, or has one element on, to the other's, by NumPy's rule. The library refuses
// the shapes that still differ.
static void stretch(isobit_tensor &tensor, const isobit_tensor &other) {
    while (tensor.rank < other.rank) {
        tensor.shape[tensor.rank++] = 1;
        tensor = isobit_move_axis(tensor, tensor.rank - 1, 0);
    }
    for (int axis = tensor.rank - 1, theirs = other.rank - 1; theirs >= 0; axis--, theirs--)
        if (tensor.shape[axis] == 1) tensor.shape[axis] = other.shape[theirs], tensor.strides[axis] = 0;
}

static nb::object map(isobit_bf16_function function, nb::handle out, const nb::args &given) {
    const size_t count = isobit_bf16_function_operands(function);
    if (given.size() != count) fail(PyExc_TypeError, "there are %zu operands; expected %zu", given.size(), count);
    Call call;
    Array operands[std::size(OPERAND_NAMES)] = {};
    for (size_t index = 0; index < count; index++) {
        operands[index] = call.input(OPERAND_NAMES[index], given[index]);
        check_type(OPERAND_NAMES[index], operands[index], ISOBIT_BF16);
    }
    isobit_tensor x = operands[0].view, y = operands[1].view, z = operands[2].view;
    if (count > 1) stretch(x, y), stretch(x, z), stretch(y, x), stretch(z, x);

    const isobit_type type = function == ISOBIT_BF16_ISNAN ? ISOBIT_BOOL : ISOBIT_BF16;
    const Array result =
        out.is_none() ? new_array(operands[0], in_order_of(x, type, x.shape)) : call.result(out, operands[0], type);
    const auto work = [&](isobit_context *context) {
        return count == 1   ? isobit_bf16_unary(context, function, &x, &result.view)
               : count == 2 ? isobit_bf16_binary(context, function, &x, &y, &result.view)
                            : isobit_bf16_ternary(context, function, &x, &y, &z, &result.view);
    };
    call.run(work, "result");
    return result.object;
}

static nb::object convert(nb::handle given, nb::handle source, nb::handle target, nb::handle out) {
    Call call;
    const Array x = call.input("x", given);
    check_type("x", x, to_precision(source));
    const Array y = call.result(out, x, to_precision(target));
    call.run([&](isobit_context *context) { return isobit_convert(context, &x.view, &y.view); });
    return y.object;
}

void bind_bf16(nb::module_ &module) {
    nb::dict functions;
    for (int index = 0; const char *name = isobit_bf16_function_name(isobit_bf16_function(index)); index++)
        functions[name] = nb::cpp_function(
            [index](nb::handle out, const nb::args &given) { return map(isobit_bf16_function(index), out, given); },
            "out"_a.none(), "operands"_a);
    module.attr("BF16_FUNCTIONS") = functions;
    module.def("convert", convert, "x"_a.none(), "source"_a, "target"_a, "out"_a.none());
}

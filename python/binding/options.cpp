#include "options.h"

#include <climits>
#include <string>

int choose(const char *option, nb::handle given, std::initializer_list<const char *> names) {
    const bool text = PyUnicode_Check(given.ptr());
    for (const char *const &name : names)
        if (text && PyUnicode_CompareWithASCIIString(given.ptr(), name) == 0) return int(&name - names.begin());
    std::string listed;
    for (const char *name : names) listed += (listed.empty() ? "'" : ", '") + std::string(name) + "'";
    fail(text ? PyExc_ValueError : PyExc_TypeError, "%s is %R; expected one of %s", option, given.ptr(),
         listed.c_str());
}

[[noreturn]] static void refuse_number(const char *option, nb::handle given, const char *expected) {
    const bool too_large = !PyErr_Occurred() || PyErr_ExceptionMatches(PyExc_OverflowError);
    PyErr_Clear();
    if (too_large) fail(PyExc_ValueError, "%s is %R, which is out of range", option, given.ptr());
    fail(PyExc_TypeError, "%s is %R; expected %s", option, given.ptr(), expected);
}

double to_number(const char *option, nb::handle given) {
    const double value = PyFloat_AsDouble(given.ptr());
    if (value == -1 && PyErr_Occurred()) refuse_number(option, given, "a number");
    return value;
}

int64_t to_integer(const char *option, nb::handle given) {
    const int64_t value = PyLong_AsLongLong(given.ptr());
    if (value == -1 && PyErr_Occurred()) refuse_number(option, given, "an integer");
    return value;
}

int to_small_integer(const char *option, nb::handle given) {
    const int64_t value = to_integer(option, given);
    if (value < INT_MIN || value > INT_MAX) refuse_number(option, given, "an integer");
    return int(value);
}

isobit_type to_precision(nb::handle given) {
    const isobit_type types[] = {ISOBIT_F32, ISOBIT_BF16, ISOBIT_F16, ISOBIT_I8, ISOBIT_F32};
    return types[choose("precision", given, {"f32", "bf16", "f16", "int8", "tf32"})];
}

static isobit_activation named_activation(nb::handle name) {
    const auto kind = isobit_activation_kind(
        choose("activation", name,
               {"identity", "relu", "leaky_relu", "silu", "gelu", "sigmoid", "tanh", "affine", "hard_sigmoid"}));
    switch (kind) {
    case ISOBIT_LEAKY_RELU: return {kind, 0.01f, 0};
    case ISOBIT_AFFINE: return {kind, 1, 0};
    case ISOBIT_HARD_SIGMOID: return {kind, 0.2f, 0.5f};
    default: return {kind, 0, 0};
    }
}

static size_t parameter_count(isobit_activation_kind kind) {
    return kind == ISOBIT_LEAKY_RELU ? 1 : kind == ISOBIT_AFFINE || kind == ISOBIT_HARD_SIGMOID ? 2 : 0;
}

isobit_activation to_activation(nb::handle given) {
    if (given.is_none()) return {};
    const size_t length = nb::isinstance<nb::tuple>(given) ? nb::len(given) : 0;
    if (length == 0) return named_activation(given);

    const auto parts = nb::borrow<nb::tuple>(given);
    isobit_activation activation = named_activation(parts[0]);
    if (length - 1 > parameter_count(activation.kind))
        fail(PyExc_ValueError, "activation is %R; expected at most %zu numbers after that name", given.ptr(),
             parameter_count(activation.kind));
    if (length > 1) activation.alpha = float(to_number("the activation's alpha", parts[1]));
    if (length > 2) activation.beta = float(to_number("the activation's beta", parts[2]));
    return activation;
}

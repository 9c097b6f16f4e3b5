// What the parts of the module `isobit._core` share.
#ifndef ISOBIT_BINDING_BINDING_H
#define ISOBIT_BINDING_BINDING_H

#include <isobit/isobit.h>
#include <nanobind/nanobind.h>

namespace nb = nanobind;
using namespace nb::literals;

void bind_arrays(nb::module_ &module);
void bind_contexts(nb::module_ &module);
void bind_norms(nb::module_ &module);
void bind_recurrent(nb::module_ &module);
void bind_linear(nb::module_ &module);
void bind_models(nb::module_ &module);
void bind_bf16(nb::module_ &module);

// Raises a Python exception. The format is PyErr_Format's.
template <typename... Values> [[noreturn]] void fail(PyObject *kind, const char *format, Values... values) {
    PyErr_Format(kind, format, values...);
    throw nb::python_error();
}

// Takes over the result of a function of Python's C interface, and raises its error if it gave NULL.
inline nb::object owned(PyObject *result) {
    if (!result) throw nb::python_error();
    return nb::steal(result);
}

#endif

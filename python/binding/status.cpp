#include "status.h"

#include <string>

// The library's message, with the argument that it starts with renamed to Python's.
static std::string python_message(const char *result) {
    const std::string names[][2] = {{result + std::string(" "), "out "},
                                    {"variance ", "var "},
                                    {"initial.hidden ", "the hidden state "},
                                    {"initial.cell ", "the cell state "}};
    std::string message = isobit_last_error();
    for (const auto &[in_c, in_python] : names)
        if (message.compare(0, in_c.size(), in_c) == 0) return message.replace(0, in_c.size(), in_python);
    return message;
}

void check(isobit_status status, const char *result) {
    if (status == ISOBIT_OK) return;
    PyObject *kind = status == ISOBIT_BAD_TYPE        ? PyExc_TypeError
                     : status == ISOBIT_OUT_OF_MEMORY ? PyExc_MemoryError
                     : status == ISOBIT_DEVICE_ERROR  ? PyExc_RuntimeError
                                                      : PyExc_ValueError;
    fail(kind, "%s", result ? python_message(result).c_str() : isobit_last_error());
}

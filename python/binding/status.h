// The library's errors as Python's exceptions.
#ifndef ISOBIT_BINDING_STATUS_H
#define ISOBIT_BINDING_STATUS_H

#include "binding.h"

// Raises the exception for a failed status. `result` is the C function's name for what Python calls `out`.
// With NULL, no name in the message is changed.
void check(isobit_status status, const char *result = "y");

#endif

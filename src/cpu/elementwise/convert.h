// Converting a whole tensor, on as many threads as it is worth.
#pragma once

#include "ops/convert.h"

void isobit_convert_tensor(const isobit_context *context, const convert_problem *problem);

// For checked tensors of one shape and any one type. y is row-major.
static inline void isobit_copy_tensor(const isobit_context *context, const isobit_tensor *y, const isobit_tensor *x) {
    if (element_count(x)) isobit_convert_tensor(context, &(convert_problem){*x, *y});
}

// The canonical problem of a conversion.
#pragma once

#include <isobit/tensor.h>

// The axes of both are in y's order in memory.
typedef struct convert_problem {
    isobit_tensor x, y;
} convert_problem;

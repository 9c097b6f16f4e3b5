// Conversions between floating-point types.
#pragma once

#include "core/check.h"
#include "core/plan.h"

// The axes of both are in y's order in memory.
typedef struct convert_problem {
    isobit_tensor x, y;
} convert_problem;

EXPORTED extern const operation isobit_convert_operation;

isobit_status isobit_describe_convert(const checker *check, const isobit_tensor *x, const isobit_tensor *y,
                                      convert_problem *problem);

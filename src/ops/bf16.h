// bfloat16 math on tensors.
#pragma once

#include "core/check.h"
#include "core/plan.h"
#include "formulas/bf16/functions.h"

#include <isobit/bf16.h>

// All the tensors have one shape, and their axes are in the result's order in memory.
typedef struct bf16_problem {
    isobit_bf16_function function;
    int operand_count;
    isobit_tensor operands[MAX_OPERANDS];
    isobit_tensor result; // u8 for isnan.
} bf16_problem;

EXPORTED extern const operation isobit_bf16_operation;

isobit_status isobit_describe_bf16(const checker *check, isobit_bf16_function function,
                                   const isobit_tensor *const *operands, int operand_count, const isobit_tensor *result,
                                   bf16_problem *problem);

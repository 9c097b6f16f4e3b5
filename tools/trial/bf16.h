// A bfloat16 function of random data: set it up, run it, and compare it with the reference.
#pragma once

#include "formulas/bf16/functions.h"
#include "trial/array.h"

typedef struct bf16_recipe {
    isobit_bf16_function function;
    int64_t count;
    bool any_bits; // NaNs, subnormals and huge values too, in place of values from 0 to 8.
} bf16_recipe;

typedef struct bf16_trial {
    trial *trial;
    isobit_bf16_function function;
    array *operands[MAX_OPERANDS]; // One with fewer elements than the result is repeated.
    isobit_tensor views[MAX_OPERANDS];
    array *result;
} bf16_trial;

static inline isobit_type bf16_result_type(isobit_bf16_function function) {
    return function == ISOBIT_BF16_ISNAN ? ISOBIT_U8 : ISOBIT_BF16;
}

bf16_trial *pose_bf16(trial *t, bf16_recipe recipe);
isobit_status run_bf16(const bf16_trial *n);

// Runs and verifies.
const bf16_trial *try_bf16(const bf16_trial *n);

// A bfloat16 function of single values, in the default floating-point mode.
#pragma once

#include "formulas/scalar.h"

#include "formulas/bf16.h"
#include "formulas/rounding.h"

FORMULA uint16_t bf16_of_scalars(isobit_bf16_function function, uint16_t x, uint16_t y, uint16_t z) {
    const bool general = needs_general_form(function, x, y, z) & 0x8000U;
    return (uint16_t)(bf16_single(function, widen_bf16(x), widen_bf16(y), widen_bf16(z), general) >> 16);
}

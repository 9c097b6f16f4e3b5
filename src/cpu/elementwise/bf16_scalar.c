// The scalar bfloat16 functions.
#include "core/float_mode.h"
#include "formulas/bf16/functions.h"
#include "formulas/bf16/scalar.h"

#include <isobit/bf16.h>

isobit_bf16 isobit_bf16_from_f32(float x) { return (isobit_bf16)round_to_bf16(x); }
float isobit_bf16_to_f32(isobit_bf16 x) { return widen_bf16(x); }
isobit_bf16 isobit_bf16_from_f16(uint16_t x) { return (isobit_bf16)round_to_bf16(widen_f16(x)); }
uint16_t isobit_bf16_to_f16(isobit_bf16 x) { return (uint16_t)round_to_f16(widen_bf16(x)); }

// The volatile copies keep the compiler from moving the arithmetic across a change of mode.
static isobit_bf16 evaluate(isobit_bf16_function function, isobit_bf16 x, isobit_bf16 y, isobit_bf16 z) {
    const volatile isobit_bf16 operands[] = {x, y, z};
    const float_mode callers = current_float_mode();
    const bool foreign = !is_default_float_mode(&callers);
    if (foreign) set_default_float_mode();
    const volatile isobit_bf16 result = bf16_of_scalars(function, operands[0], operands[1], operands[2]);
    if (foreign) set_float_mode(&callers);
    return result;
}

#define UNARY(constant, name) \
    isobit_bf16 isobit_bf16_##name(isobit_bf16 x) { return evaluate(ISOBIT_BF16_##constant, x, 0, 0); }
#define BINARY(constant, name) \
    isobit_bf16 isobit_bf16_##name(isobit_bf16 x, isobit_bf16 y) { return evaluate(ISOBIT_BF16_##constant, x, y, 0); }

EACH_BF16_UNARY(UNARY)
EACH_BF16_BINARY(BINARY)

isobit_bf16 isobit_bf16_fabs(isobit_bf16 x) { return (isobit_bf16)bf16_fabs(x); }
bool isobit_bf16_isnan(isobit_bf16 x) { return bf16_isnan(x); }
isobit_bf16 isobit_bf16_fma(isobit_bf16 x, isobit_bf16 y, isobit_bf16 z) { return evaluate(ISOBIT_BF16_FMA, x, y, z); }

// bfloat16. Every result is the exact value rounded once, to nearest even, whatever the floating-point mode.
// Subnormals are kept. A NaN result is 0x7FC0, except that fabs only clears the sign bit.
#ifndef ISOBIT_BF16_H
#define ISOBIT_BF16_H

#include <isobit/context.h>
#include <isobit/tensor.h>
#include <stdbool.h>

// The bits of a bfloat16.
typedef uint16_t isobit_bf16;

ISOBIT_API isobit_bf16 isobit_bf16_from_f32(float x);
ISOBIT_API float isobit_bf16_to_f32(isobit_bf16 x);
ISOBIT_API isobit_bf16 isobit_bf16_from_f16(uint16_t x);
ISOBIT_API uint16_t isobit_bf16_to_f16(isobit_bf16 x);

ISOBIT_API isobit_bf16 isobit_bf16_ceil(isobit_bf16 x);
ISOBIT_API isobit_bf16 isobit_bf16_cos(isobit_bf16 x);
ISOBIT_API isobit_bf16 isobit_bf16_exp(isobit_bf16 x);
ISOBIT_API isobit_bf16 isobit_bf16_exp10(isobit_bf16 x);
ISOBIT_API isobit_bf16 isobit_bf16_exp2(isobit_bf16 x);
ISOBIT_API isobit_bf16 isobit_bf16_fabs(isobit_bf16 x);
ISOBIT_API isobit_bf16 isobit_bf16_floor(isobit_bf16 x);
ISOBIT_API bool isobit_bf16_isnan(isobit_bf16 x);
ISOBIT_API isobit_bf16 isobit_bf16_log(isobit_bf16 x);
ISOBIT_API isobit_bf16 isobit_bf16_log10(isobit_bf16 x);
ISOBIT_API isobit_bf16 isobit_bf16_log2(isobit_bf16 x);
ISOBIT_API isobit_bf16 isobit_bf16_rint(isobit_bf16 x);  // Halves go to the even integer.
ISOBIT_API isobit_bf16 isobit_bf16_rsqrt(isobit_bf16 x); // −0 gives −∞.
ISOBIT_API isobit_bf16 isobit_bf16_sigmoid(isobit_bf16 x);
ISOBIT_API isobit_bf16 isobit_bf16_sin(isobit_bf16 x);
ISOBIT_API isobit_bf16 isobit_bf16_sqrt(isobit_bf16 x);
ISOBIT_API isobit_bf16 isobit_bf16_tanh(isobit_bf16 x);
ISOBIT_API isobit_bf16 isobit_bf16_trunc(isobit_bf16 x);

ISOBIT_API isobit_bf16 isobit_bf16_add(isobit_bf16 x, isobit_bf16 y);
ISOBIT_API isobit_bf16 isobit_bf16_sub(isobit_bf16 x, isobit_bf16 y);
ISOBIT_API isobit_bf16 isobit_bf16_mul(isobit_bf16 x, isobit_bf16 y);
ISOBIT_API isobit_bf16 isobit_bf16_div(isobit_bf16 x, isobit_bf16 y);

// These give the other operand when one is NaN, and order −0 below +0.
ISOBIT_API isobit_bf16 isobit_bf16_fmin(isobit_bf16 x, isobit_bf16 y);
ISOBIT_API isobit_bf16 isobit_bf16_fmax(isobit_bf16 x, isobit_bf16 y);

// x·y + z
ISOBIT_API isobit_bf16 isobit_bf16_fma(isobit_bf16 x, isobit_bf16 y, isobit_bf16 z);

// constants.h lists the same functions, for tensors. These give "ceil", "cos" and so on, and how many operands each
// takes. NULL and 0 past the last function.
ISOBIT_API const char *isobit_bf16_function_name(isobit_bf16_function function);
ISOBIT_API int isobit_bf16_function_operands(isobit_bf16_function function);

// Apply a function to each element. The tensors are bf16 and of one shape; a stride of zero broadcasts an operand.
// `result` may be the very same view as an operand. For isnan alone it is u8, and receives 0 or 1.
ISOBIT_API isobit_status isobit_bf16_unary(isobit_context *context, isobit_bf16_function function,
                                           const isobit_tensor *x, const isobit_tensor *result);
ISOBIT_API isobit_status isobit_bf16_binary(isobit_context *context, isobit_bf16_function function,
                                            const isobit_tensor *x, const isobit_tensor *y,
                                            const isobit_tensor *result);
ISOBIT_API isobit_status isobit_bf16_ternary(isobit_context *context, isobit_bf16_function function,
                                             const isobit_tensor *x, const isobit_tensor *y, const isobit_tensor *z,
                                             const isobit_tensor *result);

#endif

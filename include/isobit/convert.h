// Conversions between element types.
#ifndef ISOBIT_CONVERT_H
#define ISOBIT_CONVERT_H

#include <isobit/context.h>
#include <isobit/tensor.h>

// Copies x to y, of the same shape, converting between any two of f32, bf16 and f16. y may be x's very memory if their
// elements are of one size.
ISOBIT_API isobit_status isobit_convert(isobit_context *context, const isobit_tensor *x, const isobit_tensor *y);

#endif

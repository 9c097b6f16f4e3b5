// Copying a whole tensor, in tiles and on as many threads as it is worth.
#pragma once

#include "core/context.h"

#include <isobit/tensor.h>

// For checked tensors of one shape. They have one type, or two floating-point ones.
void isobit_copy_tensor(const isobit_context *context, const isobit_tensor *y, const isobit_tensor *x);

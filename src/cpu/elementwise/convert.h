// Converting a whole tensor, on as many threads as it is worth.
#pragma once

#include "ops/convert.h"

void isobit_convert_tensor(const isobit_context *context, const convert_problem *problem);

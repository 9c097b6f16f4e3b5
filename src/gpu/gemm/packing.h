// The steps of loading weights, for linear and recurrent layers alike.
#pragma once

#include "gpu/gemm/matrices.h"

// This comes first in a plan. Its checks leave what they find in `found`, which has room for MAX_VALUE_CHECKS.
isobit_status isobit_gpu_check_values(gpu_plan *plan, const value_checks *checks, float *found);

// Runs such a plan, unless the checks find something to refuse.
isobit_status isobit_gpu_check_and_pack(gpu_plan *plan, const value_checks *checks, char *scratch);

// Zeroes what an arena has laid out.
isobit_status isobit_gpu_clear_packed(gpu_plan *plan, char *start, int64_t bytes);

// For int8, finds the inputs' factors from so many gates. With none, the factors are 1.
isobit_status isobit_gpu_balance(gpu_plan *plan, packed_matrix to, const scaled_matrix *gates, int count);

// Fills the columns from `column` on, flushing subnormal weights if asked.
isobit_status isobit_gpu_pack_matrix(gpu_plan *plan, packed_matrix whole, int64_t column, const scaled_matrix *from,
                                     bool flushes);

// What the planners of plain inference share.
#pragma once

#include "cuda/persistent/plain.h"
#include "gpu/recurrent/pass.h"

bool isobit_cuda_is_plain_inference(const layer_problem *problem);

// For the present span.
plain_job isobit_cuda_plain_job(const layer_pass *pass, matrices input_sums, span_state state);

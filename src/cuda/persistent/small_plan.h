// Planning the kernel for small layers.
#pragma once

#include "cuda/persistent/state.h"
#include "gpu/recurrent/pass.h"

// An estimate for a time step, like those of config.c. It is infinite if the kernel cannot take the problem.
double isobit_cuda_small_cycles(const gpu_device *device, const layer_problem *problem);

// Takes the steps of the present span.
isobit_status isobit_cuda_plan_small_steps(const layer_pass *pass, matrices input_sums, span_state state);

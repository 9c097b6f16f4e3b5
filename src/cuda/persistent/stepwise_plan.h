// Planning a GEMM and a cell kernel for each time step.
#pragma once

#include "cuda/persistent/plain_plan.h"

// An estimate for a time step of plain inference, like those of config.c.
double isobit_cuda_stepwise_cycles(const gpu_device *device, const layer_problem *problem);

// Takes the steps of the present span. `spare` has a row of f32 for each sequence's hidden state.
isobit_status isobit_cuda_plan_stepwise(const layer_pass *pass, const plain_job *span, matrices spare);

// Planning the kernel for small layers.
#pragma once

#include "cuda/persistent/plain_plan.h"

// An estimate for a time step of plain inference, like those of config.c. It is infinite if the layer is too large.
double isobit_cuda_small_cycles(const gpu_device *device, const layer_problem *problem);

// Takes the steps of the present span.
isobit_status isobit_cuda_plan_small_steps(const layer_pass *pass, const plain_job *job);

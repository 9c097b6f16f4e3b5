// The operations that the GPU back ends support.
#pragma once

#include "gpu/plan.h"
#include "ops/bf16.h"
#include "ops/convert.h"
#include "ops/linear.h"
#include "ops/lrn.h"
#include "ops/norm.h"
#include "ops/recurrent/run.h"

extern const routine *const isobit_gpu_routines[];

// Each adds its problem's launches to the plan, and takes its scratch from it.
isobit_status isobit_gpu_plan_norm(gpu_plan *plan, const norm_problem *problem);
isobit_status isobit_gpu_plan_norm_merge(gpu_plan *plan, const norm_problem *problem);
isobit_status isobit_gpu_plan_lrn(gpu_plan *plan, const lrn_problem *problem);
isobit_status isobit_gpu_plan_convert(gpu_plan *plan, const convert_problem *problem);
isobit_status isobit_gpu_plan_bf16(gpu_plan *plan, const bf16_problem *problem);
isobit_status isobit_gpu_plan_linear_pack(gpu_plan *plan, const linear_pack_problem *problem);
isobit_status isobit_gpu_plan_linear(gpu_plan *plan, const linear_problem *problem);
isobit_status isobit_gpu_plan_pack(gpu_plan *plan, const pack_problem *problem);
isobit_status isobit_gpu_plan_stack(gpu_plan *plan, const stack_problem *problem);

// The runs that do more than replay their launches.
isobit_status isobit_gpu_run_linear_pack(const isobit_plan *plan, char *scratch);
isobit_status isobit_gpu_run_pack(const isobit_plan *plan, char *scratch);

int64_t isobit_gpu_packed_size(const isobit_context *context, const void *spec);
int64_t isobit_gpu_linear_size(const isobit_context *context, const void *spec);

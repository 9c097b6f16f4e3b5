// Linear layers: a GEMM with an epilogue.
#include "ops/linear.h"
#include "core/backend.h"
#include "core/threads.h"
#include "cpu/gemm/tensors.h"

static int64_t packed_size(const isobit_context *context, const void *given) {
    const linear_spec *spec = given;
    return isobit_gemm_weights_bytes(kernels_of(context), spec->precision, spec->outputs, spec->inputs);
}

typedef struct pack_job {
    const isobit_plan *plan;
    isobit_status status;
} pack_job;

static void pack_task(void *work, int task) {
    (void)task;
    pack_job *job = work;
    const cpu_kernels *kernels = kernels_of(job->plan->context);
    const linear_pack_problem *p = job->plan->problem;
    job->status = isobit_check_values(kernels, &p->checks);
    if (job->status != ISOBIT_OK) return;
    isobit_pack_gemm_weights(kernels, p->linear->spec.precision, p->linear->spec.static_scale != 0, &p->weight, p->bias,
                             weights_data(&p->linear->weights));
}

static isobit_status pack(const isobit_plan *plan, char *scratch) {
    (void)scratch;
    pack_job job = {plan, ISOBIT_OK};
    isobit_run_tasks(plan->context, 1, pack_task, &job);
    return job.status;
}

const routine isobit_cpu_linear_pack = {&isobit_linear_pack_operation, .run = pack, .packed_size = packed_size};

static isobit_status plan_linear(isobit_plan *plan) {
    const linear_problem *p = plan->problem;
    const linear_spec *spec = &p->linear->spec;
    const tensor_gemm problem = {p->y,
                                 p->x,
                                 .k_axes = 1,
                                 spec->precision,
                                 .activation = spec->activation,
                                 .static_scale = spec->static_scale,
                                 .static_shift = spec->static_shift};
    plan->scratch_bytes = isobit_plan_tensor_gemm(plan->context, &problem, plan->state);
    return ISOBIT_OK;
}

static isobit_status run_linear(const isobit_plan *plan, char *scratch) {
    const linear_problem *p = plan->problem;
    isobit_run_tensor_gemm(plan->state, origin_of(p->y), origin_of(p->x), weights_data(&p->linear->weights), scratch);
    return ISOBIT_OK;
}

const routine isobit_cpu_linear = {&isobit_linear_operation, sizeof(tensor_gemm_plan), plan_linear, .run = run_linear};

#include "cuda/persistent/stepwise_plan.h"
#include "cuda/blas.h"
#include "cuda/persistent/stepwise.h"
#include "gpu/recurrent/steps.h"

static DEFINE_JOB_TYPE(stepwise_job_type, stepwise_job, STEPWISE_POINTERS);

_Static_assert(offsetof(stepwise_job, step) == 0, "a repeat advances a job's first member");

// The launches, the GEMM, and the cells' rows of sums and state. The constants were fitted on an H100 to choose well
// against config.c's estimates, which are low, so the GEMM counts for less than it takes.
double isobit_cuda_stepwise_cycles(const gpu_device *device, const layer_problem *problem) {
    const layer_spec *spec = problem->spec;
    const int64_t width = padded(spec->units);
    const int directions = direction_count(problem->direction);
    gemm_job step = {problem->batch, width, spec->gates * width, directions, .weights.type = spec->precision};
    step.tf32 = !is_exact(spec);
    const double launches = is_exact(spec) ? 5000 : 8000 + 6000 / (double)problem->steps;
    const double gemm =
        is_exact(spec) ? isobit_gpu_tiled_cycles(device, &step) : isobit_cuda_blas_cycles(device, &step);
    return launches + 0.65 * gemm + (double)(directions * step.rows * (step.columns + width)) / 125;
}

static isobit_status add_cells(gpu_plan *plan, const void *kernel, const stepwise_job *job, isobit_cell cell) {
    enum { THREADS_DOWN = MAX_BLOCK_THREADS / STEPWISE_UNITS };
    const int64_t row_tiles = div_up(job->span.batch, (int64_t)THREADS_DOWN * STEPWISE_SEQUENCES(cell));
    const launch_shape shape = {row_tiles * job->span.directions * job->unit_tiles.value, STEPWISE_UNITS, THREADS_DOWN,
                                .cluster = 1};
    return isobit_gpu_append(plan, (gpu_launch){STEPS_LAUNCH, stepwise_job_type(), kernel, .shape = shape}, job);
}

static isobit_status add_gemm(const layer_pass *pass, const stepwise_job *job) {
    gemm_job gemm = in_order(pass, gemm_of(pass, job->sums, job->operands, pass->layer.recurrent));
    gemm.rows = job->span.batch;
    gemm.accumulates = gemm.ordered;
    return gemm.ordered ? isobit_gpu_tiled_gemm(pass->plan, &gemm)
                        : isobit_cuda_plan_gemm(pass->plan, &gemm, pass->workspace);
}

isobit_status isobit_cuda_plan_stepwise(const layer_pass *pass, const plain_job *span, matrices spare) {
    gpu_plan *plan = pass->plan;
    const layer_spec *spec = pass->spec;
    stepwise_job job = {.unit_tiles = divisor_of(div_up(span->width, STEPWISE_UNITS)),
                        .span = *span,
                        .operands = spare,
                        .sums = preacts_of(pass, pass->values, 0),
                        .carried = part_of(pass->values, HAS_CELL_STATE(spec->cell) ? pass->at.cell : pass->at.hidden)};
    job.operands.type = spec->precision;
    const stepwise_kernels kernels =
        (is_exact(spec) ? isobit_cuda_stepwise_exact_kernels : isobit_cuda_stepwise_approximate_kernels)(spec->cell);
    TRY(add_cells(plan, kernels.start, &job, spec->cell));
    const repeat each_step = {plan->used, .turns = span->steps, .steps = 1};
    TRY(add_gemm(pass, &job));
    TRY(add_cells(plan, kernels.step, &job, spec->cell));
    return isobit_gpu_add_repeat(plan, each_step);
}

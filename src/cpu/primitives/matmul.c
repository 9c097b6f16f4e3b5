// Products, as clients of the GEMM.
#include "cpu/gemm/tensors.h"
#include "cpu/primitives/nest.h"

static isobit_status plan_pack(isobit_plan *plan) {
    const matmul_pack_problem *p = plan->problem;
    isobit_make_nest(plan->state, &p->packed, 3, p->packed.rank - 1, ROW_MAJOR);
    isobit_cut_nest(plan->state, plan->context, 1, 1, element_count(&p->b));
    return ISOBIT_OK;
}

// A tensor's last axes, at some index of the others.
static isobit_tensor last_axes(const isobit_tensor *tensor, int count, char *at) {
    isobit_tensor part = *tensor;
    while (is_given(&part) && part.rank > count) part = index_of(&part, 0, 0);
    part.data = at;
    part.offset = 0;
    return part;
}

static void pack_task(void *work, int task) {
    const nest_job *job = work;
    const matmul_pack_problem *p = job->plan->problem;
    EACH_TILE (tile, job->plan->state, task) {
        const scaled_matrix b = {.weights = last_axes(&p->b, 2, tile.at[1])};
        const isobit_tensor bias = last_axes(&p->bias, 1, tile.at[2]);
        isobit_pack_gemm_weights(kernels_of(job->plan->context), p->precision, false, &b, &bias, tile.at[0]);
    }
}

static isobit_status run_pack(const isobit_plan *plan, char *scratch) {
    const matmul_pack_problem *p = plan->problem;
    for (int64_t index = 0; p->precision != ISOBIT_F32 && index < ((const loop_nest *)plan->state)->tiles; index++) {
        nest_tile tile;
        find_tile(plan->state, index, &tile);
        const scaled_matrix b = {.weights = last_axes(&p->b, 2, tile.at[1])};
        value_checks checks = {.precision = p->precision};
        isobit_add_value_checks(&checks, "the weight", NULL, &b, 1);
        TRY(isobit_check_values(kernels_of(plan->context), &checks));
    }
    return run_nest(plan, scratch, pack_task);
}

const routine isobit_cpu_matmul_pack_step = {NULL, sizeof(loop_nest), plan_pack, .run = run_pack};

typedef struct matmul_plan {
    char *y, *a, *packed;
    tensor_gemm_plan gemm;
} matmul_plan;

static isobit_status plan_matmul(isobit_plan *plan) {
    const matmul_problem *p = plan->problem;
    matmul_plan *own = plan->state;
    own->y = origin_of(&p->y);
    own->a = origin_of(&p->a);
    own->packed = origin_of(&p->packed);
    const tensor_gemm problem = {&p->y,         &p->a,      p->a.rank - p->y.rank + 1, p->precision,
                                 p->activation, &p->packed, .residual = &p->residual};
    plan->scratch_bytes = isobit_plan_tensor_gemm(plan->context, &problem, &own->gemm);
    return ISOBIT_OK;
}

static isobit_status run_matmul(const isobit_plan *plan, char *scratch) {
    const matmul_plan *own = plan->state;
    isobit_run_tensor_gemm(&own->gemm, own->y, own->a, own->packed, scratch);
    return ISOBIT_OK;
}

const routine isobit_cpu_matmul_step = {NULL, sizeof(matmul_plan), plan_matmul, .run = run_matmul};

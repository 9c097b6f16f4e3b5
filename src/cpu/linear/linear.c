// Linear layers, as a GEMM with an epilogue. It reads x and writes y where they lie, if their types and strides allow.
#include "ops/linear.h"
#include "core/backend.h"
#include "core/threads.h"
#include "cpu/gemm/gemm.h"

// The packed weights begin with this, which points into them.
typedef struct packed_linear {
    packed_matrix weight;
    float *bias;
    read_order order;
} packed_linear;

static int64_t lay_out_weights(const cpu_kernels *kernels, const linear_spec *spec, char *memory,
                               packed_linear *layer) {
    arena packed = {memory, 0};
    TAKE(&packed, packed_linear, 1);
    layer->bias = TAKE(&packed, float, padded_width(kernels, spec->outputs));
    layer->weight = isobit_take_packed(kernels, &packed, spec->precision, spec->outputs, spec->inputs);
    return packed.used;
}

static int64_t packed_size(const isobit_context *context, const void *spec) {
    return lay_out_weights(kernels_of(context), spec, NULL, &(packed_linear){0});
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

    packed_linear *layer = (packed_linear *)weights_data(&p->linear->weights);
    lay_out_weights(kernels, &p->linear->spec, (char *)layer, layer);
    keep_order(&layer->order, false);
    isobit_balance(kernels, &layer->weight, &p->weight, !is_given(&p->weight.scale));
    isobit_pack_matrix(kernels, layer->weight, &p->weight, false);
    clear_rows((float_matrix){layer->bias, padded_width(kernels, p->linear->spec.outputs)}, 1);
    isobit_add_vector(kernels, layer->bias, p->bias);
}

static isobit_status pack(const isobit_plan *plan, char *scratch) {
    (void)scratch;
    pack_job job = {plan, ISOBIT_OK};
    isobit_run_tasks(plan->context, 1, pack_task, &job);
    return job.status;
}

const routine isobit_cpu_linear_pack = {&isobit_linear_pack_operation, .run = pack, .packed_size = packed_size};

typedef struct linear_plan {
    flat_axis x_rows, y_rows;
    int64_t rows, block_rows;
    int tasks; // They take separate rows. A lone one shares out its GEMMs instead.
    int64_t task_bytes;
} linear_plan;

// Whether x and y can be the GEMM's A and C depends on their alignment too, which only a run knows. So there is always
// room for copies.
typedef struct linear_scratch {
    float_matrix a, c;
    int64_t *x_offsets, *y_offsets;
    quantised_rows quantised;
} linear_scratch;

static linear_scratch lay_out_scratch(const cpu_kernels *kernels, const linear_spec *spec, int64_t rows,
                                      arena *memory) {
    linear_scratch scratch = {.a = take_rows(memory, rows, spec->inputs)};
    scratch.c = take_rows(memory, rows, spec->outputs);
    scratch.x_offsets = TAKE(memory, int64_t, rows);
    scratch.y_offsets = TAKE(memory, int64_t, rows);
    if (spec->precision == ISOBIT_I8) scratch.quantised = isobit_take_quantised(kernels, memory, rows, spec->inputs);
    return scratch;
}

static isobit_status plan_linear(isobit_plan *plan) {
    enum { WORK_WORTH_A_THREAD = 1 << 19, ROWS_TO_REUSE_WEIGHTS = 48 };
    const cpu_kernels *kernels = kernels_of(plan->context);
    const linear_problem *p = plan->problem;
    const linear_spec *spec = &p->linear->spec;
    const axis_set leading = axes_from(0, p->x->rank - 1);
    linear_plan *own = plan->state;
    flatten(p->x, leading, &own->x_rows);
    flatten(p->y, leading, &own->y_rows);
    own->rows = extent_of(p->x, leading);

    const int threads = tasks_for(plan->context, mul_sat(own->rows, spec->inputs * spec->outputs), WORK_WORTH_A_THREAD);
    own->tasks = own->rows >= (int64_t)threads * ROWS_TO_REUSE_WEIGHTS ? threads : 1;
    own->block_rows = imin(own->rows, kernels->gemm->block_rows);
    arena sizing = {0};
    lay_out_scratch(kernels, spec, own->block_rows, &sizing);
    own->task_bytes = sizing.used;
    plan->scratch_bytes = mul_sat(own->task_bytes, own->tasks);
    return ISOBIT_OK;
}

// Some rows of a tensor. Unless they are evenly spaced, `offsets` gets their distances from the origin, in bytes.
typedef struct row_block {
    element_rows rows;
    int64_t *offsets;
} row_block;

static row_block rows_of(const isobit_tensor *tensor, const flat_axis *axis, range rows, int64_t *offsets) {
    if (flat_run(axis, rows.first) >= rows.count)
        return (row_block){{run_along(tensor, tensor->rank - 1, flat_offset(axis, rows.first)), axis->pitch[0]}, NULL};
    for (int64_t row = 0; row < rows.count; row++) offsets[row] = flat_offset(axis, rows.first + row);
    return (row_block){{run_along(tensor, tensor->rank - 1, 0), 0}, offsets};
}

static bool are_floats(element_rows rows) {
    return rows.first.type == ISOBIT_F32 && is_dense(rows.first) && (uintptr_t)rows.first.data % sizeof(float) == 0;
}

static float_matrix as_floats(element_rows rows) {
    return (float_matrix){(void *)rows.first.data, rows.pitch / (int64_t)sizeof(float)};
}

static gemm_term term_for(const cpu_kernels *kernels, row_block x, int64_t rows, const packed_matrix *weight,
                          float_matrix copy) {
    if (weight->k == 0) return (gemm_term){copy, weight, 0, NULL};
    if (are_floats(x.rows) && weight->type != ISOBIT_I8) {
        for (int64_t row = 0; x.offsets && row < rows; row++) x.offsets[row] /= (int64_t)sizeof(float);
        return (gemm_term){as_floats(x.rows), weight, 0, x.offsets};
    }
    const int64_t together = x.offsets ? 1 : rows;
    for (int64_t row = 0; row < rows; row += together) {
        element_rows from = x.rows;
        if (x.offsets) from.first.data += x.offsets[row];
        isobit_move_rows(kernels, float_rows(matrix_at(copy, row, 0).data, copy.stride), from, together, weight->k);
    }
    return (gemm_term){copy, weight, 0, NULL};
}

typedef struct linear_job {
    const isobit_plan *plan;
    char *scratch;
} linear_job;

static void linear_task(void *work, int task) {
    const linear_job *job = work;
    const linear_plan *own = job->plan->state;
    const linear_problem *p = job->plan->problem;
    const linear_spec *spec = &p->linear->spec;
    const cpu_kernels *kernels = kernels_of(job->plan->context);
    const packed_linear *layer = (const packed_linear *)weights_data(&p->linear->weights);
    const linear_scratch scratch =
        lay_out_scratch(kernels, spec, own->block_rows, &(arena){job->scratch + task * own->task_bytes, 0});
    gemm_context with = {job->plan->context, kernels, own->tasks == 1, resume_order(&layer->order),
                         .quantised = scratch.quantised};

    const range share = split_evenly(own->rows, own->tasks, task);
    const int64_t blocks = div_up(share.count, own->block_rows);
    for (int64_t block = 0; block < blocks; block++) {
        range rows = split_evenly(share.count, blocks, block);
        rows.first += share.first;
        const gemm_term term = term_for(kernels, rows_of(p->x, &own->x_rows, rows, scratch.x_offsets), rows.count,
                                        &layer->weight, scratch.a);
        const row_block y = rows_of(p->y, &own->y_rows, rows, scratch.y_offsets);
        const bool in_place = are_floats(y.rows) && !y.offsets && padded_width(kernels, spec->outputs) == spec->outputs;
        const gemm_epilogue epilogue = {spec->outputs, spec->activation, .d = y.rows, .d_offsets = y.offsets};
        const bool needs_epilogue = !in_place || spec->activation.kind != ISOBIT_IDENTITY;
        isobit_gemm(&with, &(gemm){rows.count,
                                   {layer->bias, 0},
                                   in_place ? as_floats(y.rows) : scratch.c,
                                   &term,
                                   1,
                                   needs_epilogue ? &epilogue : NULL});
        with.reversed = !with.reversed;
    }
    if (task == 0 && is_worth_alternating(p->linear->weights.bytes)) keep_order(&layer->order, with.reversed);
}

static isobit_status run_linear(const isobit_plan *plan, char *scratch) {
    const linear_plan *own = plan->state;
    isobit_run_tasks(plan->context, own->tasks, linear_task, &(linear_job){plan, scratch});
    return ISOBIT_OK;
}

const routine isobit_cpu_linear = {&isobit_linear_operation, sizeof(linear_plan), plan_linear, .run = run_linear};

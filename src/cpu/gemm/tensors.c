#include "cpu/gemm/tensors.h"
#include "core/threads.h"

static int64_t lay_out_weights(const cpu_kernels *kernels, isobit_type precision, int64_t n, int64_t k, char *memory,
                               gemm_weights *weights) {
    arena packed = {memory, 0};
    TAKE(&packed, gemm_weights, 1);
    weights->bias = TAKE(&packed, float, padded_width(kernels, n));
    weights->b = isobit_take_packed(kernels, &packed, precision, n, k);
    return packed.used;
}

int64_t isobit_gemm_weights_bytes(const cpu_kernels *kernels, isobit_type precision, int64_t n, int64_t k) {
    return lay_out_weights(kernels, precision, n, k, NULL, &(gemm_weights){0});
}

void isobit_pack_gemm_weights(const cpu_kernels *kernels, isobit_type precision, bool has_static_scale,
                              const scaled_matrix *b, const isobit_tensor *bias, char *packed) {
    gemm_weights *weights = (gemm_weights *)packed;
    const int64_t n = b->weights.shape[0], k = b->weights.shape[1];
    weights->alternates = !fits_l1(lay_out_weights(kernels, precision, n, k, packed, weights));
    keep_order(&weights->order, false);
    isobit_balance(kernels, &weights->b, b, !has_static_scale && !is_given(&b->scale) && b->weights.type != ISOBIT_I8);
    isobit_pack_matrix(kernels, weights->b, b, (weight_rounding){precision, false});
    clear_rows((float_matrix){weights->bias, padded_width(kernels, n)}, 1);
    isobit_add_vector(kernels, weights->bias, bias);
}

// Whether a and y can be the GEMM's A and C depends on their alignment too, which only a run knows. So there is always
// room for copies.
typedef struct task_scratch {
    float_matrix a, c;
    int64_t *a_offsets, *y_offsets, *segment_offsets;
    quantised_rows quantised;
} task_scratch;

static inline task_scratch lay_out_scratch(const tensor_gemm_plan *plan, arena *memory) {
    task_scratch scratch = {.a = take_rows(memory, plan->block_rows, plan->k)};
    scratch.c = take_rows(memory, plan->block_rows, plan->n);
    scratch.a_offsets = TAKE(memory, int64_t, plan->block_rows);
    scratch.y_offsets = TAKE(memory, int64_t, plan->block_rows);
    scratch.segment_offsets = TAKE(memory, int64_t, plan->segments);
    if (plan->precision != ISOBIT_I8) return scratch;
    scratch.quantised = isobit_take_quantised(kernels_of(plan->context), memory, plan->block_rows, plan->k);
    scratch.quantised.static_scale = plan->static_scale;
    scratch.quantised.static_shift = plan->static_shift;
    return scratch;
}

static void describe_axes(const tensor_gemm *p, tensor_gemm_plan *plan) {
    const int batch_axes = p->packed ? p->packed->rank - 1 : 0, leading = p->y->rank - 1;
    const axis_set batch = axes_from(0, batch_axes), rows = axes_from(batch_axes, leading - batch_axes);
    plan->batch = extent_of(p->y, batch);
    plan->m = extent_of(p->y, rows);
    plan->n = p->y->shape[leading];
    plan->k = extent_of(p->a, axes_from(leading, p->k_axes));
    plan->y_pitch = plan->n > 1 ? pitch_of(p->y, leading) : isobit_type_size(p->y->type);
    flatten(p->y, rows, &plan->y_rows);
    flatten(p->a, rows, &plan->a_rows);
    flatten(p->a, axes_from(leading, p->k_axes), &plan->a_k);
    plan->residual = (float_matrix){0};
    if (is_given(p->residual)) {
        flat_axis all_rows;
        flatten(p->residual, batch | rows, &all_rows);
        plan->residual = (float_matrix){(float *)origin_of(p->residual), all_rows.pitch[0] / (int64_t)sizeof(float)};
    }
    if (plan->batch == 1) return;
    flatten(p->y, batch, &plan->y_batch);
    flatten(p->a, batch, &plan->a_batch);
    flatten(p->packed, batch, &plan->b_batch);
}

int64_t isobit_plan_tensor_gemm(const isobit_context *context, const tensor_gemm *p, tensor_gemm_plan *plan) {
    enum { WORK_WORTH_A_THREAD = 1 << 18, STORE_COST = 8 }; // In multiply-adds.
    enum { ROWS_TO_REUSE_WEIGHTS = 48 };
    plan->context = context;
    plan->y_type = p->y->type;
    plan->a_type = p->a->type;
    plan->precision = p->precision;
    plan->activation = p->activation;
    plan->static_scale = plan->y_type == ISOBIT_I32 ? 1 : p->static_scale;
    plan->static_shift = p->static_shift;
    describe_axes(p, plan);
    const bool is_one_matrix = plan->a_k.levels == 1 && plan->a_rows.levels == 1;
    const bool in_place = plan->a_type == ISOBIT_F32 && plan->a_k.pitch[0] == sizeof(float) &&
                          (p->precision != ISOBIT_I8 || is_one_matrix);
    plan->segments = in_place ? plan->k / plan->a_k.extent[0] : 0;

    const int64_t rows = plan->batch * plan->m;
    const int64_t row_work = mul_sat(padded_width(kernels_of(context), plan->n), plan->k + STORE_COST);
    const int threads = tasks_for(context, mul_sat(rows, row_work), WORK_WORTH_A_THREAD);
    plan->tasks = plan->batch >= threads || rows >= (int64_t)threads * ROWS_TO_REUSE_WEIGHTS ? threads : 1;
    plan->block_rows = imin(plan->m, kernels_of(context)->gemm->block_rows);
    arena sizing = {0};
    lay_out_scratch(plan, &sizing);
    plan->task_bytes = sizing.used;
    return mul_sat(plan->task_bytes, plan->tasks);
}

// Some rows of a, a run of evenly spaced ones at a time.
static void copy_rows(const tensor_gemm_plan *plan, const char *a, range rows, element_rows copy) {
    for (int64_t row = 0, count = 0; row < rows.count; row += count) {
        count = imin(rows.count - row, flat_run(&plan->a_rows, rows.first + row));
        char *start = (char *)a + flat_offset(&plan->a_rows, rows.first + row);
        for (int64_t k = 0; k < plan->k; k += plan->a_k.extent[0]) {
            const element_run run = {start + flat_offset(&plan->a_k, k), plan->a_type, plan->a_k.pitch[0]};
            isobit_move_rows(kernels_of(plan->context), (element_rows){run_from(row_run(copy, row), k), copy.pitch},
                             (element_rows){run, plan->a_rows.pitch[0]}, count, plan->a_k.extent[0]);
        }
    }
}

static matrix integer_rows(const tensor_gemm_plan *plan, const char *a, range rows, matrix room) {
    if (plan->a_k.levels == 1 && plan->a_k.pitch[0] == 1 && flat_run(&plan->a_rows, rows.first) >= rows.count)
        return (matrix){(char *)a + flat_offset(&plan->a_rows, rows.first), plan->a_rows.pitch[0]};
    copy_rows(plan, a, rows, (element_rows){dense_run(room.data, plan->a_type), room.pitch});
    return room;
}

static inline gemm_term term_for(const tensor_gemm_plan *plan, const char *a, range rows, const task_scratch *scratch,
                                 const packed_matrix *b) {
    if (is_quantised(plan->a_type))
        return (gemm_term){scratch->a, b,
                           .integers = {integer_rows(plan, a, rows, as_bytes(scratch->a)), plan->a_type}};
    if (!plan->segments || !is_aligned_f32(plan->a_type, a)) {
        copy_rows(plan, a, rows, float_rows(scratch->a.data, scratch->a.stride));
        return (gemm_term){scratch->a, .b = b};
    }
    gemm_term term = {{(float *)a, plan->a_rows.pitch[0] / (int64_t)sizeof(float)}, .b = b};
    if (plan->segments > 1) term.segments = (a_segments){plan->segments, plan->a_k.extent[0], scratch->segment_offsets};
    if (flat_run(&plan->a_rows, rows.first) >= rows.count) {
        term.a.data += flat_offset(&plan->a_rows, rows.first) / (int64_t)sizeof(float);
    } else {
        flat_offsets(&plan->a_rows, rows, sizeof(float), scratch->a_offsets);
        term.a_offsets = scratch->a_offsets;
    }
    return term;
}

static inline void multiply_rows(const tensor_gemm_plan *plan, const gemm_context *with, char *y, const char *a,
                                 const gemm_weights *weights, range rows, float_matrix residual,
                                 const task_scratch *scratch) {
    const gemm_term term = term_for(plan, a, rows, scratch, &weights->b);
    const bool even = flat_run(&plan->y_rows, rows.first) >= rows.count;
    if (!even) flat_offsets(&plan->y_rows, rows, 1, scratch->y_offsets);
    y += even ? flat_offset(&plan->y_rows, rows.first) : 0;

    // Integer sums move as they are, like floats.
    const element_run d = {y, plan->y_type == ISOBIT_I32 ? ISOBIT_F32 : plan->y_type, plan->y_pitch};
    // An activation would load vectors that overlap the masked stores just before, and wait for them.
    const bool has_activation = residual.data || plan->activation.kind != ISOBIT_IDENTITY;
    const int missing = missing_lanes(with->kernels, plan->n);
    const bool in_place = even && is_aligned_f32(d.type, y) && is_dense(d) && !(missing && has_activation);
    const float_matrix c = in_place ? (float_matrix){(float *)y, plan->y_rows.pitch[0] / 4} : scratch->c;
    const gemm_epilogue epilogue = {plan->n, plan->activation, residual, .d = {d, plan->y_rows.pitch[0]},
                                    .d_offsets = even ? NULL : scratch->y_offsets};
    isobit_gemm(with, &(gemm){rows.count,
                              {weights->bias, 0},
                              c,
                              &term,
                              1,
                              !in_place || has_activation ? &epilogue : NULL,
                              in_place ? missing : 0});
}

typedef struct tensor_gemm_job {
    const tensor_gemm_plan *plan;
    char *y;
    const char *a, *packed;
    char *scratch;
} tensor_gemm_job;

static int64_t batch_offset(const tensor_gemm_plan *plan, const flat_axis *axis, int64_t index) {
    return plan->batch > 1 ? flat_offset(axis, index) : 0;
}

// Some rows of one GEMM of the batch, in even blocks.
static inline void multiply_share(const tensor_gemm_job *job, int64_t index, range share, const task_scratch *scratch) {
    const tensor_gemm_plan *plan = job->plan;
    const gemm_weights *weights = (const gemm_weights *)(job->packed + batch_offset(plan, &plan->b_batch, index));
    gemm_context with = {plan->context,
                         kernels_of(plan->context),
                         plan->tasks == 1,
                         resume_order(&weights->order),
                         .integer_result = plan->y_type == ISOBIT_I32,
                         .quantised = scratch->quantised};
    const int64_t blocks = share.count <= plan->block_rows ? 1 : div_up(share.count, plan->block_rows);
    for (int64_t block = 0; block < blocks; block++) {
        range rows = split_evenly(share.count, blocks, block);
        rows.first += share.first;
        const float_matrix residual =
            plan->residual.data ? matrix_at(plan->residual, index * plan->m + rows.first, 0) : plan->residual;
        multiply_rows(plan, &with, job->y + batch_offset(plan, &plan->y_batch, index),
                      job->a + batch_offset(plan, &plan->a_batch, index), weights, rows, residual, scratch);
        with.reversed = !with.reversed;
    }
    if (share.first == 0 && weights->alternates) keep_order(&weights->order, with.reversed);
}

static void tensor_gemm_task(void *work, int task) {
    const tensor_gemm_job *job = work;
    const tensor_gemm_plan *plan = job->plan;
    const task_scratch scratch = lay_out_scratch(plan, &(arena){job->scratch + task * plan->task_bytes, 0});
    for (int64_t segment = 0; segment < plan->segments; segment++)
        scratch.segment_offsets[segment] = flat_offset(&plan->a_k, segment * plan->a_k.extent[0]) / 4;
    const range own = split_evenly(plan->batch * plan->m, plan->tasks, task);
    for (int64_t row = own.first, end = own.first + own.count, count = 0; row < end; row += count) {
        count = imin(end - row, plan->m - row % plan->m);
        multiply_share(job, row / plan->m, (range){row % plan->m, count}, &scratch);
    }
}

void isobit_run_tensor_gemm(const tensor_gemm_plan *plan, char *y, const char *a, const char *packed, char *scratch) {
    isobit_run_tasks(plan->context, plan->tasks, tensor_gemm_task, &(tensor_gemm_job){plan, y, a, packed, scratch});
}

// The five norms, forward and backward, one panel after another.
#include "core/backend.h"
#include "core/threads.h"
#include "cpu/norm/record.h"
#include "cpu/norm/sweep.h"

enum {
    // Rescaling once and re-centring thrice is enough for any finite input.
    MAX_MEASUREMENTS = 6,
    // Elementwise weights' gradients are summed in f32 over about this many lines, and then moved to doubles.
    LINES_BETWEEN_DRAINS = 512,
};

static const operand *operand_of(const norm_plan *plan, operand_name name) {
    return plan->operands[name].data ? &plan->operands[name] : NULL;
}

static int64_t group_elements(const norm_problem *p) { return p->length * p->group_lines; }

// Gives each line the total over its group, each term times its weight if there are weights.
static void pool(double *sums, const float *weights, int64_t lines, int64_t group_lines) {
    if (group_lines == 1 && !weights) return;
    for (int64_t first = 0; first < lines; first += group_lines) {
        double total = 0;
        for (int64_t line = first; line < first + group_lines; line++)
            total += weights ? sums[line] * weights[line] : sums[line];
        for (int64_t line = first; line < first + group_lines; line++) sums[line] = total;
    }
}

static wide_sums pooled_sums(const panel *at, const float *weights) {
    const wide_sums sums = segment_sums(at, 0);
    pool(sums.plain, weights, at->lines.count, at->plan->problem->group_lines);
    pool(sums.product, weights, at->lines.count, at->plan->problem->group_lines);
    return sums;
}

static bool settle(const panel *at, int64_t depth) {
    const norm_problem *p = at->plan->problem;
    return at->plan->kernels->statistics->settle(&at->statistics, pooled_sums(at, NULL), at->lines.count,
                                                 depth * p->group_lines, p->centred, p->eps);
}

// One pass finds mean and variance together, from sums about a guess at the mean. If the guess was too far off for
// that to be accurate, the pass gave a better one and is repeated. The first guess is zero, or, where a second pass
// would come from memory and not from cache, what a sample suggests.
static void measure(const panel *at, const operand *x) {
    const norm_plan *plan = at->plan;
    const pass moments = {plan->kernels->norm->moments, true, .operand = {[NORM_X] = x}};
    fill_floats(at->statistics.scale, at->lines.count, 1);
    fill_floats(at->statistics.shift, at->lines.count, 0);
    if (plan->segments > 1 && plan->problem->centred) {
        const int64_t sampled = isobit_sample_panel(at, &moments) * plan->problem->group_lines;
        const double *sums = pooled_sums(at, NULL).plain;
        for (int64_t line = 0; line < at->lines.count; line++)
            at->statistics.shift[line] = (float)(-sums[line] / (double)sampled);
    }
    int measurements = 0;
    do isobit_sweep_panel(at, &moments);
    while (!settle(at, plan->problem->length) && ++measurements < MAX_MEASUREMENTS);
    plan->kernels->statistics->finish(&at->statistics, at->lines.count, plan->problem->eps);
}

static record record_of(const panel *at) {
    const norm_problem *p = at->plan->problem;
    const range groups = {(at->sample * p->lines + at->lines.first) / p->group_lines, at->lines.count / p->group_lines};
    return (record){at->plan->kernels, p, &at->statistics, groups, p->group_lines, at->mean_gradient};
}

// Reads the statistics if the caller gives them, and otherwise writes what the caller wants of them.
static void trade_statistics(const panel *at) {
    const norm_problem *p = at->plan->problem;
    if (!p->statistics && !p->moments && !p->mean && !p->variance) return;
    const record kept = record_of(at);
    if (p->source == READ_RUNNING) isobit_load_running(&kept);
    if (p->source == READ_SAVED) {
        isobit_load_saved(&kept);
    } else {
        isobit_store_statistics(&kept, (double)group_elements(p));
    }
}

static void find_statistics(const panel *at, const operand *x) {
    if (at->plan->problem->source == MEASURE_INPUT) measure(at, x);
    trade_statistics(at);
}

// Takes as many lines as it can through the pipeline, and leaves the rest in the panel.
static void forward_pipelined(panel *at, const pass *apply) {
    const range all = at->lines;
    at->lines.count = isobit_pipeline_panel(at, at->plan->kernels->pipeline->forward, apply);
    if (at->lines.count > 0) trade_statistics(at);
    at->lines = (range){all.first + at->lines.count, all.count - at->lines.count};
}

static void forward(panel *at) {
    const norm_plan *plan = at->plan;
    const operand *x = operand_of(plan, X), *residual = operand_of(plan, RESIDUAL), *y = operand_of(plan, Y);
    if (residual && plan->problem->elementwise) {
        // What is normalised is the rounded sum. If the caller does not want it, y can hold it meanwhile.
        const operand *sum = operand_of(plan, SUM) ? operand_of(plan, SUM) : y;
        isobit_sweep_panel(at, &(pass){plan->kernels->norm->add, .operand = {x, residual, [NORM_RESULT] = sum}});
        x = sum;
        residual = NULL;
    }
    const pass apply = {plan->kernels->norm->apply, .operand = {x, residual, [NORM_RESULT] = y}};
    forward_pipelined(at, &apply);
    if (at->lines.count == 0) return;
    find_statistics(at, x);
    if (y) isobit_sweep_panel(at, &apply);
}

// Shares are merged into the first, in order. A lone worker does that as it goes, so its later shares need only one
// slot.
static bool merges_early(const norm_plan *plan) { return plan->workers == 1; }
static int64_t slot_of(const norm_plan *plan, int64_t share) { return merges_early(plan) ? imin(share, 1) : share; }

static wide_sums sums_of_share(const norm_plan *plan, int64_t share) {
    double *plain = plan->share_sums + slot_of(plan, share) * 2 * plan->weights;
    return (wide_sums){plain, plain + plan->weights};
}

static void merge_share(const norm_plan *plan, int64_t share) {
    double *sums = sums_of_share(plan, share).plain;
    add_doubles(plan->share_sums, sums, 2 * plan->weights);
    if (merges_early(plan)) memset(sums, 0, (size_t)(2 * plan->weights) * sizeof(double));
}

// Batch norm's gradient sums, to or from the caller. Returns the number of values behind each.
static double exchange_sums(const panel *at, transfer way) {
    const record kept = record_of(at);
    const norm_problem *p = kept.problem;
    const wide_sums sums = segment_sums(at, 0);
    for (int row = SUMS_GRADIENT; row <= SUMS_PROJECTION; row++) {
        double *values = row == SUMS_GRADIENT ? sums.plain : sums.product;
        if (way == SCATTER) kept.kernels->statistics->narrow(kept.spare, values, 1, at->lines.count);
        isobit_move_row(&kept, way, p->sums, row, kept.spare);
        for (int64_t line = 0; way == GATHER && line < at->lines.count; line++) values[line] = kept.spare[line];
    }
    fill_floats(kept.spare, at->lines.count, (float)p->length);
    isobit_move_row(&kept, way, p->sums, SUMS_COUNT, kept.spare);
    return kept.spare[0];
}

// Where a line has one weight, its sums are that weight's gradients.
static void keep_line_gradients(const panel *at, int64_t share) {
    if (!at->plan->weights || at->plan->problem->elementwise) return;
    const wide_sums to = sums_of_share(at->plan, share), from = segment_sums(at, 0);
    add_doubles(to.plain + at->lines.first, from.plain, at->lines.count);
    add_doubles(to.product + at->lines.first, from.product, at->lines.count);
}

static void average_gradients(const panel *at, double count) {
    const norm_problem *p = at->plan->problem;
    const statistics_kernels *kernels = at->plan->kernels->statistics;
    const wide_sums sums = pooled_sums(at, p->elementwise ? NULL : at->weight);
    kernels->narrow(at->mean_gradient, sums.plain, p->centred ? 1 / count : 0, at->lines.count);
    kernels->narrow(at->mean_projection, sums.product, 1 / count, at->lines.count);
}

static void backward(const panel *at, int64_t share) {
    const norm_plan *plan = at->plan;
    const norm_problem *p = plan->problem;
    const operand *x = operand_of(plan, X), *residual = operand_of(plan, RESIDUAL), *dy = operand_of(plan, DY);
    const operand *dx = operand_of(plan, DX), *dresidual = operand_of(plan, DRESIDUAL);
    const bool gathers = !(p->pass == NORM_GRADIENT_APPLY) && (!p->fixed_statistics || plan->weights),
               applies = dx || dresidual;
    const pass apply = {plan->kernels->norm->gradient_apply,
                        .operand = {x, residual, dy, operand_of(plan, DSUM), dx, dresidual}};
    const pass gather = {plan->kernels->norm->gradient_sums,
                         true,
                         {x, residual, dy},
                         gathers && applies && p->fixed_statistics ? &apply : NULL};
    find_statistics(at, x);
    if (dx && isobit_pipeline_panel(at, plan->kernels->pipeline->backward, &apply) > 0) return;
    if (gathers) isobit_sweep_panel(at, &gather);
    keep_line_gradients(at, share);
    const double count =
        p->sums ? exchange_sums(at, (p->pass == NORM_GRADIENT_APPLY) ? GATHER : SCATTER) : (double)group_elements(p);
    if (!applies || gather.then) return;
    if (!p->fixed_statistics) average_gradients(at, count);
    isobit_sweep_panel(at, &apply);
}

static void lay_out_panel(const norm_plan *plan, arena *memory, panel *at) {
    const int64_t lines = round_up(plan->panel_lines, STRIP) + STRIP; // A pipeline's last group may jut out.
    const int64_t depth = plan->problem->elementwise ? round_up(plan->weights, STRIP) : 0;
    float **arrays[] = {&at->statistics.scale,     &at->statistics.shift, &at->statistics.mean,
                        &at->statistics.remainder, &at->weight,           &at->bias,
                        &at->mean_gradient,        &at->mean_projection};
    for (int i = 0; i < COUNT_OF(arrays); i++) *arrays[i] = TAKE(memory, float, lines);
    at->depth_sums.plain = TAKE(memory, float, depth);
    at->depth_sums.product = TAKE(memory, float, depth);
    // Besides starting the sums, this keeps slow subnormals out of the padding.
    if (memory->memory) memset(memory->memory, 0, (size_t)memory->used);
    at->statistics.exact_mean = TAKE(memory, double, lines);
    at->statistics.variance = TAKE(memory, double, lines);
    at->sums = TAKE(memory, double, plan->segments * 2 * plan->panel_lines);
    at->plan = plan;
}

static void run_share(panel *at, int64_t share, int64_t column) {
    const norm_plan *plan = at->plan;
    const norm_problem *p = plan->problem;
    const range rows = split_evenly(plan->panel_rows, plan->shares, share);
    const int64_t drain_period = div_up(LINES_BETWEEN_DRAINS, plan->panel_lines);
    for (int64_t done = 0; done < rows.count; done++) {
        const int64_t index = (rows.first + done) * plan->panel_columns + column;
        at->sample = index / plan->panels_per_sample;
        at->lines = block_of(p->lines, plan->panel_lines, index % plan->panels_per_sample);
        if (!p->elementwise && done == 0) {
            isobit_read_parameter(plan->kernels, p->weight, NEUTRAL_WEIGHT, at->lines, at->weight);
            isobit_read_parameter(plan->kernels, p->bias, NEUTRAL_BIAS, at->lines, at->bias);
        }
        if (p->dy) {
            backward(at, share);
        } else {
            forward(at);
        }
        if (p->elementwise && plan->weights && ((done + 1) % drain_period == 0 || done + 1 == rows.count))
            plan->kernels->statistics->drain(sums_of_share(plan, share), at->depth_sums, plan->weights);
    }
}

static void work_through(void *work, int worker) {
    const norm_plan *plan = work;
    workbench bench;
    panel at = {.bench = &bench};
    isobit_lay_out_workbench(plan, &(arena){plan->thread_scratch + worker * plan->thread_bytes, 0}, &bench);
    lay_out_panel(plan, &(arena){plan->worker_scratch + worker * plan->worker_bytes, 0}, &at);
    const range tasks = split_evenly(plan->shares * plan->panel_columns, plan->workers, worker);
    for (int64_t task = tasks.first; task < tasks.first + tasks.count; task++) {
        const int64_t share = task / plan->panel_columns, column = task % plan->panel_columns;
        run_share(&at, share, column);
        if (plan->weights && merges_early(plan) && share > 0 && column + 1 == plan->panel_columns)
            merge_share(plan, share);
    }
}

static void store_gradient(const norm_plan *plan, const isobit_tensor *gradient, const double *sums) {
    float narrowed[256];
    for (int64_t block = 0; gradient && block < div_up(plan->weights, COUNT_OF(narrowed)); block++) {
        const range part = block_of(plan->weights, COUNT_OF(narrowed), block);
        plan->kernels->statistics->narrow(narrowed, sums + part.first, 1, part.count);
        isobit_move_floats(plan->kernels, SCATTER, gradient, part, narrowed);
    }
}

static void store_gradients(void *work, int index) {
    (void)index;
    const norm_plan *plan = work;
    for (int64_t share = 1; !merges_early(plan) && share < plan->shares; share++) merge_share(plan, share);
    store_gradient(plan, plan->problem->dbias, sums_of_share(plan, 0).plain);
    store_gradient(plan, plan->problem->dweight, sums_of_share(plan, 0).product);
}

static int64_t lay_out(norm_plan *plan, char *scratch) {
    arena memory = {scratch, 0}, worker = {0}, thread = {0};
    lay_out_panel(plan, &worker, &(panel){0});
    isobit_lay_out_workbench(plan, &thread, &(workbench){0});
    plan->worker_bytes = worker.used;
    plan->thread_bytes = thread.used;
    const int64_t slots = slot_of(plan, imax(plan->shares, 1) - 1) + 1;
    plan->share_sums = TAKE(&memory, double, mul_sat(slots, 2 * plan->weights));
    if (scratch) memset(scratch, 0, (size_t)memory.used);
    plan->worker_scratch = arena_take(&memory, plan->workers, worker.used);
    plan->thread_scratch = arena_take(&memory, (int64_t)plan->workers * plan->helpers, thread.used);
    return memory.used;
}

static isobit_status plan_norm(isobit_plan *plan) {
    isobit_plan_norm(plan->context, plan->problem, plan->state);
    plan->scratch_bytes = lay_out(plan->state, NULL);
    return ISOBIT_OK;
}

static isobit_status run_norm(const isobit_plan *whole, char *scratch) {
    norm_plan *plan = whole->state;
    const norm_problem *p = plan->problem;
    const isobit_tensor *tensors[OPERAND_NAMES] = {p->x, p->residual, p->dy, p->dsum,
                                                   p->y, p->sum,      p->dx, p->dresidual};
    for (int name = 0; name < OPERAND_NAMES; name++)
        plan->operands[name].data = tensors[name] ? origin_of(tensors[name]) : NULL;
    lay_out(plan, scratch);
    isobit_run_tasks(plan->context, plan->workers, work_through, plan);
    if (plan->weights) isobit_run_tasks(plan->context, 1, store_gradients, plan);
    return ISOBIT_OK;
}

const routine isobit_cpu_norm = {&isobit_norm_operation, sizeof(norm_plan), plan_norm, .run = run_norm};

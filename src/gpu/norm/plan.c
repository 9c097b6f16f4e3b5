// The five norms on a GPU: which kernels run, and how each is split into blocks.
//
// A group that the back end can hold on chip is read once. Any other is read once for its sums, and again to apply
// them.
#include "gpu/norm/layout.h"
#include "gpu/norm/pass.h"
#include "gpu/routines.h"

static int64_t group_count(const norm_job *job) {
    return job->sample_groups ? job->samples * job->sample_groups : job->lines / job->group_lines;
}

static table scratch_table(gpu_plan *plan, int rows, int64_t columns) {
    char *data = (char *)TAKE(&plan->scratch, float, mul_sat(rows, columns));
    return (table){data, columns * (int64_t)sizeof(float), sizeof(float), ISOBIT_F32};
}

static int64_t partial_count(const norm_job *job) { return mul_sat(job->samples * job->pass.segments, job->lines); }

static isobit_status apply(gpu_plan *plan, gpu_kernel kernel, norm_job job, bool columns) {
    variant v;
    TRY(isobit_gpu_shape_pass(plan, kernel, columns, &job, &v));
    return isobit_gpu_add_pass(plan, kernel, &job, v);
}

static final_reduction reduction_of(const gpu_plan *plan, int64_t samples, int64_t parts, int64_t lines, int64_t span) {
    const int across = plan->threads / power_of_two_from(div_up(parts * span, REDUCED_AT_ONCE), plan->threads);
    const int64_t totals = samples * (lines / span);
    return (final_reduction){.totals = totals,
                             .sample_totals = lines / span,
                             .blocks = div_up(totals, across),
                             .parts = (uint32_t)parts,
                             .span = (uint32_t)span,
                             .across_bits = TRAILING_ZEROS(across)};
}

// Of the partial sums that a pass leaves. Each repeat of the lines is one more part.
static final_reduction reduction_of_pass(const gpu_plan *plan, const norm_job *job, int64_t samples, int64_t parts,
                                         int64_t span) {
    return reduction_of(plan, samples, parts * repeats_of_lines(job), job->lines / repeats_of_lines(job), span);
}

static final_reduction by_weight(const gpu_plan *plan, const norm_job *job) {
    return reduction_of_pass(plan, job, 1, job->samples * job->pass.segments, job->weight_lines);
}

static final_reduction by_group(const gpu_plan *plan, const norm_job *job) {
    if (!job->sample_groups) return by_weight(plan, job);
    return reduction_of_pass(plan, job, job->samples, job->pass.segments, job->group_lines);
}

static isobit_status add_final_reduction(gpu_plan *plan, const norm_job *job) {
    return ADD_LAUNCH(plan, REDUCE_SUMS, (variant){0}, job->by_group.blocks + job->by_weight.blocks, job);
}

static isobit_status try_on_chip(gpu_plan *plan, const norm_layout *layout, norm_job *job, on_chip_mode mode,
                                 bool *planned) {
    on_chip_outcome outcome = {false, 0};
    if (!plan->independent && job->samples && job->lines && job->length)
        TRY(plan->driver->plan_on_chip(plan, job, isobit_gpu_norm_variant(job, layout->columns), mode, &outcome));
    *planned = outcome.planned;
    if (!outcome.parts) return ISOBIT_OK;
    job->by_weight = reduction_of(plan, 1, outcome.parts, job->elementwise ? job->length : job->lines, 1);
    return add_final_reduction(plan, job);
}

static void drop_addend(norm_job *job) {
    job->addend = (operand){0};
    job->has_addend = false;
}

// Fills in job->statistics, which are scratch unless the caller wants them.
static isobit_status measure(gpu_plan *plan, const norm_layout *layout, norm_job *job) {
    if (!layout->problem.statistics) job->statistics = scratch_table(plan, ISOBIT_STATISTICS_ROWS, group_count(job));
    norm_job input = *job;
    drop_addend(&input);
    input.dy = input.result = input.second_result = (operand){0};
    input.weight = input.bias = input.dweight = input.dbias = input.row_scales = (table){0};
    input.conversion.type = ISOBIT_ABSENT;
    bool planned;
    TRY(try_on_chip(plan, layout, &input, ON_CHIP_FORWARD, &planned));
    return planned ? ISOBIT_OK : isobit_gpu_measure(plan, &input, layout->columns);
}

static isobit_status find_given_statistics(gpu_plan *plan, norm_job job, int64_t channels) {
    job.lines = channels;
    return ADD_LAUNCH(plan, GIVEN_STATISTICS, (variant){0}, div_up(channels, plan->threads), &job);
}

// What is normalised is the rounded sum. If the caller does not want it, y can hold it meanwhile.
static isobit_status add_residual(gpu_plan *plan, const norm_layout *layout, norm_job *job) {
    norm_job addition = *job;
    addition.weight = addition.bias = addition.statistics = (table){0};
    addition.activation.kind = ISOBIT_IDENTITY;
    addition.conversion.type = ISOBIT_ABSENT;
    addition.elementwise = false; // So that the residual comes last, after a normalisation that changes nothing.
    job->x = addition.result = layout->problem.sum ? job->second_result : job->result;
    job->second_result = addition.second_result = (operand){0};
    drop_addend(job);
    return apply(plan, PASS_APPLY, addition, layout->columns);
}

// For rows that do not fit on chip. y goes through f32 in scratch, with each row's elements innermost.
static isobit_status apply_and_fit(gpu_plan *plan, const norm_layout *layout, norm_job job) {
    const norm_problem *p = &layout->problem;
    const int64_t rows = job.samples * job.lines, size = sizeof(float);
    char *wide = (char *)TAKE(&plan->scratch, float, mul_sat(rows, job.length));
    job.result = (operand){wide, job.lines * job.length * size, job.length * size, size};
    job.conversion = (conversion){job.type == ISOBIT_F32 ? ISOBIT_ABSENT : ISOBIT_F32, .vectorised = false};
    TRY(apply(plan, PASS_APPLY, job, layout->columns));

    int order[ISOBIT_MAX_RANK], placed = 0;
    for (int reduced = 0; reduced < 2; reduced++)
        for (int axis = 0; axis < p->y->rank; axis++)
            if (has_axis(p->reduced_axes, axis) == reduced) order[placed++] = axis;
    const isobit_tensor from = isobit_vector(wide, ISOBIT_F32, rows * job.length), to = permuted(p->y, order);
    const fit_job fit = {job.length, flat_tensor_of(&from), flat_tensor_of(&to), table_of(p->row_scales)};
    return ADD_LAUNCH(plan, FIT_ROWS, (variant){0}, rows, &fit);
}

static isobit_status forward(gpu_plan *plan, const norm_layout *layout, norm_job *job) {
    const norm_problem *p = &layout->problem;
    bool planned = false;
    if (p->steps & NORM_REDUCE) TRY(try_on_chip(plan, layout, job, ON_CHIP_FORWARD, &planned));
    if (planned) return ISOBIT_OK;
    if (p->steps & NORM_ADD_RESIDUAL) TRY(add_residual(plan, layout, job));
    if (p->steps & NORM_REDUCE) TRY(measure(plan, layout, job));
    if (p->source == READ_RUNNING && p->statistics) TRY(find_given_statistics(plan, *job, group_count(job)));
    if (p->row_scales) return apply_and_fit(plan, layout, *job);
    return p->steps & NORM_NORMALISE ? apply(plan, PASS_APPLY, *job, layout->columns) : ISOBIT_OK;
}

static operand transposed(operand o) { return (operand){o.data, o.sample_pitch, o.element_pitch, o.line_pitch}; }

// An elementwise weight's gradient is a sum across lines, which is a sum along them in the transposed job.
static norm_job with_a_line_for_each_weight(const norm_job *job) {
    norm_job swapped = *job;
    swapped.lines = job->length;
    swapped.length = job->lines;
    swapped.x = transposed(job->x);
    swapped.dy = transposed(job->dy);
    drop_addend(&swapped);
    swapped.result = swapped.second_result = (operand){0};
    swapped.elementwise = false;
    swapped.sums = (table){0};
    return swapped;
}

static isobit_status sum_elementwise_weights(gpu_plan *plan, const norm_job *job, bool columns) {
    norm_job swapped = with_a_line_for_each_weight(job);
    variant v;
    TRY(isobit_gpu_shape_pass(plan, PASS_WEIGHT_SUMS, !columns, &swapped, &v));
    swapped.weight_sums = TAKE(&plan->scratch, sum_pair, partial_count(&swapped));
    TRY(isobit_gpu_add_pass(plan, PASS_WEIGHT_SUMS, &swapped, v));
    swapped.by_weight = by_weight(plan, &swapped);
    return add_final_reduction(plan, &swapped);
}

// One pass gives the sums for each weight, which are its gradients, and those for each group, which dx needs. A batch
// norm's groups are its weights, so it has only the first kind, and dx applies the weight afterwards.
static isobit_status sum_gradients(gpu_plan *plan, const norm_layout *layout, norm_job *job, bool for_weights,
                                   bool for_groups) {
    if (for_groups && !layout->problem.sums) job->sums = scratch_table(plan, ISOBIT_SUMS_ROWS, group_count(job));
    if (layout->batch) for_weights |= for_groups, for_groups = false;
    if (!for_weights && !for_groups) return ISOBIT_OK;

    norm_job sums = *job;
    sums.result = sums.second_result = (operand){0};
    if (job->elementwise) drop_addend(&sums);
    variant v;
    TRY(isobit_gpu_shape_pass(plan, PASS_GRADIENT_SUMS, layout->columns, &sums, &v));
    if (for_weights) {
        sums.weight_sums = TAKE(&plan->scratch, sum_pair, partial_count(&sums));
        sums.by_weight = by_weight(plan, &sums);
    }
    if (for_groups) {
        sums.group_sums = TAKE(&plan->scratch, sum_pair, partial_count(&sums));
        sums.by_group = by_group(plan, &sums);
    }
    TRY(isobit_gpu_add_pass(plan, PASS_GRADIENT_SUMS, &sums, v));
    return add_final_reduction(plan, &sums);
}

static isobit_status backward(gpu_plan *plan, const norm_layout *layout, norm_job *job) {
    const norm_problem *p = &layout->problem;
    const bool weight_gradients = p->dweight || p->dbias, input_gradients = p->steps & NORM_INPUT_GRADIENT;
    if (p->steps & NORM_REDUCE) TRY(measure(plan, layout, job));
    if (p->activation.kind == ISOBIT_IDENTITY) {
        job->bias = (table){0}; // Like batch norm's residual, it matters only for the activation's slope.
        if (!p->elementwise) drop_addend(job);
    }
    const on_chip_mode mode = weight_gradients ? ON_CHIP_BACKWARD_WITH_WEIGHTS : ON_CHIP_BACKWARD;
    bool planned = false;
    if (p->pass == NORM_BACKWARD && !p->fixed_statistics) TRY(try_on_chip(plan, layout, job, mode, &planned));
    if (planned) return ISOBIT_OK;

    if (p->elementwise && weight_gradients) TRY(sum_elementwise_weights(plan, job, layout->columns));
    const bool for_groups = p->pass == NORM_GRADIENT_SUMS || (input_gradients && !p->fixed_statistics);
    if (p->steps & NORM_REDUCE_GRADIENT)
        TRY(sum_gradients(plan, layout, job, weight_gradients && !p->elementwise, for_groups));
    return input_gradients ? apply(plan, PASS_GRADIENT_APPLY, *job, layout->columns) : ISOBIT_OK;
}

isobit_status isobit_gpu_plan_norm(gpu_plan *plan, const norm_problem *problem) {
    norm_layout layout;
    TRY(isobit_gpu_lay_out_norm(plan, problem, &layout));
    TRY((is_backward(problem) ? backward : forward)(plan, &layout, &layout.job));
    return isobit_gpu_deliver_norm(plan, &layout);
}

isobit_status isobit_gpu_plan_norm_merge(gpu_plan *plan, const norm_problem *p) {
    norm_layout layout;
    TRY(isobit_gpu_lay_out_norm(plan, p, &layout));
    const isobit_tensor *parts = layout.problem.moments;
    layout.job.samples = parts->shape[0];
    layout.job.x = (operand){origin_of(parts), pitch_of(parts, 0), pitch_of(parts, 2), pitch_of(parts, 1)};
    TRY(find_given_statistics(plan, layout.job, p->lines));
    return isobit_gpu_deliver_norm(plan, &layout);
}

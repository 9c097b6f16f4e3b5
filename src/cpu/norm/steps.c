// The steps of a norm on one panel: reduce, finalise and normalise, and their gradients.
#include "cpu/norm/tables.h"
#include "cpu/norm/tile.h"
#include "formulas/norm_tables.h"
#include "formulas/quantisation.h"
#include "formulas/rounding.h"

static int64_t group_elements(const norm_problem *p) { return p->length * p->group_lines; }

static group_statistics groups_of(const panel *at) {
    const norm_problem *p = at->plan->problem;
    const range groups = {(at->sample * p->lines + at->lines.first) / p->group_lines, at->lines.count / p->group_lines};
    return (group_statistics){
        at->plan->kernels, p, &at->statistics, groups, p->group_lines, {at->mean_gradient, at->mean_dy_xhat}};
}

// For joined rows. It must follow each change to an array of the lines' terms.
static void repeat_terms(const panel *at, float *first, float *second) {
    if (!repeats_terms(at->plan)) return;
    at->plan->kernels->statistics->repeat(first, at->lines.count, SUM_LANES);
    if (second) at->plan->kernels->statistics->repeat(second, at->lines.count, SUM_LANES);
}

// From the sums that a pass has left.
static measurement pooled(const panel *at, const float *weights, float count) {
    const norm_problem *p = at->plan->problem;
    const sum_arrays sums = line_sums(at);
    at->plan->kernels->statistics->sum_groups(sums.x, weights, at->lines.count, p->group_lines);
    at->plan->kernels->statistics->sum_groups(sums.xy, weights, at->lines.count, p->group_lines);
    return (measurement){sums, at->lines.count, count, p->centred, at->eps};
}

static float element_at(const char *address, const norm_problem *p) {
    const isobit_type type = p->x->type;
    if (is_quantised(type)) return dequantise_byte((uint8_t)*address, p->x_scale, type == ISOBIT_I8);
    float wide;
    uint16_t narrow;
    memcpy(type == ISOBIT_F32 ? (void *)&wide : &narrow, address, type == ISOBIT_F32 ? sizeof wide : sizeof narrow);
    return type == ISOBIT_F32 ? wide : type == ISOBIT_BF16 ? widen_bf16(narrow) : widen_f16(narrow);
}

static const char *start_of_line(const panel *at, const operand *x, int64_t own_line) {
    const int64_t block = at->plan->problem->block, line = at->lines.first + own_line;
    return origin_of(x->tensor) + flat_offset(&x->samples, at->sample) +
           flat_offset(&x->lines, line >> TRAILING_ZEROS(block)) + (line & (block - 1)) * x->length.pitch[0];
}

// Sets each group's shift to minus the mean of a few samples.
static void guess_means(const panel *at, const operand *x) {
    const norm_problem *p = at->plan->problem;
    int64_t offsets[GUESS_SAMPLES];
    for (int j = 0; j < GUESS_SAMPLES; j++)
        offsets[j] = flat_offset(&x->length, sample_position(j, p->length) * p->block);
    for (int64_t first = 0; first < at->lines.count; first += p->group_lines) {
        float sum = 0;
        for (int64_t j = 0, line = 0; j < GUESS_SAMPLES; j++, line = line + 1 < p->group_lines ? line + 1 : 0)
            sum += element_at(start_of_line(at, x, first + line) + offsets[j], p);
        fill_floats(at->statistics.shift + first, p->group_lines, -(sum / GUESS_SAMPLES));
    }
}

// The loop of formulas/statistics.h. A line whose scale and shift do not change gets the same sums again.
static void reduce_and_finalise(const panel *at, const operand *x) {
    const norm_problem *p = at->plan->problem;
    const cpu_kernels *kernels = at->plan->kernels;
    const float count = (float)group_elements(p);
    fill_floats(at->statistics.scale, round_up(at->lines.count, STRIP), 1);
    fill_floats(at->statistics.shift, at->lines.count, 0);
    const bool guesses = p->centred && group_elements(p) > UNSAMPLED_GROUP;
    if (guesses) guess_means(at, x);
    measurement measured;
    int passes = 0;
    do {
        repeat_terms(at, at->statistics.scale, at->statistics.shift);
        isobit_reduce_pass(at, &(pass){kernels->norm->reduce, {[NORM_X] = x}, .unframed = passes == 0 && !guesses},
                           NULL);
        measured = pooled(at, NULL, count);
    } while (++passes < MAX_MEASUREMENTS && kernels->statistics->improve_frames(&at->statistics, &measured));
    kernels->statistics->finalise(&at->statistics, &measured);

    if (!p->moments && !p->mean && !p->variance) return;
    const group_statistics groups = groups_of(at);
    isobit_store_moments(&groups, &measured, count);
    isobit_update_running(&groups, &measured, count);
}

static void save_statistics(const panel *at) {
    if (!at->plan->problem->statistics) return;
    const group_statistics groups = groups_of(at);
    isobit_store_saved(&groups);
}

static void find_statistics(const panel *at, const operand *x) {
    const norm_problem *p = at->plan->problem;
    if (p->steps & NORM_REDUCE) {
        reduce_and_finalise(at, x);
    } else {
        const group_statistics groups = groups_of(at);
        if (p->source == READ_SAVED) isobit_load_saved(&groups);
        if (p->source == READ_RUNNING) isobit_load_running(&groups, at->eps);
    }
    if (p->source != READ_SAVED) save_statistics(at);
    repeat_terms(at, at->statistics.mean, at->statistics.offset);
    repeat_terms(at, at->statistics.rstd, NULL);
}

// Takes as many lines as it can through the pipeline, and leaves the rest in the panel.
static void forward_pipelined(panel *at, const pass *normalise) {
    const range all = at->lines;
    at->lines.count = isobit_pipeline_pass(at, at->plan->kernels->pipeline->forward, normalise);
    if (at->lines.count > 0) save_statistics(at);
    at->lines = (range){all.first + at->lines.count, all.count - at->lines.count};
}

// A row that is longer than a tile must be normalised twice, since its scale depends on all of it.
static void normalise_and_fit_scales(const panel *at, pass normalise) {
    const norm_problem *p = at->plan->problem;
    fill_floats(at->largest, at->lines.count, 0);
    normalise.only_measures = true;
    if (p->length > at->plan->tile_length) isobit_write_pass(at, &normalise);
    normalise.only_measures = false;
    isobit_write_pass(at, &normalise);
    for (int64_t line = 0; line < at->lines.count; line++) at->largest[line] = int8_scale(at->largest[line]);
    isobit_move_floats(at->plan->kernels, SCATTER, p->row_scales, groups_of(at).groups, at->largest);
}

void isobit_forward_panel(panel *at) {
    const norm_plan *plan = at->plan;
    const norm_kernels *kernels = plan->kernels->norm;
    const operand *x = operand_of(plan, X), *residual = operand_of(plan, RESIDUAL), *y = operand_of(plan, Y);
    if (plan->problem->steps & NORM_ADD_RESIDUAL) {
        // What is normalised is the rounded sum. If the caller does not want it, y can hold it meanwhile.
        const operand *sum = operand_of(plan, SUM) ? operand_of(plan, SUM) : y;
        isobit_write_pass(at, &(pass){kernels->add_residual, .operand = {x, residual, [NORM_RESULT] = sum}});
        x = sum;
        residual = NULL;
    }
    const pass normalise = {kernels->normalise, .operand = {x, residual, [NORM_RESULT] = y}};
    forward_pipelined(at, &normalise);
    if (at->lines.count == 0) return;
    find_statistics(at, x);
    if (plan->problem->row_scales) {
        normalise_and_fit_scales(at, normalise);
    } else if (plan->problem->steps & NORM_NORMALISE) {
        isobit_write_pass(at, &normalise);
    }
}

// A distributed batch norm's gradient sums, to or from the caller. Returns the number of elements behind each.
static float exchange_sums(const panel *at, transfer way) {
    const group_statistics groups = groups_of(at);
    const norm_problem *p = groups.problem;
    isobit_move_table_row(&groups, way, p->sums, SUMS_GRADIENT, line_sums(at).x);
    isobit_move_table_row(&groups, way, p->sums, SUMS_DY_XHAT, line_sums(at).xy);
    fill_floats(groups.spare[0], at->lines.count, (float)p->length);
    isobit_move_table_row(&groups, way, p->sums, SUMS_COUNT, groups.spare[0]);
    return groups.spare[0][0];
}

// Adds each sample's term of the parameters' gradients, or for elementwise weights sets the next one. Chains of rows
// have been adding to that all along.
static void set_weight_terms(panel *at, const pass *reducing) {
    const norm_plan *plan = at->plan;
    if (!plan->problem->elementwise) {
        const int64_t lines = imin(at->lines.count, plan->problem->lines);
        for (int64_t first = 0; first < at->lines.count; first += lines) {
            const sum_arrays term = next_term(&at->weight_sums), sums = sums_from(line_sums(at), first);
            memcpy(term.x, sums.x, (size_t)lines * sizeof(float));
            memcpy(term.xy, sums.xy, (size_t)lines * sizeof(float));
            add_term_pairwise(&at->weight_sums, lines);
        }
    } else if (!plan->lines_are_rows) {
        pass across = *reducing;
        across.kernel = plan->kernels->norm->reduce_across_lines;
        isobit_reduce_across_lines(at, &across);
    }
}

void isobit_backward_panel(panel *at) {
    const norm_plan *plan = at->plan;
    const norm_problem *p = plan->problem;
    const operand *x = operand_of(plan, X), *residual = operand_of(plan, RESIDUAL), *dy = operand_of(plan, DY);
    const pass reducing = {plan->kernels->norm->reduce_gradient, .operand = {x, residual, dy}};
    const pass writing = {
        plan->kernels->norm->input_gradient,
        .operand = {x, residual, dy, operand_of(plan, DSUM), operand_of(plan, DX), operand_of(plan, DRESIDUAL)}};
    const bool reduces = p->steps & NORM_REDUCE_GRADIENT, writes = p->steps & NORM_INPUT_GRADIENT;
    const bool fused = reduces && writes && p->fixed_statistics; // Then dx does not depend on the sums.
    find_statistics(at, x);
    // The backward pipeline does all the rows or none.
    if (p->dx && isobit_pipeline_pass(at, plan->kernels->pipeline->backward, &writing) > 0) return;
    if (reduces) isobit_reduce_pass(at, &reducing, fused ? &writing : NULL);
    if (plan->weights) set_weight_terms(at, &reducing);

    float count = (float)group_elements(p);
    if (p->sums) count = exchange_sums(at, p->pass == NORM_GRADIENT_APPLY ? GATHER : SCATTER);
    if (!writes || fused) return;
    if (!p->fixed_statistics) {
        const measurement measured = pooled(at, p->elementwise ? NULL : at->weight, count);
        plan->kernels->statistics->find_means((sum_arrays){at->mean_gradient, at->mean_dy_xhat}, &measured);
        repeat_terms(at, at->mean_gradient, at->mean_dy_xhat);
    }
    isobit_write_pass(at, &writing);
}

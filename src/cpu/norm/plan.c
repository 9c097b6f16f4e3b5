#include "cpu/norm/plan.h"
#include "core/threads.h"
#include "cpu/elements.h"

enum {
    ROW_PANEL_ELEMENTS = 8192, // About the first-level cache.
    MAX_TILE_ROWS = 512,
    FEW_COLUMNS = 64,
    PIPELINE_PANEL_ELEMENTS = 32768, // A pipeline needs only a few rows in cache, and gains by running long.
    MAX_PIPELINE_ROWS = 256,
    COLUMN_PANEL_ELEMENTS = 32768, // Well inside the second-level cache.
    MAX_TILE_COLUMNS = 1024,
    MAX_STAGED_COLUMNS = 128,
    PREFETCHED_PANEL_BYTES = 200 << 10,
    PARTS_PER_THREAD = 8,     // Segments or chunks. Their sizes are powers of two, so it takes several to split evenly.
    MAX_CHUNK_SUMS = 1 << 19, // Pairs of floats, over all the chunks.
};

// Whether every tile of the operand is a matrix with dense rows, given that rows are `run_length` long.
static bool is_tiled(const norm_plan *plan, const operand *view, int64_t run_length) {
    const flat_axis *columns = plan->lines_are_rows ? &view->length : &view->lines;
    return columns->pitch[0] == isobit_type_size(view->tensor->type) && view->lines.levels == 1 &&
           view->length.extent[0] % run_length == 0;
}

static void describe_operands(norm_plan *plan) {
    const norm_problem *p = plan->problem;
    const isobit_tensor *tensors[OPERAND_NAMES] = {p->x, p->residual, p->dy, p->dsum,
                                                   p->y, p->sum,      p->dx, p->dresidual};
    const bool spans_batch = !p->elementwise && has_axis(p->reduced_axes, 0);
    const int64_t space = extent_of(p->x, p->reduced_axes & ~1U);
    const bool has_runs = plan->lines_are_rows && spans_batch && space * p->block > 1 && space < p->length;
    const axis_set within_block = p->block > 1 ? axes_from(p->x->rank - 1, 1) : 0;
    plan->staged = mixes_types(p);
    for (int name = 0; name < OPERAND_NAMES; name++) {
        operand *view = &plan->operands[name];
        view->tensor = tensors[name];
        if (!view->tensor) continue;
        flatten(view->tensor, p->sample_axes, &view->samples);
        flatten(view->tensor, p->line_axes, &view->lines);
        flatten(view->tensor, p->reduced_axes | within_block, &view->length);
        plan->staged |= !is_tiled(plan, view, (has_runs ? space : imax(p->length, 1)) * p->block);
    }
    plan->run_length = has_runs && !plan->staged ? space : 0;
}

// It takes a few rows to repay repeating what varies along them.
static int64_t joined_columns_of(const norm_plan *plan) {
    const norm_problem *p = plan->problem;
    const bool along = plan->lines_are_rows;
    const int64_t columns = !along ? p->lines : plan->run_length ? plan->run_length : p->length;
    const bool fills_vectors = columns >= STRIP && columns % plan->kernels->lanes == 0;
    bool suits = plan->kernels->lanes > 1 && !plan->staged && p->block == 1 && columns < FEW_COLUMNS &&
                 (along ? columns > 1 && !fills_vectors && plan->tile_lines >= SUM_LANES
                        : !p->elementwise && p->length >= 3 * (int64_t)SUM_LANES);
    for (const operand *view = plan->operands; view < plan->operands + OPERAND_NAMES; view++)
        suits &=
            !view->tensor || (along ? view->lines : view->length).pitch[0] == columns * isobit_type_size(p->x->type);
    return suits ? columns : 0;
}

static bool suits_pipeline(const norm_plan *plan) {
    const norm_problem *p = plan->problem;
    return plan->lines_are_rows && p->elementwise && p->length >= LEAF_STRIDE &&
           p->length <= longest_pipelined_row(p->centred) && !plan->staged && (p->centred || !p->bias);
}

// How many lines suit the caches, whatever the groups.
static int64_t wanted_lines(const norm_plan *plan) {
    const norm_problem *p = plan->problem;
    const int64_t length = imax(plan->run_length ? plan->run_length : p->length, 1);
    if (plan->pipelined) {
        const int64_t lines = imin(PIPELINE_PANEL_ELEMENTS / length, MAX_PIPELINE_ROWS);
        return lines > 8 ? (int64_t)1 << FLOOR_LOG2(lines) : lines;
    }
    if (plan->lines_are_rows) {
        const int64_t lines = iclamp(ROW_PANEL_ELEMENTS / (mixes_types(p) ? 2 : 1) / length, p->block, MAX_TILE_ROWS);
        return lines - lines % (lines > SUM_LANES ? SUM_LANES : p->block);
    }
    if (!p->elementwise) return MAX_TILE_COLUMNS;
    if (plan->weights) return SUM_SPAN;
    return iclamp(round_up(COLUMN_PANEL_ELEMENTS / length, STRIP), 4 * (int64_t)STRIP, MAX_TILE_COLUMNS);
}

// Small samples whose lines are evenly spaced rows can share a panel. Their lines are then counted through them all.
static int64_t share_panel(norm_plan *plan, int64_t wanted_lines) {
    const norm_problem *p = plan->problem;
    const int64_t samples = imin(wanted_lines / imax(p->lines, 1), p->samples);
    if (samples < 2 || !plan->lines_are_rows || p->elementwise || plan->staged || p->length == 0 || p->lines % p->block)
        return 1;
    flat_axis lines[OPERAND_NAMES];
    for (int name = 0; name < OPERAND_NAMES; name++) {
        if (plan->operands[name].tensor)
            flatten(plan->operands[name].tensor, p->sample_axes | p->line_axes, &lines[name]);
        if (plan->operands[name].tensor && lines[name].levels > 1) return 1;
    }
    for (int name = 0; name < OPERAND_NAMES; name++)
        if (plan->operands[name].tensor) plan->operands[name].lines = lines[name];
    return samples;
}

static void cut_lines(norm_plan *plan) {
    const norm_problem *p = plan->problem;
    const int64_t lines = wanted_lines(plan);
    int64_t unit = p->group_lines; // Whole groups, and whole blocks.
    while (unit % p->block) unit *= 2;
    plan->panel_lines = imin(imax(lines - lines % unit, unit), imax(p->lines, 1));
    plan->panels_per_sample = div_up(p->lines, plan->panel_lines);
    plan->samples_per_panel = share_panel(plan, lines);
    plan->panel_lines *= plan->samples_per_panel;
    const bool small_tiles = plan->staged && !p->elementwise;
    plan->tile_lines = imin(plan->lines_are_rows ? imax(lines, mixes_types(p) ? 1 : 8)
                            : small_tiles        ? MAX_STAGED_COLUMNS
                                                 : lines,
                            plan->panel_lines);
    plan->tile_length = p->block > 1                                       ? SUM_BLOCK
                        : plan->lines_are_rows                             ? ROW_TILE_LENGTH
                        : plan->tile_lines <= FEW_COLUMNS && !plan->staged ? COLUMN_TILE_LENGTH
                                                                           : SUM_SPAN;
}

static void count_terms(norm_plan *plan) {
    const norm_problem *p = plan->problem;
    // There may be any number of empty samples, and they have nothing to give but statistics.
    const int64_t samples = p->length || p->statistics || p->row_scales ? p->samples : imin(p->samples, 1);
    plan->weight_panels = p->elementwise ? 1 : plan->panels_per_sample;
    plan->terms = !p->elementwise             ? samples
                  : sums_chains_of_rows(plan) ? div_up(samples * p->lines, NORM_CHAIN_ROWS)
                                              : samples * plan->panels_per_sample;
}

// The least power of two, times `unit`, that cuts `total` into no more than so many parts.
static int64_t power_of_two_part(int64_t total, int64_t unit, int64_t max_parts) {
    int64_t size = unit;
    while (size * max_parts < total) size *= 2;
    return size;
}

static void cut_chunks(norm_plan *plan, int workers) {
    const int64_t wanted = workers == 1 ? 1 : (int64_t)workers * PARTS_PER_THREAD;
    plan->chunk_terms = plan->weights
                            ? power_of_two_part(plan->terms, 1, iclamp(MAX_CHUNK_SUMS / plan->weights, 1, wanted))
                        : plan->weight_panels == 1 ? imax(div_up(plan->terms, wanted), 1)
                                                   : 1;
    plan->chunks = div_up(plan->terms, plan->chunk_terms);
    plan->workers = (int)iclamp(plan->chunks * plan->weight_panels, 1, workers);
}

static void cut_segments(norm_plan *plan, int helpers) {
    const int64_t length = plan->problem->length;
    const bool whole = helpers == 1 || plan->problem->row_scales; // One thread finds a row's largest magnitude.
    plan->segment_length =
        whole ? imax(length, 1)
              : power_of_two_part(length, imax(plan->tile_length, SUM_BLOCK), (int64_t)helpers * PARTS_PER_THREAD);
    plan->segments = imax(div_up(length, plan->segment_length), 1);
    plan->helpers = (int)iclamp(div_up(plan->panel_lines, plan->tile_lines) * plan->segments, 1, helpers);
}

// The time that the busiest thread takes, if `tasks` equal tasks make up `elements`.
static int64_t longest_wait(int64_t elements, int64_t tasks, int threads) {
    return div_up(tasks, threads) * (elements / imax(tasks, 1));
}

static void assign_threads(norm_plan *plan) {
    const norm_problem *p = plan->problem;
    const int64_t elements = element_count(p->x);
    const int threads = tasks_for(plan->context, elements, ELEMENTS_WORTH_A_THREAD);
    cut_chunks(plan, threads);
    if (threads > 1) {
        cut_segments(plan, tasks_for(plan->context, plan->panel_lines * p->length, ELEMENTS_WORTH_A_THREAD));
        const int64_t pieces = div_up(plan->panel_lines, plan->tile_lines) * plan->segments;
        // Helpers meet after every pass over every panel, so they must be an eighth faster.
        if (longest_wait(elements, pieces, plan->helpers) / 7 <
            longest_wait(elements, plan->chunks * plan->weight_panels, threads) / 8) {
            cut_chunks(plan, 1);
            return;
        }
    }
    cut_segments(plan, 1);
}

static int64_t lookahead_of(const norm_plan *plan) {
    const norm_problem *p = plan->problem;
    const int64_t size = isobit_type_size(p->x->type);
    const operand *x = &plan->operands[X];
    if (!plan->stream) return 0;
    // A panel's last pass reads from cache, which leaves the memory free to deliver the next panel.
    const bool revisited = (is_backward(p) || p->steps & NORM_REDUCE) && !plan->pipelined;
    const bool cached = plan->panel_lines * p->length * size <= PREFETCHED_PANEL_BYTES && plan->panels_per_sample > 1;
    if (revisited && cached) return plan->panel_lines / p->block * x->lines.pitch[0];
    return imax(plan->lines_are_rows
                    ? 0
                    : 2 * (int64_t)ROWS_TOGETHER * x->length.pitch[0] * (plan->joined_columns ? SUM_LANES : 1),
                4096);
}

void isobit_choose_norm_blocking(const isobit_context *context, const norm_problem *problem, norm_plan *plan) {
    plan->context = context;
    plan->kernels = kernels_of(context);
    plan->problem = problem;
    plan->lines_are_rows = problem->block > 1 || problem->row_scales || reduces_innermost_axis(problem);
    plan->weights = !problem->dweight && !problem->dbias ? 0 : problem->elementwise ? problem->length : problem->lines;
    describe_operands(plan);
    plan->pipelined = suits_pipeline(plan);
    cut_lines(plan);
    plan->joined_columns = joined_columns_of(plan);
    count_terms(plan);
    assign_threads(plan);
    plan->stream = is_streamed(problem->x);
    plan->lookahead = lookahead_of(plan);
}

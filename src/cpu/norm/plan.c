#include "cpu/norm/plan.h"
#include "core/backend.h"
#include "core/threads.h"
#include "cpu/elements.h"

enum {
    MAX_SEGMENTS = 64,
    MAX_SHARES = 64,
    MAX_SHARED_SUMS = 1 << 18, // Pairs of doubles, over all shares.
    LINES_A_SHARE = 64,        // Fewer, and merging the shares would cost as much as making them.
    ROW_PANEL_ELEMENTS = 8192, // About the first-level cache.
    MAX_TILE_ROWS = 64,
    PIPELINE_PANEL_ELEMENTS = 32768, // A pipeline needs only a few rows in cache, and gains by running long.
    MAX_PIPELINE_ROWS = 256,
    COLUMN_PANEL_ELEMENTS = 32768, // Well inside the second.
    MAX_TILE_COLUMNS = 1024,
    FETCHED_PANEL_BYTES = 200 << 10,
};

static void cut_depth(norm_plan *plan) {
    const norm_problem *p = plan->problem;
    const bool spans_batch = !p->elementwise && has_axis(p->reduced_axes, 0);
    const int64_t space = extent_of(p->x, p->reduced_axes & ~1U);
    plan->run_depth = imax(plan->lines_are_rows && spans_batch && space > 1 ? space : p->length, 1);
    plan->tile_depth = plan->lines_are_rows ? TILE_RUN : TILE_COLUMN;
    plan->tiles_per_run = div_up(plan->run_depth, plan->tile_depth);
    plan->depth_tiles = p->length / plan->run_depth * plan->tiles_per_run;
    plan->segments = iclamp(p->length / (plan->tile_depth * (plan->lines_are_rows ? 2 : 16)), 1, MAX_SEGMENTS);
}

static bool suits_pipeline(const norm_plan *plan) {
    const norm_problem *p = plan->problem;
    return plan->lines_are_rows && p->elementwise && p->length > 0 && p->length <= TILE_RUN && p->length % STRIP == 0;
}

static void cut_lines(norm_plan *plan) {
    const norm_problem *p = plan->problem;
    int64_t lines = MAX_TILE_COLUMNS;
    if (suits_pipeline(plan)) {
        lines = imin(PIPELINE_PANEL_ELEMENTS / p->length, MAX_PIPELINE_ROWS);
        if (lines > 8) lines = (int64_t)1 << FLOOR_LOG2(lines);
    } else if (plan->lines_are_rows) {
        lines = iclamp(ROW_PANEL_ELEMENTS / plan->run_depth, 1, MAX_TILE_ROWS);
        if (lines > 8) lines -= lines % 8;
    } else if (p->elementwise) {
        lines = iclamp(round_up(COLUMN_PANEL_ELEMENTS / plan->run_depth, STRIP), 4 * (int64_t)STRIP, lines);
    }
    plan->panel_lines = iclamp(lines - lines % p->group_lines, p->group_lines, p->lines);
    plan->tile_lines = imin(plan->lines_are_rows ? imax(lines, 8) : lines, plan->panel_lines);
    plan->panels_per_sample = div_up(p->lines, plan->panel_lines);

    plan->panel_columns = p->elementwise ? 1 : plan->panels_per_sample;
    // There may be any number of empty samples, and they have nothing to give but statistics.
    const int64_t samples = p->length || p->statistics ? p->samples : imin(p->samples, 1);
    plan->panel_rows = p->elementwise ? samples * plan->panels_per_sample : samples;
    plan->weights = !p->dweight && !p->dbias ? 0 : p->elementwise ? p->length : p->lines;
    plan->shares = plan->panel_rows;
    if (!plan->weights) return;
    const int64_t worthwhile = p->elementwise ? p->samples * p->lines / LINES_A_SHARE : MAX_SHARES;
    plan->shares = imin(plan->shares, iclamp(imin(worthwhile, MAX_SHARED_SUMS / plan->weights), 1, MAX_SHARES));
}

// Whether every tile of the operand is a matrix with dense rows.
static bool is_tiled(const norm_plan *plan, const operand *view) {
    const flat_axis *columns = plan->lines_are_rows ? &view->depth : &view->lines;
    return columns->pitch[0] == isobit_type_size(plan->problem->x->type) && view->lines.levels == 1 &&
           view->depth.extent[0] % plan->run_depth == 0;
}

static void describe_operands(norm_plan *plan) {
    const norm_problem *p = plan->problem;
    const isobit_tensor *tensors[OPERAND_NAMES] = {p->x, p->residual, p->dy, p->dsum,
                                                   p->y, p->sum,      p->dx, p->dresidual};
    plan->staged = false;
    for (int name = 0; name < OPERAND_NAMES; name++) {
        operand *view = &plan->operands[name];
        view->data = NULL;
        if (!tensors[name]) continue;
        view->data = origin_of(tensors[name]);
        flatten(tensors[name], p->sample_axes, &view->samples);
        flatten(tensors[name], p->line_axes, &view->lines);
        flatten(tensors[name], p->reduced_axes, &view->depth);
        plan->staged |= !is_tiled(plan, view);
    }
}

static int64_t lookahead_of(const norm_plan *plan) {
    const norm_problem *p = plan->problem;
    const int64_t size = isobit_type_size(p->x->type);
    const operand *x = &plan->operands[X];
    if (!plan->stream) return 0;
    // A panel's last pass reads from cache, which leaves the memory free to deliver the next panel.
    const bool revisited = (p->dy || p->source == MEASURE_INPUT) && !plan->pipelined;
    const bool cached = plan->panel_lines * p->length * size <= FETCHED_PANEL_BYTES && plan->panels_per_sample > 1;
    if (revisited && cached) return plan->panel_lines * x->lines.pitch[0];
    return imax(plan->lines_are_rows ? 0 : 2 * (int64_t)ROWS_TOGETHER * x->depth.pitch[0], 4096);
}

// The time that the busiest thread takes, if `tasks` equal tasks make up `elements`.
static int64_t longest_wait(int64_t elements, int64_t tasks, int threads) {
    return div_up(tasks, threads) * (elements / imax(tasks, 1));
}

static void assign_threads(norm_plan *plan) {
    const norm_problem *p = plan->problem;
    const int64_t elements = element_count(p->x), tasks = plan->shares * plan->panel_columns;
    const int threads = tasks_for(plan->context, elements, ELEMENTS_WORTH_A_THREAD);
    plan->workers = (int)iclamp(tasks, 1, threads);
    plan->helpers = 1;
    if (threads == 1) return;

    const int64_t pieces = div_up(plan->panel_lines, plan->tile_lines) * plan->segments;
    const int helpers =
        (int)imin(pieces, tasks_for(plan->context, plan->panel_lines * p->length, ELEMENTS_WORTH_A_THREAD));
    // Helpers meet after every pass over every panel, so they must be clearly better.
    if (longest_wait(elements, pieces, helpers) / 7 >= longest_wait(elements, tasks, threads) / 8) return;
    plan->workers = 1;
    plan->helpers = helpers;
}

void isobit_plan_norm(const isobit_context *context, const norm_problem *problem, norm_plan *plan) {
    plan->context = context;
    plan->kernels = kernels_of(context);
    plan->problem = problem;
    plan->lines_are_rows = reduces_innermost_axis(problem);
    cut_depth(plan);
    cut_lines(plan);
    describe_operands(plan);
    plan->pipelined = suits_pipeline(plan) && !plan->staged && (problem->centred || !problem->bias);
    plan->stream = is_streamed(problem->x);
    plan->lookahead = lookahead_of(plan);
    assign_threads(plan);
}

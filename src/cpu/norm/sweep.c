#include "cpu/norm/sweep.h"
#include "core/threads.h"
#include "cpu/elements.h"

// Where a tile lies. Its lines count from the panel's first.
typedef struct area {
    range lines, depth;
} area;

static float *take_cleared(arena *memory, int64_t count) {
    float *array = TAKE(memory, float, round_up(count, STRIP));
    if (array) fill_floats(array, round_up(count, STRIP), 0);
    return array;
}

void isobit_lay_out_workbench(const norm_plan *plan, arena *memory, workbench *bench) {
    const norm_problem *p = plan->problem;
    const int64_t staged = plan->staged ? plan->tile_lines * imin(plan->tile_depth, plan->run_depth) : 0;
    for (int slot = 0; slot < NORM_OPERANDS; slot++)
        bench->staging[slot] = arena_take(memory, staged, isobit_type_size(p->x->type));
    bench->line_sums.plain = take_cleared(memory, plan->tile_lines);
    bench->line_sums.product = take_cleared(memory, plan->tile_lines);
    const int64_t block = p->elementwise ? imin(p->length, TILE_RUN) : 0;
    bench->weight = TAKE(memory, float, block);
    bench->bias = TAKE(memory, float, block);
    bench->block = -1;
}

void isobit_read_parameter(const cpu_kernels *kernels, const isobit_tensor *tensor, float neutral, range part,
                           float *to) {
    if (tensor) {
        isobit_move_floats(kernels, GATHER, tensor, part, to);
    } else {
        fill_floats(to, part.count, neutral);
    }
}

// Part of a parameter as dense f32: where it lies if it is that already, and otherwise in `buffer`.
static const void *parameter_block(const norm_plan *plan, const isobit_tensor *tensor, float neutral, range part,
                                   float *buffer) {
    if (tensor && tensor->type == ISOBIT_F32) {
        flat_axis axis;
        flatten(tensor, ALL_AXES, &axis);
        if (axis.levels == 1 && axis.pitch[0] == sizeof(float)) return origin_of(tensor) + part.first * sizeof(float);
    }
    isobit_read_parameter(plan->kernels, tensor, neutral, part, buffer);
    return buffer;
}

static void point_at_weights(const panel *at, workbench *bench, area where, norm_tile *tile) {
    const norm_problem *p = at->plan->problem;
    if (!p->elementwise) {
        tile->weight = at->weight + where.lines.first;
        tile->bias = at->bias + where.lines.first;
        return;
    }
    const int64_t block = where.depth.first / TILE_RUN, offset = where.depth.first % TILE_RUN * (int64_t)sizeof(float);
    if (block != bench->block) {
        const range part = block_of(p->length, TILE_RUN, block);
        bench->weight_block = parameter_block(at->plan, p->weight, NEUTRAL_WEIGHT, part, bench->weight);
        bench->bias_block = parameter_block(at->plan, p->bias, NEUTRAL_BIAS, part, bench->bias);
        bench->block = block;
    }
    tile->weight = (const char *)bench->weight_block + offset;
    tile->bias = (const char *)bench->bias_block + offset;
}

// An operand's part in a tile.
typedef struct window {
    char *sample;
    const flat_axis *row_axis, *column_axis;
    range rows, columns;
} window;

static window window_on(const panel *at, const operand *view, area where) {
    char *sample = view->data + flat_offset(&view->samples, at->sample);
    const range lines = {at->lines.first + where.lines.first, where.lines.count};
    return at->plan->lines_are_rows ? (window){sample, &view->lines, &view->depth, lines, where.depth}
                                    : (window){sample, &view->depth, &view->lines, where.depth, lines};
}

static bool is_matrix(const window *w, isobit_type type) {
    return w->column_axis->pitch[0] == isobit_type_size(type) &&
           flat_run(w->column_axis, w->columns.first) >= w->columns.count &&
           flat_run(w->row_axis, w->rows.first) >= w->rows.count;
}

static void stage(const norm_plan *plan, transfer way, const window *w, matrix copy) {
    const isobit_type type = plan->problem->x->type;
    for (int64_t row = 0; row < w->rows.count; row++)
        isobit_move_flat(plan->kernels, way, w->sample + flat_offset(w->row_axis, w->rows.first + row), type,
                         w->column_axis, w->columns, dense_run(copy.data + row * copy.pitch, type));
}

static matrix open_operand(const panel *at, const workbench *bench, const operand *view, int slot, area where) {
    const isobit_type type = at->plan->problem->x->type;
    const window w = window_on(at, view, where);
    if (!at->plan->staged || is_matrix(&w, type))
        return (matrix){w.sample + flat_offset(w.row_axis, w.rows.first) + flat_offset(w.column_axis, w.columns.first),
                        w.row_axis->pitch[0]};
    const matrix copy = {bench->staging[slot], w.columns.count * isobit_type_size(type)};
    if (slot < NORM_RESULT) stage(at->plan, GATHER, &w, copy);
    return copy;
}

static void close_operand(const panel *at, const workbench *bench, const operand *view, int slot, area where,
                          matrix opened) {
    if (!view || opened.data != bench->staging[slot] || !at->plan->staged) return;
    const window w = window_on(at, view, where);
    stage(at->plan, SCATTER, &w, opened);
}

// Streaming pays only for a final result that is not in cache already, and needs aligned rows.
static bool can_stream(const panel *at, const pass *step, const norm_tile *tile) {
    const norm_plan *plan = at->plan;
    const matrix result = tile->operand[NORM_RESULT];
    const int64_t row_bytes = tile->columns * isobit_type_size(tile->type);
    return plan->stream && result.data && !plan->staged && step->kernel != plan->kernels->norm->add &&
           result.data != tile->operand[NORM_X].data && result.data != tile->operand[NORM_DY].data &&
           suits_streaming(result) && (tile->columns % STRIP == 0 || row_bytes >= 2048);
}

static void open_tile(const panel *at, workbench *bench, const pass *step, area where, norm_tile *tile) {
    const norm_plan *plan = at->plan;
    const norm_problem *p = plan->problem;
    const int64_t line = where.lines.first;
    const bool sums_depth = p->elementwise && plan->weights;
    tile->type = p->x->type;
    tile->rows = plan->lines_are_rows ? where.lines.count : where.depth.count;
    tile->columns = plan->lines_are_rows ? where.depth.count : where.lines.count;
    tile->lines_are_rows = plan->lines_are_rows;
    tile->elementwise = p->elementwise;
    tile->centred = p->centred;
    tile->fixed_statistics = p->fixed_statistics;
    tile->eps = p->eps;
    tile->activation = p->activation;
    tile->lookahead = plan->lookahead;
    tile->mean = at->statistics.mean + line;
    tile->remainder = at->statistics.remainder + line;
    tile->scale = at->statistics.scale + line;
    tile->shift = at->statistics.shift + line;
    tile->mean_gradient = at->mean_gradient + line;
    tile->mean_projection = at->mean_projection + line;
    tile->line_sums = bench->line_sums;
    tile->depth_sums.plain = sums_depth ? at->depth_sums.plain + where.depth.first : NULL;
    tile->depth_sums.product = sums_depth ? at->depth_sums.product + where.depth.first : NULL;
    for (int slot = 0; slot < NORM_OPERANDS; slot++)
        tile->operand[slot] =
            step->operand[slot] ? open_operand(at, bench, step->operand[slot], slot, where) : (matrix){NULL, 0};
    if (step->kernel != plan->kernels->norm->moments && step->kernel != plan->kernels->norm->add)
        point_at_weights(at, bench, where, tile);
    tile->stream = can_stream(at, step, tile);
}

static void run_tile(const panel *at, workbench *bench, const pass *step, area where, wide_sums sums) {
    norm_tile tile;
    open_tile(at, bench, step, where, &tile);
    step->kernel(&tile);
    for (int slot = NORM_RESULT; slot < NORM_OPERANDS; slot++)
        close_operand(at, bench, step->operand[slot], slot, where, tile.operand[slot]);
    if (step->sums)
        at->plan->kernels->statistics->drain(
            (wide_sums){sums.plain + where.lines.first, sums.product + where.lines.first}, bench->line_sums,
            where.lines.count);
}

int64_t isobit_pipeline_panel(const panel *at, pipeline_kernel kernel, const pass *second_step) {
    if (!at->plan->pipelined) return 0;
    norm_tile tile;
    open_tile(at, at->bench, second_step, (area){{0, at->lines.count}, {0, at->plan->problem->length}}, &tile);
    return kernel(&tile);
}

static range depth_of_tile(const norm_plan *plan, int64_t index) {
    if (plan->tiles_per_run == 1) return (range){index * plan->run_depth, plan->run_depth};
    range depth = block_of(plan->run_depth, plan->tile_depth, index % plan->tiles_per_run);
    depth.first += index / plan->tiles_per_run * plan->run_depth;
    return depth;
}

static void clear_sums(const panel *at) {
    memset(at->sums, 0, (size_t)(at->plan->segments * 2 * at->plan->panel_lines) * sizeof(double));
}

static int64_t line_tiles(const panel *at) { return div_up(at->lines.count, at->plan->tile_lines); }

// A piece is one segment of one tile's worth of lines.
static void run_pieces(const panel *at, workbench *bench, const pass *step, range pieces) {
    const norm_plan *plan = at->plan;
    for (int64_t piece = pieces.first; piece < pieces.first + pieces.count; piece++) {
        const int64_t segment = piece % plan->segments;
        const range lines = block_of(at->lines.count, plan->tile_lines, piece / plan->segments);
        const range tiles = split_evenly(plan->depth_tiles, plan->segments, segment);
        for (int64_t tile = tiles.first; tile < tiles.first + tiles.count; tile++)
            for (const pass *next = step; next; next = next->then)
                run_tile(at, bench, next, (area){lines, depth_of_tile(plan, tile)}, segment_sums(at, segment));
    }
}

typedef struct shared_sweep {
    const panel *at;
    const pass *step;
} shared_sweep;

static void help(void *work, int helper) {
    const shared_sweep *sweep = work;
    const norm_plan *plan = sweep->at->plan;
    workbench own;
    if (helper) isobit_lay_out_workbench(plan, &(arena){plan->thread_scratch + helper * plan->thread_bytes, 0}, &own);
    run_pieces(sweep->at, helper ? &own : sweep->at->bench, sweep->step,
               split_evenly(line_tiles(sweep->at) * plan->segments, plan->helpers, helper));
}

void isobit_sweep_panel(const panel *at, const pass *step) {
    const norm_plan *plan = at->plan;
    if (step->sums) clear_sums(at);
    if (plan->helpers == 1) {
        run_pieces(at, at->bench, step, (range){0, line_tiles(at) * plan->segments});
    } else {
        isobit_run_tasks(plan->context, plan->helpers, help, &(shared_sweep){at, step});
    }
    const int64_t length = 2 * plan->panel_lines;
    for (int64_t segment = 1; step->sums && segment < plan->segments; segment++)
        add_doubles(at->sums, at->sums + segment * length, length);
}

int64_t isobit_sample_panel(const panel *at, const pass *step) {
    enum { PLACES = 16 };
    const norm_plan *plan = at->plan;
    int64_t elements = 0;
    clear_sums(at);
    for (int place = 0; place < PLACES; place++) {
        // An uneven step inside the tile, so as not to land on the edge of an image every time.
        const range tile = depth_of_tile(plan, plan->depth_tiles * place / PLACES);
        const int64_t skipped = tile.count * (place * 7 % PLACES) / PLACES;
        const range depth = {tile.first + skipped, plan->lines_are_rows ? imin(tile.count - skipped, STRIP) : 1};
        for (int64_t index = 0; index < line_tiles(at); index++)
            run_tile(at, at->bench, step, (area){block_of(at->lines.count, plan->tile_lines, index), depth},
                     segment_sums(at, 0));
        elements += depth.count;
    }
    return elements;
}

#include "cpu/norm/tile.h"
#include "cpu/elements.h"

// Elementwise parameters are converted to f32 in pieces. A line with several must convert them again.
static int64_t piece_length(const norm_problem *p) {
    return p->length <= longest_pipelined_row(false) ? imax(p->length, 1) : ROW_TILE_LENGTH;
}

void isobit_lay_out_thread(const norm_plan *plan, arena *memory, thread_scratch *thread) {
    const norm_problem *p = plan->problem;
    const int64_t staged = plan->staged ? round_up(plan->tile_lines, p->block) * imin(plan->tile_length, p->length) : 0;
    for (int which = 0; which < NORM_OPERANDS; which++) {
        thread->staging[which] = arena_take(memory, staged, mixes_types(p) ? 4 : isobit_type_size(p->x->type));
        thread->widened[which] = arena_take(memory, mixes_types(p) ? staged : 0, sizeof(float));
    }
    thread->spans.pitch = p->block > 1 && plan->run_length ? (SUM_SPAN * p->block + STRIP) * (int64_t)sizeof(float) : 0;
    thread->spans.data = arena_take(memory, NORM_DY + 1, thread->spans.pitch);
    const int64_t joined = plan->lines_are_rows ? SUM_LANES * plan->joined_columns : 0;
    thread->row_numbers = TAKE(memory, uint32_t, joined);
    if (joined && memory->memory) {
        static const uint32_t numbers[SUM_LANES] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
        plan->kernels->element->copy_words((matrix){(char *)thread->row_numbers, 4 * plan->joined_columns}, 4,
                                           (matrix){(char *)numbers, 4}, 0, SUM_LANES, plan->joined_columns);
    }
    const int64_t piece = !p->elementwise ? 0 : joined ? joined : piece_length(p);
    thread->weight = TAKE(memory, float, piece);
    thread->bias = TAKE(memory, float, piece);
    thread->piece = -1;

    char *const cleared = arena_position(memory);
    const int64_t before = memory->used;
    thread->line_sums = take_pairwise(plan->kernels, memory, plan->tile_lines, div_up(plan->segment_length, SUM_BLOCK));
    if (cleared) memset(cleared, 0, (size_t)(memory->used - before));
    const int64_t lanes = plan->lines_are_rows ? 0 : SUM_LANES * thread->line_sums.width;
    thread->lane_sums.x = TAKE(memory, float, lanes);
    thread->lane_sums.xy = TAKE(memory, float, lanes);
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
static const void *parameter_piece(const norm_plan *plan, const isobit_tensor *tensor, float neutral, range part,
                                   float *buffer) {
    if (tensor && tensor->type == ISOBIT_F32 && !plan->joined_columns) {
        flat_axis axis;
        flatten(tensor, ALL_AXES, &axis);
        if (axis.levels == 1 && axis.pitch[0] == sizeof(float)) return origin_of(tensor) + part.first * sizeof(float);
    }
    isobit_read_parameter(plan->kernels, tensor, neutral, part, buffer);
    if (plan->joined_columns) plan->kernels->statistics->repeat(buffer, part.count, SUM_LANES);
    return buffer;
}

static void point_at_weights(const panel *at, thread_scratch *thread, area where, norm_tile *tile) {
    const norm_problem *p = at->plan->problem;
    if (!p->elementwise) {
        tile->weight = at->weight + where.lines.first;
        tile->bias = at->bias + where.lines.first;
        return;
    }
    const int64_t length = piece_length(p), piece = length < p->length ? where.length.first / length : 0;
    if (piece != thread->piece) {
        const range part = block_of(p->length, length, piece);
        thread->weight_piece = parameter_piece(at->plan, p->weight, NEUTRAL_WEIGHT, part, thread->weight);
        thread->bias_piece = parameter_piece(at->plan, p->bias, NEUTRAL_BIAS, part, thread->bias);
        thread->piece = piece;
    }
    const int64_t offset = (where.length.first - piece * length) * (int64_t)sizeof(float);
    tile->weight = (const char *)thread->weight_piece + offset;
    tile->bias = (const char *)thread->bias_piece + offset;
}

static row_runs runs_of(const norm_plan *plan, const pass *current, range length) {
    const int64_t skipped = plan->run_length ? length.first % plan->run_length : 0, block = plan->problem->block;
    if (!plan->run_length || skipped + length.count <= plan->run_length) return (row_runs){0};
    row_runs runs = {.length = plan->run_length * block, .skipped = skipped * block};
    for (int which = 0; which < COUNT_OF(runs.pitch); which++)
        if (current->operand[which]) runs.pitch[which] = flat_offset(&current->operand[which]->length, runs.length);
    return runs;
}

// Streaming pays only for a final result that is not in cache already, and needs aligned rows.
static bool can_stream(const norm_plan *plan, const pass *current, const norm_tile *tile) {
    const matrix result = tile->operand[NORM_RESULT];
    const int64_t columns = tile->runs.length ? tile->runs.length : tile->columns * (tile->joins_rows ? SUM_LANES : 1);
    const int64_t size = isobit_type_size(tile->type), pitch = result.pitch * (tile->joins_rows ? SUM_LANES : 1);
    return plan->stream && result.data && !plan->staged && current->kernel != plan->kernels->norm->add_residual &&
           result.data != tile->operand[NORM_X].data && result.data != tile->operand[NORM_DY].data &&
           suits_streaming((matrix){result.data, pitch | tile->runs.pitch[NORM_RESULT] | tile->runs.skipped * size}) &&
           (columns % STRIP == 0 || columns * size >= 2048);
}

// Operands of several types meet in f32.
static isobit_type type_of_pass(const norm_plan *plan, const pass *current) {
    const isobit_type type = plan->problem->x->type;
    for (int which = 0; plan->staged && which < NORM_OPERANDS; which++)
        if (current->operand[which] && current->operand[which]->tensor->type != type) return ISOBIT_F32;
    return is_quantised(type) ? ISOBIT_F32 : type;
}

void isobit_open_tile(const panel *at, thread_scratch *thread, const pass *current, area where, norm_tile *tile) {
    const norm_plan *plan = at->plan;
    const norm_problem *p = plan->problem;
    tile->type = type_of_pass(plan, current);
    const area in_memory = area_in_memory(where, p->block);
    tile->rows = plan->lines_are_rows ? in_memory.lines.count : in_memory.length.count;
    tile->columns = plan->lines_are_rows ? in_memory.length.count : in_memory.lines.count;
    tile->block = p->block;
    tile->padding = (int)(-where.lines.count & (p->block - 1));
    tile->spans = thread->spans;
    tile->lines_are_rows = plan->lines_are_rows;
    tile->elementwise = p->elementwise;
    tile->joins_rows = plan->joined_columns;
    tile->row_numbers = thread->row_numbers;
    tile->centred = p->centred;
    tile->fixed_statistics = p->fixed_statistics;
    tile->unframed = current->unframed;
    tile->eps = at->eps;
    tile->activation = p->activation;
    tile->lookahead = plan->lookahead;
    tile->lines = statistics_from(&at->statistics, where.lines.first);
    tile->mean_gradient = at->mean_gradient + where.lines.first;
    tile->mean_dy_xhat = at->mean_dy_xhat + where.lines.first;
    tile->weight_sums =
        sums_chains_of_rows(plan) ? sums_from(next_term(&at->weight_sums), where.length.first) : (sum_arrays){0};
    for (int which = 0; which < NORM_OPERANDS; which++)
        tile->operand[which] = current->operand[which]
                                   ? isobit_open_operand(at, thread, current->operand[which], which, where, tile->type)
                                   : (matrix){0};
    tile->runs = runs_of(plan, current, where.length);
    if (current->kernel != plan->kernels->norm->reduce && current->kernel != plan->kernels->norm->add_residual)
        point_at_weights(at, thread, where, tile);
    tile->stream = can_stream(plan, current, tile);
}

void isobit_close_tile(const panel *at, const thread_scratch *thread, const pass *current, area where,
                       const norm_tile *tile) {
    for (int which = NORM_RESULT; at->plan->staged && which < NORM_OPERANDS; which++)
        if (current->operand[which]) isobit_close_operand(at, thread, current, which, where, tile->type);
}

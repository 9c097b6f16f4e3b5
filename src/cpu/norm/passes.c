// Taking one kernel over the tiles of a panel, on one thread or several.
#include "core/threads.h"
#include "cpu/norm/tile.h"

// Only a piece of elementwise weights, or of a staged operand, limits the length.
static void write_area(const panel *at, thread_scratch *thread, const pass *writing, area whole) {
    const norm_plan *plan = at->plan;
    const int64_t end = whole.length.first + whole.length.count;
    const int64_t longest = plan->staged || plan->problem->elementwise ? plan->tile_length : MAX_SIZE;
    for (area where = whole; where.length.first < end; where.length.first += where.length.count) {
        where.length.count = imin(end - where.length.first, longest);
        norm_tile tile;
        isobit_open_tile(at, thread, writing, where, &tile);
        writing->kernel(&tile);
        isobit_close_tile(at, thread, writing, where, &tile);
    }
}

typedef struct pass_job {
    const panel *at;
    const pass *reducing, *writing; // Either may be NULL.
} pass_job;

// A tile of rows is a term of the pairwise sum. Tiles of columns add to the lanes until a block is complete.
static void reduce_area(const pass_job *job, thread_scratch *thread, area whole, sum_arrays totals) {
    const norm_plan *plan = job->at->plan;
    const int64_t end = whole.length.first + whole.length.count;
    // Kernels write past their last sum, where another thread's may lie.
    const bool is_one_tile = whole.length.count <= plan->tile_length && plan->helpers == 1;
    for (area where = whole; where.length.first < end; where.length.first += where.length.count) {
        where.length.count = imin(end - where.length.first, plan->tile_length);
        norm_tile tile;
        isobit_open_tile(job->at, thread, job->reducing, where, &tile);
        tile.sums = is_one_tile ? totals : next_term(&thread->line_sums);
        tile.lane_sums = thread->lane_sums;
        tile.lane_stride = plan->joined_columns ? tile.columns : thread->line_sums.width;
        tile.starts_block = where.length.first % SUM_BLOCK == 0;
        const int64_t reached = where.length.first + where.length.count;
        tile.ends_block = reached % SUM_BLOCK == 0 || reached == end;
        job->reducing->kernel(&tile);
        if (job->writing) write_area(job->at, thread, job->writing, where);
        if (is_one_tile) return;
        if (tile.ends_block) add_term_pairwise(&thread->line_sums, where.lines.count);
    }
    finish_pairwise(&thread->line_sums, totals, whole.lines.count);
}

// A piece is one segment of one tile's worth of lines.
static int64_t piece_count(const panel *at) {
    return div_up(at->lines.count, at->plan->tile_lines) * at->plan->segments;
}

static void take_pieces(const pass_job *job, thread_scratch *thread, range pieces) {
    const panel *at = job->at;
    const norm_plan *plan = at->plan;
    for (int64_t piece = pieces.first; piece < pieces.first + pieces.count; piece++) {
        const int64_t tile = plan->segments > 1 ? piece / plan->segments : piece,
                      segment = piece - tile * plan->segments;
        const area whole = {block_of(at->lines.count, plan->tile_lines, tile),
                            block_of(plan->problem->length, plan->segment_length, segment)};
        if (job->reducing) {
            const sum_arrays totals = sums_at(at->segment_sums, sums_width(plan->panel_lines), segment);
            reduce_area(job, thread, whole, sums_from(totals, whole.lines.first));
        } else {
            write_area(at, thread, job->writing, whole);
        }
    }
}

static void helper_task(void *work, int helper) {
    const pass_job *job = work;
    const norm_plan *plan = job->at->plan;
    thread_scratch own;
    if (helper)
        isobit_lay_out_thread(plan, &(arena){job->at->helper_scratch + (helper - 1) * plan->thread_bytes, 0}, &own);
    take_pieces(job, helper ? &own : job->at->thread, split_evenly(piece_count(job->at), plan->helpers, helper));
}

static void run_pass(pass_job *job) {
    const norm_plan *plan = job->at->plan;
    if (plan->helpers == 1) {
        take_pieces(job, job->at->thread, (range){0, piece_count(job->at)});
    } else {
        isobit_run_tasks(plan->context, plan->helpers, helper_task, job);
    }
}

void isobit_write_pass(const panel *at, const pass *writing) { run_pass(&(pass_job){at, NULL, writing}); }

void isobit_reduce_pass(const panel *at, const pass *reducing, const pass *then) {
    const norm_plan *plan = at->plan;
    run_pass(&(pass_job){at, reducing, then});
    sum_terms_pairwise(plan->kernels, at->segment_sums, sums_width(plan->panel_lines), plan->segments, at->lines.count);
}

void isobit_reduce_across_lines(const panel *at, const pass *reducing) {
    const norm_plan *plan = at->plan;
    for (int64_t index = 0; index < div_up(plan->problem->length, plan->tile_length); index++) {
        const area where = {{0, at->lines.count}, block_of(plan->problem->length, plan->tile_length, index)};
        norm_tile tile;
        isobit_open_tile(at, at->thread, reducing, where, &tile);
        tile.sums = sums_from(next_term(&at->weight_sums), where.length.first);
        reducing->kernel(&tile);
    }
}

int64_t isobit_pipeline_pass(const panel *at, pipeline_kernel *kernel, const pass *writing) {
    if (!at->plan->pipelined) return 0;
    norm_tile tile;
    isobit_open_tile(at, at->thread, writing, (area){{0, at->lines.count}, {0, at->plan->problem->length}}, &tile);
    return kernel(&tile);
}

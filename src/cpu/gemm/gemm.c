#include "cpu/gemm/gemm.h"
#include "core/threads.h"
#include "formulas/quantisation.h"

enum {
    // A block of A stays in the second-level cache while all of B goes by. Blocking over K keeps the bits, since a
    // chain of fmas can resume from the f32 sum in C.
    LONGEST_WHOLE_K = 1024,
    BLOCK_K = 768,
    EPILOGUE_COLUMNS = 256,   // Of C: they are still in cache when the epilogue takes them.
    INTERLEAVED_PANELS = 8,   // The widest tile.
    CACHED_WEIGHTS = 1 << 17, // Up to so many stay in cache in any order.

    // In multiply-adds. A lone row counts for more, since it waits for all of B to be loaded.
    WORK_WORTH_A_THREAD = 1 << 18,
    LOAD_COST_IN_ROWS = 4,
};

static inline gemm_block block_of_term(const gemm_context *with, const gemm *problem, int index) {
    const gemm_term *term = &problem->terms[index];
    return (gemm_block){.m = problem->m,
                        .a = term->a,
                        .a_offsets = term->a_offsets,
                        .segments = term->segments,
                        .b = *term->b,
                        .initial = matrix_at(index ? problem->c : problem->initial, 0, term->column),
                        .c = matrix_at(problem->c, 0, term->column),
                        .missing_lanes = problem->missing_lanes,
                        .adds_initial_last = with->adds_initial_last,
                        .reversed = with->reversed,
                        .integer_result = with->integer_result};
}

// The quantised rows of each term follow those of the one before.
static void quantise_a(const gemm_context *with, const gemm *problem, int index, gemm_block *block) {
    ASSERT(!block->a_offsets);
    quantised_rows room = with->quantised;
    room.words = matrix_at(room.words, index * block->m, 0);
    room.scales += index * block->m;
    if (problem->terms[index].integers.type) {
        with->kernels->int8->take_integers(&room, problem->terms[index].integers, block->m, block->b.k);
    } else {
        with->kernels->int8->quantise(&room, block->a, block->b.balance, block->m, block->b.k);
    }
    const float shift = room.static_scale == 0 ? 128.0f : room.static_shift;
    block->a = room.words;
    block->a_scales = room.scales;
    block->whole_shift = whole_shift_of(shift);
    block->shift_rest = (float)block->whole_shift - shift;
}

static inline void multiply_block(const cpu_kernels *kernels, const gemm_block *block) {
    (block->b.type == ISOBIT_I8 ? kernels->int8->multiply : kernels->gemm->multiply)(block);
}

// A few rows gain nothing from it. Integer sums, and chains from zero, cannot resume from C.
static bool blocks_over_k(const gemm_block *block) {
    return block->b.k > LONGEST_WHOLE_K && block->m > 16 && block->b.type != ISOBIT_I8 && !block->adds_initial_last &&
           !block->segments.count;
}

static void multiply_over_k(const cpu_kernels *kernels, gemm_block *block) {
    const int64_t k = block->b.k, parts = blocks_over_k(block) ? div_up(k, BLOCK_K) : 1;
    for (int64_t part = 0; part < parts; part++) {
        if (parts > 1) block->b.k = split_evenly(k, parts, part).count;
        multiply_block(kernels, block);
        block->a.data += block->b.k;
        block->b.data += block->b.k * kernels->lanes * isobit_type_size(block->b.type);
        block->initial = block->c;
    }
}

typedef struct gemm_job {
    const cpu_kernels *kernels;
    const gemm *problem;
    gemm_block terms[MAX_GEMM_TERMS];
    int64_t panels; // Of C.
    int64_t panel_step;
    int tasks;
} gemm_job;

// One term's part in some rows and panels of C.
static void multiply_part(const gemm_job *job, int index, range rows, range panels) {
    const int lanes = job->kernels->lanes;
    const int64_t skipped = job->problem->terms[index].column >> TRAILING_ZEROS(lanes);
    gemm_block part = job->terms[index];
    const int64_t first = imax(panels.first - skipped, 0);
    const int64_t end = imin(panels.first + panels.count - skipped, part.b.panels);
    if (first >= end) return;
    part.m = rows.count;
    if (end < part.b.panels) part.missing_lanes = 0;
    if (part.a_offsets) {
        part.a_offsets += rows.first;
    } else {
        part.a = matrix_at(part.a, rows.first, 0);
    }
    if (part.a_scales) part.a_scales += rows.first;
    part.b = packed_columns(job->kernels, &part.b, (range){first * lanes, (end - first) * lanes});
    part.initial = matrix_at(part.initial, rows.first, first * lanes);
    part.c = matrix_at(part.c, rows.first, first * lanes);
    multiply_over_k(job->kernels, &part);
}

static void run_epilogue(const gemm_job *job, range rows, range panels) {
    const gemm_epilogue *epilogue = job->problem->epilogue;
    const int64_t first = panels.first * job->kernels->lanes;
    const int64_t columns = imin(panels.count * job->kernels->lanes, epilogue->n - first);
    if (columns <= 0) return;
    const float_matrix c = matrix_at(job->problem->c, rows.first, first);
    const float_matrix residual =
        epilogue->residual.data ? matrix_at(epilogue->residual, rows.first, first) : epilogue->residual;
    if (residual.data || epilogue->activation.kind != ISOBIT_IDENTITY)
        job->kernels->matrix->activate(c, residual, epilogue->activation, rows.count, columns);
    if (epilogue->d.first.data == (char *)job->problem->c.data) return;

    const int64_t together = epilogue->d_offsets ? 1 : rows.count;
    for (int64_t row = 0; row < rows.count; row += together) {
        element_rows d = {run_from(epilogue->d.first, first), epilogue->d.pitch};
        d.first.data += epilogue->d_offsets ? epilogue->d_offsets[rows.first + row] : rows.first * d.pitch;
        isobit_move_rows(job->kernels, d, float_rows(matrix_at(c, row, 0).data, c.stride), together, columns);
    }
}

static void multiply_region(const gemm_job *job, range rows, range panels) {
    if (rows.count == 0 || panels.count == 0) return;
    const int64_t row_blocks = div_up(rows.count, job->kernels->gemm->block_rows);
    const int64_t panel_blocks = div_up(panels.count, job->panel_step);
    for (int64_t row_block = 0; row_block < row_blocks; row_block++) {
        range own_rows = split_evenly(rows.count, row_blocks, row_block);
        own_rows.first += rows.first;
        for (int64_t index = 0; index < panel_blocks; index++) {
            range own =
                block_of(panels.count, job->panel_step, job->terms[0].reversed ? panel_blocks - 1 - index : index);
            own.first += panels.first;
            for (int term = 0; term < job->problem->term_count; term++) multiply_part(job, term, own_rows, own);
            if (job->problem->epilogue) run_epilogue(job, own_rows, own);
        }
    }
}

// Splitting N gives each thread its own part of B to keep in cache, so M is split only when N is too small.
static void multiply_task(void *work, int task) {
    const gemm_job *job = work;
    const int64_t m = job->problem->m, pairs = div_up(job->panels, 2);
    if (pairs >= 4 * (int64_t)job->tasks || m < pairs) {
        const range own = split_evenly(pairs, job->tasks, task);
        multiply_region(job, (range){0, m}, (range){2 * own.first, 2 * own.count});
    } else {
        multiply_region(job, split_evenly(m, job->tasks, task), (range){0, job->panels});
    }
}

static int64_t weight_count(const cpu_kernels *kernels, const gemm *problem) {
    int64_t count = 0;
    for (int index = 0; index < problem->term_count; index++)
        count += problem->terms[index].b->panels * problem->terms[index].b->k;
    return count * kernels->lanes;
}

static int tasks_of(const gemm_context *with, const gemm *problem, int64_t weights) {
    if (!with->parallel) return 1;
    const int64_t work = mul_sat(problem->m + LOAD_COST_IN_ROWS, weights) >> (problem->terms->b->type == ISOBIT_I8);
    return tasks_for(with->context, work, WORK_WORTH_A_THREAD);
}

static NOINLINE void multiply_in_blocks(const gemm_context *with, const gemm *problem, int64_t weights, int tasks) {
    const int lanes = with->kernels->lanes;
    const gemm_term *last = &problem->terms[problem->term_count - 1];
    gemm_job job;
    job.kernels = with->kernels;
    job.problem = problem;
    job.tasks = tasks;
    job.panels = (last->column >> TRAILING_ZEROS(lanes)) + last->b->panels;
    // Several terms alternate, a few panels each, so that a reversed pass is the exact mirror of a forward one.
    const bool interleaves = problem->term_count > 1 && (weights > CACHED_WEIGHTS || tasks > 1);
    job.panel_step = interleaves ? INTERLEAVED_PANELS : problem->epilogue ? EPILOGUE_COLUMNS / lanes : job.panels + 1;
    for (int index = 0; index < problem->term_count; index++) {
        job.terms[index] = block_of_term(with, problem, index);
        if (last->b->type == ISOBIT_I8) quantise_a(with, problem, index, &job.terms[index]);
    }
    if (tasks == 1) {
        multiply_region(&job, (range){0, problem->m}, (range){0, job.panels});
    } else {
        isobit_run_tasks(with->context, tasks, multiply_task, &job);
    }
}

void isobit_gemm(const gemm_context *with, const gemm *problem) {
    ASSERT(problem->term_count >= 1 && problem->term_count <= MAX_GEMM_TERMS);
    const int64_t weights = weight_count(with->kernels, problem);
    const int tasks = tasks_of(with, problem, weights);
    if (tasks > 1 || weights > CACHED_WEIGHTS || problem->m > with->kernels->gemm->block_rows || problem->epilogue) {
        multiply_in_blocks(with, problem, weights, tasks);
        return;
    }
    // A small product is one block for each term.
    for (int index = 0; problem->m > 0 && index < problem->term_count; index++) {
        gemm_block block = block_of_term(with, problem, index);
        if (block.b.type == ISOBIT_I8) quantise_a(with, problem, index, &block);
        multiply_block(with->kernels, &block);
    }
}

quantised_rows isobit_take_quantised(const cpu_kernels *kernels, arena *memory, int64_t rows, int64_t k) {
    const float_matrix words = take_rows(memory, rows, padded_width(kernels, k) / kernels->int8->dot_size);
    return (quantised_rows){words, .scales = TAKE(memory, float, rows)};
}

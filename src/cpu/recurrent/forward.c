// A layer's forward pass. One GEMM takes the inputs of a block of steps, and then the steps are taken one by one.
#include "cpu/recurrent/batch.h"
#include "cpu/recurrent/passes.h"
#include "cpu/recurrent/threading.h"
#include "cpu/recurrent/unpacked.h"

enum { BLOCK_ROWS = 96 };

typedef struct forward_job {
    const isobit_context *context;
    const layer_problem *problem;
    const layer_plan *plan;
    char *scratch;
} forward_job;

// What one task works with.
typedef struct forward_state {
    gemm_context with;
    batch sequences;
    const packed_layer *layer;
    unpacked_layer unpacked;
    int direction;
    const isobit_tensor *y; // The direction's part of it, which may be `half`.
    isobit_tensor half;
    float_matrix x, preacts; // For a block of steps.
    float_matrix hidden, cell, inner, attention;
} forward_state;

static void lay_out(const cpu_kernels *kernels, const layer_problem *p, const layer_plan *plan, arena *memory,
                    forward_state *s) {
    const layer_spec *spec = p->spec;
    const int64_t widest = imax(spec->units, spec->outputs);
    s->x = take_rows(memory, plan->block_rows, spec->inputs);
    s->attention = take_attention(memory, spec, plan->rows);
    s->hidden = take_rows(memory, plan->rows, spec->outputs);
    s->cell = take_rows(memory, HAS_CELL_STATE(spec->cell) ? plan->rows : 0, spec->units);
    s->inner = take_rows(memory, has_inner(spec) || p->direction == ISOBIT_BOTH_SUMMED ? plan->rows : 0, widest);
    // Padding lanes are computed along with the rest, and stale bytes there could be slow subnormals.
    if (memory->memory && ((spec->units | spec->outputs) & (kernels->lanes - 1)))
        memset(s->hidden.data, 0, (size_t)(memory->memory + memory->used - (char *)s->hidden.data));
    s->preacts = take_rows(memory, plan->block_rows, spec->preacts * padded_width(kernels, spec->units));
    s->unpacked = take_unpacked(kernels, p, memory);
    lay_out_batch(kernels, p, plan->rows, memory, &s->sequences);
    if (spec->precision != ISOBIT_I8) return;
    const int64_t rows = imax(plan->block_rows, 2 * plan->rows); // A lone step is a GEMM with two terms.
    s->with.quantised = isobit_take_quantised(kernels, memory, rows, imax(spec->inputs, widest));
    s->with.quantised.static_scale = spec->static_scale;
    s->with.quantised.static_shift = spec->static_shift;
}

static void record_step(const forward_state *s, const layer_tape *tape, int64_t step, const step_rows *rows) {
    const range running = {0, rows->count};
    isobit_move_step(&s->sequences, SCATTER, &tape->hidden, step, running, rows->hidden);
    isobit_move_step(&s->sequences, SCATTER, &tape->cell, step, running, rows->cell);
    for (int preact = 0; preact < s->layer->spec->preacts; preact++)
        isobit_move_step(&s->sequences, SCATTER, &tape->preacts[preact], step, running,
                         matrix_at(rows->preacts, 0, preact * s->layer->width));
}

static void write_output(const forward_state *s, int64_t step, const step_rows *rows) {
    const range running = {0, rows->count};
    const bool added = s->direction == 1 && s->sequences.problem->direction == ISOBIT_BOTH_SUMMED;
    if (added) {
        isobit_move_step(&s->sequences, GATHER, s->y, step, running, rows->inner);
        s->with.kernels->matrix->add(rows->inner, rows->hidden, rows->count, s->layer->spec->outputs);
    }
    isobit_move_step(&s->sequences, SCATTER, s->y, step, running, added ? rows->inner : rows->hidden);
}

static void run_block(forward_state *s, step_range steps) {
    const layer_problem *p = s->sequences.problem;
    const int64_t block_rows = isobit_move_steps(&s->sequences, GATHER, p->x, steps, s->x);
    const bool alone = steps.count == 1;
    if (!alone) isobit_start_preacts(&s->with, s->layer, s->preacts, s->x, block_rows);

    step_rows rows = {0, s->preacts, s->hidden, s->cell, s->inner, s->attention};
    for (int64_t index = 0; index < steps.count; index++) {
        const int64_t step = step_of(steps, index);
        rows.preacts = matrix_at(rows.preacts, rows.count, 0);
        rows.count = running_at(&s->sequences, step);
        if (is_given(p->attention))
            isobit_move_step(&s->sequences, GATHER, p->attention, step, (range){0, rows.count}, rows.attention);
        if (alone) {
            isobit_compute_preacts(&s->with, s->layer, s->x, &rows);
        } else {
            isobit_finish_preacts(&s->with, s->layer, &rows);
        }
        if (p->tape) record_step(s, &p->tape[s->direction], step, &rows);
        isobit_update_state(&s->with, s->layer, &rows);
        write_output(s, step, &rows);
        s->with.reversed = !s->with.reversed;
    }
}

static void move_state(const forward_state *s, transfer way, const isobit_state *state) {
    const int plane = s->sequences.problem->first_plane + s->direction;
    isobit_move_state(&s->sequences, way, &state->hidden, plane, s->hidden);
    if (HAS_CELL_STATE(s->layer->spec->cell)) isobit_move_state(&s->sequences, way, &state->cell, plane, s->cell);
}

static void run_direction(const forward_job *job, forward_state *s) {
    const layer_problem *p = job->problem;
    const int64_t started = p->steps ? running_at(&s->sequences, 0) : 0;
    s->layer = isobit_open_layer(s->with.kernels, p, s->direction, s->unpacked);
    if (s->layer->dense) s->layer = s->layer->dense;
    s->with.reversed = resume_order(&s->layer->order);
    s->y = output_of(p, s->direction, &s->half);
    isobit_clear_padding(&s->sequences, s->y, s->hidden.data);

    move_state(s, GATHER, p->before);
    s->with.kernels->matrix->flush(s->hidden, started, p->spec->outputs);
    if (HAS_CELL_STATE(p->spec->cell)) s->with.kernels->matrix->flush(s->cell, started, p->spec->units);
    for (int64_t taken = 0; taken < p->steps;) {
        const step_range steps =
            isobit_next_steps(&s->sequences, taken, job->plan->block_rows, runs_reversed(p, s->direction));
        run_block(s, steps);
        taken += steps.count;
    }
    move_state(s, SCATTER, p->after);
    if (s->layer->alternates) keep_order(&s->layer->order, s->with.reversed);
}

static void forward_task(void *work, int task) {
    const forward_job *job = work;
    const layer_plan *plan = job->plan;
    const bool split = plan->parallel_directions == 2;
    forward_state s;
    s.with = (gemm_context){job->context, kernels_of(job->context), .parallel = task_count(plan) == 1};
    lay_out(s.with.kernels, job->problem, plan, &(arena){job->scratch + task * plan->task_bytes, 0}, &s);
    isobit_take_batch(&s.sequences, plan->batch_parts, task >> split);
    for (s.direction = task & split; s.direction < direction_count(job->problem->direction); s.direction += 1 + split)
        run_direction(job, &s);
}

static void assign_threads(const isobit_context *context, const layer_problem *p, layer_plan *plan) {
    const int threads = step_threads(context, p->spec, row_count(p) * direction_count(p->direction));
    const int directions = threads > 1 && p->direction == ISOBIT_BOTH_JOINED ? 2 : 1;
    plan->batch_parts = batch_parts(p->spec, p->batch, threads / directions);
    if (has_few_weights(p->spec) || 2 * plan->batch_parts * directions > threads)
        plan->parallel_directions = directions;
    plan->rows = div_up(p->batch, plan->batch_parts);
}

layer_plan isobit_plan_forward(const isobit_context *context, const layer_problem *problem) {
    layer_plan plan = {.batch_parts = 1, .parallel_directions = 1, .rows = problem->batch};
    if (context->threads > 1 && (!problem->unpacked || has_few_weights(problem->spec)))
        assign_threads(context, problem, &plan);
    plan.block_rows = block_capacity(mul_sat(problem->steps, plan.rows), plan.rows, BLOCK_ROWS);
    arena sizing = {0};
    forward_state unused;
    lay_out(kernels_of(context), problem, &plan, &sizing, &unused);
    plan.task_bytes = sizing.used;
    return plan;
}

void isobit_run_forward(const isobit_context *context, const layer_problem *problem, const layer_plan *plan,
                        char *scratch) {
    if (task_count(plan) == 1 && !problem->unpacked && isobit_run_small_layer(context, problem)) return;
    isobit_run_tasks(context, task_count(plan), forward_task, &(forward_job){context, problem, plan, scratch});
}

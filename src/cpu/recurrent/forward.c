// A layer's forward pass. The inputs of a block of steps are multiplied at once, and then the steps are taken.
#include "core/threads.h"
#include "cpu/recurrent/batch.h"
#include "cpu/recurrent/layer.h"
#include "cpu/routines.h"

enum { BLOCK_ROWS = 96 };

// Tasks take separate sequences, and perhaps separate directions. A lone task shares out its products instead.
typedef struct forward_plan {
    const isobit_context *context;
    const layer_problem *problem;
    int shares, parallel_directions;
    int64_t rows, block_rows; // The most that a task has.
    char *scratch;
    int64_t task_bytes;
} forward_plan;

static int task_count(const forward_plan *plan) { return plan->shares * plan->parallel_directions; }

typedef struct stepper {
    multiplier with;
    batch sequences;
    packed_layer layer;
    int direction;
    const isobit_tensor *y; // The direction's part of it, which may be `half`.
    isobit_tensor half;
    float_matrix x, preacts; // For a block of steps.
    float_matrix hidden, cell, inner;
} stepper;

static void lay_out(const forward_plan *plan, arena *memory, stepper *s) {
    const layer_problem *p = plan->problem;
    const layer_spec *spec = p->spec;
    const cpu_kernels *kernels = kernels_of(plan->context);
    const int64_t block_rows = plan->block_rows, widest = imax(spec->units, spec->outputs);
    s->x = take_rows(memory, block_rows, spec->inputs);
    s->hidden = take_rows(memory, plan->rows, spec->outputs);
    s->cell = take_rows(memory, HAS_CELL_STATE(spec->cell) ? plan->rows : 0, spec->units);
    s->inner = take_rows(memory, has_inner(spec) || p->direction == ISOBIT_BOTH_SUMMED ? plan->rows : 0, widest);
    // Padding lanes are computed along with the rest, and stale bytes there could be slow subnormals.
    if (memory->memory) memset(s->hidden.data, 0, (size_t)(memory->memory + memory->used - (char *)s->hidden.data));
    s->preacts = take_rows(memory, block_rows, spec->preacts * padded_width(kernels, spec->units));
    lay_out_batch(kernels, p, plan->rows, memory, &s->sequences);
    if (spec->precision != ISOBIT_I8) return;
    const int64_t integers = padded_width(kernels, imax(spec->inputs, widest));
    const int64_t quantised_count = imax(block_rows, 2 * plan->rows); // A lone step has two terms.
    const float_matrix words = take_rows(memory, quantised_count, integers / kernels->integer->dot_depth);
    s->with.quantised =
        (quantised_rows){words, TAKE(memory, float, quantised_count), spec->static_scale, spec->static_shift};
}

static void record_step(const stepper *s, const layer_tape *tape, int64_t step, const step_rows *rows) {
    const range running = {0, rows->count};
    isobit_move_step(&s->sequences, SCATTER, &tape->hidden, step, running, rows->hidden);
    isobit_move_step(&s->sequences, SCATTER, &tape->cell, step, running, rows->cell);
    for (int preact = 0; preact < s->layer.spec->preacts; preact++)
        isobit_move_step(&s->sequences, SCATTER, &tape->preacts[preact], step, running,
                         matrix_at(rows->preacts, 0, preact * s->layer.width));
}

static void update_state(const stepper *s, const step_rows *rows) {
    const layer_spec *spec = s->layer.spec;
    cell_rows job = cell_job(&s->layer, (int)spec->cell, rows);
    if (!spec->projected) job.next_hidden = rows->hidden;
    (spec->feedback ? s->with.kernels->cell->step : s->with.kernels->cell->activate)(&job);
    if (!spec->projected) return;
    clear_rows(rows->hidden, rows->count);
    add_product(&s->with, rows->hidden, rows->inner, rows->count, s->layer.projection);
    s->with.kernels->product->flush(rows->hidden, rows->count, spec->outputs);
}

static void write_output(const stepper *s, int64_t step, const step_rows *rows) {
    const range running = {0, rows->count};
    const bool added = s->direction == 1 && s->sequences.problem->direction == ISOBIT_BOTH_SUMMED;
    if (added) {
        isobit_move_step(&s->sequences, GATHER, s->y, step, running, rows->inner);
        s->with.kernels->product->add(rows->inner, rows->hidden, rows->count, s->layer.spec->outputs);
    }
    isobit_move_step(&s->sequences, SCATTER, s->y, step, running, added ? rows->inner : rows->hidden);
}

static void run_block(stepper *s, span steps) {
    const layer_problem *p = s->sequences.problem;
    const int64_t block_rows = isobit_move_span(&s->sequences, GATHER, p->x, steps, s->x);
    s->with.kernels->product->flush(s->x, block_rows, p->spec->inputs);
    const bool alone = steps.count == 1;
    if (!alone) isobit_start_slots(&s->with, &s->layer, s->preacts, s->x, block_rows);

    step_rows rows = {0, s->preacts, s->hidden, s->cell, s->inner};
    for (int64_t index = 0; index < steps.count; index++) {
        const int64_t step = step_of(steps, index);
        rows.preacts = matrix_at(rows.preacts, rows.count, 0);
        rows.count = running_at(&s->sequences, step);
        if (alone) {
            isobit_fill_slots(&s->with, &s->layer, s->x, &rows);
        } else {
            isobit_finish_slots(&s->with, &s->layer, &rows);
        }
        if (p->tape) record_step(s, &p->tape[s->direction], step, &rows);
        update_state(s, &rows);
        write_output(s, step, &rows);
        // The weights that were read last are the ones still in cache, so the next step starts with them.
        s->with.backwards = !s->with.backwards;
    }
}

static void move_state(const stepper *s, transfer way, const isobit_state *state) {
    const int plane = s->sequences.problem->first_plane + s->direction;
    isobit_move_state(&s->sequences, way, &state->hidden, plane, s->hidden);
    if (HAS_CELL_STATE(s->layer.spec->cell)) isobit_move_state(&s->sequences, way, &state->cell, plane, s->cell);
}

static void run_direction(const forward_plan *plan, stepper *s) {
    const layer_problem *p = plan->problem;
    const int64_t started = p->steps ? running_at(&s->sequences, 0) : 0;
    isobit_open_layer(s->with.kernels, p->spec, s->direction, p->weights[s->direction], &s->layer);
    s->y = output_of(p, s->direction, &s->half);
    isobit_clear_padding(&s->sequences, s->y, s->hidden.data);

    move_state(s, GATHER, p->before);
    s->with.kernels->product->flush(s->hidden, started, p->spec->outputs);
    if (HAS_CELL_STATE(p->spec->cell)) s->with.kernels->product->flush(s->cell, started, p->spec->units);
    for (int64_t taken = 0; taken < p->steps;) {
        const span steps = isobit_next_span(&s->sequences, taken, plan->block_rows, runs_reversed(p, s->direction));
        run_block(s, steps);
        taken += steps.count;
    }
    move_state(s, SCATTER, p->after);
}

static void run_task(void *work, int task) {
    const forward_plan *plan = work;
    stepper s;
    s.with = (multiplier){plan->context, kernels_of(plan->context), .helped = task_count(plan) == 1,
                          .backwards = plan->context->calls & 1};
    lay_out(plan, &(arena){plan->scratch + task * plan->task_bytes, 0}, &s);
    isobit_take_batch(&s.sequences, plan->shares, task / plan->parallel_directions);
    for (s.direction = task % plan->parallel_directions; s.direction < direction_count(plan->problem->direction);
         s.direction += plan->parallel_directions)
        run_direction(plan, &s);
}

static void assign_threads(forward_plan *plan) {
    const layer_problem *p = plan->problem;
    const int64_t batch_size = p->batch, rows = row_count(p) * direction_count(p->direction);
    const int threads = isobit_threads_for(plan->context, p->spec, rows);
    const int directions = threads > 1 && p->direction == ISOBIT_BOTH_JOINED ? 2 : 1;
    plan->shares = isobit_batch_shares(p->spec, batch_size, threads / directions);
    if (has_few_weights(p->spec) || 2 * plan->shares * directions > threads) plan->parallel_directions = directions;
    plan->rows = div_up(batch_size, plan->shares);
}

static forward_plan plan_forward(const isobit_context *context, const layer_problem *problem, char *scratch) {
    forward_plan plan = {context, problem, 1, 1, problem->batch, 0, scratch, 0};
    if (context->threads > 1) assign_threads(&plan);
    plan.block_rows = block_capacity(mul_sat(problem->steps, plan.rows), plan.rows, BLOCK_ROWS);
    return plan;
}

static int64_t task_bytes(const forward_plan *plan) {
    arena memory = {0};
    stepper sized;
    lay_out(plan, &memory, &sized);
    return memory.used;
}

static isobit_status scratch_need(const isobit_context *context, const void *problem, int64_t *bytes) {
    const forward_plan plan = plan_forward(context, problem, NULL);
    *bytes = mul_sat(task_bytes(&plan), task_count(&plan));
    return ISOBIT_OK;
}

static isobit_status run(const isobit_context *context, const void *problem, char *scratch) {
    forward_plan plan = plan_forward(context, problem, scratch);
    if (task_count(&plan) > 1) plan.task_bytes = task_bytes(&plan);
    isobit_run_tasks(context, task_count(&plan), run_task, &plan);
    return ISOBIT_OK;
}

const routine isobit_cpu_layer = {scratch_need, run};

// A layer's backward pass. Only the state's gradient is carried from step to step. Everything else is taken for a block
// of steps at once, as large products. Blocks depend on the problem alone. Threads share out a step's rows where there
// are enough of them, and otherwise only the products.
#include "core/threads.h"
#include "cpu/recurrent/batch.h"
#include "cpu/recurrent/gradient.h"
#include "cpu/recurrent/layer.h"
#include "cpu/routines.h"

enum { BLOCK_ROWS = 256 };

typedef struct transposed_gate {
    packed_matrix input, recurrent;
} transposed_gate;

typedef struct unwinder {
    multiplier with;
    const layer_problem *problem;
    batch sequences;
    packed_layer layer;
    int direction;
    bool weights_wanted;
    int64_t block_rows, preact_columns;
    char *scratch;

    // Of the present block.
    span steps;
    int64_t running; // The most sequences in one of its steps.
    int shares;

    transposed_gate gates[MAX_PREACTS];
    packed_matrix projection; // Transposed.
    weight_gradients gradients;

    step_rows block; // What the block's steps started from.
    float_matrix x, dx, dpreacts;
    float_matrix dy;                     // Becomes the whole gradient of each step's output.
    float_matrix dhidden, dcell, dinner; // Of one step.
    float_matrix peak;                   // Of each sequence's gradients.
    float_matrix unused_cell;
} unwinder;

static void lay_out_weights(unwinder *u, arena *memory) {
    const cpu_kernels *kernels = u->with.kernels;
    const layer_spec *spec = u->problem->spec;
    const int64_t projected = spec->projected ? spec->outputs : 0;
    for (transposed_gate *gate = u->gates; gate < u->gates + spec->gates; gate++) {
        gate->input = take_packed(kernels, memory, ISOBIT_F32, spec->inputs, spec->units);
        gate->recurrent = take_packed(kernels, memory, ISOBIT_F32, spec->outputs, spec->units);
    }
    u->projection = take_packed(kernels, memory, ISOBIT_F32, spec->units, projected);
}

static int64_t lay_out(unwinder *u) {
    const layer_spec *spec = u->problem->spec;
    const cpu_kernels *kernels = u->with.kernels;
    const int64_t batch_size = u->problem->batch;
    const int64_t rows = padded_width(kernels, u->block_rows);
    const bool has_cell = HAS_CELL_STATE(spec->cell);
    arena memory = {u->scratch, 0};
    u->block.preacts = take_rows(&memory, rows, u->preact_columns);
    u->block.hidden = take_rows(&memory, rows, spec->outputs);
    u->block.cell = take_rows(&memory, has_cell ? rows : 0, spec->units);
    u->block.inner = take_rows(&memory, has_inner(spec) ? rows : 0, spec->units);
    u->unused_cell = take_rows(&memory, spec->projected ? rows : 0, spec->units);
    u->x = take_rows(&memory, rows, spec->inputs);
    u->dx = take_rows(&memory, imax(rows, 1), spec->inputs);
    u->dy = take_rows(&memory, rows, spec->outputs);
    u->dpreacts = take_rows(&memory, rows, u->preact_columns);
    u->dhidden = take_rows(&memory, batch_size, spec->outputs);
    u->dcell = take_rows(&memory, has_cell ? batch_size : 0, spec->units);
    u->dinner = take_rows(&memory, batch_size, spec->units);
    u->peak = take_rows(&memory, batch_size, spec->units);
    // Padding lanes are computed along with the rest, and stale bytes there could be slow subnormals.
    if (u->scratch) memset(u->scratch, 0, (size_t)memory.used);
    isobit_lay_out_gradients(kernels, spec, rows, &memory, &u->gradients);
    lay_out_batch(kernels, u->problem, batch_size, &memory, &u->sequences);
    lay_out_weights(u, &memory);
    return memory.used;
}

static float_matrix preact_of(const unwinder *u, float_matrix preacts, int preact) {
    return matrix_at(preacts, 0, preact * u->layer.width);
}

// Some rows of the block: all of them, or some of one step's.
typedef struct part {
    multiplier with;
    span steps;
    range sequences; // Among the batch's rows, if there is one step.
    range rows;      // Among the block's.
} part;

static float_matrix rows_of(float_matrix m, range rows) { return matrix_at(m, rows.first, 0); }

static step_rows state_of(const unwinder *u, range rows) {
    const layer_spec *spec = u->layer.spec;
    return (step_rows){rows.count, rows_of(u->block.preacts, rows), rows_of(u->block.hidden, rows),
                       HAS_CELL_STATE(spec->cell) ? rows_of(u->block.cell, rows) : u->block.cell,
                       has_inner(spec) ? rows_of(u->block.inner, rows) : u->block.inner};
}

static void gather(const unwinder *u, const part *own, const isobit_tensor *tensor, float_matrix to) {
    if (own->steps.count == 1) {
        isobit_move_step(&u->sequences, GATHER, tensor, own->steps.first, own->sequences, to);
    } else {
        isobit_move_span(&u->sequences, GATHER, tensor, own->steps, to);
    }
}

static void load_part(const unwinder *u, const part *own) {
    const layer_spec *spec = u->layer.spec;
    const layer_tape *tape = &u->problem->tape[u->direction];
    const step_rows rows = state_of(u, own->rows);
    const float_matrix x = rows_of(u->x, own->rows);
    isobit_tensor half;
    gather(u, own, u->problem->x, x);
    u->with.kernels->product->flush(x, rows.count, spec->inputs);
    gather(u, own, output_of(u->problem, u->direction, &half), rows_of(u->dy, own->rows));
    gather(u, own, &tape->hidden, rows.hidden);
    if (HAS_CELL_STATE(spec->cell)) gather(u, own, &tape->cell, rows.cell);
    if (is_given(&tape->preacts[0])) {
        for (int preact = 0; preact < spec->preacts; preact++)
            gather(u, own, &tape->preacts[preact], preact_of(u, rows.preacts, preact));
    } else {
        isobit_fill_slots(&own->with, &u->layer, x, &rows);
    }
    if (!has_inner(spec)) return;
    cell_rows inner = cell_job(&u->layer, spec->projected ? ISOBIT_LSTM : GRU_RESET_FORMULA, &rows);
    if (spec->projected) inner.next_cell = rows_of(u->unused_cell, own->rows);
    u->with.kernels->cell->step(&inner);
}

// Sets dinner to gradient · matrix.
static float_matrix through_inner(const unwinder *u, const part *own, float_matrix gradient, packed_matrix transposed) {
    const float_matrix dinner = rows_of(u->dinner, own->sequences);
    clear_rows(dinner, own->rows.count);
    add_product(&own->with, dinner, gradient, own->rows.count, transposed);
    return dinner;
}

// Takes the state's gradient back through one step.
static void unwind_step(const unwinder *u, const part *own) {
    const cpu_kernels *kernels = u->with.kernels;
    const layer_spec *spec = u->layer.spec;
    const step_rows step = state_of(u, own->rows);
    const float_matrix dy = rows_of(u->dy, own->rows), dpreacts = rows_of(u->dpreacts, own->rows);
    const float_matrix dhidden = rows_of(u->dhidden, own->sequences);
    kernels->product->add(dy, dhidden, step.count, spec->outputs);
    cell_rows job = cell_job(&u->layer, (int)spec->cell, &step);
    job.next_hidden = dy;
    if (HAS_CELL_STATE(spec->cell)) job.next_cell = rows_of(u->dcell, own->sequences);
    job.preact_gradients = dpreacts;
    job.hidden_gradient = dhidden;
    job.peak = rows_of(u->peak, own->sequences);
    if (spec->projected) {
        kernels->product->flush(dy, step.count, spec->outputs);
        job.next_hidden = job.hidden_gradient = through_inner(u, own, dy, u->projection);
        clear_rows(dhidden, step.count);
    }
    kernels->cell->gradient(&job);

    const bool reset_first = spec->cell == ISOBIT_GRU_RESET_FIRST;
    if (reset_first) {
        job.formula = GRU_RESET_FORMULA;
        job.next_hidden =
            through_inner(u, own, preact_of(u, dpreacts, GRU_CANDIDATE), u->gates[GRU_CANDIDATE].recurrent);
        kernels->cell->gradient(&job);
    }
    term terms[MAX_TERMS];
    int count = 0;
    for (int gate = reset_first ? GRU_RESET : 0; gate < spec->gates; gate++)
        terms[count++] = (term){preact_of(u, dpreacts, recurrent_preact(spec, gate)), u->gates[gate].recurrent, 0};
    isobit_add_terms(&own->with, dhidden, dhidden, step.count, terms, count);
}

// A step with many rows is loaded just before it is needed, and so is still in cache. Otherwise the whole block is
// loaded at once.
static void unwind_share(void *work, int task) {
    const unwinder *u = work;
    const range share = split_evenly(u->running, u->shares, task);
    const bool stepwise = u->shares > 1 || share.count >= ROWS_TO_REUSE_WEIGHTS;
    part own = {u->with, u->steps, {0, u->block.count}, {0, u->block.count}};
    own.with.helped = u->shares == 1;
    if (!stepwise) load_part(u, &own);
    for (int64_t index = 0, first_row = 0; index < u->steps.count; index++) {
        const int64_t step = step_of(u->steps, index), running = running_at(&u->sequences, step);
        own.steps = (span){step, 1, 1};
        own.sequences = (range){share.first, imin(running - share.first, share.count)};
        own.rows = (range){first_row + share.first, own.sequences.count};
        first_row += running;
        if (own.rows.count <= 0) continue;
        if (stepwise) load_part(u, &own);
        own.with.backwards = step & 1;
        unwind_step(u, &own);
    }
}

static void write_input_gradient(const unwinder *u, span steps) {
    if (u->direction == 0) {
        clear_rows(u->dx, u->block.count);
    } else {
        isobit_move_span(&u->sequences, GATHER, u->problem->dx, steps, u->dx);
    }
    term terms[MAX_TERMS];
    for (int gate = 0; gate < u->layer.spec->gates; gate++)
        terms[gate] = (term){preact_of(u, u->dpreacts, gate), u->gates[gate].input, 0};
    isobit_add_terms(&u->with, u->dx, u->dx, u->block.count, terms, u->layer.spec->gates);
    isobit_move_span(&u->sequences, SCATTER, u->problem->dx, steps, u->dx);
}

static void unwind_block(unwinder *u, span steps) {
    u->steps = steps;
    u->block.count = u->running = 0;
    for (int64_t index = 0; index < steps.count; index++) {
        const int64_t running = running_at(&u->sequences, step_of(steps, index));
        u->block.count += running;
        u->running = imax(u->running, running);
    }
    // Threads hand over their rows after every block, so they need four times the usual work.
    const int threads = isobit_threads_for(u->with.context, u->layer.spec, u->block.count / 4);
    u->shares = isobit_batch_shares(u->layer.spec, u->running, threads);
    isobit_run_tasks(u->with.context, u->shares, unwind_share, u);
    if (is_given(u->problem->dx)) write_input_gradient(u, steps);
    if (u->weights_wanted)
        isobit_add_gradients(u->with.context, &u->gradients, &(unwound_block){u->block, u->x, u->dpreacts, u->dy});
}

static void transpose_gates(void *work, int task) {
    const unwinder *u = work;
    const cpu_kernels *kernels = u->with.kernels;
    const packed_layer *layer = &u->layer;
    const int tasks = isobit_gate_tasks(u->with.context, layer->spec);
    for (int gate = task; gate < layer->spec->gates; gate += tasks) {
        const packed_matrix input = packed_part(kernels, layer->input, (range){gate * layer->width, layer->width});
        if (is_given(u->problem->dx)) isobit_pack_transposed(kernels, u->gates[gate].input, input);
        isobit_pack_transposed(kernels, u->gates[gate].recurrent,
                               recurrent_part(kernels, layer, recurrent_preact(layer->spec, gate), 1));
    }
    if (task == 0) isobit_pack_transposed(kernels, u->projection, layer->projection);
}

static void move_state_gradient(const unwinder *u, transfer way, const isobit_state *state) {
    const int plane = u->problem->first_plane + u->direction;
    isobit_move_state(&u->sequences, way, &state->hidden, plane, u->dhidden);
    if (HAS_CELL_STATE(u->layer.spec->cell)) isobit_move_state(&u->sequences, way, &state->cell, plane, u->dcell);
}

static void unwind_direction(unwinder *u) {
    const layer_problem *p = u->problem;
    const int64_t steps = u->sequences.count ? p->steps : 0; // An empty batch may have any number.
    isobit_open_layer(u->with.kernels, p->spec, u->direction, p->weights[u->direction], &u->layer);
    isobit_run_tasks(u->with.context, isobit_gate_tasks(u->with.context, p->spec), transpose_gates, u);
    u->weights_wanted = any_wanted(&p->gradients[u->direction]);
    if (u->weights_wanted) memset(u->gradients.sums.memory, 0, (size_t)u->gradients.sums.used);

    move_state_gradient(u, GATHER, p->after);
    clear_rows(u->peak, u->sequences.count);
    for (int64_t taken = 0; taken < steps; taken += u->steps.count)
        unwind_block(u, isobit_next_span(&u->sequences, taken, u->block_rows, !runs_reversed(p, u->direction)));
    move_state_gradient(u, SCATTER, p->before);
    isobit_store_gradients(u->with.kernels, &u->gradients, &p->gradients[u->direction]);
}

static void unwind(void *work, int task) {
    (void)task;
    unwinder *u = work;
    lay_out(u);
    isobit_take_batch(&u->sequences, 1, 0);
    isobit_clear_padding(&u->sequences, u->problem->dx, u->dx.data);
    for (u->direction = 0; u->direction < direction_count(u->problem->direction); u->direction++) unwind_direction(u);
}

static unwinder plan_backward(const isobit_context *context, const layer_problem *problem, char *scratch) {
    const layer_spec *spec = problem->spec;
    return (unwinder){{context, kernels_of(context), .helped = true},
                      problem,
                      .block_rows = block_capacity(row_count(problem), problem->batch, BLOCK_ROWS),
                      .preact_columns = gradient_preacts(spec) * padded_width(kernels_of(context), spec->units),
                      .scratch = scratch};
}

static isobit_status scratch_need(const isobit_context *context, const void *problem, int64_t *bytes) {
    unwinder u = plan_backward(context, problem, NULL);
    *bytes = lay_out(&u);
    return ISOBIT_OK;
}

static isobit_status run(const isobit_context *context, const void *problem, char *scratch) {
    unwinder u = plan_backward(context, problem, scratch);
    isobit_run_tasks(context, 1, unwind, &u);
    return ISOBIT_OK;
}

const routine isobit_cpu_layer_backward = {scratch_need, run};

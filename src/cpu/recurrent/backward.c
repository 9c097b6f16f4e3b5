// A layer's backward pass. Only the state's gradient is carried from step to step. The other gradients are large GEMMs
// over a block of steps. Threads split a step's rows where there are enough of them, and otherwise share each GEMM.
#include "cpu/recurrent/batch.h"
#include "cpu/recurrent/passes.h"
#include "cpu/recurrent/threading.h"
#include "cpu/recurrent/unpacked.h"
#include "cpu/recurrent/weight_gradients.h"
#include "formulas/order.h"

typedef struct backward_state {
    gemm_context with;
    const layer_problem *problem;
    batch sequences;
    const packed_layer *layer;
    unpacked_layer unpacked;
    int direction;
    bool weights_wanted;
    int64_t block_rows, preact_columns;
    char *scratch;

    // Of the present block.
    step_range steps;
    int64_t running; // The most sequences in one of its steps.
    int parts;

    packed_matrix input, recurrent, projection; // Transposed, so that K goes through the units of each gate in turn.
    weight_gradients gradients;

    step_rows block; // What the block's steps started from.
    float_matrix x, dx, dpreacts, dattention;
    float_matrix dy;                     // Becomes the whole gradient of each step's output.
    float_matrix dhidden, dcell, dinner; // Of one step.
    float_matrix peak;                   // Of each sequence's gradients.
    float_matrix unused_cell, zeros;
} backward_state;

static void lay_out_weights(backward_state *s, arena *memory) {
    const cpu_kernels *kernels = s->with.kernels;
    const layer_spec *spec = s->problem->spec;
    const int64_t projected = spec->projected ? spec->outputs : 0;
    s->input = isobit_take_packed(kernels, memory, ISOBIT_F32, spec->inputs, spec->gates * spec->units);
    s->recurrent = isobit_take_packed(kernels, memory, ISOBIT_F32, spec->outputs, spec->gates * spec->units);
    s->projection = isobit_take_packed(kernels, memory, ISOBIT_F32, spec->units, projected);
}

static int64_t lay_out(backward_state *s) {
    const layer_spec *spec = s->problem->spec;
    const cpu_kernels *kernels = s->with.kernels;
    const int64_t batch_size = s->problem->batch;
    const int64_t rows = padded_width(kernels, s->block_rows);
    const bool has_cell = HAS_CELL_STATE(spec->cell);
    arena memory = {s->scratch, 0};
    s->block.preacts = take_rows(&memory, rows, s->preact_columns);
    s->block.hidden = take_rows(&memory, rows, spec->outputs);
    s->block.cell = take_rows(&memory, has_cell ? rows : 0, spec->units);
    s->block.inner = take_rows(&memory, has_inner(spec) ? rows : 0, spec->units);
    s->block.attention = take_attention(&memory, spec, rows);
    s->dattention = take_attention(&memory, spec, rows);
    s->unused_cell = take_rows(&memory, spec->projected ? rows : 0, spec->units);
    s->dy = take_rows(&memory, rows, spec->outputs);
    s->dpreacts = take_rows(&memory, rows, s->preact_columns);
    s->zeros = take_rows(&memory, 1, spec->inputs);
    s->dhidden = take_rows(&memory, batch_size, spec->outputs);
    s->dcell = take_rows(&memory, has_cell ? batch_size : 0, spec->units);
    s->dinner = take_rows(&memory, batch_size, spec->units);
    s->peak = take_rows(&memory, batch_size, spec->units);
    // Padding lanes are computed along with the rest, and stale bytes there could be slow subnormals.
    if (s->scratch) memset(s->scratch, 0, (size_t)memory.used);
    s->x = take_rows(&memory, rows, spec->inputs);
    s->dx = take_rows(&memory, rows, spec->inputs);
    isobit_lay_out_gradients(kernels, spec, rows, &memory, &s->gradients);
    lay_out_batch(kernels, s->problem, batch_size, &memory, &s->sequences);
    s->unpacked = take_unpacked(kernels, s->problem, &memory);
    if (!s->problem->unpacked) lay_out_weights(s, &memory);
    return memory.used;
}

static float_matrix preact_of(const backward_state *s, float_matrix preacts, int preact) {
    return matrix_at(preacts, 0, preact * s->layer->width);
}

// Some rows of the block: all of them, or some of one step's.
typedef struct part {
    gemm_context with;
    step_range steps;
    range sequences; // Among the batch's rows, if there is one step.
    range rows;      // Among the block's.
} part;

static float_matrix rows_of(float_matrix m, range rows) { return matrix_at(m, rows.first, 0); }

static step_rows state_of(const backward_state *s, range rows) {
    const layer_spec *spec = s->layer->spec;
    return (step_rows){rows.count,
                       rows_of(s->block.preacts, rows),
                       rows_of(s->block.hidden, rows),
                       HAS_CELL_STATE(spec->cell) ? rows_of(s->block.cell, rows) : s->block.cell,
                       has_inner(spec) ? rows_of(s->block.inner, rows) : s->block.inner,
                       spec->rules[0].attends ? rows_of(s->block.attention, rows) : s->block.attention};
}

static void gather(const backward_state *s, const part *own, const isobit_tensor *tensor, float_matrix to) {
    if (own->steps.count == 1) {
        isobit_move_step(&s->sequences, GATHER, tensor, own->steps.first, own->sequences, to);
    } else {
        isobit_move_steps(&s->sequences, GATHER, tensor, own->steps, to);
    }
}

static void load_part(const backward_state *s, const part *own) {
    const layer_spec *spec = s->layer->spec;
    const layer_tape *tape = &s->problem->tape[s->direction];
    const step_rows rows = state_of(s, own->rows);
    const float_matrix x = rows_of(s->x, own->rows);
    isobit_tensor half;
    gather(s, own, s->problem->x, x);
    gather(s, own, output_of(s->problem, s->direction, &half), rows_of(s->dy, own->rows));
    gather(s, own, &tape->hidden, rows.hidden);
    if (spec->rules[0].attends) gather(s, own, s->problem->attention, rows.attention);
    if (HAS_CELL_STATE(spec->cell)) gather(s, own, &tape->cell, rows.cell);
    if (is_given(&tape->preacts[0])) {
        for (int preact = 0; preact < spec->preacts; preact++)
            gather(s, own, &tape->preacts[preact], preact_of(s, rows.preacts, preact));
    } else {
        isobit_compute_preacts(&own->with, s->layer, x, &rows);
    }
    if (!has_inner(spec)) return;
    cell_rows inner = cell_job(s->layer, spec->projected ? ISOBIT_LSTM : GRU_RESET_FORMULA, &rows);
    if (spec->projected) inner.next_cell = rows_of(s->unused_cell, own->rows);
    s->with.kernels->cell->step(&inner);
}

// Sets dinner to gradient · matrix.
static float_matrix through_inner(const backward_state *s, const part *own, float_matrix gradient,
                                  const packed_matrix *transposed) {
    const float_matrix dinner = rows_of(s->dinner, own->sequences);
    clear_rows(dinner, own->rows.count);
    gemm_add(&own->with, dinner, gradient, own->rows.count, transposed);
    return dinner;
}

// The rows of a transposed matrix for some gates.
static packed_matrix gate_rows(const backward_state *s, const packed_matrix *transposed, range gates) {
    const int64_t units = s->layer->spec->units;
    return slice_of_k(s->with.kernels, transposed, (range){gates.first * units, gates.count * units});
}

// c = initial + dpreacts · matrix, for the recurrent matrix or the input's. The reset-first GRU's candidate multiplies
// r·h, and so has no part in the former.
static void through_gates(const backward_state *s, const gemm_context *with, bool recurrent, range rows,
                          float_matrix initial, float_matrix c) {
    const layer_spec *spec = s->layer->spec;
    if (s->layer->unpacked) {
        with->kernels->matrix->copy(c, initial, rows.count, recurrent ? spec->outputs : spec->inputs);
        isobit_unpacked_gradient(with, s->layer, recurrent, c, rows_of(s->dpreacts, rows), rows.count);
        return;
    }
    const int first = recurrent && spec->cell == ISOBIT_GRU_RESET_FIRST ? GRU_RESET : 0, count = spec->gates - first;
    const int start = recurrent ? recurrent_preact(spec, first) : first;
    int64_t offsets[MAX_PREACTS];
    for (int gate = first; gate < spec->gates; gate++)
        offsets[gate - first] = ((recurrent ? recurrent_preact(spec, gate) : gate) - start) * s->layer->width;
    const packed_matrix b = gate_rows(s, recurrent ? &s->recurrent : &s->input, (range){first, count});
    const gemm_term term = {preact_of(s, rows_of(s->dpreacts, rows), start), &b,
                            .segments = {count, spec->units, offsets}};
    isobit_gemm(with, &(gemm){rows.count, initial, c, &term, .term_count = 1});
}

// Takes the state's gradient back through one step.
static void backward_step(const backward_state *s, const part *own) {
    const cpu_kernels *kernels = s->with.kernels;
    const layer_spec *spec = s->layer->spec;
    const step_rows step = state_of(s, own->rows);
    const float_matrix dy = rows_of(s->dy, own->rows), dpreacts = rows_of(s->dpreacts, own->rows);
    const float_matrix dhidden = rows_of(s->dhidden, own->sequences);
    kernels->matrix->add(dy, dhidden, step.count, spec->outputs);
    cell_rows job = cell_job(s->layer, (int)spec->cell, &step);
    job.next_hidden = dy;
    if (HAS_CELL_STATE(spec->cell)) job.next_cell = rows_of(s->dcell, own->sequences);
    job.preact_gradients = dpreacts;
    job.hidden_gradient = dhidden;
    job.peak = rows_of(s->peak, own->sequences);
    if (spec->projected) {
        kernels->matrix->flush(dy, step.count, spec->outputs);
        job.next_hidden = job.hidden_gradient = through_inner(s, own, dy, &s->projection);
        clear_rows(dhidden, step.count);
    }
    kernels->cell->gradient(&job);

    if (spec->cell == ISOBIT_GRU_RESET_FIRST) {
        job.formula = GRU_RESET_FORMULA;
        const packed_matrix candidate = gate_rows(s, &s->recurrent, (range){GRU_CANDIDATE, 1});
        job.next_hidden = through_inner(s, own, preact_of(s, dpreacts, GRU_CANDIDATE), &candidate);
        kernels->cell->gradient(&job);
    }
    through_gates(s, &own->with, true, own->rows, dhidden, dhidden);
}

// A step with many rows is loaded just before it is needed, and so is still in cache. Otherwise the whole block is
// loaded at once.
static void backward_rows(void *work, int task) {
    const backward_state *s = work;
    const range share = split_evenly(s->running, s->parts, task);
    const bool stepwise = s->parts > 1 || share.count >= ROWS_TO_REUSE_WEIGHTS;
    part own = {s->with, s->steps, {0, s->block.count}, {0, s->block.count}};
    own.with.parallel = s->parts == 1;
    if (!stepwise) load_part(s, &own);
    for (int64_t index = 0, first_row = 0; index < s->steps.count; index++) {
        const int64_t step = step_of(s->steps, index), running = running_at(&s->sequences, step);
        own.steps = (step_range){step, 1, 1};
        own.sequences = (range){share.first, imin(running - share.first, share.count)};
        own.rows = (range){first_row + share.first, own.sequences.count};
        first_row += running;
        if (own.rows.count <= 0) continue;
        if (stepwise) load_part(s, &own);
        own.with.reversed = step & 1;
        backward_step(s, &own);
    }
}

static void write_input_gradient(const backward_state *s, step_range steps) {
    if (s->direction == 1) isobit_move_steps(&s->sequences, GATHER, s->problem->dx, steps, s->dx);
    const float_matrix initial = s->direction == 1 ? s->dx : (float_matrix){s->zeros.data, 0};
    through_gates(s, &s->with, false, (range){0, s->block.count}, initial, s->dx);
    isobit_move_steps(&s->sequences, SCATTER, s->problem->dx, steps, s->dx);
}

// A row's is a chain over its units. Several chains go side by side, as each waits for its own additions.
static void write_attention_gradient(const backward_state *s, step_range steps) {
    enum { CHAINS = 8 };
    const float_matrix terms = preact_of(s, s->dpreacts, s->layer->spec->preacts);
    clear_rows(s->dattention, s->block.count);
    for (int64_t first = 0; first < s->block.count; first += CHAINS)
        for (int64_t index = 0; index < s->layer->spec->units; index++)
            for (int64_t row = first; row < imin(first + CHAINS, s->block.count); row++)
                *matrix_at(s->dattention, row, 0).data += *matrix_at(terms, row, index).data;
    isobit_move_steps(&s->sequences, SCATTER, s->problem->dattention, steps, s->dattention);
}

static void backward_block(backward_state *s, step_range steps) {
    s->steps = steps;
    s->block.count = s->running = 0;
    for (int64_t index = 0; index < steps.count; index++) {
        const int64_t running = running_at(&s->sequences, step_of(steps, index));
        s->block.count += running;
        s->running = imax(s->running, running);
    }
    // Threads hand over their rows after every block, so they need four times the usual work.
    const int threads = step_threads(s->with.context, s->layer->spec, s->block.count / 4);
    s->parts = batch_parts(s->layer->spec, s->running, threads);
    isobit_run_tasks(s->with.context, s->parts, backward_rows, s);
    if (is_given(s->problem->dx)) write_input_gradient(s, steps);
    if (is_given(s->problem->dattention)) write_attention_gradient(s, steps);
    if (s->weights_wanted)
        isobit_add_gradients(s->with.context, &s->gradients, &(gradient_block){s->block, s->x, s->dpreacts, s->dy});
}

static void transpose_gates(void *work, int task) {
    const backward_state *s = work;
    const cpu_kernels *kernels = s->with.kernels;
    const packed_layer *layer = s->layer;
    const int tasks = gate_tasks(s->with.context, layer->spec);
    for (int gate = task; gate < layer->spec->gates; gate += tasks) {
        const packed_matrix input = input_part(kernels, layer, gate);
        if (is_given(s->problem->dx)) isobit_pack_transposed(kernels, gate_rows(s, &s->input, (range){gate, 1}), input);
        isobit_pack_transposed(kernels, gate_rows(s, &s->recurrent, (range){gate, 1}),
                               recurrent_part(kernels, layer, recurrent_preact(layer->spec, gate), 1));
    }
    if (task == 0) isobit_pack_transposed(kernels, s->projection, layer->projection);
}

static void move_state_gradient(const backward_state *s, transfer way, const isobit_state *state) {
    const int plane = s->problem->first_plane + s->direction;
    isobit_move_state(&s->sequences, way, &state->hidden, plane, s->dhidden);
    if (HAS_CELL_STATE(s->layer->spec->cell)) isobit_move_state(&s->sequences, way, &state->cell, plane, s->dcell);
}

static void backward_direction(backward_state *s) {
    const layer_problem *p = s->problem;
    const int64_t steps = s->sequences.count ? p->steps : 0; // An empty batch may have any number.
    s->layer = isobit_open_layer(s->with.kernels, p, s->direction, s->unpacked);
    if (!p->unpacked) isobit_run_tasks(s->with.context, gate_tasks(s->with.context, p->spec), transpose_gates, s);
    s->weights_wanted = any_wanted(&p->gradients[s->direction]);
    if (s->weights_wanted) isobit_start_gradients(&s->gradients, &p->gradients[s->direction]);

    move_state_gradient(s, GATHER, p->after);
    clear_rows(s->peak, s->sequences.count);
    for (int64_t taken = 0; taken < steps; taken += s->steps.count)
        backward_block(s, isobit_next_steps(&s->sequences, taken, s->block_rows, !runs_reversed(p, s->direction)));
    move_state_gradient(s, SCATTER, p->before);
    isobit_store_gradients(s->with.kernels, &s->gradients, &p->gradients[s->direction]);
}

static void backward_task(void *work, int task) {
    (void)task;
    backward_state *s = work;
    lay_out(s);
    isobit_take_batch(&s->sequences, 1, 0);
    isobit_clear_padding(&s->sequences, s->problem->dx, s->zeros.data);
    isobit_clear_padding(&s->sequences, s->problem->dattention, s->zeros.data);
    for (s->direction = 0; s->direction < direction_count(s->problem->direction); s->direction++) backward_direction(s);
}

static backward_state state_for(const isobit_context *context, const layer_problem *problem, int64_t block_rows,
                                char *scratch) {
    const layer_spec *spec = problem->spec;
    return (backward_state){{context, kernels_of(context), .parallel = true},
                            problem,
                            .block_rows = block_rows,
                            .preact_columns = gradient_preacts(spec) * padded_width(kernels_of(context), spec->units),
                            .scratch = scratch};
}

// A block is one chain of the weights' gradients, so its size is part of the order of arithmetic.
layer_plan isobit_plan_backward(const isobit_context *context, const layer_problem *problem) {
    const int64_t block_rows = block_capacity(row_count(problem), problem->batch, RECURRENT_CHAIN_ROWS);
    backward_state sizing = state_for(context, problem, block_rows, NULL);
    return (layer_plan){1, 1, problem->batch, block_rows, lay_out(&sizing)};
}

void isobit_run_backward(const isobit_context *context, const layer_problem *problem, const layer_plan *plan,
                         char *scratch) {
    backward_state s = state_for(context, problem, plan->block_rows, scratch);
    isobit_run_tasks(context, 1, backward_task, &s);
}

#include "ops/recurrent/stack.h"
#include "core/context.h"
#include "ops/convert.h"

// The same walk over the problems first finds their need for scratch, and then runs them.
typedef struct walk {
    const isobit_context *context;
    const stack_call *call;
    int64_t steps, batch; // The first two sizes of x, and so of the tape and the buffers between layers.
    bool running;
    arena memory; // Holds the stack's own buffers. The problems use what is left.
    int64_t need;
} walk;

static isobit_status visit(walk *w, operation which, const void *problem) {
    if (w->running) return w->context->backend->routines[which]->run(w->context, problem, arena_take(&w->memory, 0, 0));
    int64_t bytes;
    TRY(isobit_scratch_need(w->context, which, problem, &bytes));
    w->need = imax(w->need, bytes);
    return ISOBIT_OK;
}

static isobit_tensor take_tensor(arena *memory, int64_t planes, int64_t batch, int64_t width) {
    if (width == 0) return (isobit_tensor){0};
    return isobit_dense(TAKE(memory, float, mul_sat(mul_sat(planes, batch), width)), ISOBIT_F32, 3,
                        (const int64_t[]){planes, batch, width});
}

static int64_t cell_width(const layer_spec *spec) { return HAS_CELL_STATE(spec->cell) ? spec->units : 0; }

// The tape is a page for each layer.
typedef struct tape_page {
    layer_tape directions[2];
    isobit_tensor output; // Of every layer but the last.
} tape_page;

static isobit_tensor take_padded(arena *tape, int64_t steps, int64_t batch, int64_t width) {
    isobit_tensor rows = take_tensor(tape, steps, batch, round_up(width, TAPE_PADDING));
    rows.shape[2] = width;
    return rows;
}

static void take_page(arena *tape, const isobit_network *network, int64_t steps, int64_t batch, bool recompute_gates,
                      bool last, tape_page *page) {
    const layer_spec *spec = &network->first;
    for (layer_tape *kept = page->directions; kept < page->directions + network->directions; kept++) {
        kept->hidden = take_padded(tape, steps, batch, spec->outputs);
        kept->cell = take_padded(tape, steps, batch, cell_width(spec));
        for (int preact = 0; preact < spec->preacts; preact++)
            kept->preacts[preact] = take_padded(tape, steps, batch, recompute_gates ? 0 : spec->units);
    }
    page->output = take_tensor(tape, steps, batch, last ? 0 : output_width(network));
}

int64_t isobit_tape_bytes(const isobit_network *network, int64_t steps, int64_t batch, bool recompute_gates) {
    arena tape = {0};
    tape_page page;
    for (int layer = 0; layer < network->layers; layer++)
        take_page(&tape, network, steps, batch, recompute_gates, layer == network->layers - 1, &page);
    return tape.used;
}

// Opens the tape at a layer, and finds that layer's input.
static void open_tape(const walk *w, int layer, tape_page *page, isobit_tensor *input) {
    const stack_call *call = w->call;
    arena tape = {origin_of(&call->run->tape), 0};
    page->output = *call->x;
    for (int turned = 0; turned <= layer; turned++) {
        *input = page->output;
        take_page(&tape, call->network, w->steps, w->batch, call->run->recompute_gates,
                  turned == call->network->layers - 1, page);
    }
}

// Sets the members that are not tensors, x and the state.
static void pose_layer(const walk *w, int layer, const isobit_tensor *x, const isobit_state *before,
                       const isobit_state *after, layer_problem *problem) {
    const isobit_network *network = w->call->network;
    const isobit_run *run = w->call->run;
    problem->spec = spec_of(network, layer);
    problem->direction = network->direction;
    for (int direction = 0; direction < network->directions; direction++)
        problem->weights[direction] = packed_weights(network, layer, direction);
    problem->x = x;
    problem->packed_sequences = run->packed_batch;
    problem->steps = run->packed_batch ? run->lengths[0] : x->shape[0];
    problem->batch = sequence_count(w->call);
    problem->lengths = run->lengths;
    problem->first_step = problem->chunk_rows = 0;
    problem->tape = NULL;
    problem->before = before;
    problem->after = after;
    problem->first_plane = layer * network->directions;
}

// Two directions add to one result. It must be rounded only once, so unless it is f32 they add to a stand-in.
static const isobit_tensor *accumulator_for(walk *w, const isobit_tensor *result, bool added, isobit_tensor *stand_in) {
    if (!added || !is_given(result) || result->type == ISOBIT_F32 || element_count(result) == 0) return result;
    *stand_in = take_tensor(&w->memory, w->steps, w->batch, result->shape[2]);
    return stand_in;
}

static isobit_status deliver(walk *w, const isobit_tensor *accumulator, const isobit_tensor *result) {
    return accumulator == result ? ISOBIT_OK : visit(w, OPERATION_CONVERT, &(convert_problem){*accumulator, *result});
}

// Layers hand their results on through two buffers, by turns. Each has room for all the rows up to `most_rows`, whether
// or not its steps fill that, so that a larger batch never needs less.
static void take_handovers(walk *w, int64_t steps, int64_t most_rows, isobit_tensor handovers[2]) {
    const int64_t rows = imin(mul_sat(w->steps, w->batch), most_rows), width = output_width(w->call->network);
    for (int turn = 0; turn < imin(w->call->network->layers - 1, 2); turn++)
        handovers[turn] = isobit_dense(TAKE(&w->memory, float, mul_sat(rows, width)), ISOBIT_F32, 3,
                                       (const int64_t[]){steps, w->batch, width});
}

static isobit_status record_layers(walk *w, const isobit_tensor *y) {
    for (int layer = 0; layer < w->call->network->layers; layer++) {
        layer_problem problem;
        tape_page page;
        isobit_tensor input;
        open_tape(w, layer, &page, &input);
        pose_layer(w, layer, &input, &w->call->run->initial, &w->call->run->final, &problem);
        problem.y = is_given(&page.output) ? &page.output : y;
        problem.tape = page.directions;
        TRY(visit(w, OPERATION_LAYER, &problem));
    }
    return ISOBIT_OK;
}

// Some of the steps, with the state before and after them.
typedef struct chunk {
    int64_t first_step, most_rows;
    const isobit_tensor *x, *y;
    const isobit_state *before, *after;
} chunk;

static isobit_status infer_chunk(walk *w, const chunk *part, isobit_tensor handovers[2]) {
    const int layers = w->call->network->layers;
    handovers[0].shape[0] = handovers[1].shape[0] = part->x->shape[0];
    for (int layer = 0; layer < layers; layer++) {
        layer_problem problem;
        pose_layer(w, layer, layer == 0 ? part->x : &handovers[(layer - 1) % 2], part->before, part->after, &problem);
        problem.first_step = part->first_step;
        problem.chunk_rows = part->most_rows;
        problem.y = layer == layers - 1 ? part->y : &handovers[layer % 2];
        TRY(visit(w, OPERATION_LAYER, &problem));
    }
    return ISOBIT_OK;
}

static isobit_status infer_chunks(walk *w, int64_t chunk_steps, isobit_tensor handovers[2], const isobit_tensor *y) {
    const isobit_network *network = w->call->network;
    const isobit_run *run = w->call->run;
    isobit_state carried;
    carried.hidden = take_tensor(&w->memory, network->layers, w->batch, network->first.outputs);
    carried.cell = take_tensor(&w->memory, network->layers, w->batch, cell_width(&network->first));
    const int64_t last = div_up(w->steps, chunk_steps) - 1;
    // Only the first and the last chunk can differ in their needs.
    for (int64_t index = 0; index <= last; index += w->running ? 1 : last) {
        const range steps =
            block_of(w->steps, chunk_steps, network->direction == ISOBIT_REVERSE ? last - index : index);
        const isobit_tensor inputs = slice_of(w->call->x, 0, steps), outputs = slice_of(y, 0, steps);
        const chunk part = {steps.first, w->context->backend->chunk_rows,       &inputs,
                            &outputs,    index == 0 ? &run->initial : &carried, index == last ? &run->final : &carried};
        TRY(infer_chunk(w, &part, handovers));
    }
    return ISOBIT_OK;
}

static isobit_status infer_layers(walk *w, const isobit_tensor *y) {
    const stack_call *call = w->call;
    const bool chunked = call->network->layers > 1 && call->network->directions == 1 && !call->run->packed_batch;
    const int64_t chunk_rows = w->context->backend->chunk_rows;
    const int64_t chunk_steps = chunked ? imin(imax(chunk_rows / w->batch, 1), w->steps) : w->steps;
    isobit_tensor handovers[2];
    take_handovers(w, chunk_steps, chunked ? imax(w->batch, chunk_rows) : MAX_SIZE, handovers);
    if (chunk_steps < w->steps) return infer_chunks(w, chunk_steps, handovers, y);
    return infer_chunk(w, &(chunk){0, 0, call->x, y, &call->run->initial, &call->run->final}, handovers);
}

static isobit_status walk_forward(walk *w) {
    isobit_tensor stand_in;
    const isobit_tensor *y =
        accumulator_for(w, w->call->y, w->call->network->direction == ISOBIT_BOTH_SUMMED, &stand_in);
    TRY(is_given(&w->call->run->tape) ? record_layers(w, y) : infer_layers(w, y));
    return deliver(w, y, w->call->y);
}

static isobit_status split_gradients(const stack_call *call, int layer, layer_weights split[2]) {
    for (int direction = 0; direction < call->network->directions; direction++) {
        const isobit_weights *const *given = call->gradients->weights;
        isobit_weights weights = isobit_weights_defaults(ISOBIT_LAYOUT_TORCH);
        TRY(isobit_read_options("weights", given ? given[layer * call->network->directions + direction] : NULL,
                                &weights));
        TRY(isobit_split_weights(call->network, layer, &weights, &split[direction]));
    }
    return ISOBIT_OK;
}

static isobit_status walk_backward(walk *w) {
    const isobit_network *network = w->call->network;
    const isobit_network_gradients *gradients = w->call->gradients;
    isobit_tensor stand_in, handovers[2];
    const isobit_tensor *dx = accumulator_for(w, &gradients->x, network->directions == 2, &stand_in);
    take_handovers(w, w->steps, MAX_SIZE, handovers);
    for (int layer = network->layers - 1; layer >= 0; layer--) {
        layer_problem problem;
        tape_page page;
        isobit_tensor input;
        layer_weights split[2];
        open_tape(w, layer, &page, &input);
        pose_layer(w, layer, &input, &gradients->initial, &gradients->final, &problem);
        TRY(split_gradients(w->call, layer, split));
        problem.y = layer == network->layers - 1 ? &gradients->y : &handovers[layer % 2];
        problem.dx = layer == 0 ? dx : &handovers[(layer - 1) % 2];
        problem.tape = page.directions;
        problem.gradients = split;
        TRY(visit(w, OPERATION_LAYER_BACKWARD, &problem));
    }
    return deliver(w, dx, &gradients->x);
}

static isobit_status take_walk(walk *w) { return w->call->gradients ? walk_backward(w) : walk_forward(w); }

static isobit_status run_walk(const isobit_context *context, const void *work, char *scratch) {
    const stack_call *call = work;
    return take_walk(&(walk){context, call, call->x->shape[0], call->x->shape[1], true, {scratch, 0}, 0});
}

isobit_status isobit_run_stack(isobit_context *context, const stack_call *call) {
    walk sizing = {context, call, call->x->shape[0], call->x->shape[1], .running = false};
    if (sizing.batch == 0 && !call->gradients) return ISOBIT_OK;
    TRY(take_walk(&sizing));
    return isobit_with_scratch(context, sizing.memory.used + sizing.need, run_walk, call);
}

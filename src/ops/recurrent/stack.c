#include "ops/recurrent/stack.h"
#include "ops/recurrent/tape.h"
#include "ops/recurrent/weights.h"

// The first two sizes of x are also those of the tape and of the buffers between layers.
static int64_t sequence_length(const stack_problem *p) { return p->x.shape[0]; }
static int64_t batch_of(const stack_problem *p) { return p->x.shape[1]; }

static layer_problem layer_of(const stack_problem *p, int layer, const isobit_tensor *x, const isobit_tensor *y) {
    const isobit_network *network = p->network;
    return (layer_problem){
        .spec = spec_of(network, layer),
        .direction = network->direction,
        .weights = {layer_data(network, layer, 0), layer_data(network, layer, network->directions - 1)},
        .steps = p->run.packed_sequences ? p->run.lengths[0] : x->shape[0],
        .batch = sequence_count(p),
        .packed_sequences = p->run.packed_sequences,
        .lengths = p->run.lengths,
        .x = x,
        .y = y,
        .attention = &p->run.attention,
        .before = &p->run.initial,
        .after = &p->run.final,
        .first_plane = layer * network->directions,
    };
}

static isobit_status split_given(const stack_problem *p, int layer, const isobit_weights *given, layer_weights *split) {
    isobit_weights weights;
    TRY(isobit_read_weights(given, &weights));
    return isobit_split_weights(p->network, layer, &weights, split);
}

static isobit_status visit_layer(const stack_problem *p, stack_visitor *visitor, int layer, layer_problem *problem) {
    layer_weights unpacked;
    if (p->run.weights) TRY(split_given(p, layer, p->run.weights[layer], &unpacked));
    problem->unpacked = p->run.weights ? &unpacked : NULL;
    return visitor->layer(visitor, problem);
}

// Two directions add to one result. It must be rounded only once, so unless it is f32 they add to a temporary.
static const isobit_tensor *accumulator_for(const stack_problem *p, stack_visitor *visitor, const isobit_tensor *result,
                                            bool added, isobit_tensor *temporary) {
    if (!added || !is_given(result) || result->type == ISOBIT_F32 || element_count(result) == 0) return result;
    *temporary = take_tensor(&visitor->scratch, sequence_length(p), batch_of(p), result->shape[2]);
    return temporary;
}

static isobit_status round_result(stack_visitor *visitor, const isobit_tensor *accumulator,
                                  const isobit_tensor *result) {
    return accumulator == result ? ISOBIT_OK : visitor->convert(visitor, &(convert_problem){*accumulator, *result});
}

// Layers pass their results on through two ping-pong buffers. Each has room for all the rows up to `max_rows`, whether
// or not its steps fill that, so that a larger batch never needs less.
static void take_buffers(const stack_problem *p, arena *scratch, int64_t steps, int64_t max_rows,
                         isobit_tensor buffers[2]) {
    const int64_t rows = imin(mul_sat(sequence_length(p), batch_of(p)), max_rows), width = output_width(p->network);
    for (int index = 0; index < imin(p->network->layers - 1, 2); index++)
        buffers[index] = isobit_dense(TAKE(scratch, float, mul_sat(rows, width)), ISOBIT_F32, 3,
                                      (const int64_t[]){steps, batch_of(p), width});
}

static isobit_status visit_taped_layers(const stack_problem *p, stack_visitor *visitor, const isobit_tensor *y) {
    for (int layer = 0; layer < p->network->layers; layer++) {
        tape_page page;
        isobit_open_tape(p->network, &p->run, &p->x, layer, &page);
        layer_problem problem = layer_of(p, layer, &page.input, is_given(&page.output) ? &page.output : y);
        problem.tape = page.directions;
        TRY(visit_layer(p, visitor, layer, &problem));
    }
    return ISOBIT_OK;
}

// Some of the steps, with the state before and after them.
typedef struct chunk {
    int64_t first_step, max_rows;
    const isobit_tensor *x, *y;
    const isobit_state *before, *after;
} chunk;

static isobit_status visit_chunk(const stack_problem *p, stack_visitor *visitor, const chunk *part,
                                 isobit_tensor buffers[2]) {
    const int layers = p->network->layers;
    buffers[0].shape[0] = buffers[1].shape[0] = part->x->shape[0];
    for (int layer = 0; layer < layers; layer++) {
        layer_problem problem = layer_of(p, layer, layer == 0 ? part->x : &buffers[(layer - 1) % 2],
                                         layer == layers - 1 ? part->y : &buffers[layer % 2]);
        problem.before = part->before;
        problem.after = part->after;
        problem.first_step = part->first_step;
        problem.chunk_rows = part->max_rows;
        TRY(visit_layer(p, visitor, layer, &problem));
    }
    return ISOBIT_OK;
}

static isobit_status visit_chunks(const stack_problem *p, stack_visitor *visitor, int64_t chunk_steps,
                                  isobit_tensor buffers[2], const isobit_tensor *y) {
    const isobit_network *network = p->network;
    isobit_state carried;
    carried.hidden = take_tensor(&visitor->scratch, network->layers, batch_of(p), network->first.outputs);
    carried.cell = take_tensor(&visitor->scratch, network->layers, batch_of(p), cell_width(&network->first));
    const int64_t last = div_up(sequence_length(p), chunk_steps) - 1;
    for (int64_t index = 0; index <= last; index += visitor->skips_repeats ? last : 1) {
        const range steps =
            block_of(sequence_length(p), chunk_steps, network->direction == ISOBIT_REVERSE ? last - index : index);
        const isobit_tensor inputs = slice_of(&p->x, 0, steps), outputs = slice_of(y, 0, steps);
        const chunk part = {.first_step = steps.first,
                            .max_rows = visitor->chunk_rows,
                            .x = &inputs,
                            .y = &outputs,
                            .before = index == 0 ? &p->run.initial : &carried,
                            .after = index == last ? &p->run.final : &carried};
        TRY(visit_chunk(p, visitor, &part, buffers));
    }
    return ISOBIT_OK;
}

static isobit_status visit_layers(const stack_problem *p, stack_visitor *visitor, const isobit_tensor *y) {
    const bool chunked = p->network->layers > 1 && p->network->directions == 1 && !p->run.packed_sequences;
    const int64_t chunk_steps =
        chunked ? imin(imax(visitor->chunk_rows / batch_of(p), 1), sequence_length(p)) : sequence_length(p);
    isobit_tensor buffers[2];
    take_buffers(p, &visitor->scratch, chunk_steps, chunked ? imax(batch_of(p), visitor->chunk_rows) : MAX_SIZE,
                 buffers);
    if (chunk_steps < sequence_length(p)) return visit_chunks(p, visitor, chunk_steps, buffers, y);
    return visit_chunk(p, visitor, &(chunk){0, 0, &p->x, y, &p->run.initial, &p->run.final}, buffers);
}

static isobit_status visit_forward(const stack_problem *p, stack_visitor *visitor) {
    isobit_tensor temporary;
    const isobit_tensor *y =
        accumulator_for(p, visitor, &p->y, p->network->direction == ISOBIT_BOTH_SUMMED, &temporary);
    TRY((is_given(&p->run.tape) ? visit_taped_layers : visit_layers)(p, visitor, y));
    return round_result(visitor, y, &p->y);
}

static isobit_status visit_backward(const stack_problem *p, stack_visitor *visitor) {
    const isobit_network *network = p->network;
    isobit_tensor temporary, buffers[2];
    const isobit_tensor *dx = accumulator_for(p, visitor, &p->dx, network->directions == 2, &temporary);
    take_buffers(p, &visitor->scratch, sequence_length(p), MAX_SIZE, buffers);
    for (int layer = network->layers - 1; layer >= 0; layer--) {
        tape_page page;
        layer_weights gradients[2];
        isobit_open_tape(network, &p->run, &p->x, layer, &page);
        for (int side = 0; side < network->directions; side++)
            TRY(split_given(p, layer, weight_gradients_of(p, layer * network->directions + side), &gradients[side]));
        layer_problem problem =
            layer_of(p, layer, &page.input, layer == network->layers - 1 ? &p->y : &buffers[layer % 2]);
        problem.dx = layer == 0 ? dx : &buffers[(layer - 1) % 2];
        problem.dattention = &p->dattention;
        problem.tape = page.directions;
        problem.gradients = gradients;
        TRY(visit_layer(p, visitor, layer, &problem));
    }
    return round_result(visitor, dx, &p->dx);
}

isobit_status isobit_private_visit_stack(const stack_problem *problem, stack_visitor *visitor) {
    return (problem->backward ? visit_backward : visit_forward)(problem, visitor);
}

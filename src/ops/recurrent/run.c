// Checking the arguments of a forward or backward run.
#include "core/context.h"
#include "ops/recurrent/stack.h"

#include <inttypes.h>

enum { IN_PLACE_HIDDEN = 1, IN_PLACE_CELL = 2 };

static isobit_status read_run(const isobit_context *context, const isobit_network *network, const isobit_run *given,
                              isobit_run *run) {
    TRY(isobit_check_network(context, network));
    for (int index = 0; index < network->layers * network->directions && !context->measuring; index++)
        REQUIRE(network->loaded[index],
                "network has no weights for layer %d, side %d; expected isobit_network_load first",
                index / network->directions, index % network->directions);
    *run = isobit_run_defaults();
    TRY(isobit_read_options("run", given, run));
    REQUIRE(run->packed_batch >= 0 && run->packed_batch < MAX_SIZE,
            "packed_batch is %" PRId64 "; expected a number of sequences, or 0", run->packed_batch);
    return ISOBIT_OK;
}

// A static scale gives u8 a meaning.
static isobit_status check_values(const argument *values, bool quantised) {
    return quantised && values->tensor->type == ISOBIT_U8 ? ISOBIT_OK
                                                          : isobit_check_floating(values->name, values->tensor);
}

// x, y or a gradient of either: it has the rows of x, each of `width` elements.
static isobit_status check_sequences(const argument *values, bool quantised, const isobit_tensor *x, int64_t width) {
    isobit_tensor expected = *x;
    expected.shape[x->rank - 1] = width;
    TRY(check_values(values, quantised));
    return isobit_check_shape(values->name, values->tensor, x->rank, expected.shape);
}

// Packed sequences reach the stack as [rows, 1, ·].
static isobit_tensor with_batch_axis(const isobit_tensor *tensor) {
    if (tensor->rank != 2) return *tensor;
    return (isobit_tensor){tensor->data,
                           tensor->offset,
                           tensor->type,
                           3,
                           {tensor->shape[0], 1, tensor->shape[1]},
                           {tensor->strides[0], 0, tensor->strides[1]}};
}

// Both directions of a run take these, in this order. Backward has the states' and y's gradients in their places.
enum { RUN_X, RUN_Y, RUN_HIDDEN, RUN_CELL, RUN_OTHER_HIDDEN, RUN_OTHER_CELL, RUN_TAPE, RUN_ARGUMENTS };

static isobit_status check_shapes(const stack_call *call, const argument *arguments) {
    const isobit_network *network = call->network;
    const layer_spec *spec = &network->first;
    const isobit_tensor *x = arguments[RUN_X].tensor;
    const bool quantised = spec->static_scale != 0;
    const int rank = call->run->packed_batch ? 2 : 3;
    TRY(isobit_check_rank("x", x, rank, rank));
    TRY(check_sequences(&arguments[RUN_X], quantised, x, spec->inputs));
    TRY(check_sequences(&arguments[RUN_Y], quantised && network->direction != ISOBIT_BOTH_SUMMED, x,
                        output_width(network)));
    const int64_t states = (int64_t)network->layers * network->directions, batch = sequence_count(call);
    for (const argument *hidden = &arguments[RUN_HIDDEN]; hidden < &arguments[RUN_TAPE]; hidden += 2) {
        const argument *cell = hidden + 1;
        REQUIRE(HAS_CELL_STATE(spec->cell) || !is_given(cell->tensor), "%s is given; expected it only for an LSTM",
                cell->name);
        TRY(check_values(hidden, quantised));
        TRY(CHECK_SHAPE(hidden->name, hidden->tensor, states, batch, spec->outputs));
        TRY(check_values(cell, false));
        TRY(CHECK_SHAPE(cell->name, cell->tensor, states, batch, spec->units));
    }
    return ISOBIT_OK;
}

static isobit_status check_lengths(const stack_call *call) {
    const int64_t *lengths = call->run->lengths, packed = call->run->packed_batch, rows = call->x->shape[0];
    REQUIRE(lengths || !packed, "lengths is NULL; expected it, as the sequences are packed");
    int64_t total = 0;
    for (int64_t sequence = 0; lengths && sequence < sequence_count(call); sequence++) {
        const int64_t most = packed && sequence ? lengths[sequence - 1] : rows;
        REQUIRE(lengths[sequence] >= 0 && lengths[sequence] <= most,
                "lengths[%" PRId64 "] is %" PRId64 "; expected 0 to %" PRId64 "%s", sequence, lengths[sequence], most,
                packed && sequence ? ", as packed sequences go from the longest to the shortest" : "");
        total = imin(total + lengths[sequence], MAX_SIZE);
    }
    REQUIRE(!packed || total == rows, "x has %" PRId64 " rows; expected %" PRId64 ", the sum of the lengths", rows,
            total);
    return ISOBIT_OK;
}

static isobit_status check_trainable(const isobit_network *network) {
    if (network->first.precision != ISOBIT_I8) return ISOBIT_OK;
    return FAIL(ISOBIT_UNSUPPORTED, "network is int8, which is for inference; expected f32, bf16 or f16 for training");
}

static isobit_status check_tape(const isobit_network *network, const isobit_run *run, const isobit_tensor *x) {
    if (!is_given(&run->tape)) return ISOBIT_OK;
    TRY(check_trainable(network));
    TRY(isobit_check_type("tape", &run->tape, ISOBIT_U8, ISOBIT_U8));
    TRY(CHECK_SHAPE("tape", &run->tape, isobit_tape_bytes(network, x->shape[0], x->shape[1], run->recompute_gates)));
    REQUIRE(run->tape.strides[0] == 1 || run->tape.shape[0] == 0, "tape has stride %" PRId64 "; expected 1",
            run->tape.strides[0]);
    return ISOBIT_OK;
}

static isobit_status check_run(const stack_call *call, const argument *arguments) {
    TRY(check_shapes(call, arguments));
    TRY(check_lengths(call));
    return check_tape(call->network, call->run, call->x);
}

isobit_status isobit_network_run(isobit_context *context, const isobit_network *network, const isobit_run *given,
                                 const isobit_tensor *x, const isobit_tensor *y) {
    static const isobit_tensor absent;
    isobit_context stand_in;
    isobit_run run;
    TRY(isobit_resolve_context(&context, &stand_in));
    TRY(read_run(context, network, given, &run));
    if (!y) y = &absent;
    const argument arguments[RUN_ARGUMENTS] = {
        {"x", x, READ, 0},
        {"y", y, WRITTEN | OPTIONAL, 0},
        {"initial.hidden", &run.initial.hidden, OPTIONAL, IN_PLACE_HIDDEN},
        {"initial.cell", &run.initial.cell, OPTIONAL, IN_PLACE_CELL},
        {"final.hidden", &run.final.hidden, WRITTEN | OPTIONAL, IN_PLACE_HIDDEN},
        {"final.cell", &run.final.cell, WRITTEN | OPTIONAL, IN_PLACE_CELL},
        {"tape", &run.tape, WRITTEN | OPTIONAL, 0},
    };
    TRY(isobit_check_arguments(context, arguments, COUNT_OF(arguments)));
    const isobit_tensor inputs = with_batch_axis(x), outputs = with_batch_axis(y);
    const stack_call call = {network, &run, &inputs, &outputs, NULL};
    TRY(check_run(&call, arguments));
    return isobit_run_stack(context, &call);
}

isobit_status isobit_network_tape_size(const isobit_network *network, int64_t steps, int64_t batch,
                                       bool recompute_gates, size_t *bytes) {
    REQUIRE(network, "network is NULL; expected one from isobit_network_create");
    REQUIRE(steps >= 0 && batch >= 0, "steps is %" PRId64 " and batch is %" PRId64 "; expected 0 or more", steps,
            batch);
    TRY(check_trainable(network));
    return isobit_report_size("tape", isobit_tape_bytes(network, steps, batch, recompute_gates), bytes);
}

// Each layer's gradients must stand clear of the run's other arguments, and of every earlier layer's. Their shapes are
// checked as the stack is sized.
static isobit_status check_weight_gradients(const isobit_context *context, const stack_call *call, argument *arguments,
                                            int others) {
    const isobit_weights *const *given = call->gradients->weights;
    for (int index = 0; given && index < call->network->layers * call->network->directions; index++) {
        isobit_weights own, other;
        argument pair[2 * WEIGHT_TENSORS];
        TRY(isobit_list_weights(given[index], WRITTEN | OPTIONAL, &own, pair));
        memcpy(arguments + others, pair, sizeof pair / 2);
        TRY(isobit_check_arguments(context, arguments, others + WEIGHT_TENSORS));
        for (int which = 0; which < WEIGHT_TENSORS; which++)
            TRY(isobit_check_floating(pair[which].name, pair[which].tensor));
        REQUIRE(!is_given(&own.input_scale) && !is_given(&own.recurrent_scale) && !is_given(&own.projection_scale),
                "gradients.weights[%d] has scales; expected none", index);
        for (int earlier = 0; earlier < index; earlier++) {
            TRY(isobit_list_weights(given[earlier], WRITTEN | OPTIONAL, &other, pair + WEIGHT_TENSORS));
            TRY(isobit_check_arguments(context, pair, COUNT_OF(pair)));
        }
    }
    return ISOBIT_OK;
}

isobit_status isobit_network_backward(isobit_context *context, const isobit_network *network, const isobit_run *given,
                                      const isobit_tensor *x, const isobit_network_gradients *given_gradients) {
    isobit_context stand_in;
    isobit_run run;
    isobit_network_gradients gradients = isobit_network_gradients_defaults();
    TRY(isobit_resolve_context(&context, &stand_in));
    TRY(read_run(context, network, given, &run));
    TRY(check_trainable(network));
    REQUIRE(given_gradients, "gradients is NULL; expected isobit_network_gradients_defaults(), filled in");
    TRY(isobit_read_options("gradients", given_gradients, &gradients));
    argument arguments[RUN_ARGUMENTS + 1 + WEIGHT_TENSORS] = {
        {"x", x, READ, 0},
        {"gradients.y", &gradients.y, OPTIONAL, 0},
        {"gradients.final.hidden", &gradients.final.hidden, OPTIONAL, IN_PLACE_HIDDEN},
        {"gradients.final.cell", &gradients.final.cell, OPTIONAL, IN_PLACE_CELL},
        {"gradients.initial.hidden", &gradients.initial.hidden, WRITTEN | OPTIONAL, IN_PLACE_HIDDEN},
        {"gradients.initial.cell", &gradients.initial.cell, WRITTEN | OPTIONAL, IN_PLACE_CELL},
        {"tape", &run.tape, READ, 0},
        {"gradients.x", &gradients.x, WRITTEN | OPTIONAL, 0},
    };
    TRY(isobit_check_arguments(context, arguments, RUN_ARGUMENTS + 1));
    const isobit_tensor inputs = with_batch_axis(x);
    const stack_call call = {network, &run, &inputs, &gradients.y, &gradients};
    TRY(check_run(&call, arguments));
    TRY(check_sequences(&arguments[RUN_ARGUMENTS], false, x, network->first.inputs));
    TRY(check_weight_gradients(context, &call, arguments, RUN_ARGUMENTS + 1));
    gradients.y = with_batch_axis(&gradients.y);
    gradients.x = with_batch_axis(&gradients.x);
    return isobit_run_stack(context, &call);
}

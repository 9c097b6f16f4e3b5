#include "ops/recurrent/run.h"
#include "ops/recurrent/tape.h"
#include "ops/recurrent/weights.h"

#include <inttypes.h>

enum { IN_PLACE_HIDDEN = 1, IN_PLACE_CELL = 2 };

static isobit_status read_run(const checker *check, const isobit_network *network, const isobit_run *given,
                              isobit_run *run) {
    TRY(isobit_check_network(check->context, network));
    for (int index = 0; index < network->layers * network->directions && check->pointers != NO_POINTERS; index++)
        REQUIRE(network->loaded[index] || network->unpacked,
                "network has no weights for layer %d, side %d; expected isobit_network_load first",
                index / network->directions, index % network->directions);
    *run = isobit_run_defaults();
    TRY(isobit_read_options("run", given, run));
    REQUIRE(run->packed_sequences >= 0 && run->packed_sequences < MAX_SIZE,
            "packed_sequences is %" PRId64 "; expected a number of sequences, or 0", run->packed_sequences);
    REQUIRE(network->unpacked || !run->weights, "weights is given; expected it only for an unpacked network");
    return ISOBIT_OK;
}

static isobit_status check_values(const argument *values, bool quantised) {
    return isobit_check_values_type(values->name, values->tensor, quantised);
}

// x, y or a gradient of either: it has the rows of x, each of `width` elements.
static isobit_status check_sequences(const argument *values, bool quantised, const isobit_tensor *x, int64_t width) {
    TRY(check_values(values, quantised));
    return isobit_check_rows(values->name, values->tensor, x, width);
}

// Packed sequences reach the stack as [rows, 1, ·].
static void add_batch_axis(isobit_tensor *tensor) {
    if (tensor->rank != 2) return;
    tensor->rank = 3;
    tensor->shape[2] = tensor->shape[1], tensor->strides[2] = tensor->strides[1];
    tensor->shape[1] = 1, tensor->strides[1] = 0;
}

// Both directions of a run take these, in this order. Backward has the states' and y's gradients in their places.
enum { RUN_X, RUN_Y, RUN_HIDDEN, RUN_CELL, RUN_OTHER_HIDDEN, RUN_OTHER_CELL, RUN_TAPE, RUN_ATTENTION, RUN_ARGUMENTS };
enum { RUN_DX = RUN_ARGUMENTS, RUN_DATTENTION, BACKWARD_ARGUMENTS };

static isobit_status check_attention(const stack_problem *p, const argument *attention, const isobit_tensor *x) {
    REQUIRE(p->network->first.rules[0].attends || !is_given(attention->tensor),
            "%s is given; expected it only for an AUGRU", attention->name);
    return check_sequences(attention, false, x, 1);
}

static unsigned use_of_attention(const isobit_network *network) {
    return network->first.rules[0].attends ? READ : OPTIONAL;
}

static isobit_status check_shapes(const stack_problem *p, const argument *arguments) {
    const isobit_network *network = p->network;
    const layer_spec *spec = &network->first;
    const isobit_tensor *x = arguments[RUN_X].tensor;
    const bool quantised = spec->static_scale != 0;
    const int rank = p->run.packed_sequences ? 2 : 3;
    TRY(isobit_check_rank("x", x, rank, rank));
    TRY(check_sequences(&arguments[RUN_X], quantised, x, spec->inputs));
    TRY(check_sequences(&arguments[RUN_Y], quantised && network->direction != ISOBIT_BOTH_SUMMED, x,
                        output_width(network)));
    TRY(check_attention(p, &arguments[RUN_ATTENTION], x));
    const int64_t states = (int64_t)network->layers * network->directions, batch = sequence_count(p);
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

isobit_status isobit_check_lengths(const stack_problem *p) {
    const int64_t *lengths = p->run.lengths, packed = p->run.packed_sequences, rows = p->x.shape[0];
    REQUIRE(lengths || !packed, "lengths is NULL; expected it, as the sequences are packed");
    REQUIRE(isobit_private_buffer_index(lengths) < 0, "lengths is an isobit_buffer; expected the lengths themselves");
    int64_t total = 0;
    for (int64_t sequence = 0; lengths && sequence < sequence_count(p); sequence++) {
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

static isobit_status check_tape(const isobit_network *network, const isobit_run *run, const isobit_tensor *x) {
    if (!is_given(&run->tape)) return ISOBIT_OK;
    TRY(isobit_check_trainable(network));
    TRY(isobit_check_type("tape", &run->tape, ISOBIT_U8, ISOBIT_U8));
    TRY(CHECK_SHAPE("tape", &run->tape, isobit_tape_bytes(network, x->shape[0], x->shape[1], run->recompute_gates)));
    REQUIRE(run->tape.strides[0] == 1 || run->tape.shape[0] == 0, "tape has stride %" PRId64 "; expected 1",
            run->tape.strides[0]);
    return ISOBIT_OK;
}

// `arguments` has room for a layer's weights after the others.
static isobit_status check_unpacked(const checker *check, const stack_problem *p, argument *arguments, int others) {
    REQUIRE(p->run.weights, "weights is NULL; expected one for each layer, as the network is unpacked");
    REQUIRE(!p->run.lengths, "lengths is given; expected none, as the network is unpacked");
    REQUIRE(p->x.shape[0] == 1, "x has %" PRId64 " steps; expected 1, as the network is unpacked", p->x.shape[0]);
    for (int layer = 0; layer < p->network->layers; layer++) {
        isobit_weights weights;
        layer_weights split;
        TRY(isobit_check_weights(check, spec_of(p->network, layer), p->run.weights[layer], &weights));
        TRY(isobit_split_weights(p->network, layer, &weights, &split));
        TRY(isobit_list_weights(p->run.weights[layer], READ, &weights, arguments + others));
        TRY(isobit_check_arguments(check, arguments, others + WEIGHT_TENSORS));
    }
    return ISOBIT_OK;
}

static isobit_status check_run(const checker *check, stack_problem *p, argument *arguments, int count) {
    TRY(isobit_check_arguments(check, arguments, count));
    p->x = *arguments[RUN_X].tensor;
    p->y = *arguments[RUN_Y].tensor;
    add_batch_axis(&p->x);
    add_batch_axis(&p->y);
    TRY(check_shapes(p, arguments));
    add_batch_axis(&p->run.attention);
    TRY(isobit_check_lengths(p));
    if (p->network->unpacked) TRY(check_unpacked(check, p, arguments, count));
    return check_tape(p->network, &p->run, &p->x);
}

isobit_status isobit_describe_run(const checker *check, const isobit_network *network, const isobit_run *given,
                                  const isobit_tensor *x, const isobit_tensor *y, stack_problem *p) {
    static const isobit_tensor absent;
    isobit_run *run = &p->run;
    TRY(read_run(check, network, given, run));
    p->network = network;
    p->backward = false;
    argument arguments[RUN_ARGUMENTS + WEIGHT_TENSORS] = {
        {"x", x, READ, 0},
        {"y", y ? y : &absent, WRITTEN | OPTIONAL, 0},
        {"initial.hidden", &run->initial.hidden, OPTIONAL, IN_PLACE_HIDDEN},
        {"initial.cell", &run->initial.cell, OPTIONAL, IN_PLACE_CELL},
        {"final.hidden", &run->final.hidden, WRITTEN | OPTIONAL, IN_PLACE_HIDDEN},
        {"final.cell", &run->final.cell, WRITTEN | OPTIONAL, IN_PLACE_CELL},
        {"tape", &run->tape, WRITTEN | OPTIONAL, 0},
        {"attention", &run->attention, use_of_attention(network), 0},
    };
    return check_run(check, p, arguments, RUN_ARGUMENTS);
}

static int plane_count(const isobit_network *network) { return network->layers * network->directions; }

// Each plane's gradients must not overlap the run's other arguments, unpacked weights, or those of any earlier plane.
static isobit_status check_weight_gradients(const checker *check, const stack_problem *p, int plane,
                                            argument *arguments, int others) {
    isobit_weights own, other;
    argument pair[2 * WEIGHT_TENSORS];
    TRY(isobit_list_weights(p->weight_gradients[plane], WRITTEN | OPTIONAL, &own, pair));
    memcpy(arguments + others, pair, sizeof pair / 2);
    TRY(isobit_check_arguments(check, arguments, others + WEIGHT_TENSORS));
    for (int which = 0; which < WEIGHT_TENSORS; which++)
        TRY(isobit_check_floating(pair[which].name, pair[which].tensor));
    REQUIRE(!is_given(&own.input_scale) && !is_given(&own.recurrent_scale) && !is_given(&own.projection_scale),
            "gradients.weights[%d] has scales; expected none", plane);
    for (int earlier = 0; earlier < plane; earlier++) {
        TRY(isobit_list_weights(p->weight_gradients[earlier], WRITTEN | OPTIONAL, &other, pair + WEIGHT_TENSORS));
        TRY(isobit_check_arguments(check, pair, COUNT_OF(pair)));
    }
    for (int layer = 0; p->run.weights && layer < p->network->layers; layer++) {
        TRY(isobit_list_weights(p->run.weights[layer], READ, &other, pair + WEIGHT_TENSORS));
        TRY(isobit_check_arguments(check, pair, COUNT_OF(pair)));
    }
    layer_weights split;
    return isobit_split_weights(p->network, plane / p->network->directions, &own, &split);
}

isobit_status isobit_describe_backward(const checker *check, const isobit_network *network, const isobit_run *given,
                                       const isobit_tensor *x, const isobit_network_gradients *given_gradients,
                                       stack_problem *p) {
    isobit_network_gradients gradients = isobit_network_gradients_defaults();
    TRY(read_run(check, network, given, &p->run));
    TRY(isobit_check_trainable(network));
    REQUIRE(given_gradients, "gradients is NULL; expected isobit_network_gradients_defaults(), filled in");
    TRY(isobit_read_options("gradients", given_gradients, &gradients));
    p->network = network;
    p->backward = true;
    p->run.initial = gradients.initial;
    p->run.final = gradients.final;
    p->dx = gradients.x;
    p->dattention = gradients.attention;
    p->weight_gradients = gradients.weights;
    argument arguments[BACKWARD_ARGUMENTS + WEIGHT_TENSORS] = {
        {"x", x, READ, 0},
        {"gradients.y", &gradients.y, OPTIONAL, 0},
        {"gradients.final.hidden", &gradients.final.hidden, OPTIONAL, IN_PLACE_HIDDEN},
        {"gradients.final.cell", &gradients.final.cell, OPTIONAL, IN_PLACE_CELL},
        {"gradients.initial.hidden", &gradients.initial.hidden, WRITTEN | OPTIONAL, IN_PLACE_HIDDEN},
        {"gradients.initial.cell", &gradients.initial.cell, WRITTEN | OPTIONAL, IN_PLACE_CELL},
        {"tape", &p->run.tape, READ, 0},
        {"attention", &p->run.attention, use_of_attention(network), 0},
        {"gradients.x", &gradients.x, WRITTEN | OPTIONAL, 0},
        {"gradients.attention", &gradients.attention, WRITTEN | OPTIONAL, 0},
    };
    TRY(check_run(check, p, arguments, BACKWARD_ARGUMENTS));
    TRY(check_sequences(&arguments[RUN_DX], false, x, network->first.inputs));
    TRY(check_attention(p, &arguments[RUN_DATTENTION], x));
    add_batch_axis(&p->dx);
    add_batch_axis(&p->dattention);
    for (int plane = 0; gradients.weights && plane < plane_count(network); plane++)
        TRY(check_weight_gradients(check, p, plane, arguments, BACKWARD_ARGUMENTS));
    return ISOBIT_OK;
}

static const isobit_weights *retain_weights(plan_storage *storage, const isobit_weights *given) {
    isobit_weights read;
    isobit_weights *copy =
        isobit_read_weights(given, &read) == ISOBIT_OK ? isobit_retain(storage, &read, sizeof read) : NULL;
    if (!copy) return NULL;
    isobit_tensor *tensors[WEIGHT_TENSORS] = {&copy->input,          &copy->recurrent, &copy->bias,
                                              &copy->recurrent_bias, &copy->peephole,  &copy->projection};
    for (int i = 0; i < COUNT_OF(tensors); i++) isobit_relocate(storage, tensors[i]);
    return copy;
}

static const isobit_weights *const *retain_each(plan_storage *storage, const isobit_weights *const *list, int planes) {
    const isobit_weights **copies = isobit_retain(storage, list, planes * (int64_t)sizeof(void *));
    for (int plane = 0; copies && plane < planes; plane++) copies[plane] = retain_weights(storage, copies[plane]);
    return copies;
}

static void retain(plan_storage *storage, void *problem) {
    stack_problem *p = problem;
    isobit_run *run = &p->run;
    isobit_tensor *tensors[] = {
        &p->x,      &p->y,          &run->initial.hidden, &run->initial.cell, &run->final.hidden, &run->final.cell,
        &run->tape, &run->attention};
    for (int i = 0; i < COUNT_OF(tensors); i++) isobit_relocate(storage, tensors[i]);
    run->lengths = isobit_retain(storage, run->lengths, mul_sat(sequence_count(p), sizeof *run->lengths));
    run->weights = retain_each(storage, run->weights, plane_count(p->network));
    if (!p->backward) return;
    isobit_relocate(storage, &p->dx);
    isobit_relocate(storage, &p->dattention);
    p->weight_gradients = retain_each(storage, p->weight_gradients, plane_count(p->network));
}

// Backward still has the weights' gradients to clear.
static bool is_empty(const void *problem) { return ((const stack_problem *)problem)->x.shape[1] == 0; }

const operation isobit_stack_operation = {"recurrent layers", sizeof(stack_problem), is_empty, retain};
const operation isobit_stack_backward_operation = {"recurrent layers' gradients", sizeof(stack_problem), NULL, retain};

#include "ops/recurrent/weights.h"

// Where each of our gates and peepholes stands in a framework's order.
typedef struct layout {
    int lstm[MAX_PREACTS], gru[MAX_PREACTS], peepholes[PEEPHOLES];
    bool inputs_first; // Matrices are [inputs, outputs].
    bool gate_axis;    // Gates have an axis of their own.
} layout;

static const layout layouts[] = {
    [ISOBIT_LAYOUT_TORCH] = {{0, 1, 2, 3}, {2, 0, 1}, {0, 1, 2}, false, false},
    [ISOBIT_LAYOUT_ONNX] = {{0, 2, 3, 1}, {2, 1, 0}, {0, 2, 1}, false, false},
    [ISOBIT_LAYOUT_KERAS] = {{0, 1, 2, 3}, {2, 1, 0}, {0, 1, 2}, true, false},
    [ISOBIT_LAYOUT_ONEDNN] = {{0, 1, 2, 3}, {2, 1, 0}, {0, 1, 2}, true, true},
};

typedef struct splitter {
    const layout *layout;
    const layer_spec *spec;
} splitter;

static int place_of(splitter s, int gate) {
    return s.spec->cell == ISOBIT_RNN ? 0 : s.spec->cell == ISOBIT_LSTM ? s.layout->lstm[gate] : s.layout->gru[gate];
}

static range units_at(splitter s, int place) { return (range){place * s.spec->units, s.spec->units}; }

static isobit_status check_vectors(splitter s, const char *name, const isobit_tensor *tensor, int count) {
    TRY(isobit_check_floating(name, tensor));
    return s.layout->gate_axis ? CHECK_SHAPE(name, tensor, count, s.spec->units)
                               : CHECK_SHAPE(name, tensor, count * s.spec->units);
}

// The piece at `place` of a tensor whose first axis runs through the gates.
static isobit_tensor piece_at(splitter s, const isobit_tensor *tensor, int place) {
    return s.layout->gate_axis ? index_of(tensor, 0, place) : slice_of(tensor, 0, units_at(s, place));
}

static isobit_status check_gate_matrix(splitter s, const char *name, const isobit_tensor *tensor, int64_t inputs) {
    const int64_t outputs = s.spec->gates * s.spec->units;
    if (s.layout->gate_axis) return CHECK_SHAPE(name, tensor, inputs, s.spec->gates, s.spec->units);
    return s.layout->inputs_first ? CHECK_SHAPE(name, tensor, inputs, outputs)
                                  : CHECK_SHAPE(name, tensor, outputs, inputs);
}

static isobit_tensor inputs_last(splitter s, const isobit_tensor *matrix) {
    return is_given(matrix) && s.layout->inputs_first ? isobit_move_axis(*matrix, 0, matrix->rank - 1) : *matrix;
}

static scaled_matrix gate_matrix(splitter s, const isobit_tensor *matrix, const isobit_tensor *scale, int gate) {
    const isobit_tensor ordered = inputs_last(s, matrix);
    return (scaled_matrix){piece_at(s, &ordered, place_of(s, gate)),
                           isobit_scales_of(scale, units_at(s, place_of(s, gate)))};
}

// Finds the input's and the recurrent biases, each with a piece for every gate, and `extra`, which is how oneDNN
// gives a linear-before-reset GRU its one recurrent bias.
static isobit_status find_biases(splitter s, const isobit_weights *w, isobit_tensor biases[2], isobit_tensor *extra) {
    const int gates = s.spec->gates;
    REQUIRE(w->layout == ISOBIT_LAYOUT_TORCH || !is_given(&w->recurrent_bias),
            "weights.recurrent_bias is given; expected it only in PyTorch's layout");
    biases[0] = w->bias;
    biases[1] = w->recurrent_bias;
    if (w->layout == ISOBIT_LAYOUT_ONNX) {
        TRY(check_vectors(s, "weights.bias", &w->bias, 2 * gates));
        for (int half = 0; half < 2; half++)
            biases[half] = slice_of(&w->bias, 0, block_of(w->bias.shape[0], gates * s.spec->units, half));
    } else if (w->layout == ISOBIT_LAYOUT_KERAS && (w->bias.rank == 2 || s.spec->cell == ISOBIT_GRU)) {
        REQUIRE(s.spec->cell != ISOBIT_GRU_RESET_FIRST,
                "weights.bias has two rows, as in Keras's GRU with reset_after; expected ISOBIT_GRU for that");
        TRY(CHECK_SHAPE("weights.bias", &w->bias, 2, gates * s.spec->units));
        for (int half = 0; half < 2; half++) biases[half] = index_of(&w->bias, 0, half);
    } else if (w->layout == ISOBIT_LAYOUT_ONEDNN && s.spec->cell == ISOBIT_GRU) {
        TRY(check_vectors(s, "weights.bias", &w->bias, gates + 1));
        biases[0] = slice_of(&w->bias, 0, (range){0, gates});
        *extra = index_of(&w->bias, 0, gates);
    }
    TRY(check_vectors(s, "weights.bias", &biases[0], gates));
    return check_vectors(s, "weights.recurrent_bias", &biases[1], gates);
}

static isobit_status split_gates(splitter s, const isobit_weights *w, layer_weights *split) {
    isobit_tensor biases[2], extra = {0};
    TRY(check_gate_matrix(s, "weights.input", &w->input, s.spec->inputs));
    TRY(check_gate_matrix(s, "weights.recurrent", &w->recurrent, s.spec->outputs));
    TRY(find_biases(s, w, biases, &extra));
    for (int gate = 0; gate < s.spec->gates; gate++) {
        split->input[gate] = gate_matrix(s, &w->input, &w->input_scale, gate);
        split->recurrent[gate] = gate_matrix(s, &w->recurrent, &w->recurrent_scale, gate);
        split->bias[gate] = piece_at(s, &biases[0], place_of(s, gate));
        split->recurrent_bias[gate] = piece_at(s, &biases[1], place_of(s, gate));
    }
    if (is_given(&extra)) split->recurrent_bias[GRU_CANDIDATE] = extra;
    return ISOBIT_OK;
}

isobit_status isobit_split_weights(const isobit_network *network, int layer, const isobit_weights *w,
                                   layer_weights *split) {
    const splitter s = {&layouts[w->layout], spec_of(network, layer)};
    REQUIRE(w->layout != ISOBIT_LAYOUT_ONEDNN || network->layers == 1 || network->directions == 1,
            "weights.layout is oneDNN's, which merges the directions of a stack only after the last layer; expected "
            "another");
    REQUIRE(s.spec->rules[0].peepholes || !is_given(&w->peephole),
            "weights.peephole is given; expected none, as the options have no peepholes");
    REQUIRE(s.spec->projected || !is_given(&w->projection),
            "weights.projection is given; expected none, as the options have no projection");
    TRY(split_gates(s, w, split));

    TRY(check_vectors(s, "weights.peephole", &w->peephole, PEEPHOLES));
    for (int which = 0; which < PEEPHOLES; which++)
        split->peepholes[which] = piece_at(s, &w->peephole, s.layout->peepholes[which]);

    const int64_t outputs = s.spec->outputs, units = s.spec->units;
    TRY(CHECK_SHAPE("weights.projection", &w->projection, s.layout->inputs_first ? units : outputs,
                    s.layout->inputs_first ? outputs : units));
    split->projection =
        (scaled_matrix){inputs_last(s, &w->projection), isobit_scales_of(&w->projection_scale, (range){0, outputs})};
    return ISOBIT_OK;
}

isobit_status isobit_read_weights(const isobit_weights *given, isobit_weights *weights) {
    *weights = isobit_weights_defaults(ISOBIT_LAYOUT_TORCH);
    TRY(isobit_read_options("weights", given, weights));
    REQUIRE((unsigned)weights->layout < COUNT_OF(layouts), "weights.layout is %d; expected an isobit_weight_layout",
            (int)weights->layout);
    return ISOBIT_OK;
}

static void list_tensors(const isobit_weights *weights, unsigned use, argument *arguments) {
    const argument listed[WEIGHT_TENSORS] = {
        {"weights.input", &weights->input, use, 0},
        {"weights.recurrent", &weights->recurrent, use, 0},
        {"weights.bias", &weights->bias, use | OPTIONAL, 0},
        {"weights.recurrent_bias", &weights->recurrent_bias, use | OPTIONAL, 0},
        {"weights.peephole", &weights->peephole, use | OPTIONAL, 0},
        {"weights.projection", &weights->projection, use | OPTIONAL, 0},
    };
    memcpy(arguments, listed, sizeof listed);
}

isobit_status isobit_list_weights(const isobit_weights *given, unsigned use, isobit_weights *weights,
                                  argument *arguments) {
    TRY(isobit_read_weights(given, weights));
    list_tensors(weights, use, arguments);
    return ISOBIT_OK;
}

enum { SCALE_TENSORS = 3 };

static void list_scales(const isobit_weights *w, argument *arguments) {
    arguments[0] = (argument){"weights.input_scale", &w->input_scale, OPTIONAL, 0};
    arguments[1] = (argument){"weights.recurrent_scale", &w->recurrent_scale, OPTIONAL, 0};
    arguments[2] = (argument){"weights.projection_scale", &w->projection_scale, OPTIONAL, 0};
}

// Lists the tensors that have a part for each layer or side, and returns how many there are.
static int list_whole_tensors(isobit_weights *w, argument arguments[WEIGHT_TENSORS + SCALE_TENSORS]) {
    list_tensors(w, READ, arguments);
    list_scales(w, arguments + WEIGHT_TENSORS);
    int count = 0;
    for (int i = 0; i < WEIGHT_TENSORS + SCALE_TENSORS; i++)
        if (is_given(arguments[i].tensor) && (i < WEIGHT_TENSORS || arguments[i].tensor->rank != 1))
            arguments[count++] = arguments[i];
    return count;
}

isobit_status isobit_read_whole_weights(const isobit_network *network, bool has_layers, bool has_sides,
                                        const isobit_weights *given, isobit_weights *weights) {
    TRY(isobit_read_weights(given, weights));
    argument all[WEIGHT_TENSORS + SCALE_TENSORS];
    for (const argument *next = all, *end = all + list_whole_tensors(weights, all); next < end; next++) {
        const isobit_tensor *tensor = next->tensor;
        TRY(isobit_check_rank(next->name, tensor, has_layers + has_sides + 1, ISOBIT_MAX_RANK));
        REQUIRE(!has_layers || tensor->shape[0] == network->layers, "%s has shape %s; expected the %d layers first",
                next->name, isobit_shape_text(tensor->rank, tensor->shape).text, network->layers);
        REQUIRE(!has_sides || tensor->shape[has_layers] == network->directions,
                "%s has shape %s; expected the %d sides as axis %d", next->name,
                isobit_shape_text(tensor->rank, tensor->shape).text, network->directions, has_layers);
    }
    return ISOBIT_OK;
}

isobit_weights isobit_select_weights(const isobit_weights *weights, int axis, int64_t index) {
    isobit_weights part;
    if (isobit_read_weights(weights, &part) != ISOBIT_OK) return (isobit_weights){0}; // Its size will be refused.
    argument all[WEIGHT_TENSORS + SCALE_TENSORS];
    for (const argument *next = all, *end = all + list_whole_tensors(&part, all); next < end; next++)
        *(isobit_tensor *)next->tensor = isobit_select(*next->tensor, axis, index);
    return part;
}

isobit_status isobit_check_weights(const checker *check, const layer_spec *spec, const isobit_weights *given,
                                   isobit_weights *w) {
    argument arguments[SCALE_TENSORS + WEIGHT_TENSORS];
    list_scales(w, arguments);
    TRY(isobit_list_weights(given, READ, w, arguments + SCALE_TENSORS));
    TRY(isobit_check_arguments(check, arguments, COUNT_OF(arguments)));
    REQUIRE(!spec->rules[0].peepholes || is_given(&w->peephole),
            "weights.peephole is missing; expected it, as the options have peepholes");
    REQUIRE(!spec->projected || is_given(&w->projection),
            "weights.projection is missing; expected it, as the options have a projection");
    const int64_t sums = spec->gates * spec->units;
    TRY(isobit_check_matrix("weights.input", &w->input, arguments[0].name, &w->input_scale, sums, spec->precision));
    TRY(isobit_check_matrix("weights.recurrent", &w->recurrent, arguments[1].name, &w->recurrent_scale, sums,
                            spec->precision));
    return isobit_check_matrix("weights.projection", &w->projection, arguments[2].name, &w->projection_scale,
                               spec->outputs, spec->precision);
}

isobit_status isobit_describe_load(const checker *check, const isobit_network *network, int layer, int side,
                                   const isobit_weights *given, layer_weights *split, pack_problem *problem) {
    TRY(isobit_check_network(check->context, network));
    REQUIRE(!network->unpacked, "network is unpacked; expected its weights in each run, and not loaded");
    TRY(isobit_check_count("layer", layer, 0, network->layers - 1));
    REQUIRE(side >= 0 && side < network->directions, "side is %d; expected 0%s", side,
            network->directions == 2 ? " or 1" : "");
    const layer_spec *spec = spec_of(network, layer);
    isobit_weights weights;
    TRY(isobit_check_weights(check, spec, given, &weights));
    TRY(isobit_split_weights(network, layer, &weights, split));

    *problem = (pack_problem){spec,
                              side,
                              split,
                              layer_data(network, layer, side),
                              {.precision = spec->precision},
                              .memory = &network->weights};
    if (weights.unchecked) return ISOBIT_OK;
    value_checks *checks = &problem->checks;
    isobit_add_value_checks(checks, "weights.input", "weights.input_scale", split->input, spec->gates);
    isobit_add_value_checks(checks, "weights.recurrent", "weights.recurrent_scale", split->recurrent, spec->gates);
    isobit_add_value_checks(checks, "weights.projection", "weights.projection_scale", &split->projection, 1);
    return ISOBIT_OK;
}

const operation isobit_pack_operation = {.name = "recurrent layers"};

#include "ops/recurrent/network.h"
#include "ops/activation.h"
#include "ops/recurrent/weights.h"

static const struct {
    isobit_cell formula;
    bool attends;
} cells[] = {
    [ISOBIT_RNN] = {ISOBIT_RNN, false},  [ISOBIT_LSTM] = {ISOBIT_LSTM, false},
    [ISOBIT_GRU] = {ISOBIT_GRU, false},  [ISOBIT_GRU_RESET_FIRST] = {ISOBIT_GRU_RESET_FIRST, false},
    [ISOBIT_AUGRU] = {ISOBIT_GRU, true}, [ISOBIT_AUGRU_RESET_FIRST] = {ISOBIT_GRU_RESET_FIRST, true},
};

static isobit_status check_structure(const isobit_network_options *o) {
    REQUIRE((unsigned)o->cell < COUNT_OF(cells), "cell is %d; expected an isobit_cell", (int)o->cell);
    REQUIRE((unsigned)o->direction <= ISOBIT_BOTH_SUMMED, "direction is %d; expected an isobit_direction",
            (int)o->direction);
    TRY(isobit_check_count("layers", o->layers, 1, ISOBIT_MAX_LAYERS));
    const int64_t most = isobit_max_features(o->precision);
    const int64_t most_outputs = o->layers > 1 && o->direction == ISOBIT_BOTH_JOINED ? most / 2 : most;
    TRY(isobit_check_count("inputs", o->inputs, 0, most));
    TRY(isobit_check_count("units", o->units, 1, o->projection ? most : most_outputs));
    TRY(isobit_check_count("projection", o->projection, 0, most_outputs));
    REQUIRE(o->cell == ISOBIT_LSTM || !o->projection, "projection is set; expected it only for an LSTM");
    REQUIRE(o->cell == ISOBIT_LSTM || !o->peepholes, "peepholes is set; expected it only for an LSTM");
    REQUIRE(!cells[o->cell].attends || o->layers * direction_count(o->direction) == 1,
            "the AUGRU has several layers or directions; expected one, as each has its own attention");
    REQUIRE(
        !o->unpacked || (o->cell <= ISOBIT_GRU && direction_count(o->direction) == 1 && o->precision != ISOBIT_I8 &&
                         !o->peepholes && !o->projection),
        "unpacked is set; expected it only for ISOBIT_RNN, ISOBIT_LSTM or ISOBIT_GRU in one direction, without int8, "
        "peepholes or a projection");
    return ISOBIT_OK;
}

static isobit_status check_arithmetic(const isobit_network_options *o) {
    TRY(isobit_check_precision(o->precision));
    REQUIRE(o->clip >= 0, "clip is %g; expected 0 or more, or infinity for none", (double)o->clip);
    REQUIRE(o->cell_clip >= 0, "cell_clip is %g; expected 0 or more, or infinity for none", (double)o->cell_clip);
    REQUIRE(o->cell == ISOBIT_LSTM || isinf(o->cell_clip), "cell_clip is set; expected it only for an LSTM");
    TRY(isobit_check_static_scale(o->precision, o->static_scale, o->static_shift));
    for (int side = 0; side < 2; side++)
        for (int role = 0; role < ISOBIT_ROLES; role++)
            TRY(isobit_check_activation("activation", o->activations[side][role], IN_GATES));
    return ISOBIT_OK;
}

static bool has_default_activations(const cell_rules *rules) {
    const isobit_network_options defaults = isobit_network_defaults(ISOBIT_LSTM, 0, 0);
    for (int role = 0; role < ISOBIT_ROLES; role++)
        if (rules->activation[role].kind != defaults.activations[0][role].kind) return false;
    return true;
}

static layer_spec first_layer(const isobit_network_options *o) {
    const int64_t outputs = o->projection ? o->projection : o->units;
    const isobit_cell cell = cells[o->cell].formula;
    layer_spec spec = {cell,
                       o->precision,
                       GATES_OF(cell),
                       PREACTS_OF(cell),
                       o->inputs,
                       o->units,
                       outputs,
                       .projected = o->projection > 0,
                       .tf32 = o->tf32,
                       .static_scale = o->static_scale,
                       .static_shift = o->static_scale != 0 ? o->static_shift : 0};
    for (int direction = 0; direction < 2; direction++) {
        cell_rules *rules = &spec.rules[direction];
        *rules = (cell_rules){.clip = o->clip,
                              .cell_clip = o->cell_clip,
                              .clips = isfinite(o->clip) || isfinite(o->cell_clip),
                              .peepholes = o->peepholes,
                              .attends = cells[o->cell].attends};
        memcpy(rules->activation, o->activations[direction], sizeof rules->activation);
        rules->usual_gates = !rules->attends && has_default_activations(rules);
        rules->usual = rules->usual_gates && !rules->clips && !rules->peepholes;
    }
    return spec;
}

isobit_status isobit_describe_network(const isobit_context *context, const isobit_network_options *given,
                                      isobit_network *network) {
    REQUIRE(given, "options is NULL; expected isobit_network_defaults(cell, inputs, units)");
    isobit_network_options options = isobit_network_defaults(ISOBIT_RNN, 0, 0);
    TRY(isobit_read_options("options", given, &options));
    TRY(check_structure(&options));
    TRY(check_arithmetic(&options));

    *network = (isobit_network){.direction = options.direction,
                                .layers = options.layers,
                                .directions = direction_count(options.direction),
                                .first = first_layer(&options),
                                .unpacked = options.unpacked};
    network->deeper = network->first;
    network->deeper.inputs = network->first.outputs * (options.direction == ISOBIT_BOTH_JOINED ? 2 : 1);
    if (!options.unpacked) {
        TRY(isobit_packed_size(context, &isobit_pack_operation, &network->first, &network->first_bytes));
        TRY(isobit_packed_size(context, &isobit_pack_operation, &network->deeper, &network->deeper_bytes));
    }
    network->weights = isobit_unallocated_weights(context, packed_offset(network, network->layers, 0));
    return ISOBIT_OK;
}

isobit_status isobit_check_network(const isobit_context *context, const isobit_network *network) {
    REQUIRE(network, "network is NULL; expected one from isobit_network_create");
    return isobit_check_device(context, &network->weights);
}

isobit_status isobit_check_trainable(const isobit_network *network) {
    if (network->first.precision != ISOBIT_I8) return ISOBIT_OK;
    return FAIL(ISOBIT_UNSUPPORTED, "network is int8, which is for inference; expected f32, bf16 or f16 for training");
}

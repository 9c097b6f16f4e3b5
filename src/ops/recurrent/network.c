// Creating networks.
#include "ops/recurrent/network.h"
#include "core/context.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    MAX_FEATURES = 1 << 24,
    MAX_INT8_INPUTS = 65536, // So many products of 128 · 127 still fit in 32 bits.
};

static isobit_status check_count(const char *name, int64_t count, int64_t least, int64_t most) {
    REQUIRE(count >= least && count <= most, "%s is %" PRId64 "; expected %" PRId64 " to %" PRId64, name, count, least,
            most);
    return ISOBIT_OK;
}

static isobit_status check_structure(const isobit_network_options *o) {
    REQUIRE((unsigned)o->cell < CELLS, "cell is %d; expected an isobit_cell", (int)o->cell);
    REQUIRE((unsigned)o->direction <= ISOBIT_BOTH_SUMMED, "direction is %d; expected an isobit_direction",
            (int)o->direction);
    TRY(check_count("layers", o->layers, 1, ISOBIT_MAX_LAYERS));
    const int64_t most = o->precision == ISOBIT_I8 ? MAX_INT8_INPUTS : MAX_FEATURES;
    const int64_t most_outputs = o->layers > 1 && o->direction == ISOBIT_BOTH_JOINED ? most / 2 : most;
    TRY(check_count("inputs", o->inputs, 0, most));
    TRY(check_count("units", o->units, 1, o->projection ? most : most_outputs));
    TRY(check_count("projection", o->projection, 0, most_outputs));
    REQUIRE(o->cell == ISOBIT_LSTM || !o->projection, "projection is set; expected it only for an LSTM");
    REQUIRE(o->cell == ISOBIT_LSTM || !o->peepholes, "peepholes is set; expected it only for an LSTM");
    return ISOBIT_OK;
}

static isobit_status check_static_quantisation(const isobit_network_options *o) {
    if (o->static_scale == 0) {
        REQUIRE(o->static_shift == 0 || isnan(o->static_shift),
                "static_shift is set; expected it only with a static_scale");
        return ISOBIT_OK;
    }
    REQUIRE(o->static_scale > 0 && isfinite(o->static_scale) && !isinf(o->static_shift),
            "static_scale is %g and static_shift is %g; expected finite numbers, the scale 0 or more",
            (double)o->static_scale, (double)o->static_shift);
    REQUIRE(o->precision == ISOBIT_I8, "static_scale is set; expected it only for int8");
    REQUIRE(!isnan(o->static_shift),
            "static_scale is set without static_shift; expected the integer that stands for 0, such as 128");
    return ISOBIT_OK;
}

static isobit_status check_arithmetic(const isobit_network_options *o) {
    if (!isobit_type_size(o->precision) || o->precision == ISOBIT_U8)
        return FAIL(ISOBIT_BAD_TYPE, "precision is %s; expected f32, bf16, f16 or int8",
                    isobit_type_name(o->precision));
    REQUIRE(o->clip >= 0, "clip is %g; expected 0 or more, or infinity for none", (double)o->clip);
    REQUIRE(o->cell_clip >= 0, "cell_clip is %g; expected 0 or more, or infinity for none", (double)o->cell_clip);
    REQUIRE(o->cell == ISOBIT_LSTM || isinf(o->cell_clip), "cell_clip is set; expected it only for an LSTM");
    TRY(check_static_quantisation(o));
    for (int direction = 0; direction < 2; direction++)
        for (int role = 0; role < ISOBIT_ROLES; role++)
            TRY(isobit_check_activation("activation", o->activations[direction][role], IN_GATES));
    return ISOBIT_OK;
}

static bool has_default_activations(const cell_rules *rules) {
    const isobit_network_options defaults = isobit_network_defaults(ISOBIT_LSTM, 0, 0);
    for (int role = 0; role < ISOBIT_ROLES; role++)
        if (rules->activation[role].kind != defaults.activations[0][role].kind) return false;
    return true;
}

static layer_spec first_layer(const isobit_network_options *o, bool feedback) {
    const int64_t outputs = o->projection ? o->projection : o->units;
    layer_spec spec = {o->cell,
                       o->precision,
                       GATES_OF(o->cell),
                       PREACTS_OF(o->cell),
                       o->inputs,
                       o->units,
                       outputs,
                       .feedback = feedback ? outputs : 0,
                       .projected = o->projection > 0,
                       .tf32 = o->tf32,
                       .static_scale = o->static_scale,
                       .static_shift = o->static_scale != 0 ? o->static_shift : 0};
    for (int direction = 0; direction < 2; direction++) {
        cell_rules *rules = &spec.rules[direction];
        *rules = (cell_rules){.clip = o->clip,
                              .cell_clip = o->cell_clip,
                              .clips = isfinite(o->clip) || isfinite(o->cell_clip),
                              .peepholes = o->peepholes};
        memcpy(rules->activation, o->activations[direction], sizeof rules->activation);
        rules->usual = !rules->clips && !rules->peepholes && has_default_activations(rules);
    }
    return spec;
}

isobit_status isobit_plan_network(isobit_context *context, const isobit_network_options *given, bool feedback,
                                  isobit_network *plan) {
    isobit_context stand_in;
    TRY(isobit_resolve_context(&context, &stand_in));
    REQUIRE(given, "options is NULL; expected isobit_network_defaults(cell, inputs, units)");
    isobit_network_options options = isobit_network_defaults(ISOBIT_RNN, 0, 0);
    TRY(isobit_read_options("options", given, &options));
    TRY(check_structure(&options));
    TRY(check_arithmetic(&options));
    if (!feedback && !context->backend->has_linear_layers)
        return FAIL(ISOBIT_UNSUPPORTED, "the %s back end does not have linear layers", context->backend->name);

    *plan = (isobit_network){context->backend,
                             context->device,
                             context->name,
                             context->allocator,
                             .direction = options.direction,
                             .layers = options.layers,
                             .directions = direction_count(options.direction),
                             .first = first_layer(&options, feedback)};
    plan->deeper = plan->first;
    plan->deeper.inputs = plan->first.outputs * (options.direction == ISOBIT_BOTH_JOINED ? 2 : 1);
    plan->first_bytes = context->backend->packed_size(context, &plan->first);
    plan->deeper_bytes = context->backend->packed_size(context, &plan->deeper);
    return ISOBIT_OK;
}

static int64_t total_bytes(const isobit_network *plan) { return with_slack(packed_offset(plan, plan->layers, 0)); }

isobit_status isobit_planned_size(const isobit_network *plan, size_t *bytes) {
    return isobit_report_size("weights", total_bytes(plan), bytes);
}

isobit_status isobit_build_network(const isobit_network *plan, isobit_network **network) {
    isobit_network *made = malloc(sizeof *made);
    if (!made) return FAIL(ISOBIT_OUT_OF_MEMORY, "out of memory for a network");
    *made = *plan;
    const isobit_status status = isobit_allocate(&plan->allocator, "weights", total_bytes(plan), &made->memory);
    if (status == ISOBIT_OK) {
        *network = made;
    } else {
        free(made);
    }
    return status;
}

isobit_status isobit_network_size(isobit_context *context, const isobit_network_options *options, size_t *bytes) {
    isobit_network plan;
    TRY(isobit_plan_network(context, options, true, &plan));
    return isobit_planned_size(&plan, bytes);
}

isobit_status isobit_network_create(isobit_context *context, const isobit_network_options *options,
                                    isobit_network **network) {
    REQUIRE(network, "network is NULL; expected somewhere to put the new network");
    isobit_network plan;
    TRY(isobit_plan_network(context, options, true, &plan));
    return isobit_build_network(&plan, network);
}

void isobit_network_destroy(isobit_network *network) {
    if (!network) return;
    network->allocator.release(network->allocator.user, network->memory);
    free(network);
}

isobit_status isobit_check_network(const isobit_context *context, const isobit_network *network) {
    REQUIRE(network, "the network or layer is NULL; expected one from its create function");
    REQUIRE(network->backend == context->backend && network->device == context->device,
            "context runs on %s; expected the %s that the weights were packed for", context->name,
            network->device_name);
    return ISOBIT_OK;
}

#include "api/call.h"
#include "core/memory.h"
#include "ops/recurrent/run.h"
#include "ops/recurrent/tape.h"
#include "ops/recurrent/weights.h"

#include <inttypes.h>
#include <stdlib.h>

static isobit_status describe_network(call *c, const isobit_network_options *options, isobit_network *network) {
    TRY(isobit_open_call(c));
    return isobit_describe_network(c->checker.context, options, network);
}

isobit_status isobit_network_size(isobit_context *context, const isobit_network_options *options, size_t *bytes) {
    isobit_network network;
    TRY(describe_network(RUN(context), options, &network));
    return isobit_report_weights_size(&network.weights, bytes);
}

isobit_status isobit_network_create(isobit_context *context, const isobit_network_options *options,
                                    isobit_network **network) {
    REQUIRE(network, "network is NULL; expected somewhere to put the new network");
    isobit_network *made = malloc(sizeof *made);
    if (!made) return FAIL(ISOBIT_OUT_OF_MEMORY, "out of memory for a network");
    isobit_status status = describe_network(RUN(context), options, made);
    if (status == ISOBIT_OK) status = isobit_allocate_weights(&made->weights);
    if (status == ISOBIT_OK) {
        *network = made;
    } else {
        free(made);
    }
    return status;
}

void isobit_network_destroy(isobit_network *network) {
    if (network) isobit_release_weights(&network->weights);
    free(network);
}

typedef enum load_mode { CHECK_AND_PACK, CHECK_ONLY, PACK_ONLY } load_mode;

static isobit_status load_plane(call *c, isobit_network *network, int layer, int side, const isobit_weights *weights,
                                load_mode mode) {
    layer_weights split;
    pack_problem problem;
    TRY(isobit_describe_load(&c->checker, network, layer, side, weights, &split, &problem));
    problem.only_checks = mode == CHECK_ONLY;
    if (mode == PACK_ONLY) problem.checks.count = 0;
    TRY(isobit_submit(c, &isobit_pack_operation, &problem));
    network->loaded[layer * network->directions + side] |= c->checker.pointers == POINTERS && mode != CHECK_ONLY;
    return ISOBIT_OK;
}

static isobit_status load_planes(call *c, isobit_network *network, int layer, int side, const isobit_weights *all,
                                 load_mode mode) {
    const range layers = layer == ISOBIT_EVERY ? (range){0, network->layers} : (range){layer, 1};
    const range sides = side == ISOBIT_EVERY ? (range){0, network->directions} : (range){side, 1};
    for (int i = 0; i < layers.count; i++) {
        const isobit_weights of_layer = layer == ISOBIT_EVERY ? isobit_select_weights(all, 0, i) : *all;
        for (int j = 0; j < sides.count; j++) {
            const isobit_weights of_side = side == ISOBIT_EVERY ? isobit_select_weights(&of_layer, 0, j) : of_layer;
            TRY(load_plane(c, network, (int)layers.first + i, (int)sides.first + j, &of_side, mode));
        }
    }
    return ISOBIT_OK;
}

// Every plane is checked before any is packed, so that a refusal leaves the network as it was.
isobit_status isobit_network_load(isobit_context *context, isobit_network *network, int layer, int side,
                                  const isobit_weights *weights) {
    call *c = RUN(context);
    TRY(isobit_open_call(c));
    if (layer != ISOBIT_EVERY && side != ISOBIT_EVERY)
        return load_plane(c, network, layer, side, weights, CHECK_AND_PACK);
    isobit_weights all;
    TRY(isobit_check_network(c->checker.context, network));
    TRY(isobit_read_whole_weights(network, layer == ISOBIT_EVERY, side == ISOBIT_EVERY, weights, &all));
    TRY(load_planes(c, network, layer, side, &all, CHECK_ONLY));
    return load_planes(c, network, layer, side, &all, PACK_ONLY);
}

isobit_status isobit_network_tape_size(const isobit_network *network, int64_t steps, int64_t batch,
                                       bool recompute_gates, size_t *bytes) {
    REQUIRE(network, "network is NULL; expected one from isobit_network_create");
    REQUIRE(steps >= 0 && batch >= 0, "steps is %" PRId64 " and batch is %" PRId64 "; expected 0 or more", steps,
            batch);
    TRY(isobit_check_trainable(network));
    return isobit_report_size("tape", isobit_tape_bytes(network, steps, batch, recompute_gates), bytes);
}

static isobit_status forward(call *c, const isobit_network *network, const isobit_run *run, const isobit_tensor *x,
                             const isobit_tensor *y) {
    stack_problem problem;
    TRY(isobit_open_call(c));
    TRY(isobit_describe_run(&c->checker, network, run, x, y, &problem));
    return isobit_submit(c, &isobit_stack_operation, &problem);
}

isobit_status isobit_network_run(isobit_context *context, const isobit_network *network, const isobit_run *run,
                                 const isobit_tensor *x, const isobit_tensor *y) {
    return forward(RUN(context), network, run, x, y);
}

isobit_status isobit_network_plan(isobit_context *context, const isobit_network *network, const isobit_run *run,
                                  const isobit_tensor *x, const isobit_tensor *y, isobit_plan **plan) {
    return forward(PLAN(context, plan), network, run, x, y);
}

static isobit_status backward(call *c, const isobit_network *network, const isobit_run *run, const isobit_tensor *x,
                              const isobit_network_gradients *gradients) {
    stack_problem problem;
    TRY(isobit_open_call(c));
    TRY(isobit_describe_backward(&c->checker, network, run, x, gradients, &problem));
    return isobit_submit(c, &isobit_stack_backward_operation, &problem);
}

isobit_status isobit_network_backward(isobit_context *context, const isobit_network *network, const isobit_run *run,
                                      const isobit_tensor *x, const isobit_network_gradients *gradients) {
    return backward(RUN(context), network, run, x, gradients);
}

isobit_status isobit_network_backward_plan(isobit_context *context, const isobit_network *network,
                                           const isobit_run *run, const isobit_tensor *x,
                                           const isobit_network_gradients *gradients, isobit_plan **plan) {
    return backward(PLAN(context, plan), network, run, x, gradients);
}

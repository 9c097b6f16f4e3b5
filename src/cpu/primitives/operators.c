// The primitives that are the library's own operators: each describes its problem as a call would, and holds its plan.
#include "cpu/primitives/nest.h"
#include "ops/lrn.h"
#include "ops/norm.h"
#include "ops/recurrent/run.h"
#include "ops/recurrent/weights.h"

typedef struct inner_plan {
    isobit_plan plan;
    _Alignas(max_align_t) char state[MAX_PLAN_STATE_BYTES];
} inner_plan;

static isobit_status plan_inner(isobit_plan *outer, const operation *which, const void *problem, inner_plan *inner) {
    inner->plan = (isobit_plan){.context = outer->context};
    TRY(isobit_plan_in_place(which, problem, inner->state, &inner->plan));
    outer->scratch_bytes = inner->plan.scratch_bytes;
    return ISOBIT_OK;
}

// The state begins with the inner plan.
static isobit_status run_inner(const isobit_plan *outer, char *scratch) {
    const isobit_plan *plan = outer->state;
    return plan->routine ? plan->routine->run(plan, scratch) : ISOBIT_OK;
}

#define SHAPES_ONLY(plan) (&(checker){(plan)->context, NO_POINTERS})

typedef struct normalise_plan {
    inner_plan inner;
    norm_options options;
    norm_problem problem;
} normalise_plan;

static isobit_status plan_normalise(isobit_plan *plan) {
    const normalise_problem *p = plan->problem;
    normalise_plan *own = plan->state;
    isobit_norm norm = isobit_norm_defaults();
    norm.eps = p->eps;
    norm.weight = p->weight;
    norm.bias = p->bias;
    norm.statistics = p->statistics;
    if (p->kind == ISOBIT_GROUP_NORM) {
        norm.groups = p->groups;
    } else {
        norm.axis = p->axis;
        norm.axis_count = p->x.rank - p->axis;
    }
    const norm_arguments arguments = {p->kind, NORM_FORWARD, &norm, &p->x, .y = &p->y};
    TRY(isobit_describe_norm(SHAPES_ONLY(plan), &arguments, &own->options, &own->problem));
    return plan_inner(plan, &isobit_norm_operation, &own->problem, &own->inner);
}

_Static_assert(sizeof(normalise_plan) <= MAX_PRIMITIVE_STATE_BYTES, "this is the largest plan");

const routine isobit_cpu_normalise_step = {NULL, sizeof(normalise_plan), plan_normalise, .run = run_inner};

typedef struct local_response_plan {
    inner_plan inner;
    lrn_problem problem;
} local_response_plan;

static isobit_status plan_local_response(isobit_plan *plan) {
    const local_response_problem *p = plan->problem;
    local_response_plan *own = plan->state;
    own->problem = (lrn_problem){.x = &p->x, .result = &p->y};
    TRY(isobit_describe_lrn(SHAPES_ONLY(plan), &p->options, &own->problem));
    return plan_inner(plan, &isobit_lrn_operation, &own->problem, &own->inner);
}

const routine isobit_cpu_local_response_step = {NULL, sizeof(local_response_plan), plan_local_response,
                                                .run = run_inner};

// Packed weights point to their network, so that lies in front of them.
static isobit_status describe_packed(const isobit_plan *plan, const isobit_network_options *options,
                                     const isobit_tensor *packed, isobit_network *network) {
    TRY(isobit_describe_network(plan->context, options, network));
    network->weights.memory = packed->data ? origin_of(packed) + sizeof *network : NULL;
    return ISOBIT_OK;
}

static isobit_status run_network_pack(const isobit_plan *plan, char *scratch) {
    const network_pack_problem *p = plan->problem;
    isobit_network *network = (isobit_network *)origin_of(&p->packed);
    TRY(describe_packed(plan, &p->options, &p->packed, network));
    for (int side = 0; side < network->directions; side++) {
        isobit_weights weights = isobit_weights_defaults(ISOBIT_LAYOUT_ONNX);
        weights.input = index_of(&p->input, 0, side);
        weights.recurrent = index_of(&p->recurrent, 0, side);
        weights.bias = index_of(&p->bias, 0, side);
        weights.peephole = index_of(&p->peephole, 0, side);
        weights.input_scale = index_of(&p->input_scale, 0, side);
        weights.recurrent_scale = index_of(&p->recurrent_scale, 0, side);
        layer_weights split;
        pack_problem problem;
        isobit_plan packing = {.context = plan->context};
        TRY(isobit_describe_load(SHAPES_ONLY(plan), network, 0, side, &weights, &split, &problem));
        TRY(isobit_plan_in_place(&isobit_pack_operation, &problem, NULL, &packing));
        TRY(packing.routine->run(&packing, scratch));
    }
    return ISOBIT_OK;
}

const routine isobit_cpu_network_pack_step = {NULL, .run = run_network_pack};

typedef struct network_plan {
    inner_plan inner;
    isobit_network network;
    stack_problem problem;
} network_plan;

static isobit_status plan_network(isobit_plan *plan) {
    const network_problem *p = plan->problem;
    network_plan *own = plan->state;
    isobit_run run = isobit_run_defaults();
    run.initial = (isobit_state){p->hidden, p->cell};
    run.final = (isobit_state){p->final_hidden, p->final_cell};
    TRY(describe_packed(plan, &p->options, &p->packed, &own->network));
    TRY(isobit_describe_run(SHAPES_ONLY(plan), &own->network, &run, &p->x, &p->y, &own->problem));

    // The plan needs to know only whether there are lengths. Each run checks them.
    static const int64_t unknown;
    if (is_given(&p->lengths))
        own->problem.run.lengths = p->lengths.data ? (int64_t *)origin_of(&p->lengths) : &unknown;
    return plan_inner(plan, &isobit_stack_operation, &own->problem, &own->inner);
}

static isobit_status run_network(const isobit_plan *plan, char *scratch) {
    const network_plan *own = plan->state;
    if (own->problem.run.lengths) TRY(isobit_check_lengths(&own->problem));
    return run_inner(plan, scratch);
}

const routine isobit_cpu_network_step = {NULL, sizeof(network_plan), plan_network, .run = run_network};

// Linear layers on a GPU. Floating-point weights of any width go through the tiled GEMM, and so give the CPU's bits.
//
// x and y are used where they lie if they are rows of f32 that the GEMM can take. Otherwise some rows at a time go
// through scratch.
#include "gpu/gemm/move.h"
#include "gpu/gemm/packing.h"
#include "gpu/gemm/tiled.h"
#include "gpu/routines.h"

enum { SCRATCH_FLOATS = 1 << 24 };

typedef struct packed_linear {
    packed_matrix weights;
    matrices bias;
    float *found;
} packed_linear;

static int64_t open_linear(const linear_spec *spec, const char *memory, packed_linear *layer) {
    arena packed = {(char *)memory, 0};
    layer->weights = take_packed_matrix(&packed, spec->precision, padded(spec->inputs), padded(spec->outputs), 0);
    layer->bias = take_packed_matrix(&packed, ISOBIT_F32, 1, padded(spec->outputs), 0).weights;
    layer->found = TAKE(&packed, float, MAX_VALUE_CHECKS);
    return packed.used;
}

static int64_t bind_linear(gpu_plan *plan, const isobit_linear *linear, packed_linear *layer) {
    return open_linear(&linear->spec, packed_address(plan, &linear->weights, weights_data(&linear->weights)), layer);
}

int64_t isobit_gpu_linear_size(const isobit_context *context, const void *spec) {
    (void)context;
    return open_linear(spec, NULL, &(packed_linear){0});
}

isobit_status isobit_gpu_plan_linear_pack(gpu_plan *plan, const linear_pack_problem *p) {
    packed_linear layer;
    const int64_t bytes = bind_linear(plan, p->linear, &layer);
    TRY(isobit_gpu_check_values(plan, &p->checks, layer.found));
    TRY(isobit_gpu_clear_packed(plan, layer.weights.weights.data, bytes));
    const bool balanced = !is_given(&p->weight.scale) && p->linear->spec.static_scale == 0;
    TRY(isobit_gpu_balance(plan, layer.weights, &p->weight, balanced ? 1 : 0));
    TRY(isobit_gpu_pack_matrix(plan, layer.weights, 0, &p->weight, false));
    return isobit_gpu_add_vector(plan, layer.bias, p->bias, false);
}

isobit_status isobit_gpu_run_linear_pack(const isobit_plan *plan, char *scratch) {
    return isobit_gpu_check_and_pack(plan->state, &((const linear_pack_problem *)plan->problem)->checks, scratch);
}

// x or y, and the rows that stand in for it.
typedef struct linear_operand {
    move_job move;
    matrices rows;
    bool in_place;
} linear_operand;

// To stay in place, its rows must be whole and aligned multiples of so many elements.
static linear_operand operand_of(gpu_plan *plan, const isobit_tensor *given, int64_t room, int multiple) {
    const isobit_tensor tensor = bound(plan, given);
    const int last = tensor.rank - 1;
    linear_operand o = {.move = {.data = tensor.data ? origin_of(&tensor) : NULL,
                                 .pitch = pitch_of(&tensor, last),
                                 .type = tensor.type,
                                 .columns = tensor.shape[last],
                                 .width = tensor.shape[last]}};
    flatten(&tensor, axes_from(0, last), &o.move.sequences);
    o.move.rows = o.rows = take_matrices(&plan->scratch, ISOBIT_F32, 1, room, padded(o.move.columns));
    o.in_place = tensor.type == ISOBIT_F32 && o.move.sequences.levels == 1 && o.move.columns % multiple == 0 &&
                 isobit_gpu_has_dense_rows(&o.move, (int)imin(multiple, QUAD));
    if (o.in_place)
        o.rows = (matrices){o.move.data, o.move.sequences.extent[0] > 1 ? o.move.sequences.pitch[0] : o.rows.pitch, 0,
                            ISOBIT_F32};
    return o;
}

static matrices rows_at(const linear_operand *o, range some) {
    return matrices_from(o->rows, o->in_place ? some.first : 0, 0);
}

static isobit_status move_some(gpu_plan *plan, const linear_operand *o, range some) {
    move_job job = o->move;
    job.offsets = one_step(some.count);
    job.first_sequence = some.first;
    job.rows = rows_at(o, some);
    return isobit_gpu_move(plan, &job);
}

isobit_status isobit_gpu_plan_linear(gpu_plan *plan, const linear_problem *p) {
    const linear_spec *spec = &p->linear->spec;
    packed_linear layer;
    bind_linear(plan, p->linear, &layer);
    const int64_t rows = element_count(p->y) / spec->outputs;
    const int64_t room = iclamp(SCRATCH_FLOATS / (layer.weights.k + layer.weights.columns), 1, imax(rows, 1));
    const int x_multiple = spec->precision == ISOBIT_F32 ? 1 : PADDING;
    linear_operand x = operand_of(plan, p->x, room, x_multiple), y = operand_of(plan, p->y, room, QUAD);
    x.move.width = layer.weights.k;
    x.move.quantiser = (quantisation){spec->static_scale, spec->static_shift};
    y.move.outward = true;
    y.move.activation = spec->activation;
    const bool is_int8 = spec->precision == ISOBIT_I8;
    char *workspace = TAKE(&plan->scratch, char, is_int8 ? plan->driver->gemm_workspace_bytes : 0);

    const int64_t most = x.in_place && y.in_place ? INT32_MAX : room;
    for (int64_t index = 0; index < div_up(rows, most); index++) {
        const range some = block_of(rows, most, index);
        gemm_job job = gemm_over(some.count, rows_at(&y, some), rows_at(&x, some), layer.weights, x.move.quantiser);
        if (x.in_place) job.k = spec->inputs;
        job.columns = round_up(spec->outputs, QUAD);
        job.bias = (float *)layer.bias.data;
        if (!x.in_place) TRY(move_some(plan, &x, some));
        TRY(is_int8 && suits_vendor(plan, &job) ? plan->driver->plan_vendor_gemm(plan, &job, workspace)
                                                : isobit_gpu_tiled_gemm(plan, &job));
        if (!y.in_place || spec->activation.kind != ISOBIT_IDENTITY) TRY(move_some(plan, &y, some));
    }
    return ISOBIT_OK;
}

// A layer's backward pass. Only the state's gradient is carried from step to step. The other gradients are GEMMs
// over a whole span.
#include "gpu/recurrent/gradients.h"
#include "gpu/recurrent/moves.h"
#include "gpu/recurrent/steps.h"

typedef struct backward_pass {
    layer_pass pass;
    packed_layer transposed;
    weight_sums sums;
    matrices ones; // For an AUGRU.
} backward_pass;

static packed_matrix take_transposed(const layer_pass *pass, packed_matrix m) {
    return float_weights(take_rows_of(pass, m.weights.type, m.columns, m.k), m.columns, m.k);
}

static isobit_status lay_out(gpu_plan *plan, const layer_problem *problem, backward_pass *b) {
    const layer_pass *pass = &b->pass;
    TRY(isobit_gpu_lay_out_pass(plan, problem, true, false, &b->pass));
    b->sums = isobit_gpu_take_sums(pass);
    b->ones = take_rows_of(pass, ISOBIT_F32, pass->spec->rules[0].attends ? padded(pass->spec->units) : 0, PADDING);
    b->transposed.input = take_transposed(pass, pass->layer.input);
    b->transposed.recurrent = take_transposed(pass, pass->layer.recurrent);
    b->transposed.projection = take_transposed(pass, pass->layer.projection);
    return ISOBIT_OK;
}

isobit_status isobit_gpu_reserve_general_path(gpu_plan *plan, const layer_problem *problem, bool backward) {
    backward_pass b;
    return backward ? lay_out(plan, problem, &b) : isobit_gpu_lay_out_pass(plan, problem, false, false, &b.pass);
}

static isobit_status transpose(const layer_pass *pass, packed_matrix m, const packed_matrix *transposed) {
    for (int direction = 0; direction < pass->directions && m.k && m.columns; direction++) {
        const isobit_tensor from = as_tensor(one_direction(m.weights, direction), m.k, m.columns);
        const isobit_tensor to =
            isobit_move_axis(as_tensor(one_direction(transposed->weights, direction), m.columns, m.k), 0, 1);
        TRY(isobit_gpu_copy(pass->plan, &from, &to));
    }
    return ISOBIT_OK;
}

// Takes the gradients of some adjacent preacts back through the recurrent matrix, to the part of each row at `column`.
static gemm_job through_recurrent(const backward_pass *b, int first, int preacts, int column) {
    const layer_pass *pass = &b->pass;
    return gemm_of(pass, part_of(pass->gradients, column), preacts_of(pass, pass->gradients, first),
                   slice_of_k(b->transposed.recurrent, recurrent_columns(pass, first, preacts)));
}

static isobit_status backward_steps(const backward_pass *b) {
    const layer_pass *pass = &b->pass;
    const layer_spec *spec = pass->spec;
    const row_layout *at = &pass->at;
    stage stages[MAX_STAGES];
    if (spec->cell == ISOBIT_GRU_RESET_FIRST) {
        stages[0] = (stage){through_recurrent(b, GRU_RESET, 2, at->hidden), true, .formula = CELL_STAGE};
        stages[1] = (stage){through_recurrent(b, GRU_CANDIDATE, 1, at->inner), .formula = RESET_STAGE};
        stages[1].gemm.accumulates = false;
    } else {
        const matrices output = part_of(pass->gradients, at->output), inner = part_of(pass->gradients, at->inner);
        stages[0] = (stage){through_recurrent(b, first_recurrent_preact(spec), spec->gates, at->hidden), true,
                            .formula = spec->projected ? PROJECTION_STAGE : CELL_STAGE};
        stages[1] = (stage){overwriting_gemm(pass, inner, output, b->transposed.projection), .formula = CELL_STAGE};
    }
    return isobit_gpu_plan_steps(pass, true, stages, has_inner(spec) ? 2 : 1);
}

// `values` says which columns of the rows.
static isobit_status add_outer_product(const layer_pass *pass, matrices sums, range values, matrices gradients,
                                       int64_t columns) {
    return isobit_gpu_gemm(pass, isobit_gpu_outer_product(pass, sums, part_of(pass->values, values.first), values.count,
                                                          gradients, columns));
}

static isobit_status add_recurrent_gradient(const backward_pass *b, int first, int preacts, int column) {
    const layer_pass *pass = &b->pass;
    const range columns = recurrent_columns(pass, first, preacts);
    return add_outer_product(pass, part_of(b->sums.recurrent, columns.first), (range){column, pass->layer.recurrent.k},
                             preacts_of(pass, pass->gradients, first), columns.count);
}

static isobit_status add_weight_gradients(const backward_pass *b) {
    const layer_pass *pass = &b->pass;
    const row_layout *at = &pass->at;
    const packed_layer *layer = &pass->layer;
    TRY(isobit_gpu_sum_preacts(pass, &b->sums));
    TRY(add_outer_product(pass, b->sums.input, (range){at->x, layer->input.k}, preacts_of(pass, pass->gradients, 0),
                          layer->input.columns));
    TRY(add_outer_product(pass, b->sums.projection, (range){at->inner, layer->projection.k},
                          part_of(pass->gradients, at->output), layer->projection.columns));
    if (pass->spec->cell != ISOBIT_GRU_RESET_FIRST)
        return add_recurrent_gradient(b, first_recurrent_preact(pass->spec), pass->spec->gates, at->hidden);
    TRY(add_recurrent_gradient(b, GRU_RESET, 2, at->hidden));
    return add_recurrent_gradient(b, GRU_CANDIDATE, 1, at->inner);
}

static isobit_status write_input_gradient(const backward_pass *b) {
    const layer_pass *pass = &b->pass;
    const matrices dx = part_of(pass->gradients, pass->at.x), preacts = preacts_of(pass, pass->gradients, 0);
    TRY(isobit_gpu_gemm(pass, overwriting_gemm(pass, dx, preacts, b->transposed.input)));
    return isobit_gpu_move_inputs(pass, OUTWARD, pass->problem->dx, dx);
}

// A GEMM with ones sums each row's units. Rounding its terms to TF32 would gain nothing.
static isobit_status write_attention_gradient(const backward_pass *b) {
    const layer_pass *pass = &b->pass;
    const int width = padded(pass->spec->units);
    TRY(isobit_gpu_fill(pass->plan, b->ones, width, PADDING, 1));
    gemm_job sum = overwriting_gemm(pass, part_of(pass->gradients, pass->at.attention),
                                    preacts_of(pass, pass->gradients, pass->spec->preacts),
                                    float_weights(b->ones, width, PADDING));
    sum.tf32 = false;
    TRY(isobit_gpu_gemm(pass, sum));
    return isobit_gpu_move_attention(pass, OUTWARD, pass->problem->dattention, pass->gradients);
}

static isobit_status backward_span(const backward_pass *b) {
    const layer_pass *pass = &b->pass;
    TRY(isobit_gpu_move_tape(pass, INWARD));
    if (tape_kind_of(pass->problem) == WITH_PREACTS) {
        TRY(isobit_gpu_move_inputs(pass, INWARD, pass->problem->x, part_of(pass->values, pass->at.x)));
        TRY(isobit_gpu_move_attention(pass, INWARD, pass->problem->attention, pass->values));
    } else {
        TRY(isobit_gpu_plan_span(pass));
    }
    TRY(isobit_gpu_move_outputs(pass, INWARD, part_of(pass->gradients, pass->at.output)));
    TRY(backward_steps(b));
    TRY(isobit_gpu_copy_state(pass, pass->gradients, 0, pass->carried));
    if (is_given(pass->problem->dx)) TRY(write_input_gradient(b));
    if (is_given(pass->problem->dattention)) TRY(write_attention_gradient(b));
    return b->sums.wanted ? add_weight_gradients(b) : ISOBIT_OK;
}

isobit_status isobit_gpu_plan_backward(gpu_plan *plan, const layer_problem *problem) {
    backward_pass b;
    layer_pass *pass = &b.pass;
    TRY(lay_out(plan, problem, &b));
    TRY(transpose(pass, pass->layer.input, &b.transposed.input));
    TRY(transpose(pass, pass->layer.recurrent, &b.transposed.recurrent));
    TRY(transpose(pass, pass->layer.projection, &b.transposed.projection));

    TRY(isobit_gpu_begin_pass(pass));
    TRY(isobit_gpu_move_state(pass, INWARD, problem->after, pass->gradients));
    for (int64_t span = pass->spans - 1; span >= 0; span--) {
        TRY(isobit_gpu_begin_span(pass, span));
        TRY(backward_span(&b));
    }
    if (pass->spans == 0) TRY(add_weight_gradients(&b)); // GEMMs over no rows, which are zero.
    TRY(isobit_gpu_store_sums(pass, &b.sums));
    return isobit_gpu_move_state(pass, OUTWARD, problem->before, pass->gradients);
}

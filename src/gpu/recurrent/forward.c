// A layer's forward pass. The inputs of a span are multiplied at once, and then its steps are taken.
#include "gpu/recurrent/moves.h"
#include "gpu/recurrent/steps.h"

// Multiplies the part of each row at `column` by the recurrent matrix, and adds that to some adjacent preacts.
static stage recurrent_stage(const layer_pass *pass, int first, int preacts, int column, stage_formula formula) {
    const packed_matrix weights = packed_columns(pass->layer.recurrent, recurrent_columns(pass, first, preacts));
    return (stage){
        in_order(pass, gemm_of(pass, preacts_of(pass, pass->values, first), part_of(pass->values, column), weights)),
        .formula = formula};
}

static isobit_status plan_steps(const layer_pass *pass) {
    const layer_spec *spec = pass->spec;
    const row_layout *at = &pass->at;
    stage stages[MAX_STAGES];
    if (spec->cell == ISOBIT_GRU_RESET_FIRST) {
        stages[0] = recurrent_stage(pass, GRU_RESET, 2, at->hidden, RESET_STAGE);
        stages[1] = recurrent_stage(pass, GRU_CANDIDATE, 1, at->inner, CELL_STAGE);
    } else {
        const matrices output = part_of(pass->values, at->output), inner = part_of(pass->values, at->inner);
        stages[0] = recurrent_stage(pass, first_recurrent_preact(spec), spec->gates, at->hidden, CELL_STAGE);
        stages[1] = (stage){in_order(pass, overwriting_gemm(pass, output, inner, pass->layer.projection)),
                            .formula = PROJECTION_STAGE};
    }
    return isobit_gpu_plan_steps(pass, false, stages, has_inner(spec) ? 2 : 1);
}

// The tiled GEMM starts its sums from their biases. Any other preacts get theirs from a copy.
static isobit_status multiply_inputs(const layer_pass *pass, matrices x) {
    const matrices preacts = preacts_of(pass, pass->values, 0);
    matrices bias = pass->layer.bias;
    bias.pitch = 0;
    gemm_job job = in_order(pass, gemm_of(pass, preacts, x, pass->layer.input));
    if (job.ordered) job.accumulates = false, job.bias = (float *)bias.data;
    const int first = job.ordered ? pass->spec->gates : 0;
    const range copied = preact_columns(pass, first, pass->spec->preacts - first);
    TRY(isobit_gpu_copy_rows(pass, matrices_from(bias, 0, copied.first), matrices_from(preacts, 0, copied.first),
                             pass->rows, copied.count));
    return isobit_gpu_gemm(pass, job);
}

isobit_status isobit_gpu_plan_span(const layer_pass *pass) {
    const matrices x = part_of(pass->values, pass->at.x);
    TRY(isobit_gpu_move_inputs(pass, INWARD, pass->problem->x, x));
    TRY(isobit_gpu_move_attention(pass, INWARD, pass->problem->attention, pass->values));
    TRY(multiply_inputs(pass, x));
    TRY(isobit_gpu_copy_state(pass, pass->values, pass->carried, 0));
    return plan_steps(pass);
}

static isobit_status plan_taped_span(const layer_pass *pass) {
    const tape_kind tape = tape_kind_of(pass->problem);
    if (tape == STATES_ONLY) TRY(isobit_gpu_move_tape(pass, OUTWARD));
    TRY(isobit_gpu_plan_span(pass));
    if (tape == WITH_PREACTS) TRY(isobit_gpu_move_tape(pass, OUTWARD));
    return isobit_gpu_move_outputs(pass, OUTWARD, part_of(pass->values, pass->at.output));
}

isobit_status isobit_gpu_plan_forward(gpu_plan *plan, const layer_problem *problem) {
    layer_pass pass;
    TRY(isobit_gpu_lay_out_pass(plan, problem, false, false, &pass));

    TRY(isobit_gpu_begin_pass(&pass));
    TRY(isobit_gpu_move_state(&pass, INWARD, pass.problem->before, pass.values));
    for (int64_t span = 0; span < pass.spans; span++) {
        TRY(isobit_gpu_begin_span(&pass, span));
        TRY(plan_taped_span(&pass));
    }
    return isobit_gpu_move_state(&pass, OUTWARD, pass.problem->after, pass.values);
}

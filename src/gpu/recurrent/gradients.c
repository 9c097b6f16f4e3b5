#include "gpu/recurrent/gradients.h"
#include "gpu/recurrent/moves.h"
#include "gpu/recurrent/steps.h"

static int64_t summed_columns(const layer_pass *pass) {
    return preact_columns(pass, 0, gradient_preacts(pass->spec)).count;
}

static matrices take_like(const layer_pass *pass, packed_matrix m) {
    return take_rows_of(pass, ISOBIT_F32, m.k, m.columns);
}

weight_sums isobit_gpu_take_sums(const layer_pass *pass) {
    weight_sums sums = {any_wanted(&pass->problem->gradients[0]) ||
                            any_wanted(&pass->problem->gradients[pass->directions - 1]),
                        .input = take_like(pass, pass->layer.input)};
    sums.recurrent = take_like(pass, pass->layer.recurrent);
    sums.projection = take_like(pass, pass->layer.projection);
    sums.preacts = take_rows_of(pass, ISOBIT_F32, PADDING, summed_columns(pass));
    return sums;
}

gemm_job isobit_gpu_outer_product(const layer_pass *pass, matrices sums, matrices values, int64_t value_columns,
                                  matrices gradients, int64_t gradient_columns) {
    gemm_job job = gemm_of(pass, sums, values, float_weights(gradients, pass->rows, gradient_columns));
    job.rows = value_columns;
    job.transposed = true;
    job.accumulates = pass->spans && pass->offsets.first_step + pass->offsets.steps < pass->offsets.all_steps;
    return job;
}

isobit_status isobit_gpu_sum_preacts(const layer_pass *pass, const weight_sums *sums) {
    const matrices ones = part_of(pass->values, pass->at.ones);
    for (int direction = 0; direction < pass->directions; direction++)
        TRY(isobit_gpu_fill(pass->plan, one_direction(ones, direction), pass->rows, PADDING, 1));
    return isobit_gpu_gemm(pass, isobit_gpu_outer_product(pass, sums->preacts, ones, PADDING,
                                                          preacts_of(pass, pass->gradients, 0), summed_columns(pass)));
}

isobit_status isobit_gpu_sum_carried_preacts(const layer_pass *pass, const weight_sums *sums) {
    layer_pass one_span = *pass;
    one_span.rows = pass->offsets.batch;
    one_span.offsets.steps = 1;
    one_span.offsets.first_step = pass->offsets.all_steps - 1;
    return isobit_gpu_sum_preacts(&one_span, sums);
}

// `to` is a matrix or a vector, whose outputs are the columns of the sums from `column` on.
static isobit_status store(const layer_pass *pass, matrices sums, int64_t column, const isobit_tensor *to) {
    if (!is_given(to) || element_count(to) == 0) return ISOBIT_OK;
    sums = part_of(sums, column);
    const isobit_tensor from =
        to->rank == 2 ? as_weights(sums, to) : isobit_vector(sums.data, ISOBIT_F32, to->shape[0]);
    const isobit_tensor result = bound(pass->plan, to);
    return isobit_gpu_copy(pass->plan, &from, &result);
}

static isobit_status store_direction(const layer_pass *pass, const weight_sums *sums, int direction) {
    const layer_weights *to = &pass->problem->gradients[direction];
    const matrices preact_sums = one_direction(sums->preacts, direction);
    const int64_t width = padded(pass->spec->units);
    for (int gate = 0; gate < pass->spec->gates; gate++) {
        TRY(store(pass, one_direction(sums->input, direction), gate * width, &to->input[gate].weights));
        TRY(store(pass, one_direction(sums->recurrent, direction), recurrent_place(pass->spec, gate) * width,
                  &to->recurrent[gate].weights));
        TRY(store(pass, preact_sums, gate * width, &to->bias[gate]));
        TRY(store(pass, preact_sums, recurrent_preact(pass->spec, gate) * width, &to->recurrent_bias[gate]));
    }
    for (int which = 0; pass->spec->rules[0].peepholes && which < PEEPHOLES; which++)
        TRY(store(pass, preact_sums, (MAX_PREACTS + which) * width, &to->peepholes[which]));
    return store(pass, one_direction(sums->projection, direction), 0, &to->projection.weights);
}

isobit_status isobit_gpu_store_sums(const layer_pass *pass, const weight_sums *sums) {
    for (int direction = 0; direction < pass->directions; direction++) TRY(store_direction(pass, sums, direction));
    return ISOBIT_OK;
}

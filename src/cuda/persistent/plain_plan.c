#include "cuda/persistent/plain_plan.h"

bool isobit_cuda_is_plain_inference(const layer_problem *problem) {
    const layer_spec *spec = problem->spec;
    return spec->precision != ISOBIT_I8 && !spec->projected && !problem->tape && !problem->lengths &&
           (!is_given(problem->y) || is_aligned(problem->y)) && problem->direction != ISOBIT_BOTH_SUMMED &&
           (spec->cell == ISOBIT_RNN || (spec->rules[0].usual && spec->rules[1].usual));
}

plain_job isobit_cuda_plain_job(const layer_pass *pass, matrices input_sums, span_state state) {
    const layer_problem *problem = pass->problem;
    const layer_spec *spec = pass->spec;
    plain_job job = {pass->offsets.steps,
                     pass->offsets.batch,
                     pass->directions,
                     (int)spec->units,
                     padded(spec->units),
                     {spec->rules[0], spec->rules[1]},
                     pass->layer.recurrent.weights,
                     pass->layer.bias,
                     input_sums,
                     pass->offsets.batch * input_sums.pitch,
                     .sum_pitch = padded(spec->units) * (int64_t)sizeof(float),
                     state};
    for (int direction = 0; direction < pass->directions && is_given(problem->y); direction++) {
        isobit_tensor half;
        const isobit_tensor *y = output_of(problem, direction, &half);
        job.y[direction] = plane_of(y, first_time_step(pass, direction));
        job.y_step_pitch[direction] = runs_reversed(problem, direction) ? -pitch_of(y, 0) : pitch_of(y, 0);
    }
    return job;
}

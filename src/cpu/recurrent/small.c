// A forward pass of one sequence through a small layer, in one kernel that works on the caller's tensors.
#include "core/threads.h"
#include "cpu/kernels/small_layer.h"
#include "cpu/recurrent/layer.h"
#include "cpu/recurrent/passes.h"

static bool is_dense_f32(const isobit_tensor *tensor) {
    return !is_given(tensor) || (tensor->type == ISOBIT_F32 && (tensor->strides[2] == 1 || tensor->shape[2] == 1));
}

static bool is_dense_state(const isobit_state *state) {
    return is_dense_f32(&state->hidden) && is_dense_f32(&state->cell);
}

enum { FEW_INPUTS = 32 }; // Over many steps, wider inputs gain more from one GEMM for a block of steps.

static bool suits_kernel(const layer_problem *p) {
    const layer_spec *spec = p->spec;
    const bool weights_fit_l1 = !packed_layer_of(p, 0)->alternates && spec->units <= SMALL_LAYER_UNITS;
    const bool has_usual_cell = (spec->cell == ISOBIT_LSTM || spec->cell == ISOBIT_GRU) && spec->rules[0].usual &&
                                spec->rules[direction_count(p->direction) - 1].usual && !spec->projected;
    return weights_fit_l1 && has_usual_cell && p->batch == 1 && p->steps > 0 && !p->lengths && !p->tape &&
           p->direction != ISOBIT_BOTH_SUMMED && packed_layer_of(p, 0)->input.type == ISOBIT_F32 && spec->inputs > 0 &&
           spec->inputs <= (p->steps == 1 ? SMALL_LAYER_INPUTS : imax(spec->units, FEW_INPUTS)) && is_dense_f32(p->x) &&
           is_dense_f32(p->y) && is_dense_state(p->before) && is_dense_state(p->after);
}

static char *plane_of(const isobit_tensor *state, int plane) {
    return is_given(state) ? origin_of(state) + plane * state->strides[0] * (int64_t)sizeof(float) : NULL;
}

// The steps of x or y, in the order that a direction takes them.
static matrix rows_in_time_order(const layer_problem *p, int direction, const isobit_tensor *tensor,
                                 int64_t first_column) {
    if (!is_given(tensor)) return (matrix){0};
    const matrix rows = {origin_of(tensor) + first_column * sizeof(float),
                         p->steps > 1 ? tensor->strides[0] * (int64_t)sizeof(float) : 0};
    return runs_reversed(p, direction) ? (matrix){row_at(rows, p->steps - 1), -rows.pitch} : rows;
}

static small_layer_job job_of(const layer_problem *p, int direction) {
    const packed_layer *layer = packed_layer_of(p, direction);
    const int plane = p->first_plane + direction;
    return (small_layer_job){p->spec->cell,
                             &layer->input,
                             &layer->recurrent,
                             layer->bias,
                             p->steps,
                             rows_in_time_order(p, direction, p->x, 0),
                             rows_in_time_order(p, direction, p->y, direction * p->spec->outputs),
                             plane_of(&p->before->hidden, plane),
                             plane_of(&p->before->cell, plane),
                             plane_of(&p->after->hidden, plane),
                             plane_of(&p->after->cell, plane)};
}

typedef struct small_task {
    const cpu_kernels *kernels;
    const layer_problem *problem;
} small_task;

static void run_task(void *work, int index) {
    (void)index;
    const small_task *task = work;
    const int directions = direction_count(task->problem->direction);
    small_layer_job jobs[2];
    for (int direction = 0; direction < directions; direction++) jobs[direction] = job_of(task->problem, direction);
    task->kernels->small_layer->run(jobs, directions);
}

bool isobit_run_small_layer(const isobit_context *context, const layer_problem *p) {
    if (!suits_kernel(p)) return false;
    isobit_run_tasks(context, 1, run_task, &(small_task){kernels_of(context), p});
    return true;
}

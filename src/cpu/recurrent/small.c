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

// Over many steps, wide inputs gain more from one GEMM for a block of steps.
static bool suits_kernel(const layer_problem *p) {
    const layer_spec *spec = p->spec;
    const bool weights_fit_l1 = !packed_layer_of(p, 0)->alternates;
    return weights_fit_l1 && p->batch == 1 && p->steps > 0 && !p->lengths && !p->tape &&
           direction_count(p->direction) == 1 && (spec->cell == ISOBIT_LSTM || spec->cell == ISOBIT_GRU) &&
           spec->rules[0].usual && !spec->projected && spec->precision == ISOBIT_F32 && spec->inputs > 0 &&
           (p->steps == 1 || spec->inputs <= spec->units) && is_dense_f32(p->x) && is_dense_f32(p->y) &&
           is_dense_state(p->before) && is_dense_state(p->after);
}

static char *plane_of(const isobit_tensor *state, int plane) {
    return is_given(state) ? origin_of(state) + plane * state->strides[0] * (int64_t)sizeof(float) : NULL;
}

// The steps of x or y, in the order that they are taken.
static matrix steps_of(const layer_problem *p, const isobit_tensor *tensor) {
    if (!is_given(tensor)) return (matrix){0};
    const matrix rows = {origin_of(tensor), p->steps > 1 ? tensor->strides[0] * (int64_t)sizeof(float) : 0};
    return runs_reversed(p, 0) ? (matrix){row_at(rows, p->steps - 1), -rows.pitch} : rows;
}

typedef struct small_task {
    const cpu_kernels *kernels;
    small_layer_job job;
} small_task;

static void run_task(void *work, int index) {
    (void)index;
    const small_task *task = work;
    task->kernels->small_layer->run(&task->job);
}

bool isobit_run_small_layer(const isobit_context *context, const layer_problem *p, char *scratch) {
    if (!suits_kernel(p)) return false;
    const packed_layer *layer = packed_layer_of(p, 0);
    small_task task = {kernels_of(context),
                       {p->spec->cell, &layer->input, &layer->recurrent, layer->bias, p->steps, steps_of(p, p->x),
                        steps_of(p, p->y), plane_of(&p->before->hidden, p->first_plane),
                        plane_of(&p->before->cell, p->first_plane), plane_of(&p->after->hidden, p->first_plane),
                        plane_of(&p->after->cell, p->first_plane), (float *)scratch}};
    isobit_run_tasks(context, 1, run_task, &task);
    return true;
}

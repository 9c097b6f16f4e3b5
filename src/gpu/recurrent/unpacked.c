// A single step whose weights are read where they lie, forward and backward.
#include "gpu/recurrent/pass.h"

static state_tables planes_of(const isobit_tensor *hidden, const isobit_tensor *cell, int plane, isobit_cell kind) {
    return (state_tables){plane_of(hidden, plane), HAS_CELL_STATE(kind) ? plane_of(cell, plane) : (table){0}};
}

// The views lie `spacing` bytes apart in the host's memory. Those that are given come first.
static gated_table gates_of(table first, const isobit_tensor *views, size_t spacing, int most) {
    gated_table tables = {first, .count = 0};
    for (const isobit_tensor *view = views; tables.count < most && is_given(view);
         view = (const void *)((const char *)view + spacing))
        tables.offsets[tables.count++] = view->offset - views->offset + ((char *)view->data - (char *)views->data);
    return tables;
}

static gated_table matrices_of(gpu_plan *plan, const scaled_matrix *gates, int count) {
    return gates_of(bound_table(plan, &gates->weights), &gates->weights, sizeof *gates, count);
}

static gated_table vectors_of(gpu_plan *plan, const isobit_tensor *gates, int count) {
    return gates_of(bound_table(plan, gates), gates, sizeof *gates, count);
}

// [batch, units] for each.
static gated_table take_floats(gpu_plan *plan, const layer_problem *p, int count) {
    const int64_t size = sizeof(float), pitch = p->spec->units * size;
    gated_table tables = {{arena_take(&plan->scratch, p->batch, count * pitch), count * pitch, size, ISOBIT_F32},
                          .count = count};
    for (int index = 0; index < count; index++) tables.offsets[index] = index * pitch;
    return tables;
}

static bool is_aligned_table(table t) { return !t.type || (uintptr_t)t.data % (unsigned)size_of(t.type) == 0; }

static isobit_status add_gemms(gpu_plan *plan, const layer_spec *spec, const unpacked_gemm_job *job, bool backward) {
    variant v = {spec->precision, .vectorised = true, .form = backward};
    for (int part = 0; part < PARTS; part++)
        v.vectorised &= is_aligned_table(job->inputs[part]) && is_aligned_table(job->weights[part].first);
    int64_t tiles = 0;
    for (int index = 0; index < unpacked_gemm_count(job, backward); index++)
        tiles += tile_count(unpacked_gemm_at(job, backward, index), plan->threads);
    return ADD_LAUNCH(plan, UNPACKED_GEMMS, v, tiles, job);
}

static isobit_status add_cells(gpu_plan *plan, const unpacked_cell_job *job, bool backward) {
    const variant v = {ISOBIT_F32, .form = backward};
    return ADD_LAUNCH(plan, UNPACKED_CELLS, v, div_up((int64_t)job->batch * job->units, plan->threads), job);
}

static void set_biases(gpu_plan *plan, const layer_weights *from, unpacked_gemm_job *job) {
    job->biases[INPUT_PART] = vectors_of(plan, from->bias, job->gates);
    job->biases[RECURRENT_PART] = vectors_of(plan, from->recurrent_bias, job->gates);
}

// Takes forward's jobs.
static isobit_status add_backward(gpu_plan *plan, const layer_problem *p, unpacked_gemm_job gemms,
                                  unpacked_cell_job cells) {
    const state_tables dinitial = planes_of(&p->before->hidden, &p->before->cell, p->first_plane, p->spec->cell);
    gemms.preacts = cells.preact_gradients = take_floats(plan, p, p->spec->preacts);
    gemms.bypass = take_floats(plan, p, 1).first;
    cells.written = (state_tables){gemms.bypass, dinitial.cell};
    TRY(add_cells(plan, &cells, true));

    set_biases(plan, p->gradients, &gemms);
    gemms.weight_gradients[INPUT_PART] = matrices_of(plan, p->gradients->input, gemms.gates);
    gemms.weight_gradients[RECURRENT_PART] = matrices_of(plan, p->gradients->recurrent, gemms.gates);
    gemms.input_gradients[INPUT_PART] = plane_of(p->dx, 0);
    gemms.input_gradients[RECURRENT_PART] = dinitial.hidden;
    return add_gemms(plan, p->spec, &gemms, true);
}

isobit_status isobit_gpu_plan_unpacked(gpu_plan *plan, const layer_problem *p, bool backward) {
    const layer_spec *spec = p->spec;
    const bool tapes_preacts = tape_kind_of(p) == WITH_PREACTS;
    TRY(check_count(2 * p->batch));
    const state_tables taped = p->tape ? planes_of(&p->tape->hidden, &p->tape->cell, 0, spec->cell) : (state_tables){0};
    const unpacked_cell_job cells = {
        (int)p->batch,
        (int)spec->units,
        spec->cell,
        spec->rules[0],
        tapes_preacts
            ? gates_of(plane_of(p->tape->preacts, 0), p->tape->preacts, sizeof *p->tape->preacts, spec->preacts)
            : take_floats(plan, p, spec->preacts),
        .initial = backward ? taped : planes_of(&p->before->hidden, &p->before->cell, p->first_plane, spec->cell),
        .final = planes_of(&p->after->hidden, &p->after->cell, p->first_plane, spec->cell),
        .y = plane_of(p->y, 0),
        .written = taped};
    unpacked_gemm_job gemms = {
        cells.batch,
        cells.units,
        spec->gates,
        {(int)spec->inputs, cells.units},
        {plane_of(p->x, 0), cells.initial.hidden},
        {matrices_of(plan, p->unpacked->input, spec->gates), matrices_of(plan, p->unpacked->recurrent, spec->gates)},
        .preacts = cells.preacts};
    set_biases(plan, p->unpacked, &gemms);
    if (!backward || !tapes_preacts) TRY(add_gemms(plan, spec, &gemms, false));
    return backward ? add_backward(plan, p, gemms, cells) : add_cells(plan, &cells, false);
}

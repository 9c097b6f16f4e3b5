#include "gpu/recurrent/moves.h"

// `job` has the sequence offsets, the direction of the copy and the rows.
static isobit_status move_tensor(const layer_pass *pass, move_job job, const isobit_tensor *tensor, int64_t columns) {
    job.columns = columns;
    job.width = job.outward ? columns : padded(columns);
    job.quantiser = (quantisation){pass->spec->static_scale, pass->spec->static_shift};
    if (!is_given(tensor)) return job.outward ? ISOBIT_OK : isobit_gpu_move(pass->plan, &job);
    job.data = origin_of(tensor);
    job.type = tensor->type;
    job.step_pitch = pitch_of(tensor, 0);
    job.sequences = evenly(pitch_of(tensor, job.step_offsets ? 0 : 1));
    job.pitch = pitch_of(tensor, 2);
    return isobit_gpu_move(pass->plan, &job);
}

// The steps whose results the other direction has written by now. Within a span, the first direction writes first.
static range written_by_other(const layer_pass *pass, int direction) {
    const int64_t first = pass->offsets.first_step, end = first + pass->offsets.steps;
    return pass->backward ? (range){direction ? first : end, pass->offsets.all_steps}
                          : (range){0, direction ? end : first};
}

// Outward, directions that share the tensor's columns add up, so each has a launch.
static isobit_status move_span(const layer_pass *pass, move_job job, bool shared, const isobit_tensor *tensor,
                               int64_t columns) {
    job.offsets = pass->offsets;
    job.step_offsets = pass->step_offsets;
    job.count = pass->rows;
    job.both = pass->directions == 2 && !(job.outward && shared);
    job.reversed[1] = true;
    for (int direction = 0; direction < pass->directions - job.both; direction++) {
        move_job own = job;
        own.reversed[0] = runs_reversed(pass->problem, direction);
        own.rows = one_direction(job.rows, direction);
        if (job.outward && shared) own.added = written_by_other(pass, direction);
        TRY(move_tensor(pass, own, tensor, columns));
    }
    return ISOBIT_OK;
}

isobit_status isobit_gpu_move_inputs(const layer_pass *pass, way heading, const isobit_tensor *x, matrices rows) {
    const move_job job = {.outward = heading == OUTWARD, .flushes = heading == INWARD, .rows = rows};
    return move_span(pass, job, pass->directions == 2, x, pass->spec->inputs);
}

isobit_status isobit_gpu_move_attention(const layer_pass *pass, way heading, const isobit_tensor *attention,
                                        matrices rows) {
    const move_job job = {.outward = heading == OUTWARD, .rows = part_of(rows, pass->at.attention)};
    return is_given(attention) ? move_span(pass, job, false, attention, 1) : ISOBIT_OK;
}

isobit_status isobit_gpu_move_outputs(const layer_pass *pass, way heading, matrices rows) {
    const layer_problem *problem = pass->problem;
    move_job job = {.outward = heading == OUTWARD, .rows = rows};
    if (problem->direction == ISOBIT_BOTH_JOINED && is_given(problem->y))
        job.direction_pitch = pass->spec->outputs * pitch_of(problem->y, 2);
    return move_span(pass, job, problem->direction == ISOBIT_BOTH_SUMMED, problem->y, pass->spec->outputs);
}

// Two directions are two steps of each of the state's tensors.
static isobit_status move_plane(const layer_pass *pass, move_job job, int part, const isobit_tensor *plane,
                                int64_t columns) {
    job.rows = part_of(job.rows, part);
    if (is_given(plane)) job.direction_pitch = pitch_of(plane, 0);
    return move_tensor(pass, job, plane, columns);
}

static isobit_status move_hidden_and_cell(const layer_pass *pass, move_job job, const isobit_state *state) {
    TRY(move_plane(pass, job, pass->at.hidden, &state->hidden, pass->spec->outputs));
    if (!HAS_CELL_STATE(pass->spec->cell)) return ISOBIT_OK;
    return move_plane(pass, job, pass->at.cell, &state->cell, pass->spec->units);
}

isobit_status isobit_gpu_move_state(const layer_pass *pass, way heading, const isobit_state *state, matrices rows) {
    move_job job = {one_step(pass->offsets.batch), heading == OUTWARD, pass->directions == 2,
                    .rows = matrices_from(rows, pass->carried, 0)};
    job.offsets.places = pass->offsets.places;
    job.flushes = heading == INWARD && !pass->backward;
    const range own = {pass->problem->first_plane, pass->directions};
    return move_hidden_and_cell(pass, job,
                                &(isobit_state){slice_of(&state->hidden, 0, own), slice_of(&state->cell, 0, own)});
}

// The first `count` of the span's rows, as one step of a tensor. A tape without preacts has a step for each span.
static isobit_tensor taped_rows(const layer_pass *pass, const isobit_tensor *plane, int64_t count) {
    if (!is_given(plane)) return *plane;
    isobit_tensor rows = *plane;
    rows.shape[1] *= rows.shape[0];
    rows.shape[0] = 1;
    const sequence_offsets *offsets = &pass->offsets;
    const bool by_span = tape_kind_of(pass->problem) == STATES_ONLY && !pass->problem->packed_sequences;
    const int64_t first =
        by_span ? offsets->first_step / (pass->room / offsets->batch) * offsets->batch : pass->earlier_rows;
    return slice_of(&rows, 1, (range){first, count});
}

static isobit_status move_one_tape(const layer_pass *pass, way heading, const layer_tape *tape, matrices rows) {
    const bool states_only = tape_kind_of(pass->problem) == STATES_ONLY;
    const int64_t count = states_only ? isobit_gpu_rows_at(pass, 0).count : pass->rows;
    move_job job = {one_step(count), heading == OUTWARD,
                    .rows = matrices_from(rows, states_only ? pass->carried : 0, 0)};
    TRY(move_hidden_and_cell(
        pass, job, &(isobit_state){taped_rows(pass, &tape->hidden, count), taped_rows(pass, &tape->cell, count)}));
    for (int preact = 0; preact < pass->spec->preacts && !states_only; preact++) {
        job.rows = preacts_of(pass, rows, preact);
        const isobit_tensor taped = taped_rows(pass, &tape->preacts[preact], count);
        job.saturates = taped.type == ISOBIT_F16 && heading == OUTWARD;
        TRY(move_tensor(pass, job, &taped, pass->spec->units));
    }
    return ISOBIT_OK;
}

isobit_status isobit_gpu_move_tape(const layer_pass *pass, way heading) {
    for (int direction = 0; direction < pass->directions; direction++)
        TRY(move_one_tape(pass, heading, &pass->problem->tape[direction], one_direction(pass->values, direction)));
    return ISOBIT_OK;
}

isobit_status isobit_gpu_copy_rows(const layer_pass *pass, matrices from, matrices to, int64_t count, int64_t columns) {
    move_job job = rows_job(to, count, columns);
    job.both = pass->directions == 2;
    job.data = from.data;
    job.direction_pitch = from.direction_pitch;
    job.sequences = evenly(from.pitch);
    job.pitch = sizeof(float);
    return isobit_gpu_move(pass->plan, &job);
}

isobit_status isobit_gpu_copy_state(const layer_pass *pass, matrices rows, int from, int to) {
    const row_layout *at = &pass->at;
    return isobit_gpu_copy_rows(pass, matrices_from(rows, from, at->hidden), matrices_from(rows, to, at->hidden),
                                isobit_gpu_rows_at(pass, 0).count, at->inner - at->hidden);
}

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

static move_job span_job(const layer_pass *pass, way heading, int direction, bool shared, matrices rows) {
    move_job job = {pass->offsets,
                    heading == OUTWARD,
                    runs_reversed(pass->problem, direction),
                    .step_offsets = pass->step_offsets,
                    .rows = one_direction(rows, direction),
                    .count = pass->rows};
    if (job.outward && shared) job.added = written_by_other(pass, direction);
    return job;
}

isobit_status isobit_gpu_move_inputs(const layer_pass *pass, way heading, const isobit_tensor *x, matrices rows) {
    for (int direction = 0; direction < pass->directions; direction++) {
        move_job job = span_job(pass, heading, direction, pass->directions == 2, rows);
        job.flushes = heading == INWARD;
        TRY(move_tensor(pass, job, x, pass->spec->inputs));
    }
    return ISOBIT_OK;
}

isobit_status isobit_gpu_move_attention(const layer_pass *pass, way heading, const isobit_tensor *attention,
                                        matrices rows) {
    if (!is_given(attention)) return ISOBIT_OK;
    return move_tensor(pass, span_job(pass, heading, 0, false, part_of(rows, pass->at.attention)), attention, 1);
}

isobit_status isobit_gpu_move_outputs(const layer_pass *pass, way heading, matrices rows) {
    const bool summed = pass->problem->direction == ISOBIT_BOTH_SUMMED;
    for (int direction = 0; direction < pass->directions; direction++) {
        const move_job job = span_job(pass, heading, direction, summed, rows);
        isobit_tensor half;
        TRY(move_tensor(pass, job, output_of(pass->problem, direction, &half), pass->spec->outputs));
    }
    return ISOBIT_OK;
}

static isobit_status move_hidden_and_cell(const layer_pass *pass, move_job job, const isobit_state *state) {
    const matrices rows = job.rows;
    job.rows = part_of(rows, pass->at.hidden);
    TRY(move_tensor(pass, job, &state->hidden, pass->spec->outputs));
    job.rows = part_of(rows, pass->at.cell);
    return HAS_CELL_STATE(pass->spec->cell) ? move_tensor(pass, job, &state->cell, pass->spec->units) : ISOBIT_OK;
}

static isobit_status move_carried(const layer_pass *pass, way heading, const isobit_state *state, int64_t plane,
                                  matrices rows) {
    move_job job = {one_step(pass->offsets.batch), heading == OUTWARD, .rows = matrices_from(rows, pass->carried, 0)};
    job.offsets.places = pass->offsets.places;
    job.flushes = heading == INWARD && !pass->backward;
    const range one = {plane, 1};
    return move_hidden_and_cell(pass, job,
                                &(isobit_state){slice_of(&state->hidden, 0, one), slice_of(&state->cell, 0, one)});
}

isobit_status isobit_gpu_move_state(const layer_pass *pass, way heading, const isobit_state *state, matrices rows) {
    for (int direction = 0; direction < pass->directions; direction++)
        TRY(move_carried(pass, heading, state, pass->problem->first_plane + direction, one_direction(rows, direction)));
    return ISOBIT_OK;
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
    for (int direction = 0; direction < pass->directions; direction++) {
        move_job job = rows_job(one_direction(to, direction), count, columns);
        job.data = one_direction(from, direction).data;
        job.sequences = evenly(from.pitch);
        job.pitch = sizeof(float);
        TRY(isobit_gpu_move(pass->plan, &job));
    }
    return ISOBIT_OK;
}

isobit_status isobit_gpu_copy_state(const layer_pass *pass, matrices rows, int from, int to) {
    const row_layout *at = &pass->at;
    return isobit_gpu_copy_rows(pass, matrices_from(rows, from, at->hidden), matrices_from(rows, to, at->hidden),
                                isobit_gpu_rows_at(pass, 0).count, at->inner - at->hidden);
}

#include "gpu/recurrent/pass.h"

#include <stdlib.h>

// A span is large enough for its GEMMs and launches to be efficient, and small enough to stay in a large cache.
// Persistent kernels fetch their rows well ahead, and load the weights for each span, so they prefer longer ones.
enum { SPAN_FLOATS = 1 << 23, SPAN_ROWS = 1 << 13, LONG_SPAN_FLOATS = 1 << 26, LONG_SPAN_ROWS = 1 << 17 };

_Static_assert((int)TAPE_PADDING == PADDING, "the persistent path takes a tape as padded rows");

static row_layout lay_out_row(const layer_spec *spec, bool training) {
    const int width = padded(spec->units), outputs = padded(spec->outputs);
    row_layout at = {.x = 0, .preacts = padded(spec->inputs)};
    at.hidden = at.preacts + (training ? gradient_preacts(spec) : spec->preacts) * width;
    at.cell = at.hidden + outputs;
    at.inner = at.cell + (HAS_CELL_STATE(spec->cell) ? width : 0);
    at.output = at.inner + (has_inner(spec) ? width : 0);
    at.attention = at.output + outputs;
    at.ones = at.attention + (spec->rules[0].attends ? PADDING : 0);
    at.end = at.ones + (training ? PADDING : 0);
    return at;
}

// Each span reads the weights, and their gradients, once more. A tape without preacts must be read in the spans that it
// was written in, by either path, so its spans have a length between those that the two paths prefer.
static int64_t wanted_rows(const layer_problem *problem, const row_layout *at, bool persistent) {
    const bool states_only = tape_kind_of(problem) == STATES_ONLY;
    if (persistent && !states_only) return iclamp(LONG_SPAN_FLOATS / at->end, 1, LONG_SPAN_ROWS);
    const layer_spec *spec = problem->spec;
    const int64_t weights = spec->gates * spec->units * (spec->inputs + spec->outputs);
    const int64_t longer = states_only ? 4 : 1;
    const int64_t rows = iclamp(imax(longer * SPAN_FLOATS, 2 * weights) / at->end, 1, SPAN_ROWS);
    return states_only ? imax(rows, CHECKPOINT_STEPS * problem->batch) : rows;
}

static void take_rows(layer_pass *pass, bool persistent) {
    const gpu_driver *driver = pass->plan->driver;
    const isobit_type precision = pass->spec->precision;
    const int64_t batch = pass->problem->batch;
    pass->carried = persistent ? 0 : pass->room;
    pass->values = take_rows_of(pass, ISOBIT_F32, pass->carried + batch, pass->at.end);
    if (pass->backward) pass->gradients = take_rows_of(pass, ISOBIT_F32, pass->carried + batch, pass->at.end);
    if (!driver->plan_vendor_gemm) return;
    pass->workspace = TAKE(&pass->plan->scratch, char, driver->gemm_workspace_bytes);
    if (!persistent && isobit_type_size(precision) == 2)
        pass->narrowed = take_rows_of(pass, precision, pass->room, pass->at.end);
}

// Among the problem's steps, which may be a chunk of those that the lengths count.
static int64_t length_of(const layer_pass *pass, int64_t sequence) {
    return iclamp(pass->problem->lengths[sequence] - pass->problem->first_step, 0, pass->offsets.all_steps);
}

static int64_t rows_before(const layer_pass *pass, int64_t step) {
    if (!pass->problem->lengths) return step * pass->offsets.batch;
    int64_t rows = 0;
    for (int sequence = 0; sequence < pass->offsets.batch; sequence++) rows += imin(length_of(pass, sequence), step);
    return rows;
}

// The span that has this step. Padded sequences are cut every so many steps. Packed ones are cut every so many rows,
// with room left for the last step to run over, so their spans grow longer as the sequences end.
static int64_t span_of(const layer_pass *pass, int64_t step) {
    const int batch = pass->offsets.batch;
    return pass->problem->packed_sequences ? rows_before(pass, step) / (pass->room - batch)
                                           : step / (pass->room / batch);
}

isobit_status isobit_gpu_lay_out_pass(gpu_plan *plan, const layer_problem *problem, bool backward, bool persistent,
                                      layer_pass *pass) {
    const int64_t batch = problem->batch;
    const int directions = direction_count(problem->direction);
    const row_layout at = lay_out_row(problem->spec, problem->tape);
    const int64_t wanted = wanted_rows(problem, &at, persistent);
    int64_t room = imax(block_capacity(row_count(problem), batch, wanted), imin(problem->chunk_rows, wanted));
    if (problem->packed_sequences) {
        room += batch; // See span_of.
        TRY(check_count(row_count(problem)));
    }
    TRY(check_count(mul_sat(room + batch, directions)));

    *pass = (layer_pass){plan, problem, problem->spec, backward, directions, .at = at, .room = (int)room};
    isobit_gpu_open_layer(problem->spec, problem->weights[0], problem->weights[directions - 1] - problem->weights[0],
                          &pass->layer);
    take_rows(pass, persistent);
    pass->offsets = (sequence_offsets){.all_steps = problem->steps, .batch = (int)batch};
    pass->spans = batch && problem->steps ? span_of(pass, problem->steps - 1) + 1 : 0;
    if (!problem->lengths) return ISOBIT_OK;
    pass->offsets.lengths = TAKE(&plan->scratch, int64_t, batch);
    pass->offsets.starts = TAKE(&plan->scratch, int, room + 1);
    if (problem->packed_sequences) {
        pass->step_offsets = TAKE(&plan->scratch, int, problem->steps + 1);
    } else {
        pass->offsets.places = TAKE(&plan->scratch, int, batch);
    }
    return ISOBIT_OK;
}

static isobit_status fill_offsets(gpu_plan *plan, sequence_offsets offsets) {
    const offsets_job job = {offsets};
    return ADD_LAUNCH(plan, RECURRENT_OFFSETS, untyped, div_up(offsets.steps + 1, plan->threads), &job);
}

typedef struct ranked_sequence {
    int64_t length;
    int index;
    int place; // That of the sequence whose index is this entry's place.
} ranked_sequence;

// Ties go by index, so that every sum over the batch has a fixed order.
static int longer_first(const void *left, const void *right) {
    const ranked_sequence *a = left, *b = right;
    return a->length != b->length ? (a->length < b->length) - (a->length > b->length) : a->index - b->index;
}

static isobit_status send_lengths(const layer_pass *pass, ranked_sequence *ranked) {
    const sequence_offsets *offsets = &pass->offsets;
    for (int i = 0; i < offsets->batch; i++) ranked[i] = (ranked_sequence){length_of(pass, i), i, 0};
    qsort(ranked, (size_t)offsets->batch, sizeof *ranked, longer_first);
    for (int place = 0; place < offsets->batch; place++) ranked[ranked[place].index].place = place;
    for (int64_t index = 0; index < div_up(offsets->batch, LENGTHS_AT_ONCE); index++) {
        const range some = block_of(offsets->batch, LENGTHS_AT_ONCE, index);
        lengths_job job = {offsets->lengths + some.first, offsets->places ? offsets->places + some.first : NULL,
                           .count = (int)some.count};
        for (int i = 0; i < job.count; i++) {
            job.lengths[i] = length_of(pass, some.first + i);
            job.places[i] = ranked[some.first + i].place;
        }
        TRY(ADD_LAUNCH(pass->plan, RECURRENT_LENGTHS, untyped, div_up(job.count, pass->plan->threads), &job));
    }
    return ISOBIT_OK;
}

isobit_status isobit_gpu_begin_pass(layer_pass *pass) {
    if (!pass->problem->lengths || !pass->offsets.batch) return ISOBIT_OK;
    ranked_sequence *ranked = malloc((size_t)pass->offsets.batch * sizeof *ranked);
    const isobit_status status =
        ranked ? send_lengths(pass, ranked) : FAIL(ISOBIT_OUT_OF_MEMORY, "out of memory for a plan");
    free(ranked);
    if (status != ISOBIT_OK || !pass->problem->packed_sequences) return status;
    // Packed sequences have the rows of one span over all the steps.
    sequence_offsets whole = pass->offsets;
    whole.steps = (int)whole.all_steps;
    whole.starts = pass->step_offsets;
    return fill_offsets(pass->plan, whole);
}

static int start_of(const layer_pass *pass, int step) {
    return (int)(rows_before(pass, pass->offsets.first_step + iclamp(step, 0, pass->offsets.steps)) -
                 pass->earlier_rows);
}

range isobit_gpu_rows_at(const layer_pass *pass, int step) {
    const int first = start_of(pass, step);
    return (range){first, start_of(pass, step + 1) - first};
}

range isobit_gpu_steps_like(const layer_pass *pass, int step) {
    if (step < 0) return (range){step, 1};
    int64_t first = 0, end = pass->offsets.steps;
    for (int sequence = 0; pass->problem->lengths && sequence < pass->offsets.batch; sequence++) {
        const int64_t ended = length_of(pass, sequence) - pass->offsets.first_step; // The first step that it lacks.
        if (ended <= step) first = imax(first, ended);
        if (ended > step) end = imin(end, ended);
    }
    return (range){first, end - first};
}

// The first step of a span, or the count of steps if there is no such span.
static int64_t span_start(const layer_pass *pass, int64_t index) {
    int64_t low = 0, high = pass->offsets.all_steps;
    while (low < high) {
        const int64_t middle = (low + high) / 2;
        if (span_of(pass, middle) < index) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

isobit_status isobit_gpu_begin_span(layer_pass *pass, int64_t index) {
    pass->offsets.first_step = span_start(pass, index);
    pass->offsets.steps = (int)(span_start(pass, index + 1) - pass->offsets.first_step);
    pass->earlier_rows = rows_before(pass, pass->offsets.first_step);
    pass->rows = start_of(pass, pass->offsets.steps);
    return pass->problem->lengths ? fill_offsets(pass->plan, pass->offsets) : ISOBIT_OK;
}

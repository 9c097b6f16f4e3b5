#include "gpu/recurrent/pass.h"

// A span is large enough for its products and launches to be efficient, and small enough to stay in a large cache.
// Resident kernels fetch their rows well ahead, and load the weights for each span, so they prefer longer ones.
enum { SPAN_FLOATS = 1 << 23, SPAN_ROWS = 1 << 13, LONG_SPAN_FLOATS = 1 << 27, LONG_SPAN_ROWS = 1 << 17 };

_Static_assert((int)TAPE_PADDING == PADDING, "the resident path takes a tape as padded rows");

static row_layout lay_out_row(const layer_spec *spec, bool training) {
    const int width = padded(spec->units), outputs = padded(spec->outputs);
    row_layout at = {.x = 0, .slots = padded(spec->inputs)};
    at.hidden = at.slots + (training ? gradient_slots(spec) : spec->slots) * width;
    at.cell = at.hidden + outputs;
    at.inner = at.cell + (HAS_CELL_STATE(spec->cell) ? width : 0);
    at.output = at.inner + (has_inner(spec) ? width : 0);
    at.ones = at.output + outputs;
    at.end = at.ones + (training ? PADDING : 0);
    return at;
}

// Each span goes through the weights, and their gradients, once more. A tape without slots is read in the spans that it
// was written in, whichever path did that, so those are in between.
static int64_t wanted_rows(const layer_problem *problem, const row_layout *at, bool resident) {
    const bool states_only = tape_kind_of(problem) == STATES_ONLY;
    if (resident && !states_only) return clamped(LONG_SPAN_FLOATS / at->end, 1, LONG_SPAN_ROWS);
    const layer_spec *spec = problem->spec;
    const int64_t weights = spec->gates * spec->units * (spec->inputs + spec->outputs);
    const int64_t longer = states_only ? 4 : 1;
    return clamped(larger(longer * SPAN_FLOATS, 2 * weights) / at->end, 1, SPAN_ROWS);
}

static void take_rows(layer_pass *pass, bool resident) {
    const gpu_driver *driver = pass->queue->driver;
    const isobit_type precision = pass->spec->precision;
    const int64_t batch = pass->problem->x->shape[1];
    pass->carried = resident ? 0 : pass->room;
    pass->values = take_rows_of(pass, ISOBIT_F32, pass->carried + batch, pass->at.end);
    if (pass->backward) pass->gradients = take_rows_of(pass, ISOBIT_F32, pass->carried + batch, pass->at.end);
    if (!driver->multiply) return;
    pass->workspace = TAKE(&pass->queue->scratch, char, driver->workspace_bytes);
    if (!resident && isobit_type_size(precision) == 2)
        pass->narrowed = take_rows_of(pass, precision, pass->room, pass->at.end);
}

isobit_status isobit_gpu_plan_pass(gpu_queue *queue, const layer_problem *problem, bool backward, bool resident,
                                   layer_pass *pass) {
    const int64_t steps = problem->x->shape[0], batch = problem->x->shape[1];
    const int directions = direction_count(problem->direction);
    const row_layout at = lay_out_row(problem->spec, problem->tape);
    const int64_t wanted = wanted_rows(problem, &at, resident);
    const int64_t room = larger(block_room(steps, batch, wanted), smaller(problem->chunk_rows, wanted));
    TRY(check_count(times(room + batch, directions)));

    *pass = (layer_pass){queue, problem, problem->spec, backward, directions, .at = at, .room = (int)room};
    isobit_gpu_open_layer(problem->spec, problem->packed[0], problem->packed[directions - 1] - problem->packed[0],
                          &pass->layer);
    take_rows(pass, resident);
    pass->span_steps = batch ? (int)(room / batch) : 1;
    pass->spans = batch ? divide_up(steps, pass->span_steps) : 0;
    pass->when = (timetable){.all_steps = steps, .batch = (int)batch};
    if (!problem->lengths) return ISOBIT_OK;
    pass->when.lengths = TAKE(&queue->scratch, int64_t, batch);
    pass->when.places = TAKE(&queue->scratch, int, batch);
    pass->when.starts = TAKE(&queue->scratch, int, room + 1);
    return ISOBIT_OK;
}

// Among the problem's steps, which may be a chunk of those that the lengths count.
static int64_t length_of(const layer_pass *pass, int64_t sequence) {
    return clamped(pass->problem->lengths[sequence] - pass->problem->first_step, 0, pass->when.all_steps);
}

static isobit_status fill_timetable(const layer_pass *pass, bool placing) {
    const int64_t threads = placing ? pass->when.batch : pass->when.steps + 1;
    return launch(pass->queue, RECURRENT_TIMETABLE, untyped, divide_up(threads, pass->queue->threads),
                  &(timetable_job){pass->when, placing});
}

isobit_status isobit_gpu_begin_pass(layer_pass *pass) {
    if (!pass->problem->lengths) return ISOBIT_OK;
    for (int64_t index = 0; index < divide_up(pass->when.batch, LENGTHS_AT_ONCE); index++) {
        const range some = piece_of(pass->when.batch, LENGTHS_AT_ONCE, index);
        lengths_job job = {pass->when.lengths + some.first, .count = (int)some.count};
        for (int i = 0; i < job.count; i++) job.lengths[i] = length_of(pass, some.first + i);
        TRY(launch(pass->queue, RECURRENT_LENGTHS, untyped, divide_up(job.count, pass->queue->threads), &job));
    }
    return fill_timetable(pass, true);
}

static int64_t rows_before(const layer_pass *pass, int64_t step) {
    if (!pass->problem->lengths) return step * pass->when.batch;
    int64_t rows = 0;
    for (int sequence = 0; sequence < pass->when.batch; sequence++) rows += smaller(length_of(pass, sequence), step);
    return rows;
}

static int start_of(const layer_pass *pass, int step) {
    return (int)(rows_before(pass, pass->when.first_step + clamped(step, 0, pass->when.steps)) - pass->earlier_rows);
}

range isobit_gpu_rows_at(const layer_pass *pass, int step) {
    const int first = start_of(pass, step);
    return (range){first, start_of(pass, step + 1) - first};
}

isobit_status isobit_gpu_begin_span(layer_pass *pass, int64_t index) {
    const range steps = piece_of(pass->when.all_steps, pass->span_steps, index);
    pass->when.first_step = steps.first;
    pass->when.steps = (int)steps.count;
    pass->earlier_rows = rows_before(pass, steps.first);
    pass->rows = start_of(pass, pass->when.steps);
    return pass->problem->lengths ? fill_timetable(pass, false) : ISOBIT_OK;
}

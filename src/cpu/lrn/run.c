// Local response normalisation, forward and backward, one box after another.
#include "core/backend.h"
#include "core/threads.h"
#include "cpu/elements.h"
#include "cpu/kernels/lrn.h"
#include "cpu/lrn/plan.h"
#include "formulas/order.h"

// Part of the tensor, and where it starts in a box's copy.
typedef struct region {
    range along[DIMENSIONS];
    int64_t start;
} region;

typedef struct workspace {
    const lrn_plan *plan;
    const cpu_kernels *kernels;
    float *copies[2], *scaled_dy, *temporary[2]; // The copies are of x and dy.
    const float *x, *dy;                         // The copies, or the tensors themselves.
    int64_t first;                               // Along one long row, the element at the copy's start.
    region filled; // What the last box's copy covered. Everything else in the copies is zero.
    range valid;   // The elements of the copy whose windows have stayed inside it so far.
    lrn_rows rows;
} workspace;

static void lay_out(const lrn_plan *plan, arena *memory, workspace *space) {
    const int64_t elements = plan->copy_elements + LRN_OVERHANG;
    const int64_t in_backward = plan->problem->backward ? elements : 0;
    space->copies[LRN_X] = TAKE(memory, float, elements);
    space->copies[LRN_DY] = TAKE(memory, float, in_backward);
    space->scaled_dy = TAKE(memory, float, in_backward);
    space->temporary[0] = TAKE(memory, float, plan->period ? in_backward : elements);
    space->temporary[1] = TAKE(memory, float, plan->period ? 0 : elements);
    // The overhang is computed along with the rest, and stale bytes there could be slow subnormals.
    if (memory->memory) memset(memory->memory, 0, (size_t)memory->used);
}

static region box_region(const lrn_plan *plan, int64_t box, bool with_halo) {
    region part = {.start = 0};
    for (int index = COLUMN; index >= 0; index--) {
        const dimension *d = &plan->dimensions[index];
        const range own = block_of(d->extent, d->box, d->boxes > 1 ? box % d->boxes : 0);
        const int64_t before = with_halo ? imin(d->halo_before, own.first) : 0;
        const int64_t after = with_halo ? imin(d->halo_after, d->extent - own.first - own.count) : 0;
        part.along[index] = (range){own.first - before, before + own.count + after};
        part.start += (d->halo_before - before) * d->stride;
        if (d->boxes > 1) box /= d->boxes;
    }
    return part;
}

// The rows and columns of a region, at one index of its other dimensions.
typedef struct sheet {
    element_rows tensor;
    int64_t start;
} sheet;

static int64_t sheet_count(const region *part) {
    int64_t count = 1;
    for (int index = 0; index < ROW; index++) count *= part->along[index].count;
    return count;
}

static sheet sheet_of(const lrn_plan *plan, lrn_operand name, const region *part, int64_t number) {
    const lrn_problem *p = plan->problem;
    const isobit_tensor *tensor = name == LRN_RESULT ? p->result : name == LRN_DY && p->backward ? p->dy : p->x;
    const dimension *d = plan->dimensions;
    const int64_t pitch = d[COLUMN].extent > 1 ? d[COLUMN].pitch[name] : isobit_type_size(tensor->type);
    sheet found = {{{origin_of(tensor), tensor->type, pitch}, d[ROW].pitch[name]}, part->start};
    for (int index = COLUMN; index >= 0; index--) {
        const int64_t count = part->along[index].count, own = number > 0 && index < ROW ? number % count : 0;
        found.tensor.first.data += (part->along[index].first + own) * d[index].pitch[name];
        found.start += own * d[index].stride;
        if (number > 0 && index < ROW) number /= count;
    }
    return found;
}

static void copy_in(const workspace *space, lrn_operand name, const region *part, float *copy) {
    for (int64_t number = 0; number < sheet_count(part); number++) {
        const sheet from = sheet_of(space->plan, name, part, number);
        isobit_move_rows(space->kernels, float_rows(copy + from.start, space->rows.stride), from.tensor,
                         part->along[ROW].count, part->along[COLUMN].count);
    }
}

// Zeroes the channels that pad the last block, if the region has it: in a copy, or else in the result.
static void clear_padding(const workspace *space, region part, float *copy) {
    const lrn_problem *p = space->plan->problem;
    const int64_t padding = -p->channels & (p->block - 1);
    if (!padding) return;
    int index = 0;
    while (!space->plan->dimensions[index].counts_blocks) index++;
    const dimension *blocks = &space->plan->dimensions[index];
    if (part.along[index].first + part.along[index].count < blocks->extent) return;
    part.start += (part.along[index].count - 1) * blocks->stride;
    part.along[index] = (range){blocks->extent - 1, 1};
    for (int64_t number = 0; number < sheet_count(&part); number++) {
        const sheet found = sheet_of(space->plan, LRN_RESULT, &part, number);
        const element_rows rows = copy ? float_rows(copy + found.start, space->rows.stride) : found.tensor;
        for (int64_t row = 0; row < part.along[ROW].count; row++) {
            const element_rows lanes = {run_from(row_run(rows, row), p->block - padding), p->block * rows.first.pitch};
            isobit_clear_rows(space->kernels, lanes, part.along[COLUMN].count / p->block, padding);
        }
    }
}

// NULL unless the box's copy, with its overhang, would be the same as a part of the tensor.
static const float *in_place(const workspace *space, const isobit_tensor *tensor) {
    const lrn_plan *plan = space->plan;
    const bool is_inside =
        space->first >= 0 && space->first + plan->copy_elements + LRN_OVERHANG <= plan->dimensions[COLUMN].extent;
    if (!plan->period || !is_inside || !is_aligned_f32(tensor->type, origin_of(tensor))) return NULL;
    return (const float *)origin_of(tensor) + space->first;
}

static void load_box(workspace *space, int64_t box) {
    const lrn_plan *plan = space->plan;
    const lrn_problem *p = plan->problem;
    const region part = box_region(plan, box, true);
    space->first = part.along[COLUMN].first - part.start;
    space->valid = (range){0, plan->copy_elements};
    space->x = in_place(space, p->x);
    space->dy = p->backward ? in_place(space, p->dy) : space->x;
    if (space->x && space->dy) return;

    // The scratch starts as zeros.
    bool same_shape = part.start == space->filled.start;
    for (int index = 0; index < DIMENSIONS; index++)
        same_shape &= part.along[index].count == space->filled.along[index].count;
    for (lrn_operand name = LRN_X; name <= (p->backward ? LRN_DY : LRN_X); name++) {
        if (!same_shape && space->filled.along[COLUMN].count)
            memset(space->copies[name], 0, (size_t)plan->copy_elements * sizeof(float));
        copy_in(space, name, &part, space->copies[name]);
        clear_padding(space, part, space->copies[name]);
    }
    space->filled = part;
    space->x = space->copies[LRN_X];
    space->dy = space->copies[LRN_DY];
}

static float *other_temporary(const workspace *space, const float *taken) {
    return space->temporary[taken == space->temporary[0]];
}

static void take_taps_across_blocks(const lrn_problem *p, bool squared, lrn_window *window) {
    const int64_t before = reach_of(p, 1, p->before), after = reach_of(p, 1, p->after);
    window->first = 0;
    window->taps = before + 1 + after;
    window->block = p->block;
    window->channels_back = squared ? before : after;
}

// Sums along each of the window's dimensions in turn, over the copy as one long row, and leaves the last to the step
// that needs it. What that gives in the halo's far reaches is never used. Ratios are summed over the mirrored
// window, whose elements are those that have i in theirs.
static lrn_window sum_windows(workspace *space, const float *source, bool squared) {
    const lrn_plan *plan = space->plan;
    for (int index = 0; index < plan->window_count; index++) {
        const dimension *d = &plan->dimensions[plan->windows[index]];
        const int64_t stride = d->stride * plan->tap_step, reach = (squared ? d->before : d->after) * stride;
        lrn_window window = {source,
                             -reach,
                             stride,
                             d->before + 1 + d->after,
                             squared && index == 0,
                             (int32_t)plan->period,
                             .reach = plan->period ? (int32_t)reach : 0};
        if (d->counts_blocks) take_taps_across_blocks(plan->problem, squared, &window);
        space->valid.first += reach;
        space->valid.count -= (d->before + d->after) * stride;
        if (index == plan->window_count - 1 && window.taps <= LRN_CHAIN) return window;
        float *sums = other_temporary(space, source);
        window.first += space->valid.first;
        space->kernels->lrn->sum(window, sums + space->valid.first, space->valid.count);
        source = sums;
    }
    return (lrn_window){source, .taps = 1};
}

static void set_rows(workspace *space, lrn_window window, int64_t start) {
    window.first += start;
    if (window.period)
        window.phase = (int32_t)((space->first + start + (int64_t)LRN_CHAIN * window.period) % window.period);
    space->rows.window = window;
    space->rows.x = space->x + start;
    if (!space->plan->problem->backward) return;
    space->rows.dy = space->dy + start;
    space->rows.scaled_dy = space->scaled_dy + start;
}

static const float *find_ratios(workspace *space, lrn_window squares, const prefetch_rows next[2]) {
    float *ratios = other_temporary(space, squares.source);
    set_rows(space, squares, space->valid.first);
    space->rows.rows = 1;
    space->rows.columns = space->valid.count;
    space->rows.result = (matrix){(char *)(ratios + space->valid.first), 0};
    space->kernels->lrn->ratio(&space->rows, next);
    return ratios;
}

static prefetch_rows prefetch_rows_of(const lrn_plan *plan, lrn_operand name, const region *part) {
    const element_rows rows = sheet_of(plan, name, part, 0).tensor;
    const int64_t size = isobit_type_size(rows.first.type);
    return (prefetch_rows){{rows.first.data, rows.pitch}, part->along[COLUMN].count * size, size};
}

static void write_box(workspace *space, lrn_kernel kernel, lrn_window window, const region *part,
                      const prefetch_rows next[2]) {
    float *spare = other_temporary(space, window.source);
    lrn_rows *rows = &space->rows;
    const int64_t height = part->along[ROW].count, width = part->along[COLUMN].count;
    for (int64_t number = 0; number < sheet_count(part); number++) {
        const sheet to = sheet_of(space->plan, LRN_RESULT, part, number);
        const element_rows written = is_dense(to.tensor.first) ? to.tensor : float_rows(spare, width);
        const bool has_gaps = rows->stride != width || written.pitch != width * written.first.pitch;
        set_rows(space, window, to.start);
        rows->rows = has_gaps ? height : 1;
        rows->columns = has_gaps ? width : width * height;
        rows->result = (matrix){written.first.data, written.pitch};
        rows->result_type = written.first.type;
        rows->stream = is_streamed(space->plan->problem->result) && is_dense(to.tensor.first) &&
                       rows->columns % STRIP == 0 && suits_streaming(rows->result);
        kernel(rows, next);
        if (!is_dense(to.tensor.first)) isobit_move_rows(space->kernels, to.tensor, written, height, width);
    }
    clear_padding(space, *part, NULL);
}

static void run_box(workspace *space, int64_t box) {
    const lrn_plan *plan = space->plan;
    const lrn_kernels *kernels = space->kernels->lrn;
    const region part = box_region(plan, box, false), next = box_region(plan, box + 1, true);
    const region next_part = box_region(plan, box + 1, false);
    const prefetch_rows x = prefetch_rows_of(plan, LRN_X, &next), dy = prefetch_rows_of(plan, LRN_DY, &next);
    const prefetch_rows result = prefetch_rows_of(plan, LRN_RESULT, &next_part);
    load_box(space, box);
    const lrn_window squares = sum_windows(space, space->x, true);
    if (!plan->problem->backward) {
        write_box(space, kernels->forward, squares, &part, (prefetch_rows[]){x, result});
        return;
    }
    const float *ratios = find_ratios(space, squares, (prefetch_rows[]){x, x});
    write_box(space, kernels->gradient, sum_windows(space, ratios, false), &part, (prefetch_rows[]){dy, result});
}

typedef struct lrn_job {
    const lrn_plan *plan;
    char *scratch;
} lrn_job;

static void lrn_task(void *work, int task) {
    const lrn_job *job = work;
    const lrn_plan *plan = job->plan;
    const lrn_problem *p = plan->problem;
    double scale = p->alpha;
    for (int axes = POPCOUNT(p->window_axes); axes > 0; axes--) scale /= (double)p->divisor_side;

    workspace space = {plan, kernels_of(plan->context),
                       .rows = {(float)scale, (float)p->beta, (float)p->k, .stride = plan->dimensions[ROW].stride}};
    lay_out(plan, &(arena){job->scratch + task * plan->task_bytes, 0}, &space);
    const range boxes = split_evenly(plan->boxes, plan->tasks, task);
    for (int64_t box = boxes.first; box < boxes.first + boxes.count; box++) run_box(&space, box);
}

static isobit_status plan_lrn(isobit_plan *plan) {
    lrn_plan *own = plan->state;
    arena sizing = {0};
    isobit_choose_lrn_blocking(plan->context, plan->problem, own);
    lay_out(own, &sizing, &(workspace){0});
    own->task_bytes = sizing.used;
    plan->scratch_bytes = mul_sat(own->task_bytes, own->tasks);
    return ISOBIT_OK;
}

static isobit_status run_lrn(const isobit_plan *plan, char *scratch) {
    const lrn_plan *own = plan->state;
    isobit_run_tasks(plan->context, own->tasks, lrn_task, &(lrn_job){own, scratch});
    return ISOBIT_OK;
}

const routine isobit_cpu_lrn = {&isobit_lrn_operation, sizeof(lrn_plan), plan_lrn, .run = run_lrn};

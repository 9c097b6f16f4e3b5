// Local response normalisation on a GPU.
//
// A short window along one axis is done in one launch, a segment to each thread. Any other takes a pass for each of its
// axes, with the sums so far in scratch.
#include "gpu/blocked.h"
#include "gpu/routines.h"
#include "gpu/views.h"

static lrn_window window_along(const lrn_problem *p, int axis) {
    const int64_t extent = p->x->shape[axis], reach = has_axis(p->window_axes, axis) ? extent - 1 : 0;
    double scale = p->alpha;
    for (int i = 0; i < POPCOUNT(p->window_axes); i++) scale /= (double)p->divisor_side;
    return (lrn_window){extent,       imin(p->before, reach), imin(p->after, reach),
                        (float)scale, (float)p->beta,         (float)p->k};
}

static axis_set axes_after(int axis) { return ALL_AXES & ~axes_from(0, axis + 1); }

static bool suits_segments(const isobit_tensor *tensor, int axis) {
    return !tensor || (is_aligned(tensor) && iabs(pitch_of(tensor, axis)) <= INT32_MAX &&
                       is_even(tensor, axes_from(0, axis)) && is_even(tensor, axes_after(axis)));
}

static lrn_operand operand_of(const isobit_tensor *tensor, int axis) {
    if (!tensor) return (lrn_operand){0};
    return (lrn_operand){origin_of(tensor), pitch_along(tensor, axes_from(0, axis)),
                         pitch_along(tensor, axes_after(axis)), (int32_t)pitch_of(tensor, axis)};
}

static bool is_vectorisable(const lrn_operand *o, isobit_type type) {
    return !o->data || (o->pitch == size_of(type) &&
                        is_chunk_aligned((uintptr_t)o->data | (uint64_t)(o->outer_pitch | o->inner_pitch)));
}

// A long segment has the least halo. But a small tensor needs more threads, and threads that step through dense
// segments an element at a time each touch a cache line of their own.
static variant variant_for(const gpu_plan *plan, const lrn_segments_job *job, isobit_type type, bool backward) {
    enum { SMALL_ELEMENTS = 10, SHORT_EXTENT = 6 }; // The first is for each thread of one block on each SM.
    const lrn_window *window = &job->window;
    const bool vectorised = window->extent % chunk_elements(type) == 0 && is_vectorisable(&job->x, type) &&
                            is_vectorisable(&job->dy, type) && is_vectorisable(&job->result, type);
    const bool is_small = job->positions * window->extent <= (int64_t)plan->sm_count * plan->threads * SMALL_ELEMENTS;
    const bool is_short = is_small || window->extent <= SHORT_EXTENT || (job->window_innermost && !vectorised);
    const bool reaches_far = imax(window->before, window->after) > LRN_SHORT_REACH;
    return (variant){type, vectorised && !is_short,
                     .form = backward * LRN_BACKWARD | reaches_far * LRN_REACHES_FAR | is_short * LRN_SHORT};
}

static isobit_status by_segments(gpu_plan *plan, const lrn_problem *p, int axis, lrn_window window) {
    lrn_segments_job job = {
        .window = window,
        .positions = element_count(p->x) / window.extent,
        .inner_positions = extent_of(p->x, axes_after(axis)),
        .window_innermost = iabs(pitch_of(p->x, axis)) == size_of(p->x->type),
        .x = operand_of(p->x, axis),
        .dy = operand_of(p->dy, axis),
        .result = operand_of(p->result, axis),
    };
    const variant v = variant_for(plan, &job, p->x->type, p->backward);
    const int64_t segments = div_up(window.extent, lrn_segment(v.form));
    TRY(check_count(segments));
    job.segments = (uint32_t)segments;
    const int64_t blocks = job.window_innermost ? div_up(job.positions * segments, plan->threads)
                                                : div_up(job.positions, plan->threads) * segments;
    return ADD_LAUNCH(plan, LRN_SEGMENTS, v, blocks, &job);
}

// Every tensor here has its axes in x's order in memory.
typedef struct passes {
    gpu_plan *plan;
    const lrn_problem *problem;
    int order[ISOBIT_MAX_RANK];
    isobit_tensor x, dy, result, scaled_dy, sums[2];
    const isobit_tensor *source; // What the next pass sums.
} passes;

static isobit_tensor scratch_like(gpu_plan *plan, const isobit_tensor *model) {
    return isobit_dense(TAKE(&plan->scratch, float, element_count(model)), ISOBIT_F32, model->rank, model->shape);
}

// Those along which the window has several taps, or else any one.
static axis_set summed_axes(const lrn_problem *p) {
    axis_set axes = 0;
    for (int axis = 0; axis < p->x->rank; axis++)
        if (window_along(p, axis).before + window_along(p, axis).after > 0) axes |= axes_from(axis, 1);
    return axes ? axes : axes_from(0, 1);
}

// Sums the source over the whole window, an axis at a time, and ends with `last_step`.
static isobit_status sum_window(passes *all, lrn_step last_step) {
    axis_set remaining = summed_axes(all->problem);
    while (remaining) {
        const int axis = TRAILING_ZEROS(remaining);
        int place = 0;
        while (all->order[place] != axis) place++;
        remaining &= ~axes_from(axis, 1);
        const lrn_step step = remaining ? LRN_SUM : last_step;
        const isobit_tensor *spare = &all->sums[all->source == &all->sums[0]];
        const isobit_tensor *target = step == LRN_FORWARD || step == LRN_GRADIENT ? &all->result : spare;
        lrn_pass_job job = {
            .window = window_along(all->problem, axis),
            .step = step,
            .squared = all->source == &all->x,
            .elements = element_count(&all->x),
            .stride = extent_of(&all->x, ALL_AXES & ~axes_from(0, place + 1)),
            .source_pitch = pitch_of(all->source, place),
            .source = flat_tensor_of(all->source),
            .x = flat_tensor_of(&all->x),
            .dy = flat_tensor_of(if_given(&all->dy)),
            .scaled_dy = flat_tensor_of(if_given(&all->scaled_dy)),
            .result = flat_tensor_of(target),
        };
        if (last_step == LRN_GRADIENT) { // The windows that contain an element reach the opposite way from it.
            const lrn_window forward = job.window;
            job.window.before = forward.after;
            job.window.after = forward.before;
        }
        TRY(ADD_LAUNCH(all->plan, LRN_PASS, (variant){0}, div_up(job.elements, all->plan->threads), &job));
        all->source = target;
    }
    return ISOBIT_OK;
}

static isobit_status by_passes(gpu_plan *plan, const lrn_problem *p) {
    passes all = {.plan = plan, .problem = p, .source = &all.x};
    axes_in_memory_order(p->x, all.order);
    all.x = permuted(p->x, all.order);
    all.result = permuted(p->result, all.order);
    const int pass_count = POPCOUNT(summed_axes(p)) * (p->backward ? 2 : 1);
    for (int i = 0; i < imin(pass_count - 1, 2); i++) all.sums[i] = scratch_like(plan, &all.x);
    if (!p->backward) return sum_window(&all, LRN_FORWARD);

    all.dy = permuted(p->dy, all.order);
    all.scaled_dy = scratch_like(plan, &all.x);
    TRY(sum_window(&all, LRN_RATIO));
    return sum_window(&all, LRN_GRADIENT);
}

static isobit_status choose_kernel(gpu_plan *plan, const lrn_problem *p) {
    const int axis = p->window_axes ? TRAILING_ZEROS(p->window_axes) : 1;
    const lrn_window window = window_along(p, axis);
    const bool fits = POPCOUNT(p->window_axes) <= 1 && imax(window.before, window.after) <= LRN_LONG_REACH;
    const bool suits = suits_segments(p->x, axis) && suits_segments(p->dy, axis) && suits_segments(p->result, axis);
    return fits && suits ? by_segments(plan, p, axis, window) : by_passes(plan, p);
}

static isobit_status through_plain_copies(gpu_plan *plan, const lrn_problem *blocked) {
    const isobit_tensor x = isobit_gpu_take_plain(plan, blocked->x, blocked->channels);
    const isobit_tensor result = isobit_gpu_take_plain(plan, blocked->result, blocked->channels);
    const isobit_tensor dy =
        blocked->dy ? isobit_gpu_take_plain(plan, blocked->dy, blocked->channels) : (isobit_tensor){0};
    lrn_problem p = *blocked;
    p.x = &x;
    p.dy = if_given(&dy);
    p.result = &result;
    TRY(isobit_gpu_unblock(plan, blocked->x, &x));
    if (p.dy) TRY(isobit_gpu_unblock(plan, blocked->dy, &dy));
    TRY(choose_kernel(plan, &p));
    return isobit_gpu_block(plan, &result, blocked->result);
}

isobit_status isobit_gpu_plan_lrn(gpu_plan *plan, const lrn_problem *problem) {
    const isobit_tensor x = bound(plan, problem->x), dy = bound(plan, problem->dy),
                        result = bound(plan, problem->result);
    lrn_problem p = *problem;
    p.x = &x;
    p.dy = if_given(&dy);
    p.result = &result;
    return p.block > 1 ? through_plain_copies(plan, &p) : choose_kernel(plan, &p);
}

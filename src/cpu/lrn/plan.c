#include "cpu/lrn/plan.h"
#include "core/threads.h"
#include "cpu/kernels/lrn.h"
#include "formulas/order.h"

enum { BOX_ELEMENTS = 8192, MAX_COLUMNS = 256, LONG_ROW_COLUMNS = 4096, MAX_LONG_ROW_REACH = 256 };

static dimension describe(const lrn_problem *p, int axis) {
    dimension d = {p->x->shape[axis],
                   {pitch_of(p->x, axis), p->backward ? pitch_of(p->dy, axis) : 0, pitch_of(p->result, axis)},
                   .box = 1,
                   .counts_blocks = axis == 1 && p->block > 1};
    if (!has_axis(p->window_axes, axis)) return d;
    d.before = div_up(reach_of(p, axis, p->before), d.counts_blocks ? p->block : 1);
    d.after = div_up(reach_of(p, axis, p->after), d.counts_blocks ? p->block : 1);
    d.halo_before = p->backward ? d.before + d.after : d.before;
    d.halo_after = p->backward ? d.before + d.after : d.after;
    return d;
}

static int64_t halo_of(const dimension *d) { return d->halo_before + d->halo_after; }

static bool continues(const dimension *outer, const dimension *inner) {
    bool even = !halo_of(outer) && !halo_of(inner) && !outer->counts_blocks && !inner->counts_blocks;
    for (int name = 0; name < LRN_OPERANDS; name++) even &= outer->pitch[name] == inner->extent * inner->pitch[name];
    return even;
}

// Fills the dimensions from the innermost, merging neighbours that no window tells apart.
static void find_dimensions(lrn_plan *plan) {
    const lrn_problem *p = plan->problem;
    int order[ISOBIT_MAX_RANK], dimension_of[ISOBIT_MAX_RANK], next = DIMENSIONS;
    isobit_tensor outer = *p->x; // A block is innermost in the copy, wherever it is in x.
    outer.rank -= p->block > 1;
    order[p->x->rank - 1] = p->x->rank - 1;
    axes_in_memory_order(&outer, order);
    for (int d = 0; d < DIMENSIONS; d++) plan->dimensions[d] = (dimension){.extent = 1, .box = 1};
    for (int place = p->x->rank - 1; place >= 0; place--) {
        const dimension d = describe(p, order[place]);
        dimension_of[order[place]] = halo_of(&d) ? next - 1 : -1;
        if (next < DIMENSIONS && continues(&d, &plan->dimensions[next])) {
            plan->dimensions[next].extent *= d.extent;
        } else if (d.extent > 1 || d.counts_blocks) {
            plan->dimensions[--next] = d;
        }
    }
    plan->window_count = 0;
    for (int axis = 0; axis < p->x->rank; axis++)
        if (dimension_of[axis] >= 0) plan->windows[plan->window_count++] = dimension_of[axis];
    if (plan->window_count == 0) plan->windows[plan->window_count++] = COLUMN;
}

static void try_one_long_row(lrn_plan *plan) {
    const lrn_problem *p = plan->problem;
    const dimension window = plan->dimensions[plan->windows[0]];
    const int64_t size = isobit_type_size(p->x->type);
    int64_t elements = 1, step = 1;
    for (int index = COLUMN; index >= 0; elements *= plan->dimensions[index--].extent) {
        const dimension *d = &plan->dimensions[index];
        if (index == plan->windows[0]) step = elements;
        for (int name = 0; name < LRN_OPERANDS && d->extent > 1; name++)
            if (d->pitch[name] != elements * size && (name != LRN_DY || p->backward)) return;
    }
    const int64_t reach = window.before + window.after;
    if (plan->window_count > 1 || reach == 0 || reach >= LRN_CHAIN || reach * step > MAX_LONG_ROW_REACH ||
        window.extent * step > INT32_MAX / 2)
        return;
    for (int index = 0; index < COLUMN; index++) plan->dimensions[index] = (dimension){.extent = 1, .box = 1};
    plan->dimensions[COLUMN] = (dimension){elements,     {size, size, size},        window.before,
                                           window.after, window.halo_before * step, window.halo_after * step,
                                           .box = 1};
    plan->windows[0] = COLUMN;
    plan->tap_step = step;
    plan->period = window.extent * step;
}

// A box is at least as thick as its halo, which keeps the work for an element in proportion to the window.
static void size_boxes(lrn_plan *plan) {
    plan->boxes = plan->copy_elements = 1;
    for (int index = COLUMN; index >= 0; index--) {
        dimension *d = &plan->dimensions[index];
        const int64_t room =
            index == COLUMN ? (plan->period ? LONG_ROW_COLUMNS : MAX_COLUMNS) : BOX_ELEMENTS / plan->copy_elements;
        d->boxes = div_up(d->extent, imax(imax(room, 1), 2 * halo_of(d)));
        d->box = imin(round_up(div_up(d->extent, d->boxes), index == COLUMN ? LRN_OVERHANG : 1), d->extent);
        d->boxes = div_up(d->extent, d->box);
        d->stride = plan->copy_elements;
        plan->copy_elements = mul_sat(plan->copy_elements, d->box + halo_of(d));
        plan->boxes *= d->boxes;
    }
}

void isobit_choose_lrn_blocking(const isobit_context *context, const lrn_problem *problem, lrn_plan *plan) {
    plan->context = context;
    plan->problem = problem;
    plan->tap_step = 1;
    plan->period = 0;
    find_dimensions(plan);
    if (problem->block == 1) try_one_long_row(plan);
    size_boxes(plan);
    plan->tasks = (int)imin(tasks_for(context, element_count(problem->x), ELEMENTS_WORTH_A_THREAD / 2), plan->boxes);
}

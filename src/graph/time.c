#include "graph/time.h"
#include "graph/shapes.h"

time_axis isobit_find_time(graph *g, value x) {
    time_axis found = {-1, 1};
    if (!is_present(x) || !buffer_of(x)->time.frames || is_empty(x)) return found;
    const int64_t stride = buffer_of(x)->time.stride, frames = buffer_of(x)->time.frames, period = stride * frames;

    // Every other axis must stay within a frame, or step over whole sequences.
    int64_t lowest = x.offset / isobit_type_size(x.type) % period, highest = lowest;
    for (int axis = 0; axis < x.rank; axis++) {
        const int64_t step = x.strides[axis];
        if (x.shape[axis] == 1 || step % period == 0) continue;
        const bool is_time = found.axis < 0 && step > 0 && stride % step == 0 && x.shape[axis] % (period / step) == 0;
        if (is_time) found = (time_axis){axis, stride / step};
        *(step < 0 ? &lowest : &highest) += step * ((is_time ? found.repeats : x.shape[axis]) - 1);
    }
    if (found.axis < 0 || lowest < 0 || highest >= stride)
        CANNOT_STREAM(g, "it picks, reorders or regroups time steps");
    return found;
}

void isobit_set_time(value x, int axis, int64_t delay) {
    buffer_of(x)->time = (time_layout){x.strides[axis], x.shape[axis], .delay = delay};
}

// The axes along which a node treats each index apart. They have the same numbers in all its tensors that have them.
static axis_set independent_axes(const node *n, const value *tensor) {
    const primitive *what = n->primitive;
    const int64_t which = tensor - n->tensors;
    const int rank = n->tensors[0].rank;
    if (what == &isobit_copy_primitive || what == &isobit_map_primitive || what == &isobit_integer_map_primitive ||
        what == &isobit_gather_primitive || what == &isobit_reduce_primitive)
        return axes_from(0, rank);
    if (what == &isobit_matmul_primitive) return axes_from(0, (int)imin(rank, tensor->rank) - 1);
    if (what == &isobit_window_primitive) return which <= 1 ? axes_from(0, rank - 1) : 0;
    if (what == &isobit_winograd_primitive) return which <= 1 ? 1U : 0;
    if (what == &isobit_local_response_primitive) return ALL_AXES & ~2U;
    if (what == &isobit_network_primitive) return tensor->rank == 3 ? 2U : 0; // The batch.
    if (what == &isobit_network_pack_primitive) return 0;
    if (what != &isobit_normalise_primitive) return axes_from(0, rank - 1);
    const normalise_problem *p = (const normalise_problem *)n->tensors;
    return tensor == &p->y || tensor == &p->x ? axes_from(0, p->kind == ISOBIT_GROUP_NORM ? 1 : p->axis) : 0;
}

// The first of some tensors that runs through time, or NULL.
static const value *first_in_time(graph *g, const value *first, const value *end) {
    while (first < end && isobit_find_time(g, *first).axis < 0) first++;
    return first < end ? first : NULL;
}

static void carry_time(graph *g, const node *n) {
    const value *source = first_in_time(g, n->tensors + n->primitive->results, n->tensors + n->primitive->tensors);
    bool is_final = false;
    EACH_INPUT (input, n) is_final |= buffer_of(*input)->time.is_final;
    EACH_RESULT (result, n) buffer_of(*result)->time.is_final |= is_final;
    if (!source) return;
    const time_axis time = isobit_find_time(g, *source);
    EACH_RESULT (result, n) {
        if (!has_axis(independent_axes(n, source) & independent_axes(n, result), time.axis))
            CANNOT_STREAM(g, "it works across time steps");
        time_layout *own = &buffer_of(*result)->time;
        if (!own->frames)
            *own = (time_layout){result->strides[time.axis] * time.repeats, buffer_of(*source)->time.frames,
                                 buffer_of(*source)->time.delay, own->is_final};
    }
}

static void check_node(graph *g, const node *n) {
    const value *reference = first_in_time(g, n->tensors, n->tensors + n->primitive->tensors);
    if (!reference) return;
    const time_axis time = isobit_find_time(g, *reference);
    const time_layout common = buffer_of(*reference)->time;
    if (common.delay < 0 && n->primitive != &isobit_copy_primitive)
        CANNOT_STREAM(g, "it computes with the padding before the first time step");
    EACH_TENSOR (tensor, n) {
        const time_axis own = isobit_find_time(g, *tensor);
        const time_layout layout = buffer_of(*tensor)->time;
        if (layout.is_final) CANNOT_STREAM(g, "it uses a recurrent layer's final state at every time step");
        const bool shares_axis = has_axis(independent_axes(n, tensor), time.axis);
        if (own.axis < 0 && shares_axis && tensor->strides[time.axis] != 0)
            CANNOT_STREAM(g, "an operand depends on the number of the time step");
        if (own.axis >= 0 && (!shares_axis || own.axis != time.axis || own.repeats != time.repeats ||
                              layout.frames != common.frames || layout.delay != common.delay))
            CANNOT_STREAM(g, "it combines different time steps");
    }
}

// A buffer that is written in parts may get its time from any of them, so the checks come afterwards.
void isobit_follow_time(graph *g, node *first, const node *end) {
    for (const node *n = first; n < end; n++) {
        if (is_control(n)) CANNOT_STREAM(g, "computed data chooses a branch");
        carry_time(g, n);
    }
    for (const node *n = first; n < end; n++) check_node(g, n);
}

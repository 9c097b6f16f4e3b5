#include "onnx/streaming.h"
#include "graph/constants.h"
#include "graph/hash.h"

value isobit_new_state(const invocation *op, isobit_type type, dims shape) {
    const value state = isobit_new_value(op->g, type, shape);
    buffer *b = buffer_of(state);
    b->is_variable = b->is_computed = b->is_pinned = b->is_overwritten = true;
    return state;
}

void isobit_carry(const invocation *op, value state, value next) {
    PUSH(&op->g->memory, op->stream->carried, op->stream->carried_count, (carried_value){state, next});
}

void isobit_start_chunk(streamer *s, graph *g, const isobit_model *model, int64_t chunk) {
    if (s->pass == FIRST_PROBE) {
        s->nodes = NEW(s->memory, node_timings, model->node_count);
        s->outputs = NEW(s->memory, timing, model->main->outputs.count);
    }
    for (int number = 0; number < model->node_count; number++) s->nodes[number].current = NULL;
    const invocation top = {g, .stream = s};
    *s = (streamer){s->memory,     s->nodes, s->outputs, s->pass, isobit_new_state(&top, ISOBIT_I64, (dims){0}),
                    .chunk = chunk};
}

value isobit_frames_before(const invocation *op, value x, int axis) {
    graph *g = op->g;
    const streamer *s = op->stream;
    if (x.shape[axis] == s->chunk) return s->position;
    return divide(g, mul(g, s->position, integer(g, x.shape[axis])), integer(g, s->chunk));
}

// `like` has the chunk's own length along the axis. x may be longer, by frames in front.
static value masked(const invocation *op, value x, value like, timing time, value fill) {
    graph *g = op->g;
    const int64_t length = x.shape[time.axis], first = time.delay + length - like.shape[time.axis];
    const value places = sub(g, integer(g, first), isobit_iota(g, length));
    const value has_started = binary(g, OP_LESS_EQUAL, places, isobit_frames_before(op, like, time.axis));
    return where(g, along_axis(g, has_started, time.axis, x.rank), x, is_present(fill) ? fill : zero_like(g, x));
}

// The history has its channels last, as a convolution wants them, whatever the chunk's length.
value isobit_with_history(const invocation *op, value x, timing time, int64_t frames, value fill) {
    graph *g = op->g;
    const int axis = time.axis, channels = axis >= 2 ? 1 : x.rank - 1;
    value all = x;
    if (frames > 0) {
        const dims shape = dims_of(moved(x, channels, x.rank - 1));
        const int place = axis - (axis > channels);
        const value history =
            moved(isobit_new_state(op, x.type, with_size(shape, place, frames)), x.rank - 1, channels);
        all = moved(isobit_new_value(g, x.type, with_size(shape, place, frames + x.shape[axis])), x.rank - 1, channels);
        isobit_copy(g, sliced(all, axis, 0, frames), history);
        isobit_copy(g, sliced(all, axis, frames, x.shape[axis]), x);
        isobit_carry(op, history, sliced(all, axis, x.shape[axis], frames));
    }
    return time.delay > 0 || (is_present(fill) && frames > 0) ? masked(op, all, x, time, fill) : all;
}

static value with_time(const invocation *op, value y, timing time) {
    if (op->stream->pass == REAL_CHUNK) return y;
    const value own = isobit_new_value(op->g, y.type, dims_of(y));
    isobit_copy(op->g, own, y);
    isobit_set_time(own, time.axis, time.delay);
    return own;
}

value isobit_streamed_result(const invocation *op, value y, timing time) {
    for (int i = 1; op->stream->pass != REAL_CHUNK && i < op->node->inputs.count; i++)
        if (isobit_find_time(op->g, optional_input(op, i)).axis >= 0 ||
            (is_present(optional_input(op, i)) && buffer_of(optional_input(op, i))->time.is_final))
            CANNOT_STREAM(op, "its input %d changes with time", i);
    op->stream->is_handled = true;
    return with_time(op, y, time);
}

static value delayed(const invocation *op, value x, timing time, int64_t delay) {
    const value all = isobit_with_history(op, x, (timing){time.axis, 0}, delay - time.delay, NO_VALUE);
    return with_time(op, sliced(all, time.axis, 0, x.shape[time.axis]), (timing){time.axis, delay});
}

static timing find_timing(graph *g, value x) {
    const time_axis time = isobit_find_time(g, x);
    const bool is_whole = time.axis >= 0 && time.repeats == 1 && x.shape[time.axis] == buffer_of(x)->time.frames;
    return is_whole ? (timing){time.axis, buffer_of(x)->time.delay} : (timing){.axis = -1};
}

static void check_new_nodes(streamer *s, graph *g) {
    if (s->pass != REAL_CHUNK && g->node_count > s->checked_nodes)
        isobit_follow_time(g, g->nodes + s->checked_nodes, g->nodes + g->node_count);
    s->checked_nodes = g->node_count;
}

// The first probe makes a node's records, and the later passes go through them in the same order.
static timing_record *next_record(const invocation *op) {
    streamer *s = op->stream;
    node_timings *own = &s->nodes[op->node->number];
    if (s->pass == FIRST_PROBE) {
        timing_record *made = NEW(s->memory, timing_record, 1);
        made->inputs = NEW(s->memory, timing, op->node->inputs.count);
        for (int i = 0; i < op->node->inputs.count; i++) made->inputs[i] = find_timing(op->g, optional_input(op, i));
        *(own->last ? &own->last->next : &own->first) = made;
        own->last = made;
    }
    own->current = own->current ? own->current->next : own->first;
    bool fits = own->current;
    for (int i = 0; fits && i < op->node->inputs.count; i++) {
        const value x = optional_input(op, i);
        const timing time = own->current->inputs[i], found = s->pass == SECOND_PROBE ? find_timing(op->g, x) : time;
        fits = time.axis < x.rank && found.axis == time.axis && found.delay == time.delay &&
               (time.axis < 0 || !is_empty(x));
    }
    if (!fits) CANNOT_STREAM(op, "the sequence's length changes what it does");
    return own->current;
}

// These only move elements, or look for their history themselves, so zeros in front can stay implied.
static bool keeps_padding_implied(const onnx_node *n) {
    return isobit_place_among(n->op_type, "Conv Slice Transpose Reshape Flatten Squeeze Unsqueeze Identity Shape") >= 0;
}

void isobit_before_streamed_node(invocation *op) {
    streamer *s = op->stream;
    graph *g = op->g;
    const int count = op->node->inputs.count;
    check_new_nodes(s, g);
    op->record = next_record(op);
    timing *timings = NEW(&g->memory, timing, count);
    int64_t delay = keeps_padding_implied(op->node) ? -MAX_SIZE : 0;
    for (int i = 0; i < count; i++) {
        timings[i] = op->record->inputs[i];
        if (timings[i].axis >= 0) delay = imax(delay, timings[i].delay);
    }
    value *aligned_inputs = NEW(&g->memory, value, count);
    for (int i = 0; i < count; i++) {
        aligned_inputs[i] = optional_input(op, i);
        if (timings[i].axis < 0 || timings[i].delay == delay) continue;
        aligned_inputs[i] = delayed(op, aligned_inputs[i], timings[i], delay);
        timings[i].delay = delay;
    }
    op->timings = timings;
    op->replaced_inputs = aligned_inputs;
    s->checked_nodes = g->node_count;
    s->is_handled = false;
    s->time_parameters = 0;
}

// A comparison of the sequence's length may come out the same in both probes, and yet not for a longer sequence. So the
// probes must agree on its operands.
static void hash_compared_sizes(const invocation *op, hasher *h) {
    if (isobit_place_among(op->node->op_type, "Less LessOrEqual Greater GreaterOrEqual Min Max Clip Relu Sign") < 0)
        return;
    for (int i = 0; i < op->node->inputs.count; i++) {
        const value x = optional_input(op, i);
        if (is_present(x) && is_constant(x) && count_of(x) <= ISOBIT_MAX_RANK)
            hash_bytes(h, isobit_elements(op->g, x, ISOBIT_F32, "it"), (size_t)count_of(x) * sizeof(float));
    }
}

// The masks and indices that a node makes for itself grow with the chunk, so only its inputs count then.
static uint64_t hash_constants(const invocation *op) {
    const graph *g = op->g;
    hasher h = start_hash(op->stream->time_parameters);
    hash_compared_sizes(op, &h);
    for (int i = 0; op->stream->is_handled && i < op->node->inputs.count; i++) {
        const value x = optional_input(op, i);
        if (x.type == ISOBIT_F32 && is_constant(x)) hash_word(&h, buffer_of(x)->identity + (uint64_t)x.offset);
    }
    for (int index = op->stream->checked_nodes; !op->stream->is_handled && index < g->node_count; index++)
        EACH_INPUT (input, &g->nodes[index])
            if (is_constant(*input)) hash_word(&h, buffer_of(*input)->identity + (uint64_t)input->offset);
    return finish_hash(h);
}

void isobit_after_streamed_node(const invocation *op) {
    streamer *s = op->stream;
    if (s->pass == REAL_CHUNK) return;
    const uint64_t constants = hash_constants(op);
    if (s->is_handled) s->checked_nodes = op->g->node_count;
    check_new_nodes(s, op->g);
    for (int i = 0; i < op->node->outputs.count; i++) isobit_find_time(op->g, op->outputs[i].x);
    if (s->pass == SECOND_PROBE && constants != op->record->constants)
        CANNOT_STREAM(op, "it depends on the sequence's length");
    op->record->constants = constants;
    s->is_handled = false;
    s->time_parameters = 0;
}

static void blame_producer(const invocation *top, const onnx_graph *main, int slot) {
    for (const onnx_node *n = main->nodes; n < main->nodes + main->node_count; n++)
        for (int i = 0; i < n->outputs.count; i++)
            if (n->outputs.at[i] == slot) top->on_failure->node = n->name, top->on_failure->op_type = n->op_type;
}

value isobit_streamed_output(const invocation *top, const onnx_graph *main, int index, value y) {
    streamer *s = top->stream;
    timing *time = &s->outputs[index];
    if (s->pass != REAL_CHUNK) {
        *time = find_timing(top->g, y);
        if (time->axis >= 0 || isobit_find_time(top->g, y).axis < 0) return y;
        blame_producer(top, main, main->outputs.at[index]);
        CANNOT_STREAM(top, "the model's output %d has time merged with another axis", index);
    }
    if (time->axis >= y.rank) CANNOT_STREAM(top, "the sequence's length changes the rank of output %d", index);
    if (time->axis < 0 || time->delay == 0) return y;
    return time->delay < 0 ? delayed(top, y, *time, 0) : masked(top, y, y, *time, NO_VALUE);
}

void isobit_finish_chunk(streamer *s, graph *g) {
    const invocation top = {g, .stream = s};
    isobit_carry(&top, s->position, add(g, s->position, integer(g, s->chunk)));
    for (int i = 0; i < s->carried_count; i++) isobit_copy(g, s->carried[i].state, s->carried[i].next);
}

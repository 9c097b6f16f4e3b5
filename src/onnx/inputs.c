#include "onnx/inputs.h"
#include "graph/shapes.h"

typedef struct input_resolver {
    failure *on_failure;
    isobit_runner *runner;
    const isobit_port *ports;
    input_plan *inputs;
} input_resolver;

static int find_port(const input_resolver *s, bool is_output, const char *name) {
    int index;
    refuse_on_error(s->on_failure, isobit_find_port(s->runner->model, is_output, name, &index));
    return index;
}

static bool is_state(const input_resolver *s, int index) { return s->runner->inputs[index].carried_from >= 0; }

static void take_feed(const input_resolver *s, const isobit_feed *feed) {
    const int index = find_port(s, false, feed->name), streams = s->runner->streams;
    const isobit_port *port = &s->ports[index];
    const isobit_tensor *x = &feed->tensor;
    input_plan *own = &s->inputs[index];
    const checker check = {&s->runner->context, x->data ? POINTERS : NO_POINTERS};
    refuse_on_error(s->on_failure, isobit_check_arguments(&check, &(argument){port->name, x, READ, 0}, 1));
    CHECK(s, !own->given, "the input \"%s\" is given twice", port->name);
    if (port->type && x->type != port->type)
        isobit_refuse(s->on_failure, ISOBIT_BAD_TYPE, "the input \"%s\" is %s; expected %s", port->name,
                      isobit_type_name(x->type), isobit_type_name(port->type));

    const bool is_common = streams && x->rank == port->rank && !is_state(s, index) && own->time_axis < 0;
    const bool is_ambiguous = is_common && streams > 1 && x->rank > 0 && port->shape[0] < 0 && x->shape[0] == streams;
    CHECK(s, !is_ambiguous,
          "the input \"%s\" has shape %s, so its own first axis would be taken for a batch that all %d streams share; "
          "expected one more axis in front, for the streams",
          port->name, SHAPE_TEXT(*x), streams);
    const int first = streams && !is_common;
    CHECK(s, !first || (x->rank > 0 && x->shape[0] == streams),
          "the input \"%s\" has shape %s; expected a first axis for %d streams", port->name, SHAPE_TEXT(*x), streams);
    *own =
        (input_plan){x, x->type, dims_between(*x, first, x->rank), .is_common = is_common, .time_axis = own->time_axis};
    bool fits = port->rank < 0 || port->rank == own->shape.rank;
    for (int axis = 0; axis < port->rank; axis++)
        fits &= port->shape[axis] < 0 || port->shape[axis] == own->shape.at[axis] || axis == own->time_axis;
    CHECK(s, fits, "the input \"%s\" has shape %s; expected %s%s, where -1 is any size", port->name, SHAPE_TEXT(*x),
          streams ? "an axis for the streams and then " : "", SHAPE_TEXT(*port));
}

// That of an axis with the same name among the given inputs, or −1.
static int64_t named_size(const input_resolver *s, const char *name) {
    for (int index = 0; name && index < s->runner->model->main->inputs.count; index++)
        for (int axis = 0; s->inputs[index].given && axis < s->ports[index].rank; axis++)
            if (s->ports[index].axis_names[axis] == name) return s->inputs[index].shape.at[axis];
    return -1;
}

static void take_declared_shape(const input_resolver *s, int index) {
    const isobit_port *port = &s->ports[index];
    input_plan *own = &s->inputs[index];
    CHECK(s, port->type && port->rank >= 0,
          "the input \"%s\" is not given, and the file does not declare its type and rank", port->name);
    own->type = port->type;
    own->shape.rank = port->rank;
    for (int axis = 0; axis < port->rank; axis++) {
        const int64_t size = port->shape[axis] >= 0 ? port->shape[axis] : named_size(s, port->axis_names[axis]);
        CHECK(s, size >= 0 || is_state(s, index),
              "the input \"%s\" is not given, and the file leaves its shape open: %s", port->name, SHAPE_TEXT(*port));
        own->shape.at[axis] = size < 0 ? 1 : size;
        own->is_guess |= size < 0;
    }
}

static void take_time_axis(const input_resolver *s, const isobit_time_axis *time) {
    const int index = find_port(s, false, time->input), rank = s->ports[index].rank;
    CHECK(s, s->inputs[index].time_axis < 0 && !is_state(s, index),
          "the input \"%s\" has two time axes, or is a state too", time->input);
    CHECK(s, time->axis >= -imax(rank, 0) && time->axis < (rank < 0 ? ISOBIT_MAX_RANK : rank),
          "the input \"%s\" has no axis %d", time->input, time->axis);
    s->inputs[index].time_axis = time->axis < 0 ? time->axis + rank : time->axis;
}

static bool can_be_fixed(const input_resolver *s, int index) {
    const input_plan *own = &s->inputs[index];
    return own->given && (own->given->data || is_empty(*own->given)) &&
           count_of(*own->given) <= ISOBIT_MAX_FIXED_ELEMENTS && !is_state(s, index) && own->time_axis < 0 &&
           (own->is_common || !s->runner->streams);
}

input_plan *isobit_resolve_inputs(isobit_runner *runner, const isobit_runner_options *options) {
    pool *memory = &runner->steps.memory;
    const int count = runner->model->main->inputs.count;
    const input_resolver s = {memory->on_failure, runner, runner->model->inputs, NEW(memory, input_plan, count)};
    runner->inputs = NEW(memory, runner_input, count);
    for (int index = 0; index < count; index++) runner->inputs[index].carried_from = s.inputs[index].time_axis = -1;
    for (int i = 0; i < options->state_count; i++) {
        const int index = find_port(&s, false, options->states[i].input);
        CHECK(&s, !is_state(&s, index), "the state \"%s\" is given twice", options->states[i].input);
        runner->inputs[index].carried_from = find_port(&s, true, options->states[i].output);
    }
    for (int i = 0; i < options->time_axis_count; i++) take_time_axis(&s, &options->time_axes[i]);
    for (int i = 0; i < options->input_count; i++) take_feed(&s, &options->inputs[i]);
    for (int index = 0; index < count; index++) {
        input_plan *own = &s.inputs[index];
        if (!own->given) take_declared_shape(&s, index);
        CHECK(&s, own->time_axis < 0 || (own->time_axis < own->shape.rank && product_of(own->shape) > 0),
              "the input \"%s\" has shape %s; expected a chunk with a time axis, and not an empty one",
              s.ports[index].name, DIMS_TEXT(own->shape));
    }
    uint64_t next_bit = 1; // There are only 64, so integers come first, as shapes are made of those.
    for (int floats = 0; floats < 2; floats++)
        for (int index = 0; index < count; index++)
            if (is_floating(s.inputs[index].type) == floats && can_be_fixed(&s, index))
                s.inputs[index].fixable = next_bit, next_bit <<= 1;
    return s.inputs;
}

#include "model/setup.h"
#include "bench/timing.h"
#include "core/view.h"
#include "fixture/number.h"
#include "model/text.h"

#include <stdlib.h>
#include <strings.h>

const char setup_advice[] = "Sizes and values that the file leaves open were guessed; --shape and --value give them.\n";

static isobit_type parse_precision(const char *name) {
    static const char *const names[] = {
        [ISOBIT_F32] = "f32", [ISOBIT_BF16] = "bf16", [ISOBIT_F16] = "f16", [ISOBIT_I8] = "int8"};
    for (isobit_type type = ISOBIT_F32; type <= ISOBIT_I8; type++)
        if (!name || strcmp(name, names[type]) == 0) return type;
    quit("--precision is \"%s\"; expected f32, bf16, f16 or int8", name);
}

model_setup load_model(const request *given, bool allow_unsupported) {
    if (!given->filters[0] || given->filters[1]) quit("expected one model's file; --help lists the options");
    model_setup setup = {given, .runner = NULL};
    const device on = device_named(given->device);
    isobit_context_options context = isobit_context_defaults();
    context.threads = given->threads;
    if (on.driver->create_context(&on, &context, &setup.context) != ISOBIT_OK) quit_with_last_error("");

    isobit_model_options options = isobit_model_defaults();
    options.precision = parse_precision(given->precision);
    options.allow_unsupported = allow_unsupported;
    const double start = seconds_now();
    if (isobit_model_load(given->filters[0], &options, &setup.model) != ISOBIT_OK) quit_with_last_error("");
    setup.load_seconds = seconds_now() - start;
    while (isobit_model_input(setup.model, setup.input_count)) setup.input_count++;
    while (isobit_model_output(setup.model, setup.output_count)) setup.output_count++;
    return setup;
}

// What the last such option sets `name` to, or NULL.
static const char *setting_for(const setting_list *list, const char *name) {
    for (int i = list->count - 1; name && i >= 0; i--)
        if (strcmp(list->at[i].name, name) == 0) return list->at[i].value;
    return NULL;
}

static bool has_name(const model_setup *setup, const char *name, bool axes_too) {
    for (int index = 0; index < setup->input_count; index++) {
        const isobit_port *port = isobit_model_input(setup->model, index);
        if (strcmp(port->name, name) == 0) return true;
        for (int axis = 0; axes_too && axis < port->rank; axis++)
            if (port->axis_names[axis] && strcmp(port->axis_names[axis], name) == 0) return true;
    }
    return false;
}

static void check_names(const model_setup *setup, const char *option, const setting_list *list, bool axes_too) {
    for (int i = 0; i < list->count; i++)
        if (!has_name(setup, list->at[i].name, axes_too))
            quit("--%s names \"%s\", but the model has no such input%s; `isobit inspect` lists them", option,
                 list->at[i].name, axes_too ? " or axis" : "");
}

// "1x576", or "" for a scalar. Returns the rank.
static int parse_sizes(const char *text, int64_t *sizes, int most) {
    int rank = 0;
    for (const char *at = text; *at; rank++) {
        char *end;
        const int64_t size = strtoll(at, &end, 10);
        if (rank == most || end == at || size < 0 || size > INT32_MAX || (*end && (!strchr("x,", *end) || !end[1])))
            quit("--shape has \"%s\"; expected sizes such as 1x576 for an input, or one size for an axis", text);
        sizes[rank] = size;
        at = end + (*end != 0);
    }
    return rank;
}

static bool mentions(const char *name, const char *word) {
    for (; name && *name; name++)
        if (strncasecmp(name, word, strlen(word)) == 0) return true;
    return false;
}

// Such an open size counts streams or channels, and any other is a length.
static bool is_batch(const isobit_port *port, int axis) {
    const char *name = port->axis_names[axis];
    if (mentions(name, "seq") || mentions(name, "time") || mentions(name, "len")) return false;
    return (axis == 0 && port->rank > 1) || mentions(name, "batch") || mentions(name, "channel") ||
           mentions(port->name, "state");
}

static isobit_tensor choose_shape(const request *given, const isobit_port *port, int64_t length) {
    int64_t sizes[ISOBIT_MAX_RANK];
    const char *whole = setting_for(&given->shapes, port->name);
    const int rank = whole ? parse_sizes(whole, sizes, ISOBIT_MAX_RANK) : (int)imax(port->rank, 0);
    for (int axis = 0; !whole && axis < rank; axis++) {
        const char *named = setting_for(&given->shapes, port->axis_names[axis]);
        sizes[axis] = port->shape[axis] >= 0 ? port->shape[axis] : is_batch(port, axis) ? 1 : length;
        if (named) parse_sizes(named, &sizes[axis], 1);
    }
    const int has_streams = given->streams && rank > 0 && rank < ISOBIT_MAX_RANK; // They share a scalar.
    memmove(sizes + has_streams, sizes, (size_t)rank * sizeof *sizes);
    if (has_streams) sizes[0] = given->streams;
    return isobit_dense(NULL, port->type ? port->type : ISOBIT_F32, has_streams + rank, sizes);
}

// It saturates, since a file may declare any sizes.
int64_t count_elements(const isobit_tensor *x) {
    int64_t count = 1;
    for (int axis = 0; axis < x->rank; axis++)
        if (__builtin_mul_overflow(count, x->shape[axis], &count)) count = INT64_MAX;
    return count;
}

// Reads one of a list of numbers, and goes back to the first after the last.
static double next_number(const char *list, const char **at) {
    char *end;
    const double number = strtod(*at, &end);
    if (end == *at || (*end && *end != ',')) quit("--value has \"%s\"; expected numbers, with commas between", list);
    *at = *end ? end + 1 : list;
    return number;
}

// Noise for floats. Integers are usually tokens, masks or lengths, for all of which 1 is valid.
static void write_values(const request *given, const char *name, const isobit_tensor *x) {
    const char *list = setting_for(&given->values, name), *at = list;
    const bool is_rate = strcmp(name, "sr") == 0 || mentions(name, "sample_rate") || mentions(name, "sampling_rate");
    fixture noise = {.random = 0};
    for (const char *letter = name; *letter; letter++) noise.random = mix(noise.random, (unsigned char)*letter);
    for (int64_t i = 0, count = count_elements(x); i < count; i++) {
        const double value = list                   ? next_number(list, &at)
                             : is_rate              ? 16000
                             : is_floating(x->type) ? draw_signed(&noise)
                                                    : 1;
        write_number(x->type, (char *)x->data + i * isobit_type_size(x->type), round_to(x->type, value));
    }
}

static void release_feeds(model_setup *setup) {
    for (int i = 0; i < setup->options.input_count; i++) free(setup->feeds[i].tensor.data);
    setup->options.input_count = 0;
}

static isobit_status plan_with_length(model_setup *setup, int64_t length) {
    const request *given = setup->given;
    release_feeds(setup);
    for (int index = 0; index < setup->input_count; index++) {
        const isobit_port *port = isobit_model_input(setup->model, index);
        const bool is_state = setting_for(&given->states, port->name);
        // The library finds the shape of a state, and says so if an input's rank is unknown.
        if ((is_state || port->rank < 0) && !setting_for(&given->shapes, port->name)) continue;
        isobit_feed *feed = &setup->feeds[setup->options.input_count++];
        *feed = (isobit_feed){port->name, choose_shape(given, port, length)};
        if (is_state || count_elements(&feed->tensor) > ISOBIT_MAX_FIXED_ELEMENTS) continue;
        feed->tensor.data = allocate_zeroed(ISOBIT_MAX_FIXED_ELEMENTS, sizeof(int64_t));
        write_values(given, port->name, &feed->tensor);
    }
    const double start = seconds_now();
    const isobit_status status = isobit_runner_create(setup->context, setup->model, &setup->options, &setup->runner);
    setup->plan_seconds = seconds_now() - start;
    return status;
}

static int parse_axis(const char *text) {
    char *end;
    const long axis = strtol(text, &end, 10);
    if (end == text || *end || labs(axis) > ISOBIT_MAX_RANK)
        quit("--time-axis has \"%s\"; expected the number of an axis", text);
    return (int)axis;
}

isobit_status plan_model(model_setup *setup) {
    const request *given = setup->given;
    check_names(setup, "shape", &given->shapes, true);
    check_names(setup, "value", &given->values, false);
    setup->options = isobit_runner_defaults();
    setup->options.inputs = setup->feeds = allocate_zeroed(setup->input_count, sizeof(isobit_feed));
    setup->options.states = setup->states = allocate_zeroed(given->states.count, sizeof(isobit_carried_state));
    setup->options.state_count = given->states.count;
    for (int i = 0; i < given->states.count; i++)
        setup->states[i] = (isobit_carried_state){given->states.at[i].name, given->states.at[i].value};
    setup->options.time_axes = setup->time_axes = allocate_zeroed(given->time_axes.count, sizeof(isobit_time_axis));
    setup->options.time_axis_count = given->time_axes.count;
    for (int i = 0; i < given->time_axes.count; i++)
        setup->time_axes[i] = (isobit_time_axis){given->time_axes.at[i].name, parse_axis(given->time_axes.at[i].value)};
    setup->options.streams = given->streams;

    // Tokens or frames, then a window of samples, a second of them, and one step. The first is tried again at the end,
    // so that the error is about the plainest guess.
    static const int64_t lengths[] = {64, 512, 16000, 1, 64};
    isobit_status status = ISOBIT_BAD_ARGUMENT;
    for (int i = 0; i < COUNT_OF(lengths) && status == ISOBIT_BAD_ARGUMENT; i++)
        status = plan_with_length(setup, lengths[i]);
    for (int index = 0; index < setup->input_count && status == ISOBIT_OK; index++) {
        const char *name = isobit_model_input(setup->model, index)->name;
        if (!setting_for(&given->states, name) || setting_for(&given->values, name))
            write_values(given, name, isobit_runner_input(setup->runner, name));
    }
    return status;
}

void release_model(model_setup *setup) {
    release_feeds(setup);
    free(setup->feeds);
    free(setup->states);
    free(setup->time_axes);
    isobit_runner_destroy(setup->runner);
    isobit_model_destroy(setup->model);
    isobit_context_destroy(setup->context);
}

uint64_t hash_elements(uint64_t hash, const isobit_tensor *x) {
    const int size = isobit_type_size(x->type);
    for (int64_t i = 0, count = count_elements(x); i < count; i++) {
        const char *element = (const char *)x->data + i * size;
        uint64_t bits = 0;
        memcpy(&bits, element, (size_t)size);
        hash = mix(hash, isnan(read_number(x->type, element)) ? UINT64_MAX : bits) + 1;
    }
    return hash;
}

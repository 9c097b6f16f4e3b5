// What JavaScript needs besides model.h, so that it never has to know the layout of a struct. Sizes are doubles.
#include <isobit/isobit.h>

#define EXPORT(type, name) __attribute__((export_name(#name))) type name

// NULL on failure.
EXPORT(isobit_model *, model_load)(const void *bytes, size_t size, isobit_type precision) {
    isobit_model_options options = isobit_model_defaults();
    options.precision = precision;
    options.max_bytes = INT32_MAX; // All that the memory can grow to.
    isobit_model *model;
    return isobit_model_load_bytes(bytes, size, &options, &model) == ISOBIT_OK ? model : NULL;
}

EXPORT(const char *, port_name)(const isobit_port *port) { return port->name; }
EXPORT(isobit_type, port_type)(const isobit_port *port) { return port->type; }
EXPORT(int, port_rank)(const isobit_port *port) { return port->rank; }
EXPORT(double, port_size)(const isobit_port *port, int axis) { return (double)port->shape[axis]; }
EXPORT(const char *, port_axis_name)(const isobit_port *port, int axis) { return port->axis_names[axis]; }

EXPORT(void *, tensor_data)(const isobit_tensor *x) { return x->data; }
EXPORT(isobit_type, tensor_type)(const isobit_tensor *x) { return x->type; }
EXPORT(int, tensor_rank)(const isobit_tensor *x) { return x->rank; }
EXPORT(double, tensor_size)(const isobit_tensor *x, int axis) { return (double)x->shape[axis]; }

// A runner's options, with room for one of each kind for every input.
typedef struct request {
    isobit_runner_options options;
    isobit_runner *runner;
    isobit_carried_state *states;
    isobit_time_axis *time_axes;
    isobit_feed feeds[];
} request;

EXPORT(size_t, request_size)(size_t inputs) {
    return sizeof(request) + inputs * (sizeof(isobit_feed) + sizeof(isobit_carried_state) + sizeof(isobit_time_axis));
}

EXPORT(void, request_start)(request *r, size_t inputs, int streams) {
    r->options = isobit_runner_defaults();
    r->options.inputs = r->feeds;
    r->options.states = r->states = (isobit_carried_state *)(r->feeds + inputs);
    r->options.time_axes = r->time_axes = (isobit_time_axis *)(r->states + inputs);
    r->options.streams = streams;
}

EXPORT(void, request_feed)(request *r, const char *name, void *data, isobit_type type, int rank, const int64_t *shape) {
    r->feeds[r->options.input_count++] = (isobit_feed){name, isobit_dense(data, type, rank, shape)};
}

EXPORT(void, request_state)(request *r, const char *input, const char *output) {
    r->states[r->options.state_count++] = (isobit_carried_state){input, output};
}

EXPORT(void, request_time_axis)(request *r, const char *input, int axis) {
    r->time_axes[r->options.time_axis_count++] = (isobit_time_axis){input, axis};
}

EXPORT(isobit_status, request_plan)(request *r, const isobit_model *model) {
    return isobit_runner_create(NULL, model, &r->options, &r->runner);
}

EXPORT(isobit_runner *, request_runner)(const request *r) { return r->runner; }

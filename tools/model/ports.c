#include "model/ports.h"
#include "fixture/number.h"
#include "model/text.h"

#include <inttypes.h>

static void print_sizes(const isobit_tensor *x) {
    printf("[");
    for (int axis = 0; axis < x->rank; axis++) printf("%s%" PRId64, axis ? ", " : "", x->shape[axis]);
    printf("]");
}

// Returns whether the file leaves anything open.
static bool print_declared(const isobit_port *port, bool json) {
    const char *unknown = json ? "null" : "?";
    bool is_open = port->rank < 0;
    printf("%s", port->rank < 0 ? unknown : "[");
    for (int axis = 0; axis < port->rank; axis++) {
        printf("%s", axis ? ", " : "");
        is_open |= port->shape[axis] < 0;
        if (port->shape[axis] >= 0) {
            printf("%" PRId64, port->shape[axis]);
        } else if (!port->axis_names[axis]) {
            printf("%s", unknown);
        } else if (json) {
            print_json_string(port->axis_names[axis]);
        } else {
            print_text(stdout, port->axis_names[axis]);
        }
    }
    printf("%s", port->rank < 0 ? "" : "]");
    return is_open;
}

static bool has_declared_shape(const isobit_port *port, const isobit_tensor *x) {
    return port->rank == x->rank && memcmp(port->shape, x->shape, (size_t)x->rank * sizeof *x->shape) == 0;
}

static void print_row(const char *kind, const isobit_port *port, const isobit_tensor *planned, bool is_fixed) {
    printf("%-8s", kind);
    print_padded(port->name, 24);
    printf(" %-5s ", port->type ? isobit_type_name(port->type) : "?");
    const bool is_open = print_declared(port, false);
    if (planned && (is_open || !has_declared_shape(port, planned))) {
        printf(", here ");
        print_sizes(planned);
    }
    for (int64_t i = 0; is_fixed && i < count_elements(planned); i++)
        printf("%s %g", i ? "," : ", fixed at",
               read_number(planned->type, (const char *)planned->data + i * isobit_type_size(planned->type)));
    printf("\n");
}

static void print_object(const isobit_port *port, const isobit_tensor *planned, bool is_fixed) {
    printf("{\"name\": ");
    print_json_string(port->name);
    printf(port->type ? ", \"type\": \"%s\", \"shape\": " : ", \"type\": null, \"shape\": ",
           isobit_type_name(port->type));
    print_declared(port, true);
    if (planned) {
        printf(", \"planned_shape\": ");
        print_sizes(planned);
    }
    printf("%s}", is_fixed ? ", \"fixed\": true" : "");
}

static void print_side(const model_setup *setup, bool outputs) {
    isobit_runner *runner = setup->runner;
    for (int index = 0; index < (outputs ? setup->output_count : setup->input_count); index++) {
        const isobit_port *port = (outputs ? isobit_model_output : isobit_model_input)(setup->model, index);
        const isobit_tensor *planned = !runner   ? NULL
                                       : outputs ? isobit_runner_output(runner, port->name)
                                                 : isobit_runner_input(runner, port->name);
        const bool is_fixed = runner && !outputs && isobit_runner_is_fixed(runner, port->name);
        if (setup->given->json) {
            printf("%s", index ? ", " : "");
            print_object(port, planned, is_fixed);
        } else {
            print_row(outputs ? "output" : "input", port, planned, is_fixed);
        }
    }
}

void print_ports(const model_setup *setup) {
    const bool json = setup->given->json;
    if (json) printf("\"inputs\": [");
    print_side(setup, false);
    if (json) printf("], \"outputs\": [");
    print_side(setup, true);
    if (json) printf("]");
}

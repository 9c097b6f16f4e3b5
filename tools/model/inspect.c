#include "model/ports.h"
#include "model/text.h"

#include <inttypes.h>

static const char help[] =
    "usage: isobit inspect [OPTION]... MODEL\n\n"
    "Shows an ONNX model's inputs and outputs, the memory of a runner, and all that it uses which Isobit\n"
    "does not support. It exits with 1 if the model cannot be planned.\n\n"
    "    isobit inspect --shape input=1x576 silero_vad.onnx\n";

static void print_unsupported(const model_setup *setup) {
    const bool json = setup->given->json;
    if (json) printf(", \"unsupported\": [");
    for (int index = 0; isobit_model_unsupported(setup->model, index); index++) {
        const char *what = isobit_model_unsupported(setup->model, index);
        printf("%s", !json ? "unsupported: " : index ? ", " : "");
        if (json) {
            print_json_string(what);
        } else {
            print_text(stdout, what);
            printf("\n");
        }
    }
    if (json) printf("]");
}

static void print_plan(const model_setup *setup) {
    size_t bytes;
    if (isobit_runner_size(setup->context, setup->model, &setup->options, &bytes) != ISOBIT_OK)
        quit_with_last_error("");
    int steps = 0;
    int64_t operations = 0;
    for (const isobit_step *step; (step = isobit_runner_step(setup->runner, steps)); steps++)
        operations += step->operations;
    printf(setup->given->json ? ", \"runner_bytes\": %zu, \"steps\": %d, \"operations\": %" PRId64
                              : "A runner takes %zu bytes beside the weights. A run is %d steps and %" PRId64
                                " operations.\n",
           bytes, steps, operations);
}

int inspect_command(int count, char **arguments) {
    const request given = parse_request(count, arguments, "svSxcpdtjh", help);
    model_setup setup = load_model(&given, true);
    const bool is_supported = !isobit_model_unsupported(setup.model, 0);
    const bool is_planned = is_supported && plan_model(&setup) == ISOBIT_OK;
    if (given.json) printf("{");
    print_ports(&setup);
    print_unsupported(&setup);
    if (is_planned) {
        print_plan(&setup);
    } else if (is_supported && given.json) {
        printf(", \"error\": ");
        print_json_string(isobit_last_error());
    } else if (is_supported) {
        quit_with_last_error(setup_advice);
    }
    if (given.json) printf("}\n");
    release_model(&setup);
    return !is_planned;
}

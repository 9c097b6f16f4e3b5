// Streams a signal through an LSTM one sample at a time, as an audio plug-in would.
#include <isobit/isobit.h>
#include <stdio.h>
#include <stdlib.h>

enum { UNITS = 16, SUMS = 4 * UNITS, SAMPLES = 8 };

static void check(isobit_status status) {
    if (status == ISOBIT_OK) return;
    (void)fprintf(stderr, "%s\n", isobit_last_error());
    exit(EXIT_FAILURE);
}

// A real program would read trained weights here. These have the shapes of nn.LSTM's weight_ih_l0 and weight_hh_l0.
static isobit_network *make_network(isobit_context *context) {
    float input[SUMS], recurrent[SUMS * UNITS];
    for (int i = 0; i < SUMS; i++) input[i] = (float)(i % 7 - 2) / 4;
    for (int i = 0; i < SUMS * UNITS; i++) recurrent[i] = (float)(i % 11 - 5) / 16;
    isobit_weights weights = isobit_weights_defaults(ISOBIT_LAYOUT_TORCH);
    weights.input = isobit_matrix(input, ISOBIT_F32, SUMS, 1);
    weights.recurrent = isobit_matrix(recurrent, ISOBIT_F32, SUMS, UNITS);

    const isobit_network_options options = isobit_network_defaults(ISOBIT_LSTM, 1, UNITS);
    isobit_network *network;
    check(isobit_network_create(context, &options, &network));
    check(isobit_network_load(context, network, 0, 0, &weights));
    return network;
}

int main(void) {
    isobit_context *context;
    check(isobit_context_create(NULL, &context));
    isobit_network *network = make_network(context);

    // The state is updated in place. The context keeps its scratch, so only the first step allocates.
    float sample, hidden[UNITS] = {0}, cell[UNITS] = {0};
    const isobit_tensor x = isobit_dense(&sample, ISOBIT_F32, 3, (int64_t[]){1, 1, 1});
    isobit_run run = isobit_run_defaults();
    run.initial.hidden = isobit_dense(hidden, ISOBIT_F32, 3, (int64_t[]){1, 1, UNITS});
    run.initial.cell = isobit_dense(cell, ISOBIT_F32, 3, (int64_t[]){1, 1, UNITS});
    run.final = run.initial;

    for (int step = 0; step < SAMPLES; step++) {
        sample = step < SAMPLES / 2 ? 1.0f : -1.0f;
        check(isobit_network_run(context, network, &run, &x, NULL));
        printf("in %+.0f  out %+.6f\n", sample, hidden[0]);
    }
    isobit_network_destroy(network);
    isobit_context_destroy(context);
    return EXIT_SUCCESS;
}

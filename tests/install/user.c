// An LSTM and a norm, in what C and C++ share. Exits with 0 if both are right.
#include <isobit/isobit.h>
#include <stdio.h>

int main(void) {
    float ones[] = {1, 1, 1, 1}, x = 1, values[] = {0, 1};
    isobit_weights weights = isobit_weights_defaults(ISOBIT_LAYOUT_TORCH);
    weights.input = weights.recurrent = isobit_matrix(ones, ISOBIT_F32, 4, 1);
    const isobit_network_options options = isobit_network_defaults(ISOBIT_LSTM, 1, 1);
    const int64_t shape[] = {1, 1, 1};
    const isobit_tensor in = isobit_dense(&x, ISOBIT_F32, 3, shape), out = isobit_dense(values, ISOBIT_F32, 3, shape);
    const isobit_tensor both = isobit_vector(values, ISOBIT_F32, 2);

    isobit_network *network = NULL;
    bool failed = isobit_network_create(NULL, &options, &network) ||
                  isobit_network_load(NULL, network, 0, 0, &weights) ||
                  isobit_network_run(NULL, network, NULL, &in, &out);
    isobit_network_destroy(network);
    const float hidden = values[0];
    failed = failed || isobit_layer_norm(NULL, NULL, &both, &both);
    if (failed) puts(isobit_last_error());
    return failed || !(hidden > 0.3696f && hidden < 0.3697f && values[0] < -0.999f && values[1] > 0.999f);
}

// Running a trial's sequences packed, so that the reference for padded ones serves for both.
#include "trial/recurrent.h"

static int64_t row_total(const network_trial *n) {
    int64_t rows = 0;
    for (int64_t sequence = 0; sequence < n->recipe.batch; sequence++) rows += n->lengths[sequence];
    return rows;
}

static array *blank_like(const network_trial *n, const array *padded) {
    return new_array(n->trial, padded->view.type, SHAPE(row_total(n), padded->view.shape[2]), n->recipe.layout);
}

static bool is_padding(const network_trial *n, const array *padded, int64_t element) {
    const int64_t row = element / padded->view.shape[2];
    return row / n->recipe.batch >= n->lengths[row % n->recipe.batch];
}

static array *pack(const network_trial *n, const array *padded) {
    array *packed = blank_like(n, padded);
    for (int64_t i = 0, next = 0; i < padded->count; i++)
        if (!is_padding(n, padded, i)) packed->values[next++] = padded->values[i];
    store(n->trial, packed);
    return packed;
}

static void unpack(const network_trial *n, array *packed, array *padded) {
    fetch(n->trial, packed);
    for (int64_t i = 0, next = 0; i < padded->count; i++)
        padded->values[i] = is_padding(n, padded, i) ? 0 : packed->values[next++];
    store(n->trial, padded);
}

void run_packed_network(const network_trial *n) {
    trial *t = n->trial;
    const array *x = pack(n, n->in[SEQUENCE]);
    array *y = blank_like(n, n->out[SEQUENCE]);
    isobit_run run = n->run;
    run.packed_batch = n->recipe.batch;
    if (n->recipe.backward) {
        size_t bytes;
        CALL(t, isobit_network_tape_size(n->network, row_total(n), 1, run.recompute_gates, &bytes));
        run.tape = new_array(t, ISOBIT_U8, SHAPE((int64_t)bytes), DENSE)->view;
    }
    CALL(t, isobit_network_run(t->context, n->network, &run, &x->view, &y->view));
    unpack(n, y, n->out[SEQUENCE]);
    if (!n->recipe.backward) return;

    isobit_network_gradients gradients = n->gradients;
    array *dx = blank_like(n, n->din[SEQUENCE]);
    gradients.x = dx->view;
    gradients.y = pack(n, n->dout[SEQUENCE])->view;
    CALL(t, isobit_network_backward(t->context, n->network, &run, &x->view, &gradients));
    unpack(n, dx, n->din[SEQUENCE]);
}
